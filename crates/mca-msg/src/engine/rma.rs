//! Puts, gets and atomics on attached regions: by the link where it can, else in frames.

#![allow(unsafe_code)]

mod emulation;

use mca_core::link::{Atomic, Outcome, Span};

pub(super) use self::emulation::Emulation;
use super::Engine;
use super::pump::{InFlight, MAX_PIECE, Owner, Transfer, Verb};
use super::send::bytes_of;
use crate::region::{Mapping, check_range, check_word};
use crate::requests::Stage;
use crate::{Buffer, Peer, RemoteRegion, Request, Status, TransferError};

/// Operations that finish at once make no progress, so every so many do, to hear revocations.
const OPERATIONS_PER_POLL: u32 = 1024;
/// Below this, an operation takes one lane.
const STRIPED: usize = 64 << 10;

#[derive(Clone, Copy)]
enum Action {
    Put,
    Get,
    Atomic(Atomic),
}

/// One thing to do to a region. The span is valid until the request that waits for it finishes.
#[derive(Clone, Copy)]
struct Step {
    action: Action,
    span: Span,
    offset: usize,
}

impl Step {
    fn atomic(operation: Atomic, offset: usize) -> Self {
        Self {
            action: Action::Atomic(operation),
            span: Span::new(std::ptr::dangling_mut(), 0),
            offset,
        }
    }

    fn verb(self, key: u64, skip: usize) -> Verb {
        let at = (self.offset + skip) as u64;
        match self.action {
            Action::Put => Verb::Put { key, at },
            Action::Get => Verb::Get { key, at },
            Action::Atomic(operation) => Verb::Atomic { key, at, operation },
        }
    }

    fn apply(self, own: &Mapping) -> Result<u64, TransferError> {
        let (start, len) = (self.span.start(), self.span.len());
        match self.action {
            // SAFETY: a put's span is readable.
            Action::Put => own.write(self.offset, unsafe { bytes_of(self.span) })?,
            Action::Get => {
                // SAFETY: a get's span is writable, and nothing else uses it.
                let into = unsafe { std::slice::from_raw_parts_mut(start, len) };
                own.read(self.offset, into)?;
            }
            Action::Atomic(operation) => return own.apply(self.offset, operation),
        }
        Ok(0)
    }
}

/// An unfinished step, and the counter to raise after it.
pub(super) struct Operation {
    remote: RemoteRegion,
    request: u32,
    counter: Option<usize>,
    pub(super) pending: usize,
    pub(super) value: u64,
}

impl Engine {
    /// Starts a put of `buffer` to each target, after which that target's counter goes up by one.
    pub fn iput(
        &mut self,
        targets: &[RemoteRegion],
        offset: usize,
        mut buffer: Buffer,
        counter: Option<usize>,
    ) -> Request {
        let (action, span) = (Action::Put, buffer.span());
        self.access(
            targets,
            Step {
                action,
                span,
                offset,
            },
            counter,
            buffer,
        )
    }

    /// Starts a get into `buffer`.
    pub fn iget(&mut self, remote: RemoteRegion, offset: usize, mut buffer: Buffer) -> Request {
        let (action, span) = (Action::Get, buffer.span());
        self.access(
            &[remote],
            Step {
                action,
                span,
                offset,
            },
            None,
            buffer,
        )
    }

    /// Puts, and returns when the bytes are visible at the target.
    #[inline]
    pub fn put(
        &mut self,
        to: RemoteRegion,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), TransferError> {
        let (action, span) = (
            Action::Put,
            Span::new(bytes.as_ptr().cast_mut(), bytes.len()),
        );
        self.access_now(
            to,
            Step {
                action,
                span,
                offset,
            },
        )
        .map(drop)
    }

    /// Gets into `bytes`.
    #[inline]
    pub fn get(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), TransferError> {
        let (action, span) = (Action::Get, Span::new(bytes.as_mut_ptr(), bytes.len()));
        self.access_now(
            from,
            Step {
                action,
                span,
                offset,
            },
        )
        .map(drop)
    }

    /// Applies an atomic operation, and returns the value from before it.
    #[inline]
    pub fn atomic(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        operation: Atomic,
    ) -> Result<u64, TransferError> {
        self.access_now(remote, Step::atomic(operation, offset))
    }

