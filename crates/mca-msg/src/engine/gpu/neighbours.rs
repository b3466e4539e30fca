//! GPU memory that a process on the same host maps, and copies by itself.
//!
//! A buffer's first send to a neighbour is mapped only until it has been received. From its second, the
//! mapping stays, and the sender keeps the memory until the buffer has gone and the neighbour has let go.

use std::sync::Arc;

use mca_core::gpu::Mapping;
use mca_core::link::Span;

use crate::buffer::Buffer;
use crate::engine::Engine;
use crate::gpu::Gpu;
use crate::message::Peer;
use crate::state::State;
use crate::state::gpus::{Export, Job, Purpose, Shared};
use crate::wire::{self, LaneKey};

/// Below this, mapping a buffer for one message costs more than staging it. Others have measured 2 ms.
const ONE_USE: usize = 8 << 20;
/// In place of a buffer's name: the mapping ends with the message.
const NAMELESS: u64 = 0;

impl Engine {
    /// Asks neighbours to let go of all GPU memory, as the endpoint closes.
    pub(in crate::engine) fn recall_gpu_memory(&mut self) {
        for name in Vec::from_iter(self.state.gpus.exports.keys().copied()) {
            self.state.recall_export(name);
        }
        let regions = self.state.regions.exposed.iter();
        let on_gpus = regions.filter_map(|(&name, it)| it.memory.on_gpu().map(|_| name));
        for region in Vec::from_iter(on_gpus) {
            self.begin_withdrawal(region, None);
        }
    }
}

impl State {
    /// Whether `peer` is to be offered this end's GPU memory.
    fn may_map(&mut self, peer: Peer) -> bool {
        let is_neighbour = self.peers[peer].place.host == self.settings.host_number;
        match self.settings.gpu_bans.ipc.clone() {
            Some(why) if is_neighbour => self.explain_staging(why, true),
            _ => return is_neighbour,
        }
        false
    }

    fn export(&mut self, gpu: &Gpu, span: Span) -> Option<Vec<u8>> {
        let key = gpu.driver().export(span);
        key.map_err(|why| self.explain_staging(why, false)).ok()
    }

    /// Appends to an RTS how a neighbour maps the message, if that pays.
    pub(in crate::engine) fn offer_send(&mut self, index: u32, body: &mut Vec<u8>) -> Option<()> {
        let (slot, peer) = (&self.requests[index], self.peer_of(index));
        let (span, whole) = (slot.span, Arc::clone(&slot.buffer.on_gpu()?.whole));
        self.may_map(peer).then_some(())?;
        let (name, offset, key) = if whole.is_new_to(&self.mailbox, peer) {
            (span.len() >= ONE_USE).then_some(())?;
            (NAMELESS, 0, self.export(&whole.gpu, span)?)
        } else {
            if !self.gpus.exports.contains_key(&whole.name) {
                let export = Export {
                    key: self.export(&whole.gpu, whole.span)?,
                    keeper: Arc::clone(&whole.keeper),
                    peers: Vec::new(),
                    is_recalled: false,
                };
                self.gpus.exports.insert(whole.name, export);
            }
            let export = self.gpus.exports.get_mut(&whole.name)?;
            if !export.peers.contains(&peer) {
                export.peers.push(peer);
            }
            let offset = span.start().addr() - whole.span.start().addr();
            (whole.name, offset, export.key.clone())
        };
        let key = &[wire::words(&[name, offset as u64]), key].concat();
        LaneKey::of_gpu(key).write(body);
        Some(())
    }

    /// The same for a region that is granted.
    pub(in crate::engine) fn offer_region(
        &mut self,
        peer: Peer,
        region: u64,
        body: &mut Vec<u8>,
    ) -> Option<()> {
        let buffer = self.regions.exposed.get(&region)?.memory.on_gpu()?;
        let (gpu, span) = (buffer.gpu().clone(), buffer.span);
        (!span.is_empty() && self.may_map(peer)).then_some(())?;
        LaneKey::of_gpu(&self.export(&gpu, span)?).write(body);
        Some(())
    }

