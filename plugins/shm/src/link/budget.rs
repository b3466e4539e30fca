//! Sharing out a process's memory among its rings, both ways.

use super::ShmLink;
use crate::ring::PAGE;

/// With a page of each neighbour's bell, this makes 16 MiB for up to 1,024 neighbours.
const BUDGET: usize = 14 << 20;

/// It changes only when the count doubles, so that few are told of it.
pub(super) fn share(rings: usize) -> usize {
    (BUDGET / rings.next_power_of_two() / PAGE).max(1) * PAGE
}

impl ShmLink {
    /// Counts rings that have been made or dropped.
    pub(super) fn count_rings(&mut self, change: isize) {
        let before = share(self.rings);
        self.rings = self.rings.saturating_add_signed(change);
        let share = share(self.rings);
        if share == before {
            return;
        }
        for (_, them) in self.neighbours.iter_mut() {
            them.outgoing.iter_mut().for_each(|to| to.set_share(share));
        }
        for (_, from) in &mut self.inlets.all {
            from.ring.set_share(share);
            from.told = 0;
            from.trim(share);
        }
    }
}
