//! Where an endpoint gets the time, and how it sleeps.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smallvec::SmallVec;

/// The time and the scheduler, for a simulation or a runtime with threads of its own kind. See
/// [`Endpoint::set_clock`](crate::Endpoint::set_clock).
pub trait Clock: Send {
    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration;
    /// Lets others have the core.
    fn give_way(&self);
    /// Sleeps until one of `descriptors` is readable, or for `limit`. It may wake early.
    fn sleep(&self, descriptors: &[BorrowedFd<'_>], limit: Duration);
}

pub(crate) struct System;

impl Clock for System {
    fn now(&self) -> Duration {
        mca_sys::monotonic()
    }

    fn give_way(&self) {
        std::thread::yield_now();
    }

    fn sleep(&self, descriptors: &[BorrowedFd<'_>], limit: Duration) {
        sleep(descriptors, limit);
    }
}

pub(crate) fn sleep(descriptors: &[BorrowedFd<'_>], limit: Duration) {
    let readable = |descriptor| PollFd::new(descriptor, PollFlags::IN);
    let mut watched: SmallVec<[_; 16]> = descriptors.iter().map(readable).collect();
    // Waking early, as for a signal, does no harm.
    let _ = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
}
