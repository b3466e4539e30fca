//! Memory that peers read and write, and the handles that name it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use mca_sys::ForkGuard;

use crate::error::TransferError;
use crate::mailbox::{Dropped, Mailbox};
use crate::memory::Memory;
use crate::message::Peer;

/// Memory of this process that peers can read and write. Dropping it withdraws it.
///
/// Its bytes are copied in and out, never borrowed. A copy that overlaps a peer's put may see
/// some bytes of each; wait for a counter or a message first.
#[derive(Debug)]
#[must_use = "dropping a region withdraws it"]
pub struct Region {
    pub(crate) memory: Arc<Memory>,
    pub(crate) lease: Lease,
    pub(crate) process: ForkGuard,
}

/// Tells the endpoint when a region has been dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) key: Key,
    pub(crate) on_drop: Arc<Mailbox>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.on_drop.post(Dropped::Region(self.key.region));
    }
}

impl Region {
    /// What a peer needs to attach it.
    pub fn key(&self) -> Key {
        self.lease.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.memory.span().len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A forked child shares the mapping with its parent.
    #[inline]
    fn own(&self) -> Result<&Memory, TransferError> {
        if self.process.is_inherited() {
            return Err(TransferError::Forked);
        }
        Ok(&self.memory)
    }

    /// Copies out the bytes at `offset`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), TransferError> {
        self.own()?.read(offset, into)
    }

    /// Copies `from` in at `offset`.
    #[inline]
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), TransferError> {
        self.own()?.write(offset, from)
    }

    /// Reads a counter or other 64-bit word atomically. Data put before it was raised is visible.
    #[inline]
    pub fn load(&self, offset: usize) -> Result<u64, TransferError> {
        Ok(self.own()?.word(offset)?.load(Ordering::Acquire))
    }
}

/// The name of a [`Region`], to hand to peers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "rkey")]
pub struct Key {
    pub(crate) owner: u64,
    pub(crate) region: u64,
}

impl Key {
    const VERSION: u8 = 1;

    /// Its bytes, for a message.
    pub fn to_bytes(&self) -> Vec<u8> {
        let versioned = self.region << 8 | u64::from(Self::VERSION);
        [versioned.to_le_bytes(), self.owner.to_le_bytes()].concat()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, TransferError> {
        match bytes.as_chunks::<8>() {
            (&[region @ [Self::VERSION, ..], owner], []) => Ok(Self {
                owner: u64::from_le_bytes(owner),
                region: u64::from_le_bytes(region) >> 8,
            }),
            _ => Err(TransferError::BadKey {
                why: "these bytes are not a key, or are a newer release's",
            }),
        }
    }
}

/// A peer's region that this endpoint has attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RemoteRegion {
    pub(crate) index: usize,
    /// Tells it from earlier users of the index, and from other endpoints' handles.
    pub(crate) stamp: u64,
    pub(crate) peer: Peer,
    pub(crate) len: usize,
}

impl RemoteRegion {
    /// Who owns it.
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}
