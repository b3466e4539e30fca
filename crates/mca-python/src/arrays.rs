//! Where an array's bytes are, and reading that from `__cuda_array_interface__`.

use pyo3::intern;
use pyo3::prelude::*;

use crate::errors;

/// CUDA's legacy default stream, in both protocols and in the driver.
pub(crate) const DEFAULT_STREAM: usize = 1;

pub(crate) struct Array {
    pub(crate) address: usize,
    pub(crate) len: usize,
    pub(crate) is_writable: bool,
    /// What a request must come after. `None` in host memory.
    pub(crate) stream: Option<usize>,
    /// What keeps the memory and the stream.
    pub(crate) owner: Py<PyAny>,
}

/// From an object's `__cuda_array_interface__`.
pub(crate) fn of_interface(
    object: &Bound<'_, PyAny>,
    interface: &Bound<'_, PyAny>,
) -> PyResult<Array> {
    let py = object.py();
    let refuse = |why| errors::usage(py, &format!("the __cuda_array_interface__ {why}"));
    let entry = |name| interface.call_method1(intern!(py, "get"), (name,));
    if !entry("mask")?.is_none() {
        return Err(refuse("has a mask, which a message cannot carry"));
    }
    let stream = match entry("stream")?.extract()? {
        Some(0) => return Err(refuse("names stream 0, which it may not; the default is 1")),
        // None asks for no wait, but a request always has a stream.
        stream => stream.unwrap_or(DEFAULT_STREAM),
    };
    let item = item_size(entry("typestr")?.extract()?);
    let item = item.ok_or_else(|| refuse("has a typestr that is not of plain data"))?;
    let shape: Vec<i64> = entry("shape")?.extract()?;
    let strides: Option<Vec<i64>> = entry("strides")?.extract()?;
    let (address, is_read_only): (usize, Bound<'_, PyAny>) = entry("data")?.extract()?;
    Ok(Array {
        address,
        len: length(py, &shape, strides.as_deref(), item, item)?,
        is_writable: !is_read_only.is_truthy()?,
        stream: Some(stream),
        owner: object.clone().unbind(),
    })
}

/// Of a type such as `<f4` or `<M8[ns]`.
fn item_size(typestr: &str) -> Option<i64> {
    let count: u32 = typestr.get(2..)?.split('[').next()?.parse().ok()?;
    match typestr.get(1..2)? {
        "O" | "t" => None,
        "U" => Some(4 * i64::from(count)),
        _ => Some(count.into()),
    }
}

pub(crate) fn not_contiguous(py: Python<'_>) -> PyErr {
    errors::usage(py, "the array is not C-contiguous; make a copy that is")
}

/// The bytes of a C-contiguous array, whose items are `item` bytes long and a stride of `step` apart.
pub(crate) fn length(
    py: Python<'_>,
    shape: &[i64],
    strides: Option<&[i64]>,
    item: i64,
    step: i64,
) -> PyResult<usize> {
    let times = |len: i64, &extent: &i64| len.checked_mul(extent).filter(|_| extent >= 0);
    let len = (shape.iter().try_fold(item, times))
        .filter(|_| strides.is_none_or(|it| it.len() == shape.len()))
        .ok_or_else(|| errors::usage(py, &format!("no array has the shape {shape:?}")))?;
    let mut expected = step;
    for (&extent, &stride) in shape.iter().zip(strides.unwrap_or_default()).rev() {
        if len > 0 && extent > 1 && stride != expected {
            return Err(not_contiguous(py));
        }
        expected = expected.saturating_mul(extent);
    }
    Ok(len as usize)
}
