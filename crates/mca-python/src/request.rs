//! Requests, and waiting for them without the GIL.

use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use mca_runtime::{Completion, Pending, TransferError, Turn};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;

use crate::ending::Shared;
use crate::wakeups::Wakeups;
use crate::{errors, settle};

/// For how long an event loop's turns go on before its tasks run. Each return to Python may wait for the GIL.
const TURN_TIME: Duration = Duration::from_millis(1);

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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A send, connect or close, which runs on if it is forgotten.
    Act,
    Receive,
    ReceiveBytes,
}

impl Kind {
    #[inline]
    fn outcome(self, py: Python<'_>, done: Completion) -> Result<Status, TransferError> {
        let (status, buffer) = done.into_result()?;
        let data = (self == Self::ReceiveBytes).then(|| PyBytes::new(py, buffer.bytes()).unbind());
        Ok(Status {
            peer: status.peer,
            tag: status.tag,
            nbytes: status.len,
            data,
        })
    }

    #[inline]
    pub(crate) fn run(self, py: Python<'_>, pending: Pending, limit: Duration) -> PyResult<Status> {
        (self.attempt(py, pending, limit)?).map_err(|error| errors::of_transfer(py, &error))
    }

    /// Waits for a request, which is cancelled if that ends in an exception.
    #[inline]
    pub(crate) fn attempt(
        self,
        py: Python<'_>,
        mut pending: Pending,
        limit: Duration,
    ) -> PyResult<Result<Status, TransferError>> {
        // Giving the GIL up costs more than a short send.
        let done = match (self == Self::Act).then(|| pending.test()).flatten() {
            Some(done) => Ok(done),
            None => wait(py, &mut pending, limit),
        };
        let outcome = done.map(|done| self.outcome(py, done));
        drop(pending);
        settle(py);
        outcome
    }
}

#[inline]
fn wait(py: Python<'_>, pending: &mut Pending, limit: Duration) -> PyResult<Completion> {
    let mut raised = None;
    let look_up = |py: Python<'_>| {
        settle(py);
        py.check_signals().err()
    };
    let done = py.detach(|| {
        pending.drive(limit, || {
            raised = Python::try_attach(look_up).flatten();
            raised.is_none()
        })
    });
    done.ok_or_else(|| raised.unwrap_or_else(|| errors::of_transfer(py, &TransferError::TimedOut)))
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

#[pyclass(module = "mca_transport")]
pub(crate) struct Request {
    kind: Kind,
    /// `Err` while it is under way.
    state: Result<Result<Py<Status>, TransferError>, Pending>,
    /// That of the task which awaits it.
    waker: Option<Waker>,
    shared: Arc<Shared>,
}

impl Request {
    pub(crate) fn new(kind: Kind, pending: Pending, shared: &Arc<Shared>) -> Self {
        Self {
            kind,
            state: Err(pending),
            waker: None,
            shared: Arc::clone(shared),
        }
    }

    /// Says whether it has finished, with `find` to ask if that is not known.
    fn update(
        &mut self,
        py: Python<'_>,
        find: impl FnOnce(&mut Pending) -> PyResult<Option<Completion>>,
    ) -> PyResult<bool> {
        if let Err(pending) = &mut self.state
            && let Some(done) = find(pending)?
        {
            self.state = Ok(match self.kind.outcome(py, done) {
                Ok(status) => Ok(Py::new(py, status)?),
                Err(error) => Err(error),
            });
        }
        settle(py);
        Ok(self.state.is_ok())
    }

    fn take_pending(&mut self) -> Option<Pending> {
        let is_pending = self.state.is_err();
        is_pending
            .then(|| std::mem::replace(&mut self.state, Ok(Err(TransferError::Cancelled))))?
            .err()
    }
}

#[pymethods]
impl Request {
    #[pyo3(signature = (timeout=None))]
    fn wait(&mut self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<Status>> {
        let limit = limit(py, timeout)?;
        self.update(py, |pending| match pending.test() {
            None => wait(py, pending, limit).map(Some),
            done => Ok(done),
        })?;
        match &self.state {
            Ok(Ok(status)) => Ok(status.clone_ref(py)),
            Ok(Err(error)) => Err(errors::of_transfer(py, error)),
            Err(_) => Err(errors::of_transfer(py, &TransferError::TimedOut)),
        }
    }

    fn done(&mut self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, |pending| Ok(pending.test()))
    }

    fn cancel(&mut self, py: Python<'_>) {
        let waker = self.waker.take();
        match &self.state {
            // It may be too late, which only its result can tell.
            Err(pending) if self.kind == Kind::Act => pending.retract(),
            _ => {
                drop(self.take_pending());
                waker.into_iter().for_each(Waker::wake);
            }
        }
        settle(py);
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static FINISH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        FINISH
            .import(this.py(), "mca_transport._loop", "finish")?
            .call1((this,))
    }

    /// Says whether it has finished. If not, `ticket` comes to `wakeups` when it has.
    fn _watch(&mut self, py: Python<'_>, wakeups: &Wakeups, ticket: u64) -> PyResult<bool> {
        let waker = wakeups.waker(ticket);
        if self.waker.is_some() && !self.done(py)? {
            return Err(errors::usage(
                py,
                "another task already awaits this request",
            ));
        }
        self.waker = Some(waker.clone());
        self.update(py, |pending| {
            match Pin::new(pending).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(done) => Ok(Some(done)),
                Poll::Pending => Ok(None),
            }
        })
    }

    fn _driver(&self) -> Option<Driver> {
        let descriptor = self.shared.driver.as_ref()?.as_raw_fd();
        Some(Driver(Arc::clone(&self.shared), descriptor))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(pending) = self.take_pending().filter(|_| self.kind == Kind::Act) {
            pending.detach();
        }
    }
}

/// What an event loop turns, for an endpoint with no progress thread.
#[pyclass(frozen, module = "mca_transport._native")]
pub(crate) struct Driver(Arc<Shared>, i32);

#[pymethods]
impl Driver {
    fn fileno(&self) -> i32 {
        self.1
    }

    fn hand_over(&self) {
        self.0
            .driver
            .iter()
            .for_each(mca_runtime::Driver::hand_over);
    }

    /// Says whether to turn again without waiting for the descriptor.
    fn turn(&self, py: Python<'_>) -> bool {
        let (driver, start) = (self.0.driver.as_ref(), Instant::now());
        let is_busy = || driver.is_some_and(|driver| driver.turn() == Turn::Again);
        py.detach(|| {
            while is_busy() {
                if start.elapsed() > TURN_TIME {
                    return true;
                }
            }
            false
        })
    }
}
