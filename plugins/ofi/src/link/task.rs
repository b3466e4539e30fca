//! Operations from their start to their report.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::{mem, slice};

use mca_core::link::{PeerIndex, Registered, Sink, Span};

use super::OfiLink;
use super::bulk::Fetch;
use super::pool::Table;
use crate::endpoint::{Local, Operands, Operation, Refused, Registration};

/// What a task is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A buffer of ours that waits for messages.
    Listen,
    /// A message in a buffer of ours.
    Message,
    /// Another, which holds nothing back: a flush, a receipt, word of a fetch, or a repeat.
    Receipt,
    /// A put or get, with the token to report.
    Token(u64),
    /// An atomic, in a buffer of ours, with the token to report.
    Atomic(u64),
    /// The read of a bulk frame's body into a bounce buffer, which holds nothing back.
    Fetch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The provider had no room for it.
    Waiting,
    /// The provider has it.
    Started,
}

/// The registration by which a card reaches the caller's memory.
#[derive(Default)]
pub(super) enum Lent {
    #[default]
    Nothing,
    /// One of the caller's.
    Within(Registered),
    Own(#[expect(dead_code, reason = "it is kept to be dropped")] Registration),
    /// One of the caller's that the provider would keep if it were ended.
    Cached,
}

pub(super) struct Task {
    pub(super) peer: Option<PeerIndex>,
    pub(super) purpose: Purpose,
    pub(super) stage: Stage,
    pub(super) operation: Operation,
    /// What is left to move.
    pub(super) local: Local,
    pub(super) lent: Lent,
    pub(super) fetch: Option<Box<Fetch>>,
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
            lent: Lent::Nothing,
            fetch: None,
        }
    }

    /// The peer whose count of tasks it is in.
    #[inline]
    fn holder(&self) -> Option<PeerIndex> {
        (self.peer).filter(|_| !matches!(self.purpose, Purpose::Receipt | Purpose::Fetch))
    }

    /// An atomic counts, so that none lands after its caller has been told that it failed.
    pub(super) fn borrows(&self) -> bool {
        !matches!(self.lent, Lent::Nothing) || matches!(self.purpose, Purpose::Atomic(_))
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
        if let Some(fetch) = task.fetch {
            self.buffers.give_back_bounce(fetch.buffer);
        } else if !matches!(task.purpose, Purpose::Token(_)) {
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
            Err(Refused::Error(code)) => return self.abort(index, code),
        }
        true
    }

    /// Hands a task to the provider, now or when it has room.
    #[inline]
    pub(super) fn start(&mut self, index: usize) {
        if !self.try_start(index) {
            self.postpone(index);
        }
    }

    fn postpone(&mut self, index: usize) {
        if let Some(task) = self.tasks.get(index) {
            task.stage = Stage::Waiting;
            self.waiting.push(index);
        }
    }

    /// Ends a task that has failed. False means that it is to be started again instead.
    #[cold]
    fn abort(&mut self, index: usize, code: c_int) -> bool {
        if let Some(&mut Task {
            peer: Some(peer),
            purpose,
            ..
        }) = self.tasks.get(index)
        {
            self.fail_with(peer, code);
            // Its connection was replaced. A message is repeated as part of the opening, but a read is not.
            if purpose == Purpose::Fetch && self.peers.live(peer).is_some() {
                return false;
            }
        }
        self.end_task(index);
        true
    }

    /// Lets the provider work, and says whether anything ended. With no sink, reports are kept.
    #[inline]
    pub(super) fn progress(&mut self, mut sink: Option<&mut (dyn Sink + '_)>) -> bool {
        let (mut ended, mut has_lost_inject) = (mem::take(&mut self.ended), false);
        self.endpoint
            .complete(|context, result| match NonNull::new(context) {
                // SAFETY: the provider gives back the contexts that it was given.
                Some(context) => ended.push((unsafe { Table::<Task>::index(context) }, result)),
                None => has_lost_inject |= result.is_err(),
            });
        let any = !ended.is_empty() || has_lost_inject;
        for (index, result) in ended.drain(..) {
            self.finish(index, result, sink.as_deref_mut());
        }
        self.ended = ended;
        if has_lost_inject {
            // Nothing says whose it was. A flush fails, or shows its receiver the gap.
            self.peers.flush_all_soon();
        }
        any
    }

    #[inline]
    pub(super) fn finish(
        &mut self,
        index: usize,
        result: Result<usize, c_int>,
        sink: Option<&mut (dyn Sink + '_)>,
    ) {
        let task = self.tasks.get(index);
        let Some(task) = task.filter(|task| task.stage == Stage::Started) else {
            return;
        };
        match (task.purpose, task.peer, result) {
            (Purpose::Listen, ..) => {
                if let Some(message) = result.ok().and_then(|len| task.local.span.part(0, len)) {
                    // SAFETY: the provider has written that much, and is done with the buffer.
                    let bytes = unsafe { slice::from_raw_parts(message.start(), message.len()) };
                    self.take_in(bytes, sink);
                }
                return self.start(index);
            }
            (.., Err(code)) => {
                if !self.abort(index, code) {
                    self.postpone(index);
                }
                return;
            }
            (Purpose::Receipt, Some(peer), _) if self.endpoint.facts.proves_arrival => {
                self.peers.end_flush(peer);
            }
            (Purpose::Fetch, Some(peer), _)
                if self.peers.get(peer).is_some_and(|it| !it.is_cut()) =>
            {
                self.land(index, peer);
            }
            (purpose @ (Purpose::Token(token) | Purpose::Atomic(token)), Some(peer), _)
                if self.peers.get(peer).is_some_and(|it| !it.is_cut()) =>
            {
                let found = match purpose {
                    // SAFETY: its buffer starts with these, and the provider is done with it.
                    Purpose::Atomic(_) => unsafe {
                        (*task.local.span.start().cast::<Operands>()).found
                    },
                    _ => 0,
                };
                if self.next_step(index).is_some() {
                    return self.start(index);
                }
                self.done.push((peer, token, found));
            }
            _ => {}
        }
        self.end_task(index);
    }

    /// Turns a put, get or atomic into its next step, if it has one.
    fn next_step(&mut self, index: usize) -> Option<()> {
        let (task, most) = (self.tasks.get(index)?, self.endpoint.limits.message);
        let span = task.local.span;
        match &mut task.operation {
            Operation::Read { address, .. } | Operation::Write { address, .. }
                if span.len() > most =>
            {
                *address = address.wrapping_add(most as u64);
                task.local.span = span.part(most, span.len() - most)?;
            }
            // The word may still be in the card's cache. cxi refuses to flush it as part of an atomic under a key
            // that can be ended, so this is the empty write by which it would.
            &mut Operation::Atomic {
                to, address, key, ..
            } => {
                task.operation = Operation::Write { to, address, key };
                task.local.span = Span::new(span.start(), 0);
            }
            // A read does not pass the writes before it.
            &mut Operation::Write { to, address, key }
                if self.endpoint.facts.writes_end_early && !span.is_empty() =>
            {
                task.operation = Operation::Read {
                    from: to,
                    address: address.wrapping_add(span.len() as u64 - 1),
                    key,
                };
                let scratch = self.buffers.scratch()?;
                let span = Span::new(scratch.span.start(), 1);
                (task.local, task.lent) = (Local { span, ..scratch }, Lent::Nothing);
            }
            _ => return None,
        }
        Some(())
    }
}
