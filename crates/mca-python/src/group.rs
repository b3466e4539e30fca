//! Groups. `mca_transport.Group` adds a method for each collective.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mca_coll::{Collective, Data, Element, Reduction};
use mca_runtime::{Buffer, Pending};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::buffers::{readable, writable};
use crate::ending::Shared;
use crate::errors;
use crate::request::Request;
use crate::waits::{Kind, limit};

#[pyclass(frozen, module = "mca_transport._native")]
pub(crate) struct Group {
    /// It is locked only with the GIL.
    group: Mutex<mca_coll::Group>,
    shared: Arc<Shared>,
}

/// The names of the kind, type and reduction, and the root.
type What<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Bound<'py, PyAny>, u32);
type Counts = Option<Vec<usize>>;

fn pick<T: Copy>(
    name: &Bound<'_, PyAny>,
    all: &[T],
    name_of: fn(T) -> &'static str,
) -> PyResult<T> {
    let (py, name) = (name.py(), name.extract::<&str>()?);
    all.iter()
        .copied()
        .find(|&it| name_of(it) == name)
        .ok_or_else(|| {
            let known = Vec::from_iter(all.iter().map(|&it| name_of(it))).join(", ");
            errors::usage(py, &format!("{name:?} is none of {known}"))
        })
}

fn data(
    object: &Bound<'_, PyAny>,
    counts: Counts,
    lend: fn(&Bound<'_, PyAny>) -> PyResult<Buffer>,
) -> PyResult<Data> {
    Ok(match object.cast::<PyList>() {
        _ if object.is_none() => ().into(),
        Ok(list) => Data::Blocks(list.iter().map(|it| lend(&it)).collect::<PyResult<_>>()?),
        Err(_) => Data::Counted(lend(object)?, counts.unwrap_or_default()),
    })
}

impl Group {
    pub(crate) fn new(group: mca_coll::Group, shared: &Arc<Shared>) -> Self {
        let (group, shared) = (Mutex::new(group), Arc::clone(shared));
        Self { group, shared }
    }

    fn group(&self) -> MutexGuard<'_, mca_coll::Group> {
        self.group.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(
        &self,
        what: What<'_>,
        input: (&Bound<'_, PyAny>, Counts),
        output: (&Bound<'_, PyAny>, Counts),
    ) -> PyResult<Pending> {
        let read = || -> PyResult<_> {
            let collective =
                Collective::new(pick(&what.0, mca_coll::Kind::ALL, mca_coll::Kind::name)?)
                    .element(pick(&what.1, Element::ALL, Element::name)?)
                    .reduction(pick(&what.2, Reduction::ALL, Reduction::name)?)
                    .root(what.3);
            Ok((
                collective,
                data(input.0, input.1, readable)?,
                data(output.0, output.1, writable)?,
            ))
        };
        let (collective, input, output) = read().inspect_err(|_| self.count_refusal())?;
        let task = self.group().task(collective, input, output);
        Ok(self
            .shared
            .handle
            .spawn(task.map_err(|error| errors::of(what.0.py(), &error))?))
    }
}

#[pymethods]
impl Group {
    #[getter]
    fn rank(&self) -> u32 {
        self.group().rank()
    }

    #[getter]
    fn peers(&self) -> Vec<u32> {
        self.group().peers().to_vec()
    }

    fn count_refusal(&self) {
        self.group().count_refusal();
    }

    fn split_by(&self, py: Python<'_>, choices: Vec<[i64; 2]>) -> PyResult<Self> {
        let part = self.group().split_by(&choices);
        Ok(Self::new(
            part.map_err(|error| errors::of(py, &error))?,
            &self.shared,
        ))
    }

    fn start(
        &self,
        what: What<'_>,
        input: &Bound<'_, PyAny>,
        input_counts: Counts,
        output: &Bound<'_, PyAny>,
        output_counts: Counts,
    ) -> PyResult<Request> {
        let pending = self.spawn(what, (input, input_counts), (output, output_counts))?;
        Ok(Request::new(Kind::Act, pending, &self.shared))
    }

    fn run(
        &self,
        what: What<'_>,
        input: &Bound<'_, PyAny>,
        input_counts: Counts,
        output: &Bound<'_, PyAny>,
        output_counts: Counts,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let (py, limit) = (input.py(), limit(input.py(), timeout)?);
        let pending = self.spawn(what, (input, input_counts), (output, output_counts))?;
        Kind::Lend.run(py, pending, limit).map(drop)
    }
}
