//! Sending: at once where credit and room allow, else in order from the peer's queue.

#![allow(unsafe_code)]

use mca_core::link::{Head, Span};

use super::pump::Budget;
use super::{Begun, Engine, WARM};
use crate::buffer::{Buffer, bytes_of, span_of};
use crate::config::Mode;
use crate::matcher::{Arrival, Body};
use crate::message::{CommId, Peer, Request, Status};
use crate::requests::Stage;
use crate::state::State;
use crate::state::gpus::Queue;
use crate::state::peer::{EAGER_OVERHEAD, PeerState};
use crate::wire;

/// Messages to oneself have no other way than a copy, so more of them are held than of a peer's.
const SELF_WINDOWS: usize = 16;

/// What became of an eager frame.
#[derive(Clone, Copy, PartialEq)]
enum Eager {
    Refused,
    /// The link has it, and may hold it.
    Taken,
    Gone,
}

impl Engine {
    /// Starts a send.
    #[inline(always)]
    pub fn isend(&mut self, peer: Peer, comm: CommId, tag: u64, buffer: Buffer) -> Request {
        let status = Status {
            peer,
            comm,
            tag,
            len: buffer.len(),
        };
        if buffer.is_on_gpu() {
            return self.after_stream(buffer, move |this, it| this.enqueue(status, it.span(), it));
        }
        match self.send_eagerly(status, buffer.bytes(), |them| them.is_clear) {
            Eager::Gone => self.state.requests.insert_done(status, buffer),
            Eager::Taken => self.state.insert_unconfirmed(status, buffer),
            Eager::Refused => self.enqueue(status, buffer.span(), buffer),
        }
    }

    /// Starts a send from a slice.
    ///
    /// # Safety
    ///
    /// The slice must stay borrowed until the request has finished, or the engine has ended.
    #[inline(always)]
    pub unsafe fn send_from(&mut self, peer: Peer, comm: CommId, tag: u64, bytes: &[u8]) -> Begun {
        let status = Status {
            peer,
            comm,
            tag,
            len: bytes.len(),
        };
        match self.send_eagerly(status, bytes, |them| them.is_clear) {
            Eager::Gone => Begun::Done(0),
            Eager::Taken => self.see_off(status),
            Eager::Refused => {
                Begun::Pending(self.enqueue(status, span_of(bytes), Buffer::default()))
            }
        }
    }

    /// Sends a message if it would be gone at once.
    #[inline(always)]
    pub fn try_send(&mut self, peer: Peer, comm: CommId, tag: u64, bytes: &[u8]) -> bool {
        let status = Status {
            comm,
            ..Status::new(peer, tag, bytes.len())
        };
        let link = self
            .state
            .peers
            .get(peer)
            .and_then(|them| self.links.get(them.link));
        link.is_some_and(|link| !link.needs_flush)
            && self.send_eagerly(status, bytes, |them| them.is_clear) == Eager::Gone
    }

    /// As [`Self::isend`], from a slice.
    ///
    /// # Safety
    ///
    /// As for [`Self::send_from`].
    #[inline(always)]
    pub unsafe fn isend_from(
        &mut self,
        peer: Peer,
        comm: CommId,
        tag: u64,
        bytes: &[u8],
    ) -> Request {
        let (status, nothing) = (
            Status {
                peer,
                comm,
                tag,
                len: bytes.len(),
            },
            Buffer::default(),
        );
        match self.send_eagerly(status, bytes, |them| them.is_clear) {
            Eager::Gone => self.state.requests.insert_done(status, nothing),
            Eager::Taken => self.state.insert_unconfirmed(status, nothing),
            Eager::Refused => self.enqueue(status, span_of(bytes), nothing),
        }
    }

    #[inline(always)]
    fn see_off(&mut self, status: Status) -> Begun {
        self.flush();
        match self.holds(status.peer) {
            true => Begun::Pending(self.state.insert_leaving(status)),
            false => Begun::Done(0),
        }
    }

    #[inline]
    fn holds(&self, peer: Peer) -> bool {
        let them = &self.state.peers[peer];
        self.links[them.link].link.holds(peer)
            || (them.bond.as_ref()).is_some_and(|bond| bond.replay.is_behind())
    }

    /// Finds out whether the peer's eager sends have left. Returns whether that has finished any.
    #[inline(always)]
    pub(super) fn confirm(&mut self, peer: Peer) -> bool {
        let them = &self.state.peers[peer];
        !(them.leaving.is_empty() && them.unconfirmed.is_empty()) && self.ask_link(peer)
    }

