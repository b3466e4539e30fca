//! Messages that wait for their receive before they move.
//!
//! The sender announces one. The receiver cuts it into a share for each lane, reads the shares that
//! it can, and asks the sender to put or send the others. When all have arrived it says so.

#![allow(unsafe_code)]

use mca_core::link::{Access, Head, Imported, Registered, Span};

use super::peer::Lane;
use super::pump::{Owner, Transfer, Verb, Work};
use super::receive::matched;
use super::{Engine, Mode, State};
use crate::requests::{ACKNOWLEDGED, Stage};
use crate::wire::{self, LaneKey, Stripe};
use crate::{Peer, Status};

/// From this size on, both ends of a link that copies on the CPU take half. Below it, frames are
/// faster there than a system call at each end.
const SHARED_COPY: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Rendezvous {
    /// The other end's name for its request.
    their_name: u64,
    /// Work, jobs and link operations that still use the span.
    pub(super) pending: usize,
    /// Receiver: bytes asked for that have not come. Sender: bytes not yet asked for.
    missing: usize,
    /// Sender: bytes put and not yet reported.
    wrote: usize,
    /// Sender: how many shares have been asked for; at most one for each lane.
    shares: usize,
    /// Sender: the announcement, until it is sent. Receiver: the bytes that it read by each lane.
    body: Vec<u8>,
    registered: Vec<(usize, Registered)>,
    imported: Vec<(usize, Imported)>,
}

