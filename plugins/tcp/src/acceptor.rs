//! Incoming connections, until they have proved that they know the secret.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mca_core::link::Identity;
use mca_core::{Log, log};
use mca_sys::{CloseOnFork, SpareDescriptor, has_input, is_out_of_descriptors};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};
use socket2::Socket;

use crate::handshake::{Call, Greeting, RecentCalls};
use crate::poller::{Owner, Poller, Watched};
use crate::sockets::{Local, explain};

/// How many connections may be waiting to say hello. The oldest makes way for a new one.
const MAX_STRANGERS: usize = 64;
/// How long one may wait while another connection needs its descriptor.
const HURRIED_HELLO: Duration = Duration::from_millis(200);

#[derive(Debug)]
struct Stranger {
    socket: Watched,
    greeting: Greeting,
    since: Duration,
}

/// A connection that has said a good hello.
#[derive(Debug)]
pub(crate) struct Caller {
    pub(crate) call: Call,
    pub(crate) socket: Watched,
    /// Set if it has the spare descriptor, and so cannot be kept.
    pub(crate) shortage: Option<io::Error>,
}

#[derive(Debug)]
pub(crate) struct Acceptor {
    address: SocketAddr,
    log: Log,
    poller: Poller,
    listeners: Vec<Watched>,
    spare: SpareDescriptor,
    /// Oldest first.
    strangers: VecDeque<Stranger>,
    recent: RecentCalls,
    hello_timeout: Option<Duration>,
    /// Whether the listeners are unwatched, since accepting fails.
    resting: bool,
    warned: bool,
}

impl Acceptor {
    pub(crate) fn new(
        listeners: Vec<CloseOnFork<Socket>>,
        address: SocketAddr,
        poller: &Poller,
        local: &Local,
    ) -> io::Result<Self> {
        let mut acceptor = Self {
            address,
            poller: poller.clone(),
            listeners: listeners.into_iter().map(|it| poller.adopt(it)).collect(),
            spare: SpareDescriptor::new()?,
            strangers: VecDeque::new(),
            recent: RecentCalls::default(),
            log: local.log.clone(),
            hello_timeout: local.settings.hello_timeout,
            resting: false,
            warned: false,
        };
        acceptor.watch_listeners()?;
        Ok(acceptor)
    }

    /// Whether [`Self::admit`] has work that only time brings.
    pub(crate) fn has_deadlines(&self) -> bool {
        self.resting || !self.strangers.is_empty()
    }

    /// Accepts and listens. Returns the callers, and whether more connections may be waiting.
    pub(crate) fn admit(&mut self, now: Duration, me: &Identity) -> (Vec<Caller>, bool) {
        let mut callers = Vec::new();
        for _ in 0..self.strangers.len() {
            if let Some(stranger) = self.strangers.pop_front() {
                self.hear(stranger, now, me, &mut callers);
            }
        }
        self.restore_spare();
        let accepted = self.accept(now, me, &mut callers);
        self.resting = accepted.is_err();
        if let Err(error) = &accepted {
            // The connection stays in the backlog, so a watched listener would be ready for ever.
            self.listeners.iter_mut().for_each(Watched::unwatch);
            if !std::mem::replace(&mut self.warned, true) {
                let why = explain(error);
                log!(self.log, WARN, "cannot accept a connection: {why}");
            }
        }
        (callers, accepted.unwrap_or(false))
    }

    /// To call as soon as a refused caller is closed, before anything else takes its descriptor.
    pub(crate) fn restore_spare(&mut self) {
        let _ = self.spare.restore();
    }

    fn watch_listeners(&mut self) -> io::Result<()> {
        let mut listeners = self.listeners.iter_mut();
        listeners.try_for_each(|listener| listener.watch(Owner::Acceptor, true, false))
    }

    fn accept(
        &mut self,
        now: Duration,
        me: &Identity,
        callers: &mut Vec<Caller>,
    ) -> io::Result<bool> {
        self.watch_listeners()?;
        let mut has_more = false;
        'listeners: for index in 0..self.listeners.len() {
            // Few enough that each is listened to twice before it can be pushed out.
            for _ in 0..MAX_STRANGERS / self.listeners.len() {
                let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
                let socket = match net::accept_with(&self.listeners[index], flags) {
                    Ok(socket) => CloseOnFork::new(socket.into()),
                    Err(Errno::AGAIN) => continue 'listeners,
                    Err(Errno::CONNABORTED | Errno::INTR) => continue,
                    Err(error) if !is_out_of_descriptors(&error.into()) => return Err(error.into()),
                    // The kernel looks for a descriptor before it looks for a connection.
                    Err(_) if !has_input(&self.listeners[index]) => continue 'listeners,
                    // Some of these may be closed, once they have been looked at.
                    Err(_) if !callers.is_empty() => return Ok(true),
                    Err(_) if self.free_descriptor(now) => continue,
                    Err(error) => return Err(error.into()),
                };
                let stranger = Stranger {
                    socket: self.poller.adopt(socket),
                    greeting: Greeting::new(),
                    since: now,
                };
                self.hear(stranger, now, me, callers);
            }
            has_more = true;
        }
        Ok(has_more)
    }

    fn free_descriptor(&mut self, now: Duration) -> bool {
        let Some(oldest) = self.strangers.front() else {
            return self.spare.release();
        };
        now.saturating_sub(oldest.since) > HURRIED_HELLO && self.strangers.pop_front().is_some()
    }

    fn hear(
        &mut self,
        mut stranger: Stranger,
        now: Duration,
        me: &Identity,
        callers: &mut Vec<Caller>,
    ) {
        let waited = now.saturating_sub(stranger.since);
        let late = self.hello_timeout.is_some_and(|limit| waited > limit);
        let call = match stranger.greeting.read(&stranger.socket) {
            Ok(Some(hello)) => Call::hear(hello, me, self.address)
                .and_then(|call| self.recent.admit(call))
                .map(Some),
            Ok(None) if late => Err(ErrorKind::TimedOut.into()),
            Ok(None) => (stranger.socket.watch(Owner::Acceptor, true, false)).map(|()| None),
            Err(error) => Err(error),
        };
        match call {
            Ok(Some(call)) => {
                stranger.socket.unwatch();
                callers.push(Caller {
                    call,
                    socket: stranger.socket,
                    shortage: self.spare.restore().err(),
                });
            }
            Ok(None) => {
                if self.strangers.len() == MAX_STRANGERS {
                    self.strangers.pop_front();
                }
                self.strangers.push_back(stranger);
            }
            Err(error) => {
                let from = stranger.socket.socket.peer_addr().ok();
                let from = from.and_then(|address| address.as_socket());
                let from = from.map_or("an unknown address".to_owned(), |it| it.to_string());
                log!(self.log, INFO, "dropped a connection from {from}: {error}");
            }
        }
    }
}
