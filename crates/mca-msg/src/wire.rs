//! The frames that two engines exchange. The card's version covers their layout.
//!
//! A head holds a kind in its low byte, a 56-bit `name` above it, and a second word.

use mca_core::link::{Atomic, Head};

/// The names that fit a head.
pub(crate) const NAME_MASK: u64 = u64::MAX >> 8;

/// Word: the tag. Body: the message.
pub(crate) const EAGER: u8 = 1;
/// Name: the send. Word: the tag. Body: the length, then [`LaneKey`]s to read it by.
pub(crate) const RTS: u8 = 2;
/// Name: the send. Word: the receive. Body: a [`Stripe`] that the sender is to move.
pub(crate) const CTS: u8 = 3;
/// Name: the receive. Word: an offset. Body: that part of the message. On any lane.
pub(crate) const DATA: u8 = 4;
/// Name: the receive. Word: how many bytes have been put into it.
pub(crate) const PUT_DONE: u8 = 5;
/// Name: the send, all of which has arrived.
pub(crate) const FIN: u8 = 6;
/// Name: announcements given back. Word: eager bytes given back. It also answers a ping.
pub(crate) const CREDIT: u8 = 7;
/// Asks for a sign of life.
pub(crate) const PING: u8 = 8;
/// The last frame.
pub(crate) const BYE: u8 = 9;
/// Name: a region.
pub(crate) const ATTACH: u8 = 10;
/// Name: the region. Word: its length, or [`NO_REGION`]. Body: [`LaneKey`]s.
pub(crate) const ATTACHED: u8 = 11;
/// Name: a region that its owner is withdrawing.
pub(crate) const REVOKE: u8 = 12;
/// Name: a region that the sender will not touch again.
pub(crate) const DETACH: u8 = 13;
/// Name: a region. Word: an offset. Body: bytes to write. The word's top bit asks for an answer.
pub(crate) const PUT: u8 = 14;
/// Name: a region. Word: an offset. Body: a length.
pub(crate) const GET: u8 = 15;
/// Name: a region. Word: an offset. Body: the operation.
pub(crate) const ATOMIC: u8 = 16;
/// To the oldest unanswered put, get or atomic. Word: the old value. Body: the next bytes of a get.
pub(crate) const ANSWER: u8 = 17;

pub(crate) const NO_REGION: u64 = u64::MAX;
pub(crate) const LAST_PUT: u64 = 1 << 63;

#[inline]
pub(crate) fn head(kind: u8, name: u64, word: u64) -> Head {
    [name << 8 | u64::from(kind), word]
}

/// Kind, name and word.
#[inline]
pub(crate) fn split(head: Head) -> (u8, u64, u64) {
    (head[0] as u8, head[0] >> 8, head[1])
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
