//! The receiver's part of a rendezvous: dealing a message out over the lanes, as they deliver.
//!
//! It reads the stripes that it can, and asks for the others with a CTS each.

use mca_core::link::{Access, Imported, Span};

use super::Engine;
use crate::config::Mode;
use crate::message::Peer;
use crate::requests::{Slot, Stage};
use crate::state::State;
use crate::state::gpus::Job;
use crate::state::lane::Lane;
use crate::state::pace::{MIN_STRIPE, PerLane};
use crate::state::transfer::{Owner, Part, Verb, Wanted};
use crate::wire::{self, LaneKey, Stripe};

/// Below this, on a link that copies on the CPU, frames are faster than a system call.
const SINGLE_COPY: usize = 128 << 10;
/// No more of a message is dealt while so many of its stripes have been asked for and not come.
const MAX_PARTS: usize = 64;

impl Engine {
    /// The lanes that would carry a message of `len` bytes without copying it through frames.
    pub(super) fn zero_copy_lanes(&self, peer: Peer, len: usize) -> PerLane<usize> {
        let (them, settings) = (&self.state.peers[peer], &self.state.settings);
        let suits = |lane: &Lane| {
            let link = self.links[lane.link].abilities;
            match settings.rndv_mode {
                // It finds its own way, and needs nothing of a sender that computes.
                Mode::Auto if link.paces_gets => len > link.eager_limit,
                Mode::Auto if link.copies_on_cpu => !link.bulk && len >= SINGLE_COPY,
                Mode::Auto => len >= self.least_registered(lane.link),
                mode => mode != Mode::Frames,
            }
        };
        them.good_lanes(self.width(len), |lane| lane.memory && suits(lane))
    }

    /// The shortest message that is registered on a link. A mode that is forced registers any.
    pub(super) fn least_registered(&self, link: usize) -> usize {
        let least = self.links[link].abilities.min_registration;
        (least.filter(|_| self.state.settings.rndv_mode == Mode::Auto)).unwrap_or(0)
    }

    fn width(&self, len: usize) -> usize {
        (len / MIN_STRIPE)
            .max(1)
            .min(self.state.settings.max_rndv_lanes)
    }

    /// Sets a matched message moving.
    pub(super) fn fetch(&mut self, index: u32, their_name: u64, keys: Vec<u8>) {
        let Slot {
            matched, status, ..
        } = self.state.requests[index];
        if let Err(error) = self.state.usable(status.peer) {
            return self.state.finish_receive(index, Some(error));
        }
        let len = self.state.fit(index, matched, status);
        self.state.requests[index].stage = Stage::Receiving;
        let rendezvous = self.state.begin_rendezvous(index, false);
        (rendezvous.their_name, rendezvous.keys) = (their_name, keys);
        rendezvous.pending = 1;
        let (peer, offset) = (status.peer, 0);
        let wanted = Wanted { index, offset, len };
        match len > 0 && self.state.requests[index].buffer.is_on_gpu() {
            true => self.state.gate(peer, Job::Fetch(wanted)),
            false => self.want(peer, wanted),
        }
    }

    /// Has the lanes bring a message.
    #[inline]
    pub(super) fn want(&mut self, peer: Peer, mut wanted: Wanted) {
        if !self.state.peers[peer].undealt.is_empty() || !self.deal_one(peer, &mut wanted) {
            self.state.peers[peer].undealt.push_back(wanted);
        }
    }

    /// Deals the peer's messages in turn, while its lanes take them.
    pub(super) fn deal(&mut self, peer: Peer) {
        while let Some(them) = self.state.peers.get_mut(peer)
            && let Some(mut wanted) = them.undealt.pop_front_if(|_| them.is_listening)
        {
            if !self.deal_one(peer, &mut wanted) {
                return self.state.peers[peer].undealt.push_front(wanted);
            }
        }
    }

    /// Returns whether all of it is dealt.
    fn deal_one(&mut self, peer: Peer, wanted: &mut Wanted) -> bool {
        let (index, slot) = (wanted.index, &self.state.requests[wanted.index]);
        let whole = slot.status.len.min(slot.span.len());
        let mut lanes = self.zero_copy_lanes(peer, whole);
        let (zero_copy, them) = (!lanes.is_empty(), &self.state.peers[peer]);
        if !zero_copy {
            // Left to choose, a link may do better with frames on a lane kept for its remote memory.
            let is_auto = self.state.settings.rndv_mode == Mode::Auto;
            lanes = them.good_lanes(self.width(whole), |it| it.frames || it.memory && is_auto);
        }
        if lanes.is_empty() {
            // The end of its cut deals again.
            if them.lanes[them.lead].is_cut() {
                return false;
            }
            lanes.push(them.lead);
        }
        while wanted.len > 0 {
            let before = wanted.len;
            for (lane, share) in self.state.peers[peer].shares(&lanes, wanted.len) {
                let len = match lanes.len() {
                    1 => share,
                    _ => self.state.peers[peer].lanes[lane].pace.takes(share),
                };
                if len > 0 && self.state.rendezvous_of(index).parts.len() < MAX_PARTS {
                    self.pull(index, lane, wanted.offset, len, zero_copy);
                    (wanted.offset, wanted.len) = (wanted.offset + len, wanted.len - len);
                }
            }
            if wanted.len == before {
                return false;
            }
        }
        self.state.piece_done(Owner::Message(index), 0);
        true
    }

