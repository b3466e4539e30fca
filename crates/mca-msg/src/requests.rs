//! Every call that is under way, or finished and not yet collected.

use mca_core::link::Span;

use crate::wire::NAME_MASK;
use crate::{Buffer, Completion, Match, Request, Status, TransferError};

const NONE: u32 = u32::MAX;
/// The `value` of an announced send whose receiver has it all.
pub(crate) const ACKNOWLEDGED: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Free,
    /// A receive with no message yet.
    Posted,
    /// A send of which the peer has heard nothing.
    Queued,
    /// A send that has been announced.
    Sending,
    /// A receive whose announced message is on its way.
    Receiving,
    /// A put, get or atomic.
    Accessing,
    Done,
}

/// One call. Its `span` is valid from [`Requests::insert`] to [`Requests::take`]: it is the
/// `buffer` held here, or a slice that a blocking call keeps borrowed.
#[derive(Debug)]
pub(crate) struct Slot {
    generation: u32,
    /// Neighbours in the list of finished calls; `after` also chains the free slots.
    before: u32,
    after: u32,
    /// How many calls had finished when it did.
    serial: u64,
    pub(crate) stage: Stage,
    pub(crate) status: Status,
    pub(crate) span: Span,
    /// What a posted receive takes.
    pub(crate) wanted: Match,
    /// The rendezvous of a send or receive, or how many operations an access waits for.
    pub(crate) detail: usize,
    /// What an atomic found, or whether a send was acknowledged.
    pub(crate) value: u64,
    buffer: Buffer,
    error: Option<Box<TransferError>>,
}

impl Slot {
    pub(crate) fn has_arrived(&self) -> bool {
        self.stage == Stage::Sending && self.value == ACKNOWLEDGED
    }
}

#[derive(Debug)]
pub(crate) struct Requests {
    slots: Vec<Slot>,
    free: u32,
    finished: u64,
    /// Whether finished calls are on a list. That starts when the oldest is first asked for.
    keeps_order: bool,
    oldest_done: u32,
    newest_done: u32,
    /// Differs between endpoints, so that one does not take another's request for its own.
    first_generation: u32,
}

impl Requests {
    pub(crate) fn new(first_generation: u32) -> Self {
        Self {
            slots: Vec::new(),
            free: NONE,
            finished: 0,
            keeps_order: false,
            oldest_done: NONE,
            newest_done: NONE,
            first_generation,
        }
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, stage: Stage, span: Span, buffer: Buffer) -> Request {
        self.insert_with(stage, buffer, |slot| slot.span = span)
    }

    /// A call that finished as it was made.
    #[inline(always)]
    pub(crate) fn insert_done(&mut self, status: Status, buffer: Buffer) -> Request {
        let serial = self.next_serial();
        let fill = |slot: &mut Slot| (slot.status, slot.serial) = (status, serial);
        let request = self.insert_with(Stage::Done, buffer, fill);
        if self.keeps_order {
            self.list(request.index);
        }
        request
    }

    #[inline(always)]
    pub(crate) fn insert_with(
        &mut self,
        stage: Stage,
        buffer: Buffer,
        fill: impl FnOnce(&mut Slot),
    ) -> Request {
        if self.free == NONE {
            self.grow();
        }
        let index = self.free;
        let slot = &mut self.slots[index as usize];
        self.free = slot.after;
        slot.stage = stage;
        fill(slot);
        // A free slot's buffer owns nothing.
        std::mem::forget(std::mem::replace(&mut slot.buffer, buffer));
        let generation = slot.generation;
        Request { index, generation }
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.slots.len() as u32;
        let mut buffer = Buffer::default();
        self.slots.push(Slot {
            generation: self.first_generation,
            before: NONE,
            after: NONE,
            serial: 0,
            stage: Stage::Free,
            status: Status::default(),
            span: buffer.span(),
            wanted: Match::any(),
            detail: 0,
            value: 0,
            buffer,
            error: None,
        });
    }

