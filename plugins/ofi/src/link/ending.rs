//! Getting lent memory back from libfabric, which has no call that cuts off one peer.
//!
//! Only a card's own puts and gets are lent any. A frozen peer's card still answers those.

use std::mem;
use std::time::Duration;

use mca_core::link::PeerIndex;

use super::OfiLink;
use super::task::{Lent, Stage, Task};
use crate::facts::{Closing, Rma};

/// How long transfers get to end when their peer is cut, before their registrations are ended under them.
/// A card's retries have mostly run out by then.
const DRAIN_TIME: Duration = Duration::from_secs(10);

impl OfiLink {
    /// Stops hearing a peer, and drops what the provider does not have yet.
    pub(super) fn cut(&mut self, index: PeerIndex) {
        let was_connecting = (self.peers.get(index)).is_some_and(|peer| peer.is_connecting());
        let Some(peer) = self.peers.cut(index, &mut self.sequencer) else {
            return;
        };
        let offers = mem::take(&mut peer.offers);
        self.withdraw(offers);
        for number in self.tasks.find(|task| task.peer == Some(index)) {
            match self.tasks.get(number) {
                Some(task) if task.stage == Stage::Started => self.is_spoiled |= task.borrows(),
                _ => {
                    self.waiting.retain(|&waiting| waiting != number);
                    self.end_task(number);
                }
            }
        }
        self.is_spoiled |= self.lose_keys(index) || was_connecting;
        self.done.retain(|&(peer, ..)| peer != index);
        self.placed.retain(|placed| placed.peer != index);
        self.owed.retain(|&(peer, _)| peer != index);
        self.stalls.remove(index);
        self.openings.remove(index);
        self.drains.insert(index, None);
    }

    /// Starts the new drains' deadlines. A peer can be cut long after the last tick.
    pub(super) fn time_drains(&mut self, now: Duration) {
        for (_, deadline) in self.drains.iter_mut() {
            deadline.get_or_insert(now + DRAIN_TIME);
        }
    }

    /// Whether the provider is done with the memory lent for a peer that is cut.
    pub(super) fn drain(&mut self, index: PeerIndex, may_wait: bool) -> bool {
        let Some(&deadline) = self.drains.get(index) else {
            return true;
        };
        let is_lent = |task: &Task| task.peer == Some(index) && task.borrows();
        let is_overdue = !may_wait || deadline.is_some_and(|it| self.peers.now() > it);
        if is_overdue && self.tasks.iter().any(is_lent) && self.prepare_revocation(index) {
            for number in self.tasks.find(is_lent) {
                self.revoke(number);
            }
        }
        !self.tasks.iter().any(is_lent)
    }

    /// Says whether ending registrations would now stop a peer's transfers, and do no other harm.
    fn prepare_revocation(&mut self, index: PeerIndex) -> bool {
        let Some(name) = self.peers.get(index).map(|peer| peer.own.name.clone()) else {
            return false;
        };
        let has_namesake =
            || (self.peers.iter()).any(|(other, own)| other != index && own.name == name);
        match self.endpoint.facts.rma {
            Rma::AsEfaSays if !has_namesake() => self.addresses.expel(&self.endpoint, &name),
            rma => return rma == Rma::Card,
        }
        true
    }

    /// Ends the registration under a transfer, which the card then cannot go on with.
    fn revoke(&mut self, number: usize) {
        let Some(task) = self.tasks.get(number) else {
            return;
        };
        match mem::take(&mut task.lent) {
            Lent::Within(name) => {
                if let Ok(exposed) = self.registrations.get_mut(name) {
                    exposed.registration = None;
                }
            }
            Lent::Cached => task.lent = Lent::Cached,
            Lent::Nothing | Lent::Own(_) => {}
        }
    }

    /// Drops what is kept for a peer that is drained.
    pub(super) fn forget(&mut self, index: PeerIndex) {
        // What the provider still has may end, and concerns nobody.
        for task in self.tasks.find(|task| task.peer == Some(index)) {
            self.tasks.get(task).and_then(|task| task.peer.take());
        }
        self.keys.remove_peer(index);
        self.drains.remove(index);
        if let Some(peer) = self.peers.remove(index)
            && self.endpoint.facts.removes_addresses
        {
            self.addresses.release(peer.name);
            self.free_addresses();
        }
    }

    pub(super) fn free_addresses(&mut self) {
        let busy = self.tasks.iter().filter_map(|task| task.operation.remote());
        self.addresses.sweep(&self.endpoint, busy);
    }

    pub(super) fn shut(&mut self) {
        let is_sending =
            |task: &Task| task.stage == Stage::Started && task.operation.remote().is_some();
        let would_hang = self.endpoint.facts.closing == Closing::HangsWhileSending
            && self.tasks.iter().any(is_sending);
        if self.endpoint.limits.never_closes || would_hang {
            // A provider that works only when polled then touches nothing more, and its card only these.
            mem::forget((self.endpoint.take(), mem::take(&mut self.buffers)));
        }
        // rxm reads the descriptors of our buffers while it closes, but an endpoint that has
        // registrations bound to it refuses to close before them.
        if !self.endpoint.limits.binds_registrations {
            self.endpoint.shut();
        }
        for number in self.tasks.find(|_| true) {
            self.tasks.get(number).map(|task| mem::take(&mut task.lent));
        }
        self.registrations.drain().for_each(drop);
        self.buffers.deregister();
        self.endpoint.shut();
    }
}
