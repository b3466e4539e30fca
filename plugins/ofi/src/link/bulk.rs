//! Bulk frames where no card moves them, for providers whose frames are short and cost a system call each.
//!
//! Such a provider cannot be stopped for one peer, so it is lent none of the caller's memory. The sender copies the
//! body into a bounce buffer and offers that. The receiver reads it into one of its own, copies it to its place, and
//! says so.
//!
//! A peer that is cut may still be reading when its buffer is used again. So each body is followed by a ticket, which
//! is read last and wiped first: a receiver that finds it has the right bytes.

use std::hash::{BuildHasher, RandomState};
use std::ptr;

use mca_core::link::sequence::{FETCHED, Landing};
use mca_core::link::{Head, LinkError, PeerIndex, Sink, Span};
use mca_sys::copy_shared;

use super::OfiLink;
use super::frames::BULK;
use super::pool::Bounce;
use super::task::{Purpose, Task};
use crate::endpoint::{Local, Operation};

/// The longest body that is worth giving at once. The next is copied in while this one is read.
pub(super) const MAX_BULK: usize = 512 << 10;
/// So many frames take as long as the round trip of a read.
pub(super) const MIN_FRAMES: usize = 3;
/// The most bytes that one peer has yet to fetch. More would leave the cache, and a frozen peer ties them up.
const MAX_OFFERED: usize = 4 * MAX_BULK;
/// And the most bodies. The reads from a frozen sender take up room that the provider shares among all peers.
const MAX_OFFERS: usize = 8;
const TICKET: usize = size_of::<u64>();

/// A body that waits for its receiver.
pub(super) struct Offer {
    ticket: u64,
    token: u64,
    len: usize,
    buffer: Bounce,
}

/// Where a peer's offer is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Source {
    ticket: u64,
    key: u64,
    address: u64,
}

impl Source {
    /// Reads an announcement, which gives the body's length too.
    pub(super) fn read(message: &[u8]) -> Option<(Self, usize)> {
        let (&[ticket, key, address, len], []) = message.as_chunks() else {
            return None;
        };
        let [ticket, key, address, len] = [ticket, key, address, len].map(u64::from_le_bytes);
        let source = Self {
            ticket,
            key,
            address,
        };
        Some((source, len.try_into().ok()?))
    }
}

/// A body on its way here.
pub(super) struct Fetch {
    ticket: u64,
    head: Head,
    /// Not to be touched once the peer is cut.
    place: Span,
    pub(super) buffer: Bounce,
}

/// A body that is in its place, which the sink has yet to hear.
pub(super) struct Placed {
    pub(super) peer: PeerIndex,
    head: Head,
    len: usize,
}

impl Bounce {
    /// Where the ticket follows a body of `len` bytes. It is not aligned.
    fn ticket(&self, len: usize) -> *mut [u8; TICKET] {
        self.local().span.start().wrapping_add(len).cast()
    }
}

impl OfiLink {
    fn take_bounce(&mut self, peer: PeerIndex, len: usize) -> Option<Bounce> {
        // With few sizes, an idle one is likely to fit.
        let room = len.next_power_of_two() + TICKET;
        let buffer = self.buffers.take_bounce(&self.endpoint, room);
        buffer.map_err(|error| self.peers.fail(peer, error)).ok()
    }

    /// False means no room.
    ///
    /// # Safety
    ///
    /// `body` must be readable.
    pub(super) unsafe fn offer(
        &mut self,
        index: PeerIndex,
        head: Head,
        body: Span,
        token: u64,
    ) -> bool {
        let (Some(peer), len) = (self.peers.live(index), body.len()) else {
            return true;
        };
        let offers = &peer.own.offers;
        let offered: usize = offers.iter().map(|it| it.len).sum();
        if offers.len() >= MAX_OFFERS || offered >= MAX_OFFERED {
            return false;
        }
        let Some(buffer) = self.take_bounce(index, len) else {
            return true;
        };
        // Never 0, which a wiped one is.
        let ticket = RandomState::new().hash_one(token) | 1;
        let start = buffer.local().span.start();
        // SAFETY: the caller's promise, and the buffer is ours and has room for both.
        unsafe {
            copy_shared(body.start(), start, len);
            buffer.ticket(len).write(ticket.to_le_bytes());
        }
        let address = self.endpoint.address_of(start);
        let words = [ticket, buffer.key(), address, len as u64].map(u64::to_le_bytes);
        let is_sent = self.send_in_turn(index, BULK, head, words.as_flattened());
        match self.peers.get(index).filter(|_| is_sent) {
            Some(peer) => peer.own.offers.push(Offer {
                ticket,
                token,
                len,
                buffer,
            }),
            None => self.buffers.give_back_bounce(buffer),
        }
        is_sent
    }

