//! The link's epoll set, and the sockets in it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use mca_core::link::PeerIndex;
use mca_sys::CloseOnFork;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use socket2::Socket;

/// Whose socket an event is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// A listener, or a connection that has not said hello.
    Acceptor,
    Peer(PeerIndex),
    /// A parked connection, by its ticket.
    Parked(u32),
}

impl Owner {
    fn encode(self) -> EventData {
        EventData::new_u64(match self {
            Self::Peer(peer) => peer.into(),
            Self::Parked(ticket) => 1 << 32 | u64::from(ticket),
            Self::Acceptor => u64::MAX,
        })
    }

    fn decode(data: EventData) -> Self {
        match (data.u64() >> 32, data.u64() as u32) {
            (0, peer) => Self::Peer(peer),
            (1, ticket) => Self::Parked(ticket),
            _ => Self::Acceptor,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Poller(Arc<OwnedFd>);

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(epoll::create(CreateFlags::CLOEXEC)?)))
    }

    /// Tells `each` of some sockets that are ready, without waiting. Returns how many.
    pub(crate) fn ready(&self, mut each: impl FnMut(Owner)) -> usize {
        let mut room = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.0, &mut room, Some(&Timespec::default())) else {
            return 0;
        };
        for event in &*events {
            each(Owner::decode(event.data));
        }
        events.len()
    }

    /// Takes charge of a socket, which is not watched for anything yet.
    pub(crate) fn adopt(&self, socket: CloseOnFork<Socket>) -> Watched {
        Watched {
            socket,
            poller: self.clone(),
            interest: EventFlags::empty(),
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A socket, and what the epoll set watches it for.
#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) socket: CloseOnFork<Socket>,
    poller: Poller,
    interest: EventFlags,
}

impl Watched {
    /// Watched for nothing, the socket leaves the set, which would otherwise report its errors.
    #[inline]
    pub(crate) fn watch(&mut self, owner: Owner, reads: bool, writes: bool) -> io::Result<()> {
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, reads);
        interest.set(EventFlags::OUT, writes);
        if interest == self.interest {
            return Ok(());
        }
        self.change(owner, interest)
    }

    /// Watches only for the other end's closing. Returns the ticket that will be reported.
    pub(crate) fn watch_hang_up(&mut self) -> io::Result<u32> {
        let ticket = self.socket.as_raw_fd().unsigned_abs();
        self.change(Owner::Parked(ticket), EventFlags::RDHUP)?;
        Ok(ticket)
    }

    fn change(&mut self, owner: Owner, interest: EventFlags) -> io::Result<()> {
        let data = owner.encode();
        if interest.is_empty() {
            epoll::delete(&self.poller, &self.socket)?;
        } else if self.interest.is_empty() {
            epoll::add(&self.poller, &self.socket, data, interest)?;
        } else {
            epoll::modify(&self.poller, &self.socket, data, interest)?;
        }
        self.interest = interest;
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        // Leaving the set fails only for a socket that is not in it.
        let _ = self.watch(Owner::Acceptor, false, false);
    }
}

impl AsFd for Watched {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // Closing alone leaves it in the set while a child that is starting holds a copy.
        self.unwatch();
    }
}
