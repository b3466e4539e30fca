//! Exposing, attaching and withdrawing regions.
//!
//! An owner knows who has attached, and keeps the memory until each has let go. So an origin can
//! always tell a stale key by itself, and no link is ever given one.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use mca_core::link::{Access, Head, Imported, Registered};
use slab::Slab;

use super::Engine;
use crate::region::Mapping;
use crate::wire::{self, LaneKey};
use crate::{Cause, Key, Peer, Region, RemoteRegion, TransferError};

/// A put by a link raises no event at its target.
const COUNTER_NAP: Duration = Duration::from_micros(100);

pub(super) const STALE: TransferError = TransferError::BadKey {
    why: "the region was withdrawn or detached, or belongs to another endpoint",
};

#[derive(Default)]
pub(super) struct Regions {
    exposed: HashMap<u64, Exposed>,
    pub(super) attachments: Slab<Attachment>,
    attached: HashMap<(Peer, u64), usize>,
    serial: u64,
}

struct Exposed {
    mapping: Arc<Mapping>,
    registered: Vec<(usize, Registered)>,
    users: HashSet<Peer>,
    withdrawing: bool,
}

#[derive(PartialEq)]
pub(super) enum AttachState {
    Asking,
    Ready,
    /// It goes when its operations have finished.
    Closing,
}

pub(super) struct Attachment {
    pub(super) handle: RemoteRegion,
    pub(super) region: u64,
    pub(super) standing: AttachState,
    /// The lanes that reach it without its owner's help: lane, link and key.
    pub(super) keys: Vec<(usize, usize, Imported)>,
    /// The memory itself, if it is this endpoint's.
    pub(super) own: Option<Arc<Mapping>>,
    pub(super) operations: usize,
}

impl Regions {
    pub(super) fn mapping(&self, region: u64) -> Option<&Arc<Mapping>> {
        self.exposed.get(&region).map(|exposed| &exposed.mapping)
    }

    /// Scattered, so that a damaged or foreign name is unlikely to be a live one.
    fn new_name(&mut self, id: u64) -> u64 {
        self.serial += 1;
        (self.serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ id) & wire::NAME_MASK
    }
}

impl Engine {
    /// Makes a region of `len` zero bytes that peers can attach.
    pub fn expose(&mut self, len: usize) -> Result<Region, TransferError> {
        let mapping = Mapping::new(len).map_err(|error| TransferError::NoMemory {
            len,
            detail: error.to_string().into(),
        });
        let (mapping, owner) = (Arc::new(mapping?), self.state.settings.id);
        let region = self.state.regions.new_name(owner);
        let exposed = Exposed {
            mapping: Arc::clone(&mapping),
            registered: Vec::new(),
            users: HashSet::default(),
            withdrawing: false,
        };
        self.state.regions.exposed.insert(region, exposed);
        let key = Key { owner, region };
        Ok(Region { key, mapping })
    }

    /// Ends peers' access to a region, and returns when each has let go or failed.
    pub fn withdraw(&mut self, region: Region) -> Result<(), TransferError> {
        let name = region.key.region;
        let exposed = self.state.regions.exposed.get_mut(&name);
        let exposed = exposed.filter(|_| region.key.owner == self.state.settings.id);
        let exposed = exposed.ok_or(STALE)?;
        exposed.withdrawing = true;
        for peer in exposed.users.clone() {
            (self.state).control(peer, wire::head(wire::REVOKE, name, 0), Vec::new());
        }
        if let Some(peer) = self.peer_with_id(region.key.owner) {
            self.close_attachment(peer, name);
        }
        self.wait_until(None, |engine| {
            let users = &engine.state.regions.exposed[&name].users;
            for &peer in users {
                engine.state.peers[peer as usize].watched = true;
            }
            users.is_empty()
        });
        if let Some(exposed) = self.state.regions.exposed.remove(&name) {
            for &(link, registered) in &exposed.registered {
                self.deregister(link, registered);
            }
        }
        Ok(())
    }

