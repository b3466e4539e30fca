//! A TCP connection that never blocks for longer than its caller's patience.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mca_core::Patience;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Long enough for the kernel to send a lost SYN twice more. Callers try again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Socket {
    pub(crate) stream: TcpStream,
    input: Vec<u8>,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            input: Vec::new(),
        })
    }

    /// Connects to the first of `addresses` that answers.
    pub(crate) fn connect(
        addresses: impl IntoIterator<Item = SocketAddr>,
        patience: &Patience,
    ) -> io::Result<Self> {
        let limit = patience
            .timeout()
            .clamp(Duration::from_millis(1), CONNECT_TIMEOUT);
        let mut stream = Err(ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, limit));
        }
        let stream = stream?;
        // Calling a free port of one's own host often enough connects it to itself.
        if stream.local_addr()? == stream.peer_addr()? {
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Self::new(stream)
    }

    /// The next `len` bytes, if they have all come. Room is made only for those that have.
    pub(crate) fn try_read(&mut self, len: usize) -> io::Result<Option<Vec<u8>>> {
        let wanted = len.saturating_sub(self.input.len()) as u64;
        match (&self.stream).take(wanted).read_to_end(&mut self.input) {
            Ok(_) if self.input.len() == len => Ok(Some(std::mem::take(&mut self.input))),
            Ok(_) => Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn read(&mut self, len: usize, patience: &mut Patience) -> io::Result<Vec<u8>> {
        loop {
            match self.try_read(len)? {
                Some(bytes) => return Ok(bytes),
                None => wait([self.as_fd()], PollFlags::IN, patience)?,
            }
        }
    }

    pub(crate) fn read_array<const N: usize>(
        &mut self,
        patience: &mut Patience,
    ) -> io::Result<[u8; N]> {
        let bytes = self.read(N, patience)?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    pub(crate) fn write(&mut self, mut bytes: &[u8], patience: &mut Patience) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.stream.write(bytes) {
                Ok(len) => bytes = &bytes[len..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    wait([self.as_fd()], PollFlags::OUT, patience)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Waits a while for one of `sockets`, and fails with `TimedOut` once patience has run out.
pub(crate) fn wait<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    ready: PollFlags,
    patience: &mut Patience,
) -> io::Result<()> {
    let silent = || io::Error::new(ErrorKind::TimedOut, "it did not answer");
    let pause = Timespec::try_from(patience.pause().ok_or_else(silent)?).unwrap_or_default();
    let sockets = sockets
        .into_iter()
        .map(|socket| PollFd::from_borrowed_fd(socket, ready));
    // Whatever went wrong shows in the next call on the socket.
    let _ = poll(&mut Vec::from_iter(sockets), Some(&pause));
    Ok(())
}
