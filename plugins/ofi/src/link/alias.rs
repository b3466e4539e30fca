//! A second mapping of a region, for providers that move data by CPU.
//!
//! Such a provider checks a key when a transfer starts, and goes on with it whenever the peer does,
//! even after the key has ended. With an alias, such a transfer can be pointed at nothing.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use mca_core::link::{LinkError, Span};

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

pub(super) struct Alias(pub(super) Span);

impl Alias {
    pub(super) fn new(file: BorrowedFd<'_>, len: usize) -> Result<Self, LinkError> {
        // SAFETY: a new mapping, where the kernel chooses.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                len,
                READ_WRITE,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        if start == libc::MAP_FAILED {
            return Err(LinkError::new(format!(
                "cannot map the region: {}",
                io::Error::last_os_error()
            )));
        }
        Ok(Self(Span::new(start.cast(), len)))
    }

    /// Lets go of the region, and keeps the addresses as blank pages.
    pub(super) fn blank(&self) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        // SAFETY: this replaces our own mapping, to which no reference exists.
        unsafe {
            libc::mmap(
                self.0.start().cast(),
                self.0.len(),
                READ_WRITE,
                flags,
                -1,
                0,
            )
        };
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // SAFETY: it is our own mapping, and the provider is done with it.
        unsafe { libc::munmap(self.0.start().cast(), self.0.len()) };
    }
}
