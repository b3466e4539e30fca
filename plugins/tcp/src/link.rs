//! The link: which channel to write or read, and when.

mod arrivals;
mod polling;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mca_core::link::{
    Abilities, Departure, Failures, Head, Identity, Link, LinkError, PeerIndex, PeerTable, Roster,
    Sink, Sleep, Span,
};
use mca_core::{Opening, log};

use self::arrivals::Members;
use crate::acceptor::Acceptor;
use crate::channel::{Accepted, Channel, MAX_BULK, Route, Shared};
use crate::failure::Fault;
use crate::poller::{Owner, Poller};
use crate::sockets::{Local, explain};
use crate::wire::{self, Kind, MAX_BODY};

const READ_BUFFER: usize = 256 * 1024;
/// A burst is written when it has grown to this.
const GATHER_LIMIT: usize = 60 * 1024;
/// A shorter body costs less to copy than to pass as a part of its own.
const COPY_LIMIT: usize = 2048;
/// How many sockets a poll reads without asking epoll.
const MAX_HOT: usize = 2;
/// How often deadlines are checked, while there are any.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
struct Peer {
    route: Route,
    channel: Option<Box<Channel>>,
    /// The burst in which it was last written to.
    burst: u64,
    /// Whether it is in [`TcpLink::gathered`], and in [`TcpLink::active`].
    gathered: bool,
    active: bool,
}

/// A peer that has sent lately.
#[derive(Debug, Clone, Copy)]
struct Hot {
    peer: PeerIndex,
    streak: u32,
    sent_since_tick: bool,
}

#[derive(Debug)]
pub(crate) struct TcpLink {
    shared: Shared,
    address: SocketAddr,
    acceptor: Acceptor,
    /// A peer that has failed is taken out at once.
    peers: PeerTable<Peer>,
    roster: Roster<Accepted>,
    members: Members,
    /// Whether parked connections may have ended. They are let go before more are accepted.
    may_free_parked: bool,
    failures: Failures,
    /// Counts flushes.
    burst: u64,
    /// Peers with frames held back until the next flush.
    gathered: Vec<PeerIndex>,
    /// Peers with a deadline to check or a buffer to free.
    active: Vec<PeerIndex>,
    /// Peers that will fail once they are read dry.
    broken: Vec<PeerIndex>,
    hot: Vec<Hot>,
    /// What epoll has reported, and no poll has had time for yet.
    ready: VecDeque<Owner>,
    pause: u32,
    polls_until_epoll: u32,
    next_check: Duration,
}

#[inline(always)]
fn channel(peers: &mut PeerTable<Peer>, peer: PeerIndex) -> Option<&mut Channel> {
    peers.get_mut(peer)?.channel.as_deref_mut()
}

impl Peer {
    /// Puts a peer whose channel has just been used on the lists where it now belongs.
    #[inline(always)]
    fn note(&mut self, index: PeerIndex, active: &mut Vec<PeerIndex>, broken: &mut Vec<PeerIndex>) {
        if !std::mem::replace(&mut self.active, true) {
            active.push(index);
        }
        if self.channel.as_deref().is_some_and(Channel::is_broken) && !broken.contains(&index) {
            broken.push(index);
        }
    }
}

impl TcpLink {
    pub(crate) fn open(opening: &Opening<'_>) -> Result<Self, LinkError> {
        let failed = |error| LinkError::new(format!("tcp cannot open: {}", explain(&error)));
        let (local, me) = (Local::new(opening)?, opening.identity);
        let (listeners, address) = local.listen()?;
        let poller = Poller::new().map_err(failed)?;
        let acceptor = Acceptor::new(listeners, address, &poller, &local);
        log!(
            local.log,
            INFO,
            "listens on {address} ({})",
            local.interface
        );
        Ok(Self {
            acceptor: acceptor.map_err(failed)?,
            shared: Shared {
                me,
                local,
                poller,
                read_buffer: Box::new_uninit_slice(READ_BUFFER),
                finished: Vec::new(),
                now: Duration::ZERO,
            },
            address,
            peers: PeerTable::default(),
            roster: Roster::default(),
            members: Members::default(),
            may_free_parked: false,
            failures: Failures::default(),
            burst: 1,
            gathered: Vec::new(),
            active: Vec::new(),
            broken: Vec::new(),
            hot: Vec::with_capacity(MAX_HOT),
            ready: VecDeque::with_capacity(64),
            pause: 0,
            polls_until_epoll: 0,
            next_check: Duration::ZERO,
        })
    }

