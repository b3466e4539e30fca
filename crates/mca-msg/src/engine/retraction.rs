//! Sends that are never received. Their receiver decides, since only it knows what it has matched.

use crate::error::{Cause, TransferError};
use crate::message::Peer;
use crate::requests::Stage;
use crate::state::State;
use crate::state::transfer::{Owner, Work};
use crate::wire;

impl State {
    pub(super) fn on_retract(&mut self, peer: Peer, name: u64) {
        let claimed = self
            .aside
            .named(peer, name)
            .filter(|it| self.aside.claimed.contains_key(it));
        if let Some(serial) = claimed {
            self.aside.retracted.insert(serial);
        } else if !self.refuse_send(peer, name, wire::RETRACTED, &[]) {
            self.unmatch(peer, name);
        }
    }

    /// Undoes a match of this very poll, if it was the last. A receiver that comes back from a long
    /// computation reads an RTS just ahead of its retraction.
    fn unmatch(&mut self, peer: Peer, name: u64) {
        let Some(&Work::Fetch {
            index, their_name, ..
        }) = self.work.back()
        else {
            return;
        };
        let slot = &self.requests[index];
        if (slot.status.peer, their_name) == (peer, name)
            && self.last_arrival == self.requests.serial()
            && self.last_arrival == slot.matched
        {
            self.work.pop_back();
            self.control(
                peer,
                wire::head(wire::REFUSED, name, wire::RETRACTED),
                Vec::new(),
            );
            self.repost(index);
        }
    }

    /// Whether the RTS that `peer` calls `name` is here with no receive.
    pub(super) fn holds_rts(&self, peer: Peer, name: u64) -> bool {
        self.unexpected.named(peer, name).is_some() || self.aside.named(peer, name).is_some()
    }

    /// Gives such a send back to its sender. False if there is none.
    pub(super) fn refuse_send(&mut self, peer: Peer, name: u64, why: u64, body: &[u64]) -> bool {
        let unexpected = self
            .unexpected
            .named(peer, name)
            .map(|slot| self.unexpected.take(slot));
        let Some(arrival) = unexpected.or_else(|| {
            let serial = self.aside.named(peer, name)?;
            (self.aside.returned.remove(&serial)).or_else(|| self.aside.claimed.remove(&serial))
        }) else {
            return false;
        };
        self.control(
            peer,
            wire::head(wire::REFUSED, name, why),
            wire::words(body),
        );
        self.discharge(arrival.status, arrival.body);
        true
    }

    pub(super) fn on_refused(
        &mut self,
        peer: Peer,
        name: u64,
        why: u64,
        mut body: &[u8],
    ) -> Option<()> {
        if why == wire::STARVED_IN_DEADLOCK {
            self.on_starved_in_deadlock(peer, name, wire::take_word(&mut body)?);
            return Some(());
        }
        let index = self.requests.named(name, peer, Stage::Sending)?;
        let error = match why {
            wire::RETRACTED => self.rendezvous_of(index).retraction.clone()?,
            wire::DEADLOCK => {
                self.pass_back(wire::take_word(&mut body)?);
                TransferError::Deadlock { peer }
            }
            _ => self.peers[peer].error(peer, Cause::Closed, &"it closed without receiving this"),
        };
        let rendezvous = self.rendezvous_of(index);
        if rendezvous.is_asked || std::mem::replace(&mut rendezvous.is_answered, true) {
            return None;
        }
        self.requests.set_error(index, error);
        self.work.push_back(Work::Settle(Owner::Message(index)));
        Some(())
    }
}
