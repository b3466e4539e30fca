//! Waits that can never end: a cycle of blocked sends, a send and a receive that do not match, and a
//! receive behind a memory bound.
//!
//! A blocked sender sends STALL to its receiver, which passes it on if that holds the send unmatched
//! and is blocked in a send too. One that comes home has found a cycle. Each member then refuses the
//! send of the one before it.

use mca_core::log;

use super::Engine;
use crate::error::TransferError;
use crate::message::{Peer, Request};
use crate::requests::Stage;
use crate::state::State;
use crate::state::waits::{Blocked, Search};
use crate::wire;

const MAX_SEARCHES: usize = 1 << 16;
/// Past this many queued frames a search is dropped. It will be repeated.
const MAX_QUEUED: usize = 1 << 12;
/// In place of a starved sender's credit. With the second, no message comes after the STALL while it is blocked.
const NOT_STARVED: u64 = u64::MAX;
const NOTHING_FOLLOWS: u64 = u64::MAX - 1;

impl Engine {
    /// Says that the caller will start nothing until this request has finished, and ends it if it
    /// then never could. Call it again after each round of progress.
    pub fn block_on(&mut self, request: Request) {
        self.interrupt(request, true);
        let state = &mut self.state;
        if state.requests.is_over(request) || state.requests[request.index].is_timed() {
            return;
        }
        let slot = &state.requests[request.index];
        let is_self = |peer| state.peers[peer].is_self;
        let error = match slot.stage {
            Stage::Posted if slot.wanted.source().is_some_and(is_self) => TransferError::NoPeers,
            Stage::Offered => TransferError::Deadlock {
                peer: slot.status.peer,
            },
            _ => {
                state.blocked.get_or_insert_with(|| Blocked {
                    request,
                    scans: 0,
                    searches: Default::default(),
                });
                return;
            }
        };
        self.end_early(request.index, error);
    }

    /// Says that the caller has its turn again.
    #[inline]
    pub fn unblock(&mut self) {
        self.state.blocked = None;
    }
}

impl State {
    /// The send that the caller is blocked in, if only its receiver can move it.
    fn stalled_send(&mut self) -> Option<u32> {
        let request = self.blocked.as_ref()?.request;
        let slot = self.requests.get(request)?;
        let is_stalled = match slot.stage {
            Stage::Queued => self.is_starved(slot.status.peer),
            Stage::Sending => {
                let rendezvous = self.rendezvous_of(request.index);
                !rendezvous.is_asked && !rendezvous.is_answered
            }
            _ => false,
        };
        is_stalled.then_some(request.index)
    }

    /// The receive that the caller is blocked in, if only `peer` can end it.
    fn stalled_receive(&self, peer: Peer) -> Option<u32> {
        let request = self.blocked.as_ref()?.request;
        let is_alone = self.others == 1 && !self.may_gain_peers;
        let slot = (self.requests.get(request)).filter(|slot| slot.stage == Stage::Posted)?;
        (slot.wanted.source().map_or(is_alone, |it| it == peer)).then_some(request.index)
    }

    /// Whether a send or receive may yet begin, though the caller is blocked.
    fn has_more_to_start(&self) -> bool {
        let stages = [Stage::Queued, Stage::Running, Stage::Ending];
        !self.aside.claimed.is_empty()
            || (self.requests.pending()).any(|(_, slot)| stages.contains(&slot.stage))
    }

    pub(super) fn search_for_cycle(&mut self) {
        if let Some(send) = self.stalled_send()
            && let Some(blocked) = &mut self.blocked
        {
            blocked.scans += 1;
            // The last to block finds the cycle at once, so the others can ask ever more seldom.
            if blocked.scans.is_power_of_two() {
                let round = (self.requests.name(send), blocked.scans);
                self.pass_on(send, self.settings.id, round);
            }
        }
    }

