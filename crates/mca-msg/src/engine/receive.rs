//! Posting receives, and giving messages to them.

#![allow(unsafe_code)]

use mca_core::link::{Head, Span};
use mca_sys::copy;

use super::Engine;
use crate::buffer::{Buffer, bytes_of, span_of_mut};
use crate::error::{Cause, TransferError};
use crate::matcher::{Arrival, Body};
use crate::message::{Match, Peer, Request, Status};
use crate::requests::{ALLOCATES, CLAIMS, Slot, Stage};
use crate::state::State;
use crate::state::peer::EAGER_OVERHEAD;
use crate::state::transfer::Owner;
use crate::wire;

impl Engine {
    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&mut self, wanted: Match, buffer: Buffer) -> Request {
        if !buffer.is_plain() {
            return self.fill(buffer, move |this, it| this.post(wanted, it.span(), it));
        }
        self.post(wanted, buffer.span(), buffer)
    }

    /// Starts a request that writes its buffer.
    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        buffer: Buffer,
        start: impl FnOnce(&mut Self, Buffer) -> Request,
    ) -> Request {
        match buffer.is_writable() {
            true => self.after_stream(buffer, start),
            false => (self.state.requests).insert_failed(buffer, TransferError::READ_ONLY),
        }
    }

    /// Starts a receive into a slice.
    ///
    /// # Safety
    ///
    /// The slice must stay borrowed until the request has finished, or the engine has ended. The
    /// request must not be abandoned or given a timeout.
    #[inline(always)]
    pub unsafe fn irecv_into(&mut self, wanted: Match, bytes: &mut [u8]) -> Request {
        self.post(wanted, span_of_mut(bytes), Buffer::default())
    }

    #[inline(always)]
    fn post(&mut self, wanted: Match, span: Span, buffer: Buffer) -> Request {
        let fill = |slot: &mut Slot| (slot.span, slot.wanted) = (span, wanted);
        let request = self.state.requests.insert_with(Stage::Posted, buffer, fill);
        if self.state.has_detours || !self.state.unexpected.is_empty() {
            self.seek(request.index);
        } else {
            self.state.enter(request.index, wanted);
        }
        request
    }

    /// Receives a message that is here whole and fits, with no request. Most that came first are.
    #[inline(always)]
    pub fn recv_at_once(&mut self, wanted: Match, bytes: &mut [u8]) -> Option<Status> {
        match self.state.unexpected.is_empty() || self.state.has_detours {
            true => None,
            false => self.take_unexpected(wanted, bytes),
        }
    }

    #[inline(never)]
    fn take_unexpected(&mut self, wanted: Match, bytes: &mut [u8]) -> Option<Status> {
        let slot = self.state.unexpected.find(wanted)?;
        let arrival = Some(self.state.unexpected.get(slot)).filter(|it| it.body == Body::Eager)?;
        let (status, into) = (arrival.status, bytes.get_mut(..arrival.bytes.len())?);
        // SAFETY: both slices have this length.
        unsafe { copy(arrival.bytes.as_ptr(), into.as_mut_ptr(), into.len()) };
        self.state.unexpected.remove(slot);
        self.state.discharge(status, Body::Eager);
        self.run_pending();
        Some(status)
    }

    /// Starts a receive that has no buffer.
    pub(super) fn post_bare(&mut self, wanted: Match, flags: u8, max_len: usize) -> Request {
        let request = self.state.requests.insert_bare(Stage::Posted, 0);
        let slot = &mut self.state.requests[request.index];
        (slot.wanted, slot.flags, slot.detail) = (wanted, flags, max_len);
        self.seek(request.index);
        request
    }

    /// Looks for a new receive's message among those that are here.
    #[inline(never)]
    fn seek(&mut self, index: u32) {
        let wanted = self.state.requests[index].wanted;
        let mut found = self.state.unexpected.find(wanted);
        if found.is_some_and(|arrival| self.state.unexpected.get(arrival).body != Body::Eager) {
            // Its sender may have taken it back long ago. The receive is no link's to see meanwhile.
            self.state.requests[index].stage = Stage::Matched;
            self.catch_up();
            if self.state.requests[index].stage != Stage::Matched {
                return;
            }
            self.state.requests[index].stage = Stage::Posted;
            found = self.state.unexpected.find(wanted);
        }
        if self.state.has_detours {
            if self.seek_aside(index) {
                self.run_pending();
                self.begin_gets();
                return;
            }
            found = self.state.unexpected.find(wanted);
        }
        match found {
            Some(arrival) => self.state.collect(index, arrival),
            None => return self.state.enter(index, wanted),
        }
        self.run_pending();
        self.begin_gets();
    }

    /// Returns whether the receive has been dealt with.
    #[cold]
    fn seek_aside(&mut self, index: u32) -> bool {
        self.read_mail();
        let state = &mut self.state;
        if let Err(error) = state.open() {
            state.requests.fail(index, error);
            return true;
        }
        state.has_detours = !state.aside.is_empty();
        let serial = state.aside.find(state.requests[index].wanted);
        let found = serial.and_then(|serial| state.aside.returned.remove_entry(&serial));
        (found.map(|(serial, arrival)| state.give(index, serial, arrival))).is_some()
    }

    /// The oldest message that a receive would take now.
    pub fn probe(&mut self, wanted: Match) -> Result<Option<Status>, TransferError> {
        self.state.open()?;
        self.read_mail();
        let state = &mut self.state;
        if let Some(serial) = state.aside.find(wanted) {
            return Ok(Some(state.aside.returned[&serial].status));
        }
        if let Some(arrival) = state.unexpected.find(wanted) {
            return Ok(Some(state.unexpected.get(arrival).status));
        }
        if let Some(peer) = wanted.source() {
            self.failure(peer).map_or(Ok(()), Err)?;
            (self.state.peers[peer].was_probed, self.state.is_probing) = (true, true);
        }
        Ok(None)
    }
}

