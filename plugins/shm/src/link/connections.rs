//! Making connections, and listening to them.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Instant;

use mca_core::link::{Departure, LinkError, PeerIndex, Sink};
use mca_sys::{explain, is_out_of_descriptors};
use rustix::event::{Timespec, epoll};
use rustix::io::{Errno, Result};

use super::{Outgoing, ShmLink};
use crate::control::{ControlSocket, Note};
use crate::ring::Writer;

/// Bounds the work of one look at one socket.
const MAX_PER_LOOK: usize = 4096;

/// Whose socket an event is about.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// The listener, or a connection that has not said hello.
    Arrivals,
    Peer(PeerIndex),
    /// A parked connection, by its ticket. Only its end is watched for.
    Parked(u32),
}

impl ShmLink {
    pub(super) fn watch(&self, socket: impl AsFd, owner: Owner) -> Result<()> {
        let (token, interest) = match owner {
            Owner::Peer(peer) => (peer.into(), epoll::EventFlags::IN),
            Owner::Parked(ticket) => (1 << 32 | u64::from(ticket), epoll::EventFlags::RDHUP),
            Owner::Arrivals => (u64::MAX, epoll::EventFlags::IN),
        };
        epoll::add(
            &self.epoll,
            socket,
            epoll::EventData::new_u64(token),
            interest,
        )
    }

    /// Closing is not enough while a child that is starting holds the socket too.
    pub(super) fn unwatch(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    #[inline(never)]
    pub(super) fn connect_and_send(
        &mut self,
        peer: PeerIndex,
        first: u64,
        second: u64,
        body: &[u8],
    ) -> bool {
        (self.connect(peer)).is_some_and(|to| to.send_any(first, second, body))
    }

    /// The ring to a neighbour, made if need be.
    pub(super) fn connect(&mut self, peer: PeerIndex) -> Option<&mut Outgoing> {
        let backing_off = self.backing_off;
        let neighbour = self.neighbour(peer).filter(|neighbour| !neighbour.lost)?;
        if neighbour.outgoing.is_none() && !backing_off {
            let them = neighbour.identity;
            // Until the reader says, it may be hearing from every neighbour.
            let shares = [2 * self.neighbours.len(), self.rings + 1].map(|it| self.share_among(it));
            let made = Writer::create(self.ring_size, shares).and_then(|(ring, file)| {
                let control = ControlSocket::connect(them.id)?;
                control.greet(self.identity.id, them, file.as_fd())?;
                self.watch(&control, Owner::Peer(peer))?;
                Ok(Outgoing::new(ring, control))
            });
            match made {
                Ok(outgoing) => {
                    self.count_rings(1);
                    self.neighbour(peer)?.outgoing = Some(outgoing);
                }
                // Its backlog is full, this user has too many files on their way, or it would not
                // wait for the hello.
                Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::PIPE | Errno::CONNRESET) => {
                    self.backing_off = true
                }
                Err(error) => self.fail(peer, error),
            }
        }
        self.neighbour(peer)?.outgoing.as_mut()
    }

    /// Says whether there are arrivals to admit.
    pub(super) fn hear_sockets(&mut self, sink: &mut dyn Sink) -> bool {
        let (mut events, now) = ([MaybeUninit::uninit(); 64], Instant::now());
        let at_once = Some(&Timespec::default());
        let Ok((events, room)) = epoll::wait(&self.epoll, &mut events, at_once) else {
            return false;
        };
        if !room.is_empty() {
            self.all_heard = now;
        }
        self.may_free_parked = false;
        let mut has_arrivals = false;
        for event in events {
            let token = event.data.u64();
            match (token >> 32, token as u32) {
                (0, peer) => self.hear(peer),
                (1, ticket) => self.let_go(ticket, sink),
                _ => has_arrivals = true,
            }
        }
        has_arrivals
    }

    /// Reads what a neighbour has said on either of its sockets.
    pub(super) fn hear(&mut self, peer: PeerIndex) {
        let Some(neighbour) = self.neighbours.get_mut(peer) else {
            return;
        };
        let from = neighbour.incoming.map(|number| &self.inlets.all[number]);
        let to = neighbour.outgoing.as_ref().map(|to| &to.control);
        let (mut ended, mut is_short) = (None, false);
        for control in from.map(|from| &from.control).into_iter().chain(to) {
            for _ in 0..MAX_PER_LOOK {
                match control.receive() {
                    // Without its file, a region is reached through frames.
                    Ok(Some(Note::Region(name, Some(file)))) => neighbour.memory.offer(name, file),
                    Ok(Some(Note::Shortage)) => is_short = true,
                    Ok(Some(_)) => {}
                    Ok(None) => break,
                    Err(error) => {
                        let _ = epoll::delete(&self.epoll, control);
                        ended = Some(error);
                        break;
                    }
                }
            }
        }
        // It may have woken this end for want of a bell, or of memory.
        neighbour
            .incoming
            .inspect(|&number| self.inlets.check(number));
        (neighbour.outgoing.iter_mut()).for_each(|to| to.set_share(self.share));
        neighbour.has_hung_up |= ended == Some(Errno::CONNRESET);
        if is_short {
            let why = "its process has no file descriptor left; raise its `ulimit -n`";
            self.lose(peer, LinkError::new(why));
        } else if let Some(error) = ended {
            self.fail(peer, error);
        }
    }

    /// Loses a neighbour to an error of the system. It is told if that is a lack of descriptors.
    #[cold]
    pub(super) fn fail(&mut self, peer: PeerIndex, error: Errno) {
        if let Errno::CONNRESET | Errno::CONNREFUSED | Errno::SRCH = error {
            let why = "its process has ended, or has dropped this peer";
            return self.lose(peer, LinkError::hang_up(why));
        }
        if is_out_of_descriptors(&error.into())
            && let Some(them) = self.neighbour(peer)
        {
            them.departure = Departure::NoDescriptor;
            them.outgoing
                .iter()
                .for_each(|to| to.control.tell_shortage());
            self.incoming(peer)
                .inspect(|from| from.control.tell_shortage());
        }
        self.lose(peer, LinkError::new(explain(&error.into())));
    }
}
