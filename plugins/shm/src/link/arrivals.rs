//! Incoming connections, until they are a peer's.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mca_core::link::{Departure, PeerIndex, Sink, Standing};
use mca_core::log;
use mca_sys::{explain, has_input, is_out_of_descriptors};
use rustix::io::{Errno, Result};

use super::delivery::FromStranger;
use super::{BATCH, Owner, ShmLink};
use crate::control::{ControlSocket, Note};
use crate::ring::Reader;

/// A real neighbour says hello as it connects, so the oldest silent connection makes way for a new.
const MAX_SILENT: usize = 128;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ACCEPTS: usize = 64;

impl ShmLink {
    /// Accepts new connections, and reads the hellos that have come. Says whether more may be
    /// waiting, which the next look will take.
    pub(super) fn admit(&mut self) -> bool {
        if self.may_free_parked {
            return true;
        }
        for (control, since) in std::mem::take(&mut self.silent) {
            self.unwatch(&control);
            self.await_hello(control, since);
        }
        let accepted = self.accept();
        let _ = self.spare.restore();
        accepted.unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_warned, true) {
                let why = explain(&error.into());
                log!(self.log, WARN, "cannot accept a neighbour: {why}");
            }
            self.unwatch(&self.listener);
            self.deaf = true;
            false
        })
    }

    fn accept(&mut self) -> Result<bool> {
        for _ in 0..MAX_ACCEPTS {
            match ControlSocket::accept(&self.listener) {
                Ok(control) => self.await_hello(control, self.now),
                Err(Errno::AGAIN) => return Ok(false),
                Err(Errno::ACCESS | Errno::CONNABORTED | Errno::INTR) => {}
                Err(error) if !is_out_of_descriptors(&error.into()) => return Err(error),
                // The kernel looks for a descriptor before it looks for a connection.
                Err(_) if !has_input(&self.listener) => return Ok(false),
                Err(_) if self.may_free_parked => break,
                Err(_) if self.evict_silent() || self.spare.release() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    pub(super) fn expire_silent(&mut self) {
        while (self.silent.front()).is_some_and(|&(_, since)| self.now > since + HELLO_TIMEOUT) {
            self.evict_silent();
        }
    }

    /// Loses nothing: either its hello has come, or its sender will connect again.
    fn evict_silent(&mut self) -> bool {
        let Some((oldest, since)) = self.silent.pop_front() else {
            return false;
        };
        self.unwatch(&oldest);
        oldest.stop_hearing();
        self.await_hello(oldest, since);
        true
    }

    fn await_hello(&mut self, control: ControlSocket, since: Duration) {
        // The ring's file needs a descriptor, until it is mapped.
        self.spare.release();
        match control.receive() {
            Ok(None) if self.watch(&control, Owner::Arrivals).is_ok() => {
                self.silent.push_back((control, since));
                if self.silent.len() > MAX_SILENT {
                    self.evict_silent();
                }
            }
            Ok(Some(Note::Hello(id, secret, file))) if self.identity.accepts(&secret) => {
                self.receive(id, file.ok_or(Errno::MFILE).and_then(Reader::open), control);
            }
            _ => {
                log!(
                    self.log,
                    INFO,
                    "refused a connection from process {}",
                    control.pid
                );
                drop(control);
            }
        }
        let _ = self.spare.restore();
    }

    /// A connection that is not kept is closed, so that its sender learns of that.
    fn receive(&mut self, id: u64, ring: Result<Reader>, control: ControlSocket) {
        let standing = self.roster.standing(id);
        let departure = match standing {
            Standing::Peer(peer) => self.neighbours[peer].departure,
            Standing::Departed(departure) => departure,
            _ => Departure::Closed,
        };
        if departure == Departure::NoDescriptor || matches!(ring, Err(Errno::MFILE)) {
            control.tell_shortage();
        }
        match (standing, ring) {
            (Standing::Parked | Standing::Departed(_), _) => {}
            (Standing::Peer(peer), _) if self.incoming(peer).is_some() => {}
            (Standing::Peer(peer), Ok(ring)) => self.adopt(peer, ring, control),
            (Standing::Peer(peer), Err(error)) => self.fail(peer, error),
            (Standing::Stranger, Ok(ring)) => self.park(id, ring, control),
            (Standing::Stranger, Err(error)) => self.turn_away(id, error),
        }
    }

    fn park(&mut self, id: u64, ring: Reader, control: ControlSocket) {
        let ticket = control.as_fd().as_raw_fd().unsigned_abs();
        match self.watch(&control, Owner::Parked(ticket)) {
            Ok(()) => self.roster.park(id, ticket, (ring, control)),
            Err(error) => self.turn_away(id, error),
        }
        (self.may_free_parked, self.countdown) = (true, 0);
    }

    fn turn_away(&mut self, id: u64, error: Errno) {
        log!(
            self.log,
            WARN,
            "refused a neighbour: {}",
            explain(&error.into())
        );
        let departure = match error {
            Errno::MFILE => Departure::NoDescriptor,
            _ => Departure::Closed,
        };
        self.roster.dismiss(id, departure);
    }

    pub(super) fn adopt(&mut self, peer: PeerIndex, ring: Reader, control: ControlSocket) {
        if let Err(error) = self.watch(&control, Owner::Peer(peer)) {
            self.fail(peer, error);
        }
        self.count_rings(1);
        ring.set_share(self.share);
        self.neighbours[peer].incoming = Some(self.inlets.add(peer, ring, control));
    }

    /// Hands on some frames of a parked ring whose sender has hung up, and drops it at its end.
    pub(super) fn let_go(&mut self, ticket: u32, sink: &mut dyn Sink) {
        let Some((id, (ring, control))) = self.roster.parked(ticket) else {
            return;
        };
        let drained = ring.drain(BATCH, &mut FromStranger(sink, id));
        if drained.is_err() || !ring.has_frame() {
            let _ = rustix::event::epoll::delete(&self.epoll, control);
            self.roster.dismiss(id, Departure::Closed);
        }
        self.may_free_parked = true;
    }
}