impl State {
    /// Has a receive wait for its message.
    #[inline(always)]
    fn enter(&mut self, index: u32, wanted: Match) {
        match wanted.source().map(|peer| self.peers.get_mut(peer)) {
            None => self.wildcards += 1,
            Some(Some(them)) if them.is_listening => them.awaited += 1,
            Some(_) => return self.refuse(index),
        }
        self.posted.push(index);
    }

    /// Has the receive that was last matched go on as if it had not been.
    pub(super) fn repost(&mut self, index: u32) {
        self.requests[index].stage = Stage::Posted;
        let wanted = self.requests[index].wanted;
        if let Some(arrival) = self.unexpected.find(wanted) {
            return self.collect(index, arrival);
        }
        match wanted.source() {
            Some(peer) => self.peers[peer].awaited += 1,
            None => self.wildcards += 1,
        }
        self.posted.restore(index, wanted);
    }

    #[cold]
    fn refuse(&mut self, index: u32) {
        let peer = self.requests[index].wanted.source().unwrap_or_default();
        let error = self.usable(peer).err();
        (self.requests).fail(index, error.unwrap_or(TransferError::UnknownPeer(peer)));
    }

    #[inline(always)]
    fn leave(&mut self, index: u32) {
        match self.requests[index].wanted.source() {
            Some(peer) => self.peers[peer].awaited -= 1,
            None => self.wildcards -= 1,
        }
    }

    /// Removes the oldest receive that takes this message.
    #[inline(always)]
    pub(super) fn take_posted(&mut self, message: &Status) -> Option<u32> {
        self.posted
            .take(message, |index| self.requests[index].wanted)
            .inspect(|&index| self.leave(index))
    }

    pub(super) fn unpost(&mut self, index: u32) {
        self.posted
            .remove(index, |index| self.requests[index].wanted);
        self.leave(index);
    }

