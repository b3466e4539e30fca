//! What becomes of a connection that has said a good hello.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use mca_core::link::{Departure, PeerIndex, PeerTable, Sink, Standing};
use mca_core::log;
use rustix::net::{self, SendFlags};

use super::TcpLink;
use crate::acceptor::Caller;
use crate::channel::{Accepted, Channel};
use crate::failure::{Fault, hung_up};
use crate::handshake::Call;
use crate::inbox::Inbox;
use crate::sockets::explain;

/// How many removed peers are remembered. An older one counts as a stranger again.
const MAX_REMOVED: usize = 4096;

/// Peers by their unsalted ids, which outlast a failure and a renewal.
#[derive(Debug, Default)]
pub(super) struct Members {
    present: PeerTable<u64>,
    /// Oldest first.
    removed: VecDeque<u64>,
    has_shrunk: bool,
}

impl Members {
    pub(super) fn add(&mut self, peer: PeerIndex, id: u64) {
        self.present.insert(peer, id);
        if let Some(at) = self.removed.iter().rposition(|&it| it == id) {
            self.removed.remove(at);
        }
    }

    pub(super) fn remove(&mut self, peer: PeerIndex) {
        if self.removed.len() == MAX_REMOVED {
            self.removed.pop_front();
        }
        self.removed.extend(self.present.remove(peer));
        self.has_shrunk = true;
    }

    /// Whether a call is from a peer that has been removed. Kept, it would show the caller a peer that computes.
    fn disowns(&self, call: &Call) -> bool {
        call.salt != 0 && self.removed.contains(&(call.caller ^ call.salt))
    }
}

impl TcpLink {
    /// Not done by the removal itself, which a renewal may follow.
    pub(super) fn hang_up_on_the_removed(&mut self) {
        if std::mem::take(&mut self.members.has_shrunk) {
            (self.roster).dismiss_parked(|parked| self.members.disowns(&parked.call));
        }
    }

    /// Says whether more connections may be waiting, which the next poll will take.
    pub(super) fn admit(&mut self) -> bool {
        if self.may_free_parked {
            return true;
        }
        let (callers, has_more) = self.acceptor.admit(self.shared.now, &self.shared.me);
        callers.into_iter().for_each(|caller| self.receive(caller));
        self.acceptor.restore_spare();
        has_more
    }

    /// A connection that is not kept is closed, so that its caller learns of that.
    fn receive(&mut self, caller: Caller) {
        let Caller {
            call,
            socket,
            shortage,
        } = caller;
        let accepted = Accepted {
            call,
            socket,
            inbox: Inbox::default(),
        };
        match (self.roster.standing(call.caller), shortage) {
            (Standing::Departed(Departure::NoDescriptor), _) => refuse(&accepted),
            (Standing::Parked | Standing::Departed(_), _) => {}
            (Standing::Peer(peer), _) if self.channel(peer).is_some_and(|it| !it.takes_call()) => {}
            (Standing::Peer(peer), None) => self.attach(peer, accepted),
            (Standing::Peer(peer), Some(error)) => {
                refuse(&accepted);
                self.fail(peer, &Fault::Io(error));
            }
            (Standing::Stranger, _) if self.members.disowns(&call) => {}
            (Standing::Stranger, None) => self.park(accepted),
            (Standing::Stranger, Some(error)) => {
                refuse(&accepted);
                self.turn_away(call.caller, error);
            }
        }
    }

    fn park(&mut self, mut accepted: Accepted) {
        let id = accepted.call.caller;
        match accepted.socket.watch_hang_up() {
            Ok(ticket) => self.roster.park(id, ticket, accepted),
            Err(error) => self.turn_away(id, error),
        }
        (self.may_free_parked, self.polls_until_epoll) = (true, 0);
    }

    fn turn_away(&mut self, id: u64, error: io::Error) {
        let why = explain(&error);
        log!(self.shared.local.log, WARN, "refused a connection: {why}");
        self.roster.dismiss(id, Fault::Io(error).departure());
    }

    pub(super) fn attach(&mut self, index: PeerIndex, accepted: Accepted) {
        let (peer, shared) = (&mut self.peers[index], &mut self.shared);
        if let Some(channel) = &mut peer.channel {
            channel.accept(accepted.call, accepted.socket, shared);
        } else {
            let channel = Channel::new(index, peer.route, Some(accepted), shared);
            peer.channel = Some(Box::new(channel));
        }
        self.note(index);
        self.polls_until_epoll = 0;
    }

    /// Reads once from a parked connection whose caller has hung up, and closes it at its end.
    /// Says how many bytes came.
    pub(super) fn let_go(&mut self, ticket: u32, sink: &mut dyn Sink) -> usize {
        let Some((
            id,
            Accepted {
                call,
                socket,
                inbox,
            },
        )) = self.roster.parked(ticket)
        else {
            return 0;
        };
        self.may_free_parked = true;
        // A renewal that was given up had only probes to send.
        if call.salt != 0 {
            self.roster.dismiss(id, Departure::Closed);
            return 0;
        }
        let buffer = &mut self.shared.read_buffer;
        let came = inbox.read_early(socket.as_fd(), buffer, id, sink);
        match &came {
            Err(error) if hung_up(error) => self.roster.dismiss(id, Departure::Closed),
            Err(_) => self.roster.dismiss(id, Departure::Lost),
            Ok(_) => {}
        }
        came.unwrap_or(0)
    }
}

/// Tells a caller that this process has no descriptor for it. A new socket has room for that.
fn refuse(accepted: &Accepted) {
    let refusal = accepted.call.refusal();
    let _ = net::send(&accepted.socket, &refusal, SendFlags::NOSIGNAL);
}
