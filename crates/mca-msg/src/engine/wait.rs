//! Polling, and waiting: spin, then give way, then sleep.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use mca_core::link::Sleep;
use smallvec::SmallVec;

use super::Engine;
use super::inbound::Inbound;
use crate::requests::Stage;
use crate::{Buffer, Completion, Request, Status, TransferError};

/// For how many spins after its last use a costly link is still polled on each.
pub(super) const WARM: u32 = 512;
/// Beside a cheap link, a costly one that has gone cold is polled once in this many spins.
const COLD_SPINS: u32 = 64;
/// Reading the clock costs several polls of shared memory.
const SPINS_PER_CLOCK: u32 = 64;
const TICK: Duration = Duration::from_millis(2);
/// After this, the peer may well be waiting for this very core.
const GIVE_WAY_AFTER: Duration = Duration::from_micros(20);

/// Fails every peer if a blocking call unwinds, so that nothing keeps the caller's slice.
struct Lent<'a>(&'a mut Engine);

impl Drop for Lent<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Engine {
    /// Polls every link once, and does what follows from it. Returns whether anything happened.
    pub fn progress(&mut self) -> bool {
        self.progress_at(self.host.now())
    }

    fn progress_at(&mut self, now: Duration) -> bool {
        if self.ticked.is_some_and(|ticked| now < ticked + TICK) {
            return self.poll(|peers, _| peers > 0);
        }
        self.ticked = Some(now);
        self.links.iter_mut().for_each(|slot| slot.link.tick(now));
        let stirred = self.poll(|_, _| true);
        self.check_deadlines(now);
        self.run_pending() || stirred
    }

    /// `due` is given a link's number of peers, and whether it is cheap or busy.
    #[inline(always)]
    fn poll(&mut self, due: impl Fn(usize, bool) -> bool) -> bool {
        self.flush_links();
        let mut stirred = false;
        for (link, slot) in self.links.iter_mut().enumerate() {
            if due(slot.peers, slot.cheap_to_poll || slot.warmth > 0) {
                let mut inbound = Inbound {
                    state: &mut self.state,
                    link,
                    stirred: false,
                };
                slot.link.poll(&mut inbound);
                stirred |= inbound.stirred;
                let cooler = slot.warmth.saturating_sub(1);
                slot.warmth = if inbound.stirred { WARM } else { cooler };
            }
        }
        self.news |= stirred;
        self.run_pending() | stirred
    }

    /// Makes progress until `done`. With `nap`, `done` can turn true with no event to wake for.
    #[inline(always)]
    pub(super) fn wait_until(
        &mut self,
        nap: Option<Duration>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) {
        self.flush_links();
        let mut idle_since = None;
        while !done(self) {
            self.spins = self.spins.wrapping_add(1);
            if self.spins.is_multiple_of(SPINS_PER_CLOCK) {
                let idle = self.look_around(&mut idle_since);
                // A poll can end the wait without reporting anything, as when a link's queue empties.
                if done(self) {
                    return;
                }
                self.rest(idle, nap);
                continue;
            }
            let all = !self.has_cheap_link || self.spins % COLD_SPINS == COLD_SPINS / 2;
            if self.poll(|peers, eager| peers > 0 && (eager || all)) {
                idle_since = None;
            }
        }
    }

    /// Polls everything. Returns for how long nothing has happened, unless something just has.
    #[inline(never)]
    fn look_around(&mut self, idle_since: &mut Option<Duration>) -> Option<Duration> {
        let now = self.host.now();
        if self.progress_at(now) {
            *idle_since = None;
            return None;
        }
        Some(now.saturating_sub(*idle_since.get_or_insert(now)))
    }

