//! The plain values that messaging calls take and return.

use mca_core::job::Card;
use mca_core::machine::Fabric;
use std::sync::Arc;

use crate::mailbox::{Dropped, Mailbox};

/// A peer's number in one endpoint. Peers count from 0 as they are added; in a job it is the rank.
#[doc(alias = "endpoint")]
pub type Peer = u32;

/// Who and where a peer is, in numbers that every endpoint agrees on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// No other endpoint has it.
    pub id: u64,
    /// The same for all peers on one host.
    pub host: u64,
    /// Whether it is the endpoint that was asked.
    pub is_self: bool,
    /// Whether it has a transport through shared memory.
    pub has_memory: bool,
    /// The lowest of the CPUs that it may run on, and how many those are. 0 of them means not known.
    pub cpus: (u32, u32),
}

impl Place {
    /// That of another endpoint.
    pub fn of(card: &Card) -> Self {
        let cpus = &card.process().cpus;
        Self {
            id: card.identity().id,
            host: card.host_number(),
            is_self: false,
            has_memory: (card.ports().iter()).any(|port| port.fabric() == Fabric::Memory),
            cpus: (cpus.iter().next().unwrap_or(0), cpus.len() as u32),
        }
    }
}

/// No peer has this number.
const ANY_SOURCE: u64 = u64::MAX;

/// A tag space of its own, as an MPI communicator has. A receive takes only messages of its own
/// `CommId`, whatever its mask, so two libraries can share an endpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[doc(alias = "context id")]
pub struct CommId(pub(crate) u32);

impl CommId {
    /// The one with this number. 0 is the default.
    #[inline]
    pub const fn new(id: u32) -> Self {
        Self(id)
    }

    /// One for a library, by a hash of its name. Its top bit is set, so it is no small number's.
    pub const fn named(name: &str) -> Self {
        // FNV-1a.
        let (mut hash, mut rest) = (0x811c_9dc5_u32, name.as_bytes());
        while let [byte, tail @ ..] = rest {
            (hash, rest) = ((hash ^ *byte as u32).wrapping_mul(0x0100_0193), tail);
        }
        Self(hash | 1 << 31)
    }
}

/// Which messages a receive or probe takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Match {
    source: u64,
    tag: u64,
    mask: u64,
    comm: CommId,
}

impl Match {
    /// Those from `peer` with this tag.
    #[inline]
    pub fn new(peer: Peer, tag: u64) -> Self {
        Self {
            source: peer.into(),
            ..Self::any_source(tag)
        }
    }

    /// Those from anyone with this tag.
    #[inline]
    pub fn any_source(tag: u64) -> Self {
        Self {
            source: ANY_SOURCE,
            tag,
            mask: u64::MAX,
            comm: CommId(0),
        }
    }

    /// Every message.
    #[inline]
    pub fn any() -> Self {
        Self::any_source(0).mask(0)
    }

    /// Compares only the bits of the tag that are set in `mask`.
    #[inline]
    #[must_use]
    pub fn mask(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    /// Takes messages of this tag space, instead of the default one.
    #[inline]
    #[must_use]
    pub fn comm(self, comm: CommId) -> Self {
        Self { comm, ..self }
    }

    /// The one peer that it takes messages from, or `None` for any.
    #[inline]
    pub fn source(&self) -> Option<Peer> {
        Peer::try_from(self.source).ok()
    }

    /// The tag space that it takes messages of.
    #[inline]
    pub fn comm_id(&self) -> CommId {
        self.comm
    }

    /// Whether it takes this message.
    #[inline]
    pub fn takes(&self, message: &Status) -> bool {
        (self.tag ^ message.tag) & self.mask == 0
            && self.comm == message.comm
            && (self.source == u64::from(message.peer) || self.source == ANY_SOURCE)
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape {
            any_source: self.source == ANY_SOURCE,
            mask: self.mask,
        }
    }

    pub(crate) fn bucket(&self) -> Bucket {
        (self.source, self.tag & self.mask, self.mask, self.comm)
    }
}

/// What a [`Match`] looks at, without the values it looks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    any_source: bool,
    mask: u64,
}

/// Equal for a [`Match`] and for the messages that it takes, seen through its shape.
pub(crate) type Bucket = (u64, u64, u64, CommId);

impl Shape {
    pub(crate) fn bucket(self, message: &Status) -> Bucket {
        let source = if self.any_source {
            ANY_SOURCE
        } else {
            message.peer.into()
        };
        (source, message.tag & self.mask, self.mask, message.comm)
    }
}

/// An operation that is under way. It keeps its buffer until it is collected or released.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[must_use = "collect it with `wait`, `test` or `next_completion`, or `release` it"]
pub struct Request {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

impl Request {
    /// As one number, for another language to hold.
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index)
    }

    /// Undoes [`Self::to_bits`]. Calls refuse a number that is not a request of theirs.
    pub fn from_bits(bits: u64) -> Self {
        let (index, generation) = (bits as u32, (bits >> 32) as u32);
        Self { index, generation }
    }
}

/// What was moved.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The other end.
    pub peer: Peer,
    /// The message's tag space.
    pub comm: CommId,
    /// The message's tag; 0 for a put or get.
    pub tag: u64,
    /// Its length in bytes.
    pub len: usize,
}

impl Status {
    /// In the default tag space.
    #[inline(always)]
    pub(crate) fn new(peer: Peer, tag: u64, len: usize) -> Self {
        let comm = CommId(0);
        Self {
            peer,
            comm,
            tag,
            len,
        }
    }
}

/// A message that has been claimed, so that no other receive can take it. If it is dropped, they
/// can again.
#[derive(Debug)]
#[must_use = "receive it with `Op::recv_claimed`"]
pub struct Message {
    pub(crate) status: Status,
    pub(crate) name: u64,
    pub(crate) on_drop: Option<Arc<Mailbox>>,
}

impl Message {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl Drop for Message {
    // Nothing here takes its address, so a completion that is dropped can stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn put_back(endpoint: Option<Arc<Mailbox>>, name: u64) {
            endpoint.inspect(|endpoint| endpoint.post(Dropped::Message(name)));
        }
        put_back(self.on_drop.take(), self.name);
    }
}
