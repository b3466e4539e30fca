//! Making, admitting and listening to connections.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use mca_core::link::{Head, Link, PeerIndex};
use mca_core::log;
use rustix::event::{Timespec, epoll};
use rustix::io::{Errno, Result};

use super::{Incoming, Outgoing, ShmLink};
use crate::control::{ControlSocket, Note};
use crate::ring::{Reader, Writer};

/// The `epoll` token of the listener and of connections that have not said hello. Others are peers.
pub(super) const ARRIVALS: u64 = u64::MAX;
/// A real neighbour says hello as it connects, so the oldest silent connection makes way for a new.
const MAX_SILENT: usize = 128;
const MAX_PARKED: usize = 1024;
/// Bounds the work of one look at one socket.
const MAX_PER_LOOK: usize = 4096;

impl ShmLink {
    pub(super) fn watch(&self, socket: impl AsFd, token: u64) -> Result<()> {
        let data = epoll::EventData::new_u64(token);
        epoll::add(&self.epoll, socket, data, epoll::EventFlags::IN)
    }

    /// Closing is not enough while a forked child holds the socket too.
    pub(super) fn unwatch(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn connect_and_send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.connect(peer).is_some() && self.send(peer, head, body)
    }

    /// The ring to a neighbour, made if need be.
    pub(crate) fn connect(&mut self, peer: PeerIndex) -> Option<&Outgoing> {
        let backing_off = self.backing_off;
        let neighbour = self.neighbour(peer).filter(|neighbour| !neighbour.lost)?;
        if neighbour.outgoing.is_none() && !backing_off {
            let them = neighbour.identity;
            let made = ControlSocket::connect(them.id).and_then(|control| {
                let (ring, file) = Writer::create(self.ring_size)?;
                control.greet(self.identity.id, them, file.as_fd())?;
                self.watch(&control, peer.into())?;
                Ok(Outgoing { ring, control })
            });
            match made {
                Ok(outgoing) => self.neighbour(peer)?.outgoing = Some(outgoing),
                // Its backlog is full, or this user has too many files on their way.
                Err(Errno::AGAIN | Errno::TOOMANYREFS) => self.backing_off = true,
                Err(error) => self.lose(peer, explain(error)),
            }
        }
        self.neighbour(peer)?.outgoing.as_ref()
    }

    pub(super) fn hear_sockets(&mut self) {
        let mut events = [MaybeUninit::uninit(); 64];
        let at_once = Some(&Timespec::default());
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, at_once) else {
            return;
        };
        for event in events {
            match PeerIndex::try_from(event.data.u64()) {
                Ok(peer) => self.hear(peer),
                Err(_) => self.admit(),
            }
        }
    }

    /// Reads what a neighbour has said on either of its sockets.
    pub(crate) fn hear(&mut self, peer: PeerIndex) {
        let Some(Some(neighbour)) = self.neighbours.get_mut(peer as usize) else {
            return;
        };
        let from = self.incoming.iter().find(|from| from.peer == peer);
        let to = neighbour.outgoing.as_ref();
        let mut ended = None;
        for control in from
            .map(|from| &from.control)
            .into_iter()
            .chain(to.map(|to| &to.control))
        {
            for _ in 0..MAX_PER_LOOK {
                match control.receive() {
                    Ok(Some(Note::Region(name, file))) => neighbour.memory.offer(name, file),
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
        if let Some(error) = ended {
            self.lose(peer, explain(error));
        }
    }

    /// Accepts new connections, and reads the hellos that have come.
    pub(super) fn admit(&mut self) {
        for control in std::mem::take(&mut self.silent) {
            self.unwatch(&control);
            self.await_hello(control);
        }
        for _ in 0..MAX_PER_LOOK {
            match ControlSocket::accept(&self.listener) {
                Ok(control) => self.await_hello(control),
                Err(Errno::AGAIN) => return,
                Err(Errno::ACCESS | Errno::CONNABORTED | Errno::INTR) => {}
                Err(error) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        log!(
                            self.log,
                            WARN,
                            "cannot accept a neighbour: {}",
                            explain(error)
                        );
                    }
                    self.unwatch(&self.listener);
                    self.deaf = true;
                    return;
                }
            }
        }
    }

    fn await_hello(&mut self, control: ControlSocket) {
        match control.receive() {
            Ok(None) if self.watch(&control, ARRIVALS).is_ok() => {
                self.silent.push_back(control);
                if self.silent.len() > MAX_SILENT
                    && let Some(oldest) = self.silent.pop_front()
                {
                    self.unwatch(&oldest);
                }
            }
            Ok(Some(Note::Hello(id, secret, file))) if self.identity.accepts(&secret) => {
                match (Reader::open(file), self.by_id.get(&id)) {
                    (Ok(ring), Some(&peer)) => self.adopt(peer, ring, control),
                    (Ok(ring), None) if self.parked.len() < MAX_PARKED => {
                        self.parked.entry(id).or_insert((ring, control));
                    }
                    _ => log!(
                        self.log,
                        INFO,
                        "refused the ring of process {}",
                        control.pid
                    ),
                }
            }
            _ => log!(
                self.log,
                INFO,
                "refused a connection from process {}",
                control.pid
            ),
        }
    }

    pub(super) fn adopt(&mut self, peer: PeerIndex, ring: Reader, control: ControlSocket) {
        if self.incoming.iter().any(|from| from.peer == peer) {
            return;
        }
        if let Err(error) = self.watch(&control, peer.into()) {
            self.lose(peer, explain(error));
        }
        self.incoming.push(Incoming {
            peer,
            ring,
            control,
        });
    }
}

fn explain(error: Errno) -> String {
    match error {
        Errno::CONNRESET | Errno::CONNREFUSED | Errno::PIPE => {
            "its process has ended, or has dropped this peer".into()
        }
        Errno::MFILE => "this process has no file descriptor left; raise `ulimit -n`".into(),
        error => error.to_string(),
    }
}