impl Engine {
    /// The lanes that carry a peer's large messages without copying them through frames.
    fn zero_copy_lanes(&self, peer: Peer, len: usize) -> Vec<usize> {
        let (state, settings) = (&self.state.peers[peer as usize], &self.state.settings);
        let mut lanes = state.memory_lanes(settings.max_rndv_lanes);
        lanes.retain(|&lane| {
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
        let link = self.state.peers[peer as usize].lanes[lane].link;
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
        let link = self.state.peers[peer as usize].lanes[by.lane].link;
        let memory = self.links[link].link.remote_memory()?;
        let key = memory.import(peer, by.key).ok()?;
        (self.state.rendezvous[slot.detail].imported).push((link, key));
        Some(key)
    }

    /// Announces the send at the front of its peer's queue. False means no room or no credit.
    pub(super) fn announce(&mut self, index: u32) -> bool {
        let slot = &self.state.requests[index];
        let (Status { peer, tag, len }, span) = (slot.status, slot.span);
        if self.state.peers[peer as usize].announcements == 0 {
            return false;
        }
        if slot.detail == usize::MAX {
            let detail = self.state.rendezvous.insert(Rendezvous::default());
            self.state.requests[index].detail = detail;
            let mut body = (len as u64).to_le_bytes().to_vec();
            if len > 0 && self.state.settings.rndv_mode != Mode::Put {
                let lanes = self.zero_copy_lanes(peer, len);
                for (lane, ..) in self.state.peers[peer as usize].stripe(&lanes, len) {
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
        if !self.transmit(self.state.peers[peer as usize].link, peer, head, &body) {
            self.state.rendezvous_of(index).body = body;
            return false;
        }
        self.state.peers[peer as usize].announcements -= 1;
        self.state.requests[index].stage = Stage::Sending;
        true
    }

    /// Sets a matched message moving.
    pub(super) fn fetch(&mut self, index: u32, keys: &[u8]) {
        let slot = &self.state.requests[index];
        let (peer, len) = (slot.status.peer, slot.status.len.min(slot.span.len()));
        let mut lanes = self.zero_copy_lanes(peer, len);
        let zero_copy = !lanes.is_empty();
        let state = &self.state.peers[peer as usize];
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
        let mut read = vec![0; state.lanes.len()];
        for (lane, offset, len) in state.stripe(&lanes, len) {
            let state = &mut self.state.peers[peer as usize].lanes[lane];
            state.received += len as u64;
            let shares_copy = self.links[state.link].abilities.copies_on_cpu && len >= SHARED_COPY;
            let mode = self.state.settings.rndv_mode;
            let offered = LaneKey::read(keys).find(|key| zero_copy && key.lane == lane);
            let key = offered.and_then(|key| self.import_rkey(index, key));
            if let Some(key) = key {
                let shares_copy = shares_copy && mode == Mode::Auto;
                read[lane] = if shares_copy { len / 2 } else { len };
                let at = offset as u64;
                self.queue_job(index, lane, offset, read[lane], Verb::Get { key, at });
            }
            if read[lane] < len {
                let by_put = zero_copy && (key.is_some() || mode == Mode::Put);
                self.ask(index, lane, offset + read[lane], len - read[lane], by_put);
            }
        }
        let read = read.into_iter().flat_map(|len| (len as u64).to_le_bytes());
        self.state.rendezvous_of(index).body = read.take(LaneKey::ROOM).collect();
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

    /// Moves a share that the receiver asked for.
    pub(super) fn supply(&mut self, index: u32, share: Stripe<'_>) {
        let Stripe { offset, len, by } = share;
        let peer = self.state.requests[index].status.peer;
        self.state.peers[peer as usize].lanes[by.lane].sent += len as u64;
        let key = (!by.key.is_empty()).then(|| self.import_rkey(index, by));
        let rendezvous = self.state.rendezvous_of(index);
        let verb = if let Some(key) = key.flatten() {
            rendezvous.wrote += len;
            Verb::Put { key, at: 0 }
        } else {
            let (name, at) = (rendezvous.their_name, offset as u64);
            Verb::Frames { name, at }
        };
        self.queue_job(index, by.lane, offset, len, verb);
        self.state.piece_done(Owner::Message(index), 0);
    }

    fn queue_job(&mut self, index: u32, lane: usize, offset: usize, len: usize, verb: Verb) {
        let slot = &self.state.requests[index];
        if let (peer, Some(span)) = (slot.status.peer, slot.span.part(offset, len)) {
            self.state.rendezvous_of(index).pending += 1;
            let owner = Owner::Message(index);
            let job = Transfer { owner, verb, span };
            self.state.backlog(peer).lanes[lane].jobs.push_back(job);
        }
    }

    /// Takes the next step for a message whose span nothing is using.
    pub(super) fn settle_message(&mut self, index: u32) {
        let slot = &self.state.requests[index];
        let (peer, stage, arrived) = (slot.status.peer, slot.stage, slot.has_arrived());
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
        } else if !arrived {
            let wrote = std::mem::take(&mut rendezvous.wrote) as u64;
            if wrote > 0 {
                (self.state).control(peer, wire::head(wire::PUT_DONE, name, wrote), Vec::new());
            }
            return;
        }
        self.end_rendezvous(index);
        self.state.requests.finish(index);
    }

    /// Gives back a request's keys and registrations.
    pub(super) fn end_rendezvous(&mut self, index: u32) {
        let slot = &mut self.state.requests[index];
        let (peer, detail) = (slot.status.peer, slot.detail);
        slot.detail = usize::MAX;
        let Some(rendezvous) = self.state.rendezvous.try_remove(detail) else {
            return;
        };
        for (link, key) in rendezvous.imported {
            self.release(link, peer, key);
        }
        for (link, registered) in rendezvous.registered {
            self.deregister(link, registered);
        }
    }

    pub(super) fn release(&mut self, link: usize, peer: Peer, key: Imported) {
        // A link forgets a removed peer's keys by itself.
        if !self.state.peers[peer as usize].is_torn_down
            && let Some(memory) = self.links[link].link.remote_memory()
        {
            memory.release(peer, key);
        }
    }

    pub(super) fn deregister(&mut self, link: usize, registered: Registered) {
        if let Some(memory) = self.links[link].link.remote_memory() {
            memory.deregister(registered);
        }
    }
}

impl State {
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
        let len = wire::take_len(&mut body).filter(|_| body.len() <= LaneKey::ROOM)?;
        if let Some(index) = self.posted.take(peer, tag) {
            self.accept(index, Status { peer, tag, len }, name, body.to_vec());
            return Some(());
        }
        let held = &mut self.peers[peer as usize].held_announcements;
        *held = Some(*held + 1).filter(|&held| held <= self.settings.max_announced)?;
        self.unexpected.push(peer, tag, len, Some(name), body);
        Some(())
    }

    /// Pairs a receive with an announced message.
    pub(super) fn accept(&mut self, index: u32, status: Status, their_name: u64, keys: Vec<u8>) {
        matched(&mut self.requests, index, status);
        if let Err(error) = self.usable(status.peer) {
            self.report(status.peer);
            return self.requests.fail(index, error);
        }
        let slot = &mut self.requests[index];
        slot.stage = Stage::Receiving;
        slot.detail = self.rendezvous.insert(Rendezvous {
            their_name,
            pending: 1,
            ..Rendezvous::default()
        });
        self.work.push_back(Work::Fetch { index, keys });
        self.return_credit(status.peer, 0, 1);
    }

    pub(super) fn on_cts(&mut self, index: u32, their_name: u64, share: Stripe<'_>) -> Option<()> {
        let Stripe { offset, len, by } = share;
        let slot = &self.requests[index];
        slot.span.part(offset, len)?;
        let lanes = self.peers[slot.status.peer as usize].lanes.len();
        let rendezvous = self.rendezvous_of(index);
        rendezvous.shares += 1;
        if len == 0 || by.lane >= lanes || rendezvous.shares > lanes {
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
        let slot = &mut self.requests[index];
        slot.value = ACKNOWLEDGED;
        for lane in &mut self.peers[slot.status.peer as usize].lanes {
            lane.sent += wire::take_len(&mut read).unwrap_or(0).min(slot.status.len) as u64;
        }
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

    /// Where the body of a data frame goes.
    pub(super) fn place(&mut self, peer: Peer, head: Head, len: usize) -> Option<Span> {
        let (kind, name, offset) = wire::split(head);
        let index = self.requests.named(name, peer, Stage::Receiving)?;
        let offset = usize::try_from(offset)
            .ok()
            .filter(|_| kind == wire::DATA)?;
        let span = self.requests[index].span.part(offset, len)?;
        self.expect(index, len).map(|()| span)
    }

    pub(super) fn placed(&mut self, peer: Peer, head: Head) {
        if let Some(index) = (self.requests).named(wire::split(head).1, peer, Stage::Receiving) {
            self.piece_done(Owner::Message(index), 0);
        }
    }
}
