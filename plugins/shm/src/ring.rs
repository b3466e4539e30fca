//! A ring of frames from one process to another.
//!
//! A frame starts with a mark, so a small one is found and read in one cache miss and neither end
//! reads the other's position on the way. The mark holds the frame's length and its position, which
//! tells it from the marks of earlier laps. The smallest frames go two to a line, and the others end
//! with a line. A frame that starts near the end runs on into spare room instead of wrapping.

#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, compiler_fence};

use mca_core::link::Head;
use mca_sys::copy;
use rustix::io::{Errno, Result};

use crate::job::Job;
use crate::mapping::Mapping;
use crate::single_copy::Gate;

pub(crate) const MAX_BODY: usize = 32 << 10;
pub(crate) const MIN_SIZE: usize = 128 << 10;
pub(crate) const MAX_SIZE: usize = 64 << 20;
const LINE: usize = 64;
/// The mark and the head.
const PREFIX: usize = 24;
/// Frames start at multiples of this.
const CELL: usize = 32;
/// The length of a frame that only says that there is a new [`Job`]. It takes one cell.
const CALL: usize = u32::MAX as usize;
const SHARED_ROOM: usize = 1024;
const SPARE_ROOM: usize = MAX_BODY + 4096 - SHARED_ROOM;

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

const _: () = assert!(size_of::<Shared>() <= SHARED_ROOM);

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
}

const ASLEEP: u32 = 32;

/// Counts a flag down. Returns whether its sleeper must be woken.
#[inline(always)]
fn take(flag: &AtomicU32) -> bool {
    compiler_fence(SeqCst);
    flag.load(Relaxed) != 0 && flag.fetch_sub(1, SeqCst) == ASLEEP
}

struct Ring {
    mapping: Mapping,
    /// Its size, which is a power of two, less one.
    mask: usize,
    /// How many bytes this end has written or read, ever.
    position: u64,
}

impl Ring {
    #[inline(always)]
    fn size(&self) -> u64 {
        self.mask as u64 + 1
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        // SAFETY: the mapping is aligned and longer than `Shared`, which holds only atomics.
        unsafe { &*self.mapping.span().start().cast() }
    }

    /// The line at `position`. At least `PREFIX + MAX_BODY` bytes of the mapping follow it.
    #[inline(always)]
    fn line(&self, position: u64) -> *mut u8 {
        let offset = SHARED_ROOM + (position as usize & self.mask);
        self.mapping.span().start().wrapping_add(offset)
    }

    #[inline(always)]
    fn mark(&self, position: u64) -> &AtomicU64 {
        // SAFETY: a line is aligned and lies in the mapping.
        unsafe { AtomicU64::from_ptr(self.line(position).cast()) }
    }

    /// The top half of the mark of the frame at this end's position. Never 0.
    #[inline(always)]
    fn stamp(&self) -> u64 {
        u64::from((self.position / CELL as u64) as u32 | 1 << 31)
    }
}

/// Where the frame after this one starts.
#[inline(always)]
fn after(position: u64, body: usize) -> u64 {
    if body <= CELL - PREFIX {
        position + CELL as u64
    } else {
        (position + (PREFIX + body) as u64).next_multiple_of(LINE as u64)
    }
}

pub(crate) struct Writer {
    ring: Ring,
    /// The position up to which there was room when the reader's was last read.
    limit: u64,
    /// Up to here, a line may start with bytes of an old body that look like a mark.
    dirty_until: u64,
    /// The position that a refused frame would have reached.
    wanted: u64,
    /// Where the last call ended.
    called: u64,
}

impl Writer {
    /// A new ring, and the file for its reader.
    pub(crate) fn create(size: usize) -> Result<(Self, OwnedFd)> {
        let size = size.next_power_of_two().clamp(MIN_SIZE, MAX_SIZE);
        let (mapping, file) = Mapping::create(SHARED_ROOM + size + SPARE_ROOM)?;
        let writer = Self {
            ring: Ring {
                mapping,
                mask: size - 1,
                position: 0,
            },
            limit: size as u64,
            dirty_until: 0,
            wanted: 0,
            called: 0,
        };
        Ok((writer, file))
    }

    /// False if there is no room.
    #[inline(always)]
    pub(crate) fn push(&mut self, head: Head, body: &[u8]) -> bool {
        self.push_as(head, body, body.len())
    }

