//! Messages that wait for their receive before they move.
//!
//! The sender sends an RTS. The receiver cuts the message into a stripe for each lane, reads the
//! stripes that it can, and asks for the others with a CTS each. When all have arrived it sends FIN.

#![allow(unsafe_code)]

use mca_core::link::{Access, Imported, Registered, Span};

use super::Engine;
use crate::config::Mode;
use crate::matcher::{Arrival, Body};
use crate::message::{CommId, Peer, Status};
use crate::requests::{Slot, Stage};
use crate::state::State;
use crate::state::peer::{Lane, PerLane};
use crate::state::transfer::{Owner, Rendezvous, Transfer, Verb, Work};
use crate::wire::{self, LaneKey, Stripe};

/// From this size on, both ends of a link that copies on the CPU take half. Below it, frames are
/// faster there than a system call at each end.
const SHARED_COPY: usize = 128 << 10;

impl Engine {
    /// The lanes that carry a peer's large messages without copying them through frames.
    fn zero_copy_lanes(&self, peer: Peer, len: usize) -> PerLane<usize> {
        let (state, settings) = (&self.state.peers[peer], &self.state.settings);
        let mut lanes = state.memory_lanes(settings.max_rndv_lanes);
        lanes.retain(|&mut lane| {
            let link = self.links[state.lanes[lane].link].abilities;
            match settings.rndv_mode {
                Mode::Auto => !link.copies_on_cpu || (!link.bulk && len >= SHARED_COPY),
                mode => mode != Mode::Frames,
            }
        });
        lanes
    }

    /// Registers part of a request's span on a lane, and makes the peer's key to it.
    fn export_rkey(
        &mut self,
        index: u32,
        lane: usize,
        span: Span,
        access: Access<'_>,
    ) -> Option<Vec<u8>> {
        let slot = &self.state.requests[index];
        let peer = slot.status.peer;
        let link = self.state.peers[peer].lanes[lane].link;
        let memory = self.links[link].link.remote_memory()?;
        // SAFETY: the span is valid until the request finishes, after `end_rendezvous`.
        let registered = unsafe { memory.register(span, access) }.ok()?;
        (self.state.rendezvous[slot.detail].registered).push((link, registered));
        let mut key = Vec::new();
        memory.export(registered, peer, &mut key).ok()?;
        (!key.is_empty() && key.len() < LaneKey::ROOM - 32).then_some(key)
    }

    fn import_rkey(&mut self, index: u32, by: LaneKey<'_>) -> Option<Imported> {
        let slot = &self.state.requests[index];
        let peer = slot.status.peer;
        let link = self.state.peers[peer].lanes[by.lane].link;
        let memory = self.links[link].link.remote_memory()?;
        let key = memory.import(peer, by.key).ok()?;
        (self.state.rendezvous[slot.detail].imported).push((link, key));
        Some(key)
    }

    /// Announces the send at the front of its peer's queue. False means no room or no credit.
    pub(super) fn announce(&mut self, index: u32) -> bool {
        let slot = &self.state.requests[index];
        let (
            Status {
                peer,
                comm,
                tag,
                len,
            },
            span,
        ) = (slot.status, slot.span);
        if self.state.peers[peer].announcements == 0 {
            return false;
        }
        if slot.detail == usize::MAX {
            self.state.begin_rendezvous(index, true);
            let mut body = wire::words(&[len as u64, comm.0.into()]);
            if len > 0 && self.state.settings.rndv_mode != Mode::Put {
                let lanes = self.zero_copy_lanes(peer, len);
                for (lane, ..) in self.state.peers[peer].stripe(&lanes, len) {
                    if let Some(key) = &self.export_rkey(index, lane, span, Access::Read) {
                        LaneKey { lane, key }.write(&mut body);
                    }
                }
            }
            let rendezvous = self.state.rendezvous_of(index);
            (rendezvous.body, rendezvous.missing) = (body, len);
        }
        let body = std::mem::take(&mut self.state.rendezvous_of(index).body);
        let head = wire::head(wire::RTS, self.state.requests.name(index), tag);
        if !self.transmit(self.state.peers[peer].link, peer, head, &body) {
            self.state.rendezvous_of(index).body = body;
            return false;
        }
        self.state.peers[peer].announcements -= 1;
        self.state.requests[index].stage = Stage::Sending;
        true
    }

