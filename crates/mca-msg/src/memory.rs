//! The bytes of a region. Peers may write them at any time, so no reference to them is ever made.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use mca_core::link::{Access, Span};
use mca_sys::{copy_shared, sealed_file};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::buffer::Buffer;
use crate::device_buffer::DeviceBuffer;
use crate::error::{TransferError, part_of};
use crate::wire;

pub(crate) const NO_WORDS: TransferError = TransferError::Denied {
    why: "atomics and counters need an exposed buffer in host memory that starts at a multiple of 8",
};

#[derive(Debug)]
pub(crate) struct Memory {
    span: Span,
    backing: Backing,
}

#[derive(Debug)]
enum Backing {
    /// With its file, if a neighbour may want to map it too.
    Mapping(Option<OwnedFd>),
    Buffer(Buffer),
}

impl Memory {
    pub(crate) fn zeroed(len: usize, with_file: bool) -> io::Result<Self> {
        let file = with_file
            .then(|| sealed_file("mca-region", len.max(1)))
            .transpose()?;
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choosing overlaps nothing.
        let start = unsafe {
            match &file {
                Some(file) => mmap(anywhere, len.max(1), access, MapFlags::SHARED, file, 0),
                None => mmap_anonymous(anywhere, len.max(1), access, MapFlags::PRIVATE),
            }
        }?;
        Ok(Self {
            span: Span::new(start.cast(), len),
            backing: Backing::Mapping(file),
        })
    }

    pub(crate) fn of_buffer(buffer: Buffer) -> Self {
        Self {
            span: buffer.span(),
            backing: Backing::Buffer(buffer),
        }
    }

    /// The buffer that it was made from, or an empty one.
    pub(crate) fn into_buffer(mut self) -> Buffer {
        match &mut self.backing {
            Backing::Buffer(buffer) => std::mem::take(buffer),
            Backing::Mapping(_) => Buffer::default(),
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    #[inline]
    pub(crate) fn on_gpu(&self) -> Option<&DeviceBuffer> {
        match &self.backing {
            Backing::Buffer(buffer) => buffer.on_gpu(),
            Backing::Mapping(_) => None,
        }
    }

    pub(crate) fn access(&self) -> Access<'_> {
        match &self.backing {
            Backing::Mapping(Some(file)) => Access::Region(file.as_fd()),
            _ if self.is_writable() => Access::ReadWrite,
            _ => Access::Read,
        }
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        !matches!(&self.backing, Backing::Buffer(buffer) if !buffer.is_writable())
    }

    #[inline]
    fn has_words(&self) -> bool {
        self.span.start().addr().is_multiple_of(8) && self.is_writable() && self.on_gpu().is_none()
    }

    /// What peers may do besides get, as on the wire.
    pub(crate) fn rights(&self) -> u8 {
        let right = |has: bool, right: u8| if has { right } else { 0 };
        right(self.is_writable(), wire::MAY_PUT) | right(self.has_words(), wire::MAY_ATOMIC)
    }

    #[inline]
    pub(crate) fn part(&self, offset: usize, len: usize) -> Result<Span, TransferError> {
        part_of(self.span, offset, len)
    }

    #[inline]
    pub(crate) fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), TransferError> {
        if let Some(buffer) = self.on_gpu() {
            return buffer.read_now(offset, into);
        }
        let from = self.part(offset, into.len())?;
        // SAFETY: `from` lies in the memory, and `into` cannot, as nothing borrows it mutably.
        unsafe { copy_shared(from.start(), into.as_mut_ptr(), into.len()) };
        fence(Ordering::Acquire);
        Ok(())
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, from: &[u8]) -> Result<(), TransferError> {
        if let Some(buffer) = self.on_gpu() {
            return buffer.write_now(offset, from);
        }
        let into = self.part(offset, from.len())?;
        if !self.is_writable() {
            return Err(TransferError::READ_ONLY);
        }
        fence(Ordering::Release);
        // SAFETY: `into` lies in writable memory, and `from` cannot, as no reference into it exists.
        unsafe { copy_shared(from.as_ptr(), into.start(), from.len()) };
        Ok(())
    }

    #[inline]
    pub(crate) fn word(&self, offset: usize) -> Result<&AtomicU64, TransferError> {
        check_word(offset, self.span.len())?;
        if !self.has_words() {
            return Err(if self.is_writable() {
                NO_WORDS
            } else {
                TransferError::READ_ONLY
            });
        }
        // SAFETY: the word is aligned and writable, and lies in memory that outlives the reference.
        Ok(unsafe { AtomicU64::from_ptr(self.span.start().add(offset).cast()) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Backing::Mapping(_) = self.backing {
            // Through libc, where the hooks of UCX's registration cache are.
            // SAFETY: `zeroed` made this mapping, and whatever uses it holds it alive.
            unsafe { libc::munmap(self.span.start().cast(), self.span.len().max(1)) };
        }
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
