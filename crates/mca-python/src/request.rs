//! Requests, which any thread may look at or cancel while one waits.

use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use mca_runtime::foreign::Loan;
use mca_runtime::{Completion, Pending, TransferError, Turn};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::ending::{Shared, free_buffer};
use crate::waits::{Kind, Started, Status, limit, wait};
use crate::wakeups::Wakeups;
use crate::{errors, settle};

/// For how long an event loop's turns go on before its tasks run. Each return to Python may wait for the GIL.
const TURN_TIME: Duration = Duration::from_millis(1);

#[pyclass(frozen, module = "mca_transport")]
pub(crate) struct Request {
    kind: Kind,
    /// No Python code runs under it, so whoever has it keeps the GIL.
    inner: Mutex<Inner>,
    /// Whether the thread that waits is to end it.
    is_called_off: AtomicBool,
    shared: Arc<Shared>,
}

struct Inner {
    state: State,
    /// That of the task which awaits it.
    waker: Option<Waker>,
    loan: Option<Box<Loan>>,
}

enum State {
    UnderWay(Pending),
    /// This thread waits for it, and is to end it in this way.
    Lent(ThreadId, Option<End>),
    Over(Result<Py<Status>, TransferError>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Cancel,
    Recall,
    /// Nobody will use its buffer again, so nobody need wait for that.
    Abandon,
}

impl Request {
    pub(crate) fn new(kind: Kind, started: impl Into<Started>, shared: &Arc<Shared>) -> Self {
        let Started(pending, loan) = started.into();
        let (state, waker) = (State::UnderWay(pending), None);
        Self {
            kind,
            inner: Mutex::new(Inner { state, waker, loan }),
            is_called_off: false.into(),
            shared: Arc::clone(shared),
        }
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn finish(&self, py: Python<'_>, inner: &mut Inner, done: Completion) -> PyResult<()> {
        inner.state = State::Over(match self.kind.outcome(py, done, inner.loan.take()) {
            Ok(status) => Ok(Py::new(py, status)?),
            Err(error) => Err(error),
        });
        Ok(())
    }

    /// Says whether it has finished, with `find` to ask if that is not known.
    fn update(
        &self,
        py: Python<'_>,
        find: impl FnOnce(&mut Pending) -> Option<Completion>,
    ) -> PyResult<bool> {
        let mut inner = self.inner();
        if let State::UnderWay(pending) = &mut inner.state
            && let Some(done) = find(pending)
        {
            self.finish(py, &mut inner, done)?;
        }
        let is_over = matches!(inner.state, State::Over(_));
        drop(inner);
        settle(py);
        Ok(is_over)
    }

    fn end(&self, py: Python<'_>, how: End) {
        let mut inner = self.inner();
        match &mut inner.state {
            State::Lent(_, end) => {
                *end = Some(how).max(*end);
                return self.is_called_off.store(true, Relaxed);
            }
            State::UnderWay(pending) if how == End::Recall => pending.recall(),
            // It may be too late, which only its result can tell.
            State::UnderWay(pending) if self.kind == Kind::Act => pending.retract(),
            State::UnderWay(pending) if (self.kind, how) == (Kind::Receive, End::Cancel) => {
                pending.forfeit();
            }
            State::UnderWay(_) => {
                inner.state = State::Over(Err(TransferError::Cancelled));
                inner.loan = None;
            }
            State::Over(_) => {}
        }
        inner.waker.take().into_iter().for_each(Waker::wake);
        drop(inner);
        settle(py);
    }

    fn is_receiving(&self) -> bool {
        self.kind == Kind::Receive && matches!(self.inner().state, State::UnderWay(_))
    }

    fn is_received_elsewhere(&self) -> bool {
        self.kind == Kind::Receive
            && matches!(self.inner().state, State::Lent(by, _) if by != thread::current().id())
    }

    /// Waits with the lock free, until it is over, the time has run out, or another thread has called it off.
    fn wait_once(&self, py: Python<'_>, limit: Duration) -> PyResult<()> {
        let lent = State::Lent(thread::current().id(), None);
        let state = std::mem::replace(&mut self.inner().state, lent);
        let State::UnderWay(mut pending) = state else {
            self.inner().state = state;
            return Err(errors::usage(
                py,
                "another thread already waits for this request",
            ));
        };
        let waited = wait(py, &mut pending, limit, || {
            !self.is_called_off.load(Relaxed)
        });
        self.is_called_off.store(false, Relaxed);
        let mut inner = self.inner();
        let lent = std::mem::replace(&mut inner.state, State::UnderWay(pending));
        // This thread's waker has taken the place of the task's.
        inner.waker.take().into_iter().for_each(Waker::wake);
        let raised = match waited {
            Ok(Some(done)) => self.finish(py, &mut inner, done),
            unfinished => unfinished.map(drop),
        };
        drop(inner);
        if let State::Lent(_, Some(how)) = lent {
            self.end(py, how);
        }
        raised
    }
}

#[pymethods]
impl Request {
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<Status>> {
        let (limit, mut start) = (limit(py, timeout)?, None);
        while !self.done(py)? {
            let left = limit.checked_sub(start.map_or(Duration::ZERO, |it: Instant| it.elapsed()));
            start.get_or_insert_with(Instant::now);
            self.wait_once(
                py,
                left.ok_or_else(|| errors::of_transfer(py, &TransferError::TimedOut))?,
            )?;
        }
        let result = match &self.inner().state {
            State::Over(Ok(status)) => Ok(status.clone_ref(py)),
            State::Over(Err(error)) => Err(error.clone()),
            _ => Err(TransferError::UnknownRequest),
        };
        result.map_err(|error| errors::of_transfer(py, &error))
    }

    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        self.update(py, Pending::test)
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        let mut raised = Ok(());
        loop {
            let waited = if self._forfeit(py)? {
                self.wait_once(py, Duration::MAX)
            } else if self.is_received_elsewhere() {
                py.detach(|| thread::sleep(Duration::from_millis(1)));
                py.check_signals()
            } else {
                return raised;
            };
            raised = raised.and(waited);
            if raised.is_err() {
                self._recall(py);
            }
        }
    }

    /// Cancels it without waiting, and says whether a message is still arriving in its buffer.
    fn _forfeit(&self, py: Python<'_>) -> PyResult<bool> {
        self.end(py, End::Cancel);
        Ok(self.is_receiving() && !self.done(py)? && self.is_receiving())
    }

    fn _abandon(&self, py: Python<'_>) {
        self.end(py, End::Abandon);
    }

    fn _recall(&self, py: Python<'_>) {
        self.end(py, End::Recall);
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static FINISH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        FINISH
            .import(this.py(), "mca_transport._loop", "finish")?
            .call1((this,))
    }

    /// Says whether it has finished. If not, `ticket` comes to `wakeups` when it is time to ask again.
    fn _watch(&self, py: Python<'_>, wakeups: &Wakeups, ticket: u64) -> PyResult<bool> {
        let (waker, is_watched) = (wakeups.waker(ticket), self.inner().waker.is_some());
        if is_watched && !self.done(py)? {
            return Err(errors::usage(
                py,
                "another task already awaits this request",
            ));
        }
        self.inner().waker = Some(waker.clone());
        self.update(py, |pending| {
            match Pin::new(pending).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(done) => Some(done),
                Poll::Pending => None,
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
        let over = State::Over(Err(TransferError::Cancelled));
        let state = std::mem::replace(&mut self.inner().state, over);
        match (state, self.kind) {
            (State::UnderWay(pending), Kind::Act) => pending.detach(),
            (State::UnderWay(pending), Kind::Receive) => free_buffer(pending),
            _ => {}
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
