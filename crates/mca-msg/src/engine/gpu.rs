//! Requests on GPU memory, which the CPU never touches.
//!
//! Each first waits for its caller's stream. Its bytes then move straight between the GPUs of
//! neighbours, or straight through a card that has registered them, or else in chunks by way of the host.

#![allow(unsafe_code)]

mod neighbours;
mod staging;

use mca_core::link::Span;
use mca_core::log;

use super::Engine;
use crate::buffer::Buffer;
use crate::error::{Cause, TransferError};
use crate::gpu::Gpu;
use crate::message::{Peer, Request};
use crate::requests::Stage;
use crate::state::State;
use crate::state::gpus::{Copy, Job, Purpose};
use crate::state::transfer::{Action, Owner, Step, Wanted};
use crate::traffic::GpuUse;

impl Engine {
    /// How its GPU memory has moved so far.
    pub fn gpu_use(&self) -> GpuUse {
        let gpus = &self.state.gpus;
        GpuUse {
            mappings: gpus.mappings.len(),
            ..gpus.usage.clone()
        }
    }

    /// Starts a request after its buffer's stream, if that is on a GPU.
    #[inline(never)]
    pub(super) fn after_stream(
        &mut self,
        mut buffer: Buffer,
        start: impl FnOnce(&mut Self, Buffer) -> Request,
    ) -> Request {
        let Some(on_gpu) = buffer.on_gpu_mut() else {
            return start(self, buffer);
        };
        self.state.gpus.are_used = true;
        if let Err(error) = on_gpu.mark() {
            return self.state.requests.insert_failed(buffer, error);
        }
        let request = start(self, buffer);
        // Its caller may now compute for a long time.
        self.catch_up();
        request
    }

    /// Takes jobs and copies as far as they can go. It follows a poll, and so knows which peers are left.
    #[inline(never)]
    pub(super) fn tend_gpus(&mut self) -> bool {
        self.state.gpus.holds_a_queue = false;
        let mut moved = false;
        for (peer, job) in std::mem::take(&mut self.state.gpus.gated) {
            let request = self.state.request_of(job.owner());
            match request.map_or(Ok(true), |index| self.state.is_ready(index)) {
                Ok(true) if self.state.peers[peer].is_listening => self.begin_job(peer, job),
                Ok(_) => {
                    self.state.gpus.gated.push((peer, job));
                    continue;
                }
                Err(why) => self.state.end_piece(peer, job.owner(), Err(why)),
            }
            moved = true;
        }
        // Copies end about in turn, so those behind one that goes on are not asked after.
        let mut is_busy = [false; 2];
        for mut copy in std::mem::take(&mut self.state.gpus.copies) {
            let is_busy = &mut is_busy[usize::from(copy.chunk.is_some())];
            let is_left = *is_busy && copy.running.is_some() || self.is_given_up(&copy);
            match (!is_left).then(|| self.state.advance_copy(&mut copy)) {
                None | Some(Ok(false)) => {
                    let was_done = matches!(copy.purpose, Purpose::Mapped { was_done: true, .. });
                    *is_busy |= !is_left && !was_done && copy.running.is_some();
                    moved |= !is_left && was_done;
                    self.state.gpus.copies.push(copy);
                }
                Some(result) => {
                    self.end_copy(copy, result.map(drop));
                    moved = true;
                }
            }
        }
        moved
    }

    /// Whether a copy is on the memory of a neighbour that may now be using it for something else.
    fn is_given_up(&self, copy: &Copy) -> bool {
        let Purpose::Mapped { peer, .. } = copy.purpose else {
            return false;
        };
        let them = &self.state.peers[peer];
        !them.is_alive()
            || them
                .links()
                .any(|link| self.links[link].link.is_shut_out(peer))
    }

    fn begin_job(&mut self, peer: Peer, job: Job) {
        match self.state.copy_for(peer, job) {
            Some(copy) => self.state.start_copy(copy),
            None => self.give_to_lanes(peer, job),
        }
    }

