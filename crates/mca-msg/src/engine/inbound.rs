//! What links report. Everything here comes from a peer, so it is checked before it is used.

#![allow(unsafe_code)]

use mca_core::link::{Head, LinkError, Sink, Span};
use mca_sys::copy;

use crate::error::Cause;
use crate::message::{CommId, Peer, Status};
use crate::requests::Stage;
use crate::state::State;
use crate::state::transfer::Work;
use crate::wire::{self, Stripe};

/// The longest message that is copied without a call.
const SHORT: usize = 16;

/// The sink for one poll of one link.
pub(super) struct Inbound<'a> {
    state: &'a mut State,
    link: usize,
    /// Whether the link reported anything.
    pub(super) stirred: bool,
}

impl<'a> Inbound<'a> {
    #[inline(always)]
    pub(super) fn new(state: &'a mut State, link: usize) -> Self {
        Self {
            state,
            link,
            stirred: false,
        }
    }

    fn hears(&mut self, peer: Peer) -> bool {
        self.stirred = true;
        self.state.hears(peer)
    }
}

// SAFETY: `place` lends part of a receive's or a get's span, and counts it as pending, so that the
// request does not finish before `placed`. A failed peer leaves its links before its requests end.
unsafe impl Sink for Inbound<'_> {
    #[inline]
    fn frame(&mut self, peer: Peer, head: Head, body: &[u8]) {
        self.stirred = true;
        let status = || Status {
            comm: CommId((head[0] >> 8) as u32),
            ..Status::new(peer, head[1], body.len())
        };
        let is_short = head[0] as u8 == wire::EAGER && body.len() <= SHORT;
        if !(is_short && self.state.on_expected(status(), body)) {
            self.state.on_frame(peer, head[0], head[1], body);
        }
    }

    fn early_frame(&mut self, sender: u64, head: Head, body: &[u8]) {
        self.stirred = true;
        if !self.state.by_id.contains_key(&sender) {
            (self.state.strangers).hold(sender, (self.link, head, body.into()));
        }
    }

    fn place(&mut self, peer: Peer, head: Head, len: usize) -> Option<Span> {
        if !self.hears(peer) {
            return None;
        }
        let place = self.state.place(peer, head, len);
        if place.is_none() {
            let detail = "it sent data that was not asked for";
            self.state.fail_peer(peer, Cause::Protocol, &detail);
        }
        place
    }

    fn placed(&mut self, peer: Peer, head: Head, _len: usize) {
        if self.hears(peer) {
            self.state.placed(peer, head);
        }
    }

    fn arriving(&mut self, peer: Peer) {
        if self.hears(peer) {
            (self.state.peers[peer].was_arriving, self.state.has_moved) = (true, true);
        }
    }

    fn done(&mut self, token: u64, value: u64) {
        self.stirred = true;
        if let Some(flight) = self.state.flights.try_remove(token as usize)
            && self.hears(flight.peer)
        {
            self.state.piece_done(flight.owner, value);
        }
    }

    fn failed(&mut self, peer: Peer, error: LinkError) {
        self.stirred = true;
        let Some(them) = self.state.peers.get(peer) else {
            return;
        };
        let detail = format!("{}: {error}", self.state.link_names[self.link]);
        if them.link == self.link {
            self.state.fail_peer(peer, Cause::Lost, &detail);
        } else if them.watch_only() == Some(self.link) {
            self.state
                .on_watch_failed(peer, &detail, error.is_hang_up());
        } else {
            // Its last frames, and perhaps its goodbye, may still be on the first lane.
            self.state.begin_leaving(peer, Cause::Lost, &detail, false);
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
    fn on_frame(&mut self, peer: Peer, first: u64, word: u64, body: &[u8]) {
        let (kind, name, _) = wire::split([first, word]);
        if kind == wire::EAGER {
            let status = Status {
                comm: CommId(name as u32),
                ..Status::new(peer, word, body.len())
            };
            if !self.on_expected(status, body) && self.hears(peer) {
                self.peers[peer].eager_received += body.len() as u64;
                self.on_eager(status, body);
            }
        } else if self.hears(peer) && self.handle_control(peer, [first, word], body).is_none() {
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
            wire::DATA | wire::GOT => {
                let into = self.place(peer, head, body.len())?;
                // SAFETY: `place` gives `body.len()` writable bytes of a receive or a get.
                unsafe { copy(body.as_ptr(), into.start(), body.len()) };
                self.placed(peer, head);
            }
            wire::PUT_DONE => {
                let index = self.requests.named(name, peer, Stage::Receiving)?;
                self.expect(index, usize::try_from(word).ok()?)?;
                self.placed(peer, head);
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
            wire::WATCH => {}
            wire::BYE => self.begin_leaving(peer, Cause::Closed, &"it said goodbye", false),
            wire::ATTACH | wire::ATTACHED | wire::REVOKE | wire::DETACH => {
                let body = body.get(..body.len().min(wire::LaneKey::ROOM))?.to_vec();
                self.work.push_back(Work::Region { peer, head, body });
            }
            _ => self.on_emulated(peer, head, body)?,
        }
        Some(())
    }

    /// Where the body of a frame of data goes.
    fn place(&mut self, peer: Peer, head: Head, len: usize) -> Option<Span> {
        let (kind, name, offset) = wire::split(head);
        let offset = usize::try_from(offset).ok()?;
        match kind {
            wire::DATA => self.place_data(peer, name, offset, len),
            wire::GOT => self.place_got(peer, name, offset, len),
            _ => None,
        }
    }

    fn placed(&mut self, peer: Peer, head: Head) {
        match wire::split(head) {
            (wire::GOT, ticket, _) => self.placed_got(peer, ticket),
            (_, name, _) => self.placed_data(peer, name),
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
