//! How an endpoint ends.

use std::time::Duration;

use super::{Engine, GRACE};
use crate::buffer::Buffer;
use crate::error::{Cause, TransferError};
use crate::matcher::Arrival;
use crate::message::{Peer, Request};
use crate::requests::Stage;
use crate::state::peer::PeerState;
use crate::state::waits::{Closing, Phase};
use crate::wire;

const CLOSED: TransferError = TransferError::Ended {
    why: "it was closed",
};

/// Time enough for a goodbye to leave a dead lane for another.
const DETOUR: Duration = Duration::from_secs(4);

impl Engine {
    /// Starts to close: sends leave, peers are told, and the links are dropped. A graceful close
    /// also waits for receives, puts and gets that are under way, and for its goodbyes to arrive.
    pub fn close(&mut self, is_graceful: bool) -> Request {
        if self.state.closing.is_none() {
            if let Err(error) = self.state.open() {
                return self.state.requests.insert_failed(Buffer::default(), error);
            }
            self.begin_close(is_graceful);
        }
        let request = self.state.requests.insert_bare(Stage::Ending, 0);
        (self.state.closing.iter_mut()).for_each(|closing| closing.requests.push(request.index));
        request
    }

    fn begin_close(&mut self, is_graceful: bool) {
        let state = &mut self.state;
        (state.refusal, state.has_detours, state.has_chores) = (Some(CLOSED), true, true);
        state.fail_posted(&CLOSED, |_| true);
        state.bar_attachments(None);
        // Two that close must not wait for each other to receive.
        let unexpected = state
            .unexpected
            .all()
            .into_iter()
            .map(|slot| state.unexpected.get(slot));
        let held = unexpected
            .chain(state.aside.returned.values())
            .chain(state.aside.claimed.values());
        for (peer, name) in Vec::from_iter(held.filter_map(Arrival::rts)) {
            state.refuse_send(peer, name, wire::CLOSING, &[]);
        }
        let mut peers = Vec::new();
        for (peer, them) in state.peers.iter_mut() {
            them.is_clear = false;
            let has_sent = them.credit < state.settings.eager_window || !them.sends.is_empty();
            let has_moved = match &them.bond {
                Some(bond) => !bond.replay.is_empty() && them.volume() > 0,
                None => (them.lanes.iter())
                    .any(|it| it.counts.bytes_sent + it.counts.bytes_received > 0),
            };
            if has_sent || has_moved || them.sending + them.receiving + them.operations > 0 {
                peers.push(peer);
            }
        }
        peers.sort_unstable();
        state.closing = Some(Closing {
            requests: Vec::new(),
            is_graceful,
            phase: Phase::Finishing,
            stuck: None,
            peers,
            since: None,
        });
        self.next_tick = Duration::ZERO;
    }

    /// Takes a close as far as it can go. Returns whether it has moved on.
    pub(super) fn advance_close(&mut self) -> bool {
        // Links start waits of their own here, so they must have been told the time.
        let Some(mut closing) = self.state.closing.take_if(|_| !self.next_tick.is_zero()) else {
            return false;
        };
        let before = closing.phase;
        while self.is_phase_over(&mut closing) {
            closing.since = None;
            closing.phase = match closing.phase {
                Phase::Finishing => self.begin_goodbyes(&mut closing),
                Phase::Goodbye => self.begin_draining(),
                Phase::Draining => {
                    let requests = &mut self.state.requests;
                    for index in closing.requests {
                        match closing.stuck {
                            Some(peer) => {
                                requests.fail(index, TransferError::CloseTimeout { peer })
                            }
                            None => requests.finish(index),
                        }
                    }
                    self.end(CLOSED);
                    return true;
                }
            };
        }
        self.state.closing.insert(closing).phase != before
    }

    fn is_phase_over(&mut self, closing: &mut Closing) -> bool {
        let (phase, is_graceful) = (closing.phase, closing.is_graceful);
        closing
            .peers
            .retain(|&peer| !self.is_done_with(peer, phase, is_graceful));
        let mut may_detour =
            |peer| self.state.peers[peer].bond.is_some() && !self.has_delivered(peer);
        let (is_done, patience) = match closing.phase {
            Phase::Goodbye if closing.peers.iter().any(|&peer| may_detour(peer)) => (false, DETOUR),
            Phase::Finishing => {
                let is_copying = is_graceful && !self.state.gpus.copies.is_empty();
                (
                    closing.peers.is_empty() && !is_copying,
                    self.state.settings.close_timeout,
                )
            }
            // Only what came before the goodbye must arrive: without it, a peer just sees a loss.
            Phase::Goodbye => (closing.peers.is_empty(), GRACE),
            // A link that is dropped before then waits by itself.
            Phase::Draining => (self.state.peers.is_empty(), GRACE),
        };
        let now = self.state.now;
        if std::mem::take(&mut self.state.has_moved) && closing.phase == Phase::Finishing {
            closing.since = None;
        }
        is_done || closing.since.is_some_and(|since| now - since > patience)
    }

