//! The connection with one peer.
//!
//! Whoever sends first connects, and both directions use that socket. If both ends have connected
//! and written, the socket of the lower id stays. The higher id moves its stream there, and its
//! hello says how many bytes it left in its own socket, which the lower id reads first.

mod health;
mod pacing;

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use mca_core::link::{Identity, PeerIndex, Sink};
use mca_core::log;

use crate::failure::hung_up;
use crate::handshake::{Call, Greeting, Reply};
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::poller::{Owner, Poller, Watched};
use crate::sockets::Local;
use crate::sys;

pub(crate) use pacing::MAX_BULK;

/// What all the channels of a link use.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) me: Identity,
    pub(crate) local: Local,
    pub(crate) poller: Poller,
    pub(crate) read_buffer: Box<[MaybeUninit<u8>]>,
    /// Bulk sends that have left, for the next poll to report.
    pub(crate) finished: Vec<(PeerIndex, u64)>,
    /// The latest tick.
    pub(crate) now: Duration,
}

/// How to reach a peer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Route {
    /// Already salted.
    pub(crate) identity: Identity,
    pub(crate) address: SocketAddr,
    /// 0, unless the peer has been renewed.
    pub(crate) salt: u64,
}

/// A connection that the peer has made, and what has been read of it.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub(crate) call: Call,
    pub(crate) socket: Watched,
    pub(crate) inbox: Inbox,
}

/// Where the peer's stream stands.
#[derive(Debug)]
enum Incoming {
    /// We connected, and the peer's hello has not come.
    Unanswered,
    /// It goes on in the main socket, after this many bytes in the peer's own.
    Moved(u64),
    Main,
}

#[derive(Debug)]
pub(crate) struct Channel {
    peer: PeerIndex,
    route: Route,
    /// This end's identity, with the route's salt.
    me: Identity,
    /// The socket that we write to. `None` if it could not be made.
    main: Option<Watched>,
    /// After crossed connections, at the lower id: the peer's socket, and how much it has given.
    theirs: Option<Watched>,
    read_from_theirs: u64,
    /// After crossed connections, at the higher id: our socket, until the peer has read it.
    retired: Option<Watched>,
    /// Our call, until the reply comes by the main socket or the retired one.
    dialed: Option<Box<(Call, Greeting)>>,
    /// Whether the peer has called, and whether it has refused our call.
    was_called: bool,
    was_refused: bool,
    incoming: Incoming,
    inbox: Inbox,
    pub(crate) outbox: Outbox,
    /// Why the peer will fail, once all that it sent has been delivered.
    broken: Option<io::Error>,
    /// The first check of this step of opening. The step may have begun long after a tick.
    waiting_since: Option<Duration>,
    /// Whether the socket had no room for all that is queued.
    blocked: bool,
    /// Whether the kernel has a limit on unsent bytes, and whether bulk waits for it to be met.
    paced: bool,
    overfull: bool,
    /// The latest burst with bulk in it, and how many bytes of that.
    lent: (u64, usize),
    /// Whether every poll reads the socket, so that epoll need not watch it.
    polled: bool,
    /// Whether bytes have moved since the last [`Self::check`].
    used: bool,
}

impl Channel {
    /// Uses the socket that the peer has opened, or else connects.
    pub(crate) fn new(
        peer: PeerIndex,
        route: Route,
        accepted: Option<Accepted>,
        shared: &mut Shared,
    ) -> Self {
        let mut channel = Self {
            peer,
            route,
            me: shared.me.salted(route.salt),
            main: None,
            theirs: None,
            read_from_theirs: 0,
            retired: None,
            dialed: None,
            was_called: false,
            was_refused: false,
            incoming: Incoming::Unanswered,
            inbox: Inbox::default(),
            outbox: Outbox::new(),
            broken: None,
            waiting_since: None,
            blocked: false,
            paced: false,
            overfull: false,
            lent: (0, 0),
            polled: false,
            used: true,
        };
        match accepted {
            Some(Accepted {
                call,
                socket,
                inbox,
            }) => {
                channel.inbox = inbox;
                channel.accept(call, socket, shared);
            }
            None => channel.dial(shared),
        }
        channel
    }

