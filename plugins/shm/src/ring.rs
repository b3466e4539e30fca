//! A ring of frames from one process to another.
//!
//! A frame starts with a mark, so a small one is found and read in one cache miss and neither end
//! reads the other's position on the way. The mark holds the frame's length and its lap, which tells
//! it from older marks. The smallest frames go two to a line, unless spaced; the others end with a line.
//!
//! The file is sparse, and a lap keeps to the ring's *share* of it, which either end can lower. No
//! frame wraps: the one that ends a lap says so, and may run on past the share. The reader then
//! gives those pages back.

#![allow(unsafe_code)]

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, compiler_fence};

pub(crate) use self::reader::{Overlong, Reader, Taker};
pub(crate) use self::writer::Writer;
use crate::bell::Summons;
use crate::job::Job;
use crate::mapping::Mapping;
use crate::single_copy::Gate;
use crate::ways::{Advice, MAX_BODY, UNTIMED, Way, Ways};

/// The longest frame that a large ring takes.
pub(crate) const MAX_LONG: usize = 256 << 10;
pub(crate) const MIN_SIZE: usize = 128 << 10;
pub(crate) const MAX_SIZE: usize = 64 << 20;
/// Longer frames go fastest in a lap that outgrows the reader's own cache, which then need not give up each line. But a
/// new page costs more than many uses of it save, so past this size a ring grows only by an eighth with each full lap.
pub(crate) const GROWS_FROM: usize = 1 << 20;
/// Shares are multiples of this.
pub(crate) const PAGE: usize = 4096;
const LINE: usize = 64;
/// The mark and the head.
const PREFIX: usize = 24;
/// A longer body starts on a line of its own, from which it is copied faster.
const SNUG: usize = 2 * LINE - PREFIX;
/// After such a frame's head: its whole length while it is unfinished, and the nanoseconds that its
/// writer took, or 0.
const WHOLE_LEN: usize = PREFIX;
const WRITING_TIME: usize = PREFIX + 4;
/// Frames start at multiples of this.
const CELL: usize = 32;
/// Where a lap starts.
const FIRST: usize = 1024;
/// What the file has beyond the last place at which a frame can start.
const SPARE_ROOM: usize = MAX_LONG + PAGE;

/// A mark, from its low bits up: a length, whether a gap follows, a kind, whether the body was streamed, the
/// next lap's share in pages if this one ends here, and a stamp. So a plain frame's in a burst is its stamp and its length.
const LEN_MASK: u64 = (1 << 19) - 1;
const SPACED: u64 = 1 << 19;
const KIND_MASK: u64 = 3 << 20;
const STREAMED: u64 = 1 << 22;
const SHARE_SHIFT: u32 = 23;
const STAMP_SHIFT: u32 = 40;
/// It only says that there is a new [`Job`].
const CALL: u64 = 1 << 20;
/// The next bytes of a job.
const PIECE: u64 = 2 << 20;
/// Still being written. The length says how far that has come.
const UNFINISHED: u64 = 3 << 20;

/// Keeps a field clear of its neighbours' lines, which processors fetch in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

/// The start of the file.
#[repr(C)]
struct Shared {
    consumed: Apart<AtomicU64>,
    flags: Apart<Flags>,
    gate: Apart<Gate>,
    job: Apart<Job>,
}

const _: () = assert!(size_of::<Shared>() <= FIRST);

/// Read often and written seldom.
///
/// A sleeper sets its flag and then looks at the ring; the other end changes the ring and then looks
/// at the flag. The fence that would order the latter costs more than a message, so it is made only
/// while the flag is above 0, and each counts the flag down. One who sleeps after fewer than
/// [`ASLEEP`] changes is thus never missed. Any other looks once more, a little later.
#[repr(C)]
struct Flags {
    reader_sleeps: AtomicU32,
    writer_sleeps: AtomicU32,
    summons: Summons,
    /// The most that the reader wants resident, or 0 until it has said.
    readers_share: AtomicUsize,
    advice: AtomicU32,
}

const ASLEEP: u32 = 32;

/// Counts a flag down. Returns whether its sleeper must be woken.
#[inline(always)]
fn take(flag: &AtomicU32) -> bool {
    compiler_fence(SeqCst);
    flag.load(Relaxed) != 0 && flag.fetch_sub(1, SeqCst) == ASLEEP
}

/// One end's view.
pub(crate) struct Ring {
    mapping: Mapping,
    /// The lap in the top half, and below it the offset of the next frame. At least [`SPARE_ROOM`]
    /// bytes of the mapping follow that.
    position: u64,
    /// What this lap's marks start with. Never 0.
    stamp: u64,
    /// How far the file may have pages.
    touched: usize,
    /// The most that this lap leaves free after a frame.
    max_gap: usize,
}

