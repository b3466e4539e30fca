//! The listeners, and what their callers may cost.
//!
//! A caller is a stranger until it has proved the token. When there are too many, the oldest of
//! those that have shown least makes room. An honest connector that is turned out calls again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use mca_core::link::LinkError;
use mca_core::{Log, log};
use mca_sys::CloseOnFork;
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, sockopt};

use super::connection::{BATCH, Connection, SOCKET_FLAGS, Source, Turn, explain, socket_for};
use super::session::{Session, Trust};
use super::token::Token;
use crate::Error;

pub(super) const STRANGER_LIMIT: usize = 128;
/// How long a caller that has sent a good key is safe from being turned out. New ones wait in the
/// kernel's queue meanwhile, so a burst of honest callers does not push itself out.
const GRACE: Duration = Duration::from_millis(500);
/// How long accepting pauses for lack of room, unless a caller makes some.
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_CALL: Duration = Duration::from_secs(60);

struct Listener {
    socket: CloseOnFork<OwnedFd>,
    address: SocketAddr,
    token: Token,
}

struct Caller {
    connection: Connection,
    from: Option<SocketAddr>,
    since: Duration,
}

pub(super) struct Acceptor {
    listeners: Vec<Listener>,
    /// The oldest first.
    callers: BTreeMap<u64, Caller>,
    /// The first to be turned out first.
    strangers: BTreeSet<(Trust, u64)>,
    next_key: u64,
    timeout: Duration,
    paused_until: Option<Duration>,
    log: Log,
    has_warned: bool,
}

impl Acceptor {
    pub(super) fn new(timeout: Option<Duration>, log: Log) -> Self {
        Self {
            listeners: Vec::new(),
            callers: BTreeMap::new(),
            strangers: BTreeSet::new(),
            next_key: 0,
            timeout: timeout.unwrap_or(LONGEST_CALL),
            paused_until: None,
            log,
            has_warned: false,
        }
    }