    /// Tells the reader to look at the job, unless it has yet to hear the last call.
    pub(crate) fn call(&mut self) -> bool {
        if self.ring.shared().consumed.0.load(Acquire) < self.called {
            return true;
        }
        let wanted = self.wanted;
        let pushed = self.push_as([0; 2], &[], CALL);
        // No wait for room follows a refusal.
        self.wanted = wanted;
        if pushed {
            self.called = self.ring.position;
        }
        pushed
    }

    #[inline(always)]
    fn push_as(&mut self, head: Head, body: &[u8], len: usize) -> bool {
        let end = after(self.ring.position, body.len());
        // The line after the frame must be free too, as it may have to be cleared.
        if body.len() > MAX_BODY || (end >= self.limit && !self.look_for_room(end)) {
            return false;
        }
        let line = self.ring.line(self.ring.position);
        if end < self.dirty_until {
            self.ring.mark(end).store(0, Relaxed);
        }
        // SAFETY: the frame lies in the mapping, and the reader has finished with its lines.
        unsafe {
            if body.len() > CELL - PREFIX {
                self.dirty_until = end + self.ring.size();
            }
            // The reader spins on the first line, so that is written last and all at once.
            if let Some((first, rest)) = body.split_first_chunk::<{ LINE - PREFIX }>() {
                (rest.as_ptr()).copy_to_nonoverlapping(line.add(LINE), rest.len());
                (first.as_ptr()).copy_to_nonoverlapping(line.add(PREFIX), first.len());
            } else {
                copy(body.as_ptr(), line.add(PREFIX), body.len());
            }
            // Word by word: one wide load of two words just stored would wait for every earlier
            // store, and so for the reader's core to give up the last frame's line.
            line.add(8).cast::<u64>().write_volatile(head[0]);
            line.add(16).cast::<u64>().write_volatile(head[1]);
        }
        let mark = self.ring.stamp() << 32 | len as u64;
        // SAFETY: a line is aligned and lies in the mapping.
        unsafe { AtomicU64::from_ptr(line.cast()) }.store(mark, Release);
        self.ring.position = end;
        true
    }

    /// Whether pushing this would make no call, and surely find room.
    #[inline(always)]
    pub(crate) fn is_quick(&self, body: &[u8]) -> bool {
        body.len() <= CELL - PREFIX && self.ring.position + (CELL as u64) < self.limit
    }

    #[inline(never)]
    fn look_for_room(&mut self, end: u64) -> bool {
        let consumed = self.ring.shared().consumed.0.load(Acquire);
        self.limit = consumed.min(self.ring.position) + self.ring.size();
        self.wanted = if end < self.limit { 0 } else { end };
        end < self.limit
    }

    /// Whether the reader sleeps and must now be woken.
    #[inline(always)]
    pub(crate) fn must_wake(&self) -> bool {
        take(&self.ring.shared().flags.0.reader_sleeps)
    }

    /// Asks to be woken if a refused frame is waiting for room.
    pub(crate) fn arm(&mut self) -> Armed {
        if self.wanted <= self.ring.position {
            return Armed::Already;
        }
        let was_up = self
            .ring
            .shared()
            .flags
            .0
            .writer_sleeps
            .swap(ASLEEP, SeqCst)
            != 0;
        Armed::new(self.look_for_room(self.wanted), was_up)
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.ring.shared().gate.0
    }

    pub(crate) fn job(&self) -> &Job {
        &self.ring.shared().job.0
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
    fn new(has_happened: bool, was_up: bool) -> Self {
        match (has_happened, was_up) {
            (true, _) => Self::Needless,
            (false, false) => Self::JustNow,
            (false, true) => Self::Already,
        }
    }
}

pub(crate) struct Reader(Ring);

/// The writer stated a length that no frame can have.
#[derive(Debug, PartialEq)]
pub(crate) struct Overlong;

impl Reader {
    pub(crate) fn open(file: OwnedFd) -> Result<Self> {
        let mapping = Mapping::open(file)?;
        let size = mapping.span().len().wrapping_sub(SHARED_ROOM + SPARE_ROOM);
        if !size.is_power_of_two() || !(MIN_SIZE..=MAX_SIZE).contains(&size) {
            return Err(Errno::INVAL);
        }
        Ok(Self(Ring {
            mapping,
            mask: size - 1,
            position: 0,
        }))
    }

    /// The length of the next frame's body, if it has been written.
    #[inline(always)]
    pub(crate) fn next_len(&self) -> Option<usize> {
        let mark = self.0.mark(self.0.position).load(Acquire);
        (mark >> 32 == self.0.stamp()).then_some(mark as u32 as usize)
    }

