//! The connects that are under way: which address each tries, when it tries again and when it gives up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use mca_msg::{Peer, TransferError};
use rustix::io::Errno;

use super::connection::{BATCH, Connection, Source, Turn, socket_for};
use super::session::{Fault, Session, Trust};
use super::token::Token;

/// How long a silent address keeps the others waiting.
const LONGEST_TURN: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// An overflowing queue can reset a connection before any listener has seen it.
const BLIND_RETRIES: u32 = 2;

type Outcome = Result<Peer, TransferError>;

pub(super) struct Dialer {
    dials: BTreeMap<u64, Dial>,
    /// Each dial's `due` and key.
    timers: BTreeSet<(Duration, u64)>,
    finished: Vec<(u64, Outcome)>,
    last_key: u64,
    timeout: Duration,
}

struct Dial {
    key: u64,
    token: Token,
    timeout: Duration,
    /// Set by the first poll.
    deadline: Option<Duration>,
    due: Duration,
    /// The addresses that may still work, the current one first. Never empty.
    to: VecDeque<SocketAddr>,
    connection: Option<Connection>,
    retries: u32,
    /// What came of each address last.
    faults: BTreeMap<SocketAddr, String>,
    is_token_wrong: bool,
}

impl Dialer {
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self {
            dials: BTreeMap::new(),
            timers: BTreeSet::new(),
            finished: Vec::new(),
            last_key: 0,
            timeout: timeout.unwrap_or(Duration::MAX),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.dials.is_empty() && self.finished.is_empty()
    }

    fn new_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    pub(super) fn start(&mut self, to: Vec<SocketAddr>, token: Token) -> u64 {
        if to.is_empty() {
            return self.fail("there is no address to connect to");
        }
        let key = self.new_key();
        let dial = Dial {
            key,
            token,
            timeout: self.timeout,
            deadline: None,
            due: Duration::ZERO,
            to: to.into(),
            connection: None,
            retries: 0,
            faults: BTreeMap::new(),
            is_token_wrong: false,
        };
        self.timers.insert((dial.due, key));
        self.dials.insert(key, dial);
        key
    }

    /// A connect that has failed before it began.
    pub(super) fn fail(&mut self, why: &str) -> u64 {
        let key = self.new_key();
        self.finished.push((key, Err(TransferError::connect(why))));
        key
    }

    pub(super) fn cancel(&mut self, key: u64) {
        self.finished.retain(|&(other, _)| other != key);
        if let Some(dial) = self.dials.remove(&key) {
            self.timers.remove(&(dial.due, key));
        }
    }

    pub(super) fn advance(&mut self, key: u64, turn: &mut Turn<'_>) {
        self.update(key, |dial| dial.advance(turn));
    }

    /// Serves the timers. False if none was due.
    pub(super) fn tick(&mut self, turn: &mut Turn<'_>) -> bool {
        let due = self.timers.range(..=(turn.now, u64::MAX)).take(BATCH);
        let keys: Vec<_> = due.map(|&(_, key)| key).collect();
        for &key in &keys {
            self.update(key, |dial| dial.wake(turn));
        }
        !keys.is_empty()
    }

    /// Hands over the outcomes. False if there was none.
    pub(super) fn report(&mut self, done: &mut Vec<(u64, Outcome)>) -> bool {
        let has_any = !self.finished.is_empty();
        done.append(&mut self.finished);
        has_any
    }

    pub(super) fn due(&self) -> Option<Duration> {
        match self.finished[..] {
            [] => self.timers.first().map(|&(due, _)| due),
            _ => Some(Duration::ZERO),
        }
    }

    fn update(&mut self, key: u64, step: impl FnOnce(&mut Dial) -> Option<Outcome>) {
        let Some(dial) = self.dials.get_mut(&key) else {
            return;
        };
        self.timers.remove(&(dial.due, key));
        if let Some(outcome) = step(dial) {
            self.finished.push((key, outcome));
            self.dials.remove(&key);
        } else {
            self.timers.insert((dial.due, key));
        }
    }
}

impl Dial {
    fn wake(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        let now = turn.now;
        let deadline = *self
            .deadline
            .get_or_insert(now.saturating_add(self.timeout));
        if let Some(connection) = &self.connection {
            // One that has answered keeps its turn.
            if connection.trust() > Trust::Nothing && now < deadline {
                self.due = deadline;
                return None;
            }
            self.connection = None;
            let why = format!(
                "no answer in {:?} (transport_connect_timeout); check that an mca endpoint \
                 listens there and makes progress, and that no firewall drops the port",
                self.timeout
            );
            self.faults.insert(self.to[0], why);
            self.to.rotate_left(1);
        }
        if now >= deadline {
            return Some(self.failure());
        }
        self.due = match self.to.len() {
            1 => deadline,
            count => deadline.min(now + LONGEST_TURN.min(self.timeout / count as u32)),
        };
        match self.open(turn) {
            Ok(connection) => {
                self.connection = Some(connection);
                self.advance(turn)
            }
            Err(fault) => self.fail(&fault, now),
        }
    }

    fn open(&self, turn: &Turn<'_>) -> Result<Connection, Fault> {
        let socket = socket_for(self.to[0])?;
        match rustix::net::connect(&socket, &self.to[0]) {
            Err(Errno::INPROGRESS | Errno::INTR) => {}
            other => other?,
        }
        let session = Session::new(&self.token, true)?;
        Connection::new(socket, Source::Dial(self.key), session, turn.epoll)
    }

    fn advance(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        match self.connection.as_mut()?.advance(turn) {
            Ok(peer) => peer.map(Ok),
            Err(fault) => self.fail(&fault, turn.now),
        }
    }

    /// Ends this try, and says when the next is, if there is one.
    fn fail(&mut self, fault: &Fault, now: Duration) -> Option<Outcome> {
        let connection = self.connection.take();
        let is_listener = connection.is_some_and(|it| it.trust() > Trust::Nothing);
        let why = match fault {
            Fault::HungUp if is_listener => {
                "the listener hung up on every try within transport_connect_timeout; it may be \
                 flooded, and transport_base_verbose=info there shows by whom"
                    .to_owned()
            }
            Fault::WrongToken if let Some(file) = self.token.file() => {
                format!(
                    "{fault}, as {}, with `scp -p`. By default it is ~/.config/mca/token there",
                    file.display()
                )
            }
            _ => fault.to_string(),
        };
        self.is_token_wrong |= matches!(fault, Fault::WrongToken);
        self.faults.insert(self.to[0], why);
        self.due = now;
        match fault {
            Fault::HungUp if is_listener || self.retries < BLIND_RETRIES => {
                self.due += FIRST_PAUSE * (1 << self.retries.min(6));
                self.retries += 1;
            }
            Fault::Refused(_) => {
                self.faults.retain(|address, _| *address == self.to[0]);
                return Some(self.failure());
            }
            _ if self.to.len() == 1 => return Some(self.failure()),
            _ => {
                self.to.pop_front();
                self.retries = 0;
            }
        }
        None
    }

    fn failure(&self) -> Outcome {
        let line = |(address, why)| format!("cannot connect to {address}: {why}");
        let text = Vec::from_iter(self.faults.iter().map(line)).join("\n");
        Err(match self.is_token_wrong {
            true => TransferError::wrong_token(&text),
            false => TransferError::connect(&text),
        })
    }
}