    fn meet(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> Result<(), LinkError> {
        let damaged = || LinkError::new("the card's tcp address is damaged, or of a newer version");
        let address = wire::decode_address(address).ok_or_else(damaged)?;
        if address.is_ipv4() != self.address.is_ipv4() {
            let own = self.address.ip();
            let why =
                format!("tcp cannot reach {address} from {own}, an address of another family");
            return Err(LinkError::new(why));
        }
        self.members.add(peer, identity.id);
        let identity = identity.salted(salt);
        self.peers.insert(
            peer,
            Peer {
                route: Route {
                    identity,
                    address,
                    salt,
                },
                channel: None,
                burst: 0,
                gathered: false,
                active: false,
            },
        );
        match self.roster.add(identity.id, peer) {
            Some(Ok(parked)) => self.attach(peer, parked),
            Some(Err(departure)) => self.fail(peer, &departure.into()),
            None => {}
        }
        Ok(())
    }

    /// Queues a frame through `push`, which returns what it has left uncopied, and writes it now
    /// or at the next flush. Frames for a peer that is gone are dropped, once the sink knows that.
    #[inline]
    fn submit<'a>(
        &mut self,
        index: PeerIndex,
        bulk_len: Option<usize>,
        push: impl FnOnce(&mut Channel) -> &'a [u8],
    ) -> bool {
        let Some(peer) = self.peers.get_mut(index) else {
            return self.failures.is_empty();
        };
        let shared = &mut self.shared;
        let channel = peer
            .channel
            .get_or_insert_with(|| Box::new(Channel::new(index, peer.route, None, shared)));
        if channel.outbox.is_full()
            || bulk_len.is_some_and(|len| !channel.takes_bulk(len, self.burst))
        {
            peer.note(index, &mut self.active, &mut self.broken);
            return false;
        }
        let tail = push(channel);
        let due = peer.burst != self.burst || channel.outbox.queued() + tail.len() >= GATHER_LIMIT;
        if channel.is_blocked() {
            channel.outbox.push(tail);
        } else if due {
            peer.burst = self.burst;
            channel.write(tail, shared);
        } else {
            channel.outbox.push(tail);
            if !std::mem::replace(&mut peer.gathered, true) {
                self.gathered.push(index);
            }
            return true;
        }
        if channel.is_blocked() && bulk_len.is_none() {
            channel.hurry(shared);
        }
        peer.note(index, &mut self.active, &mut self.broken);
        true
    }

    fn note(&mut self, index: PeerIndex) {
        if let Some(peer) = self.peers.get_mut(index) {
            peer.note(index, &mut self.active, &mut self.broken);
        }
    }

    /// Closes a peer's sockets. The end of a poll tells the sink.
    #[cold]
    fn fail(&mut self, index: PeerIndex, fault: &Fault) {
        if let Some(peer) = self.take_out(index, fault.departure()) {
            let error = fault.describe(peer.route.address, &self.shared.local.interface);
            self.failures.push(index, error);
        }
    }

    fn take_out(&mut self, index: PeerIndex, why: Departure) -> Option<Peer> {
        let peer = self.peers.remove(index)?;
        self.roster.dismiss(peer.route.identity.id, why);
        self.hot.retain(|hot| hot.peer != index);
        self.broken.retain(|&other| other != index);
        self.active.retain(|&other| other != index);
        Some(peer)
    }

    fn channel(&self, peer: PeerIndex) -> Option<&Channel> {
        self.peers.get(peer)?.channel.as_deref()
    }
}

impl Link for TcpLink {
    fn address(&self) -> Vec<u8> {
        wire::encode_address(self.address)
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(MAX_BODY);
        abilities.bulk = true;
        abilities.max_bulk = MAX_BULK;
        abilities.reports_death = true;
        abilities
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        self.meet(peer, identity, address, 0)
    }

    fn renew_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> bool {
        self.meet(peer, identity, address, salt).is_ok()
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        self.take_out(peer, Departure::Closed);
        self.members.remove(peer);
        self.failures.forget(peer);
        self.shared.finished.retain(|&(other, _)| other != peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.submit(peer, None, |channel| {
            (channel.outbox).push_header(Kind::Frame, head, body.as_ptr(), body.len());
            if body.len() > COPY_LIMIT {
                return body;
            }
            channel.outbox.push(body);
            &[]
        })
    }

    #[allow(unsafe_code)]
    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        self.submit(peer, Some(body.len()), |channel| {
            // SAFETY: the caller lends `body` until its token is reported or the peer is removed,
            // which drops the outbox.
            unsafe { channel.outbox.push_bulk(head, body, token) };
            &[]
        })
    }

    #[inline]
    fn flush(&mut self) {
        self.burst += 1;
        while let Some(index) = self.gathered.pop() {
            let Some(peer) = self.peers.get_mut(index) else {
                continue;
            };
            peer.gathered = false;
            if let Some(channel) = &mut peer.channel {
                if !channel.is_blocked() && !channel.outbox.is_empty() {
                    channel.write(&[], &mut self.shared);
                }
                if channel.is_blocked() {
                    channel.hurry(&mut self.shared);
                }
                peer.note(index, &mut self.active, &mut self.broken);
            }
        }
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        self.channel(peer).is_some_and(|it| it.outbox.queued() > 0)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        self.channel(peer).is_none_or(Channel::is_settled)
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.flush();
        let moved = self.read_hot(sink);
        match self.polls_until_epoll.checked_sub(1) {
            Some(left) => self.polls_until_epoll = left,
            None => self.ask_epoll(moved, sink),
        }
        if self.has_news() {
            self.report(sink);
        }
    }

    fn tick(&mut self, now: Duration) {
        self.shared.now = now;
        self.hang_up_on_the_removed();
        (self.pause, self.polls_until_epoll) = (0, 0);
        for slot in (0..self.hot.len()).rev() {
            if !std::mem::take(&mut self.hot[slot].sent_since_tick) {
                self.unpoll(slot);
                self.hot.swap_remove(slot);
            }
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.shared.poller.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        self.hang_up_on_the_removed();
        self.flush();
        (0..self.hot.len()).for_each(|slot| self.unpoll(slot));
        (self.pause, self.polls_until_epoll) = (0, 0);
        if self.has_news() || self.may_free_parked {
            Sleep::No
        } else if self.acceptor.has_deadlines() || !self.active.is_empty() {
            Sleep::AtMost(CHECK_INTERVAL)
        } else {
            Sleep::UntilReadable
        }
    }
}
