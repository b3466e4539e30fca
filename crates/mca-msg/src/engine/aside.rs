//! Messages that were matched and not delivered: those claimed, and those of receives given up.
//!
//! A receive that is given up after its match is an orphan. It goes on, and stands for its message
//! until another receive, its heir, has taken that.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::Engine;
use crate::buffer::{Buffer, bytes_of};
use crate::completion::Output;
use crate::error::TransferError;
use crate::matcher::{Arrival, Body};

use crate::message::{Message, Request};
use crate::requests::Stage;
use crate::state::State;
use crate::state::peer::EAGER_OVERHEAD;
use crate::wire;

impl Engine {
    pub(super) fn receive_claimed(&mut self, mut message: Message, buffer: Buffer) -> Request {
        let state = &mut self.state;
        let own = message
            .on_drop
            .take_if(|to| Arc::ptr_eq(to, &state.mailbox));
        // One of its own is missing only if it was refused, to end a deadlock.
        let missing = own
            .as_ref()
            .map_or(TransferError::UnknownRequest, |_| TransferError::Cancelled);
        let Some(arrival) = own.and_then(|_| {
            state.aside.retracted.remove(&message.name);
            state.aside.claimed.remove(&message.name)
        }) else {
            return state.requests.insert_failed(buffer, missing);
        };
        let request = (state.requests).insert(Stage::Posted, arrival.status, buffer.span(), buffer);
        state.give(request.index, message.name, arrival);
        self.run_pending();
        self.begin_gets();
        request
    }
}

impl State {
    pub(super) fn claim(&mut self, index: u32, serial: u64, mut arrival: Arrival) {
        let status = arrival.status;
        // Its own send could otherwise be neither cancelled nor waited for.
        if let Body::Rts(name) = arrival.body
            && let Some(send) = self.requests.named(name, status.peer, Stage::Offered)
        {
            let mut bytes = vec![0; status.len];
            match self.requests[send]
                .buffer
                .on_gpu()
                .map(|it| it.read_at_mark(&mut bytes))
            {
                // SAFETY: a request's span is valid until it has finished.
                None => bytes.copy_from_slice(unsafe { bytes_of(self.requests[send].span) }),
                Some(Ok(())) => {}
                Some(Err(error)) => {
                    self.requests.fail(send, error.clone());
                    return self.requests.fail(index, error);
                }
            }
            (arrival.body, arrival.bytes) = (Body::Eager, bytes);
            self.peers[status.peer].held_bytes += status.len + EAGER_OVERHEAD;
            self.requests.finish(send);
        }
        self.aside.claimed.insert(serial, arrival);
        self.has_detours = true;
        let message = Message {
            status,
            name: serial,
            on_drop: Some(Arc::clone(&self.mailbox)),
        };
        self.requests[index].status = status;
        self.requests.set_output(index, Output::Message(message));
        self.requests.finish(index);
    }

    pub(super) fn unclaim(&mut self, serial: u64) {
        let rts = self.aside.claimed.get(&serial).and_then(Arrival::rts);
        if let Some((peer, name)) = self.aside.retracted.take(&serial).and(rts) {
            self.refuse_send(peer, name, wire::RETRACTED, &[]);
        } else if let Some(arrival) = self.aside.claimed.remove(&serial) {
            self.put_back(serial, arrival);
        }
    }

    fn put_back(&mut self, serial: u64, arrival: Arrival) {
        match self.take_posted(&arrival.status) {
            Some(index) => self.give(index, serial, arrival),
            None => {
                self.aside.returned.insert(serial, arrival);
                self.has_detours = true;
            }
        }
    }

    pub(super) fn orphan(&mut self, index: u32) {
        self.requests.set_orphan(index, true);
        self.copy_out(index);
        let slot = &self.requests[index];
        self.put_back(
            slot.matched,
            Arrival::new(slot.status, Body::Orphan(index), &[]),
        );
    }

    pub(super) fn adopt(&mut self, heir: u32, serial: u64, orphan: u32) {
        let slot = &mut self.requests[heir];
        (slot.stage, slot.matched) = (Stage::Adopting, serial);
        self.aside.heirs.insert(orphan, heir);
        if self.requests[orphan].stage >= Stage::Done {
            self.settle_orphan(orphan);
        }
    }

    /// Ends an heir whose message is still arriving.
    pub(super) fn disinherit(&mut self, heir: u32, error: TransferError) {
        let orphan = self
            .aside
            .heirs
            .extract_if(.., |_, other| *other == heir)
            .next();
        self.requests.fail(heir, error);
        if let Some((orphan, _)) = orphan {
            self.orphan(orphan);
        }
    }

    /// Ends a receive that was in a rendezvous.
    pub(super) fn finish_receive(&mut self, index: u32, error: Option<TransferError>) {
        let is_orphan = self.requests[index].is_orphan();
        match error {
            Some(error) => self.requests.fail(index, error),
            None => self.requests.finish_as(index, Stage::Received),
        }
        if is_orphan {
            self.copy_out(index);
            self.settle_orphan(index);
        }
    }

    /// Takes a finished orphan's message out of foreign memory, which a caller in another language
    /// can still reach, and is likely to use again.
    fn copy_out(&mut self, orphan: u32) {
        let slot = &mut self.requests[orphan];
        let (len, mut own) = (slot.status.len.min(slot.buffer.len()), Vec::new());
        if slot.stage < Stage::Done || !slot.buffer.is_foreign() {
            return;
        }
        let copied = match (own.try_reserve_exact(len), slot.buffer.on_gpu()) {
            (Err(_), None) => return,
            (Ok(()), None) => {
                own.extend_from_slice(&slot.buffer.bytes()[..len]);
                Ok(())
            }
            (Err(error), Some(_)) => Err(TransferError::gpu(error.to_string())),
            (Ok(()), Some(buffer)) => {
                own.resize(len, 0);
                buffer.read_now(0, &mut own)
            }
        };
        let foreign = std::mem::replace(&mut slot.buffer, own.into());
        self.requests.discard(foreign);
        copied.unwrap_or_else(|error| self.requests.set_error(orphan, error));
    }

    /// Passes on what a finished orphan has to its heir, if it has one.
    fn settle_orphan(&mut self, orphan: u32) {
        let Some(heir) = self.aside.heirs.remove(&orphan) else {
            return;
        };
        if let Some(error) = self.requests[orphan].error().cloned() {
            self.requests.fail(heir, error);
        } else {
            let slot = &mut self.requests[orphan];
            let (serial, status) = (slot.matched, slot.status);
            let buffer = std::mem::take(&mut slot.buffer);
            self.hand_over(heir, serial, status, buffer);
        }
        self.requests.set_orphan(orphan, false);
    }

    /// Drops some of the messages that no receive has.
    pub(super) fn drop_messages(&mut self, goes: impl Fn(&Arrival) -> bool) {
        self.unexpected.remove_if(&goes);
        for (_, arrival) in (self.aside.returned).extract_if(.., |_, it| goes(it)) {
            if let Body::Orphan(orphan) = arrival.body {
                self.requests.set_orphan(orphan, false);
            }
        }
    }
}