    /// `None` once the request has been collected.
    #[inline]
    pub(crate) fn stage(&self, request: Request) -> Option<Stage> {
        let slot = self.slots.get(request.index as usize)?;
        (slot.generation == request.generation && slot.stage != Stage::Free).then_some(slot.stage)
    }

    /// What a peer calls this request.
    pub(crate) fn name(&self, index: u32) -> u64 {
        (u64::from(self[index].generation) << 32 | u64::from(index)) & NAME_MASK
    }

    /// The request that `peer` named, if it is that peer's and at this stage.
    pub(crate) fn named(&self, name: u64, peer: u32, stage: Stage) -> Option<u32> {
        let index = name as u32;
        let slot = self.slots.get(index as usize)?;
        (self.name(index) == name && slot.stage == stage && slot.status.peer == peer)
            .then_some(index)
    }

    /// Notes what went wrong. The first error stands.
    #[cold]
    pub(crate) fn set_error(&mut self, index: u32, error: TransferError) {
        self[index].error.get_or_insert_with(|| Box::new(error));
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self, index: u32) {
        self.finish_with(index, |_| {});
    }

    #[inline(always)]
    fn next_serial(&mut self) -> u64 {
        self.finished += 1;
        self.finished
    }

    #[inline(always)]
    pub(crate) fn finish_with(&mut self, index: u32, fill: impl FnOnce(&mut Slot)) {
        let serial = self.next_serial();
        let slot = &mut self[index];
        fill(slot);
        (slot.stage, slot.serial) = (Stage::Done, serial);
        if self.keeps_order {
            self.list(index);
        }
    }

    #[inline(never)]
    fn list(&mut self, index: u32) {
        let newest = std::mem::replace(&mut self.newest_done, index);
        let slot = &mut self[index];
        (slot.before, slot.after) = (newest, NONE);
        match newest {
            NONE => self.oldest_done = index,
            newest => self[newest].after = index,
        }
    }

    #[cold]
    pub(crate) fn fail(&mut self, index: u32, error: TransferError) {
        self[index].error = Some(Box::new(error));
        self.finish(index);
    }

    #[inline]
    pub(crate) fn oldest_done(&mut self) -> Option<u32> {
        if !std::mem::replace(&mut self.keeps_order, true) {
            let done = (0..)
                .zip(&self.slots)
                .filter(|(_, slot)| slot.stage == Stage::Done);
            let mut done: Vec<_> = done.map(|(index, slot)| (slot.serial, index)).collect();
            done.sort_unstable();
            done.into_iter().for_each(|(_, index)| self.list(index));
        }
        (self.oldest_done != NONE).then_some(self.oldest_done)
    }

    /// Frees a finished request.
    #[inline(always)]
    pub(crate) fn take(&mut self, index: u32) -> Completion {
        if self.keeps_order {
            self.unlist(index);
        }
        let free = std::mem::replace(&mut self.free, index);
        let slot = &mut self[index];
        let generation = slot.generation;
        (slot.stage, slot.after) = (Stage::Free, free);
        slot.generation = generation.wrapping_add(1);
        Completion {
            request: Request { index, generation },
            buffer: std::mem::take(&mut slot.buffer),
            result: match slot.error.take() {
                None => Ok(slot.status),
                Some(error) => Err(*error),
            },
        }
    }

    #[inline(never)]
    fn unlist(&mut self, index: u32) {
        let Slot { before, after, .. } = self[index];
        match before {
            NONE => self.oldest_done = after,
            before => self[before].after = after,
        }
        match after {
            NONE => self.newest_done = before,
            after => self[after].before = before,
        }
    }

    /// The requests that are under way.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (u32, &Slot)> {
        let slots = (0..).zip(&self.slots);
        slots.filter(|(_, slot)| !matches!(slot.stage, Stage::Free | Stage::Done))
    }
}

impl std::ops::Index<u32> for Requests {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, index: u32) -> &Slot {
        &self.slots[index as usize]
    }
}

impl std::ops::IndexMut<u32> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }
}
