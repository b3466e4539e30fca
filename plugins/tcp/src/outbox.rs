//! The bytes for one peer that its socket has not taken yet.

// Bulk bodies are written straight from the memory that the caller lends.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;

use mca_core::link::{Head, Span};
use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags};

use crate::handshake::HELLO;
use crate::sys;
use crate::wire::{Header, Kind};

/// How many copied bytes may wait before the caller is told that there is no room.
const MAX_COPIED: usize = 128 * 1024;
/// No bulk body is queued behind this many bytes, since every later frame would wait for it too.
const MAX_AHEAD_OF_BULK: usize = 256 * 1024;
const MAX_BULKS: usize = 64;
const BULKS_PER_WRITE: usize = 8;
/// A long write, which holds the socket's lock throughout, is about a tenth faster in steps of this.
/// Each is cut to whole segments, since a short packet at its end would cost all of that gain.
const STEP: usize = 512 << 10;
/// A little over a step is not worth a second call.
const LONGEST_WRITE: usize = STEP + STEP / 4;
/// Zen 3 and 4 copy five times slower to a place that is up to 31 bytes further into its page. Large
/// allocations start just past a page's start, and so would the kernel's copy of them behind one header.
const FILLER: usize = 256;
const LEAST_FILLED: usize = 16 << 10;

#[derive(Debug)]
struct Bulk {
    /// How many bytes of [`Outbox::copied`] go between the bulk before this one and this one.
    after: usize,
    rest: Span,
    token: u64,
}

/// One stream of frames, which may move to another socket at any byte.
#[derive(Debug)]
pub(crate) struct Outbox {
    hello: [u8; HELLO],
    hello_sent: usize,
    /// Headers and the bodies of ordinary frames. Those before `start` are written.
    copied: Vec<u8>,
    start: usize,
    bulks: VecDeque<Bulk>,
    /// How many bytes of the stream are queued, and how many have been written.
    queued: usize,
    written: u64,
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self {
            hello: [0; HELLO],
            hello_sent: 0,
            copied: Vec::new(),
            start: 0,
            bulks: VecDeque::new(),
            queued: 0,
            written: 0,
        }
    }

    /// The stream goes on in a new socket, after this hello.
    pub(crate) fn begin_socket(&mut self, hello: [u8; HELLO]) {
        self.hello = hello;
        self.hello_sent = 0;
    }

    pub(crate) fn socket_untouched(&self) -> bool {
        self.hello_sent == 0
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queued == 0 && self.hello_sent == HELLO
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.copied.len() - self.start >= MAX_COPIED
    }

    pub(crate) fn takes_bulk(&self) -> bool {
        self.queued < MAX_AHEAD_OF_BULK && self.bulks.len() < MAX_BULKS
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
        self.queued += bytes.len();
    }

    /// Queues all that goes before a body of `len` bytes at `start`.
    #[inline]
    pub(crate) fn push_header(&mut self, kind: Kind, head: Head, start: *const u8, len: usize) {
        if len >= LEAST_FILLED && start.addr() % 4096 < FILLER {
            let (head, len, kind) = ([0; 2], FILLER, Kind::Filler);
            self.push(&Header { head, len, kind }.encode());
            self.push(&[0; FILLER]);
        }
        self.push(&Header { head, len, kind }.encode());
    }

    /// # Safety
    ///
    /// `body` must stay readable and unchanged until `token` is reported or this is dropped.
    pub(crate) unsafe fn push_bulk(&mut self, head: Head, body: Span, token: u64) {
        self.push_header(Kind::Bulk, head, body.start(), body.len());
        let claimed: usize = self.bulks.iter().map(|bulk| bulk.after).sum();
        self.bulks.push_back(Bulk {
            after: self.copied.len() - self.start - claimed,
            rest: body,
            token,
        });
        self.queued += body.len();
    }

    /// Writes what is queued, then `tail`, whose unwritten part is copied. Tells `done` of
    /// each bulk body that has left.
    #[inline]
    pub(crate) fn write(
        &mut self,
        socket: BorrowedFd<'_>,
        tail: &[u8],
        mut done: impl FnMut(u64),
    ) -> io::Result<()> {
        let outcome = loop {
            if self.hello_sent == HELLO && self.bulks.is_empty() && tail.is_empty() {
                break net::send(socket, &self.copied[self.start..], SendFlags::NOSIGNAL);
            } else if self.queued <= LONGEST_WRITE {
                break self.write_parts(socket, tail, usize::MAX);
            }
            let step = STEP - STEP % sys::segment_size(socket).clamp(1, STEP);
            match self.write_parts(socket, &[], step) {
                Ok(count) if count == step => self.consume(count, &mut done),
                outcome => break outcome,
            };
        };
        let of_tail = self.consume(outcome.unwrap_or(0), done);
        self.push(&tail[of_tail..]);
        match outcome {
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives back the memory of a peer that has gone quiet.
    pub(crate) fn trim(&mut self) {
        if self.queued == 0 {
            self.copied = Vec::new();
            self.bulks = VecDeque::new();
        }
    }

    fn write_parts<'a>(
        &'a self,
        socket: BorrowedFd<'_>,
        tail: &'a [u8],
        mut most: usize,
    ) -> Result<usize, Errno> {
        let mut parts = [IoSlice::new(&[]); 2 * BULKS_PER_WRITE + 3];
        let mut count = 0;
        let mut add = |bytes: &'a [u8]| {
            parts[count] = IoSlice::new(&bytes[..bytes.len().min(most)]);
            most -= parts[count].len();
            count += usize::from(!parts[count].is_empty());
        };
        add(&self.hello[self.hello_sent..]);
        let mut copied = &self.copied[self.start..];
        for bulk in self.bulks.iter().take(BULKS_PER_WRITE) {
            let (before, after) = copied.split_at(bulk.after);
            copied = after;
            add(before);
            if !bulk.rest.is_empty() {
                // SAFETY: by the contract of `push_bulk`, as its token has not been reported.
                add(unsafe { std::slice::from_raw_parts(bulk.rest.start(), bulk.rest.len()) });
            }
        }
        if self.bulks.len() <= BULKS_PER_WRITE {
            add(copied);
            add(tail);
        }
        let mut control = SendAncillaryBuffer::default();
        net::sendmsg(socket, &parts[..count], &mut control, SendFlags::NOSIGNAL)
    }

    /// Drops the first `count` bytes. Returns how many of them lay beyond the queue.
    #[inline]
    fn consume(&mut self, mut count: usize, mut done: impl FnMut(u64)) -> usize {
        let take = |count: &mut usize, most: usize| {
            let taken = most.min(*count);
            *count -= taken;
            taken
        };
        self.hello_sent += take(&mut count, HELLO - self.hello_sent);
        self.written += count as u64;
        let mut of_queue = take(&mut count, self.queued);
        self.queued -= of_queue;
        while let Some(bulk) = self.bulks.front_mut() {
            let before = take(&mut of_queue, bulk.after);
            self.start += before;
            bulk.after -= before;
            let sent = take(&mut of_queue, bulk.rest.len());
            bulk.rest = Span::new(bulk.rest.start().wrapping_add(sent), bulk.rest.len() - sent);
            if bulk.after > 0 || !bulk.rest.is_empty() {
                break;
            }
            done(bulk.token);
            self.bulks.pop_front();
        }
        self.start += of_queue;
        if self.start == self.copied.len() || self.start >= MAX_COPIED {
            self.copied.drain(..self.start);
            self.start = 0;
        }
        count
    }
}
