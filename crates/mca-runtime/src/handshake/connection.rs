//! A session on a non-blocking socket.

use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use mca_msg::Peer;
use mca_sys::CloseOnFork;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::session::{Fault, Local, Session, Trust};

/// The most events, new connections or timers that one poll handles.
pub(super) const BATCH: usize = 16;

pub(super) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// What one poll has to hand.
pub(super) struct Turn<'a> {
    pub(super) now: Duration,
    pub(super) epoll: BorrowedFd<'a>,
    pub(super) local: Local<'a>,
}

/// Whose event it is. No key is used twice.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Listener(usize),
    Caller(u64),
    Dial(u64),
}

impl Source {
    pub(super) fn of(event: &Event) -> Self {
        let data = event.data.u64();
        match data & 3 {
            0 => Self::Listener((data >> 2) as usize),
            1 => Self::Caller(data >> 2),
            _ => Self::Dial(data >> 2),
        }
    }

    pub(super) fn data(self) -> EventData {
        EventData::new_u64(match self {
            Self::Listener(index) => (index as u64) << 2,
            Self::Caller(key) => key << 2 | 1,
            Self::Dial(key) => key << 2 | 2,
        })
    }
}

pub(super) fn explain(error: Errno) -> String {
    let remedy = match error {
        Errno::CONNREFUSED => "; start the listener first, and check the port and any firewall",
        Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::TIMEDOUT => {
            "; check the address, routes and firewalls"
        }
        Errno::ADDRINUSE => "; choose another port, or 0 for any free one",
        _ => "",
    };
    mca_sys::explain(&error.into()) + remedy
}

impl From<Errno> for Fault {
    fn from(error: Errno) -> Self {
        Self::System(explain(error))
    }
}

pub(super) fn socket_for(address: SocketAddr) -> Result<CloseOnFork<OwnedFd>, Errno> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let socket = net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None)?;
    let socket = CloseOnFork::new(socket);
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

pub(super) struct Connection {
    socket: CloseOnFork<OwnedFd>,
    source: Source,
    interest: EventFlags,
    session: Session,
}

impl Connection {
    pub(super) fn new(
        socket: CloseOnFork<OwnedFd>,
        source: Source,
        session: Session,
        epoll: BorrowedFd<'_>,
    ) -> Result<Self, Fault> {
        let interest = EventFlags::IN;
        epoll::add(epoll, &socket, source.data(), interest)?;
        Ok(Self {
            socket,
            source,
            interest,
            session,
        })
    }

    pub(super) fn trust(&self) -> Trust {
        self.session.trust()
    }

    /// Moves what can move. A peer or a fault is the end of the connection.
    pub(super) fn advance(&mut self, turn: &mut Turn<'_>) -> Result<Option<Peer>, Fault> {
        let outcome = self.read(&mut turn.local);
        // A last word is short, and all before it has been read, so the socket has room for it.
        let written = self.write();
        if let Some(peer) = outcome? {
            return Ok(Some(peer));
        }
        written?;
        let mut interest = EventFlags::IN;
        interest.set(EventFlags::OUT, !self.session.output.is_empty());
        if std::mem::replace(&mut self.interest, interest) != interest {
            epoll::modify(turn.epoll, &self.socket, self.source.data(), interest)?;
        }
        Ok(None)
    }

    /// A session takes only a few messages of limited size, so this ends.
    fn read(&mut self, local: &mut Local<'_>) -> Result<Option<Peer>, Fault> {
        let mut buffer = [0; 8 << 10];
        loop {
            let wanted = self.session.wanted().min(buffer.len());
            let len = match net::recv(&self.socket, &mut buffer[..wanted], RecvFlags::empty()) {
                Ok((0, _)) | Err(Errno::CONNRESET | Errno::PIPE) => return Err(Fault::HungUp),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                read => read?.0,
            };
            if let Some(peer) = self.session.receive(&buffer[..len], local)? {
                return Ok(Some(peer));
            }
        }
    }

    fn write(&mut self) -> Result<(), Errno> {
        let output = &mut self.session.output;
        if !output.is_empty() {
            match net::send(&self.socket, output, SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                // What the other end said before it hung up is still to be read.
                Err(Errno::CONNRESET | Errno::PIPE) => output.clear(),
                sent => drop(output.drain(..sent?)),
            }
        }
        Ok(())
    }
}
