//! The peers that have left, and the events that the caller has yet to hear. Only the latest of
//! each are kept.

use std::collections::{BTreeMap, VecDeque};

use crate::completion::Event;
use crate::error::{Cause, TransferError};
use crate::message::{Peer, Place};
use crate::traffic::LaneTraffic;

/// How many are kept, beyond the most peers that there have been at once.
const KEPT: usize = 1024;

pub(crate) struct Departure {
    pub(crate) place: Place,
    pub(crate) error: TransferError,
    /// Whether a message of its may be missing.
    pub(crate) is_loss: bool,
    pub(crate) traffic: Vec<LaneTraffic>,
    pub(crate) has_talked: bool,
    /// Whether puts, gets or atomics to it were unfinished.
    pub(crate) lost_operations: bool,
}

#[derive(Default)]
pub(crate) struct Departed {
    /// A hash table would double at a random time, once removals had filled it with tombstones.
    by_peer: BTreeMap<Peer, Departure>,
    order: VecDeque<Peer>,
    /// Those of which the caller has not heard, and the losses among them.
    unreported: VecDeque<Peer>,
    losses: VecDeque<Peer>,
    pub(crate) events: VecDeque<Event>,
    /// How many events there have been.
    pub(crate) serial: u64,
    most_peers: usize,
}

impl Departed {
    pub(crate) fn note_join(&mut self, peer: Peer, peers: usize) {
        self.most_peers = self.most_peers.max(peers);
        self.note(Event::Joined(peer));
    }

    fn note(&mut self, event: Event) {
        if self.events.len() >= 2 * (KEPT + self.most_peers) {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.serial += 1;
    }

    /// Returns the id of the peer that is forgotten to make room.
    pub(crate) fn insert(
        &mut self,
        peer: Peer,
        departure: Departure,
        is_known: bool,
    ) -> Option<u64> {
        self.note(Event::Left(peer, departure.error.clone()));
        if !is_known {
            self.unreported.push_back(peer);
            if departure.is_loss {
                self.losses.push_back(peer);
            }
        }
        self.by_peer.insert(peer, departure);
        self.order.push_back(peer);
        let is_full = self.order.len() > KEPT + self.most_peers;
        let oldest = self.order.pop_front_if(|_| is_full)?;
        for queue in [&mut self.unreported, &mut self.losses] {
            queue.pop_front_if(|peer| *peer == oldest);
        }
        Some(self.by_peer.remove(&oldest)?.place.id)
    }

    pub(crate) fn get(&self, peer: Peer) -> Option<&Departure> {
        self.by_peer.get(&peer)
    }

    pub(crate) fn error(&self, peer: Peer) -> TransferError {
        let detail = "it left so many peers ago that the cause is no longer kept";
        let forgotten = || TransferError::peer_failed(peer, Cause::Removed, detail);
        (self.get(peer)).map_or_else(forgotten, |departure| departure.error.clone())
    }

    pub(crate) fn that_talked(&self) -> impl Iterator<Item = Peer> {
        (self.by_peer.iter()).filter_map(|(&peer, it)| it.has_talked.then_some(peer))
    }

    pub(crate) fn latest(&self) -> Option<Peer> {
        self.order.back().copied()
    }

    pub(crate) fn oldest_unreported(&self) -> Option<Peer> {
        self.unreported.front().copied()
    }

    pub(crate) fn oldest_unreported_loss(&self) -> Option<Peer> {
        self.losses.front().copied()
    }

    pub(crate) fn report(&mut self, peer: Peer) {
        for queue in [&mut self.unreported, &mut self.losses] {
            if let Some(at) = queue.iter().position(|&other| other == peer) {
                queue.remove(at);
            }
        }
    }
}
