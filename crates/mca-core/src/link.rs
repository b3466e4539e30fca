//! What an open transport does: carry ordered frames to peers.
//!
//! Matching, rendezvous, striping, flow control and deadlines are written once above this, so a
//! link needs only [`Link`]'s required methods. Bulk frames and [`RemoteMemory`] make it faster.
//!
//! No method blocks, and none is called from two threads at once.

// This module declares the contracts of lent memory. Only its peer table has an unsafe block.
#![allow(unsafe_code)]

mod error;
mod failures;
mod keys;
mod memory;
mod peer;
mod roster;
pub mod sequence;
mod table;
pub mod testing;

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use error::LinkError;
pub use failures::Failures;
pub use keys::{Keys, Registrations};
pub use memory::{Access, Atomic, Imported, Outcome, Registered, RemoteMemory, Target};
pub use peer::{Head, Identity, LOOPBACK, PeerIndex};
pub use roster::{Departure, Roster, Standing};
pub use table::PeerTable;

pub use crate::span::Span;

/// What a link can do, fixed for its life and, unless a field says otherwise, the same at both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "capabilities")]
pub struct Abilities {
    /// The longest body that [`Link::send`] takes. At least 1,024.
    pub max_body: usize,
    /// The longest message worth sending ahead of its receive. At most `max_body` counts.
    pub eager_limit: usize,
    /// Whether it implements [`Link::send_bulk`]. The two ends may differ if [`Link::prefers_bulk`] minds that.
    pub bulk: bool,
    /// Whether the caller's core does the copying in a put, get or bulk frame. Where `bulk` is set too, messages
    /// go in bulk frames unless a mode is forced.
    pub copies_on_cpu: bool,
    /// Whether it spreads a long get over its polls, and so can be given a whole message at once.
    pub paces_gets: bool,
    /// If registering memory is costly, the shortest message for which it pays.
    ///
    /// The caller then registers the local side of most puts and gets too, and names that in
    /// [`Target::local`]. It may end a registration a little after freeing the memory, and nothing uses
    /// it meanwhile.
    pub min_registration: Option<usize>,
    /// Whether it implements [`RemoteMemory::atomic`], atomically with the target's own CPUs.
    pub atomics: bool,
    /// Whether it implements [`RemoteMemory::atomic`], atomically with all others that reach the word by
    /// the same link of the target, and can have itself as the peer [`LOOPBACK`].
    ///
    /// Set it only if the user has asked: unless `atomics` is set too, every atomic on this endpoint's
    /// regions then passes through the card. The two ends may differ in this.
    pub card_atomics: bool,
    /// The longest body worth giving [`Link::send_bulk`] at once. Later frames wait behind it.
    pub max_bulk: usize,
    /// Whether [`Link::holds`] can ever be true. If not, it is not asked.
    pub holds_frames: bool,
    /// Whether it reports the death of a connected peer unasked. If not, a link that does is
    /// watched beside it.
    pub reports_death: bool,
}

impl Abilities {
    /// A link that carries frames of up to `max_body` bytes, and nothing more.
    pub fn frames(max_body: usize) -> Self {
        Self {
            max_body,
            eager_limit: max_body,
            bulk: false,
            copies_on_cpu: false,
            paces_gets: false,
            min_registration: None,
            atomics: false,
            card_atomics: false,
            max_bulk: 4 << 20,
            holds_frames: true,
            reports_death: false,
        }
    }
}

/// Whether the caller may sleep on [`Link::descriptor`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sleep {
    /// No: there is work for [`Link::poll`].
    No,
    /// Yes, but poll again within this time.
    AtMost(Duration),
    /// Yes: the descriptor turns readable when a frame, room to send, a completion or a failure
    /// comes.
    UntilReadable,
}

/// An open offer.
pub trait Link: Send {
    /// What a peer's link needs to reach this one. It goes on the card.
    fn address(&self) -> Vec<u8>;

    /// What it can do.
    fn abilities(&self) -> Abilities;

    /// Learns of a peer. `address` comes from the peer's card and must be checked.
    ///
    /// This is called for every peer of a job, so connections should wait for the first send.
    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError>;

    /// Starts to cut a peer off, and says whether [`Self::remove_peer`] would now return at once.
    ///
    /// It is asked after each poll until it is true, also of a peer that the link has reported as
    /// failed. Meanwhile nothing is sent to the peer, and the memory lent for it stays valid.
    fn drain_peer(&mut self, _peer: PeerIndex) -> bool {
        true
    }

    /// Forgets a peer, with its frames, operations and imported keys.
    ///
    /// After this returns, neither the link nor that peer touches any [`Span`] lent for it, and the
    /// sink hears no more of the peer or of its tokens. Dropping the link does this for all peers.
    ///
    /// If the peer has not been drained, a link may have to wait for that, or to fail other peers.
    fn remove_peer(&mut self, peer: PeerIndex);

    /// Whether the peer is known to have begun to remove this end, though no poll may have said so yet.
    fn is_shut_out(&self, _peer: PeerIndex) -> bool {
        false
    }

