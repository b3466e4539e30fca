//! The end that reads. What it finds in the ring is checked before it is used.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use mca_core::link::{Head, Span};
use rustix::io::Errno;

use super::*;

/// How many frames are offered together.
const RUN: usize = 16;
/// So much of a body is prefetched. The processor follows on by itself.
const FETCHED: usize = 2 << 10;
/// Far more spins than a step takes. A writer that needs more has lost its core.
const MAX_SPINS: u32 = 20_000;

pub(crate) struct Reader {
    ring: Ring,
    /// The last frame whose writer has been given up on, and which is therefore taken whole.
    stalled: u64,
    /// The bytes of the laps before this.
    earlier: usize,
    ways: Ways,
    /// The bytes and the time of the pieces that have been timed since they were last asked for.
    pieces: (usize, Duration),
}

impl Deref for Reader {
    type Target = Ring;

    #[inline(always)]
    fn deref(&self) -> &Ring {
        &self.ring
    }
}

/// Takes what a ring carries.
pub(crate) trait Taker {
    /// Returns whether it wants more in this drain.
    fn frame(&mut self, head: Head, body: &[u8]) -> bool;

    /// How many of these it has taken, from the first on.
    fn frames(&mut self, _frames: &[(Head, &[u8])]) -> usize {
        0
    }

    /// There may be a new job.
    fn call(&mut self) {}

    /// The next bytes of this end's job.
    fn piece(&mut self, _piece: &[u8]) -> Result<(), Overlong> {
        Ok(())
    }

    /// As [`Sink::preview`](mca_core::link::Sink::preview), with the same promise.
    fn preview(&mut self, _head: Head, _len: usize) -> Option<Span> {
        None
    }

    fn previewed(&mut self, _head: Head, _len: usize) {}
}

/// The writer has gone past the end of the ring, or of a job.
#[derive(Debug, PartialEq)]
pub(crate) struct Overlong;

impl Reader {
    pub(crate) fn open(file: OwnedFd) -> Result<Self, Errno> {
        let mapping = Mapping::open(file)?;
        if !(MIN_SIZE..=MAX_SIZE).contains(&mapping.span().len().wrapping_sub(SPARE_ROOM)) {
            return Err(Errno::INVAL);
        }
        Ok(Self {
            ring: Ring::new(mapping),
            stalled: 0,
            earlier: 0,
            ways: Ways::default(),
            pieces: Default::default(),
        })
    }

    /// Grows with each byte that is read.
    pub(crate) fn passed(&self) -> usize {
        self.earlier.wrapping_add(offset(self.position))
    }

    /// The next mark without its stamp, if it is of this lap.
    #[inline(always)]
    fn next(&self) -> Option<u64> {
        self.unstamped(self.mark().load(Acquire))
    }

    /// Whether [`Self::drain`] has anything to do.
    #[inline(always)]
    pub(crate) fn is_stirring(&self) -> bool {
        self.next().is_some()
    }

    /// Whether the next frame is whole.
    pub(crate) fn has_frame(&self) -> bool {
        (self.next()).is_some_and(|mark| mark & KIND_MASK != UNFINISHED)
    }

    /// Hands over what is in the next `most` bytes of the ring, while `taker` wants more. Returns
    /// whether the writer sleeps and must now be woken.
    #[inline(always)]
    pub(crate) fn drain(&mut self, most: usize, taker: &mut impl Taker) -> Result<bool, Overlong> {
        let Some(mark) = self.next() else {
            return Ok(false);
        };
        let start = self.position;
        if self.take(mark, taker)? && self.is_stirring() {
            self.drain_on(start, most, taker)?;
        }
        if self.position == start {
            return Ok(false);
        }
        self.shared().consumed.0.store(self.position, Release);
        Ok(take(&self.flags().writer_sleeps))
    }

    /// Returns whether to go on.
    #[inline(always)]
    fn take(&mut self, mark: u64, taker: &mut impl Taker) -> Result<bool, Overlong> {
        if mark & !SPACED > UNTIMED as u64 {
            return self.take_other(mark, taker);
        }
        let (head, body) = self.frame((mark & LEN_MASK) as usize);
        // In a burst of such short frames, to prefetch more than two lines slows the writer just past them.
        if body.len() > LINE - PREFIX && (mark & SPACED != 0 || body.len() <= SNUG) {
            fetch_start(body);
        }
        let wants_more = taker.frame(head, body);
        self.pass(mark).map(|()| wants_more)
    }

