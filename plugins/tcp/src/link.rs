//! The link: which channel to write or read, and when.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mca_core::link::{Abilities, Head, Identity, Link, LinkError, PeerIndex, Sink, Sleep, Span};
use mca_core::{Opening, log};

use crate::acceptor::Acceptor;
use crate::channel::{Channel, Shared};
use crate::poller::{Owner, Poller, Watched};
use crate::sockets::{Local, explain};
use crate::wire::{self, Header, MAX_BODY};

const READ_BUFFER: usize = 256 * 1024;
/// A burst is written when it has grown to this.
const GATHER_LIMIT: usize = 60 * 1024;
/// A shorter body costs less to copy than to pass as a part of its own.
const COPY_LIMIT: usize = 2048;
/// How many sockets a poll reads without asking epoll.
const MAX_HOT: usize = 2;
/// After this many reads in a row a hot socket leaves epoll, whose wake-up slows each arrival.
const STREAK: u32 = 16;
/// The most polls that pass between two calls of epoll, with and without hot sockets.
const BUSY_PAUSE: u32 = 16;
const IDLE_PAUSE: u32 = 128;
/// How often deadlines are checked, while there are any.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
struct Peer {
    identity: Identity,
    address: SocketAddr,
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
    /// `None` for a peer of another link, or one that has failed or been removed.
    peers: Vec<Option<Peer>>,
    by_id: HashMap<u64, PeerIndex>,
    /// Connections that showed the secret before their sender became a peer.
    parked: HashMap<u64, Watched>,
    /// Counts flushes.
    burst: u64,
    /// Peers with frames held back until the next flush.
    gathered: Vec<PeerIndex>,
    /// Peers with a deadline to check or a buffer to free.
    active: Vec<PeerIndex>,
    /// Peers that will fail once they are read dry.
    broken: Vec<PeerIndex>,
    hot: Vec<Hot>,
    ready: Vec<Owner>,
    pause: u32,
    polls_until_epoll: u32,
    now: Duration,
    next_check: Duration,
}

fn channel(peers: &mut [Option<Peer>], peer: PeerIndex) -> Option<&mut Channel> {
    peers
        .get_mut(peer as usize)?
        .as_mut()?
        .channel
        .as_deref_mut()
}