    fn pull(&mut self, index: u32, lane: usize, offset: usize, len: usize, zero_copy: bool) {
        let (peer, mode) = (self.state.peer_of(index), self.state.settings.rndv_mode);
        let own = &mut self.state.peers[peer].lanes[lane];
        own.pace.ask(len, self.state.now);
        match zero_copy.then(|| self.senders_key(index, lane)).flatten() {
            Some(key) => self.queue_transfer(index, lane, offset, len, Verb::Get(key)),
            None => self.ask(
                index,
                Part::new(lane, offset, len),
                zero_copy && mode == Mode::Put,
            ),
        }
    }

    /// The key by which a lane reads the message, if the sender has given one.
    fn senders_key(&mut self, index: u32, lane: usize) -> Option<Imported> {
        let link = self.state.peers[self.state.peer_of(index)].lanes[lane].link;
        let rendezvous = self.state.rendezvous_of(index);
        if let Some(&(_, key)) = rendezvous.imported.iter().find(|known| known.0 == link) {
            return Some(key);
        }
        let keys = std::mem::take(&mut rendezvous.keys);
        let offered = LaneKey::read(&keys).find(|key| key.lane == lane);
        let key = offered.and_then(|key| self.import_rkey(index, key));
        self.state.rendezvous_of(index).keys = keys;
        key
    }

    fn ask(&mut self, index: u32, part: Part, by_put: bool) {
        let (lane, offset, len) = (part.lane, part.offset, part.len);
        let span = self.state.requests[index].span.part(offset, len);
        let (peer, name) = (self.state.peer_of(index), self.state.requests.name(index));
        let key = self.export_rkey(peer, lane, |this, link| {
            this.register_once(index, link, span.filter(|_| by_put)?, Access::Write)
        });
        let key = key.as_deref().unwrap_or_default();
        let by = LaneKey { lane, key };
        let rendezvous = self.state.rendezvous_of(index);
        rendezvous.parts.push(part);
        rendezvous.pending += 1;
        let head = wire::head(wire::CTS, rendezvous.their_name, name);
        (self.state).control(peer, head, Stripe { offset, len, by }.write());
    }
}

impl State {
    /// The receive that `peer` names, and which of its parts has the byte at `offset`.
    #[inline(always)]
    fn find_part(&mut self, peer: Peer, name: u64, offset: usize) -> Option<(u32, usize)> {
        let index = self.requests.named(name, peer, Stage::Receiving)?;
        let mut parts = self.rendezvous_of(index).parts.iter();
        let at = parts.position(|part| (part.offset..part.offset + part.len).contains(&offset))?;
        Some((index, at))
    }

    /// Counts the next bytes of a stripe as arriving. They come by its own lane, in order.
    #[inline(always)]
    fn expect_data(
        &mut self,
        peer: Peer,
        name: u64,
        offset: usize,
        len: usize,
    ) -> Option<(u32, usize)> {
        let (index, at) = self.find_part(peer, name, offset)?;
        let part = &mut self.rendezvous[self.requests[index].detail].parts[at];
        let is_next = offset + part.missing == part.offset + part.len;
        (is_next && self.peers[peer].lanes[part.lane].link == self.polled_link).then_some(())?;
        part.missing = part.missing.checked_sub(len).filter(|_| len > 0)?;
        part.arriving += 1;
        Some((index, at))
    }

    #[inline(always)]
    fn secure_data(&mut self, (index, at): (u32, usize), len: usize) {
        let part = &mut self.rendezvous_of(index).parts[at];
        part.arriving -= 1;
        if part.arriving == 0 {
            part.secured = part.len - part.missing;
        }
        self.took_in(index, at, len);
    }

    pub(super) fn place_data(
        &mut self,
        peer: Peer,
        name: u64,
        offset: usize,
        len: usize,
    ) -> Option<(Owner, Span)> {
        let (index, _) = self.expect_data(peer, name, offset, len)?;
        Some((
            Owner::Message(index),
            self.requests[index].span.part(offset, len)?,
        ))
    }

    pub(super) fn placed_data(&mut self, peer: Peer, name: u64, offset: usize, len: usize) {
        if let Some(part) = self.find_part(peer, name, offset) {
            self.secure_data(part, len);
        }
    }

    /// Those two at once, for bytes that are here.
    #[inline(always)]
    pub(super) fn take_data(
        &mut self,
        peer: Peer,
        name: u64,
        offset: usize,
        body: &[u8],
    ) -> Option<()> {
        let (index, at) = self.expect_data(peer, name, offset, body.len())?;
        let into = self.requests[index].span.part(offset, body.len())?;
        self.store(peer, Owner::Message(index), body, into);
        self.secure_data((index, at), body.len());
        Some(())
    }

    pub(super) fn on_put_done(
        &mut self,
        peer: Peer,
        name: u64,
        offset: usize,
        len: usize,
    ) -> Option<()> {
        let (index, at) = self.find_part(peer, name, offset)?;
        let part = &mut self.rendezvous_of(index).parts[at];
        part.missing = part.missing.checked_sub(len)?;
        self.took_in(index, at, len);
        Some(())
    }

    #[inline(always)]
    fn took_in(&mut self, index: u32, at: usize, len: usize) {
        let parts = &mut self.rendezvous_of(index).parts;
        let part = parts[at];
        if part.missing + part.arriving == 0 {
            parts.remove(at);
            self.piece_done(Owner::Message(index), 0);
        }
        let peer = self.peer_of(index);
        self.peers[peer].lanes[part.lane].counts.bytes_received += len as u64;
        self.delivered(peer, part.lane, len);
    }
}
