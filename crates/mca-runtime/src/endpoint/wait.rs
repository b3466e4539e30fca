//! Progress, and waiting: spin, then give way, then sleep.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use mca_core::Stopwatch;
use mca_msg::engine::Engine;
use mca_msg::{Completion, Request};
use smallvec::SmallVec;

use super::Endpoint;

/// Reading the clock costs several polls of shared memory. Once in as many spins, too, a costly link
/// that has gone cold is polled beside a cheap one.
const SPINS_PER_CLOCK: u32 = 64;
/// On a crowded core each vain spin gives way, and counts as this many.
const SPINS_PER_YIELD: u32 = 4;

impl Endpoint {
    /// Moves what can move without waiting, with 1 to 3 MiB of copying at most. Returns whether anything
    /// did.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.engine();
        self.progress_at(self.clock.now())
    }

    #[inline]
    fn progress_at(&mut self, now: Duration) -> bool {
        self.engine.progress(now) | self.poll_handshakes(now) | self.advance_tasks_at(now)
    }

    /// Asks to sleep. If it returns true, the endpoint's descriptor turns readable when there is
    /// something to do. If false, something has happened since it was last asked: look at the
    /// requests and events, and ask again.
    pub fn arm(&mut self) -> bool {
        if self.process.is_inherited() {
            self.disown();
            return false;
        }
        let now = self.clock.now();
        let has_met = self.poll_handshakes(now);
        let has_worked = has_met | self.advance_tasks_at(now);
        let Some(limit) = self.engine.arm(now).filter(|_| !has_worked) else {
            return false;
        };
        let limit = limit.min(self.arm_handshakes()).min(self.task_limit());
        self.alarm.set(self.engine.descriptors(), limit).is_ok()
    }

    /// Waits for a request to finish, and hands its buffer back.
    ///
    /// A receive from any source might be waiting for a peer that has been lost. So it ends with the
    /// first loss that no call has reported yet, or with [`NoPeers`](crate::TransferError::NoPeers).
    #[inline(always)]
    pub fn wait(&mut self, request: Request) -> Completion {
        self.engine().flush();
        let finished = self.engine.finished(request);
        let finished = finished.unwrap_or_else(|| {
            self.block_out_of_line(request);
            self.engine.resolve(request)
        });
        self.engine.take_finished(request, finished)
    }

    #[inline(never)]
    pub(super) fn block_out_of_line(&mut self, request: Request) {
        self.block(request, |_| false);
    }

    /// Returns when the request is over, or else when `gives_up`.
    #[inline(always)]
    pub(super) fn block(&mut self, request: Request, mut gives_up: impl FnMut(&Engine) -> bool) {
        let mut has_blocked = false;
        self.wait_until(
            |Self { engine, .. }| engine.is_over(request) || gives_up(engine),
            |engine, _| {
                engine.block_on(request);
                has_blocked = true;
                Duration::MAX
            },
        );
        if has_blocked {
            self.engine.unblock();
        }
    }

    /// As [`Self::wait`], for at most `limit`. `None` leaves the request under way. Only a wait
    /// with no limit ends with `NoPeers`.
    pub fn wait_timeout(&mut self, request: Request, limit: Duration) -> Option<Completion> {
        self.wait_any(&[request], limit)
    }

    /// As [`Self::wait_timeout`], for whichever of `requests` finishes first. `None` at once if there
    /// are none. [`Duration::MAX`] waits for ever.
    pub fn wait_any(&mut self, requests: &[Request], limit: Duration) -> Option<Completion> {
        let first_over = |engine: &Engine| requests.iter().copied().find(|&it| engine.is_over(it));
        let mut seen = None;
        self.wait_within(
            limit,
            |Self { engine, .. }| {
                let is_news = seen.replace(engine.serial()) != seen;
                requests.is_empty() || is_news && first_over(engine).is_some()
            },
            |engine| {
                for &request in requests {
                    if !engine.interrupts() || engine.interrupt(request, limit == Duration::MAX) {
                        break;
                    }
                }
            },
        );
        first_over(&self.engine).map(|request| self.engine.take(request))
    }

    /// As [`Self::wait_any`], for all the endpoint's requests. It also ends, with `None`, when there
    /// is a new [event](Self::next_event).
    pub fn wait_next(&mut self, limit: Duration) -> Option<Completion> {
        let seen = self.seen_events;
        let has_news = |engine: &Engine| engine.has_events() && engine.events() != seen;
        self.wait_within(
            limit,
            |endpoint| endpoint.oldest_ready().is_some() || has_news(&endpoint.engine),
            |engine| {
                // A caller that reads the event has then been told, and its receives stay.
                if !has_news(engine) && engine.oldest_ready().is_none() {
                    engine.interrupt_all(limit == Duration::MAX);
                }
            },
        );
        let done = (self.oldest_ready()).map(|request| self.engine.take(request));
        if done.is_none() {
            self.seen_events = self.engine.events();
        }
        done
    }

    fn wait_within(
        &mut self,
        limit: Duration,
        mut done: impl FnMut(&mut Self) -> bool,
        mut look: impl FnMut(&mut Engine),
    ) {
        self.engine();
        let (mut stopwatch, is_late) = (
            Stopwatch::start(self.clock.now()),
            std::cell::Cell::new(false),
        );
        self.spins = SPINS_PER_CLOCK - 1;
        self.wait_until(
            |endpoint| done(endpoint) || is_late.get(),
            |engine, now| {
                look(engine);
                let left = limit.saturating_sub(stopwatch.read(now));
                is_late.set(left.is_zero());
                left
            },
        );
    }

    /// Makes progress until `done`. Before any rest it asks `look` for how long at most.
    #[inline(always)]
    pub(super) fn wait_until(
        &mut self,
        mut done: impl FnMut(&mut Self) -> bool,
        mut look: impl FnMut(&mut Engine, Duration) -> Duration,
    ) {
        self.engine.flush();
        let mut idle_since = None;
        while !done(self) {
            self.spins = self.spins.wrapping_add(1);
            if !self.spins.is_multiple_of(SPINS_PER_CLOCK) {
                if self.spin() {
                    idle_since = None;
                } else if self.crowding.is_crowded() {
                    self.crowding.relieve(Duration::ZERO, &*self.clock);
                    self.spins |= SPINS_PER_YIELD - 1;
                }
                continue;
            }
            let now = self.look_around(&mut idle_since);
            let limit = look(&mut self.engine, now);
            if done(self) {
                return;
            }
            if let Some(since) = idle_since {
                self.rest(now, since, limit);
            }
        }
    }

    #[inline(always)]
    pub(super) fn spin(&mut self) -> bool {
        (self.engine).spin(self.spins % SPINS_PER_CLOCK == SPINS_PER_CLOCK / 2)
            | self.advance_tasks()
    }

    /// Spins a little while `request` is under way, and says whether anything has moved.
    pub(crate) fn spin_for(&mut self, request: Request) -> bool {
        let mut has_moved = false;
        for _ in 0..SPINS_PER_CLOCK {
            if self.engine.is_over(request) {
                break;
            }
            self.spins = self.spins.wrapping_add(1);
            has_moved |= match self.spins.is_multiple_of(SPINS_PER_CLOCK) {
                true => self.progress(),
                false => self.spin(),
            };
        }
        has_moved
    }

    /// Polls everything, notes since when nothing has happened, and returns the time.
    #[inline(never)]
    fn look_around(&mut self, idle_since: &mut Option<Duration>) -> Duration {
        let now = self.clock.now();
        *idle_since = (!self.progress_at(now)).then(|| idle_since.unwrap_or(now));
        now
    }

    #[inline(never)]
    fn rest(&mut self, now: Duration, idle_since: Duration, limit: Duration) {
        let idle = now.saturating_sub(idle_since);
        if idle >= self.spin_time {
            if let Some(most) = self.engine.prepare_sleep() {
                let limit = (limit.min(most).min(self.arm_handshakes())).min(self.task_limit());
                let descriptors = self.engine.descriptors().chain(self.handshake_descriptor());
                let descriptors: SmallVec<[BorrowedFd<'_>; 16]> = descriptors.collect();
                self.clock.sleep(&descriptors, limit);
            }
        } else if self.crowding.is_crowded() || !self.crowding.relieve(idle, &*self.clock) {
            return;
        }
        // Comes straight back here, as there is no point in spinning between sleeps.
        self.spins = SPINS_PER_CLOCK - 1;
    }
}
