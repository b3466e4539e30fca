//! Waiting without the GIL, and giving up.

use std::time::Duration;

use mca_runtime::foreign::Loan;
use mca_runtime::{Completion, Pending, TransferError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::{errors, settle};

/// A wait that lasts longer may be a deadlock.
const BRIEF: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "mca_transport")]
pub(crate) struct Status {
    #[pyo3(get)]
    pub(crate) peer: u32,
    #[pyo3(get)]
    tag: u64,
    #[pyo3(get)]
    nbytes: usize,
    data: Option<Py<PyBytes>>,
}

#[pymethods]
impl Status {
    #[getter]
    fn data(&self, py: Python<'_>) -> Py<PyBytes> {
        (self.data.as_ref())
            .map_or_else(|| PyBytes::new(py, b"").unbind(), |data| data.clone_ref(py))
    }

    fn __repr__(&self) -> String {
        format!(
            "Status(peer={}, tag={}, nbytes={})",
            self.peer, self.tag, self.nbytes
        )
    }
}

/// A request, and where its memory goes back to if that is a `Buffer`'s.
pub(crate) struct Started(pub(crate) Pending, pub(crate) Option<Box<Loan>>);

impl From<Pending> for Started {
    #[inline]
    fn from(pending: Pending) -> Self {
        Self(pending, None)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// What runs on if it is forgotten. In a blocking call, it has none of the caller's memory.
    Act,
    /// A blocking send or collective, which has.
    Lend,
    Receive,
    ReceiveBytes,
}

impl Kind {
    #[inline]
    pub(crate) fn outcome(
        self,
        py: Python<'_>,
        done: Completion,
        loan: Option<Box<Loan>>,
    ) -> Result<Status, TransferError> {
        let Completion {
            result, mut buffer, ..
        } = done;
        if let Some(loan) = loan {
            loan.end(std::mem::take(&mut buffer));
        }
        let status = result?;
        let data = (self == Self::ReceiveBytes).then(|| PyBytes::new(py, buffer.bytes()).unbind());
        Ok(Status {
            peer: status.peer,
            tag: status.tag,
            nbytes: status.len,
            data,
        })
    }

    #[inline]
    pub(crate) fn run(
        self,
        py: Python<'_>,
        started: impl Into<Started>,
        limit: Duration,
    ) -> PyResult<Status> {
        (self.attempt(py, started, limit)?).map_err(|error| errors::of_transfer(py, &error))
    }

    /// Waits for a request. However that ends, the caller's memory is no longer in use.
    #[inline]
    pub(crate) fn attempt(
        self,
        py: Python<'_>,
        started: impl Into<Started>,
        limit: Duration,
    ) -> PyResult<Result<Status, TransferError>> {
        let Started(mut pending, loan) = started.into();
        // Giving the GIL up costs more than a short send.
        let done = match matches!(self, Self::Act | Self::Lend)
            .then(|| pending.test())
            .flatten()
        {
            Some(done) => Ok(Some(done)),
            None => wait(py, &mut pending, limit, || true),
        };
        let outcome = match done {
            Ok(Some(done)) => Ok(self.outcome(py, done, loan)),
            unfinished => self.give_up(py, &mut pending, loan, unfinished.err()),
        };
        drop(pending);
        settle(py);
        outcome
    }

    /// The time has run out, or a signal handler has raised an exception.
    #[cold]
    fn give_up(
        self,
        py: Python<'_>,
        pending: &mut Pending,
        loan: Option<Box<Loan>>,
        mut raised: Option<PyErr>,
    ) -> PyResult<Result<Status, TransferError>> {
        let mut done = None;
        // Only a wait for a message times out. One that has begun to arrive is received.
        if self == Self::Receive && raised.is_none() {
            pending.retract();
            match wait(py, pending, Duration::MAX, || true) {
                Ok(over) => done = over,
                Err(error) => raised = Some(error),
            }
        }
        if done.is_none() && matches!(self, Self::Lend | Self::Receive) {
            pending.recall();
            done = py.detach(|| pending.drive(Duration::MAX, || true));
        }
        match (raised, done.map(|done| self.outcome(py, done, loan))) {
            (Some(error), _) => Err(error),
            (None, None | Some(Err(TransferError::Cancelled))) => Ok(Err(TransferError::TimedOut)),
            (None, Some(outcome)) => Ok(outcome),
        }
    }
}

/// `None` if the time has run out, or `goes_on` has said no.
#[inline]
pub(crate) fn wait(
    py: Python<'_>,
    pending: &mut Pending,
    limit: Duration,
    goes_on: impl Fn() -> bool + Sync,
) -> PyResult<Option<Completion>> {
    let mut raised = None;
    let look_up = |py: Python<'_>| {
        settle(py);
        py.check_signals().err()
    };
    let asked = |raised: &mut Option<PyErr>| {
        *raised = Python::try_attach(look_up).flatten();
        raised.is_none() && goes_on()
    };
    let first = if limit == Duration::MAX { BRIEF } else { limit };
    let mut done = py.detach(|| pending.drive(first, || asked(&mut raised)));
    if done.is_none() && limit == Duration::MAX && raised.is_none() && goes_on() {
        let is_alone = is_only_thread(py);
        done = py.detach(|| match is_alone {
            true => pending.drive_alone(|| asked(&mut raised)),
            false => pending.drive(limit, || asked(&mut raised)),
        });
    }
    raised.map_or(Ok(done), Err)
}

/// If so, nothing can post a send or receive while this thread waits.
#[cold]
fn is_only_thread(py: Python<'_>) -> bool {
    let frames = (py.import("sys")).and_then(|sys| sys.call_method0("_current_frames")?.len());
    frames.is_ok_and(|threads| threads == 1)
}

#[inline]
pub(crate) fn limit(py: Python<'_>, seconds: Option<f64>) -> PyResult<Duration> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            Err(errors::usage(py, "a timeout is None, or 0 or more seconds"))
        }
        _ => Ok(seconds
            .and_then(|it| Duration::try_from_secs_f64(it).ok())
            .unwrap_or(Duration::MAX)),
    }
}
