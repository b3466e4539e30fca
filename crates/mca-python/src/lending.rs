//! What a message takes as its buffer, and the buffers that last between requests.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use mca_runtime::foreign::{Extent, Lasting, Loan, inside};
use mca_runtime::{Context, Error};
use pyo3::exceptions::PyBufferError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::arrays::{self, Array};
use crate::buffers::{self, Lent};
use crate::endpoint::Endpoint;
use crate::{dlpack, errors};

/// A request's memory, and where that goes back to.
pub(crate) type Lending = (mca_runtime::Buffer, Option<Box<Loan>>);

#[pyclass(frozen, module = "mca_transport")]
pub(crate) struct Buffer {
    whole: Arc<Whole>,
    offset: usize,
    #[pyo3(get)]
    nbytes: usize,
    _release: Release,
}

struct Whole {
    lasting: Arc<Lasting>,
    is_writable: bool,
    /// An array whose protocol does not keep it from being resized, with its address and length. Each request asks it
    /// again, and for its stream.
    exported: Option<(Py<PyAny>, [usize; 2])>,
}

/// As the last field, it lets go of the array without waiting for an endpoint's next call.
struct Release;

impl Drop for Release {
    fn drop(&mut self) {
        Python::try_attach(buffers::release_returned);
    }
}

/// `None` if it has neither protocol. DLPack comes first, since torch names no stream in the other.
fn describe_exported(object: &Bound<'_, PyAny>) -> PyResult<Option<Array>> {
    let py = object.py();
    if object.hasattr(intern!(py, "__dlpack__"))? {
        return dlpack::describe(object).map(Some);
    }
    let interface = object.getattr_opt(intern!(py, "__cuda_array_interface__"))?;
    let found = interface.map(|it| arrays::of_interface(object, &it));
    found.transpose()
}

/// What the other protocols say of an object for which the buffer protocol has given `refusal`.
fn describe(object: &Bound<'_, PyAny>, refusal: PyErr) -> PyResult<Array> {
    // Some GPU arrays have the buffer protocol only to refuse it.
    if buffers::has_protocol(object) && dlpack::is_on_gpu(object).is_ok_and(|it| !it) {
        return Err(refusal);
    }
    describe_exported(object)?.ok_or(refusal)
}

fn last(py: Python<'_>, context: &Context, array: Array) -> PyResult<Arc<Lasting>> {
    let Array { address, len, .. } = array;
    let owner = Arc::new(Mutex::new(Lent::keeping(py, array.owner)?));
    let make = || -> Result<_, Error> {
        let gpu = array.stream.filter(|_| len > 0);
        let extent = Extent {
            address,
            len,
            is_writable: array.is_writable,
            gpu: gpu.map(|_| context.gpu_at(address)).transpose()?,
            owner,
        };
        // SAFETY: the array's protocol has its owner keep the memory.
        Ok(unsafe { Lasting::new(extent) }?)
    };
    make().map_err(|error| errors::of(py, &error))
}

fn check_writable(is_written: bool, is_writable: bool) -> PyResult<()> {
    match is_written && !is_writable {
        true => Err(PyBufferError::new_err("the array is read-only")),
        false => Ok(()),
    }
}

/// Host memory with the buffer protocol pays nothing for the other kinds.
#[inline(always)]
pub(crate) fn lend(
    context: &Context,
    object: &Bound<'_, PyAny>,
    is_written: bool,
) -> PyResult<Lending> {
    if let Ok(buffer) = object.cast_exact::<Buffer>() {
        return buffer.get().lend(object.py(), is_written);
    }
    let lent = match is_written {
        true => buffers::writable(object),
        false => buffers::readable(object),
    };
    match lent {
        Ok(buffer) => Ok((buffer, None)),
        Err(refusal) => lend_array(context, object, is_written, refusal),
    }
}

#[inline(never)]
fn lend_array(
    context: &Context,
    object: &Bound<'_, PyAny>,
    is_written: bool,
    refusal: PyErr,
) -> PyResult<Lending> {
    let (py, array) = (object.py(), describe(object, refusal)?);
    check_writable(is_written, array.is_writable)?;
    let (len, stream) = (array.len, array.stream.unwrap_or(0));
    // SAFETY: the array keeps its stream, and the buffer keeps the array.
    let lent = unsafe { last(py, context, array)?.lend(0, len, stream) };
    Ok((lent.map_err(|error| errors::of(py, &error))?.0, None))
}

impl Buffer {
    #[inline(never)]
    fn lend(&self, py: Python<'_>, is_written: bool) -> PyResult<Lending> {
        let (whole, mut stream) = (&self.whole, 0);
        check_writable(is_written, whole.is_writable)?;
        if let Some((object, place)) = &whole.exported {
            let now = describe_exported(object.bind(py))?;
            let now = now.filter(|it| [it.address, it.len] == *place);
            let why = "the array has moved or changed its size; make a new Buffer";
            stream = (now.ok_or_else(|| errors::usage(py, why))?.stream).unwrap_or(0);
        }
        // SAFETY: the array keeps its stream, and the buffer keeps the array.
        let lent = unsafe { whole.lasting.lend(self.offset, self.nbytes, stream) };
        lent.map_err(|error| errors::of(py, &error))
    }
}

#[pymethods]
impl Buffer {
    #[new]
    fn new(endpoint: &Endpoint, array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let held = buffers::describe(array);
        let may_move = held.is_err();
        let found = held.or_else(|refusal| describe(array, refusal))?;
        let (nbytes, place) = (found.len, [found.address, found.len]);
        let whole = Whole {
            is_writable: found.is_writable,
            exported: may_move.then(|| (array.clone().unbind(), place)),
            lasting: last(array.py(), endpoint.context(), found)?,
        };
        Ok(Self {
            whole: Arc::new(whole),
            offset: 0,
            nbytes,
            _release: Release,
        })
    }

    fn part(&self, py: Python<'_>, offset: usize, nbytes: usize) -> PyResult<Self> {
        inside(offset, nbytes, self.nbytes).map_err(|error| errors::of(py, &error))?;
        Ok(Self {
            whole: Arc::clone(&self.whole),
            offset: self.offset + offset,
            nbytes,
            _release: Release,
        })
    }
}

/// A copy in host memory, for a send that may outlive its call.
pub(crate) fn copy(py: Python<'_>, (lent, loan): Lending) -> PyResult<mca_runtime::Buffer> {
    let mut bytes = lent.bytes().to_vec();
    let read = lent.on_gpu().is_some().then(|| {
        bytes.resize(lent.len(), 0);
        py.detach(|| lent.on_gpu().map_or(Ok(()), |it| it.read(0, &mut bytes)))
    });
    if let Some(loan) = loan {
        loan.end(lent);
    }
    (read.transpose()).map_err(|error| errors::of_transfer(py, &error))?;
    Ok(bytes.into())
}
