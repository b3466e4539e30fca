//! The plain values that messaging calls take and return.

use crate::{Buffer, TransferError};

/// A peer's number in one endpoint. Peers count from 0 as they are added; in a job it is the rank.
#[doc(alias = "endpoint")]
pub type Peer = u32;

/// No peer has this number.
const ANY_SOURCE: u64 = u64::MAX;

/// Which messages a receive or probe takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Match {
    source: u64,
    tag: u64,
    mask: u64,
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

    #[inline]
    pub(crate) fn source(&self) -> Option<Peer> {
        Peer::try_from(self.source).ok()
    }

    #[inline]
    pub(crate) fn takes(&self, peer: Peer, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0
            && (self.source == u64::from(peer) || self.source == ANY_SOURCE)
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape {
            any_source: self.source == ANY_SOURCE,
            mask: self.mask,
        }
    }

    pub(crate) fn bucket(&self) -> Bucket {
        (self.source, self.tag & self.mask, self.mask)
    }
}

/// What a [`Match`] looks at, without the values it looks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    any_source: bool,
    mask: u64,
}

/// Equal for a [`Match`] and for the messages that it takes, seen through its shape.
pub(crate) type Bucket = (u64, u64, u64);

impl Shape {
    pub(crate) fn bucket(self, peer: Peer, tag: u64) -> Bucket {
        let source = if self.any_source {
            ANY_SOURCE
        } else {
            peer.into()
        };
        (source, tag & self.mask, self.mask)
    }
}

/// A non-blocking call that is under way. Forgetting it does no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Request {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

/// What was moved.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The other end.
    pub peer: Peer,
    /// The message's tag; 0 for a put or get.
    pub tag: u64,
    /// Its length in bytes.
    pub len: usize,
}

/// The end of a non-blocking call.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What the call returned.
    pub request: Request,
    /// The buffer that it took, handed back on failure too.
    pub buffer: Buffer,
    /// How it went.
    pub result: Result<Status, TransferError>,
}