impl TcpLink {
    pub(crate) fn open(opening: &Opening<'_>) -> Result<Self, LinkError> {
        let failed = |error| LinkError::new(format!("tcp cannot use epoll: {}", explain(&error)));
        let (local, me) = (Local::new(opening)?, opening.identity);
        let (listeners, address) = local.listen()?;
        let poller = Poller::new().map_err(failed)?;
        let acceptor = Acceptor::new(listeners, &poller, me, &local);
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
            },
            address,
            peers: Vec::new(),
            by_id: HashMap::new(),
            parked: HashMap::new(),
            burst: 1,
            gathered: Vec::new(),
            active: Vec::new(),
            broken: Vec::new(),
            hot: Vec::with_capacity(MAX_HOT),
            ready: Vec::with_capacity(64),
            pause: 0,
            polls_until_epoll: 0,
            now: Duration::ZERO,
            next_check: Duration::ZERO,
        })
    }

    /// Queues a frame through `push`, which returns what it has left uncopied, and writes it now
    /// or at the next flush. Frames for a peer that is gone are dropped.
    #[inline]
    fn submit<'a>(
        &mut self,
        index: PeerIndex,
        push: impl FnOnce(&mut Channel) -> &'a [u8],
    ) -> bool {
        let Some(Some(peer)) = self.peers.get_mut(index as usize) else {
            return true;
        };
        let shared = &mut self.shared;
        let channel = peer.channel.get_or_insert_with(|| {
            Box::new(Channel::new(
                index,
                peer.identity,
                peer.address,
                None,
                shared,
            ))
        });
        if channel.outbox.is_full() {
            return false;
        }
        let tail = push(channel);
        let due = peer.burst != self.burst || channel.outbox.queued() + tail.len() >= GATHER_LIMIT;
        if channel.is_blocked() {
            channel.outbox.push(tail);
        } else if due {
            peer.burst = self.burst;
            channel.write(tail, shared);
            self.note(index);
        } else {
            channel.outbox.push(tail);
            if !std::mem::replace(&mut peer.gathered, true) {
                self.gathered.push(index);
            }
        }
        true
    }

    /// Puts a peer whose channel has just been used on the lists where it now belongs.
    #[inline]
    fn note(&mut self, index: PeerIndex) {
        let Some(Some(peer)) = self.peers.get_mut(index as usize) else {
            return;
        };
        if !std::mem::replace(&mut peer.active, true) {
            self.active.push(index);
        }
        let broken = peer.channel.as_deref().is_some_and(Channel::is_broken);
        if broken && !self.broken.contains(&index) {
            self.broken.push(index);
        }
    }

    fn admit(&mut self) {
        for (sender, socket) in self.acceptor.admit() {
            match self.by_id.get(&sender) {
                Some(&peer) => self.attach(peer, socket),
                None => drop(self.parked.insert(sender, socket)),
            }
        }
    }

    /// The socket of a peer that is gone is closed, so that it learns of that.
    fn attach(&mut self, index: PeerIndex, socket: Watched) {
        let Some(Some(peer)) = self.peers.get_mut(index as usize) else {
            return;
        };
        let shared = &mut self.shared;
        if let Some(channel) = &mut peer.channel {
            channel.accept(socket, shared);
        } else {
            let channel = Channel::new(index, peer.identity, peer.address, Some(socket), shared);
            peer.channel = Some(Box::new(channel));
        }
        self.note(index);
        self.polls_until_epoll = 0;
    }

    #[inline]
    fn read_hot(&mut self, sink: &mut dyn Sink) {
        // Backwards, since a failure takes its peer off the list.
        for slot in (0..self.hot.len()).rev() {
            let hot = &mut self.hot[slot];
            let peer = hot.peer;
            let Some(channel) = channel(&mut self.peers, peer) else {
                continue;
            };
            match channel.read(&mut self.shared, sink) {
                Ok(false) => {}
                Ok(true) => {
                    hot.sent_since_tick = true;
                    hot.streak = hot.streak.saturating_add(1);
                    if hot.streak == STREAK {
                        channel.set_polled(true);
                    }
                    self.note(peer);
                }
                Err(error) => self.fail(peer, Some(error), sink),
            }
        }
    }

    /// Says whether bytes came.
    fn serve(&mut self, peer: PeerIndex, sink: &mut dyn Sink) -> bool {
        let Some(channel) = channel(&mut self.peers, peer) else {
            return false;
        };
        let came = match channel.serve(&mut self.shared, sink) {
            Ok(came) => came,
            Err(error) => {
                self.fail(peer, Some(error), sink);
                return false;
            }
        };
        let has_room = self.hot.len() < MAX_HOT && self.hot.iter().all(|hot| hot.peer != peer);
        if came && has_room && channel.is_established() {
            self.hot.push(Hot {
                peer,
                streak: 0,
                sent_since_tick: true,
            });
        }
        self.note(peer);
        came
    }

    fn ask_epoll(&mut self, sink: &mut dyn Sink) {
        self.ready.clear();
        let count = self.shared.poller.ready(|owner| self.ready.push(owner));
        let longest = if self.hot.is_empty() {
            IDLE_PAUSE
        } else {
            BUSY_PAUSE
        };
        self.pause = if count > 0 {
            0
        } else {
            (self.pause * 2 + 1).min(longest)
        };
        self.polls_until_epoll = self.pause;
        if self.ready.contains(&Owner::Acceptor) {
            self.admit();
        }
        for slot in 0..count {
            if let Owner::Peer(peer) = self.ready[slot] {
                self.serve(peer, sink);
            }
        }
        if self.now >= self.next_check {
            self.next_check = self.now + CHECK_INTERVAL;
            self.check_deadlines(sink);
        }
    }

    fn check_deadlines(&mut self, sink: &mut dyn Sink) {
        if self.acceptor.has_deadlines() {
            self.admit();
        }
        for slot in (0..self.active.len()).rev() {
            let index = self.active[slot];
            // It may only seem late because this process has not polled.
            if channel(&mut self.peers, index).is_some_and(|it| !it.is_established()) {
                self.serve(index, sink);
            }
            if channel(&mut self.peers, index).is_some_and(|it| it.check(&self.shared)) {
                self.note(index);
            } else if let Some(peer) = &mut self.peers[self.active.swap_remove(slot) as usize] {
                peer.active = false;
            }
        }
    }

    /// Fails the broken peers from which nothing more can be read.
    #[cold]
    fn drain_broken(&mut self, sink: &mut dyn Sink) {
        // A peer may have written to a socket of its own before it died.
        self.admit();
        for peer in std::mem::take(&mut self.broken) {
            let came = self.serve(peer, sink);
            if !came && channel(&mut self.peers, peer).is_some_and(|it| it.is_broken()) {
                self.fail(peer, None, sink);
            }
        }
    }

    #[cold]
    fn fail(&mut self, peer: PeerIndex, error: Option<io::Error>, sink: &mut dyn Sink) {
        self.report_finished(sink);
        if let Some(channel) = channel(&mut self.peers, peer) {
            let failure = channel.failure(error, &self.shared.local);
            self.remove_peer(peer);
            sink.failed(peer, failure);
        }
    }

    #[inline]
    fn report_finished(&mut self, sink: &mut dyn Sink) {
        for (_, token) in self.shared.finished.drain(..) {
            sink.done(token, 0);
        }
    }

    /// Hands a hot socket back to epoll.
    fn unpoll(&mut self, slot: usize) {
        let Hot { peer, streak, .. } = self.hot[slot];
        self.hot[slot].streak = 0;
        if let Some(channel) = channel(&mut self.peers, peer).filter(|_| streak >= STREAK) {
            channel.set_polled(false);
            self.note(peer);
        }
    }

    fn channel(&self, peer: PeerIndex) -> Option<&Channel> {
        self.peers.get(peer as usize)?.as_ref()?.channel.as_deref()
    }
}