impl Ring {
    fn new(mapping: Mapping) -> Self {
        Self {
            mapping,
            position: FIRST as u64,
            stamp: 1 << 63,
            touched: 0,
            max_gap: 0,
        }
    }

    /// The last offset at which a frame can start.
    #[inline(always)]
    fn size(&self) -> usize {
        self.mapping.span().len() - SPARE_ROOM
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        // SAFETY: the mapping is aligned and longer than `Shared`, which holds only atomics.
        unsafe { &*self.mapping.span().start().cast() }
    }

    #[inline(always)]
    fn flags(&self) -> &Flags {
        &self.shared().flags.0
    }

    #[inline(always)]
    fn line(&self, position: u64) -> *mut u8 {
        self.mapping.span().start().wrapping_add(offset(position))
    }

    #[inline(always)]
    fn mark(&self) -> &AtomicU64 {
        self.mark_at(self.position)
    }

    /// `position` is at most [`Self::size`] into its lap.
    #[inline(always)]
    fn mark_at(&self, position: u64) -> &AtomicU64 {
        // SAFETY: a cell is aligned and lies in the mapping.
        unsafe { AtomicU64::from_ptr(self.line(position).cast()) }
    }

    /// The rest of a mark, if it has this lap's stamp.
    #[inline(always)]
    fn unstamped(&self, mark: u64) -> Option<u64> {
        Some(mark ^ self.stamp).filter(|rest| rest >> STAMP_SHIFT == 0)
    }

    /// `at` is [`WHOLE_LEN`] or [`WRITING_TIME`].
    #[inline(always)]
    fn field(&self, at: usize) -> &AtomicU32 {
        // SAFETY: it is aligned, and lies in the next frame's first cell.
        unsafe { AtomicU32::from_ptr(self.line(self.position).add(at).cast()) }
    }

    /// Where the frame after this one starts, unless the lap ends.
    ///
    /// The reader's core prefetches past the end of a frame. In a burst that brings it the next one. Otherwise it only
    /// takes lines that the writer must fetch back, so a lone frame is followed by a gap.
    #[inline(always)]
    fn after(&self, position: u64, body: usize, is_spaced: bool) -> u64 {
        if body <= CELL - PREFIX && !is_spaced {
            return position + CELL as u64;
        }
        let gap = usize::from(is_spaced) * (2 * body).min(self.max_gap);
        (body_at(position, body) + (body + gap) as u64).next_multiple_of(LINE as u64)
    }

    fn start_lap(&mut self, share: usize) {
        // Prefetching stops at a page's end, and a small ring needs its room more.
        self.max_gap = (share / 256).min(PAGE);
        self.position = lap(self.position).wrapping_add(1 << 32) + FIRST as u64;
        self.stamp = self.position >> 32 << STAMP_SHIFT | 1 << 63;
    }

    /// Whether it may have more pages than this.
    pub(crate) fn exceeds(&self, share: usize) -> bool {
        self.touched.max(offset(self.position)) > share
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.shared().gate.0
    }

    pub(crate) fn job(&self) -> &Job {
        &self.shared().job.0
    }

    #[inline(always)]
    pub(crate) fn summons(&self) -> &Summons {
        &self.flags().summons
    }
}

#[inline(always)]
fn offset(position: u64) -> usize {
    position as u32 as usize
}

#[inline(always)]
fn lap(position: u64) -> u64 {
    position >> 32 << 32
}

#[inline(always)]
fn body_at(position: u64, len: usize) -> u64 {
    match len <= SNUG {
        true => position + PREFIX as u64,
        false => (position + CELL as u64).next_multiple_of(LINE as u64),
    }
}

/// What came of asking to be woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Armed {
    /// What would be waited for has happened.
    Needless,
    /// The other end may not have seen the flag yet.
    JustNow,
    Already,
}

impl Armed {
    fn new(flag: &AtomicU32, has_happened: impl FnOnce() -> bool) -> Self {
        let was_up = flag.swap(ASLEEP, SeqCst) != 0;
        match (has_happened(), was_up) {
            (true, _) => Self::Needless,
            (false, false) => Self::JustNow,
            (false, true) => Self::Already,
        }
    }
}

#[inline(always)]
fn prefetch(_line: *const u8) {
    // SAFETY: a prefetch is a hint, and cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_line.cast());
    }
}

#[inline(always)]
fn prefetch_to_write(_line: *const u8) {
    // SAFETY: a prefetch is a hint, and cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}