    /// Sets a matched message moving.
    pub(super) fn fetch(&mut self, index: u32, their_name: u64, keys: &[u8]) {
        let Slot {
            matched, status, ..
        } = self.state.requests[index];
        if let Err(error) = self.state.usable(status.peer) {
            return self.state.finish_receive(index, Some(error));
        }
        self.state.fit(index, matched, status);
        self.state.requests[index].stage = Stage::Receiving;
        let rendezvous = self.state.begin_rendezvous(index, false);
        (rendezvous.their_name, rendezvous.pending) = (their_name, 1);
        let slot = &self.state.requests[index];
        let (peer, len) = (slot.status.peer, slot.status.len.min(slot.span.len()));
        let mut lanes = self.zero_copy_lanes(peer, len);
        let zero_copy = !lanes.is_empty();
        let state = &self.state.peers[peer];
        if !zero_copy {
            // Left to choose, a link may do better with frames on a lane kept for its remote memory.
            let settings = &self.state.settings;
            let carries =
                |lane: &Lane| lane.frames || lane.memory && settings.rndv_mode == Mode::Auto;
            lanes.extend((0..state.lanes.len()).filter(|&lane| carries(&state.lanes[lane])));
            lanes.truncate(settings.max_rndv_lanes);
        }
        if lanes.is_empty() {
            lanes.push(0);
        }
        let mut read = PerLane::from_elem(0, state.lanes.len());
        for (lane, offset, len) in state.stripe(&lanes, len) {
            let state = &mut self.state.peers[peer].lanes[lane];
            state.received += len as u64;
            let splits_copy = self.links[state.link].abilities.copies_on_cpu && len >= SHARED_COPY;
            let mode = self.state.settings.rndv_mode;
            let offered = LaneKey::read(keys).find(|key| zero_copy && key.lane == lane);
            let key = offered.and_then(|key| self.import_rkey(index, key));
            if let Some(key) = key {
                let splits_copy = splits_copy && mode == Mode::Auto;
                read[lane] = if splits_copy { len / 2 } else { len };
                self.queue_transfer(index, lane, offset, read[lane], Verb::Get(key));
            }
            if read[lane] < len {
                let by_put = zero_copy && (key.is_some() || mode == Mode::Put);
                self.ask(index, lane, offset + read[lane], len - read[lane], by_put);
            }
        }
        // A FIN with no body says that nothing was read.
        if read.iter().any(|&len| len > 0) {
            let read = read.into_iter().flat_map(|len| (len as u64).to_le_bytes());
            self.state.rendezvous_of(index).body = read.take(LaneKey::ROOM).collect();
        }
        self.state.piece_done(Owner::Message(index), 0);
    }

    fn ask(&mut self, index: u32, lane: usize, offset: usize, len: usize, by_put: bool) {
        let span = self.state.requests[index].span.part(offset, len);
        let key =
            (span.filter(|_| by_put)).and_then(|s| self.export_rkey(index, lane, s, Access::Write));
        let key = key.as_deref().unwrap_or_default();
        let by = LaneKey { lane, key };
        let name = self.state.requests.name(index);
        let rendezvous = self.state.rendezvous_of(index);
        rendezvous.missing += len;
        let head = wire::head(wire::CTS, rendezvous.their_name, name);
        let peer = self.state.requests[index].status.peer;
        (self.state).control(peer, head, Stripe { offset, len, by }.write());
    }

