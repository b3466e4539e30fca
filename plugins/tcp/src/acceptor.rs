//! Incoming connections, until they have shown the secret.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use mca_core::link::Identity;
use mca_core::{Log, log};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SocketFlags};
use socket2::Socket;

use crate::poller::{Owner, Poller, Watched};
use crate::sockets::{Local, explain};
use crate::wire::{HELLO, Hello};

/// How many connections may be waiting to say hello. The oldest makes way for a new one.
const MAX_STRANGERS: usize = 64;
/// How long the listeners rest after an error such as running out of descriptors.
const REST: Duration = Duration::from_millis(50);

/// A hello as it arrives. Nothing after it is read.
#[derive(Debug)]
pub(crate) struct Greeting {
    bytes: [u8; HELLO],
    have: usize,
}

impl Greeting {
    pub(crate) fn new() -> Self {
        Self {
            bytes: [0; HELLO],
            have: 0,
        }
    }

    pub(crate) fn read(&mut self, from: &Watched, me: &Identity) -> io::Result<Option<Hello>> {
        match net::recv(from, &mut self.bytes[self.have..], RecvFlags::empty()) {
            Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok((count, _)) => self.have += count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let hello = (self.have == HELLO).then(|| Hello::decode(&self.bytes, me));
        hello.transpose().map_err(io::Error::other)
    }
}

#[derive(Debug)]
struct Stranger {
    socket: Watched,
    greeting: Greeting,
    since: Instant,
}

#[derive(Debug)]
pub(crate) struct Acceptor {
    me: Identity,
    log: Log,
    poller: Poller,
    listeners: Vec<Watched>,
    /// Oldest first.
    strangers: VecDeque<Stranger>,
    hello_timeout: Option<Duration>,
    resting_since: Option<Instant>,
    warned: bool,
}

impl Acceptor {
    pub(crate) fn new(
        listeners: Vec<Socket>,
        poller: &Poller,
        me: Identity,
        local: &Local,
    ) -> io::Result<Self> {
        let mut acceptor = Self {
            me,
            poller: poller.clone(),
            listeners: listeners.into_iter().map(|it| poller.adopt(it)).collect(),
            strangers: VecDeque::new(),
            log: local.log.clone(),
            hello_timeout: local.settings.hello_timeout,
            resting_since: None,
            warned: false,
        };
        acceptor.watch_listeners()?;
        Ok(acceptor)
    }

    /// Whether [`Self::admit`] has work that only time brings.
    pub(crate) fn has_deadlines(&self) -> bool {
        self.resting_since.is_some() || !self.strangers.is_empty()
    }

    /// Accepts and listens, and returns the connections that have shown the secret, by sender.
    pub(crate) fn admit(&mut self) -> Vec<(u64, Watched)> {
        let mut admitted = Vec::new();
        for _ in 0..self.strangers.len() {
            if let Some(stranger) = self.strangers.pop_front() {
                self.hear(stranger, &mut admitted);
            }
        }
        if self
            .resting_since
            .is_some_and(|since| since.elapsed() < REST)
        {
            return admitted;
        }
        if let Err(error) = self.accept(&mut admitted) {
            // The connection stays in the backlog, so a watched listener would be ready for ever.
            self.listeners.iter_mut().for_each(Watched::unwatch);
            self.resting_since = Some(Instant::now());
            let freed_one = self.strangers.pop_front().is_some();
            if !freed_one && !std::mem::replace(&mut self.warned, true) {
                log!(
                    self.log,
                    WARN,
                    "cannot accept a connection: {}",
                    explain(&error)
                );
            }
        }
        admitted
    }

    fn watch_listeners(&mut self) -> io::Result<()> {
        let mut listeners = self.listeners.iter_mut();
        listeners.try_for_each(|listener| listener.watch(Owner::Acceptor, true, false))
    }

    fn accept(&mut self, admitted: &mut Vec<(u64, Watched)>) -> io::Result<()> {
        self.resting_since = None;
        self.watch_listeners()?;
        for index in 0..self.listeners.len() {
            // Few enough that each is listened to twice before it can be pushed out.
            for _ in 0..MAX_STRANGERS / self.listeners.len() {
                let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
                let socket = match net::accept_with(&self.listeners[index], flags) {
                    Ok(socket) => self.poller.adopt(socket.into()),
                    Err(Errno::AGAIN) => break,
                    Err(Errno::CONNABORTED | Errno::INTR) => continue,
                    Err(error) => return Err(error.into()),
                };
                let stranger = Stranger {
                    socket,
                    greeting: Greeting::new(),
                    since: Instant::now(),
                };
                self.hear(stranger, admitted);
            }
        }
        Ok(())
    }

    fn hear(&mut self, mut stranger: Stranger, admitted: &mut Vec<(u64, Watched)>) {
        let late = |limit| stranger.since.elapsed() > limit;
        let waiting = match stranger.greeting.read(&stranger.socket, &self.me) {
            Ok(Some(hello)) => {
                stranger.socket.unwatch();
                return admitted.push((hello.sender, stranger.socket));
            }
            Ok(None) if self.hello_timeout.is_some_and(late) => Err(ErrorKind::TimedOut.into()),
            Ok(None) => stranger.socket.watch(Owner::Acceptor, true, false),
            Err(error) => Err(error),
        };
        if let Err(error) = waiting {
            let from = stranger.socket.socket.peer_addr().ok();
            let from = from.and_then(|address| address.as_socket());
            let from = from.map_or("an unknown address".to_owned(), |it| it.to_string());
            return log!(self.log, INFO, "dropped a connection from {from}: {error}");
        }
        if self.strangers.len() == MAX_STRANGERS {
            self.strangers.pop_front();
        }
        self.strangers.push_back(stranger);
    }
}
