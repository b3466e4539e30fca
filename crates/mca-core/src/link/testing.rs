//! A sink for a link's own tests.

use super::{Head, LinkError, PeerIndex, Sink, Span};

/// Keeps what a link reports, in order. It refuses bulk frames that it does not expect.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Recording {
    /// Each frame's peer, head and body.
    pub frames: Vec<(PeerIndex, Head, Vec<u8>)>,
    /// The same of senders that were not yet peers, by their ids.
    pub early: Vec<(u64, Head, Vec<u8>)>,
    /// Each finished operation's token and value.
    pub done: Vec<(u64, u64)>,
    /// The peers that have failed.
    pub failures: Vec<(PeerIndex, LinkError)>,
    place: Option<Span>,
}

impl Recording {
    /// Has the body of the next bulk frame go to `place`.
    ///
    /// # Safety
    ///
    /// `place` must be as [`Sink`] requires.
    pub unsafe fn expect_bulk(&mut self, place: Span) {
        self.place = Some(place);
    }
}

// SAFETY: it lends only what `expect_bulk` was given.
unsafe impl Sink for Recording {
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]) {
        self.frames.push((peer, head, body.into()));
    }

    fn early_frame(&mut self, sender: u64, head: Head, body: &[u8]) {
        self.early.push((sender, head, body.into()));
    }

    fn place(&mut self, _: PeerIndex, _: Head, _: usize) -> Option<Span> {
        self.place.take()
    }

    fn placed(&mut self, _: PeerIndex, _: Head, _: usize) {}

    fn done(&mut self, token: u64, value: u64) {
        self.done.push((token, value));
    }

    fn failed(&mut self, peer: PeerIndex, error: LinkError) {
        self.failures.push((peer, error));
    }
}
