//! How an endpoint ends.

use super::{Engine, GRACE};
use crate::buffer::Buffer;
use crate::error::TransferError;
use crate::matcher::Body;
use crate::message::{Peer, Request};
use crate::requests::Stage;
use crate::state::waits::Closing;
use crate::wire;

const CLOSED: TransferError = TransferError::Ended {
    why: "it was closed",
};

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
        for slot in state.unexpected.all() {
            let arrival = state.unexpected.get(slot);
            if let Body::Rts(name) = arrival.body {
                state.refuse_send(arrival.status.peer, name, wire::CLOSING, &[]);
            }
        }
        let mut peers = Vec::new();
        for (peer, them) in state.peers.iter_mut() {
            them.is_clear = false;
            let has_sent = them.credit < state.settings.eager_window || !them.sends.is_empty();
            let has_moved = them.lanes.iter().any(|lane| lane.sent + lane.received > 0);
            if has_sent || has_moved || them.sending + them.receiving + them.operations > 0 {
                peers.push(peer);
            }
        }
        peers.sort_unstable();
        state.closing = Some(Closing {
            requests: Vec::new(),
            is_graceful,
            has_said_goodbye: false,
            peers,
            since: None,
        });
        self.next_tick = std::time::Duration::ZERO;
    }

    /// Returns whether it has ended.
    pub(super) fn advance_close(&mut self) -> bool {
        let Some(mut closing) = self.state.closing.take() else {
            return false;
        };
        let result = self.step_close(&mut closing);
        for &index in closing.requests.iter().filter(|_| result.is_some()) {
            match &result {
                Some(Err(error)) => self.state.requests.fail(index, error.clone()),
                _ => self.state.requests.finish(index),
            }
        }
        match result {
            Some(_) => self.end(CLOSED),
            None => self.state.closing = Some(closing),
        }
        result.is_some()
    }

    fn step_close(&mut self, closing: &mut Closing) -> Option<Result<(), TransferError>> {
        let now = self.state.now;
        let finishes_all = closing.is_graceful && !closing.has_said_goodbye;
        closing
            .peers
            .retain(|&peer| !self.is_done_with(peer, finishes_all));
        if closing.has_said_goodbye {
            // Only what came before the goodbye must arrive: without it, a peer just sees a loss.
            let is_late = now >= *closing.since.get_or_insert(now) + GRACE;
            return (closing.peers.is_empty() || is_late).then_some(Ok(()));
        }
        // The time may be stale, so the deadline starts from the next that is told.
        if std::mem::take(&mut self.state.has_moved)
            || self.next_tick.is_zero() && closing.since.is_none()
        {
            closing.since = None;
        } else {
            closing.since.get_or_insert(now);
        }
        let deadline = closing
            .since
            .map(|it| it.saturating_add(self.state.settings.close_timeout));
        let stuck = closing.peers.first().copied();
        if stuck.is_some() && deadline.is_none_or(|deadline| now <= deadline) {
            return None;
        }
        closing.peers = self.state.peers.numbers();
        closing
            .peers
            .retain(|&peer| self.state.peers[peer].has_talked);
        closing
            .peers
            .iter()
            .for_each(|&peer| self.say_goodbye(peer));
        self.flush();
        (closing.has_said_goodbye, closing.since) = (true, None);
        match stuck {
            Some(peer) => Some(Err(TransferError::CloseTimeout { peer })),
            None if closing.is_graceful => self.step_close(closing),
            None => Some(Ok(())),
        }
    }

    fn is_done_with(&mut self, peer: Peer, finishes_all: bool) -> bool {
        let Some(them) = self
            .state
            .peers
            .get_mut(peer)
            .filter(|them| them.is_alive())
        else {
            return true;
        };
        them.was_probed = true;
        them.sending == 0
            && (!finishes_all || them.receiving + them.operations == 0)
            && !them.has_backlog()
            && them
                .lanes
                .iter()
                .all(|lane| self.links[lane.link].link.settled(peer))
    }

    /// Whether its links are gone.
    pub fn has_ended(&self) -> bool {
        self.state.refusal.is_some() && self.state.closing.is_none()
    }

    /// Drops the links at once, after which nothing uses a lent slice. Requests end with `error`.
    pub fn end(&mut self, error: TransferError) {
        self.links.clear();
        let state = &mut self.state;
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
            self.end(TransferError::Forked);
            self.state.requests.fail_finished(&TransferError::Forked);
            self.state.departed = Default::default();
        }
    }
}
