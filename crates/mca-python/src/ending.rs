//! The end of an endpoint that nobody has closed, and of a receive that nobody has collected.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use mca_runtime::{Completion, Driver, Handle, Pending, TransferError};
use pyo3::prelude::*;

use crate::logs;

/// It is locked only with the GIL, or once Python has gone, so a fork never finds it held.
static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
static IS_FAILING: AtomicBool = AtomicBool::new(false);

/// What an endpoint and its requests keep.
pub(crate) struct Shared {
    pub(crate) handle: Handle,
    /// `None` with a progress thread.
    pub(crate) driver: Option<Driver>,
}

impl Shared {
    pub(crate) fn register(self: &Arc<Self>, _: Python<'_>) {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(self));
    }

    fn leave(&self) {
        if IS_FAILING.load(Relaxed) {
            return self.handle.abort();
        }
        let left = wait_in_destructor(&mut self.handle.leave());
        self.handle.abort();
        if let Some(Err(error @ TransferError::CloseTimeout { .. })) = left.map(|done| done.result)
        {
            tracing::warn!("an endpoint was never closed by its owner, and {error}");
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        without_gil(|| self.leave());
    }
}

/// Cancels a receive, and waits until no message is arriving in its buffer.
pub(crate) fn free_buffer(mut receive: Pending) {
    receive.forfeit();
    // SAFETY: it may be called at any time. It is false once the program has ended, and cannot use the buffer again.
    if receive.test().is_none() && unsafe { pyo3::ffi::Py_IsInitialized() } != 0 {
        without_gil(|| {
            if wait_in_destructor(&mut receive).is_none() {
                receive.recall();
                receive.drive(Duration::MAX, || true);
            }
        });
    }
}

/// The peer that is waited for may be another thread here.
fn without_gil(mut wait: impl FnMut() + Send) {
    Python::try_attach(|py| py.detach(&mut wait)).unwrap_or_else(wait);
}

/// `None` after Ctrl-C. A destructor cannot raise that, so its caller gets it.
fn wait_in_destructor(pending: &mut Pending) -> Option<Completion> {
    // SAFETY: any thread may call it.
    let pass_on = |_| unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    pending.drive(Duration::MAX, || {
        Python::try_attach(|py| py.check_signals().map_err(pass_on).is_ok()).unwrap_or(true)
    })
}

/// The program is dying of an exception, and so waits for no peer.
#[pyfunction]
pub(crate) fn abort_at_exit() {
    IS_FAILING.store(true, Relaxed);
}

/// `atexit` would be too early: a library's own handler, such as Dask's, may still send.
pub(crate) fn install() {
    extern "C" fn leave_all() {
        let open = std::mem::take(&mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner));
        open.iter()
            .filter_map(Weak::upgrade)
            .for_each(|it| it.leave());
        for (_, text) in logs::take().filter(|(level, _)| *level <= tracing::Level::WARN) {
            let _ = rustix::io::write(std::io::stderr(), format!("mca: {text}\n").as_bytes());
        }
    }
    // SAFETY: the GIL is held, and the function uses nothing of Python's.
    unsafe { pyo3::ffi::Py_AtExit(Some(leave_all)) };
}
