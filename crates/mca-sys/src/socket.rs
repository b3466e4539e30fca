//! A stream socket that never blocks for longer than its caller's patience.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mca_core::Patience;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

/// A stream socket for a bootstrap. Its flags are left as they are, since other processes may share it.
///
/// A wait fails with `TimedOut` once patience has run out.
#[derive(Debug)]
pub struct Socket {
    socket: OwnedFd,
    input: Vec<u8>,
}

impl From<OwnedFd> for Socket {
    fn from(socket: OwnedFd) -> Self {
        let input = Vec::new();
        Self { socket, input }
    }
}

impl Socket {
    /// Takes over a TCP connection.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(OwnedFd::from(stream).into())
    }

    /// Connects to the first of `addresses` that answers within `limit`.
    pub fn connect(
        addresses: impl IntoIterator<Item = SocketAddr>,
        limit: Duration,
    ) -> io::Result<Self> {
        let limit = limit.max(Duration::from_millis(1));
        let mut stream = Err(ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, limit));
        }
        let stream = stream?;
        // Calling a free port of one's own host often enough connects it to itself.
        if stream.local_addr()? == stream.peer_addr()? {
            net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Self::new(stream)
    }

    /// This end of a TCP connection.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(net::getsockname(&self.socket)?.try_into()?)
    }

    /// Its other end.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        let address = net::getpeername(&self.socket)?.ok_or(Errno::NOTCONN)?;
        Ok(address.try_into()?)
    }

    /// False if nothing more has come.
    fn fill(&mut self) -> io::Result<bool> {
        let mut bytes = [0; 16 << 10];
        match net::recv(&self.socket, &mut bytes[..], RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
            Ok((len, _)) => {
                self.input.extend(&bytes[..len]);
                Ok(true)
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// The next `len` bytes, if they have all come. Room is made only for those that have.
    pub fn try_read(&mut self, len: usize) -> io::Result<Option<Vec<u8>>> {
        while self.input.len() < len {
            if !self.fill()? {
                return Ok(None);
            }
        }
        let rest = self.input.split_off(len);
        Ok(Some(std::mem::replace(&mut self.input, rest)))
    }

    /// The next `len` bytes.
    pub fn read(&mut self, len: usize, patience: &mut Patience) -> io::Result<Vec<u8>> {
        loop {
            match self.try_read(len)? {
                Some(bytes) => return Ok(bytes),
                None => wait_for_input([self.as_fd()], patience)?,
            }
        }
    }

    /// The next `N` bytes.
    pub fn read_array<const N: usize>(&mut self, patience: &mut Patience) -> io::Result<[u8; N]> {
        let bytes = self.read(N, patience)?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    /// The next line, or the start of one that is over `longest`.
    pub fn read_line(&mut self, longest: usize, patience: &mut Patience) -> io::Result<Vec<u8>> {
        loop {
            if let Some(end) = self.input.iter().position(|&byte| byte == b'\n') {
                return self.read(end + 1, patience);
            } else if self.input.len() > longest {
                return self.read(longest, patience);
            } else if !self.fill()? {
                wait_for_input([self.as_fd()], patience)?;
            }
        }
    }

    /// Sends all of `bytes`.
    pub fn write(&mut self, mut bytes: &[u8], patience: &mut Patience) -> io::Result<()> {
        while !bytes.is_empty() {
            match net::send(
                &self.socket,
                bytes,
                SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
            ) {
                Ok(len) => bytes = &bytes[len..],
                Err(Errno::AGAIN | Errno::INTR) => wait([self.as_fd()], PollFlags::OUT, patience)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether `socket` has input now, or for a listener a connection to accept.
pub fn has_input(socket: impl AsFd) -> bool {
    let mut set = [PollFd::new(&socket, PollFlags::IN)];
    poll(&mut set, Some(&Timespec::default())) != Ok(0)
}

/// Waits a while for input on one of `sockets`, and fails with `TimedOut` once patience has run out.
pub fn wait_for_input<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    patience: &mut Patience,
) -> io::Result<()> {
    wait(sockets, PollFlags::IN, patience)
}

fn wait<'a>(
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
