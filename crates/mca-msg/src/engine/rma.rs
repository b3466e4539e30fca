//! Puts, gets and atomics on attached regions: by the link where it can, else in frames.

#![allow(unsafe_code)]

use mca_core::link::{Atomic, Imported, Outcome};

use super::pump::{Budget, MAX_COPY};
use super::{Begun, Engine};
use crate::buffer::{Buffer, bytes_of, span_of, span_of_mut};
use crate::completion::Output;
use crate::error::{TransferError, part_of};
use crate::memory::{Memory, NO_WORDS, check_range, check_word};
use crate::message::{Peer, Request, Status};
use crate::op::Block;
use crate::region::RemoteRegion;
use crate::requests::Stage;
use crate::state::State;
use crate::state::loopback::Asker;
use crate::state::pace::{MIN_STRIPE, PerLane};
use crate::state::transfer::{Action, InFlight, Operation, Owner, Step, Transfer, Verb};
use crate::wire;

/// Below this, an operation takes one lane.
const STRIPED: usize = 64 << 10;

impl Engine {
    /// Starts a put to each target, after which that target's counter goes up by one.
    pub fn iput(
        &mut self,
        targets: &[RemoteRegion],
        offset: usize,
        buffer: Buffer,
        counter: Option<usize>,
    ) -> Request {
        let step = Step::new(Action::Put, buffer.span(), offset);
        if buffer.is_on_gpu() {
            return self.after_stream(buffer, move |this, it| {
                this.access(targets, step, counter, it)
            });
        }
        self.access(targets, step, counter, buffer)
    }

    /// Starts a get.
    pub fn iget(&mut self, from: RemoteRegion, offset: usize, buffer: Buffer) -> Request {
        let step = Step::new(Action::Get, buffer.span(), offset);
        if !buffer.is_plain() {
            return self.fill(buffer, move |this, it| this.access(&[from], step, None, it));
        }
        self.access(&[from], step, None, buffer)
    }

    /// Starts a put from a slice.
    ///
    /// # Safety
    ///
    /// The slice must stay borrowed until the request has finished, or the engine has ended.
    #[inline(always)]
    pub unsafe fn put_from(
        &mut self,
        to: RemoteRegion,
        offset: usize,
        bytes: &[u8],
    ) -> Result<Begun, TransferError> {
        self.access_now(to, Step::new(Action::Put, span_of(bytes), offset))
    }

