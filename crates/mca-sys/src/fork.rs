//! Keeping a forked child away from its parent's connections.

#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// Tells the process that made it from that process's forked children, at the cost of one load.
#[derive(Debug, Clone)]
pub struct ForkGuard {
    /// The start of `page`. Not 0 in the parent; the kernel gives a child zeros.
    mark: NonNull<AtomicU32>,
    page: Arc<Page>,
}

#[derive(Debug)]
struct Page {
    address: usize,
    process: u32,
}

impl Page {
    const LEN: usize = size_of::<AtomicU32>();
}

impl ForkGuard {
    /// A guard for this process.
    pub fn new() -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choosing overlaps nothing.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), Page::LEN, access, MapFlags::PRIVATE) }?;
        let (address, process) = (start.expose_provenance(), std::process::id());
        let guard = Self {
            mark: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            page: Arc::new(Page { address, process }),
        };
        // SAFETY: the page is this guard's, and zeros are a valid value for it.
        let wipes = unsafe { mm::madvise(start, Page::LEN, Advice::LinuxWipeOnFork) }.is_ok();
        // Before Linux 4.14 the mark stays 0, and each check asks for the process id.
        guard.mark().store(wipes.into(), Relaxed);
        Ok(guard)
    }

    #[inline(always)]
    fn mark(&self) -> &AtomicU32 {
        // SAFETY: the page is aligned, and mapped while a guard has it.
        unsafe { self.mark.as_ref() }
    }

    /// Whether this is a child that has inherited the guard.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.mark().load(Relaxed) == 0 && self.is_other_process()
    }

    #[cold]
    fn is_other_process(&self) -> bool {
        std::process::id() != self.page.process
    }
}

// SAFETY: it keeps its page, and reaches it only through an atomic.
unsafe impl Send for ForkGuard {}
// SAFETY: as above.
unsafe impl Sync for ForkGuard {}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and no guard is left.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), Self::LEN) };
    }
}

/// One bit for each descriptor up to the kernel's usual limit. Descriptors belong to the whole
/// process, so this does too.
static MARKED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);
static HAS_HANDLER: AtomicBool = AtomicBool::new(false);

/// A socket that a forked child does not keep open. A child that did would hide its parent's death.
#[derive(Debug)]
pub struct CloseOnFork<T: AsFd>(T);

impl<T: AsFd> CloseOnFork<T> {
    /// Marks `socket`.
    pub fn new(socket: T) -> Self {
        if !HAS_HANDLER.swap(true, SeqCst) {
            // SAFETY: the handler makes only calls that are safe after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(close_marked)) };
        }
        let (word, bit) = place(socket.as_fd());
        if let Some(marked) = MARKED.get(word) {
            WORDS_USED.fetch_max(word + 1, SeqCst);
            marked.fetch_or(bit, SeqCst);
        }
        Self(socket)
    }
}

fn place(descriptor: BorrowedFd<'_>) -> (usize, u64) {
    let number = descriptor.as_raw_fd() as usize;
    (number / 64, 1 << (number % 64))
}

/// Runs in the child. Each number stays taken, since a value there still owns it.
extern "C" fn close_marked() {
    // SAFETY: this takes no pointer.
    let stand_in = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
    for (word, marked) in MARKED.iter().enumerate().take(WORDS_USED.load(SeqCst)) {
        let bits = marked.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 != 0) {
            // SAFETY: the descriptor is a `CloseOnFork`'s, and stays open.
            unsafe { libc::dup3(stand_in, (word * 64 + bit) as libc::c_int, libc::O_CLOEXEC) };
        }
    }
    // SAFETY: it was opened above, or is -1.
    unsafe { libc::close(stand_in) };
}

impl<T: AsFd> Deref for CloseOnFork<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> AsFd for CloseOnFork<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        let (word, bit) = place(self.0.as_fd());
        if let Some(marked) = MARKED.get(word) {
            marked.fetch_and(!bit, SeqCst);
        }
    }
}
