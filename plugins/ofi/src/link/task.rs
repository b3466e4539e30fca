//! Operations from their start to their report.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::{mem, slice};

use mca_core::link::sequence::Landing;
use mca_core::link::{Head, LinkError, PeerIndex, Sink, Span};

use super::pool::{BUFFER, Table};
use super::{ANNOUNCE, FRAME, OfiLink, READY, Report};
use crate::endpoint::{Local, Operation, Refused, Registration};

/// What a task is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A buffer of ours that waits for messages.
    Listen,
    /// A message in a buffer of ours.
    Message,
    /// Another, which asks for a receipt and holds nothing back.
    Receipt,
    /// Lent memory, with the token to report.
    Token(u64),
    /// Lent memory that a bulk frame goes into.
    Place(Head),
    /// Memory of ours for a body that this peer was asked for before it was renewed.
    Discard(PeerIndex),
    /// The same, once it has been cancelled.
    Discarded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// A bulk frame whose receiver has yet to name its tag.
    Announced,
    /// The provider had no room for it.
    Waiting,
    /// The provider has it.
    Started,
}

pub(super) struct Task {
    pub(super) peer: Option<PeerIndex>,
    pub(super) purpose: Purpose,
    pub(super) stage: Stage,
    pub(super) operation: Operation,
    /// What is left to move.
    pub(super) local: Local,
    pub(super) registration: Option<Registration>,
    /// What `local` points at, for a source that could not be registered or a body that nobody wants.
    pub(super) copy: Vec<u8>,
}

impl Task {
    #[inline]
    pub(super) fn new(
        peer: Option<PeerIndex>,
        purpose: Purpose,
        operation: Operation,
        local: Local,
    ) -> Self {
        Self {
            peer,
            purpose,
            stage: Stage::Waiting,
            operation,
            local,
            registration: None,
            copy: Vec::new(),
        }
    }

    /// The peer whose count of tasks it is in.
    #[inline]
    fn holder(&self) -> Option<PeerIndex> {
        self.peer.filter(|_| self.purpose != Purpose::Receipt)
    }

    /// Whether its memory is one of the link's message buffers.
    #[inline]
    pub(super) fn is_pooled(&self) -> bool {
        matches!(
            self.purpose,
            Purpose::Listen | Purpose::Message | Purpose::Receipt
        )
    }

    pub(super) fn borrows(&self) -> bool {
        matches!(self.purpose, Purpose::Token(_) | Purpose::Place(_))
    }
}

/// Lent memory, for a provider that wants no descriptor.
pub(super) fn unregistered(span: Span) -> Local {
    Local {
        span,
        descriptor: ptr::null_mut(),
    }
}

impl OfiLink {
    #[inline]
    pub(super) fn add_task(&mut self, task: Task) -> usize {
        if let Some(peer) = task.holder().and_then(|peer| self.peers.get(peer)) {
            peer.pending += 1;
        }
        self.tasks.insert(task)
    }

    #[inline]
    pub(super) fn end_task(&mut self, index: usize) {
        let Some(task) = self.tasks.remove(index) else {
            return;
        };
        if let Some(peer) = task.holder().and_then(|peer| self.peers.get(peer)) {
            peer.pending -= 1;
        }
        if task.is_pooled() {
            self.buffers.give_back(task.local);
        }
    }

    /// Hands a task to the provider. False means no room.
    #[inline]
    pub(super) fn try_start(&mut self, index: usize) -> bool {
        let context = self.tasks.context(index);
        let Some(task) = self.tasks.get(index) else {
            return true;
        };
        let span = task
            .local
            .span
            .part(0, self.endpoint.limits.message)
            .unwrap_or(task.local.span);
        // SAFETY: a started task is kept until its completion is read, or the endpoint is shut.
        match unsafe {
            self.endpoint
                .start(task.operation, Local { span, ..task.local }, context)
        } {
            Ok(()) => task.stage = Stage::Started,
            Err(Refused::Busy) => return false,
            Err(Refused::Error(code)) => self.abort(index, code),
        }
        true
    }

    /// Hands a task to the provider, now or when it has room.
    #[inline]
    pub(super) fn start(&mut self, index: usize) {
        if !self.try_start(index) {
            self.waiting.push(index);
            self.tasks
                .get(index)
                .into_iter()
                .for_each(|task| task.stage = Stage::Waiting);
        }
    }

    #[cold]
    fn abort(&mut self, index: usize, code: c_int) {
        if let Some(peer) = self.tasks.get(index).and_then(|task| task.peer) {
            self.fail_with(peer, code);
        }
        self.end_task(index);
    }

