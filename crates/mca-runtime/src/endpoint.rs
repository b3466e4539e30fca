//! An open endpoint. It owns an engine, and adds the clock and all waiting.

mod alarm;
mod borrow;
#[cfg(feature = "connect")]
mod connect;
pub(crate) mod job;
pub(crate) mod lanes;
#[cfg(feature = "connect")]
pub(crate) mod meetings;
mod memory;
mod peers;
mod requests;
mod routes;
pub(crate) mod scope;
mod stats;
pub(crate) mod tasks;
mod wait;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use mca_core::job::Card;
use mca_core::{Exchange, log};
use mca_msg::engine::Engine;
use mca_msg::{Request, TransferError};
use mca_sys::ForkGuard;

use self::alarm::Alarm;
use self::routes::Routes;
use self::tasks::Tasks;
use crate::clock::Clock;
use crate::crowding::Crowding;

/// Moves tagged messages, and reads and writes peers' memory, over the transports that were chosen.
///
/// Nothing moves between calls: there is no thread behind it, and it takes no lock. Any call that
/// waits, and [`Self::progress`], moves everything that is under way. It can be sent to another
/// thread, but not shared; for that there are [`Self::into_shared`] and [`Self::into_threaded`].
///
/// Dropping it lets its sends leave, within `transport_close_timeout`.
///
/// ```
/// use mca_runtime::{Context, Match};
///
/// let mut job = Context::builder().set("transport", "shm").build()?.join()?;
/// let (next, endpoint) = ((job.rank + 1) % job.size, &mut job.endpoint);
/// let mut from_left = [0u32];
/// endpoint.sendrecv(next, 7, &[job.rank], Match::any_source(7), &mut from_left)?;
/// assert_eq!((from_left[0] + 1) % job.size, job.rank);
/// # Ok::<(), mca_runtime::Error>(())
/// ```
#[doc(alias = "worker")]
pub struct Endpoint {
    /// Calls reach it through [`Self::engine`].
    engine: Engine,
    /// After the engine, which may use their memory until it is dropped.
    pub(crate) tasks: Tasks,
    pub(crate) process: ForkGuard,
    clock: Box<dyn Clock>,
    pub(crate) spin_time: Duration,
    /// Counts polls, to space out those that cost more.
    spins: u32,
    crowding: Crowding,
    /// Counts puts, gets and atomics, to poll between them.
    accesses: u32,
    card: Card,
    routes: Routes,
    pub(crate) alarm: Alarm,
    /// Whether it is one of a job's several ranks, and whether other threads can make calls.
    is_job: bool,
    is_shared: bool,
    has_told_of_fork: bool,
    /// How many events have ended a wait, or were the caller's own doing.
    seen_events: u64,
    /// `None` once it is closing.
    #[cfg(feature = "connect")]
    meetings: Option<Box<meetings::Meetings>>,
    /// Some launchers count leaving the job as the end of the process.
    exchange: Option<Box<dyn Exchange>>,
}

impl Endpoint {
    #[inline(always)]
    pub(crate) fn engine(&mut self) -> &mut Engine {
        if self.process.is_inherited() {
            self.disown();
        }
        &mut self.engine
    }

    /// A forked child must not even close what its parent still uses.
    #[cold]
    fn disown(&mut self) {
        self.engine.disown();
        std::mem::forget(self.exchange.take());
        #[cfg(feature = "connect")]
        std::mem::forget(self.meetings.take());
    }

    /// Prepares it for a driver, which `bell` wakes.
    pub(crate) fn share(&mut self, bell: std::task::Waker) {
        self.engine.share(bell);
        self.is_shared = true;
        self.update_expectations();
    }

    fn update_expectations(&mut self) {
        let may_gain_peers = self.is_shared && !self.is_job || self.is_meeting();
        self.engine.set_may_gain_peers(may_gain_peers);
    }

    /// Replaces the system's clock and scheduler. A [`Driver`](crate::Driver) that runs
    /// or is dropped still sleeps on its descriptor.
    pub fn set_clock(&mut self, clock: impl Clock + 'static) {
        self.engine.restart_clock(clock.now());
        self.clock = Box::new(clock);
    }

    /// Finishes the transfers that are under way, and tells the peers. A peer that has already gone
    /// is no error.
    ///
    /// # Errors
    /// If nothing has moved for `transport_close_timeout`.
    pub fn close(mut self) -> Result<(), TransferError> {
        let request = self.iclose();
        self.wait(request).result.map(drop)
    }

    /// Starts [`Self::close`]. Posted receives end, and nothing new can start.
    pub fn iclose(&mut self) -> Request {
        self.begin_close(true)
    }

    pub(crate) fn begin_close(&mut self, is_graceful: bool) -> Request {
        let request = self.engine().close(is_graceful);
        #[cfg(feature = "connect")]
        drop(self.meetings.take());
        request
    }

    /// Ends it at once. Messages that have not arrived may be lost, and peers see it as lost.
    pub fn abort(mut self) {
        self.end("it was aborted");
    }

    pub(crate) fn end(&mut self, why: &'static str) {
        if !self.engine().has_ended() {
            self.engine.end(TransferError::ended(why));
        }
        self.advance_tasks();
        #[cfg(feature = "connect")]
        drop(self.meetings.take());
    }

    /// A launcher may need to hear of the end before the last handle has gone.
    pub(crate) fn leave_job_if_ended(&mut self) {
        if self.engine().has_ended() {
            self.exchange = None;
        }
    }

    /// Nobody else will hear of it.
    pub(crate) fn warn_of_loss(&self, closed: Result<mca_msg::Status, TransferError>) {
        if let Err(error @ TransferError::CloseTimeout { .. }) = closed {
            log!(
                self.routes.log,
                WARN,
                "an endpoint was dropped, and {error}"
            );
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.engine().has_ended() && !std::thread::panicking() {
            let request = self.begin_close(false);
            let closed = self.wait(request).result;
            self.warn_of_loss(closed);
        }
    }
}

/// For epoll, tokio's `AsyncFd` and the like. See [`Endpoint::arm`].
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.epoll.as_fd()
    }
}

impl AsRawFd for Endpoint {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("card", &self.card)
            .finish_non_exhaustive()
    }
}

/// Without listen and connect there is nothing to poll beside the engine.
#[cfg(not(feature = "connect"))]
impl Endpoint {
    fn is_meeting(&self) -> bool {
        false
    }

    fn poll_handshakes(&mut self, _now: Duration) -> bool {
        false
    }

    fn arm_handshakes(&mut self) -> Duration {
        Duration::MAX
    }

    fn handshake_descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