    /// Moves a stripe that the receiver asked for.
    pub(super) fn supply(&mut self, index: u32, stripe: Stripe<'_>) {
        let Stripe { offset, len, by } = stripe;
        let peer = self.state.requests[index].status.peer;
        self.state.peers[peer].lanes[by.lane].sent += len as u64;
        let key = (!by.key.is_empty()).then(|| self.import_rkey(index, by));
        let rendezvous = self.state.rendezvous_of(index);
        let verb = if let Some(key) = key.flatten() {
            rendezvous.wrote += len;
            Verb::Put(key)
        } else {
            Verb::Data(rendezvous.their_name)
        };
        self.queue_transfer(index, by.lane, offset, len, verb);
        self.state.piece_done(Owner::Message(index), 0);
    }

    fn queue_transfer(&mut self, index: u32, lane: usize, offset: usize, len: usize, verb: Verb) {
        let slot = &self.state.requests[index];
        if let (peer, Some(span)) = (slot.status.peer, slot.span.part(offset, len)) {
            self.state.rendezvous_of(index).pending += 1;
            let owner = Owner::Message(index);
            // A receiver's key covers only its stripe.
            let at = if matches!(verb, Verb::Put(_)) {
                0
            } else {
                offset as u64
            };
            let transfer = Transfer {
                owner,
                verb,
                span,
                at,
            };
            self.state.backlog(peer).lanes[lane]
                .transfers
                .push_back(transfer);
        }
    }

    /// Takes the next step for a message whose span nothing is using.
    pub(super) fn settle_message(&mut self, index: u32) {
        let slot = &self.state.requests[index];
        let (peer, stage) = (slot.status.peer, slot.stage);
        if !matches!(stage, Stage::Sending | Stage::Receiving) {
            return;
        }
        let rendezvous = self.state.rendezvous_of(index);
        let name = rendezvous.their_name;
        if rendezvous.pending > 0 {
            return;
        }
        if stage == Stage::Receiving && rendezvous.missing == 0 {
            let read = std::mem::take(&mut rendezvous.body);
            (self.state).control(peer, wire::head(wire::FIN, name, 0), read);
            self.end_rendezvous(index);
            // Its caller may make no more calls, unless it has a send to wait for.
            let them = &mut self.state.peers[peer];
            if them.sending + them.sends.len() > 0 {
                return self.state.finish_receive(index, None);
            }
            them.leaving.push(index);
            self.state.requests[index].stage = Stage::Acknowledging;
        } else if rendezvous.is_answered {
            self.end_rendezvous(index);
            self.state.requests.finish(index);
        } else if rendezvous.wrote > 0 {
            let wrote = std::mem::take(&mut rendezvous.wrote) as u64;
            (self.state).control(peer, wire::head(wire::PUT_DONE, name, wrote), Vec::new());
        }
    }

    /// Gives back a request's keys and registrations.
    pub(super) fn end_rendezvous(&mut self, index: u32) {
        let slot = &mut self.state.requests[index];
        let (peer, detail) = (
            slot.status.peer,
            std::mem::replace(&mut slot.detail, usize::MAX),
        );
        let Some(rendezvous) = self.state.rendezvous.try_remove(detail) else {
            return;
        };
        if let Some(them) = self.state.peers.get_mut(peer) {
            *them.rendezvous(rendezvous.is_send) -= 1;
            them.retracted -= usize::from(rendezvous.retraction.is_some());
        }
        for (link, key) in rendezvous.imported {
            self.release_rkey(link, peer, key);
        }
        for (link, registered) in rendezvous.registered {
            self.deregister(link, registered);
        }
    }

    pub(super) fn release_rkey(&mut self, link: usize, peer: Peer, key: Imported) {
        // A link forgets a removed peer's keys by itself.
        if self.state.peers.get(peer).is_some()
            && let Some(memory) = self.links[link].link.remote_memory()
        {
            memory.release(peer, key);
        }
    }

    pub(super) fn deregister(&mut self, link: usize, registered: Registered) {
        if let Some(memory) = self
            .links
            .get_mut(link)
            .and_then(|slot| slot.link.remote_memory())
        {
            memory.deregister(registered);
        }
    }
}

impl State {
    fn begin_rendezvous(&mut self, index: u32, is_send: bool) -> &mut Rendezvous {
        let slot = &mut self.requests[index];
        *self.peers[slot.status.peer].rendezvous(is_send) += 1;
        slot.detail = self.rendezvous.insert(Rendezvous {
            is_send,
            ..Rendezvous::default()
        });
        &mut self.rendezvous[slot.detail]
    }

