//! The endpoint under the lock, and the two kinds of reference to it.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Wake;
use std::thread::{self, JoinHandle};

use mca_msg::{Buffer, Request, TransferError};
use mca_sys::ForkGuard;

use super::bell::Bell;
use super::lock::{self, Lock, Turn};
use crate::endpoint::Endpoint;
use crate::endpoint::tasks::Task;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Request(Request),
    /// One wait for an event, by its ticket.
    Event(u64),
}

pub(super) struct Machine {
    pub(super) endpoint: Endpoint,
    pub(super) event_waits: HashSet<u64>,
    pub(super) next_ticket: u64,
    /// Whether the driver has work that the engine does not know of.
    pub(super) is_stirred: bool,
    has_slept: bool,
    /// The close that began when its last user went.
    lingering: Option<Request>,
}

impl Machine {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            event_waits: HashSet::new(),
            next_ticket: 0,
            is_stirred: false,
            has_slept: false,
            lingering: None,
        }
    }

    /// Does as dropping an endpoint does, but leaves the waiting to the driver.
    pub(super) fn linger(&mut self) {
        if thread::panicking() {
            self.endpoint.end("its owner panicked");
        } else if self.lingering.is_none() {
            self.lingering = Some(self.endpoint.begin_close(false));
        }
    }
}

impl lock::Machine for Machine {
    type Key = Key;
    type Garbage = (Vec<Buffer>, Vec<Box<dyn Task>>);

    fn turn(&mut self) -> Turn {
        self.is_stirred = false;
        // What has woken it most likely came by a link in use, and need not wait for a look at all the others.
        if std::mem::take(&mut self.has_slept) && self.endpoint.engine().spin(false) {
            return Turn::Again;
        }
        let may_sleep = self.endpoint.arm();
        self.has_slept = may_sleep;
        if !self.endpoint.engine().has_ended() {
            return if may_sleep { Turn::Sleep } else { Turn::Again };
        }
        if let Some(request) = self.lingering.take() {
            let closed = self.endpoint.engine().take_result(request);
            self.endpoint.warn_of_loss(closed);
        }
        Turn::Ended
    }

    fn sleep_holds(&mut self) -> bool {
        !self.is_stirred && !self.endpoint.has_task_work() && self.endpoint.engine().sleep_holds()
    }

    fn settle(&mut self, mut ready: impl FnMut(Key)) -> Self::Garbage {
        self.endpoint.leave_job_if_ended();
        let engine = self.endpoint.engine();
        engine.interrupt_all(true);
        std::iter::from_fn(|| engine.pop_ready()).for_each(|request| ready(Key::Request(request)));
        if !self.event_waits.is_empty() && (engine.has_events() || engine.has_ended()) {
            self.event_waits
                .drain()
                .for_each(|ticket| ready(Key::Event(ticket)));
        }
        (
            engine.garbage(),
            std::mem::take(&mut self.endpoint.tasks.spent),
        )
    }

    fn poison(&mut self) {
        self.endpoint.end("a call on it panicked");
    }
}

/// The lock, for the process that made it. In a forked child another thread may hold it for ever.
#[derive(Clone)]
pub(super) struct Shared {
    pub(super) lock: Arc<Lock<Machine>>,
    pub(super) process: ForkGuard,
    pub(super) rest: Arc<Rest>,
}

/// What those who turn sleep on.
pub(super) struct Rest {
    pub(super) epoll: Arc<OwnedFd>,
    pub(super) bell: Arc<Bell>,
    /// Whether the bell is to be silenced before the next turn.
    pub(super) may_ring: AtomicBool,
    pub(super) crowding: crate::crowding::Crowding,
}

impl Shared {
    pub(super) fn lock(&self) -> Result<&Lock<Machine>, TransferError> {
        match self.process.is_inherited() {
            true => Err(TransferError::Forked),
            false => Ok(&self.lock),
        }
    }

    pub(super) fn turn(&self) -> Turn {
        let Ok(lock) = self.lock() else {
            return Turn::Ended;
        };
        if self.rest.may_ring.swap(false, Relaxed) {
            self.rest.bell.silence();
        }
        let turn = lock.turn();
        self.rest.may_ring.fetch_or(turn == Turn::Sleep, Relaxed);
        turn
    }

    /// Has whoever sleeps on the descriptor take over from a thread that stops turning.
    pub(super) fn hand_over(&self) {
        if self.lock().is_ok() {
            Arc::clone(&self.rest.bell).wake();
            self.rest.may_ring.store(true, Relaxed);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.process.is_inherited() {
            std::mem::forget(Arc::clone(&self.lock));
        }
    }
}

/// What handles and futures keep. When the last has gone, the endpoint closes.
pub(super) struct Users {
    pub(super) shared: Shared,
    pub(super) thread: Option<JoinHandle<()>>,
}

impl Drop for Users {
    fn drop(&mut self) {
        let Ok(lock) = self.shared.lock() else {
            return std::mem::forget(self.thread.take());
        };
        lock.call(None, Machine::linger);
        // A waker that the driver drops may be the last user.
        if let Some(driver) = self
            .thread
            .take_if(|it| it.thread().id() != thread::current().id())
        {
            // Its panic has been printed, and has ended the requests.
            let _ = driver.join();
        }
    }
}
