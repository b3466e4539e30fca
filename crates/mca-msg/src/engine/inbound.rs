//! What links report. Everything here comes from a peer, so it is checked before it is used.

#![allow(unsafe_code)]

use mca_core::link::{Head, LOOPBACK, LinkError, Sink, Span};
use mca_sys::{SHORT_COPY, copy};

use crate::error::Cause;
use crate::message::Peer;
use crate::requests::Stage;
use crate::state::State;
use crate::state::transfer::{Owner, Work};
use crate::wire::{self, Stripe};

/// The sink for one poll of one link.
pub(super) struct Inbound<'a> {
    state: &'a mut State,
    /// Whether the link reported anything.
    pub(super) stirred: bool,
}

impl<'a> Inbound<'a> {
    #[inline(always)]
    pub(super) fn new(state: &'a mut State, link: usize) -> Self {
        state.polled_link = link;
        Self {
            state,
            stirred: false,
        }
    }

    /// As [`State::hears`], of a bulk frame or part of a frame.
    fn hears(&mut self, peer: Peer) -> bool {
        self.stirred = true;
        if !self.state.hears(peer) {
            return false;
        }
        let them = &mut self.state.peers[peer];
        if let Some(lane) = them.lane_on(self.state.polled_link) {
            them.lanes[lane].has_moved = true;
            them.bond.iter_mut().for_each(|bond| bond.hear(lane));
        }
        true
    }
}

// SAFETY: `place` lends part of a receive's or a get's span, and counts it as pending, so that the
// request does not finish before `placed`. A failed peer leaves its links before its requests end.
// `preview` lends a posted receive's, which only a call can end.
unsafe impl Sink for Inbound<'_> {
    #[inline]
    fn frame(&mut self, peer: Peer, head: Head, body: &[u8]) {
        self.feed(peer, head, body);
    }

    #[inline]
    fn feed(&mut self, peer: Peer, head: Head, body: &[u8]) -> bool {
        self.stirred = true;
        match body.len() <= SHORT_COPY && self.state.on_expected(peer, &[(head, body)]) == 1 {
            true => !(self.state.posted.is_empty() && self.state.may_pause),
            false => self.state.feed(peer, head[0], head[1], body),
        }
    }

    fn feed_many(&mut self, peer: Peer, frames: &[(Head, &[u8])]) -> usize {
        self.stirred = true;
        match self.state.may_pause {
            true => self.state.on_expected(peer, frames),
            false => 0,
        }
    }

    fn preview(&mut self, peer: Peer, head: Head, len: usize) -> Option<Span> {
        (head[0] as u8 == wire::EAGER)
            .then(|| self.state.expected_at(wire::message(peer, head, len)))?
    }

    fn previewed(&mut self, peer: Peer, head: Head, len: usize) {
        self.stirred = true;
        self.state.on_previewed(wire::message(peer, head, len));
    }

    fn early_frame(&mut self, sender: u64, head: Head, body: &[u8]) {
        self.stirred = true;
        if !self.state.by_id.contains_key(&sender) {
            (self.state.strangers).hold(sender, (self.state.polled_link, head, body.into()));
        }
    }

    fn place(&mut self, peer: Peer, head: Head, len: usize) -> Option<Span> {
        if !self.hears(peer) {
            return None;
        }
        // With several lanes, only a message's data may pass outside the stream.
        let is_allowed = head[0] as u8 == wire::DATA || self.state.peers[peer].bond.is_none();
        let place = is_allowed
            .then(|| self.state.place(peer, head, len))
            .flatten();
        if place.is_none() {
            let detail = "it sent data that was not asked for";
            self.state.fail_peer(peer, Cause::Protocol, &detail);
        }
        place
    }

    fn placed(&mut self, peer: Peer, head: Head, len: usize) {
        if self.hears(peer) {
            self.state.placed(peer, head, len);
        }
    }

    fn arriving(&mut self, peer: Peer) {
        self.stirred = true;
        if self.hears(peer) {
            (self.state.peers[peer].was_arriving, self.state.has_moved) = (true, true);
        }
    }

    fn done(&mut self, token: u64, value: u64) {
        self.stirred = true;
        let Some(flight) = self.state.flights.try_remove(token as usize) else {
            return self.state.loopback.land(token, value);
        };
        if self.state.hears(flight.peer) {
            self.state.peers[flight.peer].lanes[flight.lane].flights -= 1;
            self.state.land(flight, value);
        }
    }

    fn failed(&mut self, peer: Peer, error: LinkError) {
        self.stirred = true;
        match peer {
            LOOPBACK => self.state.on_loopback_failed(&error),
            _ => self.state.on_link_failed(peer, &error),
        }
    }
}

impl State {
    /// Notes a sign of life, and says whether the peer is to be listened to.
    #[inline(always)]
    fn hears(&mut self, peer: Peer) -> bool {
        let Some(them) = self.peers.get_mut(peer) else {
            return false;
        };
        them.was_heard = true;
        them.is_open || them.is_listening && self.meet(peer)
    }

    #[cold]
    fn meet(&mut self, peer: Peer) -> bool {
        !self.peers[peer].is_self && self.backlog(peer).is_open
    }

    #[inline(never)]
    fn feed(&mut self, peer: Peer, first: u64, word: u64, body: &[u8]) -> bool {
        let was_expecting = !self.posted.is_empty();
        self.on_frame(peer, first, word, body);
        !(was_expecting && self.posted.is_empty() && self.may_pause)
    }