    #[inline(never)]
    fn drain_on(
        &mut self,
        start: u64,
        most: usize,
        taker: &mut impl Taker,
    ) -> Result<(), Overlong> {
        let (second, is_due) = (self.position, |position: u64| {
            position.wrapping_sub(start) < most as u64
        });
        while is_due(self.position) && self.take_run(taker) {}
        if self.position == second {
            while let Some(mark) = self.next().filter(|_| is_due(self.position))
                && self.take(mark, taker)?
            {}
        }
        Ok(())
    }

    /// Offers the next short frames together. Returns whether a whole run was taken. After less,
    /// the caller does better to collect those than to follow the writer line by line.
    #[inline(always)]
    fn take_run(&mut self, taker: &mut impl Taker) -> bool {
        let mut frames = [const { MaybeUninit::<(Head, &[u8])>::uninit() }; RUN];
        let (mut ends, mut count) = ([0u32; RUN], 0);
        let (mut position, stamp, size) = (self.position, self.stamp, self.size());
        while count < RUN {
            let len = (self.mark_at(position).load(Acquire) ^ stamp) as usize;
            if len > UNTIMED || offset(self.after(position, len, false)) > size {
                break;
            }
            frames[count].write(self.frame_at(position, len));
            position = self.after(position, len, false);
            (ends[count], count) = (position as u32, count + 1);
        }
        // SAFETY: so many have been written.
        let taken = taker.frames(unsafe { frames[..count].assume_init_ref() });
        let Some(&end) = ends[..count].get(taken.wrapping_sub(1)) else {
            return false;
        };
        self.ring.position = lap(position) + u64::from(end);
        taken == RUN
    }

    #[inline(always)]
    fn frame(&self, len: usize) -> (Head, &[u8]) {
        self.frame_at(self.position, len)
    }

    /// `len` is at most [`MAX_LONG`].
    #[inline(always)]
    fn frame_at(&self, position: u64, len: usize) -> (Head, &[u8]) {
        let line = self.line(position);
        // SAFETY: the frame lies in the mapping, and the writer leaves it alone until it is counted
        // as consumed.
        unsafe {
            let body = std::slice::from_raw_parts(self.line(body_at(position, len)), len);
            (line.add(8).cast::<Head>().read(), body)
        }
    }

    #[inline(always)]
    fn end_of(&self, mark: u64) -> u64 {
        self.after(
            self.position,
            (mark & LEN_MASK) as usize,
            mark & SPACED != 0,
        )
    }

    #[inline(always)]
    fn pass(&mut self, mark: u64) -> Result<(), Overlong> {
        let end = self.end_of(mark);
        if offset(end) > self.size() {
            return Err(Overlong);
        }
        self.ring.position = end;
        Ok(())
    }

    /// Any but a short, plain frame within a lap.
    #[inline(never)]
    fn take_other(&mut self, mut mark: u64, taker: &mut impl Taker) -> Result<bool, Overlong> {
        let (previewed, is_followed) = (self.frame(0).0, mark & KIND_MASK == UNFINISHED);
        let since = (is_followed || self.writing_time(mark).is_some()).then(Instant::now);
        if is_followed {
            let Some(last) = self.follow(previewed, taker) else {
                return Ok(false);
            };
            mark = last;
        }
        let len = Some((mark & LEN_MASK) as usize).filter(|&len| len <= MAX_LONG);
        let (head, body) = self.frame(len.ok_or(Overlong)?);
        let (len, mut wants_more) = (body.len(), true);
        if !is_followed {
            fetch_start(body);
        }
        match mark & KIND_MASK {
            _ if is_followed => {
                taker.previewed(previewed, len);
                wants_more = false;
            }
            CALL => taker.call(),
            PIECE => taker.piece(body)?,
            _ => wants_more = taker.frame(head, body),
        }
        let times = since.zip(self.writing_time(mark));
        let copied = times.map_or_else(Default::default, |it| (len, it.0.elapsed() + it.1));
        if mark & KIND_MASK == PIECE {
            self.pieces = (self.pieces.0 + copied.0, self.pieces.1 + copied.1);
        } else if len > UNTIMED && !(times.is_none() && self.ways.skip(len)) {
            self.advise(|ways| {
                ways.note(len, way_of(mark), copied);
                ways.count(len);
            });
        }
        match (mark >> SHARE_SHIFT) as usize * PAGE {
            0 => self.pass(mark)?,
            share => {
                let end = offset(self.end_of(mark));
                let touched = self.touched.max(end);
                self.earlier = self.earlier.wrapping_add(end - FIRST);
                if touched > share {
                    self.mapping.give_back(share);
                }
                self.ring.touched = touched.min(share);
                self.ring.start_lap(share);
            }
        }
        Ok(wants_more)
    }