    fn begin_goodbyes(&mut self, closing: &mut Closing) -> Phase {
        closing.stuck = closing.peers.first().copied();
        self.recall_gpu_memory();
        let peers = self.state.peers.numbers();
        peers.iter().for_each(|&peer| self.say_goodbye(peer));
        self.flush();
        let window = self.state.settings.eager_window;
        closing.peers = peers;
        closing.peers.retain(|&peer| {
            let them = &self.state.peers[peer];
            let is_awaited = needs_receipt(them, window) || self.state.is_mapped_by(peer);
            closing.stuck.is_none() && (closing.is_graceful && them.has_talked || is_awaited)
        });
        Phase::Goodbye
    }

    fn begin_draining(&mut self) -> Phase {
        for peer in self.state.peers.numbers() {
            self.state
                .fail_peer(peer, Cause::Removed, &"as this endpoint closed");
            self.state.report(peer);
        }
        self.reap_failed_peers();
        Phase::Draining
    }

    fn is_done_with(&mut self, peer: Peer, phase: Phase, is_graceful: bool) -> bool {
        // Until the goodbye, a hang-up may be a reset.
        let is_there =
            |it: &&mut PeerState| it.is_alive() || it.is_suspect() && phase == Phase::Finishing;
        let Some(them) = self.state.peers.get_mut(peer).filter(is_there) else {
            return true;
        };
        them.was_probed = true;
        let needs_receipt = needs_receipt(them, self.state.settings.eager_window);
        // The receipt is a hang-up too, so the question of this one must be settled first.
        let may_live = them.is_suspect() && them.watch.as_ref().is_some_and(|it| !it.is_down);
        let is_waiting = match phase {
            Phase::Finishing if needs_receipt && may_live => true,
            Phase::Finishing => is_graceful && them.receiving + them.operations > 0,
            _ => needs_receipt,
        };
        !is_waiting
            && them.sending == them.retracted
            && !them.has_backlog()
            && self.has_delivered(peer)
            && (phase == Phase::Finishing || !self.state.is_mapped_by(peer))
    }

    /// Whether dropping the links now would lose nothing sent to `peer`.
    fn has_delivered(&mut self, peer: Peer) -> bool {
        let (now, them) = (self.state.now, &mut self.state.peers[peer]);
        let slot = self.links.get_mut(them.link).filter(|_| !them.is_self);
        let (Some(slot), bond) = (slot, them.bond.as_deref_mut()) else {
            return true;
        };
        // Data outside the stream has been answered by a FIN.
        let Some(bond) = bond.filter(|bond| !bond.replay.is_empty()) else {
            return them.bond.is_some() || slot.link.settled(peer);
        };
        if bond.replay.is_behind() {
            return false;
        } else if slot.abilities.reports_death {
            return slot.link.settled(peer);
        }
        // A library's word is less sure than a kernel's, and does only for a peer that is not polling.
        let is_away = (bond.round).is_some_and(|it| !it.is_answered && now >= it.began + GRACE);
        let is_delivered = slot.link.settled(peer) && is_away;
        bond.probe(them.lead);
        self.pump_probes(peer);
        is_delivered
    }

    /// Whether its links are gone.
    pub fn has_ended(&self) -> bool {
        self.state.refusal.is_some() && self.state.closing.is_none()
    }

    /// Drops the links at once, after which nothing uses a lent slice. Requests end with `error`.
    pub fn end(&mut self, error: TransferError) {
        self.links.clear();
        self.show_for_the_last_time();
        let state = &mut self.state;
        state.end_on_gpus();
        (state.refusal, state.has_detours, state.has_chores) = (Some(error.clone()), true, false);
        (state.peers, state.posted, state.unexpected, state.aside) = Default::default();
        (
            state.rendezvous,
            state.operations,
            state.flights,
            state.work,
        ) = Default::default();
        (state.busy, state.dying, state.flushes, state.counters) = Default::default();
        (state.closing, state.blocked, state.wildcards, state.others) = Default::default();
        (state.regions.attachments, state.regions.attached) = Default::default();
        (state.cutting, state.has_questions, state.loopback) = Default::default();
        for region in Vec::from_iter(state.regions.exposed.keys().copied()) {
            self.drop_region(region);
        }
        let requests = &mut self.state.requests;
        for index in Vec::from_iter(requests.pending().map(|(index, _)| index)) {
            requests.fail(index, error.clone());
        }
        self.has_news = true;
    }

    /// Ends a copy that a forked child has inherited, without touching what its parent still uses.
    #[cold]
    pub fn disown(&mut self) {
        if self.state.refusal != Some(TransferError::Forked) {
            std::mem::forget(std::mem::take(&mut self.links));
            self.observing = None;
            self.end(TransferError::Forked);
            self.state.requests.fail_finished(&TransferError::Forked);
            self.state.departed = Default::default();
        }
    }
}

/// A library may drop what it has taken in when a connection ends. Its peer closes the watch once it
/// has read the goodbye, and so all that came before.
fn needs_receipt(them: &PeerState, window: usize) -> bool {
    them.watch.is_some() && them.credit < window
}