impl Link for TcpLink {
    fn address(&self) -> Vec<u8> {
        wire::encode_address(self.address)
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::frames(MAX_BODY);
        abilities.bulk = true;
        abilities
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        let damaged = || LinkError::new("the card's tcp address is damaged, or of a newer version");
        let address = wire::decode_address(address).ok_or_else(damaged)?;
        if address.is_ipv4() != self.address.is_ipv4() {
            let own = self.address.ip();
            let why =
                format!("tcp cannot reach {address} from {own}, an address of another family");
            return Err(LinkError::new(why));
        }
        let slot = peer as usize;
        self.peers
            .resize_with(self.peers.len().max(slot + 1), || None);
        self.peers[slot] = Some(Peer {
            identity,
            address,
            channel: None,
            burst: 0,
            gathered: false,
            active: false,
        });
        self.by_id.insert(identity.id, peer);
        if let Some(socket) = self.parked.remove(&identity.id) {
            self.attach(peer, socket);
        }
        Ok(())
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        if let Some(slot) = self.peers.get_mut(peer as usize) {
            *slot = None;
        }
        self.hot.retain(|hot| hot.peer != peer);
        self.broken.retain(|&other| other != peer);
        self.shared.finished.retain(|&(other, _)| other != peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.submit(peer, |channel| {
            let (len, bulk) = (body.len(), false);
            channel.outbox.push(&Header { head, len, bulk }.encode());
            if len > COPY_LIMIT {
                return body;
            }
            channel.outbox.push(body);
            &[]
        })
    }

    #[allow(unsafe_code)]
    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        self.submit(peer, |channel| {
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
            let Some(peer) = &mut self.peers[index as usize] else {
                continue;
            };
            peer.gathered = false;
            if let Some(channel) = &mut peer.channel
                && !channel.is_blocked()
                && !channel.outbox.is_empty()
            {
                channel.write(&[], &mut self.shared);
                self.note(index);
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
        self.read_hot(sink);
        match self.polls_until_epoll.checked_sub(1) {
            Some(left) => self.polls_until_epoll = left,
            None => self.ask_epoll(sink),
        }
        if !self.broken.is_empty() {
            self.drain_broken(sink);
        }
        if !self.shared.finished.is_empty() {
            self.report_finished(sink);
        }
    }

    fn tick(&mut self, now: Duration) {
        self.now = now;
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
        self.flush();
        (0..self.hot.len()).for_each(|slot| self.unpoll(slot));
        (self.pause, self.polls_until_epoll) = (0, 0);
        if !self.broken.is_empty() || !self.shared.finished.is_empty() {
            Sleep::No
        } else if self.acceptor.has_deadlines() || !self.active.is_empty() {
            Sleep::AtMost(CHECK_INTERVAL)
        } else {
            Sleep::UntilReadable
        }
    }
}