    fn ask_link(&mut self, peer: Peer) -> bool {
        let them = &self.state.peers[peer];
        let has_left = them.is_listening && them.controls.is_empty() && !self.holds(peer);
        let (them, requests) = (&mut self.state.peers[peer], &mut self.state.requests);
        if has_left {
            them.unconfirmed.clear();
            return !them.leaving.is_empty() && self.state.finish_leaving(peer);
        }
        for request in them.unconfirmed.drain(..) {
            if requests.is_at(request, Stage::Done) {
                requests.reopen(request.index, Stage::Leaving);
                them.leaving.push(request.index);
            }
        }
        false
    }

    #[inline(always)]
    fn send_eagerly(
        &mut self,
        status: Status,
        bytes: &[u8],
        may: impl Fn(&PeerState) -> bool,
    ) -> Eager {
        let them = self.state.peers.get_mut(status.peer);
        let Some(them) = them.filter(|them| may(them) && them.may_send_eagerly(bytes.len())) else {
            return Eager::Refused;
        };
        let slot = &mut self.links[them.link];
        let head = wire::head(wire::EAGER, status.comm.0.into(), status.tag);
        slot.warmth = WARM;
        let is_taken = match &mut them.bond {
            None => slot.link.send(status.peer, head, bytes),
            Some(bond) => {
                self.state.has_questions = true;
                bond.send(&mut *slot.link, status.peer, head, bytes)
            }
        };
        if !is_taken {
            return Eager::Refused;
        }
        them.count_eager(bytes.len());
        if !slot.needs_flush {
            return Eager::Gone;
        }
        self.unflushed = true;
        Eager::Taken
    }

    /// Sends a message that is past the eager limit at once all the same, if its link will have it.
    fn send_long(&mut self, index: u32) -> bool {
        let (slot, settings) = (&self.state.requests[index], &self.state.settings);
        let (status, them) = (slot.status, &mut self.state.peers[slot.status.peer]);
        let link = &mut self.links[them.link];
        let is_free = settings.eager_limit.is_none() && settings.rndv_mode == Mode::Auto;
        // Short messages must still find credit behind it.
        let spare = them.credit.saturating_sub(settings.eager_window / 2);
        let has_credit = status.len.saturating_add(EAGER_OVERHEAD) <= spare;
        let head = wire::head(wire::EAGER, status.comm.0.into(), status.tag);
        let is_sent = is_free
            && has_credit
            && slot.detail == usize::MAX
            && them.bond.is_none()
            && !link.needs_flush
            // SAFETY: a request's span is valid until it has finished.
            && link.link.send_long(status.peer, head, unsafe { bytes_of(slot.span) });
        if is_sent {
            them.count_eager(status.len);
            self.state.requests.finish(index);
        }
        is_sent
    }

    /// Hands an ordered frame to the peer's lead lane. False means no room.
    #[inline(always)]
    pub(super) fn transmit(&mut self, peer: Peer, head: Head, body: &[u8]) -> bool {
        let them = &mut self.state.peers[peer];
        let slot = &mut self.links[them.link];
        slot.warmth = WARM;
        self.unflushed = true;
        let Some(bond) = &mut them.bond else {
            return slot.link.send(peer, head, body);
        };
        self.state.has_questions = true;
        bond.send(&mut *slot.link, peer, head, body)
    }

    /// The longest body of an ordered frame to `peer`.
    pub(super) fn max_body(&self, peer: Peer) -> usize {
        let them = &self.state.peers[peer];
        let own = self.links[them.link].abilities.max_body;
        them.bond.as_ref().map_or(own, |bond| bond.max_body)
    }

    /// Inlined, so that the fast path beside it can keep its arguments in registers.
    #[inline(always)]
    fn enqueue(&mut self, status: Status, span: Span, buffer: Buffer) -> Request {
        let request = (self.state.requests).insert(Stage::Queued, status, span, buffer);
        self.start_queued(request.index);
        request
    }

    #[inline(never)]
    fn start_queued(&mut self, index: u32) {
        let Status { peer, len, .. } = self.state.requests[index].status;
        self.state.requests[index].detail = usize::MAX;
        if let Err(error) = self.state.usable(peer) {
            self.state.requests.fail(index, error);
        } else if self.state.peers[peer].is_self {
            self.state.send_to_self(index);
        } else {
            let them = self.state.backlog(peer);
            them.is_clear = false;
            them.sends.push_back(index);
            if them.sends.len() > 1 {
                return;
            }
            if len <= them.eager_limit && !them.may_send_eagerly(len) {
                // Sends that go at once never poll, so credit may be waiting unread. Without it this
                // one would wait for its receive, though the peer has not fallen behind.
                self.catch_up();
            } else {
                self.pump_controls(peer);
                self.pump_sends(peer, &mut Budget::default());
            }
        }
    }

