//! What such a link knows of each peer, from its first frame to its removal.

use std::collections::VecDeque;
use std::time::Duration;

use super::receipts::Receipts;
use super::sequencer::Sequencer;
use super::wire::{HEADER, Outbound};
use crate::link::{Failures, Head, LinkError, PeerIndex, PeerTable};

/// Unfinished operations for one peer, so that a frozen peer ties up little.
const MAX_PENDING: u32 = 128;
/// The time between looks for peers that are stuck. A peer fails if two in a row find it so.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// After so many looks, a frame that later ones have passed is lost.
const GAP_LOOKS: u8 = 5;
/// Far less than the time for which an endpoint that closes waits for its peers to read.
const STALE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Live,
    /// Nothing more is sent to it, but what it sent is still delivered.
    Failing,
    /// The sink hears no more of it.
    Cut,
}

/// A peer, with the link's `own` facts about it.
#[derive(Debug)]
pub struct Peer<T> {
    /// What only this link keeps.
    pub own: T,
    /// Its unfinished operations, other than flushes.
    pub pending: u32,
    /// Whether the library has ever had no room for a frame to it.
    pub was_refused: bool,
    /// Whether anything has come from it.
    pub was_heard: bool,
    outbound: Outbound,
    receipts: Receipts,
    stage: Stage,
    is_laden: bool,
    was_stuck: bool,
    /// The frame that was missing at the last look, and at how many in a row.
    gap: (Option<u32>, u8),
}

impl<T> Peer<T> {
    /// The header of its next frame.
    #[inline]
    pub fn header(&self, kind: u8, head: Head) -> [u8; HEADER] {
        self.outbound.header(kind, head)
    }

    /// Counts that frame as sent, with a body of `len` bytes. True asks for [`Peers::flush_soon`].
    #[inline]
    pub fn sent_frame(&mut self, len: usize) -> bool {
        self.outbound.advance();
        self.receipts.sent(HEADER + len)
    }

    /// The number of its next frame.
    pub fn next_number(&self) -> u32 {
        self.outbound.next
    }

    /// Whether a socket surely has room for all that it has not confirmed.
    #[inline]
    pub fn fits_kernel(&self) -> bool {
        self.receipts.fits_kernel()
    }

    /// Whether another operation may start.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.pending < MAX_PENDING
    }

    /// Whether [`Peers::begin_flush`] would begin one.
    pub fn wants_flush(&self) -> bool {
        self.receipts.wants_flush()
    }

    /// Whether the sink is to hear no more of it.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.stage == Stage::Cut
    }

    /// Whether frames wait for it, and none has passed in either direction.
    pub fn is_connecting(&self) -> bool {
        !self.was_heard
            && (self.was_refused || self.pending > 0)
            && self.outbound.next.wrapping_sub(self.outbound.first) <= self.pending
    }
}

/// A link's peers, with their failures and the flushes that are due to them.
#[derive(Debug)]
pub struct Peers<T> {
    table: PeerTable<Peer<T>>,
    failures: Failures,
    /// The peers to flush at the next tick.
    laden: VecDeque<PeerIndex>,
    over_sockets: bool,
    /// Whether the library may lose a frame and go on, and never lets one lag long behind later ones.
    pub loses_frames: bool,
    read_at: Duration,
    now: Duration,
    next_look: Duration,
}

impl<T> Peers<T> {
    /// None yet.
    pub fn new(over_sockets: bool) -> Self {
        Self {
            table: PeerTable::default(),
            failures: Failures::default(),
            laden: VecDeque::new(),
            over_sockets,
            loses_frames: false,
            read_at: Duration::ZERO,
            now: Duration::ZERO,
            next_look: Duration::ZERO,
        }
    }

    /// Adds one.
    pub fn add(&mut self, index: PeerIndex, outbound: Outbound, own: T) -> &mut Peer<T> {
        let peer = Peer {
            own,
            pending: 0,
            was_refused: false,
            was_heard: false,
            outbound,
            receipts: Receipts::default(),
            stage: Stage::Live,
            is_laden: false,
            was_stuck: false,
            gap: (None, 0),
        };
        self.table.insert(index, peer);
        &mut self.table[index]
    }

    /// The peer, even if it has failed.
    #[inline]
    pub fn get(&mut self, index: PeerIndex) -> Option<&mut Peer<T>> {
        self.table.get_mut(index)
    }

    /// The peer, unless it has failed.
    #[inline]
    pub fn live(&mut self, index: PeerIndex) -> Option<&mut Peer<T>> {
        self.get(index).filter(|peer| peer.stage == Stage::Live)
    }