    #[inline(always)]
    fn on_frame(&mut self, peer: Peer, first: u64, word: u64, body: &[u8]) {
        let kind = first as u8;
        let status = wire::message(peer, [first, word], body.len());
        let is_long = body.len() > SHORT_COPY;
        if is_long && self.on_expected(peer, &[([first, word], body)]) == 1 || !self.hears(peer) {
            return;
        }
        let (them, head) = (&mut self.peers[peer], [first, word]);
        let is_due = match them.bond {
            Some(_) => self.admit(peer, head, body),
            None if kind == wire::EAGER => {
                them.eager.bytes_received += body.len() as u64;
                them.eager.messages_received += 1;
                Some(true)
            }
            None => Some(true),
        };
        let is_allowed = match is_due {
            Some(true) if kind == wire::EAGER => return self.on_eager(status, body),
            Some(true) => self.handle_control(peer, head, body).is_some(),
            is_due => is_due.is_some(),
        };
        if !is_allowed {
            let detail = format!("it sent a bad frame of kind {kind}");
            self.fail_peer(peer, Cause::Protocol, &detail);
        }
    }

    /// `None` if the frame is not allowed.
    #[inline(never)]
    fn handle_control(&mut self, peer: Peer, head: Head, body: &[u8]) -> Option<()> {
        let (kind, name, word) = wire::split(head);
        match kind {
            wire::RTS => self.on_rts(peer, name, word, body)?,
            wire::CTS => {
                let index = self.requests.named(name, peer, Stage::Sending)?;
                self.on_cts(index, word, Stripe::read(body)?)?;
            }
            wire::DATA => self.take_data(peer, name, word.try_into().ok()?, body)?,
            wire::GOT => {
                let (owner, into) =
                    self.place_got(peer, name, word.try_into().ok()?, body.len())?;
                self.store(peer, owner, body, into);
                self.placed_got(peer, name);
            }
            wire::PUT_DONE => {
                let (offset, len) = (word.try_into().ok()?, wire::take_len(&mut &*body)?);
                self.on_put_done(peer, name, offset, len)?;
            }
            wire::FIN => self.on_fin(self.requests.named(name, peer, Stage::Sending)?, body)?,
            wire::RETRACT => self.on_retract(peer, name),
            wire::REFUSED => self.on_refused(peer, name, word, body)?,
            wire::CREDIT => {
                let them = &mut self.peers[peer];
                let add = |have: usize, more: u64, most: usize| {
                    let sum = have.checked_add(usize::try_from(more).ok()?)?;
                    (sum <= most).then_some(sum)
                };
                them.credit = add(them.credit, word, self.settings.eager_window)?;
                them.announcements = add(them.announcements, name, self.settings.max_announced)?;
                self.has_moved = true;
            }
            wire::PING => self.on_ping(peer, name, word),
            wire::STALL => self.on_stall(peer, name, word, body)?,
            wire::WATCH => {
                let link = self.polled_link;
                if let Some(watch) = self.backlog(peer).watch_on(link) {
                    watch.restore();
                    // If it has died since, this connection will end too.
                    self.clear_suspicion(peer);
                }
            }
            wire::UNMAP => self.on_unmap(peer, name)?,
            wire::UNMAPPED => self.on_unmapped(peer, Some(name)),
            wire::BYE => self.begin_leaving(peer, Cause::Closed, &"it said goodbye", false),
            wire::ATTACH | wire::ATTACHED | wire::REVOKE | wire::DETACH | wire::LANE => {
                let body = body.get(..body.len().min(wire::LaneKey::ROOM))?.to_vec();
                self.work.push_back(Work::Frame { peer, head, body });
            }
            _ => self.on_emulated(peer, head, body)?,
        }
        Some(())
    }

    /// Where the body of a frame of data goes.
    fn place(&mut self, peer: Peer, head: Head, len: usize) -> Option<Span> {
        let (kind, name, offset) = wire::split(head);
        let offset = usize::try_from(offset).ok()?;
        let (owner, into) = match kind {
            wire::DATA => self.place_data(peer, name, offset, len)?,
            wire::GOT => self.place_got(peer, name, offset, len)?,
            _ => return None,
        };
        Some(match self.gpu_of(owner) {
            Some(gpu) => self.stage_bulk((peer, head), owner, &gpu, into),
            None => into,
        })
    }

    /// Copies the body of a frame to `into`, which is as long, and part of the span of `owner`.
    #[inline(always)]
    pub(super) fn store(&mut self, peer: Peer, owner: Owner, body: &[u8], into: Span) {
        match self.gpu_of(owner) {
            Some(gpu) => self.land_frame(peer, owner, &gpu, body, into),
            // SAFETY: a receive's or a get's span is writable until it has finished.
            None => unsafe { copy(body.as_ptr(), into.start(), body.len()) },
        }
    }

    fn placed(&mut self, peer: Peer, head: Head, len: usize) {
        self.land_bulk(peer, head);
        match wire::split(head) {
            (wire::GOT, ticket, _) => self.placed_got(peer, ticket),
            (_, name, offset) => self.placed_data(peer, name, offset as usize, len),
        }
    }

    /// Acts on what a new peer sent before it was added.
    pub(super) fn hear_stranger(&mut self, id: u64, peer: Peer) {
        let Some(frames) = self.strangers.take(id) else {
            let detail = "more came from endpoints that were not yet added than can be held; \
                          add peers sooner, or raise transport_eager_window";
            return self.fail_peer(peer, Cause::Lost, &detail);
        };
        for (link, head, body) in frames {
            Inbound::new(self, link).frame(peer, head, &body);
        }
    }
}
