//! Unnamed files, mapped shared.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};

use mca_core::link::Span;
use rustix::fs::{self, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};

pub(crate) const LABEL: &str = "mca-shm";

/// A whole file that cannot shrink, so that no access to it can fault.
#[derive(Debug)]
pub(crate) struct Mapping(Span);

impl Mapping {
    /// A new file of `len` zero bytes.
    pub(crate) fn create(len: usize) -> Result<(Self, OwnedFd)> {
        let file = mca_sys::sealed_file(LABEL, len)?;
        Ok((Self::open(&file)?, file))
    }

    pub(crate) fn open(file: impl AsFd) -> Result<Self> {
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(Errno::INVAL);
        }
        let len = usize::try_from(fs::fstat(&file)?.st_size).map_err(|_| Errno::INVAL)?;
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choosing overlaps nothing.
        let start = unsafe { mm::mmap(anywhere, len, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self(Span::new(start.cast(), len)))
    }

    #[inline]
    pub(crate) fn span(&self) -> Span {
        self.0
    }

    /// Frees the pages from `offset` on, in every process. They then read as zeros.
    #[cold]
    pub(crate) fn give_back(&self, offset: usize) {
        let offset = offset.next_multiple_of(rustix::param::page_size());
        if let Some(rest) = self.0.part(offset, self.0.len().saturating_sub(offset)) {
            // SAFETY: it lies in the mapping, which others may write at any time in any case.
            let _ =
                unsafe { mm::madvise(rest.start().cast(), rest.len(), mm::Advice::LinuxRemove) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `open` made this mapping, and every reference into it borrows `self`.
        let _ = unsafe { mm::munmap(self.0.start().cast(), self.0.len()) };
    }
}