    /// Every peer, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (PeerIndex, &T)> {
        self.table.iter().map(|(index, peer)| (index, &peer.own))
    }

    /// Their numbers, in order.
    pub fn numbers(&self) -> Vec<PeerIndex> {
        self.table.numbers()
    }

    /// Stops sending to a peer. A poll reports it, once what it sent has been delivered.
    #[cold]
    pub fn fail(&mut self, index: PeerIndex, error: LinkError) {
        if let Some(peer) = self.live(index) {
            peer.stage = Stage::Failing;
            self.failures.push(index, error);
        }
    }

    /// Fails every peer.
    pub fn fail_all(&mut self, error: &LinkError) {
        for index in self.table.numbers() {
            self.fail(index, error.clone());
        }
    }

    /// Whether [`Self::next_failure`] has one to give.
    #[inline]
    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// The next failure to report.
    pub fn next_failure(&mut self) -> Option<(PeerIndex, LinkError)> {
        self.failures.pop()
    }

    /// Stops sending to a peer and hearing it. Gives the peer, unless that was done before.
    pub fn cut<B>(&mut self, index: PeerIndex, sequencer: &mut Sequencer<B>) -> Option<&mut T> {
        let peer = self.table.get_mut(index).filter(|peer| !peer.is_cut())?;
        peer.stage = Stage::Cut;
        sequencer.ignore(index, &peer.outbound);
        self.failures.forget(index);
        Some(&mut peer.own)
    }

    /// Forgets a peer that has been cut.
    pub fn remove(&mut self, index: PeerIndex) -> Option<T> {
        Some(self.table.remove(index)?.own)
    }

    /// Has the next tick flush a peer.
    #[cold]
    pub fn flush_soon(&mut self, index: PeerIndex) {
        if (self.get(index)).is_some_and(|peer| !std::mem::replace(&mut peer.is_laden, true)) {
            self.laden.push_back(index);
        }
    }

    /// Has every peer with unconfirmed frames flushed, after any flush that is under way.
    #[cold]
    pub fn flush_all_soon(&mut self) {
        for index in self.table.numbers() {
            self.table[index].receipts.doubt();
            self.flush_soon(index);
        }
    }

    /// How many peers are due a flush.
    pub fn laden(&self) -> usize {
        self.laden.len()
    }

    /// The first of those, unless it has been removed.
    pub fn next_laden(&mut self) -> Option<PeerIndex> {
        let index = self.laden.pop_front()?;
        self.get(index)?.is_laden = false;
        Some(index)
    }

    /// Gives the peer if a flush should start now, which [`Self::end_flush`] must then follow.
    pub fn begin_flush(&mut self, index: PeerIndex) -> Option<&mut T> {
        let now = self.now;
        let peer = self.live(index)?;
        peer.receipts.begin_flush(now).then_some(&mut peer.own)
    }

    /// Notes that a flush has ended.
    pub fn end_flush(&mut self, index: PeerIndex) {
        if self
            .get(index)
            .is_some_and(|peer| peer.receipts.end_flush())
        {
            self.flush_soon(index);
        }
    }

    /// As [`Link::holds`](crate::link::Link::holds).
    #[inline]
    pub fn holds(&self, index: PeerIndex) -> bool {
        let peer = self.table.get(index);
        peer.is_some_and(|peer| peer.pending > 0 && peer.stage == Stage::Live)
    }

    /// As [`Link::settled`](crate::link::Link::settled), given that flushes are asked for.
    pub fn settled(&mut self, index: PeerIndex) -> bool {
        let (now, over_sockets) = (self.now, self.over_sockets);
        self.live(index)
            .is_none_or(|peer| peer.pending == 0 && peer.receipts.all_arrived(now, over_sockets))
    }

    /// How many batches of messages to read at most before sending: enough for all that peers who
    /// have closed can have left unconfirmed, or none if that has just been done.
    ///
    /// A send to a peer that has closed resets the connection, and libraries then drop what is unread.
    #[inline]
    pub fn batches_to_read(&mut self, clock: fn() -> Duration) -> usize {
        let now = self.over_sockets.then(clock);
        let now = now.filter(|&now| now > self.read_at.saturating_add(STALE));
        (now.inspect(|&now| self.read_at = now)).map_or(0, |_| 64 * self.table.len())
    }

    /// The time of the last tick.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Takes the time, and fails the peers that would otherwise be waited for without end.
    ///
    /// `shortage` says why no socket can be made, if none can. The libraries keep that to themselves.
    #[inline]
    pub fn tick<B>(
        &mut self,
        now: Duration,
        sequencer: &Sequencer<B>,
        shortage: fn() -> Option<String>,
    ) {
        self.now = now;
        if now >= self.next_look {
            self.look(sequencer, shortage);
        }
    }

    #[cold]
    fn look<B>(&mut self, sequencer: &Sequencer<B>, shortage: fn() -> Option<String>) {
        self.next_look = self.now.saturating_add(LOOK_INTERVAL);
        let (mut lacking, mut stuck) = (None, Vec::new());
        for (index, peer) in self.table.iter_mut() {
            let gap = sequencer.gap(&peer.outbound).filter(|_| self.loses_frames);
            let is_same = gap.is_some() && gap == peer.gap.0;
            peer.gap = (gap, peer.gap.1.saturating_add(1) * u8::from(is_same));
            let cause = if sequencer.was_forgotten(&peer.outbound) {
                Some("it was forgotten while it was not a peer; it must open a new endpoint".into())
            } else if peer.gap.1 >= GAP_LOOKS {
                Some("the library has lost a message from it, as when a connection breaks".into())
            } else if self.over_sockets && peer.is_connecting() {
                let lack = lacking.get_or_insert_with(shortage).as_ref();
                lack.map(|lack| format!("cannot connect to it: {lack}"))
            } else {
                None
            };
            if std::mem::replace(&mut peer.was_stuck, cause.is_some()) {
                stuck.extend(cause.map(|cause| (index, cause)));
            }
        }
        for (index, cause) in stuck {
            self.fail(index, LinkError::new(cause));
        }
    }
}
