//! The frames that two engines exchange. The card's version covers their layout.
//!
//! A head holds a kind in its low byte, a 56-bit `name` above it, and a second word.

use mca_core::link::{Atomic, Head};

use crate::message::{CommId, Peer, Status};

/// The names that fit a head.
pub const NAME_MASK: u64 = u64::MAX >> 8;

/// Name: the tag space. Word: the tag. Body: the message.
pub const EAGER: u8 = 1;
/// Name: the send. Word: the tag. Body: the length, the tag space, then keys to read it by.
pub const RTS: u8 = 2;
/// Name: the send. Word: the receive. Body: a stripe that the sender is to move.
pub const CTS: u8 = 3;
/// Name: the receive. Word: an offset. Body: that part of the message. On any lane.
pub const DATA: u8 = 4;
/// Name: the receive. Word: an offset. Body: how many bytes have been put there.
pub const PUT_DONE: u8 = 5;
/// Name: the send, all of which has arrived.
pub const FIN: u8 = 6;
/// Name: RTS frames given back. Word: eager bytes given back.
pub const CREDIT: u8 = 7;
/// Name: flags. Word: the sender's eager credit. With `ANSWER_ME`, it asks for another.
pub const PING: u8 = 8;
/// The last frame.
pub const BYE: u8 = 9;
/// Name: a region.
pub const ATTACH: u8 = 10;
/// Name: the region. Word: its length, or all ones if there is none. Body: rights, then keys.
pub const ATTACHED: u8 = 11;
/// Name: a region that its owner is withdrawing.
pub const REVOKE: u8 = 12;
/// Name: a region that the sender will not touch again.
pub const DETACH: u8 = 13;
/// Name: a region. Word: an offset. Body: bytes to write. The word's top bit asks for an answer.
pub const PUT: u8 = 14;
/// Name: a region. Word: an offset. Body: a length, and a ticket.
pub const GET: u8 = 15;
/// Name: a region. Word: an offset. Body: the operation.
pub const ATOMIC: u8 = 16;
/// To the oldest unanswered put or atomic. Name: `IN_DOUBT` or 0. Word: an atomic's old value.
pub const ANSWER: u8 = 17;
/// Name: a send that its sender wants back, unless it has been matched.
pub const RETRACT: u8 = 18;
/// Name: a send that will not be received. Word: why. Body: for a deadlock, who found it.
pub const REFUSED: u8 = 19;
/// Its sender is blocked in a send. Name: that send. Word: the endpoint that began the search for a
/// cycle. Body: that endpoint's own send, its attempt, and the sender's eager credit if it is
/// starved, else all ones.
pub const STALL: u8 = 20;
/// Opens the connection that is watched for the peer's death.
pub const WATCH: u8 = 21;
/// Name: a get's ticket. Word: an offset. Body: that part of what it asked for.
pub const GOT: u8 = 22;
/// Name: a lane that is doubted or cut. Word: flags. Body: what a link has said of it.
pub const LANE: u8 = 23;
/// Word: how far the stream has come. This and the rest pass only between ends with several lanes,
/// and like `DATA` and `WATCH` are no part of the stream.
pub const ACK: u8 = 24;
/// Word: the place in the stream of the next frame on this lane.
pub const RESUME: u8 = 25;
/// Name: a bit for each lane that has lately failed to answer. Body: padding.
pub const PROBE: u8 = 26;
/// Word: as for `ACK`. Body: the lanes that have been heard, have been proven, and are down.
pub const ECHO: u8 = 27;
/// Name: GPU memory that the receiver has kept mapped, and is to let go of.
pub const UNMAP: u8 = 28;
/// Name: the same, once it has.
pub const UNMAPPED: u8 = 29;

/// Of a lane: the sender's link has let go of its connection, and is ready for a new one.
pub(crate) const LANE_CUT: u64 = 1;
pub(crate) const RENEWED: u64 = 1 << 1;
/// Of a lane: the sender's port is down, or the receiver's.
pub(crate) const MY_PORT: u64 = 1 << 2;
pub(crate) const YOUR_PORT: u64 = 1 << 3;
/// Of a lane, or in a ping of the watch: from this bit on, how often the sender has cut it.
pub(crate) const CUTS_SHIFT: u32 = 8;

/// Why a send is refused.
pub(crate) const RETRACTED: u64 = 0;
pub(crate) const CLOSING: u64 = 1;
pub(crate) const DEADLOCK: u64 = 2;
/// The same, for a send whose RTS has not come.
pub(crate) const STARVED_IN_DEADLOCK: u64 = 3;

/// In a ping: asks for one in return.
pub(crate) const ANSWER_ME: u64 = 1;
/// In a ping: the sender makes progress even while its caller computes.
pub(crate) const ATTENDED: u64 = 1 << 1;
/// In a ping: the sender's next message waits for RTS credit.
pub(crate) const STARVED: u64 = 1 << 2;
/// In a ping: bytes from the receiver are arriving at the sender.
pub(crate) const ARRIVING: u64 = 1 << 3;
/// In a ping: the watched connection has closed. And in its answer: the sender lives all the same.
pub(crate) const SUSPECT: u64 = 1 << 4;
pub(crate) const STILL_HERE: u64 = 1 << 5;
/// In a ping: the sender has a new call on a watch that was down.
pub(crate) const REDIALLED: u64 = 1 << 6;

