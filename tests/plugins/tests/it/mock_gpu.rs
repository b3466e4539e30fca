//! A GPU for links to register. Its memory is a file, behind addresses that the CPU may not touch.
//!
//! The tests of ofi and verbs include this too.

#![allow(unsafe_code, dead_code)]

use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use mca_core::gpu::{DmaBuf, GpuContext};
use mca_core::link::Span;

pub(crate) const ORDINAL: u32 = 3;

pub(crate) struct MockGpu {
    pub(crate) memory: Span,
    pub(crate) file: File,
    /// Whether it gives dma-bufs, or why its memory cannot be opened to cards.
    pub(crate) has_dma_buf: Result<bool, &'static str>,
    pub(crate) is_current: AtomicBool,
}

impl MockGpu {
    pub(crate) fn new(len: usize) -> Self {
        // As CUDA reserves its addresses.
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping and a new file.
        let (start, file) = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, kind, -1, 0);
            let file = libc::memfd_create(c"gpu".as_ptr(), libc::MFD_CLOEXEC);
            assert!(start != libc::MAP_FAILED && file >= 0);
            (start, File::from_raw_fd(file))
        };
        file.set_len(len as u64).unwrap();
        Self {
            memory: Span::new(start.cast(), len),
            file,
            has_dma_buf: Ok(true),
            is_current: false.into(),
        }
    }

    fn offset(&self, span: Span) -> u64 {
        (span.start().addr() - self.memory.start().addr()) as u64
    }

    pub(crate) fn read(&self, span: Span) -> Vec<u8> {
        let (mut bytes, offset) = (vec![0; span.len()], self.offset(span));
        self.file.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    pub(crate) fn write(&self, span: Span, bytes: &[u8]) {
        self.file.write_all_at(bytes, self.offset(span)).unwrap();
    }
}

impl Drop for MockGpu {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this.
        unsafe { libc::munmap(self.memory.start().cast(), self.memory.len()) };
    }
}

impl GpuContext for MockGpu {
    fn ordinal(&self) -> u32 {
        ORDINAL
    }

    fn open_to_cards(&self, span: Span) -> Result<Option<DmaBuf>, String> {
        Ok(self.has_dma_buf?.then(|| DmaBuf {
            file: self.file.try_clone().unwrap().into(),
            offset: self.offset(span),
        }))
    }

    fn enter(&self, call: &mut dyn FnMut()) -> Result<(), String> {
        let before = self.is_current.swap(true, SeqCst);
        call();
        self.is_current.store(before, SeqCst);
        Ok(())
    }
}