    /// Hands over the frames in the next `most` bytes of the ring. Returns whether the writer sleeps
    /// and must now be woken.
    #[inline(always)]
    pub(crate) fn drain(
        &mut self,
        most: usize,
        mut deliver: impl FnMut(Head, &[u8]),
        mut called: impl FnMut(),
    ) -> std::result::Result<bool, Overlong> {
        let stop = self.0.position + most as u64;
        while self.0.position < stop
            && let Some(len) = self.next_len()
        {
            if len > MAX_BODY {
                std::hint::cold_path();
                (len == CALL).then(&mut called).ok_or(Overlong)?;
                self.0.position += CELL as u64;
                continue;
            }
            let line = self.0.line(self.0.position);
            // SAFETY: the frame lies in the mapping, and the writer leaves it alone until it is
            // counted as consumed.
            let (head, body) = unsafe {
                let body = std::slice::from_raw_parts(line.add(PREFIX), len);
                (line.add(8).cast::<Head>().read(), body)
            };
            deliver(head, body);
            self.0.position = after(self.0.position, len);
        }
        let shared = self.0.shared();
        shared.consumed.0.store(self.0.position, Release);
        Ok(take(&shared.flags.0.writer_sleeps))
    }

    /// Asks to be woken by the next frame.
    pub(crate) fn arm(&self) -> Armed {
        let was_up = self.0.shared().flags.0.reader_sleeps.swap(ASLEEP, SeqCst) != 0;
        Armed::new(self.next_len().is_some(), was_up)
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.0.shared().gate.0
    }

    pub(crate) fn job(&self) -> &Job {
        &self.0.shared().job.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Writer, Reader) {
        let (writer, file) = Writer::create(MIN_SIZE).unwrap();
        (writer, Reader::open(file).unwrap())
    }

    /// Each line of the body is the mark that a frame would have there on the next lap.
    fn forged_body(position: u64, len: usize) -> Vec<u8> {
        let byte = |at: usize| {
            let next_lap = position + (PREFIX + at + MIN_SIZE) as u64;
            let mark = ((next_lap / CELL as u64) | 1 << 31) << 32;
            mark.to_ne_bytes()[at % 8]
        };
        (0..len).map(byte).collect()
    }

    #[test]
    fn frames_come_once_and_in_order_even_when_bodies_look_like_marks() {
        let (mut writer, mut reader) = pair();
        let mut random = fastrand::Rng::with_seed(1);
        let mut sent = std::collections::VecDeque::new();
        for serial in 0..20_000 {
            let most = [8, 8, 40, 300, 8, 5000][serial as usize / 500 % 6];
            let len = if serial % 997 == 0 {
                MAX_BODY
            } else {
                random.usize(..=most)
            };
            let body = forged_body(writer.ring.position, len);
            let pushed = writer.push([serial, 7], &body);
            if pushed {
                sent.push_back(([serial, 7], body));
            }
            if !pushed || random.u8(..) < [2, 200][serial as usize / 3000 % 2] {
                let check = |head, body: &[u8]| {
                    assert_eq!(sent.pop_front(), Some((head, body.to_vec())));
                };
                reader.drain(MIN_SIZE, check, || ()).unwrap();
                assert!(sent.is_empty());
            }
        }
        assert!(writer.ring.position > 20 * MIN_SIZE as u64);
    }

    #[test]
    fn calls_that_are_not_heard_take_no_more_room_than_one() {
        let (mut writer, mut reader) = pair();
        for _ in 0..2 {
            assert!((0..MIN_SIZE).all(|_| writer.call()) && writer.push([0; 2], &[]));
            let mut calls = 0;
            reader.drain(MIN_SIZE, |_, _| (), || calls += 1).unwrap();
            assert_eq!(calls, 1);
        }
    }

    #[test]
    fn an_overlong_frame_is_refused() {
        let (writer, mut reader) = pair();
        let mark = writer.ring.stamp() << 32 | (MAX_BODY as u64 + 1);
        writer.ring.mark(0).store(mark, Release);
        assert_eq!(
            reader.drain(LINE, |_, _| panic!("delivered"), || ()),
            Err(Overlong)
        );
    }

    #[test]
    fn a_file_of_the_wrong_size_is_no_ring() {
        let (_, file) = Mapping::create(4096).unwrap();
        assert!(Reader::open(file).is_err());
    }
}