    /// The message or region of a job, if its owner has offered it and `gpu` can map it.
    pub(super) fn map_for(
        &mut self,
        peer: Peer,
        job: Job,
        gpu: &Gpu,
    ) -> Option<(Span, Arc<dyn Mapping>)> {
        let (shared, offset, key) = match job {
            Job::Fetch(wanted) => {
                let mut key = LaneKey::for_gpu(&self.rendezvous_of(wanted.index).keys)?;
                let (name, offset) = (wire::take_word(&mut key)?, wire::take_len(&mut key)?);
                (Shared::Buffer(name), offset, key.to_vec())
            }
            Job::Access(operation, _) => {
                let attachment = &self.regions.attachments[self.operations[operation].remote.index];
                let key = LaneKey::for_gpu(&attachment.offered)?;
                (Shared::Region(attachment.region), 0, key.to_vec())
            }
        };
        self.may_map(peer).then_some(())?;
        let place = (peer, shared, gpu.ordinal());
        let known = self.gpus.mappings.get(&place).cloned();
        let mapping = known.or_else(|| {
            let mapping = gpu.driver().import(&key);
            let mapping = mapping.map_err(|why| self.gpus.unmapped = Some((peer, why)));
            mapping.ok().map(Arc::from)
        })?;
        if shared != Shared::Buffer(NAMELESS) {
            self.gpus.mappings.insert(place, Arc::clone(&mapping));
        }
        let whole = mapping.span();
        Some((
            whole.part(offset, whole.len().checked_sub(offset)?)?,
            mapping,
        ))
    }

    /// Called at each scan, by when a neighbour that had died is known to have.
    pub(in crate::engine) fn explain_unmapped(&mut self) {
        if let Some((peer, why)) = self.gpus.unmapped.take()
            && self.peers.get(peer).is_some_and(|them| them.is_alive())
        {
            self.explain_staging(why, false);
        }
    }

    pub(in crate::engine) fn unmap(&mut self, peer: Peer, shared: Shared) {
        (self.gpus.mappings).retain(|place, _| (place.0, place.1) != (peer, shared));
    }

    /// Lets go of the memory of a neighbour that is being given up. Its jobs end with it.
    pub(in crate::engine) fn unmap_all(&mut self, peer: Peer) {
        let gpus = &mut self.gpus;
        gpus.gated.retain(|job| job.0 != peer);
        (gpus.copies)
            .retain(|it| !matches!(it.purpose, Purpose::Mapped { peer: of, .. } if of == peer));
        gpus.mappings.retain(|place, _| place.0 != peer);
    }

    /// `None` if the frame is not allowed.
    pub(in crate::engine) fn on_unmap(&mut self, peer: Peer, name: u64) -> Option<()> {
        self.peers[peer].is_reading().then_some(())?;
        self.unmap(peer, Shared::Buffer(name));
        self.control(peer, wire::head(wire::UNMAPPED, name, 0), Vec::new());
        Some(())
    }

    pub(in crate::engine) fn recall_export(&mut self, name: u64) {
        if let Some(export) = self.gpus.exports.get_mut(&name)
            && !std::mem::replace(&mut export.is_recalled, true)
        {
            for peer in export.peers.clone() {
                self.control(peer, wire::head(wire::UNMAP, name, 0), Vec::new());
            }
        }
    }

    /// Notes that a neighbour has let go of one buffer, or of all.
    pub(in crate::engine) fn on_unmapped(&mut self, peer: Peer, name: Option<u64>) {
        let unused = self.gpus.exports.extract_if(|&known, export| {
            (export.peers).retain(|&other| other != peer || name.is_some_and(|it| it != known));
            export.peers.is_empty()
        });
        unused.for_each(|(_, export)| self.requests.discard(Buffer::keeping(export.keeper)));
    }

    /// Whether a neighbour may have GPU memory of this end's mapped.
    pub(in crate::engine) fn is_mapped_by(&self, peer: Peer) -> bool {
        let mut regions = self.regions.exposed.values();
        self.gpus.are_used
            && !self.peers[peer].is_self
            && (self
                .gpus
                .exports
                .values()
                .any(|it| it.peers.contains(&peer))
                || regions.any(|it| it.memory.on_gpu().is_some() && it.users.contains_key(&peer)))
    }
}
