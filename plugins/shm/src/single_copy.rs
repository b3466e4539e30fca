//! Copying straight between two processes' memories.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use mca_core::link::Span;

/// The most that one call writes, so that a write that has begun ends within milliseconds.
const LONGEST_WRITE: usize = 8 << 20;

/// Lets a process that gives up on a neighbour take its memory back, even if the neighbour is only
/// frozen and wakes later.
///
/// It lies in the ring from the memory's owner, which the owner therefore always has.
/// The neighbour's write names its destination by an `iovec` kept here, which the kernel reads on
/// entry. Emptying it disarms a write that has been decided on but has not begun.
#[repr(C)]
pub(crate) struct Gate {
    destination: [AtomicUsize; 2],
    writing: AtomicU32,
    shut: AtomicU32,
}

impl Gate {
    pub(crate) fn is_shut(&self) -> bool {
        self.shut.load(SeqCst) != 0
    }

    /// No write begins after this.
    pub(crate) fn shut(&self) {
        self.shut.store(1, SeqCst);
        self.destination[1].store(0, SeqCst);
    }

    /// Whether a write may have begun, and not ended.
    pub(crate) fn is_busy(&self) -> bool {
        self.writing.load(SeqCst) != 0
    }

    /// Writes `from` to `address` in process `pid`.
    ///
    /// # Safety
    ///
    /// `from` must be readable.
    pub(crate) unsafe fn write(&self, pid: i32, from: Span, address: usize) -> io::Result<()> {
        (0..from.len()).step_by(LONGEST_WRITE).try_for_each(|at| {
            let part = Span::new(
                from.start().wrapping_add(at),
                LONGEST_WRITE.min(from.len() - at),
            );
            // SAFETY: it is a part of `from`.
            unsafe { self.write_part(pid, part, address.wrapping_add(at)) }
        })
    }

    unsafe fn write_part(&self, pid: i32, from: Span, address: usize) -> io::Result<()> {
        self.destination[0].store(address, SeqCst);
        self.destination[1].store(from.len(), SeqCst);
        self.writing.store(1, SeqCst);
        let written = if self.is_shut() {
            Err(io::ErrorKind::ConnectionAborted.into())
        } else {
            let (local, remote) = (vector(from), self.destination.as_ptr().cast());
            // SAFETY: `from` is readable, and `destination` has the layout of an `iovec`.
            whole(
                unsafe { libc::process_vm_writev(pid, &local, 1, remote, 1, 0) },
                from,
            )
        };
        self.writing.store(0, SeqCst);
        written
    }
}

/// Reads from `address` in process `pid`.
///
/// # Safety
///
/// `into` must be writable.
pub(crate) unsafe fn read(pid: i32, into: Span, address: usize) -> io::Result<()> {
    let remote = vector(Span::new(
        std::ptr::without_provenance_mut(address),
        into.len(),
    ));
    // SAFETY: `into` is writable, and the kernel checks the other side.
    whole(
        unsafe { libc::process_vm_readv(pid, &vector(into), 1, &remote, 1, 0) },
        into,
    )
}

/// Whether the kernel lets this process read and write `pid`, in which `address` is valid.
pub(crate) fn probe(pid: i32, address: usize) -> io::Result<()> {
    let mut byte = 0;
    let nothing = Span::new(&raw mut byte, 0);
    // SAFETY: `byte` is writable, and the write names no memory.
    unsafe {
        read(pid, Span::new(&raw mut byte, 1), address)?;
        whole(
            libc::process_vm_writev(pid, &vector(nothing), 1, &vector(nothing), 1, 0),
            nothing,
        )
    }
}

fn vector(span: Span) -> libc::iovec {
    libc::iovec {
        iov_base: span.start().cast(),
        iov_len: span.len(),
    }
}

fn whole(copied: isize, span: Span) -> io::Result<()> {
    match usize::try_from(copied) {
        Err(_) => Err(io::Error::last_os_error()),
        Ok(copied) if copied < span.len() => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(_) => Ok(()),
    }
}
