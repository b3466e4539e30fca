//! Long gets, which the memory's owner helps with if it is polling.
//!
//! The owner takes bytes from the front and the reader from the back, until they meet. So two cores
//! copy where two are free, and the reader waits at most [`PATIENCE`] for an owner that is computing.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mca_core::link::{Outcome, PeerIndex, Sink, Span, Target};
use rustix::io::Errno;

use super::ShmLink;
use super::memory::address_of;
use crate::job::{Job, Offer, chunk};
use crate::ways::Way;

/// About the most that one call copies. A sleeping owner is woken only for a longer get.
const MAX_COPY: usize = 1 << 20;
/// Short, so that the reader copies one out while the owner copies the next in.
const PIECE: usize = 16 << 10;
/// What the owner puts in the ring before it looks at its own.
const BURST: usize = 64 << 10;
/// After this long without a piece, the reader takes the owner to be busy. It may be reading too.
const PATIENCE: Duration = Duration::from_micros(20);

pub(super) struct Get {
    into: Span,
    from: Target,
    token: u64,
}

/// How far the oldest get has come.
pub(super) struct Posted {
    way: Way,
    /// Bytes that have come in pieces, and that this end has read.
    arrived: usize,
    read: usize,
    reading_time: Duration,
    /// How many had arrived at the last look, and since when no more have.
    seen: (usize, Instant),
    /// Whether the owner is taken to be sending pieces.
    is_patient: bool,
}

/// One neighbour's long gets, oldest first.
#[derive(Default)]
pub(super) struct Gets {
    queue: VecDeque<Get>,
    posted: Option<Posted>,
    /// Whether the owner had no part in the last one, or is not expected to in the next.
    was_unhelped: bool,
}

impl Gets {
    fn has_work(&self, job: &Job) -> bool {
        self.queue.front().is_some_and(|get| {
            let is_done = |it: &Posted| it.helped(job).saturating_add(it.read) >= get.into.len();
            !job.is_claimed() || self.posted.as_ref().is_none_or(is_done)
        })
    }

    /// `None` if that was not asked for.
    pub(super) fn take_piece(&mut self, piece: &[u8]) -> Option<()> {
        let (get, posted) = (self.queue.front()?, self.posted.as_mut()?);
        let unread = get.into.part(0, get.into.len() - posted.read)?;
        let into = unread.part(posted.arrived, piece.len())?;
        // SAFETY: it is a part of what is writable until the get has finished.
        unsafe { (piece.as_ptr()).copy_to_nonoverlapping(into.start(), into.len()) };
        posted.arrived += piece.len();
        Some(())
    }
}

impl Posted {
    /// What the owner has moved.
    fn helped(&self, job: &Job) -> usize {
        match self.way {
            Way::Kernel => job.written(),
            _ => self.arrived,
        }
    }

    /// Whether a piece is to be waited for.
    fn awaits_piece(&mut self) -> bool {
        let now = Instant::now();
        if self.seen.0 != self.arrived {
            (self.seen, self.is_patient) = ((self.arrived, now), true);
        }
        self.is_patient &= now - self.seen.1 < PATIENCE;
        self.is_patient
    }
}