    fn give_to_lanes(&mut self, peer: Peer, job: Job) {
        match job {
            Job::Fetch(wanted) => self.want(peer, wanted),
            Job::Access(operation, step) => {
                self.queue(operation, step, mca_core::link::Outcome::Full);
                self.state.piece_done(job.owner(), 0);
            }
        }
    }

    fn end_copy(&mut self, copy: Copy, result: Result<(), String>) {
        let (len, state) = (copy.to.len() as u64, &mut self.state);
        drop(copy.running);
        match copy.purpose {
            Purpose::Piece(peer, owner) => state.end_piece(peer, owner, result),
            Purpose::Mapped { job, .. } if result.is_ok() => {
                state.gpus.usage.ipc_bytes += len;
                state.piece_done(job.owner(), 0);
            }
            // The lanes will find out whether the neighbour has gone.
            Purpose::Mapped { peer, job, .. } => self.give_to_lanes(peer, job),
            Purpose::Message { receive, send } => {
                let error = result.err().map(TransferError::gpu);
                if let Some(send) = send {
                    (error.iter()).for_each(|error| state.requests.set_error(send, error.clone()));
                    state.requests.finish(send);
                }
                state.finish_receive(receive, error);
            }
        }
    }
}

impl State {
    fn request_of(&self, owner: Owner) -> Option<u32> {
        match owner {
            Owner::Message(index) => Some(index),
            Owner::Operation(index) => Some(self.operations[index].request),
            Owner::Answer(..) => None,
        }
    }

    /// The GPU that has the memory of `owner`, unless the host has it.
    #[inline(always)]
    pub(super) fn gpu_of(&self, owner: Owner) -> Option<Gpu> {
        self.gpus.are_used.then(|| self.find_gpu(owner))?
    }

    #[inline(never)]
    fn find_gpu(&self, owner: Owner) -> Option<Gpu> {
        let buffer = match owner {
            Owner::Answer(_, region) => self.regions.exposed.get(&region)?.memory.on_gpu(),
            _ => self.requests[self.request_of(owner)?].buffer.on_gpu(),
        };
        buffer.map(|buffer| buffer.gpu().clone())
    }

    /// Whether a request's stream has let go of its memory.
    pub(super) fn is_ready(&mut self, index: u32) -> Result<bool, String> {
        let on_gpu = self.requests[index].buffer.on_gpu_mut();
        on_gpu.map_or(Ok(true), |buffer| buffer.is_ready())
    }

    /// Has a job, which its owner counts as pending, wait for its stream.
    pub(super) fn gate(&mut self, peer: Peer, job: Job) {
        self.gpus.gated.push((peer, job));
        self.has_chores = true;
    }

    /// Whether a receive that has been matched waits for its own stream.
    pub(super) fn is_gated(&self, index: u32) -> bool {
        (self.gpus.gated.iter()).any(|it| it.1.owner() == Owner::Message(index))
    }

    pub(super) fn gate_step(&mut self, operation: usize, step: Step) {
        self.operations[operation].pending += 1;
        let peer = self.operations[operation].remote.peer;
        self.gate(peer, Job::Access(operation, step));
    }

    pub(super) fn start_copy(&mut self, copy: Copy) {
        self.gpus.copies.push(copy);
        self.has_chores = true;
    }

    /// The one copy that does a whole job, if the other memory is within the GPU's reach.
    fn copy_for(&mut self, peer: Peer, job: Job) -> Option<Copy> {
        let (local, offset, is_put) = match job {
            Job::Fetch(Wanted { index, len, .. }) => {
                (self.requests[index].span.part(0, len)?, 0, false)
            }
            Job::Access(_, step) => (step.span, step.offset, matches!(step.action, Action::Put)),
        };
        let own = match job {
            Job::Access(operation, _) => {
                let attachment = self.operations[operation].remote.index;
                self.regions.attachments[attachment].own.clone()
            }
            Job::Fetch(_) => None,
        };
        let of_region = || Some(own.as_ref()?.on_gpu()?.gpu().clone());
        let gpu = self.gpu_of(job.owner()).or_else(of_region)?;
        let (other, purpose) = match own {
            Some(memory) => (memory.span(), Purpose::Piece(peer, job.owner())),
            None => {
                let (span, _mapping) = self.map_for(peer, job, &gpu)?;
                let was_done = false;
                let purpose = Purpose::Mapped {
                    peer,
                    job,
                    _mapping,
                    was_done,
                };
                (span, purpose)
            }
        };
        let other = other.part(offset, local.len())?;
        Some(match is_put {
            true => Copy::new(&gpu, local, other, purpose),
            false => Copy::new(&gpu, other, local, purpose),
        })
    }

