//! The link's epoll set, and the sockets in it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use mca_core::link::PeerIndex;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use socket2::Socket;

/// Whose socket an event is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// A listener, or a connection that has not said hello.
    Acceptor,
    Peer(PeerIndex),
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
            let data = event.data;
            each(PeerIndex::try_from(data.u64()).map_or(Owner::Acceptor, Owner::Peer));
        }
        events.len()
    }

    /// Takes charge of a socket, which is not watched for anything yet.
    pub(crate) fn adopt(&self, socket: Socket) -> Watched {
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
    pub(crate) socket: Socket,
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
        let data = EventData::new_u64(match owner {
            Owner::Acceptor => u64::MAX,
            Owner::Peer(peer) => peer.into(),
        });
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
        // Closing alone leaves it in the set while a forked child holds a copy.
        self.unwatch();
    }
}
