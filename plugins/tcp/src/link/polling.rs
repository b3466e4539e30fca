//! Which sockets a poll reads, and what it reports.

use std::io;

use mca_core::link::{PeerIndex, Sink};

use super::{CHECK_INTERVAL, Hot, MAX_HOT, TcpLink, channel};
use crate::poller::Owner;

/// After this many reads in a row a hot socket leaves epoll, whose wake-up slows each arrival.
const STREAK: u32 = 16;
/// The most polls that pass between two calls of epoll, with and without hot sockets.
const BUSY_PAUSE: u32 = 16;
const IDLE_PAUSE: u32 = 128;
/// A poll turns to no further socket once it has moved this many bytes.
const BUDGET: usize = 512 << 10;

impl TcpLink {
    /// Says how many bytes came.
    #[inline]
    pub(super) fn read_hot(&mut self, sink: &mut dyn Sink) -> usize {
        let mut moved = 0;
        // Backwards, since a failure takes its peer off the list.
        for slot in (0..self.hot.len()).rev() {
            let hot = &mut self.hot[slot];
            let peer = hot.peer;
            let Some(them) = self.peers.get_mut(peer) else {
                continue;
            };
            let Some(channel) = &mut them.channel else {
                continue;
            };
            match channel.read(&mut self.shared, sink) {
                Ok(0) => {}
                Ok(count) => {
                    moved += count;
                    hot.sent_since_tick = true;
                    hot.streak = hot.streak.saturating_add(1);
                    if hot.streak == STREAK {
                        channel.set_polled(true);
                    }
                    them.note(peer, &mut self.active, &mut self.broken);
                }
                Err(error) => self.fail_channel(peer, Some(error)),
            }
        }
        moved
    }

    /// Says how many bytes moved.
    fn serve(&mut self, peer: PeerIndex, sink: &mut dyn Sink) -> usize {
        let Some(channel) = channel(&mut self.peers, peer) else {
            return 0;
        };
        let [came, left] = match channel.serve(&mut self.shared, sink) {
            Ok(moved) => moved,
            Err(error) => {
                self.fail_channel(peer, Some(error));
                return 0;
            }
        };
        let has_room = self.hot.len() < MAX_HOT && self.hot.iter().all(|hot| hot.peer != peer);
        if came > 0 && has_room && channel.is_established() {
            self.hot.push(Hot {
                peer,
                streak: 0,
                sent_since_tick: true,
            });
        }
        self.note(peer);
        came + left
    }

    /// Serves ready sockets until the poll has moved [`BUDGET`] bytes. The rest go first next time.
    pub(super) fn ask_epoll(&mut self, mut moved: usize, sink: &mut dyn Sink) {
        if self.ready.is_empty() {
            self.shared.poller.ready(|owner| match owner {
                Owner::Parked(_) => self.ready.push_front(owner),
                Owner::Acceptor if self.ready.contains(&owner) => {}
                _ => self.ready.push_back(owner),
            });
            self.may_free_parked = false;
        }
        let longest = if self.hot.is_empty() {
            IDLE_PAUSE
        } else {
            BUSY_PAUSE
        };
        self.pause = if self.ready.is_empty() {
            (self.pause * 2 + 1).min(longest)
        } else {
            0
        };
        self.polls_until_epoll = self.pause;
        while let Some(owner) = self.ready.pop_front() {
            match owner {
                Owner::Parked(ticket) => moved += self.let_go(ticket, sink),
                Owner::Acceptor => _ = self.admit(),
                Owner::Peer(peer) => moved += self.serve(peer, sink),
            }
            if moved >= BUDGET {
                break;
            }
        }
        if self.shared.now >= self.next_check {
            self.next_check = self.shared.now + CHECK_INTERVAL;
            self.check_deadlines(sink);
        }
    }

    fn check_deadlines(&mut self, sink: &mut dyn Sink) {
        if self.acceptor.has_deadlines() {
            self.admit();
        }
        // Backwards, since a failure takes its peer off the list.
        for slot in (0..self.active.len()).rev() {
            let index = self.active[slot];
            // It may only seem late because this process has not polled.
            if channel(&mut self.peers, index).is_some_and(|it| !it.is_established()) {
                self.serve(index, sink);
            }
            if channel(&mut self.peers, index).is_some_and(|it| it.check(&self.shared)) {
                self.note(index);
            } else if let Some(peer) = self.peers.get_mut(index) {
                peer.active = false;
                self.active.swap_remove(slot);
            }
        }
    }

    /// Fails the broken peers from which nothing more can be read.
    #[cold]
    fn drain_broken(&mut self, sink: &mut dyn Sink) {
        // A peer may have written to a socket of its own before it died.
        let has_backlog = self.admit();
        for peer in std::mem::take(&mut self.broken) {
            let came = self.serve(peer, sink) > 0;
            if let Some(channel) = channel(&mut self.peers, peer)
                && channel.is_broken()
                && !(came || has_backlog && channel.takes_call())
            {
                self.fail_channel(peer, None);
            }
        }
    }

    #[cold]
    fn fail_channel(&mut self, peer: PeerIndex, error: Option<io::Error>) {
        if let Some(channel) = channel(&mut self.peers, peer) {
            let fault = channel.fault(error);
            self.fail(peer, &fault);
        }
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        !(self.broken.is_empty() & self.shared.finished.is_empty() & self.failures.is_empty())
    }

    pub(super) fn report(&mut self, sink: &mut dyn Sink) {
        if !self.broken.is_empty() {
            self.drain_broken(sink);
        }
        for (_, token) in self.shared.finished.drain(..) {
            sink.done(token, 0);
        }
        while let Some((peer, error)) = self.failures.pop() {
            sink.failed(peer, error);
        }
    }

    /// Hands a hot socket back to epoll.
    pub(super) fn unpoll(&mut self, slot: usize) {
        let Hot { peer, streak, .. } = self.hot[slot];
        self.hot[slot].streak = 0;
        if let Some(channel) = channel(&mut self.peers, peer).filter(|_| streak >= STREAK) {
            channel.set_polled(false);
            self.note(peer);
        }
    }
}
