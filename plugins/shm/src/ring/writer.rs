//! The end that writes.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use mca_core::link::{Head, Span};
use mca_sys::{copy, copy_shared, copy_streaming};
use rustix::io::Result;
use rustix::process::{Resource, getrlimit};

use super::*;

/// A long frame is shown as it is written, so that the reader can copy out one step while the next is
/// copied in. Shorter steps cost more than they gain. Streamed ones each end with a fence, and are twice as long.
const STEP: usize = 8 << 10;

/// Reading the clock costs as much as copying a kilobyte, so this many shorter frames pass between two that are timed.
const UNTIMED_RUN: u8 = 31;

/// A burst of small frames would else wait for each line in turn to come back from the reader.
const AHEAD: usize = 4 * LINE;
/// While its reader keeps up, a lap of small frames ends here, and so stays in the cache.
const SHORT_LAP: usize = 128 << 10;

pub(crate) struct Writer {
    ring: Ring,
    /// A frame that ends before this has room, and does not end the lap.
    limit: u64,
    /// This end's wish, and the share that this lap began with.
    own_share: usize,
    share: usize,
    /// Where the reader was when last seen, and when what waits for room was refused.
    consumed: u64,
    refused_at: Option<u64>,
    /// Where the last call ended.
    called: u64,
    /// How many frames have not been timed since one was, and the last advice for each length.
    timed: (u8, Advice),
    /// Whether the next frame is expected to be read before another is written.
    pub(crate) is_lone: bool,
}

impl Deref for Writer {
    type Target = Ring;

    #[inline(always)]
    fn deref(&self) -> &Ring {
        &self.ring
    }
}

/// Room for a frame.
#[derive(Clone, Copy)]
struct Room {
    /// Whether the next frame's mark is this end's to clear.
    has_next: bool,
    /// The next lap's share if the frame ends this one, else 0.
    next_share: usize,
}

const PLENTY: Room = Room {
    has_next: true,
    next_share: 0,
};

