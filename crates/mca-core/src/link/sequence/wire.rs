//! The bytes that such a link sends: headers, and sealed addresses and keys.

use crate::link::{Head, Identity};

/// The length of a [`Header`] on the wire.
pub const HEADER: usize = 32;

/// The kind of a message in sequence that says that a bulk frame's body has been fetched. Its head begins with the
/// link's name for that.
pub const FETCHED: u8 = 0xfd;
/// The kind of a message in sequence that asks for a receipt. Over sockets, only that proves arrival.
pub const FLUSH: u8 = 0xfe;
/// The kind of its answer, which is out of sequence. Its head begins with the flush's number.
pub const RECEIPT: u8 = 0xff;

/// What goes in front of every message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The sender's [`Identity::id`].
    pub sender: u64,
    /// The link's own kind of message.
    pub kind: u8,
    /// The frame's head.
    pub head: Head,
    pub(super) number: u32,
}

impl Header {
    /// Splits a message into header and body, unless it is short or lacks `proof`.
    #[inline]
    pub(super) fn read(message: &[u8], proof: u64) -> Option<(Self, &[u8])> {
        let (header, body) = message.split_first_chunk::<HEADER>()?;
        let word = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        let stamp = word(1);
        let header = Self {
            sender: word(0),
            kind: (stamp >> 32) as u8,
            head: [word(2), word(3)],
            number: stamp as u32,
        };
        (stamp >> 40 << 40 == proof).then_some((header, body))
    }
}

/// 24 bits derived from the receiver's secret, which keep out strays from other jobs.
pub(super) fn proof(receiver: &Identity) -> u64 {
    let [a, b, c, ..] = receiver.derive("mca sequence 1").secret;
    u64::from_le_bytes([0, 0, 0, 0, 0, a, b, c])
}

/// Numbers the frames for one peer.
#[derive(Debug, Clone, Copy)]
pub struct Outbound {
    pub(super) sender: u64,
    pub(super) receiver: u64,
    pub(super) proof: u64,
    /// The number that the connection began with, in both directions.
    pub(super) first: u32,
    pub(super) next: u32,
}

impl Outbound {
    /// The header of the next frame.
    #[inline]
    pub(super) fn header(&self, kind: u8, head: Head) -> [u8; HEADER] {
        let stamp = self.proof | u64::from(kind) << 32 | u64::from(self.next);
        let mut bytes = [0; HEADER];
        let words = [self.sender, stamp, head[0], head[1]].map(u64::to_le_bytes);
        bytes.copy_from_slice(words.as_flattened());
        bytes
    }

    /// Counts that frame as sent.
    #[inline]
    pub(super) fn advance(&mut self) {
        self.next = self.next.wrapping_add(1);
    }
}

/// FNV-1a, which catches damage and not forgery.
fn checksum(label: &str, bytes: &[u8]) -> [u8; 8] {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    label
        .as_bytes()
        .iter()
        .chain(bytes)
        .fold(0xcbf2_9ce4_8422_2325, step)
        .to_le_bytes()
}

/// Adds a checksum to bytes that a library will read without checking. `label` names their format.
pub fn seal(label: &str, bytes: &[u8]) -> Vec<u8> {
    [bytes, &checksum(label, bytes)].concat()
}

/// What was sealed under `label`, if it is whole.
pub fn unseal<'a>(label: &str, sealed: &'a [u8]) -> Option<&'a [u8]> {
    let (bytes, sum) = sealed.split_last_chunk()?;
    (checksum(label, bytes) == *sum).then_some(bytes)
}
