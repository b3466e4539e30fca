//! Every request that is under way, or finished and not yet collected.

mod deadlines;
mod ready;
mod slot;
mod timeouts;

use std::time::Duration;

use mca_core::link::Span;

use self::deadlines::Deadlines;
pub(crate) use self::slot::{ALLOCATES, CLAIMS, Extra, RECALLED, Slot, Stage};
use self::slot::{EXPIRED, FORFEITED, ORPHAN, RELEASED, TIMED};
use crate::buffer::Buffer;
use crate::completion::Output;
use crate::error::TransferError;
use crate::message::{Match, Peer, Request, Status};
use crate::wire::NAME_MASK;

const NONE: u32 = u32::MAX;
/// A table of this many slots is never shrunk.
const KEPT_SLOTS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Requests {
    slots: Vec<Slot>,
    free: u32,
    in_use: usize,
    /// Goes up whenever a request finishes.
    serial: u64,
    /// Whether finished requests are on a list. That starts when the oldest is first asked for.
    keeps_order: bool,
    oldest_done: u32,
    newest_done: u32,
    /// Differs between endpoints, so that one does not take another's request for its own.
    first_generation: u32,
    /// Goes up whenever a request finishes with an error, and now and then besides.
    errors: u64,
    /// Timeouts that start at the next look at the clock, so that none ends early.
    unstarted: Vec<(Request, Duration)>,
    deadlines: Deadlines,
    /// Buffers that nobody will collect. Dropping one runs the caller's code, so the caller does it.
    pub(crate) garbage: Vec<Buffer>,
}

