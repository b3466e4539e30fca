//! The requests that are ready to be collected, in the order in which they finished.

use super::slot::{Slot, Stage};
use super::{NONE, Requests};
use crate::message::Request;

impl Requests {
    /// Puts a request among those to collect.
    #[inline(always)]
    pub(super) fn make_ready(&mut self, index: u32, fill: impl FnOnce(&mut Slot)) {
        self.make_ready_if(index, |slot, _| {
            fill(slot);
            true
        });
    }

    /// The same, if `fill` returns true. It is given the serial.
    #[inline(always)]
    pub(crate) fn make_ready_if(
        &mut self,
        index: u32,
        fill: impl FnOnce(&mut Slot, u64) -> bool,
    ) -> bool {
        let (slot, serial) = (&mut self.slots[index as usize], self.serial + 1);
        if !fill(slot, serial) {
            return false;
        }
        (slot.serial, self.serial) = (serial, serial);
        if self.keeps_order {
            self.list(index);
        }
        true
    }

    /// Takes back a finish that the caller has not seen.
    pub(crate) fn reopen(&mut self, index: u32, stage: Stage) {
        if self.keeps_order {
            self.unlink(index);
        }
        self[index].stage = stage;
    }

    #[inline(never)]
    pub(super) fn list(&mut self, index: u32) {
        let newest = std::mem::replace(&mut self.newest_done, index);
        let slot = &mut self[index];
        (slot.before, slot.after) = (newest, NONE);
        match newest {
            NONE => self.oldest_done = index,
            newest => self[newest].after = index,
        }
    }

    #[inline(never)]
    pub(super) fn unlink(&mut self, index: u32) {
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

    #[inline]
    pub(crate) fn oldest_ready(&mut self) -> Option<Request> {
        if !std::mem::replace(&mut self.keeps_order, true) {
            let ready = (0..).zip(&self.slots).filter(|(_, slot)| slot.is_ready());
            let mut ready: Vec<_> = ready.map(|(index, slot)| (slot.serial, index)).collect();
            ready.sort_unstable();
            ready.into_iter().for_each(|(_, index)| self.list(index));
        }
        (self.oldest_done != NONE).then(|| self.request(self.oldest_done))
    }

    /// As [`Self::oldest_ready`], but gives each request once, and leaves it to be collected.
    pub(crate) fn pop_ready(&mut self) -> Option<Request> {
        let request = self.oldest_ready()?;
        self.unlink(request.index);
        // A list of its own, so that unlinking it again changes nothing.
        let slot = &mut self[request.index];
        (slot.before, slot.after) = (request.index, request.index);
        Some(request)
    }
}
