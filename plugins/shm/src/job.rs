//! The description of a long get, from which both ends claim bytes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use mca_core::link::Span;

use crate::ways::{WAYS, Way};

/// The longest that one end waits for the other is the time to copy this.
const MAX_CHUNK: usize = 512 << 10;

/// It lies in the ring from the reader, who posts the next only when each claimed byte has come. So
/// the owner may trust the description once it has a claim.
#[repr(C)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct Job {
    /// A serial number in the top half, so that no claim meant for one job is made on the next.
    unclaimed: AtomicUsize,
    /// What the owner has claimed, and what it has written through the kernel.
    claimed: AtomicUsize,
    written: AtomicUsize,
    source: AtomicUsize,
    destination: AtomicUsize,
    len: AtomicUsize,
    /// How the owner moves what it claims.
    way: AtomicU32,
}

/// A job as the owner has seen it.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    unclaimed: usize,
    pub(crate) way: Way,
    pub(crate) len: usize,
    /// An address in the reader.
    pub(crate) destination: usize,
}

const LEFT: usize = u32::MAX as usize;

/// What an end copies through the kernel at once, of a get of `len` bytes.
pub(crate) fn chunk(len: usize) -> usize {
    len.div_ceil(2).clamp(1, MAX_CHUNK).next_multiple_of(64)
}

impl Job {
    /// `into` is at most 1 GiB.
    pub(crate) fn post(&self, source: usize, into: Span, way: Way) {
        self.claimed.store(0, Relaxed);
        self.written.store(0, Relaxed);
        self.source.store(source, Relaxed);
        self.destination.store(into.start().addr(), Relaxed);
        self.len.store(into.len(), Relaxed);
        self.way.store(way as u32, Relaxed);
        let serial = (self.unclaimed.load(Relaxed) | LEFT).wrapping_add(1);
        self.unclaimed.store(serial | into.len(), SeqCst);
    }

    fn claim(&self, most: usize, is_it: impl Fn(usize) -> bool) -> Option<usize> {
        let len = |word: usize| most.min(word & LEFT);
        let less = |word| (is_it(word) && len(word) > 0).then(|| word - len(word));
        self.unclaimed
            .try_update(SeqCst, SeqCst, less)
            .ok()
            .map(len)
    }

    /// How many more bytes the reader has claimed, from the back.
    pub(crate) fn claim_back(&self, most: usize) -> Option<usize> {
        self.claim(most, |_| true)
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.unclaimed.load(SeqCst) & LEFT == 0
    }

    /// What the owner has written through the kernel.
    pub(crate) fn written(&self) -> usize {
        self.written.load(SeqCst)
    }

    /// `None` unless there is something to claim.
    pub(crate) fn offer(&self) -> Option<Offer> {
        let unclaimed = Some(self.unclaimed.load(SeqCst)).filter(|word| word & LEFT > 0)?;
        Some(Offer {
            unclaimed,
            way: WAYS[self.way.load(Relaxed) as usize % WAYS.len()],
            len: self.len.load(Relaxed),
            destination: self.destination.load(Relaxed),
        })
    }

    /// The owner's next bytes of that job and their address in the reader, by the reader's word.
    pub(crate) fn claim_front(&self, offer: Offer, most: usize) -> Option<(Span, usize)> {
        let len = self.claim(most, |word| word | LEFT == offer.unclaimed | LEFT)?;
        let offset = self.claimed.load(Relaxed);
        self.claimed.store(offset.wrapping_add(len), Relaxed);
        let source = self.source.load(Relaxed).wrapping_add(offset);
        let from = Span::new(std::ptr::with_exposed_provenance_mut(source), len);
        Some((from, offer.destination.wrapping_add(offset)))
    }

    /// Counts what the owner has written. Returns whether the reader may be waiting for it.
    pub(crate) fn count(&self, len: usize) -> bool {
        self.written.fetch_add(len, SeqCst);
        self.is_claimed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_ends_copy_each_byte_once() {
        let (job, mut random) = (Job::default(), fastrand::Rng::with_seed(1));
        for _ in 0..1000 {
            let into = Span::new(std::ptr::null_mut(), random.usize(1..8 << 20));
            job.post(1 << 30, into, Way::Kernel);
            let (mut front, mut back) = (0, into.len());
            while let Some(offer) = job.offer() {
                let most = random.usize(1..=chunk(into.len()));
                if random.bool() {
                    back -= job.claim_back(most).unwrap();
                } else {
                    let (from, to) = job.claim_front(offer, most).unwrap();
                    assert_eq!((from.start().addr(), to), ((1 << 30) + front, front));
                    front += from.len();
                    assert_eq!(job.count(from.len()), front == back);
                }
            }
            assert_eq!(
                (front, job.written(), job.claim_back(1)),
                (back, front, None)
            );
        }
    }

    #[test]
    fn an_owner_that_was_held_up_claims_nothing_of_the_next_job() {
        let (job, into) = (Job::default(), Span::new(std::ptr::null_mut(), 100));
        job.post(0, into, Way::Kernel);
        let stale = job.offer().unwrap();
        assert_eq!(job.claim_back(100), Some(100));
        job.post(0, into, Way::Cached);
        assert!(job.claim_front(stale, 100).is_none());
    }
}