    /// Learns again of a peer that was removed, so that a path that has failed can be used anew. False
    /// means that it cannot.
    ///
    /// Both ends give the same `salt`, a new one each time, and go by their ids with it XORed in. So
    /// nothing of an earlier connection is heard. Keys that the peer exported before can still be
    /// imported. Neither end sends until both have done this, unless the link
    /// [reports deaths](Abilities::reports_death). That one keeps an early frame until this end has been
    /// given its salt, and hangs up on a former salt, so that the end that is behind knows to catch up.
    fn renew_peer(
        &mut self,
        _peer: PeerIndex,
        _identity: Identity,
        _address: &[u8],
        _salt: u64,
    ) -> bool {
        false
    }

    /// Copies a frame for delivery, once and in order. False means no room: poll and try again.
    ///
    /// A link may hold frames back until the next [`Self::flush`] or [`Self::poll`], but not the
    /// first since then. A failure is told to [`Sink::failed`] by a later poll.
    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool;

    /// As [`Self::send`], for a message longer than [`Abilities::max_body`] that is better copied now
    /// than after a round trip. False is no fault, and may be the answer for ever: the caller then
    /// uses a rendezvous.
    fn send_long(&mut self, _peer: PeerIndex, _head: Head, _body: &[u8]) -> bool {
        false
    }

    /// Starts on their way the frames that were held back.
    fn flush(&mut self) {}

    /// Whether frames for `peer` would stay here if this process stopped polling.
    fn holds(&self, _peer: PeerIndex) -> bool {
        false
    }

    /// Whether dropping the link now would lose nothing sent to `peer`. Asked until it is true.
    fn settled(&mut self, peer: PeerIndex) -> bool {
        !self.holds(peer)
    }

    /// Moves what can move, and tells `sink` of a bounded amount of what has happened.
    fn poll(&mut self, sink: &mut dyn Sink);

    /// Gives the time for the link's own deadlines. It stands still while the process is suspended.
    ///
    /// It is called before a poll when a few milliseconds have passed, and after every sleep. So a
    /// link can leave costly checks, such as for new connections, to the poll that follows.
    fn tick(&mut self, _now: Duration) {}

    /// What to sleep on. It stays the same for the life of the link.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Prepares for the caller to sleep.
    fn arm(&mut self) -> Sleep {
        Sleep::AtMost(Duration::from_millis(1))
    }

    /// Whether `len` bytes for `peer` should be given to [`Self::send_bulk`], rather than cut into frames.
    fn prefers_bulk(&mut self, _peer: PeerIndex, _len: usize) -> bool {
        true
    }

    /// Sends a frame of any length from lent memory, in order with other frames.
    ///
    /// False means no room. Otherwise a later poll gives `token` to [`Sink::done`], and the peer's
    /// link asks [`Sink::place`] where the body goes.
    ///
    /// # Safety
    ///
    /// `body` must stay readable and unchanged until then, or until the peer is removed.
    unsafe fn send_bulk(
        &mut self,
        _peer: PeerIndex,
        _head: Head,
        _body: Span,
        _token: u64,
    ) -> bool {
        false
    }

    /// Its access to peers' memory, if it has any.
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        None
    }
}

/// Where a link reports what has happened.
///
/// # Safety
///
/// A span from [`Self::place`] must stay writable, and otherwise unused, until [`Self::placed`] is
/// called for it or the peer is removed from the link. One from [`Self::preview`] must until the
/// next call.
pub unsafe trait Sink {
    /// A frame has come.
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]);

    /// As [`Self::frame`]. False means that it has met the last receive, so that the next frame is
    /// better left for the next poll, by when there may be another.
    fn feed(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.frame(peer, head, body);
        true
    }

    /// Takes as many of these frames, from the first on, as are quicker taken together. The link gives
    /// the rest again.
    fn feed_many(&mut self, _peer: PeerIndex, _frames: &[(Head, &[u8])]) -> usize {
        0
    }

    /// The next frame is being written, with a body of `len` bytes: where that would go, if it is
    /// known. The link may copy it there as it comes, and if all does before it calls or returns to
    /// anything else, give [`Self::previewed`] in place of [`Self::frame`].
    fn preview(&mut self, _peer: PeerIndex, _head: Head, _len: usize) -> Option<Span> {
        None
    }

    /// That frame's body is in its place.
    fn previewed(&mut self, _peer: PeerIndex, _head: Head, _len: usize) {}

    /// A frame has come from an endpoint that is not a peer yet. It is kept until it becomes one.
    ///
    /// A link with a connection for each peer can leave such frames unread while that is open.
    fn early_frame(&mut self, sender: u64, head: Head, body: &[u8]);

    /// A bulk frame of `len` bytes is coming: where its body goes, or `None` if it is not expected,
    /// in which case the link stops reading from that peer.
    fn place(&mut self, peer: PeerIndex, head: Head, len: usize) -> Option<Span>;

    /// The body of a bulk frame is in its place.
    fn placed(&mut self, peer: PeerIndex, head: Head, len: usize);

    /// Part of a frame has come, which shows that the peer lives however slow the link is.
    fn arriving(&mut self, _peer: PeerIndex) {}

    /// The operation with this token has finished. `value` is what an atomic found, else 0.
    ///
    /// An operation that fails is not reported here: its peer is, to [`Self::failed`].
    fn done(&mut self, token: u64, value: u64);

    /// The peer is gone or broke the protocol. Frames that it sent before have been delivered.
    fn failed(&mut self, peer: PeerIndex, error: LinkError);
}
