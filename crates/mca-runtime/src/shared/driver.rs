//! What makes a shared endpoint's progress.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::lock::Turn;
use super::machine::{Machine, Shared};
use crate::clock::sleep;

/// Makes progress for the [`Handle`](crate::Handle)s of one endpoint. Nothing moves unless it is
/// turned: by [`Self::run`], by `run_on_tokio` with the Cargo feature `tokio`, or from any event
/// loop that can watch its descriptor, by [`Self::turn`].
///
/// Dropping it does as dropping an [`Endpoint`](crate::Endpoint) does, and ends every request.
#[must_use = "nothing moves unless the driver is turned"]
pub struct Driver {
    pub(super) shared: Shared,
}

impl Driver {
    /// Moves what can move without waiting, and wakes the tasks whose requests have finished.
    pub fn turn(&self) -> Turn {
        self.shared.turn()
    }

    /// For one who stops turning while others may sleep on the descriptor: it wakes them to take over.
    pub fn hand_over(&self) {
        self.shared.hand_over();
    }

    /// Turns and sleeps on this thread, until the endpoint has closed or its handles have gone.
    pub fn run(self) {
        self.run_to_end();
    }

    /// As [`Self::run`], as a task for `tokio::spawn`.
    ///
    /// # Errors
    /// If tokio cannot watch the descriptor. The endpoint has then ended.
    #[cfg(feature = "tokio")]
    pub async fn run_on_tokio(self) -> std::io::Result<()> {
        // Its successor is unsafe only for a value that may close its descriptor, and is very new.
        #[allow(deprecated)]
        let driver = tokio::io::unix::AsyncFd::new(self)?;
        loop {
            match driver.get_ref().turn() {
                Turn::Again => tokio::task::yield_now().await,
                Turn::Sleep => driver.readable().await?.clear_ready(),
                Turn::Ended => return Ok(()),
            }
        }
    }

    fn run_to_end(&self) {
        loop {
            match self.turn() {
                Turn::Again => {}
                Turn::Sleep => sleep(&[self.as_fd()], Duration::MAX),
                Turn::Ended => return,
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Ok(lock) = self.shared.lock() {
            lock.call(None, Machine::linger);
            self.run_to_end();
        }
    }
}

/// Readable when a sleep is over.
impl AsFd for Driver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.rest.epoll.as_fd()
    }
}

impl AsRawFd for Driver {
    fn as_raw_fd(&self) -> RawFd {
        self.shared.rest.epoll.as_raw_fd()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