    /// Starts a copy when it may, and says whether it has ended.
    fn advance_copy(&mut self, copy: &mut Copy) -> Result<bool, String> {
        if let Purpose::Message { receive, send } = copy.purpose {
            for index in send.into_iter().chain([receive]) {
                if !self.is_ready(index)? {
                    return Ok(false);
                }
            }
        }
        let running = match &mut copy.running {
            Some(running) => running,
            // SAFETY: the copy keeps what is not its owner's, and is dropped before that ends.
            None => (copy.running).insert(unsafe { copy.gpu.copy(copy.from, copy.to) }?),
        };
        let is_done = running.is_done()?;
        Ok(match &mut copy.purpose {
            // Only a poll that comes after shows that the neighbour had not given up before.
            Purpose::Mapped { was_done, .. } => std::mem::replace(was_done, is_done),
            _ => is_done,
        })
    }

    fn end_piece(&mut self, peer: Peer, owner: Owner, result: Result<(), String>) {
        match (result, self.request_of(owner)) {
            (Ok(()), _) => {}
            (Err(why), Some(index)) => {
                self.requests.set_error(index, TransferError::gpu(why));
                // Its target must not be told that the data is there.
                if let Owner::Operation(operation) = owner {
                    self.operations[operation].counter = None;
                }
            }
            (Err(why), None) => self.fail_for_gpu(peer, &why),
        }
        self.piece_done(owner, 0);
    }

    /// A peer that waits for bytes can be told in no other way that they will not come.
    fn fail_for_gpu(&mut self, peer: Peer, why: &str) {
        let detail = format!("as a GPU of this endpoint failed in the middle of a transfer: {why}");
        self.fail_peer(peer, Cause::Removed, &detail);
    }

    /// Copies a message that the endpoint has sent to itself, where either end is on a GPU.
    pub(super) fn copy_own_message(&mut self, send: u32, receive: u32, serial: u64) -> Option<()> {
        let gpu = |index| self.gpu_of(Owner::Message(index));
        let gpu = gpu(receive).or_else(|| gpu(send))?;
        let fits = self.fit(receive, serial, self.requests[send].status);
        let to = Span::new(self.requests[receive].span.start(), fits);
        self.requests[send].stage = Stage::Ending;
        self.requests[receive].stage = Stage::Landing;
        let (from, send) = (self.requests[send].span, Some(send));
        self.start_copy(Copy::new(
            &gpu,
            from,
            to,
            Purpose::Message { receive, send },
        ));
        Some(())
    }

    /// Notes why GPU memory goes by way of the host. What was not asked for gets one warning.
    pub(super) fn explain_staging(&mut self, why: String, was_asked: bool) {
        if !was_asked && !std::mem::replace(&mut self.gpus.has_warned, true) {
            let log = &self.settings.log;
            log!(log, WARN, "GPU memory is staged through the host: {why}");
        }
        self.gpus.usage.why_staged = Some(why);
    }

    /// Ends what uses GPU memory for a peer that no link knows any more.
    pub(super) fn forget_on_gpus(&mut self, peer: Peer) {
        let gpus = &mut self.gpus;
        gpus.copies.retain(|copy| copy.peer() != Some(peer));
        gpus.arriving.retain(|it| it.2.peer() != Some(peer));
        gpus.ahead.retain(|of, _| of.0 != peer);
        self.on_unmapped(peer, None);
    }

    /// The same for all peers, once the links have gone.
    pub(super) fn end_on_gpus(&mut self) {
        let usage = std::mem::take(&mut self.gpus.usage);
        for export in std::mem::take(&mut self.gpus).exports.into_values() {
            self.requests.discard(Buffer::keeping(export.keeper));
        }
        self.gpus.usage = usage;
    }
}