    pub(super) fn is_listening(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub(super) fn listen(
        &mut self,
        epoll: BorrowedFd<'_>,
        at: &[SocketAddr],
        token: Token,
    ) -> Result<SocketAddr, Error> {
        let source = Source::Listener(self.listeners.len());
        let open = |address| {
            let socket = socket_for(address)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            net::bind(&socket, &address)?;
            // The kernel lowers this to its own limit.
            net::listen(&socket, i32::MAX)?;
            epoll::add(epoll, &socket, source.data(), EventFlags::IN)?;
            Ok((net::getsockname(&socket)?.try_into()?, socket))
        };
        let mut failure = Error::Usage("there is no address to listen on".into());
        for &address in at {
            let error: Errno = match open(address) {
                Ok((address, socket)) => {
                    self.listeners.push(Listener {
                        socket,
                        address,
                        token,
                    });
                    return Ok(address);
                }
                Err(error) => error,
            };
            let text = format!("cannot listen on {address}: {}", explain(error));
            failure = LinkError::new(text).into();
            // Connectors go in the same order, and would reach whoever holds this one.
            if error == Errno::ADDRINUSE {
                break;
            }
        }
        Err(failure)
    }

    pub(super) fn unlisten(&mut self, epoll: BorrowedFd<'_>, address: SocketAddr) -> bool {
        let Some(index) = self.listeners.iter().position(|it| it.address == address) else {
            return false;
        };
        let _ = epoll::delete(epoll, &self.listeners.remove(index).socket);
        // The others have new numbers.
        self.paused_until = None;
        self.watch(EventFlags::IN, epoll);
        if self.listeners.is_empty() {
            self.callers.clear();
            self.strangers.clear();
        }
        true
    }

    pub(super) fn accept(&mut self, index: usize, turn: &mut Turn<'_>) {
        for round in 0..BATCH {
            let is_full = self.strangers.len() >= STRANGER_LIMIT;
            if is_full && self.dispensable(turn.now).is_none() {
                return self.pause(turn);
            }
            match net::acceptfrom_with(&self.listeners[index].socket, SOCKET_FLAGS) {
                Ok((socket, from)) => {
                    if is_full {
                        self.make_room(turn);
                    }
                    let from = from.and_then(|from| from.try_into().ok());
                    self.greet(CloseOnFork::new(socket), from, index, turn);
                }
                Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return,
                // A lack of descriptors is reported even when nobody waits.
                Err(_) if round > 0 => return,
                Err(Errno::MFILE | Errno::NFILE) if self.make_room(turn) => {}
                Err(error) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        log!(self.log, WARN, "connectors must wait: {}", explain(error));
                    }
                    return self.pause(turn);
                }
            }
        }
    }

    fn greet(
        &mut self,
        socket: CloseOnFork<OwnedFd>,
        from: Option<SocketAddr>,
        listener: usize,
        turn: &mut Turn<'_>,
    ) {
        let key = self.next_key;
        self.next_key += 1;
        let connection = Session::new(&self.listeners[listener].token, false)
            .and_then(|session| Connection::new(socket, Source::Caller(key), session, turn.epoll));
        match connection {
            Ok(connection) => {
                let caller = Caller {
                    connection,
                    from,
                    since: turn.now,
                };
                self.callers.insert(key, caller);
                self.advance(key, turn);
            }
            Err(fault) => log!(self.log, INFO, "cannot answer a connector: {fault}"),
        }
    }

    pub(super) fn advance(&mut self, key: u64, turn: &mut Turn<'_>) {
        let Some(Caller {
            connection, from, ..
        }) = self.callers.get_mut(&key)
        else {
            return;
        };
        self.strangers.remove(&(connection.trust(), key));
        match connection.advance(turn) {
            Ok(None) if connection.trust() == Trust::Proven => {}
            Ok(None) => drop(self.strangers.insert((connection.trust(), key))),
            ended => {
                if let (Err(fault), Some(from)) = (ended, from) {
                    log!(self.log, INFO, "{from} did not become a peer: {fault}");
                }
                self.remove(key, turn);
            }
        }
    }

    /// Ends the calls that have lasted too long, and a pause. False if nothing was due.
    pub(super) fn tick(&mut self, turn: &Turn<'_>) -> bool {
        let is_due = self.due().is_some_and(|due| due <= turn.now);
        for _ in 0..BATCH {
            match self.first_deadline() {
                Some((deadline, key)) if deadline <= turn.now => self.remove(key, turn),
                _ => break,
            }
        }
        if is_due {
            self.resume(turn);
        }
        is_due
    }

    pub(super) fn due(&self) -> Option<Duration> {
        let deadline = self.first_deadline().map(|(deadline, _)| deadline);
        deadline.into_iter().chain(self.paused_until).min()
    }

    fn first_deadline(&self) -> Option<(Duration, u64)> {
        let (&key, caller) = self.callers.first_key_value()?;
        Some((caller.since.saturating_add(self.timeout), key))
    }

    fn dispensable(&self, now: Duration) -> Option<u64> {
        let &(trust, key) = self.strangers.first()?;
        (trust < Trust::Keyed || self.callers.get(&key)?.since + GRACE <= now).then_some(key)
    }

    fn make_room(&mut self, turn: &Turn<'_>) -> bool {
        let key = self.dispensable(turn.now);
        key.map(|key| self.remove(key, turn)).is_some()
    }

    fn remove(&mut self, key: u64, turn: &Turn<'_>) {
        if let Some(caller) = self.callers.remove(&key) {
            self.strangers.remove(&(caller.connection.trust(), key));
            self.resume(turn);
        }
    }

    /// A listener stays readable while callers wait, so it must not be watched meanwhile.
    fn pause(&mut self, turn: &Turn<'_>) {
        self.paused_until = Some(turn.now + PAUSE);
        self.watch(EventFlags::empty(), turn.epoll);
    }

    fn resume(&mut self, turn: &Turn<'_>) {
        if self.paused_until.take().is_some() {
            self.watch(EventFlags::IN, turn.epoll);
        }
    }

    fn watch(&self, interest: EventFlags, epoll: BorrowedFd<'_>) {
        for (index, Listener { socket, .. }) in self.listeners.iter().enumerate() {
            // Changing an entry that exists needs no memory, so it does not fail.
            let _ = epoll::modify(epoll, socket, Source::Listener(index).data(), interest);
        }
    }

    #[cfg(test)]
    pub(super) fn callers(&self) -> usize {
        self.callers.len()
    }
}
