//! The description of a long get, from which both ends claim chunks.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use mca_core::link::Span;

/// The longest that one end waits for the other is the time to copy this.
const MAX_CHUNK: usize = 512 << 10;

/// It lies in the ring from the reader, who posts the next only when each claimed chunk is written. So
/// the owner may trust the description once it has a claim.
#[repr(C)]
pub(crate) struct Job {
    unclaimed: AtomicUsize,
    /// How many chunks the owner has written.
    written: AtomicUsize,
    source: AtomicUsize,
    destination: AtomicUsize,
    len: AtomicUsize,
}

/// The length and number of the chunks of `len` bytes.
fn chunks(len: usize) -> (usize, usize) {
    let chunk = len.div_ceil(2).clamp(1, MAX_CHUNK).next_multiple_of(64);
    (chunk, len.div_ceil(chunk))
}

/// The offset and length of one chunk.
fn chunk(len: usize, index: usize) -> Option<(usize, usize)> {
    let offset = index.checked_mul(chunks(len).0)?;
    Some((offset, len.checked_sub(offset)?.min(chunks(len).0)))
}

impl Job {
    pub(crate) fn post(&self, source: usize, into: Span) {
        self.written.store(0, Relaxed);
        self.source.store(source, Relaxed);
        self.destination.store(into.start().addr(), Relaxed);
        self.len.store(into.len(), Relaxed);
        self.unclaimed.store(chunks(into.len()).1, SeqCst);
    }

    fn claim(&self) -> Option<()> {
        let claimed = (self.unclaimed).try_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        claimed.ok().map(drop)
    }

    /// The offset of the reader's next chunk, and its part of `into`.
    pub(crate) fn claim_front(&self, into: Span, read: usize) -> Option<(usize, Span)> {
        self.claim()?;
        let (offset, len) = chunk(into.len(), read)?;
        Some((offset, into.part(offset, len)?))
    }

    pub(crate) fn is_done(&self, into: Span, read: usize) -> bool {
        self.written.load(SeqCst).saturating_add(read) >= chunks(into.len()).1
    }

    /// An address in the reader, while there is anything to claim.
    pub(crate) fn destination(&self) -> Option<usize> {
        (self.unclaimed.load(SeqCst) > 0).then(|| self.destination.load(Relaxed))
    }

    /// The owner's next chunk and its address in the reader, by the reader's word.
    pub(crate) fn claim_back(&self) -> Option<(Span, usize)> {
        self.claim()?;
        let [written, source, destination, len] =
            [&self.written, &self.source, &self.destination, &self.len].map(|it| it.load(Relaxed));
        let index = chunks(len).1.checked_sub(written)?.checked_sub(1)?;
        let (offset, len) = chunk(len, index)?;
        let start = std::ptr::with_exposed_provenance_mut(source.wrapping_add(offset));
        Some((Span::new(start, len), destination.wrapping_add(offset)))
    }

    /// Counts the owner's chunk. Returns whether the reader may be waiting for it.
    pub(crate) fn written(&self) -> bool {
        self.written.fetch_add(1, SeqCst);
        self.unclaimed.load(SeqCst) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_ends_copy_each_byte_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let [unclaimed, written, source, destination, len] = Default::default();
        let job = Job {
            unclaimed,
            written,
            source,
            destination,
            len,
        };
        for _ in 0..1000 {
            let into = Span::new(std::ptr::null_mut(), random.usize(1..8 << 20));
            job.post(1 << 30, into);
            let (mut front, mut back, mut read) = (0, into.len(), 0);
            while !job.is_done(into, read) {
                if random.bool() {
                    let (offset, part) = job.claim_front(into, read).unwrap();
                    assert_eq!((offset, part.start().addr()), (front, front));
                    (front, read) = (front + part.len(), read + 1);
                } else {
                    let (from, to) = job.claim_back().unwrap();
                    back -= from.len();
                    assert_eq!((from.start().addr(), to), ((1 << 30) + back, back));
                    assert!(!job.is_done(into, read));
                    assert_eq!(job.written(), front == back);
                }
            }
            assert_eq!((front, job.claim()), (back, None));
        }
    }
}