impl ShmLink {
    /// # Safety
    ///
    /// As for [`RemoteMemory::get`](mca_core::link::RemoteMemory::get).
    #[inline(never)]
    pub(super) unsafe fn share_get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        let peer = from.peer;
        let len = into.len();
        if self.take_occupied(peer) {
            // An owner that has reading of its own to do would not help the kernel, and one call costs less than two.
            let is_alone = (self.reader(peer)).is_some_and(|it| it.way(len) == Way::Kernel);
            if is_alone && len <= MAX_COPY {
                let since = Instant::now();
                // SAFETY: the caller's promise.
                let outcome = unsafe { self.read(into, from) };
                if let Some(ring) = self.reader(peer) {
                    ring.note_get(len, Way::Kernel, (len, since.elapsed()));
                }
                return outcome;
            }
            // It sends pieces if it is waiting for its own. Two ends that gave up by turns would never find that out.
            self.neighbours[peer].gets.was_unhelped = is_alone;
        }
        // The ring holds the job, and the gate by which the owner is cut off from `into`.
        if self.connect(peer).is_none() {
            return Outcome::Full;
        }
        let queue = &mut self.neighbours[peer].gets.queue;
        queue.push_back(Get { into, from, token });
        // This copies nothing, but the owner may have done it all before this end looks again.
        if queue.len() == 1 && self.read_on(peer, &mut 0).is_some() {
            return Outcome::Done(0);
        }
        note(&mut self.sharing, peer);
        Outcome::Started
    }

    /// Goes on with the oldest get, and gives its token if it has finished.
    #[must_use]
    fn read_on(&mut self, peer: PeerIndex, budget: &mut usize) -> Option<u64> {
        loop {
            let whole = self.neighbours.get(peer)?.gets.queue.front()?.into.len();
            let way = self.reader(peer)?.way(whole);
            let them = self.neighbour(peer).filter(|them| them.is_open())?;
            let (gets, to) = (&mut them.gets, them.outgoing.as_mut()?);
            let &Get { into, from, token } = gets.queue.front()?;
            let posted = gets.posted.get_or_insert_with(|| {
                to.ring.job().post(address_of(from), into, way);
                if to.ring.call() {
                    to.notify(into.len() > MAX_COPY);
                }
                Posted {
                    way,
                    arrived: 0,
                    read: 0,
                    reading_time: Duration::ZERO,
                    seen: (0, Instant::now()),
                    is_patient: way != Way::Kernel && !gets.was_unhelped,
                }
            });
            let helped = posted.helped(to.ring.job());
            if helped.saturating_add(posted.read) >= into.len() {
                let (way, read) = (posted.way, (posted.read, posted.reading_time));
                // One that was left nothing to do shows that it is back by hearing the call.
                gets.was_unhelped = helped == 0 && !(gets.was_unhelped && to.ring.was_heard());
                gets.posted = None;
                gets.queue.pop_front();
                self.reader(peer)?.note_get(whole, way, read);
                return Some(token);
            }
            if *budget == 0 || posted.awaits_piece() {
                return None;
            }
            let is_alone = helped == 0 && gets.was_unhelped;
            let len = (to.ring.job()).claim_back(if is_alone { MAX_COPY } else { chunk(whole) })?;
            let offset = into.len().checked_sub(posted.read + len)?;
            posted.read += len;
            let (way, since) = (posted.way, Instant::now());
            *budget = budget.saturating_sub(len);
            let from = Target::new(peer, from.key, from.offset.wrapping_add(offset as u64));
            // SAFETY: it is a part of `into`, which is writable until the get has finished.
            if unsafe { self.read(into.part(offset, len)?, from) } != Outcome::Done(0) {
                return None;
            }
            self.neighbour(peer)?.gets.posted.as_mut()?.reading_time += since.elapsed();
            if way != Way::Kernel && self.incoming(peer)?.ring.has_frame() {
                // The owner is back.
                return None;
            }
        }
    }

    /// What the neighbour wants help with.
    fn offer(&self, peer: PeerIndex) -> Option<Offer> {
        let them = self.neighbours.get(peer)?;
        (them.is_open() && them.outgoing.is_some()).then_some(())?;
        self.incoming(peer)?.ring.job().offer()
    }

    fn claim(&mut self, peer: PeerIndex, offer: Offer, most: usize) -> Option<(Span, usize)> {
        let ring = &self.incoming(peer)?.ring;
        if ring.gate().is_shut() {
            self.fail(peer, Errno::CONNRESET);
            return None;
        }
        let (from, address) = ring.job().claim_front(offer, most)?;
        if !self.memory.has_lent(from) {
            self.refuse(peer, "it asked for memory that it was not offered");
            return None;
        }
        Some((from, address))
    }

    /// Writes a chunk of the neighbour's get, and gives its length.
    fn help_by_kernel(&mut self, peer: PeerIndex, offer: Offer) -> Option<usize> {
        self.may_copy(peer, offer.destination)?;
        let (from, address) = self.claim(peer, offer, chunk(offer.len))?;
        // SAFETY: it is registered, so it is readable.
        let written = unsafe { self.write(from, Target::new(peer, 0, address as u64)) };
        (written == Outcome::Done(0)).then_some(())?;
        let is_last = self.incoming(peer)?.ring.job().count(from.len());
        if let Some(to) = &self.neighbour(peer)?.outgoing
            && is_last
            && to.ring.must_wake()
        {
            to.control.wake();
        }
        Some(from.len())
    }

    /// Sends some pieces of it, and gives their length.
    fn help_by_ring(&mut self, peer: PeerIndex, offer: Offer) -> usize {
        let mut push = || {
            let to = self.neighbour(peer)?.outgoing.as_mut()?;
            let most = PIECE.min(to.ring.longest());
            to.ring.is_lone = false;
            // A frame that found the ring full goes first.
            (!std::mem::take(&mut to.was_refused) && to.ring.await_spare(most)).then_some(())?;
            let (from, _) = self.claim(peer, offer, most)?;
            let to = self.neighbour(peer)?.outgoing.as_mut()?;
            // SAFETY: it is registered, so it is readable, and there is room for it.
            unsafe { to.ring.push_piece(from, offer.way) };
            to.notify(true);
            Some(from.len())
        };
        (0..BURST / PIECE).map_while(|_| push()).sum()
    }

    /// The caller may not poll again for long, so it follows pieces for as long as they keep coming.
    #[inline(never)]
    pub(super) fn share(&mut self, sink: &mut dyn Sink) {
        let (mut budget, mut is_following) = (MAX_COPY, true);
        while budget > 0 && std::mem::take(&mut is_following) {
            for _ in 0..self.sharing.len() {
                let Some(peer) = self.sharing.pop_front_if(|_| budget > 0) else {
                    break;
                };
                is_following |= self.share_with(peer, &mut budget, sink);
            }
        }
    }

    /// Returns whether more of the same get is about to come.
    fn share_with(&mut self, peer: PeerIndex, budget: &mut usize, sink: &mut dyn Sink) -> bool {
        let (before, them) = (*budget, &self.neighbours[peer]);
        if let (Some(number), Some(posted)) = (them.incoming, &them.gets.posted)
            && posted.way != Way::Kernel
        {
            *budget = budget.saturating_sub(self.drain_counted(number, sink));
        }
        let mut has_finished = false;
        while let Some(token) = self.read_on(peer, budget) {
            sink.done(token, 0);
            has_finished = true;
        }
        let is_needed = self.help(peer, budget);
        if *budget < before {
            sink.arriving(peer);
        }
        let them = &self.neighbours[peer];
        if them.is_open() && (is_needed || !them.gets.queue.is_empty()) {
            note(&mut self.sharing, peer);
        }
        let is_coming = |it: &Posted| it.way != Way::Kernel && (*budget < before || it.is_patient);
        them.is_open() && !has_finished && them.gets.posted.as_ref().is_some_and(is_coming)
    }

    /// Returns whether it is to go on later.
    fn help(&mut self, peer: PeerIndex, budget: &mut usize) -> bool {
        while let Some(offer) = self.offer(peer) {
            if *budget == 0 {
                return true;
            } else if offer.way != Way::Kernel {
                *budget = budget.saturating_sub(self.help_by_ring(peer, offer));
                return true;
            }
            match self.help_by_kernel(peer, offer) {
                Some(len) => *budget = budget.saturating_sub(len),
                None => break,
            }
        }
        false
    }

    /// Whether there is more to do than to wait for owners' last bytes, or for room.
    pub(super) fn has_share(&self) -> bool {
        self.sharing.iter().any(|&peer| {
            let them = &self.neighbours[peer];
            them.outgoing.as_ref().is_some_and(|to| {
                let may_help = |offer: Offer| offer.way == Way::Kernel || !to.ring.is_full();
                them.gets.has_work(to.ring.job()) || self.offer(peer).is_some_and(may_help)
            })
        })
    }
}

pub(super) fn note(sharing: &mut VecDeque<PeerIndex>, peer: PeerIndex) {
    if !sharing.contains(&peer) {
        sharing.push_back(peer);
    }
}