    /// Notes that a peer has fetched the offer with this ticket.
    pub(super) fn end_offer(&mut self, index: PeerIndex, ticket: u64) {
        let offers = self.peers.get(index).map(|peer| &mut peer.own.offers);
        if let Some(offer) =
            offers.and_then(|all| all.extract_if(.., |it| it.ticket == ticket).next())
        {
            self.done.push((index, offer.token, 0));
            self.buffers.give_back_bounce(offer.buffer);
        }
    }

    /// Takes back what a peer that is cut has not fetched.
    pub(super) fn withdraw(&mut self, offers: Vec<Offer>) {
        for mut offer in offers {
            // SAFETY: `offer` wrote it there, and the provider only reads the buffer.
            unsafe { offer.buffer.ticket(offer.len).write([0; TICKET]) };
            offer.buffer.may_be_read = true;
            self.buffers.give_back_bounce(offer.buffer);
        }
    }

    /// Starts to read a body whose turn has come.
    pub(super) fn fetch(&mut self, landing: Landing<Source>) {
        let Some(index) = landing.peer else {
            return;
        };
        let Some(place) = landing.span else {
            let error = LinkError::new("it sent a bulk frame that nobody expects");
            return self.peers.fail(index, error);
        };
        let Some(from) = self.peers.live(index).map(|peer| peer.own.address) else {
            return;
        };
        let Some(buffer) = self.take_bounce(index, place.len()) else {
            return;
        };
        let (source, whole) = (landing.handle, buffer.local());
        let span = Span::new(whole.span.start(), place.len() + TICKET);
        let Source { address, key, .. } = source;
        let read = Operation::Read { from, address, key };
        let mut task = Task::new(Some(index), Purpose::Fetch, read, Local { span, ..whole });
        task.fetch = Some(Box::new(Fetch {
            ticket: source.ticket,
            head: landing.head,
            place,
            buffer,
        }));
        let task = self.add_task(task);
        self.start(task);
    }

    /// Copies what a task has read from a peer that is not cut to its place.
    pub(super) fn land(&mut self, task: usize, peer: PeerIndex) {
        let Some(fetch) = self.tasks.get(task).and_then(|it| it.fetch.as_deref()) else {
            return;
        };
        let (head, len) = (fetch.head, fetch.place.len());
        // SAFETY: the provider has filled the buffer up to the ticket's end, and is done with it.
        if unsafe { fetch.buffer.ticket(len).read() } != fetch.ticket.to_le_bytes() {
            let cause = "it has given up on this end in the middle of a transfer";
            return self.peers.fail(peer, LinkError::hang_up(cause));
        }
        // SAFETY: so too for the body, and the sink lends its place until it is reported or the peer is removed.
        unsafe {
            ptr::copy_nonoverlapping(fetch.buffer.local().span.start(), fetch.place.start(), len);
        }
        self.placed.push(Placed { peer, head, len });
        self.owed.push((peer, fetch.ticket));
    }

    /// Tells the senders and the sink of the bodies that have landed.
    pub(super) fn report_landings(&mut self, sink: &mut dyn Sink) {
        // A send reads first, so more may land meanwhile.
        let mut at = 0;
        while let Some(&(peer, ticket)) = self.owed.get(at) {
            match self.send_in_turn(peer, FETCHED, [ticket, 0], &[]) {
                true => drop(self.owed.remove(at)),
                false => at += 1,
            }
        }
        (self.placed.drain(..)).for_each(|it| sink.placed(it.peer, it.head, it.len));
    }
}