impl Requests {
    pub(crate) fn new(first_generation: u32) -> Self {
        Self {
            slots: Vec::new(),
            free: NONE,
            in_use: 0,
            serial: 0,
            keeps_order: false,
            oldest_done: NONE,
            newest_done: NONE,
            first_generation,
            errors: 0,
            unstarted: Vec::new(),
            deadlines: Deadlines::default(),
            garbage: Vec::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        stage: Stage,
        status: Status,
        span: Span,
        buffer: Buffer,
    ) -> Request {
        self.insert_with(stage, buffer, |slot| {
            (slot.status, slot.span) = (status, span)
        })
    }

    /// A request that has no memory.
    pub(crate) fn insert_bare(&mut self, stage: Stage, peer: Peer) -> Request {
        let buffer = Buffer::default();
        self.insert(stage, Status::new(peer, 0, 0), buffer.span(), buffer)
    }

    /// A request that finished as it was made.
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

    /// A request that failed as it was made.
    #[inline(always)]
    pub(crate) fn insert_failed(&mut self, buffer: Buffer, error: TransferError) -> Request {
        let request = self.insert_done(Status::default(), buffer);
        self.set_error(request.index, error);
        self.errors += 1;
        request
    }

    #[inline(always)]
    pub(crate) fn insert_with(
        &mut self,
        stage: Stage,
        buffer: Buffer,
        fill: impl FnOnce(&mut Slot),
    ) -> Request {
        let slot = match self.slots.get_mut(self.free as usize) {
            Some(slot) => slot,
            None => grow(&mut self.slots, self.first_generation, &mut self.free),
        };
        let index = std::mem::replace(&mut self.free, slot.after);
        self.in_use += 1;
        slot.stage = stage;
        fill(slot);
        // A free slot's buffer owns nothing.
        std::mem::forget(std::mem::replace(&mut slot.buffer, buffer));
        let generation = slot.generation;
        Request { index, generation }
    }

    /// The request, unless it has been collected or released.
    #[inline]
    pub(crate) fn get(&self, request: Request) -> Option<&Slot> {
        let slot = self.slots.get(request.index as usize)?;
        let is_callers = slot.stage != Stage::Free && slot.flags & RELEASED == 0;
        (slot.generation == request.generation && is_callers).then_some(slot)
    }

    /// Whether there is nothing to wait for: it has finished, or is not the caller's.
    #[inline(always)]
    pub(crate) fn is_over(&self, request: Request) -> bool {
        self.slots.get(request.index as usize).is_none_or(|slot| {
            !(Stage::Posted..Stage::Done).contains(&slot.stage)
                || slot.flags & (EXPIRED | RELEASED) != 0
                || slot.generation != request.generation
        })
    }

    /// Whether it is at this stage, even if it has been released.
    pub(crate) fn is_at(&self, request: Request, stage: Stage) -> bool {
        let slot = self.slots.get(request.index as usize);
        slot.is_some_and(|slot| slot.generation == request.generation && slot.stage == stage)
    }

    #[inline]
    pub(crate) fn request(&self, index: u32) -> Request {
        let generation = self[index].generation;
        Request { index, generation }
    }

    /// What a peer calls this request.
    pub(crate) fn name(&self, index: u32) -> u64 {
        (u64::from(self[index].generation) << 32 | u64::from(index)) & NAME_MASK
    }

    /// The request that `peer` named, if it is that peer's and at this stage.
    pub(crate) fn named(&self, name: u64, peer: Peer, stage: Stage) -> Option<u32> {
        let index = name as u32;
        let slot = self.slots.get(index as usize)?;
        (self.name(index) == name && slot.stage == stage && slot.status.peer == peer)
            .then_some(index)
    }

    /// Notes what went wrong. The first error stands.
    #[cold]
    pub(crate) fn set_error(&mut self, index: u32, error: TransferError) {
        self[index]
            .extra
            .get_or_insert_default()
            .error
            .get_or_insert(error);
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors
    }

    pub(crate) fn set_output(&mut self, index: u32, output: Output) {
        self[index].extra.get_or_insert_default().output = output;
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    #[inline(always)]
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    #[inline]
    pub(crate) fn finish(&mut self, index: u32) {
        self.finish_as(index, Stage::Done);
    }

    #[inline]
    pub(crate) fn finish_as(&mut self, index: u32, stage: Stage) {
        self.errors += u64::from(self[index].extra.is_some());
        if self[index].flags & (TIMED | EXPIRED | RELEASED) != 0 && self.finish_unseen(index, stage)
        {
            return;
        }
        self.make_ready(index, |slot| slot.stage = stage);
    }

    /// False if the caller is still to be told.
    #[cold]
    fn finish_unseen(&mut self, index: u32, stage: Stage) -> bool {
        self.stop_timer(index);
        let slot = &mut self[index];
        if slot.flags & (EXPIRED | RELEASED) == 0 {
            return false;
        }
        slot.stage = stage;
        if !slot.is_orphan() {
            // It is on the list already, and can now be collected with its true result.
            slot.flags &= !EXPIRED;
        }
        self.free_if_unused(index);
        true
    }

    /// Ends a request with this error, whatever went wrong before.
    #[cold]
    pub(crate) fn fail(&mut self, index: u32, error: TransferError) {
        self[index].extra = None;
        self.set_error(index, error);
        self.finish(index);
    }

    /// Whether it has finished, and is the caller's to collect.
    #[inline(always)]
    pub(crate) fn is_finished(&self, request: Request) -> bool {
        self.slots.get(request.index as usize).is_some_and(|slot| {
            slot.generation == request.generation
                && slot.stage >= Stage::Done
                && slot.flags & (EXPIRED | FORFEITED | RELEASED) == 0
        })
    }

    /// Frees a finished request, of whose slot `take` takes the buffer and the extra.
    #[inline(always)]
    pub(crate) fn collect<T>(&mut self, index: u32, take: impl FnOnce(&mut Slot) -> T) -> T {
        if self.keeps_order {
            self.unlink(index);
        }
        let slot = &mut self.slots[index as usize];
        let taken = take(slot);
        slot.vacate(std::mem::replace(&mut self.free, index));
        self.in_use -= 1;
        taken
    }

    /// A finished request that says why this one, which [is over](Self::is_over), is not.
    #[cold]
    pub(crate) fn stand_in(&mut self, request: Request) -> u32 {
        let Some(&Slot { cookie, flags, .. }) = self.get(request) else {
            return self
                .insert_failed(Buffer::default(), TransferError::UnknownRequest)
                .index;
        };
        self.release(request.index);
        let error = match flags & FORFEITED {
            0 => TransferError::TimedOut,
            _ => TransferError::Cancelled,
        };
        let index = self.insert_failed(Buffer::default(), error).index;
        self[index].cookie = cookie;
        index
    }

    /// Has a request end as cancelled, however it finishes and however long that takes.
    pub(crate) fn forfeit(&mut self, index: u32) {
        self.stop_timer(index);
        self[index].flags |= FORFEITED;
    }

    /// Takes a request out of the caller's sight. It is freed when it has finished.
    pub(crate) fn release(&mut self, index: u32) {
        if self[index].is_ready() && self.keeps_order {
            self.unlink(index);
        }
        self.stop_timer(index);
        let flags = &mut self[index].flags;
        *flags = *flags & !EXPIRED | RELEASED;
        self.free_if_unused(index);
    }

    /// Says whether a receive's message is kept for another.
    pub(crate) fn set_orphan(&mut self, index: u32, is_orphan: bool) {
        let flags = &mut self[index].flags;
        *flags = *flags & !ORPHAN | if is_orphan { ORPHAN } else { 0 };
        self.free_if_unused(index);
    }

    fn free_if_unused(&mut self, index: u32) {
        let slot = &mut self[index];
        if slot.stage < Stage::Done || slot.flags & (RELEASED | ORPHAN) != RELEASED {
            return;
        }
        slot.extra = None;
        let (free, slot) = (
            std::mem::replace(&mut self.free, index),
            &mut self.slots[index as usize],
        );
        let buffer = std::mem::take(&mut slot.buffer);
        slot.vacate(free);
        self.in_use -= 1;
        self.discard(buffer);
    }

    pub(crate) fn discard(&mut self, buffer: Buffer) {
        if buffer.is_foreign() {
            self.garbage.push(buffer);
        }
    }

    /// The requests that are under way.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (u32, &Slot)> {
        let slots = (0..).zip(&self.slots);
        slots.filter(|(_, slot)| (Stage::Posted..Stage::Done).contains(&slot.stage))
    }

    /// Those that have been neither collected nor released.
    pub(crate) fn callers(&self) -> Vec<Request> {
        let all = (0..self.slots.len() as u32).map(|index| self.request(index));
        all.filter(|&request| self.get(request).is_some()).collect()
    }

    /// Has every finished request end with this error instead.
    pub(crate) fn fail_finished(&mut self, error: &TransferError) {
        self.errors += 1;
        for index in 0..self.slots.len() as u32 {
            if self[index].is_ready() {
                self[index].extra = None;
                self.set_error(index, error.clone());
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.in_use
    }

    /// Whether most of its memory is left over from a peak, and can be given back.
    pub(crate) fn is_oversized(&self) -> bool {
        self.slots.len() > KEPT_SLOTS + 8 * self.in_use
            && self
                .slots
                .last()
                .is_some_and(|slot| slot.stage == Stage::Free)
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Drops the free slots at the end, and has the lowest of the others used first.
    pub(crate) fn shrink(&mut self) {
        let mut uses = 0;
        while let Some(slot) = self.slots.pop_if(|slot| slot.stage == Stage::Free) {
            uses = (slot.generation.wrapping_sub(self.first_generation) as i32).max(uses);
        }
        // A request of a slot that is gone must not name the one that takes its place.
        self.first_generation = self.first_generation.wrapping_add(uses as u32);
        self.slots.shrink_to_fit();
        self.free = NONE;
        for (index, slot) in self.slots.iter_mut().enumerate().rev() {
            if slot.stage == Stage::Free {
                slot.after = std::mem::replace(&mut self.free, index as u32);
            }
        }
        self.deadlines.shrink();
    }
}

/// Adds a free slot.
#[cold]
fn grow<'a>(slots: &'a mut Vec<Slot>, generation: u32, free: &mut u32) -> &'a mut Slot {
    *free = slots.len() as u32;
    let buffer = Buffer::default();
    slots.push_mut(Slot {
        generation,
        before: NONE,
        after: NONE,
        stage: Stage::Free,
        flags: 0,
        serial: 0,
        matched: 0,
        cookie: 0,
        status: Status::default(),
        span: buffer.span(),
        wanted: Match::any(),
        detail: 0,
        buffer,
        extra: None,
    })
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