    /// Starts a get into a slice.
    ///
    /// # Safety
    ///
    /// As for [`Self::put_from`].
    #[inline(always)]
    pub unsafe fn get_into(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<Begun, TransferError> {
        self.access_now(from, Step::new(Action::Get, span_of_mut(bytes), offset))
    }

    /// Starts an atomic operation.
    #[inline(always)]
    pub fn atomic(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        operation: Atomic,
    ) -> Result<Begun, TransferError> {
        self.access_now(remote, Step::atomic(operation, offset))
    }

    #[inline(always)]
    fn access_now(&mut self, remote: RemoteRegion, step: Step) -> Result<Begun, TransferError> {
        if let Err(error) = self.check(remote, step) {
            self.state.report(remote.peer);
            return Err(error);
        }
        Ok(match self.try_at_once(remote, step) {
            Outcome::Done(value) => Begun::Done(value),
            outcome => Begun::Pending(self.access_later(remote, step, outcome)),
        })
    }

    #[inline(never)]
    fn access_later(&mut self, remote: RemoteRegion, step: Step, outcome: Outcome) -> Request {
        let request = self
            .state
            .begin_access(remote.peer, step.span.len(), Buffer::default());
        let operation = self.state.begin_operation(remote, request.index, None);
        self.state.operations[operation].value = step.is_atomic().then_some(0);
        self.queue(operation, step, outcome);
        self.run_pending();
        request
    }

    #[inline(always)]
    fn check(&self, remote: RemoteRegion, step: Step) -> Result<(), TransferError> {
        let rights = self.attachment(remote)?.rights;
        match step.action {
            Action::Put | Action::Atomic(_) if rights & wire::MAY_PUT == 0 => {
                Err(TransferError::READ_ONLY)
            }
            Action::Atomic(_) if rights & wire::MAY_ATOMIC == 0 => Err(NO_WORDS),
            Action::Atomic(_) => check_word(step.offset, remote.len),
            _ => check_range(step.offset, step.span.len(), remote.len),
        }
    }

    #[inline(always)]
    pub(super) fn access(
        &mut self,
        targets: &[RemoteRegion],
        step: Step,
        counter: Option<usize>,
        buffer: Buffer,
    ) -> Request {
        let raise = counter.map(|at| Step::atomic(Atomic::Add(1), at));
        // A bad argument touches nothing, but a peer that has failed does not stop the others.
        let mut failure = None;
        for &remote in targets {
            let can_raise = || raise.map_or(Ok(()), |raise| self.check(remote, raise));
            match self.check(remote, step).and_then(|()| can_raise()) {
                Ok(()) => {}
                Err(error @ TransferError::PeerFailed { .. }) => failure = failure.or(Some(error)),
                Err(error) => return self.state.requests.insert_failed(buffer, error),
            }
        }
        let peer = targets.first().map_or(0, |remote| remote.peer);
        let request = self.state.begin_access(peer, step.span.len(), buffer);
        let (index, has_failed) = (request.index, failure.is_some());
        failure
            .into_iter()
            .for_each(|error| self.state.requests.set_error(index, error));
        for &remote in targets {
            if !has_failed || self.attachment(remote).is_ok() {
                self.access_one(index, remote, step, counter);
            }
        }
        if self.state.requests[index].detail == 0 {
            self.state.requests.finish(index);
        } else if step.span.len() >= STRIPED || self.has_device {
            // Its pieces were only queued, and the caller may now compute for a long time.
            self.run_pending();
        }
        self.begin_gets();
        request
    }

    #[inline(always)]
    fn access_one(
        &mut self,
        index: u32,
        remote: RemoteRegion,
        mut step: Step,
        mut counter: Option<usize>,
    ) {
        if self.state.requests[index].buffer.is_on_gpu() && !step.span.is_empty() {
            let operation = self.state.begin_operation(remote, index, counter);
            return self.state.gate_step(operation, step);
        }
        let finds = step.is_atomic();
        let mut outcome = self.try_at_once(remote, step);
        if let Some(at) = counter.take_if(|_| matches!(outcome, Outcome::Done(_))) {
            step = Step::atomic(Atomic::Add(1), at);
            outcome = self.try_at_once(remote, step);
        }
        match outcome {
            Outcome::Done(value) if finds => {
                self.state.requests.set_output(index, Output::Value(value))
            }
            Outcome::Done(_) => {}
            _ => {
                let operation = self.state.begin_operation(remote, index, counter);
                self.state.operations[operation].value = finds.then_some(0);
                self.queue(operation, step, outcome);
            }
        }
    }

    pub(super) fn access_blocks(
        &mut self,
        remote: RemoteRegion,
        action: Action,
        blocks: &[Block],
        buffer: Buffer,
    ) -> Request {
        let (whole, is_on_gpu) = (buffer.span(), buffer.is_on_gpu());
        let step = |&Block {
                        remote: offset,
                        local,
                        len,
                    }: &Block| {
            let step = Step::new(action, part_of(whole, local, len)?, offset);
            self.check(remote, step).map(|()| step)
        };
        let steps = (self.attachment(remote)).and_then(|_| blocks.iter().map(step).collect());
        let steps: Vec<Step> = match steps {
            Ok(steps) => steps,
            Err(error) => return self.state.requests.insert_failed(buffer, error),
        };
        let len = (steps.iter()).fold(0, |sum: usize, step| sum.saturating_add(step.span.len()));
        let request = self.state.begin_access(remote.peer, len, buffer);
        let operation = self.state.begin_operation(remote, request.index, None);
        self.state.operations[operation].pending = 1;
        for step in steps.into_iter().filter(|step| !step.span.is_empty()) {
            match &self.state.regions.attachments[remote.index].own {
                _ if is_on_gpu => self.state.gate_step(operation, step),
                Some(own) if own.on_gpu().is_none() => drop(apply(step, own)),
                _ => self.queue(operation, step, Outcome::Full),
            }
        }
        self.state.piece_done(Owner::Operation(operation), 0);
        self.run_pending();
        self.begin_gets();
        request
    }

    /// The first lane, its link and the key, if the link itself does this step.
    #[inline(always)]
    fn native(&self, remote: RemoteRegion, step: Step) -> Option<(usize, usize, Imported)> {
        let attachment = &self.state.regions.attachments[remote.index];
        let &(lane, link, key) = attachment.keys.first()?;
        let has_atomics =
            || attachment.rights & wire::NATIVE_ATOMIC != 0 && self.links[link].abilities.atomics;
        if !step.is_atomic() || has_atomics() {
            return Some((lane, link, key));
        }
        let card = usize::from(attachment.rights >> wire::CARD_SHIFT).checked_sub(1)?;
        let mut keys = attachment.keys.iter().copied();
        keys.find(|&(lane, link, _)| lane == card && self.links[link].abilities.card_atomics)
    }

    /// Does or starts a step that is one call to one link. `Full` means that it must be queued.
    #[inline(always)]
    fn try_at_once(&mut self, remote: RemoteRegion, step: Step) -> Outcome {
        let (attachment, len) = (
            &self.state.regions.attachments[remote.index],
            step.span.len(),
        );
        if len == 0 && !step.is_atomic() {
            return Outcome::Done(0);
        }
        let is_one_piece = len < STRIPED || attachment.keys.len() == 1 && len <= MAX_COPY;
        let Some((lane, link, key)) = self.native(remote, step).filter(|_| is_one_piece) else {
            let own = attachment.own.as_ref().filter(|own| own.on_gpu().is_none());
            let own = own.filter(|_| !(step.is_atomic() && attachment.loops_back));
            return own.map_or(Outcome::Full, |own| {
                Outcome::Done(apply(step, own).unwrap_or(0))
            });
        };
        if self.must_register(link) && !step.is_atomic() {
            return Outcome::Full;
        }
        let outcome = self.start_piece(link, remote.peer, step.transfer(0, key)).1;
        if outcome != Outcome::Full && !step.is_atomic() {
            self.state.count(remote.peer, lane, step.action, len);
        }
        outcome
    }

    /// Adds to an operation a step that has started, or that must be queued.
    #[inline(never)]
    pub(super) fn queue(&mut self, index: usize, step: Step, outcome: Outcome) {
        let remote = self.state.operations[index].remote;
        // Its own region comes here only for its card's atomics, or if it is on a GPU.
        let attachment = &self.state.regions.attachments[remote.index];
        if let (true, Action::Atomic(operation)) = (attachment.loops_back, step.action) {
            let (region, serial) = (attachment.region, self.state.operations[index].serial);
            self.state.operations[index].pending += 1;
            let asker = Asker::Operation { index, serial };
            return self.state.loop_back(asker, region, step.offset, operation);
        } else if attachment.own.is_some() {
            return self.state.gate_step(index, step);
        }
        let (peer, len) = (remote.peer, step.span.len());
        let Some((first, _, key)) = self.native(remote, step) else {
            (self.state).count(peer, self.state.peers[peer].lead, step.action, len);
            let is_first = self.state.emulate(index, step);
            // Frames keep their order, so the counter can follow without a round trip.
            let operation = &mut self.state.operations[index];
            if let Some(counter) = operation.counter.take_if(|_| operation.pending == 1) {
                (self.state).emulate(index, Step::atomic(Atomic::Add(1), counter));
            }
            if is_first {
                self.pump_controls(peer);
                self.send_asks(peer, &mut Budget::default());
            }
            return;
        };
        if outcome == Outcome::Started {
            self.state.operations[index].pending += 1;
            self.state.peers[peer].lanes[first]
                .pace
                .ask(len, self.state.now);
            return self.state.take_off(InFlight {
                peer,
                lane: first,
                piece: step.transfer(index, key),
                via: None,
            });
        }
        let keys = self.state.regions.attachments[remote.index].keys.clone();
        let lanes = keys
            .iter()
            .map(|&(lane, ..)| lane)
            .skip_while(|&lane| lane != first);
        let lanes: PerLane<usize> = lanes.take((len / MIN_STRIPE).max(1)).collect();
        let mut skip = 0;
        for (lane, len) in self.state.peers[peer].shares(&lanes, len) {
            let key = keys.iter().find(|key| key.0 == lane);
            if let (Some(&(.., key)), Some(span)) = (key, step.span.part(skip, len)) {
                self.state.count(peer, lane, step.action, len);
                self.state.operations[index].pending += 1;
                let (now, stripe) = (
                    self.state.now,
                    Step::new(step.action, span, step.offset + skip),
                );
                let own = &mut self.state.backlog(peer).lanes[lane];
                own.pace.ask(len, now);
                own.transfers.push_back(stripe.transfer(index, key));
            }
            skip += len;
        }
    }

    /// Adds to an operation a piece that a lane has failed to do.
    pub(super) fn redo(&mut self, index: usize, piece: Transfer) {
        let action = match piece.verb {
            Verb::Atomic(_, operation) => Action::Atomic(operation),
            Verb::Get(_) => Action::Get,
            _ => Action::Put,
        };
        let step = Step::new(action, piece.span, piece.at as usize);
        self.queue(index, step, Outcome::Full);
    }

    /// Goes on to an operation's counter, or ends it.
    pub(super) fn settle_operation(&mut self, index: usize) {
        let operation = &mut self.state.operations[index];
        let remote = operation.remote;
        if let Some(counter) = operation.counter {
            if !self.state.peers[remote.peer].is_listening {
                return;
            }
            operation.counter = None;
            let step = Step::atomic(Atomic::Add(1), counter);
            match self.try_at_once(remote, step) {
                Outcome::Done(_) => {}
                outcome => return self.queue(index, step, outcome),
            }
        }
        let peer = remote.peer;
        let is_in_doubt = self.state.operations[index].is_in_doubt;
        let error = is_in_doubt.then_some(TransferError::InDoubt { peer });
        self.state.end_operation(index, error.as_ref());
        self.state.regions.attachments[remote.index].operations -= 1;
        self.drop_if_closed(remote.index);
    }
}

/// Does a step to a region of this endpoint's own.
fn apply(step: Step, own: &Memory) -> Result<u64, TransferError> {
    match step.action {
        // SAFETY: a put's span is readable.
        Action::Put => own.write(step.offset, unsafe { bytes_of(step.span) })?,
        Action::Get => {
            // SAFETY: a get's span is writable, and nothing else uses it.
            let into =
                unsafe { std::slice::from_raw_parts_mut(step.span.start(), step.span.len()) };
            own.read(step.offset, into)?;
        }
        Action::Atomic(operation) => return Ok(operation.apply(own.word(step.offset)?)),
    }
    Ok(0)
}

impl State {
    #[inline(always)]
    fn count(&mut self, peer: Peer, lane: usize, action: Action, len: usize) {
        let lane = &mut self.peers[peer].lanes[lane];
        match action {
            Action::Get => lane.counts.bytes_received += len as u64,
            _ => lane.counts.bytes_sent += len as u64,
        }
    }

