//! Giving back the memory of a peak that has passed.

use crate::state::State;

/// A table with room for this many is never shrunk.
const KEPT: usize = 1024;
/// A caller that works in large batches should not have to grow its tables for each.
const PATIENCE: u32 = 4;

/// Shrinks each of these collections that is mostly empty.
macro_rules! trim {
    ($($table:expr),+) => {$(
        if $table.capacity() > KEPT + 8 * $table.len() {
            $table.shrink_to_fit();
        }
    )+};
}

impl State {
    pub(super) fn is_oversized(&self) -> bool {
        self.requests.is_oversized() || self.unexpected.is_oversized()
    }

    /// Called at each scan.
    pub(super) fn tidy(&mut self) {
        trim!(
            self.rendezvous,
            self.operations,
            self.flights,
            self.work,
            self.by_id
        );
        trim!(
            self.regions.exposed,
            self.regions.attachments,
            self.regions.attached
        );
        for (_, them) in self.peers.iter_mut() {
            trim!(
                them.sends,
                them.unconfirmed,
                them.leaving,
                them.controls,
                them.unasked,
                them.undealt
            );
            them.lanes.iter_mut().for_each(|lane| {
                trim!(lane.transfers);
            });
            them.emulation.iter_mut().for_each(|it| {
                trim!(it.unsent);
            });
        }
        self.oversized_scans = if self.is_oversized() {
            self.oversized_scans + 1
        } else {
            0
        };
        if self.oversized_scans < PATIENCE {
            return;
        }
        self.oversized_scans = 0;
        if self.requests.is_oversized() {
            self.requests.shrink();
            self.posted.shrink(self.requests.capacity());
        }
        if self.unexpected.is_oversized() {
            self.unexpected.shrink();
        }
    }
}
