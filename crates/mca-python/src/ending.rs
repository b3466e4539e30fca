//! The end of an endpoint that nobody has closed.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use mca_runtime::{Driver, Handle, TransferError};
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
        let goes_on = |py: Python<'_>| {
            // SAFETY: any thread may call it. A destructor cannot raise, so its caller gets the Ctrl-C.
            (py.check_signals()
                .map_err(|_| unsafe { pyo3::ffi::PyErr_SetInterrupt() }))
            .is_ok()
        };
        let mut leaving = self.handle.leave();
        let left = leaving.drive(Duration::MAX, || {
            Python::try_attach(goes_on).unwrap_or(true)
        });
        self.handle.abort();
        if let Some(Err(error @ TransferError::CloseTimeout { .. })) = left.map(|done| done.result)
        {
            tracing::warn!("an endpoint was never closed by its owner, and {error}");
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The peer that it waits for may be another thread here.
        Python::try_attach(|py| py.detach(|| self.leave())).unwrap_or_else(|| self.leave());
    }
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