    /// Asks a region's owner for access to it.
    pub fn attach(&mut self, key: Key) -> Result<RemoteRegion, TransferError> {
        let peer = self.peer_with_id(key.owner).ok_or(TransferError::BadKey {
            why: "its owner is not a peer of this endpoint; add the owner's card first",
        })?;
        let name = (peer, key.region);
        if let Some(handle) = self.await_attachment(name) {
            return Ok(handle);
        }
        self.state.usable(peer)?;
        let regions = &mut self.state.regions;
        let own = match self.state.peers[peer as usize].is_self {
            true => Some(Arc::clone(regions.mapping(key.region).ok_or(STALE)?)),
            false => None,
        };
        let handle = RemoteRegion {
            index: regions.attachments.vacant_key(),
            stamp: regions.new_name(self.state.settings.id),
            peer,
            len: own.as_ref().map_or(0, |mapping| mapping.span().len()),
        };
        regions.attached.insert(name, handle.index);
        regions.attachments.insert(Attachment {
            handle,
            region: key.region,
            standing: match own {
                Some(_) => AttachState::Ready,
                None => AttachState::Asking,
            },
            keys: Vec::new(),
            own,
            operations: 0,
        });
        (self.state).control(peer, wire::head(wire::ATTACH, key.region, 0), Vec::new());
        let handle = self.await_attachment(name);
        handle.ok_or_else(|| self.failure(peer).unwrap_or(STALE))
    }

    /// Waits until an attachment is ready or gone.
    fn await_attachment(&mut self, name: (Peer, u64)) -> Option<RemoteRegion> {
        let mut handle = None;
        self.wait_until(None, |engine| {
            engine.state.peers[name.0 as usize].watched = true;
            let regions = &engine.state.regions;
            let Some(&index) = regions.attached.get(&name) else {
                return true;
            };
            let attachment = &regions.attachments[index];
            handle = Some(attachment.handle).filter(|_| attachment.standing == AttachState::Ready);
            handle.is_some()
        });
        handle
    }

    /// Lets go of a region, once the operations on it have finished.
    pub fn detach(&mut self, remote: RemoteRegion) {
        if let Ok(attachment) = self.attachment(remote) {
            let region = attachment.region;
            self.close_attachment(remote.peer, region);
            self.run_pending();
        }
    }

    #[inline(always)]
    pub(super) fn attachment(&self, remote: RemoteRegion) -> Result<&Attachment, TransferError> {
        let attachment = self.state.regions.attachments.get(remote.index);
        match attachment {
            Some(found) if found.handle == remote && found.standing == AttachState::Ready => {
                Ok(found)
            }
            _ => Err(self.why_not_attached(remote)),
        }
    }

    #[cold]
    fn why_not_attached(&self, remote: RemoteRegion) -> TransferError {
        let owner = self.state.peers.get(remote.peer as usize);
        owner.and_then(|owner| owner.failure()).unwrap_or(STALE)
    }

    fn close_attachment(&mut self, peer: Peer, region: u64) {
        if let Some(&index) = self.state.regions.attached.get(&(peer, region)) {
            let attachment = &mut self.state.regions.attachments[index];
            // A revocation that overtakes a new request is for an earlier attachment.
            if attachment.standing == AttachState::Ready {
                attachment.standing = AttachState::Closing;
                self.drop_if_closed(index);
            }
        }
    }

    pub(super) fn drop_if_closed(&mut self, index: usize) {
        let attachment = &self.state.regions.attachments[index];
        if attachment.standing == AttachState::Closing && attachment.operations == 0 {
            let attachment = self.state.regions.attachments.remove(index);
            let (peer, region) = (attachment.handle.peer, attachment.region);
            self.state.regions.attached.remove(&(peer, region));
            for (_, link, key) in attachment.keys {
                self.release(link, peer, key);
            }
            (self.state).control(peer, wire::head(wire::DETACH, region, 0), Vec::new());
        }
    }

    pub(super) fn forget_regions(&mut self, peer: Peer) {
        let regions = &mut self.state.regions;
        regions.attached.retain(|name, _| name.0 != peer);
        regions.attachments.retain(|_, a| a.handle.peer != peer);
        for exposed in regions.exposed.values_mut() {
            exposed.users.remove(&peer);
        }
    }