/// What an attached region allows besides gets.
pub(crate) const MAY_PUT: u8 = 1;
pub(crate) const MAY_ATOMIC: u8 = 1 << 1;
/// A link's own atomics may be used on it.
pub(crate) const NATIVE_ATOMIC: u8 = 1 << 2;
/// The bits from here up, unless 0, are one more than the only lane whose card may do atomics on it.
pub(crate) const CARD_SHIFT: u8 = 3;

/// In an answer: the target's card failed under the atomic.
pub(crate) const IN_DOUBT: u64 = 1;

pub(crate) const NO_REGION: u64 = u64::MAX;
pub(crate) const LAST_PUT: u64 = 1 << 63;

/// The head with these parts.
#[inline]
pub fn head(kind: u8, name: u64, word: u64) -> Head {
    [name << 8 | u64::from(kind), word]
}

/// Kind, name and word.
#[inline]
pub fn split(head: Head) -> (u8, u64, u64) {
    (head[0] as u8, head[0] >> 8, head[1])
}

/// The message in an eager frame.
#[inline(always)]
pub(crate) fn message(peer: Peer, head: Head, len: usize) -> Status {
    Status {
        comm: CommId((head[0] >> 8) as u32),
        ..Status::new(peer, head[1], len)
    }
}

pub(crate) fn words(words: &[u64]) -> Vec<u8> {
    Vec::from_iter(words.iter().map(|word| word.to_le_bytes())).into_flattened()
}

pub(crate) fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u64::from_le_bytes(*word))
}

pub(crate) fn take_len(bytes: &mut &[u8]) -> Option<usize> {
    usize::try_from(take_word(bytes)?).ok()
}

/// A link's key to some memory, and the lane that it works on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LaneKey<'a> {
    pub(crate) lane: usize,
    pub(crate) key: &'a [u8],
}

impl<'a> LaneKey<'a> {
    /// The most that all the keys of one frame take up, so that it fits every link.
    pub(crate) const ROOM: usize = 1000;

    /// In place of a lane: a neighbour's GPU maps the memory by this key.
    pub(crate) const GPU: usize = 255;

    pub(crate) fn of_gpu(key: &'a [u8]) -> Self {
        let lane = Self::GPU;
        Self { lane, key }
    }

    /// That key among those in `bytes`.
    pub(crate) fn for_gpu(bytes: &'a [u8]) -> Option<&'a [u8]> {
        Self::read(bytes).find_map(|it| (it.lane == Self::GPU).then_some(it.key))
    }

    /// Appends it, unless there is no room.
    pub(crate) fn write(self, body: &mut Vec<u8>) {
        if body.len() + 3 + self.key.len() <= Self::ROOM {
            body.push(self.lane as u8);
            body.extend((self.key.len() as u16).to_le_bytes());
            body.extend(self.key);
        }
    }

    /// The keys in `bytes`, up to the first that is cut short.
    pub(crate) fn read(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (&[lane, low, high], rest) = bytes.split_first_chunk()?;
            let (key, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            bytes = rest;
            let lane = lane.into();
            Some(Self { lane, key })
        })
    }
}

/// A part of a message, and the lane for it. With a key it is put; without, it goes in frames.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Stripe<'a> {
    pub(crate) offset: usize,
    pub(crate) len: usize,
    pub(crate) by: LaneKey<'a>,
}

impl<'a> Stripe<'a> {
    pub(crate) fn write(self) -> Vec<u8> {
        let mut body = Vec::with_capacity(19 + self.by.key.len());
        body.extend((self.offset as u64).to_le_bytes());
        body.extend((self.len as u64).to_le_bytes());
        self.by.write(&mut body);
        body
    }

    pub(crate) fn read(mut body: &'a [u8]) -> Option<Self> {
        Some(Self {
            offset: take_len(&mut body)?,
            len: take_len(&mut body)?,
            by: LaneKey::read(body).next()?,
        })
    }
}

pub(crate) fn write_atomic(operation: Atomic) -> [u8; 24] {
    let words = match operation {
        Atomic::Add(value) => [0, value, 0],
        Atomic::Swap(value) => [1, value, 0],
        Atomic::CompareSwap { expected, new } => [2, new, expected],
    };
    std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
}

pub(crate) fn read_atomic(mut body: &[u8]) -> Option<Atomic> {
    let mut word = || take_word(&mut body);
    match (word()?, word()?, word()?) {
        (0, value, _) => Some(Atomic::Add(value)),
        (1, value, _) => Some(Atomic::Swap(value)),
        (2, new, expected) => Some(Atomic::CompareSwap { expected, new }),
        _ => None,
    }
}
