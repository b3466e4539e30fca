//! Handing what comes out of a ring to the sink.

use std::collections::VecDeque;

use mca_core::link::{Head, PeerIndex, PeerTable, Sink, Span};

use super::{Neighbour, sharing};
use crate::ring::{Overlong, Taker};

pub(super) struct FromPeer<'a> {
    pub(super) sink: &'a mut dyn Sink,
    pub(super) peer: PeerIndex,
    pub(super) neighbours: &'a mut PeerTable<Box<Neighbour>>,
    pub(super) sharing: &'a mut VecDeque<PeerIndex>,
    /// Whether frames may be left for the next poll.
    pub(super) may_pause: bool,
}

impl Taker for FromPeer<'_> {
    #[inline(always)]
    fn frame(&mut self, head: Head, body: &[u8]) -> bool {
        self.sink.feed(self.peer, head, body) || !self.may_pause
    }

    #[inline(always)]
    fn frames(&mut self, frames: &[(Head, &[u8])]) -> usize {
        match self.may_pause && !frames.is_empty() {
            true => self.sink.feed_many(self.peer, frames),
            false => 0,
        }
    }

    fn call(&mut self) {
        sharing::note(self.sharing, self.peer);
    }

    fn piece(&mut self, piece: &[u8]) -> Result<(), Overlong> {
        self.sink.arriving(self.peer);
        (self.neighbours[self.peer].gets.take_piece(piece)).ok_or(Overlong)
    }

    fn preview(&mut self, head: Head, len: usize) -> Option<Span> {
        self.sink.preview(self.peer, head, len)
    }

    fn previewed(&mut self, head: Head, len: usize) {
        self.sink.previewed(self.peer, head, len);
    }
}

/// From the endpoint with this id, which is not a peer yet.
pub(super) struct FromStranger<'a>(pub(super) &'a mut dyn Sink, pub(super) u64);

impl Taker for FromStranger<'_> {
    fn frame(&mut self, head: Head, body: &[u8]) -> bool {
        self.0.early_frame(self.1, head, body);
        true
    }
}
