//! How a peer ends. It leaves, then fails, then is drained from its links, and only then are its
//! requests' buffers handed back.

use std::fmt::Display;
use std::time::Duration;

use mca_core::link::LinkError;
use mca_core::log;

use super::{Engine, GRACE};
use crate::error::{Cause, TransferError};
use crate::message::Peer;
use crate::requests::Stage;
use crate::state::State;
use crate::state::departed::Departure;
use crate::state::peer::{Grace, Life};
use crate::state::transfer::Owner;
use crate::state::waits::Phase;
use crate::wire;

/// Each peer that ends costs a look at every request. Past so many, the rest wait for the next call.
const MAX_SCANNED: usize = 1 << 16;

impl Engine {
    /// Drops a peer, with its messages that were not received.
    pub fn remove_peer(&mut self, peer: Peer) {
        self.state.drop_messages(|it| it.status.peer == peer);
        self.remove_peer_as(peer, "by this endpoint");
    }

    pub(super) fn remove_peer_as(&mut self, peer: Peer, why: &str) {
        if self.state.peers.get(peer).is_some() {
            self.say_goodbye(peer);
            self.flush();
            (self.state).fail_peer(peer, Cause::Removed, &why);
        }
        self.state.report(peer);
        self.run_pending();
        self.sweep();
    }

    pub(super) fn say_goodbye(&mut self, peer: Peer) {
        self.state.unmap_all(peer);
        let them = &self.state.peers[peer];
        if them.has_talked && (them.is_alive() || them.is_suspect()) {
            (self.state).control(peer, wire::head(wire::BYE, 0, 0), Vec::new());
            self.pump_controls(peer);
        }
    }

    /// Takes each dying peer as far as it can go. Returns whether any request may have ended.
    pub(super) fn reap_failed_peers(&mut self) -> bool {
        let (mut dying, mut moved) = (std::mem::take(&mut self.state.dying), false);
        let mut scanned = 0;
        dying.retain(|&peer| {
            let Some(error) = self.state.has_left(peer).filter(|_| scanned < MAX_SCANNED) else {
                return true;
            };
            // It takes a hang-up to mean that its memory has been let go of.
            self.state.unmap_all(peer);
            let them = &mut self.state.peers[peer];
            let is_first_look = !std::mem::replace(&mut them.is_cut_off, true);
            let drain = |link: usize| self.links[link].link.drain_peer(peer);
            let is_drained = them.links().map(drain).fold(true, |all, one| all & one);
            if is_first_look {
                self.state.cut_off(peer, &error);
            }
            if is_drained {
                self.teardown_peer(peer, error);
            }
            if is_first_look || is_drained {
                (moved, scanned) = (true, scanned + self.state.requests.capacity() + 64);
            }
            !is_drained
        });
        self.state.dying = dying;
        moved
    }

    fn teardown_peer(&mut self, peer: Peer, error: TransferError) {
        let state = &mut self.state;
        let Some(them) = state.peers.remove(peer) else {
            return;
        };
        (them.links()).for_each(|link| self.links[link].link.remove_peer(peer));
        for lane in them.lanes.iter().filter(|lane| lane.is_polled) {
            self.links[lane.link].peers -= 1;
        }
        (0..them.lanes.len()).for_each(|lane| drop(state.degraded.remove(&(peer, lane))));
        state.others -= usize::from(!them.is_self);
        state.busy.retain(|&other| other != peer);
        state.forget_on_gpus(peer);
        state.flights.retain(|_, flight| flight.peer != peer);
        let operations = state
            .operations
            .iter()
            .filter(|(_, it)| it.remote.peer == peer);
        for index in Vec::from_iter(operations.map(|(index, _)| index)) {
            state.end_operation(index, Some(&error));
        }
        state.forget_attachments(peer, &error);
        // One that a whole message follows stays, and fails its receive, so that no gap goes unseen.
        if them.held_announcements > 0 && state.unexpected.remove_last_announcements(peer) {
            state.drop_messages(|it| it.rts().is_some_and(|(sender, _)| sender == peer));
        }
        self.forget_user(peer);
        if them.is_awaited() || them.is_self {
            self.end_messages(peer, &error);
        }
        let departure = Departure {
            place: them.place,
            is_loss: error.cause() != Some(Cause::Closed) || them.held_announcements > 0,
            error,
            traffic: them.traffic(peer),
            has_talked: them.has_talked,
            lost_operations: them.operations > 0,
        };
        if let Some(id) = self
            .state
            .departed
            .insert(peer, departure, them.is_reported)
        {
            self.state.by_id.remove(&id);
        }
    }