    /// Lets the provider work, and says whether anything ended. With no sink, reports are kept.
    #[inline]
    pub(super) fn progress(&mut self, mut sink: Option<&mut (dyn Sink + '_)>) -> bool {
        let mut ended = mem::take(&mut self.ended);
        // An error with no context belongs to an injected message, whose peer is not told.
        self.endpoint.complete(|context, result| {
            // SAFETY: the provider gives back the contexts that it was given.
            ended.extend(
                NonNull::new(context)
                    .map(|context| (unsafe { Table::<Task>::index(context) }, result)),
            );
        });
        let any = !ended.is_empty();
        for (index, result) in ended.drain(..) {
            self.finish(index, result, sink.as_deref_mut());
        }
        self.ended = ended;
        any
    }

    #[inline]
    fn finish(
        &mut self,
        index: usize,
        result: Result<usize, c_int>,
        sink: Option<&mut (dyn Sink + '_)>,
    ) {
        let Some(task) = self
            .tasks
            .get(index)
            .filter(|task| task.stage == Stage::Started)
        else {
            return;
        };
        let (peer, span) = (task.peer, task.local.span);
        let report = match (task.purpose, result) {
            (Purpose::Listen, _) => {
                if let Ok(len @ ..=BUFFER) = result {
                    // SAFETY: the provider has written that much, and is done with the buffer.
                    self.take_in(unsafe { slice::from_raw_parts(span.start(), len) }, sink);
                }
                return self.start(index);
            }
            (_, Err(code)) => return self.abort(index, code),
            (Purpose::Message | Purpose::Discard(_) | Purpose::Discarded, _) => {
                return self.end_task(index);
            }
            (Purpose::Receipt, _) => {
                if let Some(peer) = peer {
                    self.peers.end_flush(peer);
                }
                return self.end_task(index);
            }
            _ if (peer.and_then(|peer| self.peers.get(peer))).is_none_or(|peer| peer.is_cut()) => {
                return self.end_task(index);
            }
            (Purpose::Place(head), Ok(len)) if len == span.len() => Report::Placed(head, len),
            (Purpose::Place(_), _) => return self.abort(index, libc::EMSGSIZE),
            (Purpose::Token(token), _) => {
                let moved = self.endpoint.limits.message;
                if let Some(rest) = span
                    .part(moved, span.len().saturating_sub(moved))
                    .filter(|rest| !rest.is_empty())
                    && let Operation::Read { address, .. } | Operation::Write { address, .. } =
                        &mut task.operation
                {
                    (*address, task.local.span) = (address.wrapping_add(moved as u64), rest);
                    return self.start(index);
                }
                if let (Some(peer), Operation::SendTagged { .. }) = (peer, task.operation) {
                    self.peers.sent_bytes(peer, span.len());
                }
                Report::Done(token)
            }
        };
        self.end_task(index);
        self.reports.extend(peer.map(|peer| (peer, report)));
    }

    #[inline]
    fn take_in(&mut self, message: &[u8], sink: Option<&mut (dyn Sink + '_)>) {
        let Some((header, body)) = self.sequencer.read(message) else {
            return;
        };
        match (header.kind, body.as_chunks()) {
            (FRAME, _) => self.sequencer.frame(header, body, sink),
            (ANNOUNCE, (&[len, ticket], [])) if self.abilities.bulk => {
                let len = usize::try_from(u64::from_le_bytes(len)).unwrap_or(usize::MAX);
                self.sequencer.bulk(header, len, u64::from_le_bytes(ticket));
            }
            (READY, _) => {
                let ([ticket, tag], sender) = (header.head, self.sequencer.peer(header.sender));
                if let (Some(sender), Some(sink)) = (sender, sink) {
                    sink.arriving(sender);
                }
                let task = self.tasks.get(ticket as usize);
                if let Some(task) =
                    task.filter(|task| task.stage == Stage::Announced && task.peer == sender)
                    && let Operation::SendTagged { to, .. } = task.operation
                {
                    task.operation = Operation::SendTagged { to, tag };
                    self.start(ticket as usize);
                }
            }
            _ => {}
        }
    }

    /// Posts the receive of a bulk frame, and only then asks for the body: one that came
    /// unexpected would be copied, or would hold up the connection.
    pub(super) fn land(&mut self, landing: Landing<u64>) {
        let Some(peer) = landing.peer else { return };
        let Some(span) = landing.span else {
            return self.peers.fail(
                peer,
                LinkError::new("it sent a bulk frame that nobody expects"),
            );
        };
        if self.peers.live(peer).is_none() {
            return;
        }
        self.last_tag += 1;
        // Providers may keep the high bits of a tag for themselves.
        let tag = self.last_tag & ((1 << 47) - 1);
        let receive = Task::new(
            Some(peer),
            Purpose::Place(landing.head),
            Operation::ReceiveTagged { tag },
            unregistered(span),
        );
        let index = self.add_task(receive);
        self.start(index);
        self.send_notice(peer, READY, [landing.handle, tag], 0);
    }
}