    fn pass_on(&mut self, send: u32, origin: u64, round: (u64, u64)) {
        let slot = &self.requests[send];
        let (peer, them) = (slot.status.peer, &self.peers[slot.status.peer]);
        let credit = if slot.stage == Stage::Queued {
            them.credit as u64
        } else if self.has_more_to_start() {
            NOT_STARVED
        } else {
            NOTHING_FOLLOWS
        };
        if them.controls.len() < MAX_QUEUED {
            let head = wire::head(wire::STALL, self.requests.name(send), origin);
            self.control(peer, head, wire::words(&[round.0, round.1, credit]));
        }
    }

    pub(super) fn on_stall(
        &mut self,
        peer: Peer,
        name: u64,
        origin: u64,
        mut body: &[u8],
    ) -> Option<()> {
        let mut word = || wire::take_word(&mut body);
        let (round, credit) = ((word()?, word()?), word()?);
        let is_held_up = match credit {
            NOT_STARVED | NOTHING_FOLLOWS => self.holds_rts(peer, name),
            credit => self.on_starved(peer, credit),
        };
        if credit == NOTHING_FOLLOWS
            && self.stalled_receive(peer).is_some()
            && !self.has_more_to_start()
        {
            self.refuse_send(peer, name, wire::DEADLOCK, &[self.settings.id]);
        }
        let Some(send) = self.stalled_send().filter(|_| is_held_up) else {
            return Some(());
        };
        let (from, searches) = ((peer, name), &mut self.blocked.as_mut()?.searches);
        if origin == self.settings.id {
            if round.0 == self.requests.name(send) {
                self.refuse_stalled(from, origin);
            }
        } else if searches.len() < MAX_SEARCHES
            && searches.get(&origin).is_none_or(|it| it.round != round)
        {
            searches.insert(origin, Search { round, from });
            self.pass_on(send, origin, round);
        }
        Some(())
    }

    fn refuse_stalled(&mut self, (peer, name): (Peer, u64), origin: u64) {
        // A starved sender has sent no RTS.
        if !self.refuse_send(peer, name, wire::DEADLOCK, &[origin])
            && (self.peers.get(peer)).is_some_and(|them| them.controls.len() < MAX_QUEUED)
        {
            let head = wire::head(wire::REFUSED, name, wire::STARVED_IN_DEADLOCK);
            self.control(peer, head, wire::words(&[origin]));
        }
    }

    /// A send that has got credit and been announced meanwhile is its receiver's to end.
    pub(super) fn on_starved_in_deadlock(&mut self, peer: Peer, name: u64, origin: u64) {
        if let Some(send) = self.requests.named(name, peer, Stage::Queued)
            && self.requests[send].detail == usize::MAX
        {
            self.unqueue(peer, send);
            self.requests.fail(send, TransferError::Deadlock { peer });
            self.pass_back(origin);
        }
    }

    /// Refuses the send of the member before this one, in the cycle that `origin` found.
    pub(super) fn pass_back(&mut self, origin: u64) {
        let search = self
            .blocked
            .as_mut()
            .and_then(|it| it.searches.remove(&origin));
        search.inspect(|search| self.refuse_stalled(search.from, origin));
    }

    /// Acts on a peer's word that it has no RTS credit. Returns whether only receives can give it any.
    pub(super) fn on_starved(&mut self, peer: Peer, credit: u64) -> bool {
        let stalled = self.stalled_receive(peer);
        let (them, limit) = (&mut self.peers[peer], self.settings.max_announced);
        if them.owed_bytes + them.owed_announcements > 0 {
            self.send_credit(peer);
            return false;
        }
        let is_current =
            credit.saturating_add(them.held_bytes as u64) == self.settings.eager_window as u64;
        if them.held_announcements < limit || !is_current {
            return false;
        }
        let error = TransferError::Backlog { peer, limit };
        if let Some(index) = stalled {
            self.unpost(index);
            self.requests.fail(index, error);
        } else if (them.awaited + self.wildcards > 0 || them.was_probed)
            && !std::mem::replace(&mut them.has_warned_of_backlog, true)
        {
            log!(self.settings.log, WARN, "{error}");
        }
        true
    }
}
