//! Frames, and the receipts that say that they have arrived.

use std::ptr;

use mca_core::link::sequence::{FETCHED, FLUSH, HEADER, Notice, RECEIPT};
use mca_core::link::{Head, LinkError, PeerIndex, Sink};

use super::OfiLink;
use super::bulk::Source;
use super::task::{Purpose, Task};
use crate::endpoint::{Local, Operation, Refused};
use crate::sys;

pub(super) const FRAME: u8 = 0;
/// Out of sequence, and ignored.
pub(super) const HELLO: u8 = 1;
/// Says where the body of a bulk frame can be read.
pub(super) const BULK: u8 = 2;

/// Over sockets, the most frames with no receipt. Providers queue without limit, at 16 KiB a frame.
const WINDOW: u32 = 2048;

impl OfiLink {
    /// Copies a message into a buffer of ours, and makes a task of sending it. `None` means no room.
    #[inline]
    pub(super) fn stage(
        &mut self,
        peer: PeerIndex,
        purpose: Purpose,
        header: &[u8; HEADER],
        body: &[u8],
    ) -> Option<usize> {
        let buffer = match self.buffers.take(&self.endpoint) {
            Ok(buffer) => buffer,
            Err(_) if self.expects_buffers() => return None,
            Err(error) => {
                self.peers.fail(peer, error);
                return None;
            }
        };
        let Some(span) = buffer.span.part(0, HEADER + body.len()) else {
            self.buffers.give_back(buffer);
            let cause = format!("a frame of {} bytes is too long for ofi", body.len());
            self.peers.fail(peer, LinkError::new(cause));
            return None;
        };
        // SAFETY: the buffer is ours, idle, and as long as both parts.
        unsafe {
            ptr::copy_nonoverlapping(header.as_ptr(), span.start(), HEADER);
            ptr::copy_nonoverlapping(body.as_ptr(), span.start().add(HEADER), body.len());
        }
        let flags = match purpose {
            Purpose::Receipt if self.endpoint.facts.proves_arrival => sys::FI_TRANSMIT_COMPLETE,
            _ => 0,
        };
        let to = self.peers.get(peer)?.own.address;
        let (send, local) = (Operation::Send { to, flags }, Local { span, ..buffer });
        Some(self.add_task(Task::new(Some(peer), purpose, send, local)))
    }

    /// Whether some task will give a buffer back as it ends.
    pub(super) fn expects_buffers(&self) -> bool {
        (self.tasks.iter()).any(|it| matches!(it.purpose, Purpose::Message | Purpose::Atomic(_)))
    }

    /// How many frames count against a peer's window.
    #[inline]
    fn unconfirmed(&mut self, index: PeerIndex) -> u32 {
        let peer = (self.peers.get(index)).filter(|_| self.endpoint.facts.over_sockets);
        peer.map_or(0, |it| it.next_number().wrapping_sub(it.own.confirmed))
    }

    /// Whether the provider may be given another frame for a peer.
    #[inline]
    pub(super) fn has_room(&mut self, index: PeerIndex) -> bool {
        self.peers.get(index).is_some_and(|peer| peer.has_room())
            && self.unconfirmed(index) < WINDOW
            && !self.is_opening_full(index)
    }

