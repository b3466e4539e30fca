//! The callers that have yet to say who they are.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use mca_core::Patience;
use mca_seal::{HANDSHAKE_LEN, Leader};
use mca_sys::{Socket, explain, wait_for_input};

use super::listener::Listener;
use crate::protocol::{Connection, Entry, Job};
use crate::store;

/// How many more callers are held than ranks are expected. A further one pushes out the oldest.
const STRANGERS: usize = 64;

/// What is to be read from a caller next.
enum Caller {
    Opening(Socket),
    Request(Socket),
    Entry(Box<Connection>),
}

pub(super) struct Door {
    pub(super) listener: Listener,
    leader: Leader,
    /// Oldest first.
    callers: VecDeque<Caller>,
    arrived: Vec<(Connection, Entry)>,
    pub(super) has_refused_a_token: bool,
}

impl Door {
    pub(super) fn open(job: &Job, patience: &mut Patience) -> Result<Self, String> {
        let leader = Leader::new(job.token.clone())?;
        Ok(Self {
            listener: Listener::open(job, leader.public_key(), patience)?,
            leader,
            callers: VecDeque::new(),
            arrived: Vec::new(),
            has_refused_a_token: false,
        })
    }

    /// The next caller to prove itself and send its entry, or `None` once patience has run out.
    pub(super) fn next(
        &mut self,
        expected: usize,
        patience: &mut Patience,
    ) -> Result<Option<(Connection, Entry)>, String> {
        while self.arrived.is_empty() {
            let sockets = self.callers.iter().map(Caller::socket);
            if wait_for_input(sockets.chain([self.listener.socket.as_fd()]), patience).is_err() {
                return Ok(None);
            }
            for _ in 0..STRANGERS {
                match self.listener.socket.accept() {
                    Ok((stream, _)) => self
                        .callers
                        .extend(Socket::new(stream).map(Caller::Opening)),
                    Err(error) if mca_sys::is_out_of_descriptors(&error) => {
                        return Err(format!(
                            "rank 0 needs a connection to each rank, but {}",
                            explain(&error)
                        ));
                    }
                    Err(_) => break,
                }
            }
            for caller in std::mem::take(&mut self.callers) {
                // A caller that breaks the protocol is dropped.
                let caller = self.advance(caller, patience);
                self.callers.extend(caller.ok().flatten());
            }
            self.callers
                .drain(..self.callers.len().saturating_sub(expected + STRANGERS));
        }
        Ok(self.arrived.pop())
    }

    /// What it writes fits in any socket's buffer, so no caller can hold up the others.
    fn advance(&mut self, caller: Caller, patience: &mut Patience) -> io::Result<Option<Caller>> {
        Ok(match caller {
            Caller::Opening(mut socket) => match socket.try_read(store::opening().len())? {
                None => Some(Caller::Opening(socket)),
                Some(opening) if opening == store::opening() => {
                    socket.write(&self.listener.greeting, patience)?;
                    Some(Caller::Request(socket))
                }
                Some(_) => None,
            },
            Caller::Request(mut socket) => match socket
                .try_read(HANDSHAKE_LEN)?
                .map(|it| self.leader.accept(&it))
            {
                None => Some(Caller::Request(socket)),
                Some(Some((channel, reply))) => {
                    socket.write(&reply, patience)?;
                    Some(Caller::Entry(Box::new(Connection::new(socket, channel))))
                }
                Some(None) => {
                    self.has_refused_a_token = true;
                    socket.write(&[0; HANDSHAKE_LEN], patience)?;
                    None
                }
            },
            Caller::Entry(mut peer) => match peer.try_entry()? {
                None => Some(Caller::Entry(peer)),
                Some(entry) => {
                    self.arrived.push((*peer, entry));
                    None
                }
            },
        })
    }
}

impl Caller {
    fn socket(&self) -> BorrowedFd<'_> {
        match self {
            Self::Opening(socket) | Self::Request(socket) => socket.as_fd(),
            Self::Entry(peer) => peer.as_fd(),
        }
    }
}
