//! Waiting for a request on a thread that makes the progress itself.

use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use mca_msg::Completion;

use super::bell::Bell;
use super::lock::Turn;
use super::pending::Pending;
use crate::clock::{System, sleep};

/// How often a caller is asked whether to go on.
const ASK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a thread sleeps that has no descriptor left to be woken by.
const NAP: Duration = Duration::from_millis(1);

impl Pending {
    /// Its completion, if it has finished. Unless there is a progress thread, it makes progress if it
    /// has not.
    pub fn test(&mut self) -> Option<Completion> {
        self.collect().or_else(|| {
            let lock = self.users.shared.lock().ok()?;
            self.users.thread.is_none().then(|| {
                lock.call(None, |machine| {
                    machine.is_stirred = true;
                    machine.endpoint.progress()
                })
            })?;
            self.collect()
        })
    }

    /// Waits for at most `limit`, and makes the progress itself: it spins, gives way and sleeps as
    /// [`Endpoint::wait`](crate::Endpoint::wait) does. Any number of threads may do so at once, with
    /// or without a driver that turns. With a progress thread it only sleeps.
    ///
    /// `goes_on` is asked after each sleep, which a signal ends, and at least ten times a second. No
    /// lock is held meanwhile. `None` leaves the request under way.
    pub fn drive(
        &mut self,
        limit: Duration,
        mut goes_on: impl FnMut() -> bool,
    ) -> Option<Completion> {
        let mut is_awake = self.users.thread.is_none();
        if is_awake && self.spin().is_none() {
            return self.collect();
        }
        let start = Instant::now();
        let (mut moved_at, mut asked_at) = (Duration::ZERO, Duration::ZERO);
        let (mut bell, mut is_responsible) = (None, false);
        let done = loop {
            let now = start.elapsed();
            let mut has_slept = false;
            if is_awake {
                let Some((has_moved, spin_time)) = self.spin() else {
                    break self.collect();
                };
                moved_at = if has_moved { now } else { moved_at };
                is_awake = now - moved_at < spin_time;
                if !has_moved {
                    (self.users.shared.rest.crowding).relieve(now - moved_at, &System);
                }
            } else {
                // Another thread's turn may finish it, and leave the shared descriptor quiet.
                let bell = bell.get_or_insert_with(|| Bell::new().map(Arc::new).ok());
                let waker = bell.clone().map_or(Waker::noop().clone(), Waker::from);
                if let Poll::Ready(done) =
                    Pin::new(&mut *self).poll(&mut Context::from_waker(&waker))
                {
                    break Some(done);
                }
                is_awake = self.users.thread.is_none() && self.users.shared.turn() != Turn::Sleep;
                (is_responsible, has_slept, moved_at) = (is_awake, !is_awake, now);
                if has_slept {
                    self.sleep(bell.as_deref(), limit.saturating_sub(now));
                }
            }
            if now >= limit {
                break self.collect();
            }
            if has_slept || now >= asked_at + ASK_INTERVAL {
                asked_at = now;
                if !goes_on() {
                    break None;
                }
            }
        };
        if is_responsible {
            self.users.shared.hand_over();
        }
        done
    }

    /// As [`Self::drive`] with no limit, where no other thread or task will use the endpoint meanwhile.
    /// A wait that can never end is then found out, as on a plain [`Endpoint`](crate::Endpoint).
    pub fn drive_alone(&mut self, goes_on: impl FnMut() -> bool) -> Option<Completion> {
        let users = Arc::clone(&self.users);
        let (Ok(lock), Some(request)) = (users.shared.lock(), self.request) else {
            return self.collect();
        };
        lock.call(None, |machine| {
            // A timeout is not known as one until there has been progress.
            machine.is_stirred = true;
            machine.endpoint.progress();
            machine.endpoint.engine().block_on(request);
        });
        let done = self.drive(Duration::MAX, goes_on);
        lock.call(None, |machine| machine.endpoint.engine().unblock());
        done
    }

    /// `None` once there is nothing to wait for. Else whether anything moved, and how long to spin.
    #[inline]
    fn spin(&self) -> Option<(bool, Duration)> {
        let (lock, request) = (self.users.shared.lock().ok()?, self.request?);
        lock.stand_back();
        lock.call(None, |machine| {
            let endpoint = &mut machine.endpoint;
            machine.is_stirred |= !endpoint.engine().is_over(request);
            let has_moved = endpoint.spin_for(request);
            (!endpoint.engine().is_over(request)).then_some((has_moved, endpoint.spin_time))
        })
    }

    fn sleep(&self, bell: Option<&Bell>, limit: Duration) {
        let shared = (self.users.thread.is_none()).then(|| self.users.shared.rest.epoll.as_fd());
        let descriptors = Vec::from_iter(bell.map(Bell::as_fd).into_iter().chain(shared));
        sleep(&descriptors, limit.min(bell.map_or(NAP, |_| ASK_INTERVAL)));
    }
}
