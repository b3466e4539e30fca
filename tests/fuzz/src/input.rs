//! Cutting an input into what a target needs.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

/// What is left of an input. Past its end it gives zeros and empty parts.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        taken
    }

    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let taken = self.take(N);
        std::array::from_fn(|at| taken.get(at).copied().unwrap_or(0))
    }

    pub(crate) fn byte(&mut self) -> u8 {
        u8::from_le_bytes(self.array())
    }

    /// One of `options`, by the next byte.
    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[usize::from(self.byte()) % options.len()]
    }

    /// Reads what [`part`] wrote.
    pub(crate) fn part(&mut self) -> &'a [u8] {
        let len = u16::from_le_bytes(self.array());
        self.take(len.into())
    }
}

/// `bytes`, after their length.
pub(crate) fn part(bytes: &[u8]) -> Vec<u8> {
    let len = u16::try_from(bytes.len()).expect("a part is short");
    [&len.to_le_bytes()[..], bytes].concat()
}

/// A socket that gives `bytes`, or as many as it holds, and then ends. It takes writes while its other end is kept.
pub(crate) fn socket_with(bytes: &[u8]) -> (OwnedFd, UnixStream) {
    let (socket, mut other) = UnixStream::pair().expect("a socket pair can be made");
    other.set_nonblocking(true).expect("it is a socket");
    let _ = other.write_all(bytes);
    other.shutdown(Shutdown::Write).expect("it is connected");
    (socket.into(), other)
}
