//! The connection with one peer.
//!
//! Whoever sends first connects, and both directions use that socket. If both ends have connected
//! and written, the socket of the lower id stays. The higher id moves its stream there, and its
//! hello says how many bytes it left in its own socket, which the lower id reads first.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Instant;

use mca_core::link::{Identity, LinkError, PeerIndex, Sink};
use mca_core::log;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use crate::acceptor::Greeting;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::poller::{Owner, Poller, Watched};
use crate::sockets::{Local, explain};
use crate::sys;
use crate::wire::Hello;

/// How often to connect again when the peer hangs up before we have written anything, as it does
/// if this process was too busy to say hello in time.
const REDIALS: u8 = 3;

/// What all the channels of a link use.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) me: Identity,
    pub(crate) local: Local,
    pub(crate) poller: Poller,
    pub(crate) read_buffer: Box<[MaybeUninit<u8>]>,
    /// Bulk sends that have left, for the next poll to report.
    pub(crate) finished: Vec<(PeerIndex, u64)>,
}

/// Where the peer's stream stands.
#[derive(Debug)]
enum Incoming {
    /// We connected, and the peer's hello has not come.
    Unanswered(Greeting),
    /// It goes on in the main socket, after this many bytes in the peer's own.
    Moved(u64),
    Main,
}

#[derive(Debug)]
pub(crate) struct Channel {
    peer: PeerIndex,
    identity: Identity,
    address: SocketAddr,
    /// The socket that we write to. `None` if it could not be made.
    main: Option<Watched>,
    /// After crossed connections, at the lower id: the peer's socket, and how much it has given.
    theirs: Option<Watched>,
    read_from_theirs: u64,
    /// After crossed connections, at the higher id: our socket, until the peer has read it.
    retired: Option<Watched>,
    incoming: Incoming,
    inbox: Inbox,
    pub(crate) outbox: Outbox,
    /// Why the peer will fail, once all that it sent has been delivered.
    broken: Option<io::Error>,
    waiting_since: Instant,
    redials: u8,
    /// Whether the socket had no room for all that is queued.
    blocked: bool,
    /// Whether every poll reads the socket, so that epoll need not watch it.
    polled: bool,
    /// Whether bytes have moved since the last [`Self::check`].
    pub(crate) used: bool,
}

impl Channel {
    /// Uses the socket that the peer has opened, or else connects.
    pub(crate) fn new(
        peer: PeerIndex,
        identity: Identity,
        address: SocketAddr,
        accepted: Option<Watched>,
        shared: &mut Shared,
    ) -> Self {
        let mut channel = Self {
            peer,
            identity,
            address,
            main: None,
            theirs: None,
            read_from_theirs: 0,
            retired: None,
            incoming: Incoming::Unanswered(Greeting::new()),
            inbox: Inbox::default(),
            outbox: Outbox::new(),
            broken: None,
            waiting_since: Instant::now(),
            redials: 0,
            blocked: false,
            polled: false,
            used: true,
        };
        match accepted {
            Some(socket) => channel.accept(socket, shared),
            None => channel.dial(shared),
        }
        channel
    }

    fn dial(&mut self, shared: &Shared) {
        self.main = None;
        log!(shared.local.log, DEBUG, "connecting to {}", self.address);
        self.waiting_since = Instant::now();
        match shared.local.dial(self.address) {
            Ok(socket) => self.begin_socket(shared.poller.adopt(socket), shared),
            Err(error) => self.broken = Some(error),
        }
    }

    fn begin_socket(&mut self, socket: Watched, shared: &Shared) {
        let hello = Hello {
            sender: shared.me.id,
            earlier: self.outbox.written(),
        };
        self.outbox.begin_socket(hello.encode(&self.identity));
        self.main = Some(socket);
    }

    /// Takes a socket on which the peer has said hello. One too many is closed.
    pub(crate) fn accept(&mut self, socket: Watched, shared: &mut Shared) {
        if matches!(self.incoming, Incoming::Main) || self.theirs.is_some() {
            return;
        }
        let untouched = self.outbox.socket_untouched();
        if !untouched && shared.me.id <= self.identity.id {
            self.theirs = Some(socket);
            return self.rewatch();
        }
        // Closed outright, it would give up on a peer that is slow to read it.
        self.retired = self.main.take().filter(|_| !untouched);
        if let Some(retired) = &self.retired {
            let _ = retired.socket.shutdown(Shutdown::Write);
        }
        self.broken = None;
        self.incoming = Incoming::Main;
        self.begin_socket(socket, shared);
        self.write(&[], shared);
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked
    }

    #[inline]
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// Whether the peer's frames come by the main socket. Until then, some may be at the acceptor.
    pub(crate) fn is_established(&self) -> bool {
        matches!(self.incoming, Incoming::Main)
    }

    /// Writes what is queued and then `tail`, as far as the socket takes them.
    #[inline]
    pub(crate) fn write(&mut self, tail: &[u8], shared: &mut Shared) {
        let (Some(main), None) = (&self.main, &self.broken) else {
            return self.outbox.push(tail);
        };
        let done = |token| shared.finished.push((self.peer, token));
        self.broken = self.outbox.write(main.as_fd(), tail, done).err();
        self.blocked = !self.outbox.is_empty();
        self.used = true;
        self.rewatch();
    }

    /// Reads once, and says whether bytes came. After an error the peer has failed.
    #[inline]
    pub(crate) fn read(&mut self, shared: &mut Shared, sink: &mut dyn Sink) -> io::Result<bool> {
        let count = match (&self.incoming, &self.main) {
            (Incoming::Main, Some(main)) => {
                let buffer = &mut shared.read_buffer;
                let count = self.inbox.read(main.as_fd(), buffer, self.peer, sink);
                count.map_err(|error| match error.kind() {
                    ErrorKind::UnexpectedEof => self.broken.take().unwrap_or(error),
                    _ => error,
                })?
            }
            _ => self.read_while_opening(shared, sink)?,
        };
        self.used |= count > 0;
        Ok(count > 0)
    }

