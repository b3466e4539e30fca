//! Memory that peers read and write, and the handles that name it.
//!
//! Peers may write a region at any time, so no reference to its bytes is ever made.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use mca_core::link::{Atomic, Span};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::engine::copy;
use crate::{Peer, TransferError};

/// A shared mapping of an unnamed file, which a neighbour can map too.
#[derive(Debug)]
pub(crate) struct Mapping {
    span: Span,
    file: OwnedFd,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> std::io::Result<Self> {
        let file = memfd_create(
            "mca-region",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        ftruncate(&file, len.max(1) as u64)?;
        // A neighbour that cut the file short would fault this process.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anywhere = std::ptr::null_mut();
        // SAFETY: a new mapping at an address of the kernel's choosing overlaps nothing.
        let start = unsafe { mmap(anywhere, len.max(1), access, MapFlags::SHARED, &file, 0) }?;
        let span = Span::new(start.cast(), len);
        Ok(Self { span, file })
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    #[inline]
    pub(crate) fn part(&self, offset: usize, len: usize) -> Result<Span, TransferError> {
        let size = self.span.len();
        (self.span.part(offset, len)).ok_or(TransferError::OutOfRange { offset, len, size })
    }

    #[inline]
    pub(crate) fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), TransferError> {
        let from = self.part(offset, into.len())?;
        // SAFETY: `from` lies in the mapping, and `into` cannot, as no reference into it exists.
        unsafe { copy(from.start(), into.as_mut_ptr(), into.len()) };
        // Keeps a loop that watches for a change from reading only once.
        fence(Ordering::Acquire);
        Ok(())
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, from: &[u8]) -> Result<(), TransferError> {
        let into = self.part(offset, from.len())?;
        fence(Ordering::Release);
        // SAFETY: `into` lies in the mapping, and `from` cannot, as no reference into it exists.
        unsafe { copy(from.as_ptr(), into.start(), from.len()) };
        Ok(())
    }

    #[inline]
    fn word(&self, offset: usize) -> Result<&AtomicU64, TransferError> {
        check_word(offset, self.span.len())?;
        // SAFETY: the word is aligned, and lies in the mapping, which outlives the reference.
        Ok(unsafe { AtomicU64::from_ptr(self.span.start().add(offset).cast()) })
    }

    pub(crate) fn apply(&self, offset: usize, operation: Atomic) -> Result<u64, TransferError> {
        Ok(operation.apply(self.word(offset)?))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and whatever uses it holds it alive.
        let _ = unsafe { munmap(self.span.start().cast(), self.span.len().max(1)) };
    }
}

#[inline]
pub(crate) fn check_range(offset: usize, len: usize, size: usize) -> Result<(), TransferError> {
    if offset > size || len > size - offset {
        return Err(TransferError::OutOfRange { offset, len, size });
    }
    Ok(())
}

#[inline]
pub(crate) fn check_word(offset: usize, size: usize) -> Result<(), TransferError> {
    check_range(offset, 8, size)?;
    if !offset.is_multiple_of(8) {
        return Err(TransferError::Misaligned { offset });
    }
    Ok(())
}

/// Memory of this process that peers can read and write. It starts as zeros.
///
/// Its bytes are copied in and out, never borrowed. A copy that overlaps a peer's put may see
/// some of each; wait for a counter or a message first.
#[derive(Debug)]
pub struct Region {
    pub(crate) key: Key,
    pub(crate) mapping: Arc<Mapping>,
}

impl Region {
    /// What a peer needs to attach it.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.mapping.span.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies out the bytes at `offset`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), TransferError> {
        self.mapping.read(offset, into)
    }

    /// Copies `from` in at `offset`.
    #[inline]
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), TransferError> {
        self.mapping.write(offset, from)
    }

    /// Reads a counter or other 64-bit word atomically. Data put before it was raised is visible.
    #[inline]
    pub fn load(&self, offset: usize) -> Result<u64, TransferError> {
        Ok(self.mapping.word(offset)?.load(Ordering::Acquire))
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