    /// What the next frame has taken to write, if it is whole and was timed.
    fn writing_time(&self, mark: u64) -> Option<Duration> {
        let nanos =
            (mark & LEN_MASK > UNTIMED as u64).then(|| self.field(WRITING_TIME).load(Relaxed));
        (nanos.filter(|&it| it > 0)).map(|it| Duration::from_nanos(it.into()))
    }

    /// Tells the timings something, and passes on any new advice.
    #[inline(always)]
    pub(crate) fn advise(&mut self, call: impl FnOnce(&mut Ways)) {
        let before = self.ways.advice();
        call(&mut self.ways);
        if self.ways.advice() != before {
            self.flags().advice.store(self.ways.advice().0, Relaxed);
        }
    }

    /// The way for the next message of this length.
    pub(crate) fn way(&self, len: usize) -> Way {
        self.ways.advice().way(len)
    }

    /// Counts a get that has ended, of which this end has copied `read` through the kernel.
    pub(crate) fn note_get(&mut self, len: usize, way: Way, read: (usize, Duration)) {
        let (bytes, time) = std::mem::take(&mut self.pieces);
        self.advise(|ways| {
            // Claiming each piece costs about a quarter more, and is not timed.
            ways.note(len, way, (bytes, time + time / 4));
            ways.note(len, Way::Kernel, read);
            ways.count(len);
        });
    }

    /// Copies an unfinished frame to its place as it is written, and gives its last mark.
    fn follow(&mut self, head: Head, taker: &mut impl Taker) -> Option<u64> {
        let len = self.field(WHOLE_LEN).load(Relaxed) as usize;
        (self.stalled != self.position && len <= MAX_LONG).then_some(())?;
        let into = taker.preview(head, len)?.part(0, len)?;
        let (from, mut done, mut spins) = (self.line(body_at(self.position, len)), 0, 0);
        while let Some(mark) = self.next().filter(|_| spins < MAX_SPINS) {
            let written = (mark & LEN_MASK) as usize;
            let Some(part) = into.part(done, written.wrapping_sub(done)) else {
                break;
            };
            if !part.is_empty() {
                // SAFETY: that much has been written, and the taker's span is writable.
                unsafe {
                    from.add(done)
                        .copy_to_nonoverlapping(part.start(), part.len())
                };
                (done, spins) = (written, 0);
            }
            if mark & KIND_MASK == 0 && done == len {
                return Some(mark);
            }
            spins += 1;
        }
        self.stalled = self.position;
        None
    }

    /// Says how much of the ring this end wants resident.
    pub(crate) fn set_share(&self, share: usize) {
        self.flags().readers_share.store(share, Relaxed);
    }

    /// Asks to be woken by the next frame.
    pub(crate) fn arm(&self) -> Armed {
        Armed::new(&self.flags().reader_sleeps, || self.has_frame())
    }
}

fn way_of(mark: u64) -> Way {
    match mark & STREAMED {
        0 => Way::Cached,
        _ => Way::Streamed,
    }
}

/// Has the first lines of a body on their way while its frame is matched.
#[inline(always)]
fn fetch_start(body: &[u8]) {
    let into_line = body.as_ptr().addr() % LINE;
    let first = body.as_ptr().wrapping_sub(into_line);
    let lines = (0..(into_line + body.len()).min(FETCHED)).step_by(LINE);
    lines.for_each(|at| prefetch(first.wrapping_add(at)));
}