    #[cold]
    fn read_while_opening(
        &mut self,
        shared: &mut Shared,
        sink: &mut dyn Sink,
    ) -> io::Result<usize> {
        self.hear_answer(shared);
        let mut count = 0;
        if let Some(theirs) = &self.theirs {
            let buffer = &mut shared.read_buffer;
            match self.inbox.read(theirs.as_fd(), buffer, self.peer, sink) {
                Ok(read) => count = read,
                // The main socket tells whether the peer has moved or died.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.theirs = None,
                Err(error) => return Err(error),
            }
            self.read_from_theirs += count as u64;
        }
        if let Incoming::Moved(earlier) = self.incoming {
            if self.read_from_theirs == earlier {
                self.incoming = Incoming::Main;
                self.theirs = None;
                self.rewatch();
                return Ok(count + usize::from(self.read(shared, sink)?));
            } else if self.theirs.is_none() && self.read_from_theirs > 0 {
                return Err(io::Error::other("part of what it sent was lost"));
            }
        }
        self.rewatch();
        Ok(count)
    }

    fn hear_answer(&mut self, shared: &Shared) {
        let (Incoming::Unanswered(greeting), Some(main)) = (&mut self.incoming, &self.main) else {
            return;
        };
        match greeting.read(main, &shared.me) {
            Ok(None) => {}
            Ok(Some(hello)) if hello.sender == self.identity.id => {
                self.incoming = Incoming::Moved(hello.earlier);
                self.waiting_since = Instant::now();
            }
            Ok(Some(_)) => self.give_up(io::Error::other("another endpoint answered")),
            Err(error) => {
                let untouched = self.outbox.socket_untouched() && self.broken.is_none();
                if hung_up(&error) && untouched && self.redials < REDIALS {
                    self.redials += 1;
                    self.dial(shared);
                } else {
                    self.give_up(error);
                }
            }
        }
    }

    fn give_up(&mut self, error: io::Error) {
        self.broken.get_or_insert(error);
    }

    /// Does whatever the sockets allow, and says whether bytes came.
    pub(crate) fn serve(&mut self, shared: &mut Shared, sink: &mut dyn Sink) -> io::Result<bool> {
        // Reading comes first: it notices a socket that the peer closed before our hello.
        let came = self.read(shared, sink)?;
        if self.blocked {
            self.write(&[], shared);
        }
        if let Some(retired) = &self.retired
            && net::recv(retired, &mut [0], RecvFlags::empty()) != Err(Errno::AGAIN)
        {
            self.retired = None;
        }
        Ok(came)
    }

    pub(crate) fn set_polled(&mut self, polled: bool) {
        self.polled = polled;
        self.rewatch();
    }

    #[inline]
    fn rewatch(&mut self) {
        let owner = Owner::Peer(self.peer);
        let reads = !self.polled && !matches!(self.incoming, Incoming::Moved(_));
        let sockets = [
            (&mut self.main, reads, self.blocked),
            (&mut self.theirs, true, false),
            (&mut self.retired, true, false),
        ];
        for (socket, reads, writes) in sockets {
            if let Some(socket) = socket
                && let Err(error) = socket.watch(owner, reads, writes)
            {
                self.broken.get_or_insert(error);
            }
        }
    }

    /// Whether the peer's kernel has all that was sent.
    pub(crate) fn is_settled(&self) -> bool {
        let mut sockets = self.main.iter().chain(&self.retired);
        // A hello with no frame after it is no loss.
        let unused = self.outbox.written() == 0;
        self.outbox.queued() == 0
            && (unused || sockets.all(|it| sys::unacknowledged(it.as_fd()) == 0))
    }

    /// Applies the deadlines, and frees an idle peer's buffers. Says whether to check again.
    pub(crate) fn check(&mut self, shared: &Shared) -> bool {
        let settings = &shared.local.settings;
        let opening = self.outbox.socket_untouched() || matches!(self.incoming, Incoming::Moved(_));
        let used = std::mem::take(&mut self.used);
        if opening && self.theirs.is_none() {
            let late = |limit: &_| self.waiting_since.elapsed() > *limit;
            if let Some(limit) = settings.connect_timeout.filter(late) {
                self.give_up(io::Error::other(format!(
                    "no connection within {limit:?} (transport_tcp_connect_timeout); check \
                     firewalls, or name another interface in transport_tcp_if_include"
                )));
            }
            return true;
        }
        if let (Some(limit), Some(main)) = (settings.link_timeout, &self.main)
            && sys::is_cut(main.as_fd(), limit)
        {
            self.give_up(io::Error::other(format!(
                "its host has answered nothing for {limit:?} (transport_tcp_link_timeout)"
            )));
        }
        if used || !self.is_settled() {
            return true;
        }
        self.inbox.trim();
        self.outbox.trim();
        false
    }

    /// The reason to give for the peer's failure: `error`, or else what broke the channel.
    pub(crate) fn failure(&mut self, error: Option<io::Error>, local: &Local) -> LinkError {
        let error = error.or(self.broken.take());
        let why = match error.filter(|error| !hung_up(error)) {
            Some(error) => explain(&error),
            None if self.is_established() => "the peer closed the connection".to_owned(),
            None => "the peer closed the connection without answering; it has exited or dropped \
                     this endpoint, or its card is out of date"
                .to_owned(),
        };
        LinkError::new(format!(
            "tcp to {} by {}: {why}",
            self.address, local.interface
        ))
    }
}

fn hung_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}
