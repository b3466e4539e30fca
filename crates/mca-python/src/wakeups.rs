//! How an event loop hears which requests have finished, on whichever thread.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

struct Queue {
    /// Readable while there are tickets.
    bell: OwnedFd,
    tickets: Mutex<Vec<u64>>,
}

impl Queue {
    fn tickets(&self) -> MutexGuard<'_, Vec<u64>> {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Ticket(Arc<Queue>, u64);

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let mut tickets = self.0.tickets();
        tickets.push(self.1);
        let is_first = tickets.len() == 1;
        // The loop may take this thread's core as it wakes, and would then wait for the lock.
        drop(tickets);
        if is_first {
            // It cannot be full.
            let _ = rustix::io::write(&self.0.bell, &1u64.to_ne_bytes());
        }
    }
}

#[pyclass(frozen, module = "mca_transport._native")]
pub(crate) struct Wakeups(Arc<Queue>);

impl Wakeups {
    pub(crate) fn waker(&self, ticket: u64) -> Waker {
        Arc::new(Ticket(Arc::clone(&self.0), ticket)).into()
    }
}

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> std::io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let tickets = Mutex::default();
        Ok(Self(Arc::new(Queue { bell, tickets })))
    }

    fn fileno(&self) -> i32 {
        self.0.bell.as_raw_fd()
    }

    fn take(&self, py: Python<'_>) -> Vec<u64> {
        crate::settle(py);
        let mut tickets = self.0.tickets();
        // Also with no ticket, as a forked child can ring it.
        let _ = rustix::io::read(&self.0.bell, &mut [0; 8]);
        std::mem::take(&mut *tickets)
    }
}