    #[inline(always)]
    fn begin_access(&mut self, peer: Peer, len: usize, buffer: Buffer) -> Request {
        (self.requests).insert_with(Stage::Accessing, buffer, |slot| {
            (slot.status, slot.detail) = (Status::new(peer, 0, len), 0);
        })
    }

    fn begin_operation(
        &mut self,
        remote: RemoteRegion,
        request: u32,
        counter: Option<usize>,
    ) -> usize {
        self.regions.attachments[remote.index].operations += 1;
        self.peers[remote.peer].operations += 1;
        self.requests[request].detail += 1;
        self.operation_serial += 1;
        self.operations.insert(Operation {
            remote,
            request,
            serial: self.operation_serial,
            counter,
            pending: 0,
            value: None,
            is_in_doubt: false,
        })
    }

    pub(super) fn end_operation(&mut self, index: usize, error: Option<&TransferError>) {
        let operation = self.operations.remove(index);
        let index = operation.request;
        if let Some(them) = self.peers.get_mut(operation.remote.peer) {
            them.operations -= 1;
        }
        match (error, operation.value) {
            (Some(error), _) => self.requests.set_error(index, error.clone()),
            (None, Some(value)) => self.requests.set_output(index, Output::Value(value)),
            (None, None) => {}
        }
        self.requests[index].detail -= 1;
        if self.requests[index].detail == 0 {
            self.requests.finish(index);
        }
        self.advance_flushes(&operation, error);
    }
}