    fn dial(&mut self, shared: &Shared) {
        self.main = None;
        log!(
            shared.local.log,
            DEBUG,
            "connecting to {}",
            self.route.address
        );
        self.waiting_since = None;
        let call = Call::new(
            self.me.id,
            self.route.identity,
            self.route.salt,
            self.route.address,
        );
        match call.and_then(|call| Ok((call, shared.local.dial(self.route.address)?))) {
            Ok((call, socket)) => {
                self.dialed = Some(Box::new((call, Greeting::new())));
                self.outbox.begin_socket(call.hello());
                self.use_socket(shared.poller.adopt(socket));
            }
            Err(error) => self.broken = Some(error),
        }
    }

    fn use_socket(&mut self, socket: Watched) {
        self.main = Some(socket);
        (self.paced, self.overfull) = (false, false);
    }

    /// A peer calls once at most, so any other call is a replay.
    pub(crate) fn takes_call(&self) -> bool {
        !self.was_called && !self.is_established()
    }

    /// Takes a socket on which the peer has said hello, if [`Self::takes_call`].
    pub(crate) fn accept(&mut self, call: Call, socket: Watched, shared: &mut Shared) {
        self.was_called = true;
        let untouched = self.outbox.socket_untouched();
        if !untouched && self.me.id <= self.route.identity.id {
            self.theirs = Some(socket);
            return self.rewatch();
        }
        // Closed outright, it would give up on a peer that is slow to read it.
        self.retired = self.main.take().filter(|_| !untouched);
        match &self.retired {
            Some(retired) => drop(retired.socket.shutdown(Shutdown::Write)),
            None => self.dialed = None,
        }
        self.broken = None;
        self.incoming = Incoming::Main;
        let answer = call.answer(&self.route.identity, self.outbox.written());
        self.outbox.begin_socket(answer);
        self.use_socket(socket);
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

    /// Reads once, and says how many bytes came. After an error the peer has failed.
    #[inline]
    pub(crate) fn read(&mut self, shared: &mut Shared, sink: &mut dyn Sink) -> io::Result<usize> {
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
        Ok(count)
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
                return Ok(count + self.read(shared, sink)?);
            } else if self.theirs.is_none() && self.read_from_theirs > 0 {
                return Err(io::Error::other("part of what it sent was lost"));
            }
        }
        self.rewatch();
        Ok(count)
    }

    /// Reads the reply to our call, by whichever socket made it.
    fn hear_reply(&mut self) -> io::Result<Option<Reply>> {
        let socket = self.retired.as_ref().or(self.main.as_ref());
        let (Some((call, greeting)), Some(socket)) = (self.dialed.as_deref_mut(), socket) else {
            return Ok(None);
        };
        let Some(hello) = greeting.read(socket)? else {
            return Ok(None);
        };
        let reply = call.hear_reply(hello, &self.me);
        self.dialed = None;
        if let Ok(Reply::Refusal) = reply {
            self.was_refused = true;
            self.give_up(ErrorKind::ConnectionRefused.into());
        }
        reply.map(Some)
    }

    fn hear_answer(&mut self, shared: &Shared) {
        match self.hear_reply() {
            Ok(Some(Reply::Answer { earlier })) => {
                self.incoming = Incoming::Moved(earlier);
                self.waiting_since = None;
            }
            Ok(_) => {}
            Err(error) => {
                let untouched = self.outbox.socket_untouched() && self.broken.is_none();
                // This process was too busy to say hello in time, and may be so again and again.
                if hung_up(&error) && untouched {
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

    /// Does whatever the sockets allow, and says how many bytes came and left.
    pub(crate) fn serve(
        &mut self,
        shared: &mut Shared,
        sink: &mut dyn Sink,
    ) -> io::Result<[usize; 2]> {
        // Reading comes first: it notices a socket that the peer closed before our hello.
        let came = self.read(shared, sink)?;
        let queued = self.outbox.queued();
        if self.blocked {
            self.write(&[], shared);
        }
        if self.overfull {
            self.check_overfull();
        }
        if self.retired.is_some() {
            self.watch_retired();
        }
        Ok([came, queued - self.outbox.queued()])
    }

    /// Closes the retired socket once the peer has done with it.
    #[cold]
    fn watch_retired(&mut self) {
        let reply = self.hear_reply();
        if self.dialed.is_some() && matches!(reply, Ok(None)) {
            return;
        }
        self.dialed = None;
        // The end of the stream counts as one byte.
        let is_short = |retired: Watched| sys::unacknowledged(retired.as_fd()) > 1;
        if let (true, Err(error)) = (self.retired.take().is_some_and(is_short), reply) {
            self.give_up(error);
        }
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
            (&mut self.main, reads, self.blocked | self.overfull),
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
}