    #[inline(never)]
    fn rest(&mut self, idle: Option<Duration>, nap: Option<Duration>) {
        let Some(idle) = idle else {
            return;
        };
        if idle >= self.state.settings.spin_time {
            if let Some(limit) = self.arm_links() {
                let descriptors: SmallVec<[BorrowedFd<'_>; 16]> = self.descriptors().collect();
                let limit = limit.min(self.scan_interval());
                (self.host).sleep(&descriptors, nap.map_or(limit, |nap| nap.min(limit)));
            }
        } else if idle >= GIVE_WAY_AFTER {
            self.host.give_way();
        } else {
            return;
        }
        // Comes straight back here, as there is no point in spinning between sleeps.
        self.spins = SPINS_PER_CLOCK - 1;
    }

    /// For how long the links allow sleep, if at all.
    fn arm_links(&mut self) -> Option<Duration> {
        self.ticked = None;
        (self.links.iter_mut()).try_fold(Duration::MAX, |limit, slot| match slot.link.arm() {
            Sleep::AtMost(most) => Some(limit.min(most)),
            Sleep::UntilReadable => Some(limit),
            _ => None,
        })
    }

    /// Prepares for the caller to sleep on [`Self::descriptors`]: for how long at most, or `None`
    /// if something has happened that it has to look at first.
    pub fn arm(&mut self) -> Option<Duration> {
        // Read first, since a scan clears it.
        let is_watching = self.state.peers.iter().any(|peer| peer.watched);
        self.progress();
        if std::mem::take(&mut self.news) {
            return None;
        }
        let limit = self.arm_links()?;
        let state = &self.state;
        let has_deadlines = state.requests.pending().next().is_some()
            || !state.busy.is_empty()
            || !state.dying.is_empty()
            || is_watching;
        Some(match has_deadlines {
            true => limit.min(self.scan_interval()),
            false => limit,
        })
    }

    /// Waits for a request and collects it.
    #[inline(always)]
    pub fn wait(&mut self, request: Request) -> Completion {
        if self.state.requests.stage(request) != Some(Stage::Done) && !self.wait_long(request) {
            return unknown(request);
        }
        self.flush_links();
        self.state.requests.take(request.index)
    }

    /// False if there is no such request.
    #[inline(never)]
    fn wait_long(&mut self, request: Request) -> bool {
        let is_known = self.state.requests.stage(request).is_some();
        if is_known {
            self.finish(request.index);
        }
        is_known
    }

    #[inline(always)]
    fn finish(&mut self, index: u32) {
        self.wait_until(None, |engine| {
            let state = &mut engine.state;
            // Looked at only between spins, and so after the links have had their say.
            let has_paused = engine.spins.is_multiple_of(SPINS_PER_CLOCK);
            if has_paused && state.requests[index].stage == Stage::Posted {
                state.interrupt(index);
            }
            state.requests[index].stage == Stage::Done
        });
    }

    /// Runs a request on a borrowed slice to its end.
    #[inline(always)]
    pub(super) fn borrowing(
        &mut self,
        start: impl FnOnce(&mut Self) -> Request,
    ) -> Result<Status, TransferError> {
        self.lending(|engine| {
            let request = start(engine);
            engine.finish(request.index);
            engine.state.requests.take(request.index).result
        })
    }

    /// Runs `call`, which lends the caller's slice and has it back when it returns.
    #[inline(always)]
    pub(super) fn lending<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        let lent = Lent(self);
        let result = call(lent.0);
        std::mem::forget(lent);
        result
    }

    /// Collects a request if it has finished, after at most one poll.
    #[inline]
    pub fn test(&mut self, request: Request) -> Option<Completion> {
        match self.state.requests.stage(request) {
            None => return Some(unknown(request)),
            Some(Stage::Done) => self.flush_links(),
            Some(_) => drop(self.progress()),
        }
        let requests = &mut self.state.requests;
        (requests[request.index].stage == Stage::Done).then(|| requests.take(request.index))
    }

    /// Collects the request that finished first, after at most one poll.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        match self.state.requests.oldest_done() {
            Some(_) => self.flush_links(),
            None => drop(self.progress()),
        }
        let index = self.state.requests.oldest_done()?;
        Some(self.state.requests.take(index))
    }
}

#[inline(always)]
fn unknown(request: Request) -> Completion {
    Completion {
        request,
        buffer: Buffer::default(),
        result: Err(TransferError::UnknownRequest),
    }
}
