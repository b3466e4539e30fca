//! Long gets, which the memory's owner helps with if it is polling.
//!
//! The reader takes chunks from the front and the owner from the back, until they meet. So two cores
//! copy where two are free, and the reader never waits for an owner that is computing.

#![allow(unsafe_code)]

use mca_core::link::{Outcome, PeerIndex, Sink, Span, Target};

use super::ShmLink;
use crate::memory::address_of;

/// A shorter get is over before the owner could begin.
pub(crate) const MIN_SHARED: usize = 128 << 10;
/// About the most that one call copies. A sleeping owner is woken only for a longer get.
const MAX_COPY: usize = 1 << 20;

pub(crate) struct Get {
    into: Span,
    from: Target,
    token: u64,
    /// How many chunks this end has read. `None` until it is posted.
    read: Option<usize>,
}

impl ShmLink {
    /// # Safety
    ///
    /// As for [`RemoteMemory::get`](mca_core::link::RemoteMemory::get).
    #[inline(never)]
    pub(crate) unsafe fn share_get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        let peer = from.peer;
        // The ring holds the job, and the gate by which the owner is cut off from `into`.
        if self.connect(peer).is_none() {
            return Outcome::Full;
        }
        let gets = &mut self.neighbours[peer].gets;
        gets.push_back(Get {
            into,
            from,
            token,
            read: None,
        });
        if gets.len() == 1 && self.read_on(peer, &mut { MAX_COPY }).is_some() {
            return Outcome::Done(0);
        }
        note(&mut self.sharing, peer);
        Outcome::Started
    }

    /// Goes on with the oldest get, and gives its token if it has finished.
    fn read_on(&mut self, peer: PeerIndex, budget: &mut usize) -> Option<u64> {
        loop {
            let them = self.neighbour(peer).filter(|them| them.is_open())?;
            let (get, to) = (them.gets.front_mut()?, them.outgoing.as_mut()?);
            let (into, from) = (get.into, get.from);
            if get.read.is_none() {
                to.ring.job().post(address_of(from), into);
                if to.ring.call() && into.len() > MAX_COPY && to.ring.must_wake() {
                    to.control.wake();
                }
            }
            let (read, job) = (get.read.get_or_insert(0), to.ring.job());
            if job.is_done(into, *read) {
                return them.gets.pop_front().map(|get| get.token);
            }
            let (offset, part) = (*budget > 0).then(|| job.claim_front(into, *read))??;
            *read += 1;
            *budget = budget.saturating_sub(part.len());
            let from = Target::new(peer, from.key, from.offset.wrapping_add(offset as u64));
            // SAFETY: it is a part of `into`, which is writable until the get has finished.
            if unsafe { self.read(part, from) } != Outcome::Done(0) {
                return None;
            }
        }
    }

    /// Writes a chunk of the neighbour's get, and gives its length.
    fn help(&mut self, peer: PeerIndex) -> Option<usize> {
        self.neighbour(peer).filter(|them| them.is_open())?;
        let destination = self.incoming(peer)?.ring.job().destination()?;
        self.may_copy(peer, destination)?;
        let (from, address) = self.incoming(peer)?.ring.job().claim_back()?;
        if !self.memory.has_lent(from) {
            self.refuse(peer, "it asked for memory that it was not offered");
            return None;
        }
        // SAFETY: it is registered, so it is readable.
        let written = unsafe { self.write(from, Target::new(peer, 0, address as u64)) };
        (written == Outcome::Done(0)).then_some(())?;
        let is_last = self.incoming(peer)?.ring.job().written();
        if let Some(to) = &self.neighbour(peer)?.outgoing
            && is_last
            && to.ring.must_wake()
        {
            to.control.wake();
        }
        Some(from.len())
    }

    #[inline(never)]
    pub(super) fn share(&mut self, sink: &mut dyn Sink) {
        let mut budget = MAX_COPY;
        for _ in 0..self.sharing.len() {
            let Some(peer) = self.sharing.pop_front_if(|_| budget > 0) else {
                break;
            };
            let before = budget;
            while let Some(token) = self.read_on(peer, &mut budget) {
                sink.done(token, 0);
            }
            while budget > 0
                && let Some(len) = self.help(peer)
            {
                budget = budget.saturating_sub(len);
            }
            if budget < before {
                sink.arriving(peer);
            }
            let them = self.neighbour(peer).filter(|them| them.is_open());
            if them.is_some_and(|them| budget == 0 || !them.gets.is_empty()) {
                self.sharing.push_back(peer);
            }
        }
    }

    /// Whether there is more to do than to wait for owners' last chunks.
    pub(super) fn has_share(&self) -> bool {
        let awaits_owner = |peer| {
            let them = self.neighbours.get(peer)?;
            let (get, job) = (them.gets.front()?, them.outgoing.as_ref()?.ring.job());
            (job.destination().is_none() && !job.is_done(get.into, get.read?)).then_some(())
        };
        (self.sharing.iter()).any(|&peer| awaits_owner(peer).is_none())
    }
}

pub(super) fn note(sharing: &mut std::collections::VecDeque<PeerIndex>, peer: PeerIndex) {
    if !sharing.contains(&peer) {
        sharing.push_back(peer);
    }
}