impl Writer {
    /// A new ring of at most `size`, and the file for its reader. Its share is at most `first` until the
    /// reader has stated one.
    pub(crate) fn create(size: usize, [first, share]: [usize; 2]) -> Result<(Self, OwnedFd)> {
        let file_limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX) as usize;
        let most = file_limit.saturating_sub(SPARE_ROOM) / PAGE * PAGE;
        let size = (size.next_multiple_of(PAGE).min(most)).clamp(MIN_SIZE, MAX_SIZE);
        let (mapping, file) = Mapping::create(size + SPARE_ROOM)?;
        let writer = Self {
            ring: Ring::new(mapping),
            limit: 0,
            own_share: share,
            share: share.min(first).min(size).min(GROWS_FROM),
            consumed: 0,
            refused_at: None,
            called: 0,
            timed: Default::default(),
            is_lone: false,
        };
        Ok((writer, file))
    }

    /// An empty frame often comes between frames with data, which half a line would push across two.
    #[inline(always)]
    fn is_spaced(&self, len: usize) -> bool {
        (len > LINE - PREFIX || len == 0) && self.is_lone
    }

    #[inline(always)]
    fn end_of(&self, len: usize) -> u64 {
        self.after(self.position, len, self.is_spaced(len))
    }

    /// False if there is no room.
    #[inline(always)]
    pub(crate) fn push(&mut self, head: Head, body: &[u8]) -> bool {
        let room = (body.len() <= MAX_LONG).then(|| self.await_room(body.len()));
        (room.flatten()).is_some_and(|room| {
            let (len, advice) = (body.len(), self.advice());
            let (streams, since) = (advice.streams(len), self.start_clock(len, advice));
            self.write(room, u64::from(streams) * STREAMED, len, |ring| {
                // SAFETY: there is room for the body.
                unsafe { fill(ring, head, body, streams) };
                if len > UNTIMED {
                    stop_clock(ring, since);
                }
            });
            true
        })
    }

    /// Of the shorter frames it times only some, and the first under new advice. It never times a
    /// page's first use, which says nothing of the next.
    #[inline(always)]
    fn start_clock(&mut self, len: usize, advice: Advice) -> Option<Instant> {
        (len > UNTIMED).then_some(())?;
        let is_due =
            self.timed.1.adopt(advice, len) || len > MAX_BODY || self.timed.0 >= UNTIMED_RUN;
        self.timed.0 = if is_due { 0 } else { self.timed.0 + 1 };
        (is_due && offset(self.end_of(len)) <= self.touched).then(Instant::now)
    }

    /// As [`Self::push`], for a frame that needs no call, is never spaced and surely has room. False for any other.
    #[inline(always)]
    pub(crate) fn push_quickly(&mut self, head: Head, body: &[u8]) -> bool {
        let is_quick =
            (1..=LINE - PREFIX).contains(&body.len()) && self.end_of(body.len()) < self.limit;
        if is_quick {
            prefetch_to_write(self.line(self.position).wrapping_add(AHEAD));
            // SAFETY: there is room for the body.
            let fill = |ring: &Ring| unsafe { fill(ring, head, body, false) };
            self.write(PLENTY, 0, body.len(), fill);
        }
        is_quick
    }

    #[inline(always)]
    pub(crate) fn advice(&self) -> Advice {
        Advice(self.flags().advice.load(Relaxed))
    }

    /// The longest body that leaves room to spare in an empty ring.
    pub(crate) fn longest(&self) -> usize {
        ((self.share - FIRST) / 3).min(MAX_LONG)
    }

    /// Whether the reader has come to the last call.
    pub(crate) fn was_heard(&self) -> bool {
        self.shared().consumed.0.load(Acquire) >= self.called
    }

    /// Tells the reader to look at the job, unless it has yet to hear the last call.
    pub(crate) fn call(&mut self) -> bool {
        if !self.was_heard() {
            return true;
        }
        self.room(0).is_some_and(|room| {
            self.write(room, CALL, 0, |_| ());
            self.called = self.position;
            true
        })
    }

    /// Writes the next bytes of a job, which others may be changing.
    ///
    /// # Safety
    ///
    /// `from` must be readable, and no longer than [`Self::await_spare`] has just allowed.
    pub(crate) unsafe fn push_piece(&mut self, from: Span, way: Way) {
        let Some(room) = self.room(from.len()) else {
            return;
        };
        let since = self.start_clock(from.len(), self.advice());
        self.write(room, PIECE, from.len(), |ring| {
            let into = ring.line(body_at(ring.position, from.len()));
            // SAFETY: the caller's promise.
            unsafe { store(from.start(), into, from.len(), way == Way::Streamed) };
            if from.len() > UNTIMED {
                stop_clock(ring, since);
            }
        });
    }

    #[inline(always)]
    fn write(&mut self, room: Room, kind: u64, len: usize, fill: impl FnOnce(&Ring)) {
        let end = self.end_of(len);
        // Bytes of an old body may look like a mark. To look costs less than always to clear, which takes the line.
        if room.has_next && self.unstamped(self.mark_at(end).load(Relaxed)).is_some() {
            self.mark_at(end).store(0, Relaxed);
        }
        fill(&self.ring);
        let ending = ((room.next_share / PAGE) as u64) << SHARE_SHIFT;
        let spaced = u64::from(self.is_spaced(len)) * SPACED;
        (self.mark()).store(self.stamp | ending | kind | spaced | len as u64, Release);
        self.ring.position = end;
        if room.next_share > 0 {
            self.start_lap(room.next_share);
        }
    }

    #[cold]
    fn start_lap(&mut self, share: usize) {
        self.ring.touched = self.touched.max(offset(self.position)).min(share);
        self.ring.start_lap(share);
        (self.share, self.limit) = (share, 0);
    }

    /// Whether a body of up to [`Self::longest`] fits and leaves room for other frames, which must not
    /// wait for the reader because of one that could have gone another way.
    pub(crate) fn can_spare(&mut self, len: usize) -> bool {
        let end = self.end_of(len);
        let margin = ((self.share - FIRST) / 8).min(MAX_BODY + PAGE);
        if end + (margin as u64) < self.limit {
            return true;
        }
        let has_room = self.look_for_room(end).is_some();
        let (last_start, read) = (last_start(self.share), offset(self.consumed));
        let left = match lap(self.consumed) == lap(self.position) {
            true => last_start.saturating_sub(offset(end)) + read.saturating_sub(FIRST),
            false => read.min(last_start).saturating_sub(offset(end)),
        };
        has_room && (left >= margin || self.consumed == self.position)
    }

    /// The same, for one who will wait if it cannot.
    pub(crate) fn await_spare(&mut self, len: usize) -> bool {
        let can_spare = self.can_spare(len);
        self.refused_at = (!can_spare).then_some(self.consumed);
        can_spare
    }

    /// For one who will wait if there is none.
    #[inline(always)]
    fn await_room(&mut self, len: usize) -> Option<Room> {
        let room = self.room(len);
        self.refused_at = room.is_none().then_some(self.consumed);
        room
    }

    #[inline(always)]
    fn room(&mut self, len: usize) -> Option<Room> {
        let end = self.end_of(len);
        match end < self.limit {
            true => Some(PLENTY),
            false => self.look_for_room(end),
        }
    }

    #[inline(never)]
    fn look_for_room(&mut self, end: u64) -> Option<Room> {
        let (consumed, lap) = (self.shared().consumed.0.load(Acquire), lap(self.position));
        let free = match lap.wrapping_sub(super::lap(consumed)) >> 32 {
            0 => usize::MAX,
            // The reader has yet to give back what lies past the share.
            1 => offset(consumed).min(self.share),
            _ => 0,
        };
        let share = self.next_share();
        let last_start = last_start(share.min(self.share));
        let is_short = offset(self.position) <= SHORT_LAP;
        let stop = if is_short {
            last_start.min(SHORT_LAP)
        } else {
            last_start
        };
        self.limit = lap + free.min(stop + 1) as u64;
        self.consumed = consumed;
        let is_idle = is_short && end.wrapping_sub(consumed) <= PAGE as u64;
        let is_last = offset(end) > if is_idle { stop } else { last_start };
        (offset(end) <= free).then_some(Room {
            // Else it is that of a frame of the last lap.
            has_next: offset(end) < free && !is_last,
            next_share: if is_last { share } else { 0 },
        })
    }

    fn next_share(&self) -> usize {
        let grown = match offset(self.position) > SHORT_LAP {
            true => (self.share + self.share / 8) / PAGE * PAGE,
            false => self.share,
        };
        let own = self.own_share.min(self.size()).min(grown.max(GROWS_FROM));
        match self.flags().readers_share.load(Relaxed) {
            0 => own.min(self.share),
            theirs => own.min(theirs.max(PAGE) / PAGE * PAGE),
        }
    }

    /// Takes note of both ends' wishes. If they leave it too many pages it ends the lap, and says so.
    pub(crate) fn set_share(&mut self, share: usize) -> bool {
        (self.own_share, self.limit) = (share, 0);
        let next_share = self.next_share();
        let has_room = self.exceeds(next_share) && self.room(0).is_some();
        if has_room {
            let has_next = false;
            let room = Room {
                has_next,
                next_share,
            };
            self.write(room, CALL, 0, |_| ());
        }
        has_room
    }

    /// Whether the reader may have asked to hear of what has just been written.
    #[inline(always)]
    pub(crate) fn may_be_awaited(&self) -> bool {
        compiler_fence(SeqCst);
        (self.flags().reader_sleeps.load(Relaxed) != 0) | self.summons().stands()
    }

    /// Whether the reader sleeps and must now be woken.
    #[inline(always)]
    pub(crate) fn must_wake(&self) -> bool {
        take(&self.flags().reader_sleeps)
    }

    /// Whether the last frame was refused, and the reader has taken nothing since.
    pub(crate) fn is_full(&self) -> bool {
        self.refused_at == Some(self.shared().consumed.0.load(Acquire))
    }

    /// Asks to be woken if a refused frame is waiting for room.
    pub(crate) fn arm(&mut self) -> Armed {
        if self.refused_at.is_none() {
            return Armed::Already;
        }
        let armed = Armed::new(&self.flags().writer_sleeps, || !self.is_full());
        self.refused_at.take_if(|_| armed == Armed::Needless);
        armed
    }
}

