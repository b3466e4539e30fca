//! Polling the links, and preparing to sleep.

use std::time::Duration;

use mca_core::link::Sleep;

use super::inbound::Inbound;
use super::{Engine, WARM};
use crate::error::TransferError;
use crate::mailbox::Dropped;
use crate::state::loopback::Connection;

const TICK: Duration = Duration::from_millis(2);
/// These raise no event: a put by a link, at its target, and a GPU; a link that settles; one that drains.
const COUNTER_NAP: Duration = Duration::from_micros(100);
const CLOSE_NAP: Duration = Duration::from_millis(1);
const DRAIN_NAP: Duration = Duration::from_millis(10);

impl Engine {
    /// Polls every link once, and does what follows from it. Returns whether anything happened.
    #[inline]
    pub fn progress(&mut self, now: Duration) -> bool {
        self.has_new_gets = false;
        let moved = match now < self.next_tick {
            true => self.poll_lanes(),
            false => self.tick(now),
        };
        self.begin_gets() | moved
    }

    /// Progress without the clock. Unless `all`, it skips costly links that have long been idle.
    #[inline(always)]
    pub fn spin(&mut self, all: bool) -> bool {
        let all = all || !self.has_cheap_link;
        self.poll(|peers, is_busy| peers > 0 && (is_busy || all))
    }

    #[inline(never)]
    fn poll_lanes(&mut self) -> bool {
        self.armed_for_scans = None;
        self.poll(|peers, _| peers > 0)
    }

    /// A poll for a caller that decides by what it finds.
    #[inline(never)]
    pub(super) fn catch_up(&mut self) {
        self.state.may_pause = false;
        self.poll_lanes();
        self.state.may_pause = true;
    }

    /// A link that paces gets moves them only in polls, and the caller may now go and compute while
    /// the sender waits.
    #[inline]
    pub(super) fn begin_gets(&mut self) -> bool {
        std::mem::take(&mut self.has_new_gets) && self.poll_lanes()
    }

    #[inline(never)]
    fn tick(&mut self, now: Duration) -> bool {
        self.next_tick = now + TICK;
        let (now, serial) = (self.stopwatch.read(now), self.state.requests.serial());
        let elapsed = now - std::mem::replace(&mut self.state.now, now);
        if let Some(closing) = &mut self.state.closing
            && closing.since.is_none()
        {
            closing.since = Some(now);
            self.stopwatch.begin_deadline();
        } else if self.state.requests.has_new_timeouts() {
            self.stopwatch.begin_deadline();
        }
        self.links.iter_mut().for_each(|slot| slot.link.tick(now));
        self.read_mail();
        let stirred = self.poll(|_, _| true);
        while self.state.requests.has_timeouts()
            && let Some(index) = self.state.requests.expire_next(now)
        {
            self.give_up(index, TransferError::TimedOut);
        }
        self.state.spend_grace(elapsed);
        self.enforce_recalls();
        self.discard_arrivals();
        if now >= self.state.next_scan {
            self.scan();
        }
        let moved = self.run_pending();
        self.sweep();
        stirred || moved || serial != self.state.requests.serial()
    }

    /// `is_due` is given a link's number of peers, and whether it is cheap or busy.
    #[inline(always)]
    fn poll(&mut self, is_due: impl Fn(usize, bool) -> bool) -> bool {
        self.flush();
        let mut stirred = false;
        for (link, slot) in self.links.iter_mut().enumerate() {
            if is_due(slot.peers, slot.cheap_to_poll || slot.warmth > 0) {
                let mut inbound = Inbound::new(&mut self.state, link);
                slot.link.poll(&mut inbound);
                stirred |= inbound.stirred;
                let cooler = slot.warmth.saturating_sub(1);
                slot.warmth = if inbound.stirred { WARM } else { cooler };
            }
        }
        stirred |= self.state.has_chores && self.tend_gpus();
        self.has_news |= stirred;
        self.run_pending() | stirred
    }

