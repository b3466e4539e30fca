//! Exposing and withdrawing regions.
//!
//! An owner knows who has attached, and keeps the memory until each has let go. So an origin can
//! always tell a stale key by itself, and no link is ever given one.

#![allow(unsafe_code)]

use std::sync::Arc;

use mca_core::link::{Access, Head};

use super::Engine;
use super::attach::MAX_ASKED;
use crate::buffer::Buffer;
use crate::error::{Cause, TransferError};
use crate::memory::Memory;
use crate::message::{Peer, Request};
use crate::region::{Key, Lease, Region};
use crate::requests::Stage;
use crate::state::regions::{Exposed, STALE};
use crate::wire::{self, LaneKey};

impl Engine {
    /// Makes a region of `len` zero bytes that peers can attach.
    pub fn expose(&mut self, len: usize) -> Result<Region, TransferError> {
        self.state.open()?;
        let with_file = (self.links.iter_mut()).any(|slot| slot.link.remote_memory().is_some());
        let memory = Memory::zeroed(len, with_file).map_err(|error| TransferError::NoMemory {
            len,
            detail: mca_sys::explain(&error).into(),
        })?;
        let region = self.add_region(memory);
        self.put_on_card(region.key().region)?;
        Ok(region)
    }

    /// Makes a region of a buffer's own memory.
    pub fn expose_buffer(&mut self, buffer: Buffer) -> Result<Region, TransferError> {
        self.state.gpus.are_used |= buffer.is_on_gpu();
        let after_stream = || buffer.on_gpu().map_or(Ok(()), |it| it.synchronize());
        if let Err(error) = self.state.open().and_then(|()| after_stream()) {
            self.state.requests.discard(buffer);
            return Err(error);
        }
        Ok(self.add_region(Memory::of_buffer(buffer)))
    }

    fn add_region(&mut self, memory: Memory) -> Region {
        // A caller that only exposes and drops must not pile regions up.
        self.read_mail();
        self.sweep();
        let (memory, owner) = (Arc::new(memory), self.state.settings.id);
        let region = self.state.regions.new_name(owner);
        let exposed = Exposed {
            memory: Arc::clone(&memory),
            registered: Vec::new(),
            users: Default::default(),
            is_withdrawn: false,
            withdrawal: None,
            on_card: None,
        };
        self.state.regions.exposed.insert(region, exposed);
        let lease = Lease {
            key: Key { owner, region },
            on_drop: Arc::clone(&self.state.mailbox),
        };
        Region {
            memory,
            lease,
            process: self.process.clone(),
        }
    }

    pub(super) fn withdraw(&mut self, region: Region) -> Request {
        // If its endpoint has ended, this is the last that has the memory.
        let (key, buffer) = (
            region.key(),
            Arc::into_inner(region.memory).map(Memory::into_buffer),
        );
        if let Err(error) = self.state.open().and_then(|()| self.state.exposed(key)) {
            return self
                .state
                .requests
                .insert_failed(buffer.unwrap_or_default(), error);
        }
        let request = self.state.requests.insert_bare(Stage::Ending, 0);
        self.begin_withdrawal(key.region, Some(request.index));
        self.run_pending();
        request
    }

    pub(super) fn begin_withdrawal(&mut self, region: u64, request: Option<u32>) {
        let state = &mut self.state;
        let Some(exposed) = state
            .regions
            .exposed
            .get_mut(&region)
            .filter(|it| !it.is_withdrawn)
        else {
            return;
        };
        (exposed.is_withdrawn, exposed.withdrawal) = (true, request);
        for counter in state
            .counters
            .extract_if(.., |it| Arc::ptr_eq(&it.memory, &exposed.memory))
        {
            if state.requests.is_at(counter.request, Stage::Watching) {
                state.requests.fail(counter.request.index, STALE);
            }
        }
        for peer in Vec::from_iter(exposed.users.keys().copied()) {
            state.peers[peer].awaited += usize::from(request.is_some());
            state.control(peer, wire::head(wire::REVOKE, region, 0), Vec::new());
        }
        if let Some(peer) = self.peer_with_id(self.state.settings.id) {
            self.close_attachment(peer, region);
        }
        self.drop_if_withdrawn(region);
    }

    pub(super) fn drop_if_withdrawn(&mut self, region: u64) {
        if let Some(exposed) = self.state.regions.exposed.get(&region)
            && exposed.is_withdrawn
            && exposed.users.is_empty()
            && exposed.on_card.is_none_or(|it| it.pending == 0)
        {
            self.drop_region(region);
        }
    }

    /// Nothing may be using it.
    pub(super) fn drop_region(&mut self, region: u64) {
        let Some(exposed) = self.state.regions.exposed.remove(&region) else {
            return;
        };
        if let Some(key) = exposed.on_card.and_then(|it| it.key) {
            self.release_own_key(key);
        }
        for (link, registered) in exposed.registered {
            self.deregister(link, registered);
        }
        let buffer = Arc::into_inner(exposed.memory).map(Memory::into_buffer);
        let requests = &mut self.state.requests;
        match exposed.withdrawal {
            Some(index) => {
                requests[index].buffer = buffer.unwrap_or_default();
                requests.finish(index);
            }
            None => requests.discard(buffer.unwrap_or_default()),
        }
    }

