//! Cutting the bytes from one peer into frames.

// Bulk bodies are read straight into the memory that the sink lends.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use mca_core::link::{Head, LinkError, PeerIndex, Sink, Span};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use crate::wire::{HEADER, Header, Kind};

/// How far to read past a bulk body. Another is likely to follow, and what is read of it before
/// its place is known has to be copied.
const LOOK_AHEAD: usize = 4096;
/// The most of a body that one read takes.
const MAX_READ: usize = 512 << 10;

/// A frame whose header has come, and only part of its body.
#[derive(Debug, Clone, Copy)]
struct Unfinished {
    header: Header,
    have: usize,
    /// Where a bulk body goes. Any other gathers in [`Inbox::spill`].
    place: Option<Span>,
}

/// What is kept between reads: at most one unfinished frame.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    header: [u8; HEADER],
    header_have: usize,
    unfinished: Option<Unfinished>,
    spill: Vec<u8>,
    after_bulk: bool,
}

impl Inbox {
    /// Reads once, and delivers the frames that this completes. Returns how many bytes came.
    #[inline]
    pub(crate) fn read(
        &mut self,
        socket: BorrowedFd<'_>,
        shared: &mut [MaybeUninit<u8>],
        peer: PeerIndex,
        sink: &mut dyn Sink,
    ) -> io::Result<usize> {
        let room = if self.after_bulk {
            LOOK_AHEAD
        } else {
            shared.len()
        };
        let shared = &mut shared[..room];
        let outcome = match self.unfinished {
            None => net::recv(socket, shared, RecvFlags::empty()).map(|((got, _), _)| (0, &*got)),
            Some(frame) => self.read_rest(frame, socket, shared),
        };
        match outcome {
            Ok((0, [])) => Err(ErrorKind::UnexpectedEof.into()),
            Ok((direct, bytes)) => {
                self.advance(direct, peer, sink);
                self.cut(bytes, peer, sink)?;
                if self.unfinished.is_some() || self.header_have > 0 {
                    sink.arriving(peer);
                }
                Ok(direct + bytes.len())
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }

    /// As [`Self::read`], from an endpoint that is not a peer.
    pub(crate) fn read_early(
        &mut self,
        socket: BorrowedFd<'_>,
        shared: &mut [MaybeUninit<u8>],
        sender: u64,
        sink: &mut dyn Sink,
    ) -> io::Result<usize> {
        self.read(socket, shared, 0, &mut Early { sender, sink })
    }

    /// Gives back the memory of a peer that has gone quiet.
    pub(crate) fn trim(&mut self) {
        if self.unfinished.is_none() {
            self.spill = Vec::new();
        }
    }

    /// Where the next byte of `frame` goes. There is room for the rest of its body.
    fn cursor(&mut self, frame: Unfinished) -> *mut u8 {
        let start = frame.place.map_or(self.spill.as_mut_ptr(), Span::start);
        start.wrapping_add(frame.have)
    }

    /// Reads the body to where it belongs, and what follows it into `shared`.
    fn read_rest<'a>(
        &mut self,
        frame: Unfinished,
        socket: BorrowedFd<'_>,
        shared: &'a mut [MaybeUninit<u8>],
    ) -> Result<(usize, &'a [u8]), Errno> {
        let missing = frame.header.len - frame.have;
        let beyond = if missing > MAX_READ { 0 } else { shared.len() };
        let parts = [
            (self.cursor(frame), missing.min(MAX_READ)),
            (shared.as_mut_ptr().cast(), beyond),
        ]
        .map(|(start, iov_len)| libc::iovec {
            iov_base: start.cast(),
            iov_len,
        });
        // SAFETY: the first part is `spill`, or a span that the sink lends until `placed`.
        let count = unsafe { libc::readv(socket.as_raw_fd(), parts.as_ptr(), 2) };
        let count = usize::try_from(count)
            .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))?;
        let direct = count.min(missing);
        // SAFETY: the kernel has written this many bytes of `shared`.
        Ok((direct, unsafe {
            shared[..count - direct].assume_init_ref()
        }))
    }

    /// Notes that `count` more bytes of the unfinished body are in place.
    #[inline]
    fn advance(&mut self, count: usize, peer: PeerIndex, sink: &mut dyn Sink) {
        let Some(frame) = &mut self.unfinished else {
            return;
        };
        frame.have += count;
        let Header { head, len, kind } = frame.header;
        if frame.have == len {
            self.unfinished = None;
            match kind {
                Kind::Frame => sink.frame(peer, head, &self.spill[..len]),
                Kind::Filler => {}
                Kind::Bulk => sink.placed(peer, head, len),
            }
        }
    }

    /// Takes bytes that start at a header, or inside one.
    fn cut(&mut self, mut bytes: &[u8], peer: PeerIndex, sink: &mut dyn Sink) -> io::Result<()> {
        self.after_bulk &= bytes.len() < LOOK_AHEAD;
        while let Some(header) = self.next_header(&mut bytes)? {
            let (body, rest) = bytes.split_at(header.len.min(bytes.len()));
            bytes = rest;
            if header.kind == Kind::Frame && body.len() == header.len {
                sink.frame(peer, header.head, body);
                continue;
            }
            let place = if header.kind == Kind::Bulk {
                let place = sink.place(peer, header.head, header.len);
                let place = place.and_then(|span| span.part(0, header.len));
                Some(place.ok_or_else(|| io::Error::other("it sent data that was not asked for"))?)
            } else {
                self.spill.resize(self.spill.len().max(header.len), 0);
                None
            };
            let frame = Unfinished {
                header,
                have: 0,
                place,
            };
            if !body.is_empty() {
                // SAFETY: both kinds of destination were just made to hold `header.len` bytes.
                unsafe { self.cursor(frame).copy_from(body.as_ptr(), body.len()) };
            }
            self.after_bulk = header.kind == Kind::Bulk;
            self.unfinished = Some(frame);
            self.advance(body.len(), peer, sink);
        }
        Ok(())
    }

    #[inline]
    fn next_header(&mut self, bytes: &mut &[u8]) -> io::Result<Option<Header>> {
        let whole = match bytes.split_first_chunk() {
            Some((whole, rest)) if self.header_have == 0 => {
                *bytes = rest;
                whole
            }
            _ => {
                let (part, rest) = bytes.split_at(bytes.len().min(HEADER - self.header_have));
                *bytes = rest;
                self.header[self.header_have..][..part.len()].copy_from_slice(part);
                self.header_have += part.len();
                if self.header_have < HEADER {
                    return Ok(None);
                }
                self.header_have = 0;
                &self.header
            }
        };
        let refusal = || {
            io::Error::other("it sent a frame longer than the protocol allows, or of no known kind")
        };
        Header::decode(whole).map(Some).ok_or_else(refusal)
    }
}

/// Passes frames on as early ones. Nothing has been asked of their sender, so bulk has no place.
struct Early<'a> {
    sender: u64,
    sink: &'a mut dyn Sink,
}

// SAFETY: it lends no memory.
unsafe impl Sink for Early<'_> {
    fn frame(&mut self, _: PeerIndex, head: Head, body: &[u8]) {
        self.sink.early_frame(self.sender, head, body);
    }

    fn place(&mut self, _: PeerIndex, _: Head, _: usize) -> Option<Span> {
        None
    }

    fn early_frame(&mut self, _: u64, _: Head, _: &[u8]) {}
    fn placed(&mut self, _: PeerIndex, _: Head, _: usize) {}
    fn done(&mut self, _: u64, _: u64) {}
    fn failed(&mut self, _: PeerIndex, _: LinkError) {}
}