    fn end_messages(&mut self, peer: Peer, error: &TransferError) {
        let its_own = self
            .state
            .requests
            .pending()
            .filter(|(_, slot)| slot.status.peer == peer);
        for (index, stage) in Vec::from_iter(its_own.map(|(index, slot)| (index, slot.stage))) {
            let has_arrived = match stage {
                Stage::Receiving => {
                    self.end_rendezvous(index);
                    self.state.finish_receive(index, Some(error.clone()));
                    continue;
                }
                Stage::Acknowledging => {
                    self.state.finish_receive(index, None);
                    continue;
                }
                Stage::Sending => self.state.rendezvous_of(index).is_answered,
                // Its goodbye can overtake the link's news that it took the message.
                Stage::Leaving => error.cause() == Some(Cause::Closed),
                Stage::Queued | Stage::Offered => false,
                _ => continue,
            };
            if stage != Stage::Leaving {
                self.end_rendezvous(index);
            }
            match has_arrived {
                true => self.state.requests.finish(index),
                false => self.state.requests.fail(index, error.clone()),
            }
        }
    }
}

impl State {
    /// Acts on the word of the link that is being polled, that it has lost a peer.
    pub(super) fn on_link_failed(&mut self, peer: Peer, error: &LinkError) {
        let link = self.polled_link;
        let Some(them) = self.peers.get(peer) else {
            return;
        };
        let port = &mut self.ports[link];
        let mut detail = format!("over {}: {error}", port.name);
        // Once either has said goodbye, there is nothing left for another lane to carry.
        let has_parted = !(them.is_alive() || them.is_suspect())
            || (self.closing.as_ref()).is_some_and(|it| it.phase != Phase::Finishing);
        match them.lane_on(link) {
            None => self.on_watch_failed(peer, &detail, error, has_parted),
            Some(lane) if them.bond.is_some() && !has_parted => {
                self.on_lane_failed(peer, lane, error);
            }
            Some(lane) if lane == them.lead => {
                if !error.is_hang_up() && port.is_down(self.now) {
                    let (nic, host) = (&port.nic, &self.settings.host);
                    detail += &format!("; {nic} of host {host} is down");
                }
                self.fail_peer(peer, Cause::Lost, &detail);
            }
            // Its last frames, and perhaps its goodbye, may still be on the lead lane.
            Some(_) => self.begin_leaving(peer, Cause::Lost, &detail, false),
        }
    }

    /// Fails a peer. Its requests end when the engine next runs what is pending.
    #[cold]
    pub(super) fn fail_peer(&mut self, peer: Peer, cause: Cause, detail: &dyn Display) {
        self.begin_leaving(peer, cause, detail, false);
        self.peers[peer].fail();
    }

    /// Fails a peer soon, leaving time for what it did last to be reported.
    #[cold]
    pub(super) fn begin_leaving(
        &mut self,
        peer: Peer,
        cause: Cause,
        detail: &dyn Display,
        is_suspect: bool,
    ) {
        let them = &mut self.peers[peer];
        match them.life {
            Life::Alive => self.dying.push(peer),
            Life::Leaving {
                is_suspect: was_suspect,
                ..
            } if was_suspect || cause == Cause::Closed => {}
            _ => return,
        }
        let (error, grace) = (them.error(peer, cause, detail), Grace::new(GRACE));
        // Peers that close together hang up on each other.
        if self.closing.is_none() {
            log!(self.settings.log, INFO, "{error}");
        }
        them.life = Life::Leaving {
            error,
            grace,
            is_suspect,
        };
        (them.is_clear, self.has_chores) = (false, true);
    }

    /// Called at each tick, with the time since the last.
    pub(super) fn spend_grace(&mut self, elapsed: Duration) {
        for &peer in &self.dying {
            if let Life::Leaving { grace, .. } = &mut self.peers[peer].life {
                grace.spend(elapsed);
            }
        }
    }

    /// Why a dying peer has failed, once nothing more is to be heard from it.
    fn has_left(&mut self, peer: Peer) -> Option<TransferError> {
        let them = &mut self.peers[peer];
        if let Life::Leaving {
            error,
            grace,
            is_suspect,
        } = &mut them.life
        {
            if *is_suspect && std::mem::take(&mut them.was_heard) {
                grace.restart();
            }
            // Its word on each message came before its goodbye. Only the link knows of puts.
            let mut flights = self.flights.iter().map(|(_, flight)| flight);
            let is_done = error.cause() == Some(Cause::Closed)
                && !flights
                    .any(|it| it.peer == peer && matches!(it.piece.owner, Owner::Operation(_)));
            if is_done || grace.is_over() {
                them.fail();
            }
        }
        them.failure()
    }

    /// Ends what can end before the links have let go of a failed peer.
    fn cut_off(&mut self, peer: Peer, error: &TransferError) {
        self.bar_attachments(Some(peer));
        if self.peers[peer].awaited > 0 {
            self.fail_posted(error, |source| source == Some(peer));
        }
    }

    pub(super) fn fail_posted(
        &mut self,
        error: &TransferError,
        has_source: impl Fn(Option<Peer>) -> bool,
    ) {
        let posted = self
            .requests
            .pending()
            .filter(|(_, slot)| slot.stage == Stage::Posted);
        let wanted = posted.filter(|(_, slot)| has_source(slot.wanted.source()));
        for index in Vec::from_iter(wanted.map(|(index, _)| index)) {
            self.unpost(index);
            self.requests.fail(index, error.clone());
        }
    }
}
