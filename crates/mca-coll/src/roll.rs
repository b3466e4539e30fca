//! What a group and its collectives share.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use mca_runtime::{CommId, Peer, Place, TransferError};

#[derive(Debug)]
pub(crate) struct Roll {
    pub(crate) name: String,
    /// The same at every rank, and that of no other group.
    pub(crate) id: u64,
    pub(crate) rank: u32,
    /// By rank.
    pub(crate) peers: Vec<Peer>,
    pub(crate) places: Vec<Place>,
    pub(crate) hosts: Vec<u32>,
    /// Why no collective can finish any more.
    pub(crate) revoked: OnceLock<TransferError>,
    /// Whether a collective was dropped before it began. The next one tells the group.
    pub(crate) has_gap: AtomicBool,
    /// Scratch for the next collective, whose pages are already there.
    pub(crate) spare: Mutex<Vec<u8>>,
}

impl Roll {
    pub(crate) fn size(&self) -> u32 {
        self.peers.len() as u32
    }

    /// Its top bit is set, as that of a named one is.
    #[inline]
    pub(crate) fn comm(&self) -> CommId {
        CommId::new((self.id as u32 | 1 << 31) & !1)
    }

    pub(crate) fn notice_comm(&self) -> CommId {
        CommId::new(self.id as u32 | 1 << 31 | 1)
    }

    #[inline]
    pub(crate) fn spare(&self) -> MutexGuard<'_, Vec<u8>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