    /// Takes frames while each is a message that fits the oldest receive, as most are, with one look
    /// at their sender. Returns how many. It leaves the others to [`Self::on_eager`].
    #[inline(always)]
    pub(super) fn on_expected(&mut self, peer: Peer, frames: &[(Head, &[u8])]) -> usize {
        let them = self.peers.get_quick(peer);
        let Some(them) = them.filter(|them| them.is_open && them.bond.is_none()) else {
            return 0;
        };
        let (most_owed, mut owed) = (self.settings.eager_window / 4, them.owed_bytes);
        let (mut taken, mut wildcards) = (0, 0);
        let oldest = self.posted.oldest();
        for &(head, bytes) in frames {
            let Some(&index) = oldest.get(taken) else {
                break;
            };
            let (status, cost) = (
                wire::message(peer, head, bytes.len()),
                bytes.len() + EAGER_OVERHEAD,
            );
            let is_taken = head[0] as u8 == wire::EAGER
                && owed + cost <= most_owed
                && self.requests.make_ready_if(
                    index,
                    #[inline(always)]
                    |slot, serial| {
                        if !slot.is_plain_for(&status) {
                            return false;
                        }
                        wildcards += usize::from(slot.wanted.source().is_none());
                        (slot.stage, slot.status, slot.matched) = (Stage::Received, status, serial);
                        // SAFETY: a receive's span is writable until it has finished, and is long enough.
                        unsafe { copy(bytes.as_ptr(), slot.span.start(), bytes.len()) };
                        true
                    },
                );
            if !is_taken {
                break;
            }
            (owed, taken) = (owed + cost, taken + 1);
        }
        if taken > 0 {
            them.eager.bytes_received += (owed - them.owed_bytes - taken * EAGER_OVERHEAD) as u64;
            them.eager.messages_received += taken as u64;
            (them.owed_bytes, them.was_heard) = (owed, true);
            them.awaited -= taken - wildcards;
            self.wildcards -= wildcards;
            self.posted.remove_oldest(taken);
        }
        taken
    }

    /// The span of the oldest receive, if that waits for this very sender and would take the message.
    pub(super) fn expected_at(&self, status: Status) -> Option<Span> {
        let slot = &self.requests[*self.posted.oldest().first()?];
        let them = self.peers.get(status.peer)?;
        let is_its = slot.wanted.source().is_some() && slot.is_plain_for(&status);
        (is_its && them.is_open && them.bond.is_none()).then_some(slot.span)
    }

    /// The message has been copied to that span.
    pub(super) fn on_previewed(&mut self, status: Status) {
        if let Some(index) = self.take_posted(&status) {
            let (them, serial) = (&mut self.peers[status.peer], self.requests.next_serial());
            them.was_heard = true;
            them.eager.bytes_received += status.len as u64;
            them.eager.messages_received += 1;
            self.fit(index, serial, status);
            self.requests.finish_as(index, Stage::Received);
            self.return_credit(status.peer, status.len + EAGER_OVERHEAD, 0);
        }
    }

    #[inline(always)]
    pub(super) fn on_eager(&mut self, status: Status, bytes: &[u8]) {
        if let Some(index) = self.take_posted(&status) {
            return self.on_matched(index, status, bytes);
        }
        self.hold(status, bytes);
        if self.peers[status.peer].held_bytes > self.settings.eager_window {
            self.fail_peer(
                status.peer,
                Cause::Protocol,
                &"it sent more than its credit",
            );
        }
    }

    #[inline(always)]
    pub(super) fn hold(&mut self, status: Status, bytes: &[u8]) {
        self.peers[status.peer].held_bytes += bytes.len() + EAGER_OVERHEAD;
        self.spaces.note(status.comm);
        self.unexpected.push(status, Body::Eager, bytes);
    }

    /// Gives an eager message that has just come to its receive.
    #[inline(always)]
    pub(super) fn on_matched(&mut self, index: u32, status: Status, bytes: &[u8]) {
        let (serial, cost) = (self.requests.next_serial(), bytes.len() + EAGER_OVERHEAD);
        if self.requests[index].fills_span() {
            self.deliver(index, serial, status, bytes);
            return self.return_credit(status.peer, cost, 0);
        }
        self.peers[status.peer].held_bytes += cost;
        self.give(index, serial, Arrival::new(status, Body::Eager, bytes));
    }

    /// Gives an unexpected message to a new receive.
    #[inline(always)]
    fn collect(&mut self, index: u32, slot: u32) {
        let (serial, arrival) = (self.requests.next_serial(), self.unexpected.get(slot));
        if arrival.body != Body::Eager || !self.requests[index].fills_span() {
            let arrival = self.unexpected.take(slot);
            return self.give(index, serial, arrival);
        }
        let (status, span) = (arrival.status, crate::buffer::span_of(&arrival.bytes));
        // SAFETY: delivering does not touch the queue, which keeps the bytes.
        self.deliver(index, serial, status, unsafe { bytes_of(span) });
        self.unexpected.remove(slot);
        self.discharge(status, Body::Eager);
    }

