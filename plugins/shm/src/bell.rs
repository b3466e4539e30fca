//! One word that tells a reader of frames in all the rings that it has stopped looking at.
//!
//! A writer finds it through `/proc`. Handing it over a socket would count against the user's limit
//! on files in flight for as long as the writer computes, and so hold up new connections.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;

use crate::mapping::{LABEL, Mapping};

/// Rings whose numbers differ by a multiple of this have the same bit.
pub(crate) const BITS: usize = 64;

const WATCHED: u32 = 0;
const UNWATCHED: u32 = 1;
/// The writer cannot reach the bell, so its ring stays watched.
const OUT_OF_REACH: u32 = 2;

pub(crate) struct Bell(Mapping);

/// What the reader keeps.
pub(crate) struct OwnBell {
    pub(crate) bell: Bell,
    file: OwnedFd,
    inode: u64,
}

/// The reader's request to be told of the next frame. It lies in the ring.
#[repr(C)]
pub(crate) struct Summons {
    state: AtomicU32,
    bit: AtomicU32,
    descriptor: AtomicU32,
    inode: AtomicU64,
}

impl Bell {
    #[inline(always)]
    fn word(&self) -> &AtomicU64 {
        // SAFETY: a mapping is aligned, and has at least a page.
        unsafe { AtomicU64::from_ptr(self.0.span().start().cast()) }
    }

    #[inline(always)]
    pub(crate) fn has_rung(&self) -> bool {
        self.word().load(Relaxed) != 0
    }

    /// The bits that have been rung since the last time.
    pub(crate) fn take(&self) -> u64 {
        self.word().swap(0, SeqCst)
    }
}

impl OwnBell {
    pub(crate) fn new() -> Result<Self> {
        let (mapping, file) = Mapping::create(size_of::<u64>())?;
        let (bell, inode) = (Bell(mapping), fs::fstat(&file)?.st_ino);
        Ok(Self { bell, file, inode })
    }
}

impl Summons {
    /// Asks the writer of ring `number` to ring `bell`, unless it cannot.
    pub(crate) fn issue(&self, bell: &OwnBell, number: usize) {
        self.bit.store((number % BITS) as u32, Relaxed);
        (self.descriptor).store(bell.file.as_raw_fd().unsigned_abs(), Relaxed);
        self.inode.store(bell.inode, Relaxed);
        let _ = (self.state).compare_exchange(WATCHED, UNWATCHED, SeqCst, SeqCst);
    }

    #[inline(always)]
    pub(crate) fn stands(&self) -> bool {
        self.state.load(Relaxed) == UNWATCHED
    }

    /// Rings the bell of process `pid`, which is then kept in `bell`. False if it is out of reach.
    #[cold]
    pub(crate) fn answer(&self, pid: i32, bell: &mut Option<Bell>) -> bool {
        self.state.store(WATCHED, SeqCst);
        let Some(found) = bell.take().or_else(|| self.find(pid)) else {
            self.state.store(OUT_OF_REACH, SeqCst);
            return false;
        };
        let bit = self.bit.load(SeqCst) as usize % BITS;
        bell.insert(found).word().fetch_or(1 << bit, SeqCst);
        true
    }

    fn find(&self, pid: i32) -> Option<Bell> {
        let path = format!("/proc/{pid}/fd/{}", self.descriptor.load(SeqCst));
        // `/proc` may be another namespace's, and opening a stranger's device may have effects.
        let name = std::fs::read_link(&path).ok()?;
        (name.to_str()?.strip_prefix("/memfd:")?.starts_with(LABEL)).then_some(())?;
        let file = fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok()?;
        (fs::fstat(&file).ok()?.st_ino == self.inode.load(SeqCst)).then_some(())?;
        Mapping::open(file).ok().map(Bell)
    }
}
