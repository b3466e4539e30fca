//! Whether a channel has delivered, is overdue or has failed, and why.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use super::{Channel, Incoming, Shared};
use crate::failure::{Fault, hung_up};
use crate::sys;

impl Channel {
    /// Whether the peer's kernel has all that was sent.
    pub(crate) fn is_settled(&self) -> bool {
        let mut sockets = self.main.iter().chain(&self.retired);
        // A hello with no frame after it is no loss.
        let unused = self.outbox.written() == 0;
        self.outbox.queued() == 0
            && (unused
                || !self.is_broken() && sockets.all(|it| sys::unacknowledged(it.as_fd()) == 0))
    }

    /// Applies the deadlines, and frees an idle peer's buffers. Says whether to check again.
    pub(crate) fn check(&mut self, shared: &Shared) -> bool {
        let settings = &shared.local.settings;
        let opening = self.outbox.socket_untouched() || matches!(self.incoming, Incoming::Moved(_));
        let used = std::mem::take(&mut self.used);
        if opening && self.theirs.is_none() {
            let waited = shared
                .now
                .saturating_sub(*self.waiting_since.get_or_insert(shared.now));
            if let Some(limit) = settings.connect_timeout.filter(|limit| waited > *limit) {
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

    /// Why the peer fails: a refusal, else `error`, else what broke the channel.
    pub(crate) fn fault(&mut self, error: Option<io::Error>) -> Fault {
        // The peer may have refused one socket just before it closed the other.
        let _ = self.hear_reply();
        match error.or(self.broken.take()).filter(|error| !hung_up(error)) {
            _ if self.was_refused => Fault::Refused,
            Some(error) if self.was_reset_at_once(&error) => Fault::NotListening(error),
            Some(error) => Fault::Io(error),
            None if self.is_established() => Fault::Closed,
            None => Fault::Unanswered,
        }
    }

    /// A firewall's ICMP message reads as a refusal too, even on a connection that was made.
    fn was_reset_at_once(&self, error: &io::Error) -> bool {
        error.kind() == ErrorKind::ConnectionRefused
            && self.outbox.socket_untouched()
            && !(self.main.as_ref()).is_some_and(|main| sys::has_heard_nothing(main.as_fd()))
    }
}
