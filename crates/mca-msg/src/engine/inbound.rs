//! What links report. Everything here comes from a peer, so it is checked before it is used.

#![allow(unsafe_code)]

use mca_core::link::{Head, LinkError, Sink, Span};

use super::pump::Work;
use super::{State, copy};
use crate::requests::Stage;
use crate::wire::{self, Stripe};
use crate::{Cause, Peer};

/// How many peers' worth of credit is held for endpoints that have not been added yet.
const STRANGER_WINDOWS: usize = 16;
const MAX_STRANGERS: usize = 1 << 16;
const STRANGER_FRAME_OVERHEAD: usize = 64;

/// The longest message that is copied without a call.
const SHORT: usize = 16;

/// The sink for one poll of one link.
pub(super) struct Inbound<'a> {
    pub(super) state: &'a mut State,
    pub(super) link: usize,
    /// Whether the link reported anything.
    pub(super) stirred: bool,
}

impl Inbound<'_> {
    #[inline(always)]
    fn hears(&mut self, peer: Peer) -> bool {
        self.stirred = true;
        let state = self.state.peers.get_mut(peer as usize);
        state.is_some_and(|state| {
            (state.heard, state.talked) = (true, true);
            state.listening
        })
    }
}

// SAFETY: `place` lends part of a receive's span, and counts it in `pending`, so that the receive
// is not finished before `placed`; a failed peer is removed from its links before its receives end.
unsafe impl Sink for Inbound<'_> {
    #[inline]
    fn frame(&mut self, peer: Peer, head: Head, body: &[u8]) {
        if !self.hears(peer) {
            return;
        }
        let is_short = head[0] == u64::from(wire::EAGER) && body.len() <= SHORT;
        if !(is_short && self.state.on_short(peer, head[1], body)) {
            self.state.on_frame(peer, head[0], head[1], body);
        }
    }

    fn early_frame(&mut self, sender: u64, head: Head, body: &[u8]) {
        self.stirred = true;
        let state = &mut *self.state;
        let is_new = !state.strangers.contains_key(&sender);
        if state.by_id.contains_key(&sender) || (is_new && state.strangers.len() == MAX_STRANGERS) {
            return;
        }
        let stranger = state.strangers.entry(sender).or_default();
        let total = state.stranger_bytes + body.len() + STRANGER_FRAME_OVERHEAD;
        stranger.overflowed |= total > state.settings.eager_window.max(1 << 20) * STRANGER_WINDOWS;
        if !stranger.overflowed {
            state.stranger_bytes = total;
            stranger.frames.push((self.link, head, body.to_vec()));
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

    fn done(&mut self, token: u64, value: u64) {
        self.stirred = true;
        if let Some(flight) = self.state.flights.try_remove(token as usize) {
            self.state.peers[flight.peer as usize].heard = true;
            self.state.piece_done(flight.owner, value);
        }
    }

    fn failed(&mut self, peer: Peer, error: LinkError) {
        self.stirred = true;
        let Some(state) = self.state.peers.get(peer as usize) else {
            return;
        };
        let detail = format!("{}: {error}", self.state.link_names[self.link]);
        if state.link == self.link {
            self.state.fail_peer(peer, Cause::Lost, &detail);
        } else {
            // Its last frames, and perhaps its goodbye, may still be on the first lane.
            self.state.begin_drain(peer, Cause::Lost, &detail);
        }
    }
}

impl State {
    #[inline(never)]
    fn on_frame(&mut self, peer: Peer, first: u64, word: u64, body: &[u8]) {
        let head = [first, word];
        if first == u64::from(wire::EAGER) {
            self.peers[peer as usize].eager_received += body.len() as u64;
            self.on_eager(peer, word, body);
        } else if self.handle_control(peer, head, body).is_none() {
            let detail = format!("it sent a bad frame of kind {}", wire::split(head).0);
            self.fail_peer(peer, Cause::Protocol, &detail);
        }
    }

    /// `None` if the frame is not allowed.
    fn handle_control(&mut self, peer: Peer, head: Head, body: &[u8]) -> Option<()> {
        let (kind, name, word) = wire::split(head);
        match kind {
            wire::RTS => self.on_rts(peer, name, word, body)?,
            wire::CTS => {
                let index = self.requests.named(name, peer, Stage::Sending)?;
                self.on_cts(index, word, Stripe::read(body)?)?;
            }
            wire::DATA => {
                let into = self.place(peer, head, body.len())?;
                // SAFETY: `place` gives `body.len()` writable bytes of a receive.
                unsafe { copy(body.as_ptr(), into.start(), body.len()) };
                self.placed(peer, head);
            }
            wire::PUT_DONE => {
                let index = self.requests.named(name, peer, Stage::Receiving)?;
                self.expect(index, usize::try_from(word).ok()?)?;
                self.placed(peer, head);
            }
            wire::FIN => {
                let index = self.requests.named(name, peer, Stage::Sending)?;
                self.on_fin(index, body)?;
            }
            wire::CREDIT => {
                let state = self.peers.get_mut(peer as usize)?;
                let add = |have: usize, more: u64, most: usize| {
                    let sum = have.checked_add(usize::try_from(more).ok()?)?;
                    (sum <= most).then_some(sum)
                };
                state.credit = add(state.credit, word, self.settings.eager_window)?;
                state.announcements = add(state.announcements, name, self.settings.max_announced)?;
            }
            // Any frame that is already on its way is answer enough.
            wire::PING if self.peers[peer as usize].controls.is_empty() => self.send_credit(peer),
            wire::PING => {}
            wire::BYE => self.begin_drain(peer, Cause::Closed, &"it said goodbye"),
            wire::ATTACH | wire::ATTACHED | wire::REVOKE | wire::DETACH => {
                let body = body.get(..body.len().min(wire::LaneKey::ROOM))?.to_vec();
                self.work.push_back(Work::Region { peer, head, body });
            }
            _ => self.on_emulated(peer, head, body)?,
        }
        Some(())
    }

    /// Acts on what a new peer sent before it was added.
    pub(super) fn hear_stranger(&mut self, id: u64, peer: Peer) {
        let stranger = self.strangers.remove(&id).unwrap_or_default();
        for (link, head, body) in stranger.frames {
            self.stranger_bytes -= body.len() + STRANGER_FRAME_OVERHEAD;
            let mut inbound = Inbound {
                state: self,
                link,
                stirred: false,
            };
            inbound.frame(peer, head, &body);
        }
        if stranger.overflowed {
            let detail = "more came from endpoints that were not yet added than can be held; \
                          add peers sooner, or raise transport_eager_window";
            self.fail_peer(peer, Cause::Lost, &detail);
        }
    }
}
