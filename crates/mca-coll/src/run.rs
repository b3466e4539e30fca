//! A collective that is under way.

mod ending;
mod steps;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mca_runtime::mca_core::link::Span;
use mca_runtime::{Advance, Buffer, Cue, Endpoint, Request, Status, Task, TransferError};
use smallvec::SmallVec;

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
    tag: u64,
    /// They are valid until no flight is left.
    blocks: Blocks,
    scratch: Vec<u8>,
    /// Of inputs that an output overlaps.
    copies: Vec<Vec<u8>>,
    /// The input and output, unless they are borrowed.
    kept: Option<Box<[Data; 2]>>,
    /// The first step that has not started.
    next: usize,
    flights: SmallVec<[Flight; 4]>,
    /// Whether a request has been taken from under it, and may still use its memory.
    has_lost_track: bool,
    ending: Option<Box<Ending>>,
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
    /// `blocks` must be those that `plan` was made for. They must be valid, and the outputs used by nothing else, until
    /// it is done or its endpoint has ended.
    #[inline]
    #[allow(unsafe_code)]
    pub(crate) unsafe fn new(
        plan: Arc<Plan>,
        tag: u64,
        mut blocks: Blocks,
        kept: Option<Box<[Data; 2]>>,
    ) -> Self {
        let (mut scratch, len) = (Vec::new(), plan.schedule.scratch);
        if len > 0 {
            scratch = std::mem::take(&mut *plan.roll.spare());
            if scratch.len() < len {
                scratch = vec![0; len];
            }
        }
        blocks.spans[0] = writable(&mut scratch);
        let mut copies = Vec::new();
        for input in blocks.overwritten_inputs() {
            // SAFETY: the caller's promise. Nothing writes it yet.
            copies.push(unsafe { std::slice::from_raw_parts(input.start(), input.len()) }.to_vec());
            *input = readable(&copies[copies.len() - 1]);
        }
        Self {
            plan,
            tag,
            blocks,
            scratch,
            copies,
            kept,
            next: 0,
            flights: SmallVec::new(),
            has_lost_track: false,
            ending: None,
        }
    }

    /// Takes the completions that are there.
    #[inline]
    fn collect(&mut self, endpoint: &mut Endpoint) {
        let mut at = 0;
        while let Some(&flight) = self.flights.get(at) {
            let Some(done) = endpoint.collect(flight.request) else {
                at += 1;
                continue;
            };
            self.flights.swap_remove(at);
            match done.result {
                Ok(Status { tag, len, .. }) if (tag, len) == (self.tag, flight.span.len()) => {}
                result => self.note(flight, result),
            }
        }
    }

    fn done(&mut self, result: Result<(), TransferError>) -> Advance {
        let kept = self.kept.as_mut().filter(|_| !self.has_lost_track);
        let output = kept.map_or_else(Buffer::default, |kept| kept[1].take_buffer());
        // No step may start on memory that has been handed back.
        self.next = usize::MAX;
        Advance::Done(result, output)
    }
}

// SAFETY: it touches only the requests that it has started.
#[allow(unsafe_code)]
unsafe impl Task for Run {
    #[inline]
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
        if self.next == 0 {
            self.plan.roll.has_gap.store(true, Relaxed);
        }
        let scratch = std::mem::take(&mut self.scratch);
        if self.has_lost_track || !self.flights.is_empty() {
            std::mem::forget((scratch, std::mem::take(&mut self.copies), self.kept.take()));
        } else if !scratch.is_empty() {
            *self.plan.roll.spare() = scratch;
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.plan.collective).finish()
    }
}