    /// Waits until the operations on `peer`'s regions, or on all, have finished.
    pub fn flush(&mut self, peer: Option<Peer>) -> Result<(), TransferError> {
        let unfinished = self.state.operations.iter().map(|(_, o)| o.remote.peer);
        let targets: Vec<Peer> = peer.map_or_else(|| unfinished.collect(), |peer| vec![peer]);
        for &peer in &targets {
            self.wait_until(None, |engine| {
                let them = engine.state.peers.get(peer as usize);
                them.is_none_or(|them| them.operations == 0)
            });
        }
        let lost = |&peer: &Peer| match self.state.peers.get_mut(peer as usize) {
            None => Some(TransferError::UnknownPeer(peer)),
            Some(them) => them.failure().filter(|_| them.lost_operations),
        };
        match peer {
            Some(peer) => Some(peer).iter().find_map(lost),
            None => targets.iter().find_map(lost),
        }
        .map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn check(&mut self, remote: RemoteRegion, step: Step) -> Result<(), TransferError> {
        if let Err(error) = self.attachment(remote) {
            self.state.report(remote.peer);
            return Err(error);
        }
        match step.action {
            Action::Atomic(_) => check_word(step.offset, remote.len),
            _ => check_range(step.offset, step.span.len(), remote.len),
        }
    }

    #[inline(always)]
    fn poll_now_and_then(&mut self) {
        self.accesses = self.accesses.wrapping_add(1);
        if self.accesses.is_multiple_of(OPERATIONS_PER_POLL) {
            self.progress();
        }
    }

    #[inline(always)]
    fn access_now(&mut self, remote: RemoteRegion, step: Step) -> Result<u64, TransferError> {
        self.check(remote, step)?;
        let value = self.lending(|engine| match engine.begin(remote, step, None) {
            Ok(value) => Ok(value),
            Err(operation) => engine.await_operation(operation, step.span),
        });
        self.poll_now_and_then();
        value
    }

    #[inline(never)]
    fn await_operation(&mut self, operation: usize, span: Span) -> Result<u64, TransferError> {
        let request = (self.state.requests).insert(Stage::Accessing, span, Buffer::default());
        self.state.requests[request.index].detail = 1;
        self.state.operations[operation].request = request.index;
        self.run_pending();
        let result = self.wait(request).result;
        result.map(|_| self.state.requests[request.index].value)
    }

    fn access(
        &mut self,
        targets: &[RemoteRegion],
        step: Step,
        counter: Option<usize>,
        buffer: Buffer,
    ) -> Request {
        let request = (self.state.requests).insert(Stage::Accessing, step.span, buffer);
        let (index, len) = (request.index, step.span.len());
        let peer = targets.first().map_or(0, |remote| remote.peer);
        self.state.requests[index].status = Status { peer, tag: 0, len };
        // A bad argument touches nothing, but a peer that has failed does not stop the others.
        let mut refusal = None;
        for &remote in targets {
            let counter_fits = || counter.map_or(Ok(()), |at| check_word(at, remote.len));
            match self.check(remote, step).and_then(|()| counter_fits()) {
                Ok(()) => {}
                Err(error @ TransferError::PeerFailed { .. }) => {
                    self.state.requests.set_error(index, error);
                }
                Err(error) => refusal = Some(error),
            }
        }
        if let Some(error) = refusal {
            self.state.requests.fail(index, error);
            return request;
        }
        let mut unfinished = 0;
        for &remote in targets {
            if self.attachment(remote).is_ok()
                && let Err(operation) = self.begin(remote, step, counter)
            {
                self.state.operations[operation].request = index;
                unfinished += 1;
            }
        }
        self.state.requests[index].detail = unfinished;
        if unfinished == 0 {
            self.state.requests.finish(index);
        } else if len >= STRIPED {
            // Its shares were only queued, and the caller may now compute for a long time.
            self.run_pending();
        }
        self.poll_now_and_then();
        request
    }

    /// Starts a checked step: its value if it has finished, else the operation that it became.
    #[inline(always)]
    fn begin(
        &mut self,
        remote: RemoteRegion,
        step: Step,
        counter: Option<usize>,
    ) -> Result<u64, usize> {
        let outcome = self.try_at_once(remote, step);
        match (outcome, counter) {
            (Outcome::Done(value), None) => Ok(value),
            (Outcome::Done(_), Some(counter)) => self.raise(remote, counter),
            _ => Err(self.defer(remote, step, counter, outcome)),
        }
    }

    fn raise(&mut self, remote: RemoteRegion, counter: usize) -> Result<u64, usize> {
        let step = Step::atomic(Atomic::Add(1), counter);
        match self.try_at_once(remote, step) {
            Outcome::Done(value) => Ok(value),
            outcome => Err(self.defer(remote, step, None, outcome)),
        }
    }

    /// Whether the link itself does this step.
    #[inline(always)]
    fn native(&self, remote: RemoteRegion, step: Step) -> Option<(usize, usize, u64)> {
        let &(lane, link, key) = self.state.regions.attachments[remote.index].keys.first()?;
        let is_atomic = matches!(step.action, Action::Atomic(_));
        (!is_atomic || self.links[link].abilities.atomics).then_some((lane, link, key))
    }

    /// Does or starts a step that is one call to one link. `Full` means that it must be queued.
    #[inline(always)]
    fn try_at_once(&mut self, remote: RemoteRegion, step: Step) -> Outcome {
        let (attachment, len) = (
            &self.state.regions.attachments[remote.index],
            step.span.len(),
        );
        if len == 0 && !matches!(step.action, Action::Atomic(_)) {
            return Outcome::Done(0);
        }
        let one_lane = len < STRIPED || attachment.keys.len() == 1 && len <= MAX_PIECE;
        let Some((lane, link, key)) = self.native(remote, step).filter(|_| one_lane) else {
            let own = attachment.own.as_ref();
            return own.map_or(Outcome::Full, |own| {
                Outcome::Done(step.apply(own).unwrap_or(0))
            });
        };
        let (owner, verb, span) = (Owner::Operation(0), step.verb(key, 0), step.span);
        let outcome = self
            .start_piece(link, remote.peer, Transfer { owner, verb, span })
            .1;
        if outcome != Outcome::Full {
            self.count(remote.peer, lane, step.action, len);
        }
        outcome
    }

    #[inline(always)]
    fn count(&mut self, peer: Peer, lane: usize, action: Action, len: usize) {
        let lane = &mut self.state.peers[peer as usize].lanes[lane];
        match action {
            Action::Get => lane.received += len as u64,
            _ => lane.sent += len as u64,
        }
    }

    /// Makes an operation of a step that has started, or that must be queued.
    #[inline(never)]
    fn defer(
        &mut self,
        remote: RemoteRegion,
        step: Step,
        counter: Option<usize>,
        outcome: Outcome,
    ) -> usize {
        self.state.regions.attachments[remote.index].operations += 1;
        self.state.peers[remote.peer as usize].operations += 1;
        let index = self.state.operations.insert(Operation {
            remote,
            request: 0,
            counter,
            pending: 0,
            value: 0,
        });
        self.queue(index, step, outcome);
        index
    }

    fn queue(&mut self, index: usize, step: Step, outcome: Outcome) {
        let remote = self.state.operations[index].remote;
        let (peer, owner) = (remote.peer, Owner::Operation(index));
        if outcome == Outcome::Started {
            self.state.operations[index].pending += 1;
            self.state.flights.insert(InFlight { peer, owner });
            return;
        }
        let Some((first, ..)) = self.native(remote, step) else {
            self.count(peer, 0, step.action, step.span.len());
            self.emulate(index, step);
            // Frames keep their order, so the counter can follow without a round trip.
            if let Some(counter) = self.state.operations[index].counter.take() {
                self.emulate(index, Step::atomic(Atomic::Add(1), counter));
            }
            self.pump_emulation(peer);
            return;
        };
        let keys = self.state.regions.attachments[remote.index].keys.clone();
        let lanes: Vec<usize> = keys.iter().map(|&(lane, ..)| lane).collect();
        let shares = match step.action {
            Action::Atomic(_) => vec![(first, 0, 0)],
            _ => self.state.peers[peer as usize].stripe(&lanes, step.span.len()),
        };
        for (lane, skip, len) in shares {
            let key = keys.iter().find(|key| key.0 == lane);
            if let (Some(&(.., key)), Some(span)) = (key, step.span.part(skip, len)) {
                self.count(peer, lane, step.action, len);
                self.state.operations[index].pending += 1;
                let verb = step.verb(key, skip);
                let job = Transfer { owner, verb, span };
                self.state.backlog(peer).lanes[lane].jobs.push_back(job);
            }
        }
    }

    /// Goes on to an operation's counter, or ends it.
    pub(super) fn settle_operation(&mut self, index: usize) {
        let operation = &mut self.state.operations[index];
        let remote = operation.remote;
        if let Some(counter) = operation.counter.take() {
            let step = Step::atomic(Atomic::Add(1), counter);
            match self.try_at_once(remote, step) {
                Outcome::Done(_) => {}
                outcome => return self.queue(index, step, outcome),
            }
        }
        self.end_operation(index);
        self.state.regions.attachments[remote.index].operations -= 1;
        self.drop_if_closed(remote.index);
    }

    fn end_operation(&mut self, index: usize) {
        let operation = self.state.operations.remove(index);
        self.state.peers[operation.remote.peer as usize].operations -= 1;
        let slot = &mut self.state.requests[operation.request];
        slot.detail -= 1;
        if slot.detail == 0 {
            slot.value = operation.value;
            self.state.requests.finish(operation.request);
        }
    }

    /// Ends the operations on a failed peer. Returns whether there were any.
    pub(super) fn fail_operations(&mut self, peer: Peer, error: &TransferError) -> bool {
        let operations = self.state.operations.iter();
        let its_own = operations.filter(|(_, operation)| operation.remote.peer == peer);
        let its_own: Vec<_> = its_own.map(|(index, o)| (index, o.request)).collect();
        for &(index, request) in &its_own {
            self.state.requests.set_error(request, error.clone());
            self.end_operation(index);
        }
        self.state.peers[peer as usize].lost_operations = !its_own.is_empty();
        !its_own.is_empty()
    }
}