    pub(super) fn rendezvous_of(&mut self, index: u32) -> &mut Rendezvous {
        &mut self.rendezvous[self.requests[index].detail]
    }

    pub(super) fn on_rts(
        &mut self,
        peer: Peer,
        name: u64,
        tag: u64,
        mut body: &[u8],
    ) -> Option<()> {
        let (len, comm) = (wire::take_len(&mut body)?, wire::take_word(&mut body)?);
        let comm = CommId(
            u32::try_from(comm)
                .ok()
                .filter(|_| body.len() <= LaneKey::ROOM)?,
        );
        let (status, them) = (
            Status {
                peer,
                comm,
                tag,
                len,
            },
            &mut self.peers[peer],
        );
        them.their_announcements = them.their_announcements.checked_sub(1)?;
        them.held_announcements += 1;
        if let Some(index) = self.take_posted(&status) {
            let serial = self.requests.next_serial();
            self.last_arrival = serial;
            self.give(index, serial, Arrival::new(status, Body::Rts(name), body));
        } else {
            self.unexpected.push(status, Body::Rts(name), body);
            if self.closing.is_some() {
                self.refuse_send(peer, name, wire::CLOSING, &[]);
            }
        }
        Some(())
    }

    /// Pairs a receive with a message that is still with its sender.
    pub(super) fn accept(
        &mut self,
        index: u32,
        serial: u64,
        status: Status,
        their_name: u64,
        keys: Vec<u8>,
    ) {
        let slot = &mut self.requests[index];
        (slot.stage, slot.status, slot.matched) = (Stage::Matched, status, serial);
        self.work.push_back(Work::Fetch {
            index,
            their_name,
            keys,
        });
    }

    pub(super) fn on_cts(&mut self, index: u32, their_name: u64, stripe: Stripe<'_>) -> Option<()> {
        let Stripe { offset, len, by } = stripe;
        let slot = &self.requests[index];
        slot.span.part(offset, len)?;
        let lanes = self.peers[slot.status.peer].lanes.len();
        let rendezvous = self.rendezvous_of(index);
        rendezvous.stripes += 1;
        if len == 0 || by.lane >= lanes || rendezvous.stripes > lanes {
            return None;
        }
        rendezvous.their_name = their_name & wire::NAME_MASK;
        self.expect(index, len)?;
        let (lane, key) = (by.lane, by.key.to_vec());
        self.work.push_back(Work::Supply {
            index,
            offset,
            len,
            lane,
            key,
        });
        Some(())
    }

    pub(super) fn on_fin(&mut self, index: u32, mut read: &[u8]) -> Option<()> {
        let status = self.requests[index].status;
        for lane in &mut self.peers[status.peer].lanes {
            lane.sent += wire::take_len(&mut read).unwrap_or(0).min(status.len) as u64;
        }
        self.rendezvous_of(index).is_answered = true;
        self.expect(index, 0)?;
        self.piece_done(Owner::Message(index), 0);
        Some(())
    }

    /// Takes `len` off what is missing, as one more pending piece.
    pub(super) fn expect(&mut self, index: u32, len: usize) -> Option<()> {
        let rendezvous = self.rendezvous_of(index);
        rendezvous.missing = rendezvous.missing.checked_sub(len)?;
        rendezvous.pending += 1;
        Some(())
    }

    pub(super) fn place_data(
        &mut self,
        peer: Peer,
        name: u64,
        offset: usize,
        len: usize,
    ) -> Option<Span> {
        let index = self.requests.named(name, peer, Stage::Receiving)?;
        let span = self.requests[index].span.part(offset, len)?;
        self.expect(index, len).map(|()| span)
    }

    pub(super) fn placed_data(&mut self, peer: Peer, name: u64) {
        if let Some(index) = self.requests.named(name, peer, Stage::Receiving) {
            self.piece_done(Owner::Message(index), 0);
        }
    }
}
