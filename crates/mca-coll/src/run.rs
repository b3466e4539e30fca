//! A collective that is under way.

mod ending;
mod steps;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mca_runtime::mca_core::link::Span;
use mca_runtime::{Advance, Buffer, Cue, Endpoint, Request, Status, Task, TransferError};

use crate::memory::{Blocks, Data, readable, writable};
use crate::planner::Plan;
use crate::revoke::Notice;

/// A collective, to be [spawned](Endpoint::spawn) on its group's endpoint or [handle](mca_runtime::Handle::spawn).
/// Its completion hands back the output.
///
/// Retracting it, its timeout, or dropping it unspawned ends all the group's collectives at every rank.
#[must_use = "the other ranks wait until it is spawned"]
pub struct Run {
    plan: Arc<Plan>,
    progress: Progress,
}

/// How far a collective has come. A group keeps one for its blocking calls.
#[derive(Default)]
pub(crate) struct Progress {
    tag: u64,
    /// They are valid until no flight is left.
    pub(crate) blocks: Blocks,
    scratch: Vec<u8>,
    /// Of inputs that an output overlaps.
    copies: Vec<Vec<u8>>,
    /// The input and output, unless they are borrowed.
    kept: Option<Box<[Data; 2]>>,
    /// The first step that has not started.
    next: usize,
    flights: Vec<Flight>,
    /// Whether a request has been taken from under it, and may still use its memory.
    has_lost_track: bool,
    ending: Option<Box<Ending>>,
}

/// That, with its plan.
pub(crate) struct Steps<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) progress: &'a mut Progress,
}

impl Deref for Steps<'_> {
    type Target = Progress;

    #[inline(always)]
    fn deref(&self) -> &Progress {
        self.progress
    }
}

impl DerefMut for Steps<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Progress {
        self.progress
    }
}

/// A send or receive that is under way.
#[derive(Clone, Copy)]
struct Flight {
    request: Request,
    rank: u32,
    span: Span,
    is_receive: bool,
}

enum Ending {
    Suspecting {
        notice: Notice,
        error: TransferError,
        ticks: u32,
    },
    Failing {
        error: TransferError,
        notices: Vec<Request>,
        ticks: u32,
    },
}

impl Run {
    /// # Safety
    /// As for [`Progress::begin`].
    #[allow(unsafe_code)]
    pub(crate) unsafe fn new(
        plan: Arc<Plan>,
        tag: u64,
        blocks: Blocks,
        kept: Box<[Data; 2]>,
    ) -> Self {
        let mut progress = Progress::default();
        (progress.blocks, progress.kept) = (blocks, Some(kept));
        if plan.schedule.scratch > 0 {
            progress.scratch = std::mem::take(&mut *plan.roll.spare());
        }
        // SAFETY: the caller's promise.
        unsafe { progress.begin(&plan, tag) };
        Self { plan, progress }
    }
}

impl Progress {
    /// # Safety
    /// Its blocks must be those that `plan` was made for. They must be valid, and the outputs used by nothing else, until
    /// it is done or its endpoint has ended. It must be new, or have ended well.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn begin(&mut self, plan: &Plan, tag: u64) {
        (self.tag, self.next) = (tag, 0);
        if self.scratch.len() < plan.schedule.scratch {
            self.scratch = vec![0; plan.schedule.scratch];
        }
        self.blocks.spans[0] = writable(&mut self.scratch);
        for input in self.blocks.overwritten_inputs() {
            // SAFETY: the caller's promise. Nothing writes it yet.
            let copy = unsafe { std::slice::from_raw_parts(input.start(), input.len()) }.to_vec();
            *input = readable(self.copies.push_mut(copy));
        }
    }

    /// Whether a request may still use its memory.
    fn is_lent(&self) -> bool {
        self.has_lost_track || !self.flights.is_empty()
    }

    /// Makes it fit to begin again.
    #[inline(always)]
    pub(crate) fn reset(&mut self) {
        if self.is_lent() || self.ending.is_some() || !self.copies.is_empty() {
            *self = Self::default();
        }
    }
}

impl Steps<'_> {
    /// Takes the completions that are there.
    #[inline(always)]
    fn collect(&mut self, endpoint: &mut Endpoint) {
        if !self.flights.is_empty() {
            self.collect_flights(endpoint);
        }
    }

    #[inline(never)]
    fn collect_flights(&mut self, endpoint: &mut Endpoint) {
        let mut at = 0;
        while let Some(request) = self.flights.get(at).map(|it| it.request) {
            let Some(result) = endpoint.collect(request).map(|done| done.result) else {
                at += 1;
                continue;
            };
            let flight = self.flights.swap_remove(at);
            match result {
                Ok(Status { tag, len, .. }) if (tag, len) == (self.tag, flight.span.len()) => {}
                result => self.note(flight, result),
            }
        }
    }

    #[inline(always)]
    fn done(&mut self, result: Result<(), TransferError>) -> Advance {
        let Progress {
            kept,
            has_lost_track,
            ..
        } = &mut *self.progress;
        let kept = kept.as_mut().filter(|_| !*has_lost_track);
        let output = kept.map_or_else(Buffer::default, |kept| kept[1].take_buffer());
        // No step may start on memory that has been handed back.
        self.next = usize::MAX;
        Advance::Done(result, output)
    }
}

// SAFETY: it touches only the requests that it has started.
#[allow(unsafe_code)]
unsafe impl Task for Run {
    fn advance(&mut self, endpoint: &mut Endpoint, cue: Cue) -> Advance {
        let (plan, progress) = (&*self.plan, &mut self.progress);
        Steps { plan, progress }.advance(endpoint, cue)
    }
}

// SAFETY: as for a run.
#[allow(unsafe_code)]
unsafe impl Task for Steps<'_> {
    #[inline(always)]
    fn advance(&mut self, endpoint: &mut Endpoint, mut cue: Cue) -> Advance {
        if self.plan.roll.has_gap.load(Relaxed) && self.ending.is_none() {
            cue = Cue::Stop(TransferError::revoked(
                "an earlier collective of this group was dropped before it was spawned; make a new group",
            ));
        }
        self.collect(endpoint);
        let may_go_on = self.plan.roll.revoked.get().is_none();
        if may_go_on && !matches!(cue, Cue::Stop(_)) && self.start_steps(endpoint) {
            return Advance::Busy;
        }
        if self.ending.is_none() {
            if self.flights.is_empty() && self.next >= self.plan.schedule.steps.len() {
                return self.done(Ok(()));
            } else if may_go_on && matches!(cue, Cue::Work) {
                return Advance::Waiting;
            }
        }
        match self.wind_up(endpoint, cue) {
            Some(error) => self.done(Err(error)),
            None => Advance::Waiting,
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (roll, progress) = (&self.plan.roll, &mut self.progress);
        if progress.next == 0 {
            roll.has_gap.store(true, Relaxed);
        }
        if !progress.is_lent() && !progress.scratch.is_empty() {
            *roll.spare() = std::mem::take(&mut progress.scratch);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_lent() {
            let (scratch, copies) = (
                std::mem::take(&mut self.scratch),
                std::mem::take(&mut self.copies),
            );
            std::mem::forget((scratch, copies, self.kept.take()));
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.plan.collective).finish()
    }
}
