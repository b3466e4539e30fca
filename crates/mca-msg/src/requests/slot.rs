//! One request.

use mca_core::link::Span;

use crate::buffer::Buffer;
use crate::completion::Output;
use crate::error::TransferError;
use crate::message::{Match, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Free,
    /// A receive with no message yet.
    Posted,
    /// A receive that an RTS has just matched. Its sender can still take that back.
    Matched,
    /// A receive whose message is on its way.
    Receiving,
    /// A receive that has its message, and whose FIN has yet to leave.
    Acknowledging,
    /// A receive whose message is here, and on its way to or from a GPU.
    Landing,
    /// A receive whose message is on its way to an orphan.
    Adopting,
    /// A send of which the peer has heard nothing.
    Queued,
    /// An eager send that a link still holds.
    Leaving,
    /// A send whose RTS has gone.
    Sending,
    /// A send to the endpoint itself, which waits for its receive.
    Offered,
    /// Puts, gets or atomics; `detail` counts them.
    Accessing,
    /// It waits for an attachment.
    Attaching,
    /// A flush, a counter, or something that is done outside the engine. It can end at any time.
    Watching,
    /// A task, which ends when it says. Its error asks it to.
    Running,
    /// A withdrawal, a close or a GPU's copy of a send, which cannot be undone.
    Ending,
    Done,
    /// Done, and its buffer holds a message.
    Received,
}

impl Stage {
    pub(crate) fn is_receive(self) -> bool {
        (Self::Posted..Self::Queued).contains(&self) || self == Self::Received
    }
}

/// It has a deadline.
pub(super) const TIMED: u8 = 1;
/// Its time has run out: the caller can collect it, though it goes on.
pub(super) const EXPIRED: u8 = 1 << 1;
/// The caller has no more to do with it.
pub(super) const RELEASED: u8 = 1 << 2;
/// A receive whose message is kept for another.
pub(super) const ORPHAN: u8 = 1 << 3;
/// A receive that makes its own buffer, of at most `detail` bytes.
pub(crate) const ALLOCATES: u8 = 1 << 4;
/// A receive that only sets its message aside.
pub(crate) const CLAIMS: u8 = 1 << 5;
/// It has been given up, and the caller waits only for its memory.
pub(super) const FORFEITED: u8 = 1 << 6;
/// A task that has yet to hear that it is recalled.
pub(crate) const RECALLED: u8 = 1 << 7;

/// One request. Its `span` is valid until it has finished: it is the `buffer` held here, or a slice
/// that a blocking call keeps borrowed.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(super) generation: u32,
    /// Neighbours in the list of finished requests; `after` also chains the free slots.
    pub(super) before: u32,
    pub(super) after: u32,
    pub(crate) stage: Stage,
    /// 0 for most requests, which so take the short way.
    pub(crate) flags: u8,
    /// Orders the finished requests.
    pub(super) serial: u64,
    /// Orders the receives that have been matched.
    pub(crate) matched: u64,
    pub(crate) cookie: u64,
    pub(crate) status: Status,
    pub(crate) span: Span,
    /// What a posted receive takes.
    pub(crate) wanted: Match,
    /// The rendezvous of a send or receive, or as its stage and flags say.
    pub(crate) detail: usize,
    pub(crate) buffer: Buffer,
    pub(crate) extra: Option<Box<Extra>>,
}

/// What few completions have.
#[derive(Debug, Default)]
pub(crate) struct Extra {
    pub(crate) error: Option<TransferError>,
    pub(crate) output: Output,
}

impl Slot {
    /// Frees it, once its buffer and extra have been taken, ahead of the free slot `next`.
    #[inline(always)]
    pub(super) fn vacate(&mut self, next: u32) {
        (self.stage, self.flags, self.after, self.cookie) = (Stage::Free, 0, next, 0);
        self.generation = self.generation.wrapping_add(1);
    }

    pub(super) fn is_ready(&self) -> bool {
        (self.stage >= Stage::Done || self.flags & EXPIRED != 0) && self.flags & RELEASED == 0
    }

    pub(crate) fn error(&self) -> Option<&TransferError> {
        self.extra.as_ref()?.error.as_ref()
    }

    pub(crate) fn is_given_up(&self) -> bool {
        self.flags & (EXPIRED | FORFEITED) != 0
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.flags & TIMED != 0
    }

    /// Whether it is a receive that copies its message to its span.
    #[inline(always)]
    pub(crate) fn fills_span(&self) -> bool {
        self.flags & (ALLOCATES | CLAIMS) == 0
    }

    /// Whether it is a receive that takes this message, and needs only a copy to its span.
    #[inline(always)]
    pub(crate) fn is_plain_for(&self, message: &Status) -> bool {
        self.flags == 0
            && !self.buffer.is_on_gpu()
            && self.wanted.takes(message)
            && message.len <= self.span.len()
    }

    pub(crate) fn is_orphan(&self) -> bool {
        self.flags & ORPHAN != 0
    }
}
