//! Receiving, probing and cancelling.

#![allow(unsafe_code)]

use mca_core::link::Span;

use super::peer::EAGER_OVERHEAD;
use super::{Engine, State, copy};
use crate::requests::{Requests, Slot, Stage};
use crate::{Buffer, Cause, Match, Peer, Request, Status, TransferError};

impl Engine {
    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&mut self, wanted: Match, mut buffer: Buffer) -> Request {
        self.post(wanted, buffer.span(), buffer)
    }

    /// Receives into `bytes`.
    #[inline]
    pub fn recv(&mut self, wanted: Match, bytes: &mut [u8]) -> Result<Status, TransferError> {
        let span = Span::new(bytes.as_mut_ptr(), bytes.len());
        self.borrowing(|engine| engine.post(wanted, span, Buffer::default()))
    }

    #[inline(always)]
    fn post(&mut self, wanted: Match, span: Span, buffer: Buffer) -> Request {
        let state = &mut self.state;
        let fill = |slot: &mut Slot| (slot.span, slot.wanted) = (span, wanted);
        let request = state.requests.insert_with(Stage::Posted, buffer, fill);
        let listening = |peer| state.peers.get(peer as usize).is_some_and(|p| p.listening);
        if let Some(arrival) = state.unexpected.find(wanted) {
            self.collect(request.index, arrival);
        } else if let Some(peer) = wanted.source().filter(|&peer| !listening(peer)) {
            self.refuse(request.index, peer);
        } else {
            state.posted.push(wanted, request.index);
        }
        request
    }

    #[cold]
    fn refuse(&mut self, index: u32, peer: Peer) {
        let error = self.state.usable(peer).err();
        self.state.report(peer);
        let error = error.unwrap_or(TransferError::UnknownPeer(peer));
        self.state.requests.fail(index, error);
    }

    /// Gives an unexpected message to a new receive.
    #[inline(never)]
    fn collect(&mut self, index: u32, slot: u32) {
        let state = &mut self.state;
        let arrival = state.unexpected.get(slot);
        let (peer, tag, len) = (arrival.peer, arrival.tag, arrival.len);
        let sender = &mut state.peers[peer as usize];
        if let Some(name) = arrival.announced {
            sender.held_announcements -= 1;
            let keys = arrival.bytes.clone();
            state.accept(index, Status { peer, tag, len }, name, keys);
        } else {
            sender.held_bytes -= len + EAGER_OVERHEAD;
            deliver(&mut state.requests, index, peer, tag, &arrival.bytes);
            state.return_credit(peer, len + EAGER_OVERHEAD, 0);
        }
        state.unexpected.remove(slot);
        self.run_pending();
    }

    /// The oldest message that a receive would take now.
    pub fn probe(&mut self, wanted: Match) -> Result<Option<Status>, TransferError> {
        self.progress();
        if let Some(slot) = self.state.unexpected.find(wanted) {
            let arrival = self.state.unexpected.get(slot);
            let (peer, tag, len) = (arrival.peer, arrival.tag, arrival.len);
            return Ok(Some(Status { peer, tag, len }));
        }
        if let Some(peer) = wanted.source() {
            let usable = self.state.usable(peer);
            usable.inspect_err(|_| self.state.report(peer))?;
            self.state.peers[peer as usize].watched = true;
        }
        Ok(None)
    }

    /// Ends a receive that has no message yet, or a send of which the peer has heard nothing.
    pub fn cancel(&mut self, request: Request) -> bool {
        let index = request.index;
        match self.state.requests.stage(request) {
            Some(Stage::Posted) => self.state.unpost(index, TransferError::Cancelled),
            Some(Stage::Queued) => {
                let peer = self.state.requests[index].status.peer;
                self.state.backlog(peer).sends.retain(|&send| send != index);
                self.end_rendezvous(index);
                self.state.requests.fail(index, TransferError::Cancelled);
            }
            _ => return false,
        }
        true
    }
}

impl State {
    /// Takes a message that fits the oldest receive, which is most of them, without a call.
    #[inline(always)]
    pub(super) fn on_short(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> bool {
        let Some(index) = self.posted.oldest_if(peer, tag) else {
            return false;
        };
        let (len, them) = (bytes.len(), &mut self.peers[peer as usize]);
        let owed = them.owed_bytes + len + EAGER_OVERHEAD;
        if owed > self.settings.eager_window / 4 || len > self.requests[index].span.len() {
            return false;
        }
        them.owed_bytes = owed;
        them.eager_received += len as u64;
        self.posted.remove_oldest();
        self.requests.finish_with(index, |slot| {
            slot.status = Status { peer, tag, len };
            // SAFETY: a receive's span is writable until it is collected, and is long enough.
            unsafe { copy(bytes.as_ptr(), slot.span.start(), len) };
        });
        true
    }

    #[inline(always)]
    pub(super) fn on_eager(&mut self, peer: Peer, tag: u64, bytes: &[u8]) {
        match self.posted.take(peer, tag) {
            Some(index) => {
                deliver(&mut self.requests, index, peer, tag, bytes);
                self.return_credit(peer, bytes.len() + EAGER_OVERHEAD, 0);
            }
            None => self.hold(peer, tag, bytes),
        }
    }

    #[inline(never)]
    fn hold(&mut self, peer: Peer, tag: u64, bytes: &[u8]) {
        let state = &mut self.peers[peer as usize];
        state.held_bytes += bytes.len() + EAGER_OVERHEAD;
        if state.held_bytes > self.settings.eager_window && !state.is_self {
            return self.fail_peer(peer, Cause::Protocol, &"it sent more than its credit");
        }
        self.unexpected.push(peer, tag, bytes.len(), None, bytes);
    }

    /// Ends a posted receive with an error.
    pub(super) fn unpost(&mut self, index: u32, error: TransferError) {
        self.posted.remove(self.requests[index].wanted, index);
        self.requests.fail(index, error);
    }
}

/// Records which message a receive has matched. Returns how much of it fits.
#[inline(always)]
pub(super) fn matched(requests: &mut Requests, index: u32, status: Status) -> usize {
    let slot = &mut requests[index];
    slot.status = status;
    let (Status { peer, tag, len }, capacity) = (status, slot.span.len());
    if len <= capacity {
        return len;
    }
    let error = TransferError::Truncated {
        peer,
        tag,
        len,
        capacity,
    };
    requests.set_error(index, error);
    capacity
}

#[inline(always)]
fn deliver(requests: &mut Requests, index: u32, peer: Peer, tag: u64, bytes: &[u8]) {
    let len = bytes.len();
    let fits = matched(requests, index, Status { peer, tag, len });
    // SAFETY: a receive's span is writable until it is collected, and `fits` is within both.
    unsafe { copy(bytes.as_ptr(), requests[index].span.start(), fits) };
    requests.finish(index);
}