    /// Forgets a user that has let go, once no answer to it uses the memory.
    pub(super) fn settle_user(&mut self, peer: Peer, region: u64) {
        if let Some(exposed) = self.state.regions.exposed.get_mut(&region)
            && (exposed.users.get(&peer)).is_some_and(|user| !user.is_attached && user.pending == 0)
        {
            exposed.users.remove(&peer);
            self.state.peers[peer].awaited -= usize::from(exposed.withdrawal.is_some());
            self.drop_if_withdrawn(region);
        }
    }

    /// Forgets a peer that no link knows any more.
    pub(super) fn forget_user(&mut self, peer: Peer) {
        let regions = self.state.regions.exposed.iter_mut();
        let used = regions.filter_map(|(&region, it)| it.users.remove(&peer).map(|_| region));
        for region in Vec::from_iter(used) {
            self.drop_if_withdrawn(region);
        }
    }

    pub(super) fn on_region_frame(&mut self, peer: Peer, head: Head, body: &[u8]) {
        let (kind, region, len) = wire::split(head);
        match kind {
            wire::ATTACH if self.state.peers[peer].owed_attachments == MAX_ASKED => {
                let detail = "it asked for regions without reading the answers";
                self.state.fail_peer(peer, Cause::Protocol, &detail);
            }
            wire::ATTACH => {
                let (len, body) = self
                    .grant(peer, region)
                    .unwrap_or((wire::NO_REGION, vec![]));
                self.state.peers[peer].owed_attachments += 1;
                (self.state).control(peer, wire::head(wire::ATTACHED, region, len), body);
            }
            wire::ATTACHED => {
                if self.on_attached(peer, region, len, body).is_none() {
                    let detail = "it granted a region that was not asked for";
                    self.state.fail_peer(peer, Cause::Protocol, &detail);
                }
            }
            wire::REVOKE => self.close_attachment(peer, region),
            _ => self.on_detach(peer, region),
        }
    }

    pub(super) fn on_detach(&mut self, peer: Peer, region: u64) {
        let exposed = self.state.regions.exposed.get_mut(&region);
        if let Some(user) = exposed.and_then(|exposed| exposed.users.get_mut(&peer)) {
            user.is_attached = false;
            self.settle_user(peer, region);
        }
    }

    /// Gives a peer a region: its length, its rights, and a key for each lane that can reach it.
    fn grant(&mut self, peer: Peer, region: u64) -> Option<(u64, Vec<u8>)> {
        let exposed = self.state.regions.exposed.get_mut(&region);
        let exposed = exposed.filter(|exposed| !exposed.is_withdrawn)?;
        exposed.users.entry(peer).or_default().is_attached = true;
        let card = exposed.on_card.and(self.state.loopback.link);
        let (memory, mut registered) = (
            Arc::clone(&exposed.memory),
            std::mem::take(&mut exposed.registered),
        );
        let (span, access, gpu) = (
            memory.span(),
            memory.access(),
            memory.on_gpu().map(|it| it.gpu()),
        );
        let most = usize::from(!span.is_empty()) * self.state.settings.max_rma_lanes;
        let atomics = match card {
            // A lane that is too late in the list to be named counts as none.
            Some(card) => (self.state.peers[peer].lane_on(card))
                .and_then(|lane| u8::try_from((lane + 1) << wire::CARD_SHIFT).ok())
                .unwrap_or(0),
            None if matches!(access, Access::Region(_)) => wire::NATIVE_ATOMIC,
            None => 0,
        };
        let mut body = vec![memory.rights() | atomics];
        self.state.offer_region(peer, region, &mut body);
        let lanes = self.state.peers[peer].lanes.iter().enumerate();
        let lanes = lanes.filter(|(_, own)| own.memory).take(most);
        let lanes = lanes.filter_map(|(lane, own)| (!own.is_cut()).then_some((lane, own.link)));
        for (lane, link) in Vec::from_iter(lanes) {
            if registered.iter().all(|known| known.0 != link) {
                // SAFETY: the region holds the memory until it is deregistered or the links drop.
                let made = unsafe { self.register(link, span, gpu, access) };
                registered.extend(made.map(|made| (link, made)));
            }
            let key = &mut Vec::new();
            if let Some(known) = registered.iter().find(|known| known.0 == link)
                && let Some(memory) = self.links[link].link.remote_memory()
                && memory.export(known.1, peer, key).is_ok()
            {
                LaneKey { lane, key }.write(&mut body);
            }
        }
        self.state.regions.exposed.get_mut(&region)?.registered = registered;
        Some((span.len() as u64, body))
    }
}