/// What a lap leaves of its share for its last frame.
fn reserve(share: usize) -> usize {
    ((share - FIRST) / 2).min(MAX_LONG + LINE)
}

fn last_start(share: usize) -> usize {
    share - reserve(share)
}

#[inline(always)]
fn stop_clock(ring: &Ring, since: Option<Instant>) {
    let nanos = since.map_or(0, |since| since.elapsed().subsec_nanos());
    ring.field(WRITING_TIME).store(nanos, Relaxed);
}

/// Word by word: one wide load of two words just stored would wait for every earlier store, and so
/// for the reader's core to give up the last frame's line.
#[inline(always)]
unsafe fn set_head(line: *mut u8, head: Head) {
    // SAFETY: the caller has room for a frame there.
    unsafe {
        line.add(8).cast::<u64>().write_volatile(head[0]);
        line.add(16).cast::<u64>().write_volatile(head[1]);
    }
}

/// Writes the next frame's head and body.
///
/// # Safety
///
/// There must be room for it.
#[inline(always)]
unsafe fn fill(ring: &Ring, head: Head, body: &[u8], streams: bool) {
    let (line, into) = (
        ring.line(ring.position),
        ring.line(body_at(ring.position, body.len())),
    );
    let (from, mut done) = (body.as_ptr(), 0);
    // SAFETY: the caller's promise.
    unsafe {
        if body.len() <= LINE - PREFIX {
            copy(from, into, body.len());
        } else if body.len() <= SNUG {
            // The reader spins on the first line, so that is written last and all at once.
            let (first, rest) = body.split_at(LINE - PREFIX);
            (rest.as_ptr()).copy_to_nonoverlapping(into.add(first.len()), rest.len());
            from.copy_to_nonoverlapping(into, first.len());
        } else {
            let step = STEP << u8::from(streams);
            while body.len() - done >= 2 * step {
                store(from.add(done), into.add(done), step, streams);
                if done == 0 {
                    set_head(line, head);
                    ring.field(WHOLE_LEN).store(body.len() as u32, Relaxed);
                }
                done += step;
                (ring.mark()).store(ring.stamp | UNFINISHED | done as u64, Release);
            }
            store(from.add(done), into.add(done), body.len() - done, streams);
        }
        if done == 0 {
            set_head(line, head);
        }
    }
}

/// # Safety
///
/// As for [`copy_shared`].
#[inline(always)]
unsafe fn store(from: *const u8, into: *mut u8, len: usize, streams: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        match streams {
            true => copy_streaming(from, into, len),
            false => copy_shared(from, into, len),
        }
    }
}
