//! Sharing out a process's memory among its rings, both ways.

use super::ShmLink;
use crate::ring::{GROWS_FROM, PAGE};

/// With a page of each neighbour's bell, this makes 16 MiB for up to 1,024 neighbours.
const BUDGET: usize = 14 << 20;

/// It changes only when the count doubles, so that few are told of it.
fn share(rings: usize) -> usize {
    (BUDGET / rings.next_power_of_two() / PAGE).max(1) * PAGE
}

impl ShmLink {
    /// What each ring may take, if there are so many. A ring shrinks only when both its ends poll, so it grows large
    /// only if every neighbour's could.
    pub(super) fn share_among(&self, rings: usize) -> usize {
        share(rings).min(share(2 * self.neighbours.len()).max(GROWS_FROM))
    }

    /// Counts rings that have been made or dropped, and follows a change of neighbours.
    pub(super) fn count_rings(&mut self, change: isize) {
        self.rings = self.rings.saturating_add_signed(change);
        let share = self.share_among(self.rings);
        if std::mem::replace(&mut self.share, share) == share {
            return;
        }
        self.share_out();
        for (_, from) in &mut self.inlets.all {
            from.ring.set_share(share);
            from.told = 0;
            from.trim(share);
        }
    }

    /// Holds the outgoing rings to the share. One whose reader has yet to see its last shrink cannot shrink again.
    pub(super) fn share_out(&mut self) {
        self.is_over_budget = false;
        for (_, them) in self.neighbours.iter_mut() {
            if let Some(to) = &mut them.outgoing {
                to.set_share(self.share);
                self.is_over_budget |= to.ring.exceeds(self.share);
            }
        }
    }
}