    /// Sends or announces queued messages, while there is room and credit.
    pub(super) fn pump_sends(&mut self, peer: Peer, budget: &mut Budget) -> bool {
        let mut moved = false;
        while let them = &self.state.peers[peer]
            && let Some(&index) = them.sends.front()
        {
            let slot = &self.state.requests[index];
            let (status, mut span, is_on_gpu) = (slot.status, slot.span, slot.buffer.is_on_gpu());
            let is_eager = slot.detail == usize::MAX && them.may_send_eagerly(status.len);
            if budget.is_spent() {
                return moved;
            } else if is_on_gpu {
                match self.state.prepare_send(index, is_eager) {
                    Ok(Some(staged)) => span = staged,
                    Ok(None) => return moved,
                    Err(error) => {
                        moved |= self.end_early(index, error);
                        continue;
                    }
                }
            }
            if is_eager {
                // SAFETY: a request's span is valid until it has finished, and its copy until it is unqueued.
                match self.send_eagerly(status, unsafe { bytes_of(span) }, |_| true) {
                    Eager::Gone => self.state.requests.finish(index),
                    Eager::Taken => {
                        self.state.requests[index].stage = Stage::Leaving;
                        self.state.peers[peer].leaving.push(index);
                    }
                    Eager::Refused => return moved,
                }
                budget.spend(status.len);
            } else if !is_on_gpu && self.send_long(index) {
                budget.spend(status.len);
            } else if self.announce(index) {
                budget.spend(0);
            } else {
                return moved;
            }
            self.state.peers[peer].sends.pop_front();
            if is_on_gpu {
                let len = if is_eager { status.len } else { 0 };
                self.state.consume((peer, Queue::Sends), len, len);
            }
            moved = true;
        }
        let them = &mut self.state.peers[peer];
        them.is_clear = them.is_alive() && self.state.refusal.is_none();
        moved
    }
}

impl State {
    #[inline(always)]
    fn insert_unconfirmed(&mut self, status: Status, buffer: Buffer) -> Request {
        let request = self.requests.insert_done(status, buffer);
        self.backlog(status.peer).unconfirmed.push(request);
        request
    }

    fn insert_leaving(&mut self, status: Status) -> Request {
        let request = self.requests.insert_bare(Stage::Leaving, status.peer);
        self.backlog(status.peer).leaving.push(request.index);
        request
    }

    fn finish_leaving(&mut self, peer: Peer) -> bool {
        let them = &mut self.peers[peer];
        // With several lanes, only an acknowledgement shows that frames get through.
        them.lanes[them.lead].has_moved |= them.bond.is_none();
        let mut leaving = std::mem::take(&mut them.leaving);
        for index in leaving.drain(..) {
            match self.requests[index].stage {
                Stage::Leaving => self.requests.finish(index),
                _ => self.finish_receive(index, None),
            }
        }
        self.peers[peer].leaving = leaving;
        true
    }

    fn send_to_self(&mut self, index: u32) {
        let (slot, body) = (&self.requests[index], Body::Rts(self.requests.name(index)));
        let (status, span, is_on_host) = (slot.status, slot.span, !slot.buffer.is_on_gpu());
        let has_room =
            self.peers[status.peer].held_bytes <= SELF_WINDOWS * self.settings.eager_window;
        self.requests[index].stage = Stage::Offered;
        if let Some(receive) = self.take_posted(&status) {
            let serial = self.requests.next_serial();
            self.give(receive, serial, Arrival::new(status, body, &[]));
        } else if is_on_host && has_room {
            // Of any length, since a blocking send could never wait for its own receive.
            // SAFETY: a request's span is valid until it has finished.
            self.hold(status, unsafe { bytes_of(span) });
            self.requests.finish(index);
        } else {
            self.unexpected.push(status, body, &[]);
        }
    }

    pub(super) fn unqueue(&mut self, peer: Peer, index: u32) {
        let sends = &mut self.peers[peer].sends;
        if self.gpus.are_used && sends.front() == Some(&index) {
            self.gpus.ahead.remove(&(peer, Queue::Sends));
        }
        if sends.pop_back_if(|last| *last == index).is_none()
            && let Some(at) = sends.iter().position(|&send| send == index)
        {
            sends.remove(at);
        }
    }

    /// Whether its next message to `peer` waits until that has received earlier ones.
    pub(super) fn is_starved(&self, peer: Peer) -> bool {
        let them = &self.peers[peer];
        let is_stuck = |&index: &u32| !them.may_send_eagerly(self.requests[index].status.len);
        them.announcements == 0 && them.sends.front().is_some_and(is_stuck)
    }
}