    /// Sends the next message in a peer's sequence. False means no room.
    #[inline]
    pub(super) fn send_in_turn(
        &mut self,
        index: PeerIndex,
        kind: u8,
        head: Head,
        body: &[u8],
    ) -> bool {
        self.read_first();
        let (has_room, unconfirmed) = (self.has_room(index), self.unconfirmed(index));
        let Some(peer) = self.peers.live(index) else {
            return true;
        };
        if kind != FLUSH && !has_room {
            self.confirm(index);
            return false;
        }
        let (header, to) = (peer.header(kind, head), peer.own.address);
        let is_taken = if kind != FLUSH && HEADER + body.len() <= self.endpoint.limits.inject {
            self.scratch.clear();
            self.scratch.extend_from_slice(&header);
            self.scratch.extend_from_slice(body);
            match self.endpoint.inject(&self.scratch, to) {
                Ok(()) => true,
                Err(Refused::Busy) => false,
                Err(Refused::Error(code)) => {
                    self.fail_with(index, code);
                    return self.peers.live(index).is_none();
                }
            }
        } else {
            let purpose = match kind {
                FLUSH | FETCHED => Purpose::Receipt,
                _ => Purpose::Message,
            };
            let task = self.stage(index, purpose, &header, body);
            task.is_some_and(|task| {
                let is_started = self.try_start(task);
                if !is_started {
                    self.end_task(task);
                }
                is_started
            })
        };
        let Some(peer) = self.peers.get(index).filter(|_| is_taken) else {
            self.stall(index);
            return false;
        };
        let is_first = !std::mem::replace(&mut peer.own.has_been_sent_to, true);
        if kind == FLUSH {
            peer.own.flush = Some(peer.next_number());
        }
        if peer.sent_frame(body.len()) || self.confirms_all() {
            self.peers.flush_soon(index);
        }
        if self.endpoint.facts.loses_openings && (is_first || !self.openings.is_empty()) {
            self.keep(index, is_first, kind, header, body);
        }
        if kind != FLUSH && unconfirmed == WINDOW / 2 {
            self.confirm(index);
        }
        true
    }

    /// With no kernel to leave a little to, closing needs a receipt for everything. Those are asked for
    /// early, while the peer is likely to be polling.
    #[inline]
    fn confirms_all(&self) -> bool {
        !self.endpoint.facts.proves_arrival && !self.endpoint.facts.over_sockets
    }

    #[inline]
    pub(super) fn read_first(&mut self) {
        let batches = self.peers.batches_to_read(mca_sys::coarse);
        (0..batches).take_while(|_| self.progress(None)).count();
    }

    /// Asks a peer to confirm what it has been sent, unless it is being asked.
    #[inline(never)]
    pub(super) fn confirm(&mut self, index: PeerIndex) {
        if !(self.peers.live(index)).is_some_and(|peer| peer.wants_flush()) {
            return;
        }
        if self.send_in_turn(index, FLUSH, [0; 2], &[]) {
            self.peers.begin_flush(index);
        } else {
            self.peers.flush_soon(index);
        }
    }

    pub(super) fn heed(&mut self, index: PeerIndex, notice: Notice) {
        match (notice, self.peers.live(index)) {
            (Notice::Flush(number), _) if !self.endpoint.facts.proves_arrival => {
                self.send_notice(index, RECEIPT, number);
            }
            (Notice::Receipt(number), Some(peer)) if peer.own.flush == Some(number) => {
                (peer.own.confirmed, peer.own.flush) = (number, None);
                self.peers.end_flush(index);
                self.shorten_opening(index);
                if self.confirms_all() {
                    self.peers.flush_soon(index);
                }
            }
            (Notice::Fetched(ticket), _) => self.end_offer(index, ticket),
            _ => {}
        }
    }

    /// Sends a message that is out of sequence, now or when there is room.
    pub(super) fn send_notice(&mut self, index: PeerIndex, kind: u8, number: u32) {
        self.read_first();
        let header = (self.peers.live(index)).map(|it| it.header(kind, [number.into(), 0]));
        if let Some(task) = header.and_then(|it| self.stage(index, Purpose::Receipt, &it, &[])) {
            self.start(task);
        }
    }

    #[inline]
    pub(super) fn take_in(&mut self, message: &[u8], sink: Option<&mut (dyn Sink + '_)>) {
        let Some((header, body)) = self.sequencer.read(message) else {
            return;
        };
        match header.kind {
            FRAME => self.sequencer.frame(header, body, sink),
            BULK => {
                if let Some((source, len)) = Source::read(body) {
                    self.sequencer.bulk(header, len, source);
                }
            }
            _ => self.sequencer.other(header),
        }
    }
}
