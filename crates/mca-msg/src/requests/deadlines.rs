//! The requests that have a deadline, soonest first.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

#[derive(Debug, Default)]
pub(super) struct Deadlines {
    in_order: BTreeSet<(Duration, u32)>,
    by_slot: HashMap<u32, Duration>,
}

impl Deadlines {
    pub(super) fn insert(&mut self, slot: u32, deadline: Duration) {
        self.by_slot.insert(slot, deadline);
        self.in_order.insert((deadline, slot));
    }

    pub(super) fn remove(&mut self, slot: u32) {
        if let Some(deadline) = self.by_slot.remove(&slot) {
            self.in_order.remove(&(deadline, slot));
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    pub(super) fn first(&self) -> Option<(Duration, u32)> {
        self.in_order.first().copied()
    }

    pub(super) fn shrink(&mut self) {
        self.by_slot.shrink_to_fit();
    }
}