    /// Gives any message that was held to any receive. `serial` orders the match.
    #[inline(never)]
    pub(super) fn give(&mut self, index: u32, serial: u64, arrival: Arrival) {
        if self.requests[index].flags & CLAIMS != 0 {
            return self.claim(index, serial, arrival);
        }
        let Arrival {
            status,
            body,
            bytes,
        } = arrival;
        self.discharge(status, body);
        match body {
            Body::Eager => self.hand_over(index, serial, status, bytes.into()),
            Body::Orphan(orphan) => self.adopt(index, serial, orphan),
            Body::Rts(name) => match self.requests.named(name, status.peer, Stage::Offered) {
                Some(send)
                    if self.gpus.are_used
                        && self.copy_own_message(send, index, serial).is_some() => {}
                Some(send) => {
                    // SAFETY: a request's span is valid until it has finished.
                    self.deliver(index, serial, status, unsafe {
                        bytes_of(self.requests[send].span)
                    });
                    self.requests.finish(send);
                }
                None => self.accept(index, serial, status, name, bytes),
            },
        }
    }

    /// Notes that a message is no longer held against its sender's credit.
    #[inline(always)]
    pub(super) fn discharge(&mut self, status: Status, body: Body) {
        match (self.peers.get_mut(status.peer), body) {
            (Some(them), Body::Eager) => {
                them.held_bytes -= status.len + EAGER_OVERHEAD;
                self.return_credit(status.peer, status.len + EAGER_OVERHEAD, 0);
            }
            (Some(them), Body::Rts(_)) if !them.is_self => {
                them.held_announcements -= 1;
                self.return_credit(status.peer, 0, 1);
            }
            _ => {}
        }
    }

    /// Delivers a message that is at the start of `from`, without a copy if the receive allocates.
    pub(super) fn hand_over(&mut self, index: u32, serial: u64, status: Status, from: Buffer) {
        let slot = &mut self.requests[index];
        if slot.flags & ALLOCATES == 0 || status.len > slot.detail || from.is_foreign() {
            self.deliver(index, serial, status, &from.bytes()[..status.len]);
            return self.requests.discard(from);
        }
        let mut bytes = from.into_vec();
        bytes.truncate(status.len);
        (slot.status, slot.matched, slot.buffer) = (status, serial, bytes.into());
        self.requests.finish_as(index, Stage::Received);
    }

    #[inline(always)]
    fn deliver(&mut self, index: u32, serial: u64, status: Status, bytes: &[u8]) {
        let fits = self.fit(index, serial, status);
        if let Some(gpu) = self.gpu_of(Owner::Message(index)) {
            return self.land_message(index, &gpu, &bytes[..fits]);
        }
        // SAFETY: a receive's span is writable until it has finished, and `fits` is within both.
        unsafe { copy(bytes.as_ptr(), self.requests[index].span.start(), fits) };
        self.requests.finish_as(index, Stage::Received);
    }

    /// Records which message a receive has matched. Returns how much of it fits.
    #[inline(always)]
    pub(super) fn fit(&mut self, index: u32, serial: u64, status: Status) -> usize {
        let slot = &mut self.requests[index];
        (slot.status, slot.matched) = (status, serial);
        match status.len <= slot.span.len() {
            true => status.len,
            false => self.make_room(index),
        }
    }

    #[inline(never)]
    fn make_room(&mut self, index: u32) -> usize {
        let slot = &mut self.requests[index];
        let (Status { peer, tag, len, .. }, capacity) = (slot.status, slot.span.len());
        let max_len = slot.detail;
        let error = if slot.flags & ALLOCATES == 0 {
            TransferError::Truncated {
                peer,
                tag,
                len,
                capacity,
            }
        } else if len > max_len {
            TransferError::TooLong {
                peer,
                tag,
                len,
                max_len,
            }
        } else if let Ok(bytes) = bytemuck::try_zeroed_vec::<u8>(len) {
            slot.buffer = bytes.into();
            slot.span = slot.buffer.span();
            return len;
        } else {
            let detail = "the allocator refused, and the message was discarded".into();
            TransferError::NoMemory { len, detail }
        };
        self.requests.set_error(index, error);
        capacity
    }
}