    #[inline]
    pub(super) fn read_mail(&mut self) {
        if self.state.mailbox.is_news() {
            self.open_mail();
        }
    }

    fn open_mail(&mut self) {
        self.end_dead_pins();
        while let Ok(dropped) = self.state.mail.try_recv() {
            self.has_news = true;
            match dropped {
                Dropped::Region(region) => self.begin_withdrawal(region, None),
                Dropped::Message(name) => self.state.unclaim(name),
                Dropped::GpuMemory(name) => self.state.recall_export(name),
            }
        }
    }

    /// Drops the buffers that nobody will collect, unless the caller does.
    #[inline]
    pub(super) fn sweep(&mut self) {
        if !self.keeps_garbage && !self.state.requests.garbage.is_empty() {
            self.state.requests.garbage = Vec::new();
        }
    }

    /// Makes progress, and prepares for the caller to sleep on [`Self::descriptors`]: for how long
    /// at most, or `None` if something has happened since it last asked.
    pub fn arm(&mut self, now: Duration) -> Option<Duration> {
        // Read first, since a scan clears it.
        let was_probing = self.state.is_probing;
        self.read_mail();
        self.progress(now);
        let serial = self.state.requests.serial();
        let has_finished = std::mem::replace(&mut self.armed_serial, serial) != serial;
        if std::mem::take(&mut self.has_news) || has_finished {
            return None;
        }
        let needs_scans = was_probing || self.needs_scans();
        self.armed_for_scans = Some(needs_scans);
        match needs_scans {
            true => self.prepare_sleep(),
            false => self.arm_links(),
        }
    }

    fn needs_scans(&self) -> bool {
        let state = &self.state;
        state.requests.len() > 0
            || !state.busy.is_empty()
            || state.has_chores
            || !state.spaces.littered.is_empty()
            || state.has_questions
            || state.is_oversized()
            || self.is_observed_at_intervals()
    }

    /// Whether the sleep that [`Self::arm`] allowed is still right, after calls made meanwhile.
    pub fn sleep_holds(&mut self) -> bool {
        let state = &self.state;
        (self.armed_for_scans).is_some_and(|has_scans| has_scans || !self.needs_scans())
            && !(self.unflushed || state.has_chores || state.requests.has_new_timeouts())
            && state.refusal.is_none()
            && state.work.is_empty()
            && state.busy.is_empty()
            // A library may take in events while it sends.
            && (self.links.iter_mut().filter(|slot| slot.needs_flush && slot.warmth == WARM))
                .all(|slot| slot.link.arm() == Sleep::UntilReadable)
            && state.flights.is_empty()
    }

    /// As [`Self::arm`], for a caller that is waiting and has just made progress in vain.
    pub fn prepare_sleep(&mut self) -> Option<Duration> {
        let limit = self.arm_links()?.min(self.state.scan_interval());
        let state = &self.state;
        let deadline = state.requests.next_deadline();
        let naps = [
            deadline.map(|deadline| deadline.saturating_sub(state.now)),
            (!state.counters.is_empty() || state.gpus.are_awaited()).then_some(COUNTER_NAP),
            state.closing.is_some().then_some(CLOSE_NAP),
            (state.dying.len() + state.cutting.len() > 0).then_some(DRAIN_NAP),
            (state.loopback.connection == Connection::Draining).then_some(DRAIN_NAP),
        ];
        Some(naps.into_iter().flatten().fold(limit, Duration::min))
    }

    fn arm_links(&mut self) -> Option<Duration> {
        self.next_tick = Duration::ZERO;
        (self.links.iter_mut()).try_fold(Duration::MAX, |limit, slot| match slot.link.arm() {
            Sleep::AtMost(most) => Some(limit.min(most)),
            Sleep::UntilReadable => Some(limit),
            _ => None,
        })
    }
}
