//! Taking this process's memory back from a neighbour, and forgetting it.

use std::time::{Duration, Instant};

use mca_core::link::PeerIndex;

use super::ShmLink;

/// Far longer than one write takes. A writer that is still busy after it has been stopped, outside
/// the kernel's copy.
const LONGEST_WRITE: Duration = Duration::from_secs(1);

impl ShmLink {
    /// Shuts the neighbour's gate, and says whether no write can land any more.
    pub(super) fn cut_off(&mut self, peer: PeerIndex) -> bool {
        let Some(them) = self.neighbours.get_mut(peer) else {
            return true;
        };
        let Some(to) = &them.outgoing else {
            return true;
        };
        let gate = to.ring.gate();
        gate.shut();
        let at = self.draining.iter().position(|&(other, _)| other == peer);
        let since = at.and_then(|at| self.draining.swap_remove(at).1);
        let is_stopped = since.is_some_and(|since| self.now > since + LONGEST_WRITE);
        them.is_drained |= !gate.is_busy() || them.has_hung_up || is_stopped;
        if !them.is_drained {
            self.draining.push((peer, since));
        }
        them.is_drained
    }

    /// Waits only if the caller has not drained the neighbour, and it is in the middle of a write.
    pub(super) fn wait_until_cut_off(&mut self, peer: PeerIndex) {
        let start = Instant::now();
        while !self.cut_off(peer) && start.elapsed() < LONGEST_WRITE {
            self.hear(peer);
            std::thread::yield_now();
        }
    }

    pub(super) fn forget(&mut self, peer: PeerIndex) {
        if let Some(them) = self.neighbours.remove(peer) {
            self.roster.dismiss(them.identity.id, them.departure);
            let from = them
                .incoming
                .map(|number| self.inlets.remove(number).control);
            let controls =
                Vec::from_iter(from.into_iter().chain(them.outgoing.map(|to| to.control)));
            controls.iter().for_each(|control| self.unwatch(control));
            self.count_rings(-controls.len().cast_signed());
        }
        self.draining.retain(|&(other, _)| other != peer);
        self.sharing.retain(|&other| other != peer);
        self.failures.forget(peer);
    }
}