    pub(super) fn on_region_frame(&mut self, peer: Peer, head: Head, body: &[u8]) {
        let (kind, region, len) = wire::split(head);
        match kind {
            // Attaching blocks, so a peer that asks again unanswered would only pile up answers.
            wire::ATTACH if self.state.owes_attachment(peer) => {
                let detail = "it asked for regions without reading the answers";
                self.state.fail_peer(peer, Cause::Protocol, &detail);
            }
            wire::ATTACH => {
                let (len, keys) = self
                    .admit(peer, region)
                    .unwrap_or((wire::NO_REGION, vec![]));
                (self.state).control(peer, wire::head(wire::ATTACHED, region, len), keys);
            }
            wire::ATTACHED => {
                if self.on_attached(peer, region, len, body).is_none() {
                    let detail = "it granted a region that was not asked for";
                    self.state.fail_peer(peer, Cause::Protocol, &detail);
                }
            }
            wire::REVOKE => self.close_attachment(peer, region),
            _ => {
                if let Some(exposed) = self.state.regions.exposed.get_mut(&region) {
                    exposed.users.remove(&peer);
                }
            }
        }
    }

    /// Gives a peer a region: its length, and a key for each lane that can reach it directly.
    fn admit(&mut self, peer: Peer, region: u64) -> Option<(u64, Vec<u8>)> {
        let exposed = self.state.regions.exposed.get_mut(&region);
        let exposed = exposed.filter(|exposed| !exposed.withdrawing)?;
        exposed.users.insert(peer);
        let (them, span) = (&self.state.peers[peer as usize], exposed.mapping.span());
        let most = usize::from(!span.is_empty()) * self.state.settings.max_rma_lanes;
        let mut keys = Vec::new();
        for lane in them.memory_lanes(most) {
            let link = them.lanes[lane].link;
            let Some(memory) = self.links[link].link.remote_memory() else {
                continue;
            };
            if exposed.registered.iter().all(|known| known.0 != link) {
                // SAFETY: `exposed` holds the mapping until it is deregistered or the links drop.
                let made = unsafe { memory.register(span, Access::Region(exposed.mapping.file())) };
                exposed.registered.extend(made.map(|made| (link, made)));
            }
            let key = &mut Vec::new();
            let registered = exposed.registered.iter().find(|known| known.0 == link);
            if registered.is_some_and(|known| memory.export(known.1, peer, key).is_ok()) {
                LaneKey { lane, key }.write(&mut keys);
            }
        }
        Some((span.len() as u64, keys))
    }

    fn on_attached(&mut self, peer: Peer, region: u64, len: u64, keys: &[u8]) -> Option<()> {
        let regions = &mut self.state.regions;
        let index = *regions.attached.get(&(peer, region))?;
        let attachment = Some(&mut regions.attachments[index]);
        let attachment = attachment.filter(|found| found.standing == AttachState::Asking)?;
        if len == wire::NO_REGION {
            regions.attached.remove(&(peer, region));
            regions.attachments.remove(index);
            return Some(());
        }
        attachment.handle.len = isize::try_from(len).ok()? as usize;
        attachment.standing = AttachState::Ready;
        for LaneKey { lane, key } in LaneKey::read(keys) {
            let link = self.state.peers[peer as usize].lanes.get(lane)?.link;
            let memory = self.links[link].link.remote_memory();
            if let Some(Ok(key)) = memory.map(|memory| memory.import(peer, key)) {
                attachment.keys.push((lane, link, key));
            }
        }
        Some(())
    }

    /// Makes progress until a counter is at least `at_least`, and returns its value.
    #[inline]
    pub fn wait_counter(
        &mut self,
        region: &Region,
        offset: usize,
        at_least: u64,
        timeout: Duration,
    ) -> Result<u64, TransferError> {
        let mut value = region.load(offset)?;
        let (mut deadline, mut looks) = (None, 0u32);
        self.wait_until(Some(COUNTER_NAP), |engine| {
            value = region.load(offset).unwrap_or(value);
            looks += 1;
            // The clock is read only once the wait is long, or where the caller has begun to sleep.
            value >= at_least
                || (looks > 256 || engine.ticked.is_none()) && {
                    looks = looks.min(257);
                    let now = engine.host.now();
                    now >= *deadline.get_or_insert(now.saturating_add(timeout))
                }
        });
        if value < at_least {
            return Err(TransferError::CounterTimeout { value });
        }
        Ok(value)
    }
}
