//! Sending: at once where credit and room allow, else in order from the peer's queue.

#![allow(unsafe_code)]

use mca_core::link::{Head, Span};

use super::Engine;
use super::liveness::cause;
use super::peer::{EAGER_OVERHEAD, Life};
use super::wait::WARM;
use crate::requests::{ACKNOWLEDGED, Stage};
use crate::{Buffer, Cause, Peer, Request, Status, TransferError, wire};

/// The bytes of a span that a request, operation or region keeps valid.
///
/// # Safety
///
/// `span` must be readable for `'a`.
pub(super) unsafe fn bytes_of<'a>(span: Span) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(span.start(), span.len()) }
}

impl Engine {
    /// Starts a send.
    #[inline(always)]
    pub fn isend(&mut self, peer: Peer, tag: u64, buffer: Buffer) -> Request {
        let len = buffer.len();
        if self.send_at_once(peer, tag, buffer.bytes()) {
            return (self.state.requests).insert_done(Status { peer, tag, len }, buffer);
        }
        let mut buffer = buffer;
        let request = (self.state.requests).insert(Stage::Queued, buffer.span(), buffer);
        self.state.requests[request.index].status = Status { peer, tag, len };
        self.enqueue(request.index);
        request
    }

    /// Sends, and returns when the message no longer needs this process to make progress.
    #[inline]
    pub fn send(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> Result<(), TransferError> {
        if !self.send_at_once(peer, tag, bytes) {
            return self.send_slowly(peer, tag, bytes);
        }
        self.wait_flushed(peer)
    }

    /// Waits until the eager messages to `peer` have left this process.
    #[inline(always)]
    fn wait_flushed(&mut self, peer: Peer) -> Result<(), TransferError> {
        self.flush_links();
        if !self.holds(peer) {
            return Ok(());
        }
        self.wait_while_held(peer)
    }

    #[inline(never)]
    fn wait_while_held(&mut self, peer: Peer) -> Result<(), TransferError> {
        self.wait_until(None, |engine| !engine.holds(peer));
        match self.failure(peer) {
            // Its goodbye can overtake the link's news that it took the message.
            Some(error) if cause(&error) != Cause::Closed => Err(error),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn send_slowly(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> Result<(), TransferError> {
        let span = Span::new(bytes.as_ptr().cast_mut(), bytes.len());
        let len = bytes.len();
        let mut index = 0;
        self.borrowing(|engine| {
            let requests = &mut engine.state.requests;
            let request = requests.insert(Stage::Queued, span, Buffer::default());
            requests[request.index].status = Status { peer, tag, len };
            index = request.index;
            engine.enqueue(index);
            request
        })?;
        match self.state.requests[index].value {
            ACKNOWLEDGED => Ok(()),
            _ => self.wait_flushed(peer),
        }
    }

    #[inline]
    fn holds(&mut self, peer: Peer) -> bool {
        let state = &mut self.state.peers[peer as usize];
        let holds = !state.is_self && state.listening && self.links[state.link].link.holds(peer);
        state.watched |= holds;
        holds
    }

    #[inline(always)]
    fn send_at_once(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> bool {
        let state = self.state.peers.get(peer as usize);
        state.is_some_and(|state| state.clear) && self.send_eagerly(peer, tag, bytes) == Some(true)
    }

    /// Whether the link had room; `None` if the message must be announced instead.
    #[inline(always)]
    fn send_eagerly(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> Option<bool> {
        let state = &mut self.state.peers[peer as usize];
        let cost = bytes.len() + EAGER_OVERHEAD;
        if bytes.len() > state.eager_limit || cost > state.credit {
            return None;
        }
        let slot = &mut self.links[state.link];
        let sent = slot.link.send(peer, wire::head(wire::EAGER, 0, tag), bytes);
        slot.warmth = WARM;
        self.unflushed |= !slot.cheap_to_poll;
        if sent {
            state.credit -= cost;
            state.eager_sent += bytes.len() as u64;
            state.talked = true;
        }
        Some(sent)
    }

    /// Hands a frame to a link. False means no room.
    pub(super) fn transmit(&mut self, link: usize, peer: Peer, head: Head, body: &[u8]) -> bool {
        let slot = &mut self.links[link];
        slot.warmth = WARM;
        self.unflushed = true;
        slot.link.send(peer, head, body)
    }

    #[inline(never)]
    fn enqueue(&mut self, index: u32) {
        let slot = &mut self.state.requests[index];
        (slot.detail, slot.value) = (usize::MAX, 0);
        let Status { peer, tag, len } = slot.status;
        if let Err(error) = self.state.usable(peer) {
            self.state.report(peer);
            return self.state.requests.fail(index, error);
        }
        if self.state.peers[peer as usize].is_self {
            // SAFETY: a request's span is valid until it is collected, and no receive shares it.
            let bytes = unsafe { bytes_of(self.state.requests[index].span) };
            // Always copied, since a blocking send could never wait for its own receive.
            self.state.on_eager(peer, tag, bytes);
            self.news = true;
            return self.state.requests.finish(index);
        }
        let state = self.state.backlog(peer);
        state.clear = false;
        state.sends.push_back(index);
        if state.sends.len() > 1 {
            return;
        }
        if len <= state.eager_limit && len + EAGER_OVERHEAD > state.credit {
            // Sends that go at once never poll, so credit may be waiting unread. Without it this
            // one would wait for its receive, though the peer has not fallen behind.
            self.progress();
        } else {
            self.pump_sends(peer);
        }
    }

    /// Sends or announces queued messages, while there is room and credit.
    pub(super) fn pump_sends(&mut self, peer: Peer) -> bool {
        let mut moved = false;
        while let Some(&index) = self.state.peers[peer as usize].sends.front() {
            let slot = &self.state.requests[index];
            // SAFETY: a request's span is valid until it is collected.
            let (tag, bytes) = (slot.status.tag, unsafe { bytes_of(slot.span) });
            let is_prepared = slot.detail != usize::MAX;
            match (!is_prepared).then(|| self.send_eagerly(peer, tag, bytes)) {
                Some(Some(true)) => self.state.requests.finish(index),
                None | Some(None) if self.announce(index) => {}
                _ => return moved,
            }
            self.state.peers[peer as usize].sends.pop_front();
            moved = true;
        }
        let state = &mut self.state.peers[peer as usize];
        state.clear = matches!(state.life, Life::Alive);
        moved
    }
}
