//! Listen and connect: two endpoints prove a shared token and swap cards. Nothing here blocks.

mod acceptor;
mod connection;
mod dialer;
mod session;
#[cfg(test)]
mod tests;
mod token;

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mca_core::job::Card;
use mca_core::link::LinkError;
use mca_core::param::Params;
use mca_core::{Log, Stopwatch};
use mca_msg::{Peer, TransferError};
use rustix::event::{Timespec, epoll};

use self::acceptor::Acceptor;
use self::connection::{BATCH, Source, Turn, explain};
use self::dialer::Dialer;
use self::session::Local;
pub use self::token::Token;
use crate::Error;

/// An endpoint's listeners, and the handshakes that are under way.
///
/// A listener admits a connector only once that has admitted it. So if a handshake fails with one
/// end's peer added, that end is the connector, which hears of the failure.
pub(crate) struct Handshakes {
    key_file: Option<PathBuf>,
    epoll: Option<OwnedFd>,
    acceptor: Acceptor,
    dialer: Dialer,
    /// The time of the last poll.
    now: Duration,
    /// Whether the last poll may have left events.
    is_behind: bool,
}

impl Handshakes {
    pub(crate) fn new(params: &Params) -> Result<Self, Error> {
        let timeout: Duration = params.get("transport_connect_timeout")?;
        let timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
        Ok(Self {
            key_file: match &*params.get::<String>("transport_token_file")? {
                "" => params.user_folder().map(|folder| folder.join("token")),
                path => Some(path.into()),
            },
            epoll: None,
            acceptor: Acceptor::new(timeout, Log::framework(params, "transport")),
            dialer: Dialer::new(timeout),
            now: Duration::ZERO,
            is_behind: false,
        })
    }

    /// Listens on the first of `at` that this host has. With no token it uses the key file, and
    /// makes that if need be.
    pub(crate) fn listen(
        &mut self,
        at: &[SocketAddr],
        token: Option<&Token>,
    ) -> Result<SocketAddr, Error> {
        let token = match token {
            Some(token) => token.clone(),
            None => Token::from_file_or_new(self.key_file()?)?,
        };
        self.acceptor.listen(made(&mut self.epoll)?, at, token)
    }

    pub(crate) fn unlisten(&mut self, address: SocketAddr) -> bool {
        (self.epoll.as_ref()).is_some_and(|epoll| self.acceptor.unlisten(epoll.as_fd(), address))
    }

    /// Tries each address in turn. The outcome comes from [`Self::poll`], under the key that this gives.
    pub(crate) fn connect(&mut self, to: Vec<SocketAddr>, token: Option<&Token>) -> u64 {
        let token = match token {
            Some(token) => Ok(token.clone()),
            None => self.key_file().and_then(Token::from_file),
        };
        match made(&mut self.epoll).and(token) {
            Ok(token) => self.dialer.start(to, token),
            Err(error) => self.dialer.fail(&error.to_string()),
        }
    }

    /// Ends a connect, which then has no outcome.
    pub(crate) fn cancel(&mut self, key: u64) {
        self.dialer.cancel(key);
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.acceptor.is_listening()
    }

    /// Whether there is no listener and no handshake.
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_listening() && self.dialer.is_idle()
    }

    /// Does a bounded amount of work, and says whether there was any. `now` is running time.
    ///
    /// `admit` adds a peer. It may be given a card again, and must then give the same number.
    pub(crate) fn poll(
        &mut self,
        now: Duration,
        card: &Card,
        admit: &mut dyn FnMut(&Card) -> Result<Peer, Error>,
        done: &mut Vec<(u64, Result<Peer, TransferError>)>,
    ) -> bool {
        self.now = now;
        let mut has_worked = false;
        if let Some(epoll) = &self.epoll {
            let mut turn = Turn {
                now,
                epoll: epoll.as_fd(),
                local: Local { card, admit },
            };
            let mut events = [MaybeUninit::<epoll::Event>::uninit(); BATCH];
            let ready = epoll::wait(epoll, &mut events, Some(&Timespec::default()));
            let ready = ready.map_or(&[][..], |(ready, _)| ready);
            for event in ready {
                match Source::of(event) {
                    Source::Listener(index) => self.acceptor.accept(index, &mut turn),
                    Source::Caller(key) => self.acceptor.advance(key, &mut turn),
                    Source::Dial(key) => self.dialer.advance(key, &mut turn),
                }
            }
            self.is_behind = ready.len() == BATCH;
            has_worked =
                !ready.is_empty() | self.acceptor.tick(&turn) | self.dialer.tick(&mut turn);
        }
        self.dialer.report(done) || has_worked
    }

    /// Readable when there is something to poll for. It never changes once it is there.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.epoll.as_ref().map(AsFd::as_fd)
    }

    /// How long after the last poll the next is due, if the descriptor stays quiet.
    pub(crate) fn sleep_limit(&self) -> Duration {
        if self.is_behind {
            return Duration::ZERO;
        }
        let due = [self.acceptor.due(), self.dialer.due()];
        due.into_iter()
            .flatten()
            .min()
            .map_or(Duration::MAX, |due| {
                due.saturating_sub(self.now).min(Stopwatch::LONGEST_PAUSE)
            })
    }

    fn key_file(&self) -> Result<&Path, Error> {
        self.key_file.as_deref().ok_or_else(|| {
            Error::Usage(
                "there is no folder for the key file, since the parameter sources have neither \
                 XDG_CONFIG_HOME nor HOME; set transport_token_file, or give a token"
                    .into(),
            )
        })
    }
}

fn made(slot: &mut Option<OwnedFd>) -> Result<BorrowedFd<'_>, Error> {
    let epoll = slot
        .take()
        .map_or_else(|| epoll::create(epoll::CreateFlags::CLOEXEC), Ok)
        .map_err(|error| LinkError::new(format!("cannot watch sockets: {}", explain(error))))?;
    Ok(OwnedFd::as_fd(slot.insert(epoll)))
}
