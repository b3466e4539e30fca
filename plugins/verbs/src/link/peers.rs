//! Making and ending connections.
//!
//! An end that wants to send repeats a [`Hello`] until it is [`Stage::Open`]. Every hello from an end that is not yet
//! open is answered. Both ends may start at once. A hello from a stranger is ignored, so its frames wait with it.

use std::time::Duration;

use mca_core::link::{Identity, LinkError, PeerIndex};
use mca_core::log;

use super::VerbsLink;
use super::slots::{PER_PEER, Task, Ticket};
use super::wire::{Address, Hello, Stage, on_the_wire};
use crate::sys::{AddressHandle, Path, QueuePair, Work, can_talk};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(250);
/// A halted queue pair is kept until the device says that it is drained, since destroying it sooner could discard
/// completions that return shared buffers. Not every driver says so, hence this limit.
const LINGER: Duration = Duration::from_millis(100);
/// The same for a device that has been heard to say so.
const LONG_LINGER: Duration = Duration::from_secs(10);

pub(super) struct Peer {
    /// Already salted.
    pub(super) identity: Identity,
    pub(super) salt: u64,
    pub(super) address: Address,
    pub(super) connection: Option<Box<Connection>>,
    pub(super) failed: bool,
}

pub(super) struct Connection {
    pub(super) queue: QueuePair,
    pub(super) stage: Stage,
    /// Slots taken for frames and transfers.
    pub(super) held: u32,
    handle: AddressHandle,
    calling: bool,
}

/// A hello that will be repeated.
pub(super) struct Call {
    peer: PeerIndex,
    due: Duration,
    wait: Duration,
}

pub(super) struct Halted {
    connection: Box<Connection>,
    tickets: Vec<Ticket>,
    /// The peer, if work for it may still reach memory of the caller's.
    borrower: Option<PeerIndex>,
    /// Set by the next tick, since the last may be long past.
    due: Option<Duration>,
}

/// A connection's first packet number. It differs from that of an earlier connection with the same queue number.
fn first_sequence(identity: Identity, queue: u32) -> u32 {
    (identity.id as u32 ^ queue.wrapping_mul(0x9e37_79b9)) >> 8
}

impl VerbsLink {
    pub(super) fn meet(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> Result<(), LinkError> {
        let address = Address::parse(address).ok_or_else(|| {
            LinkError::new("its verbs address is damaged, or from another release")
        })?;
        let (theirs, ours) = (address.frame_size, self.address.frame_size);
        if theirs != ours {
            return Err(LinkError::new(format!(
                "its transport_verbs_frame_size is {theirs} and this process's is {ours}; make them equal"
            )));
        }
        let (theirs, ours) = (address.pkey, self.address.pkey);
        if !can_talk(ours, theirs) {
            return Err(LinkError::new(format!(
                "its partition key is {theirs:#06x} and this port's is {ours:#06x}; set transport_verbs_pkey_index \
                 to a partition that both are in, and one is a full member of"
            )));
        }
        let identity = on_the_wire(identity).salted(salt);
        let known = Peer {
            identity,
            salt,
            address,
            connection: None,
            failed: false,
        };
        self.peers.insert(peer, known);
        self.by_id.insert(identity.id, peer);
        Ok(())
    }

    pub(super) fn peer(&mut self, peer: PeerIndex) -> Option<&mut Peer> {
        self.peers.get_mut(peer)
    }

    pub(super) fn connection(&mut self, peer: PeerIndex) -> Option<&mut Connection> {
        self.peer(peer)?.connection.as_deref_mut()
    }

    /// Whether work can be posted to `peer` now. If it is not connected, this starts to connect.
    #[inline]
    pub(super) fn has_room(&mut self, peer: PeerIndex) -> bool {
        match self.connection(peer) {
            Some(&mut Connection {
                stage: Stage::Open,
                held,
                ..
            }) => self.slots.has_room(held),
            Some(Connection { calling: true, .. }) => false,
            _ => {
                self.call(peer);
                false
            }
        }
    }

    #[cold]
    fn call(&mut self, peer: PeerIndex) {
        if let Some(connection) = self.prepare(peer) {
            connection.calling = true;
            self.calls.push(Call {
                peer,
                due: self.now + FIRST_RETRY,
                wait: FIRST_RETRY,
            });
            self.greet(peer);
        }
    }

    /// This end of the connection to a peer that has not failed, made if need be.
    fn prepare(&mut self, peer: PeerIndex) -> Option<&mut Connection> {
        let known = self.peer(peer).filter(|known| !known.failed)?;
        if known.connection.is_none() {
            let address = known.address;
            let made = self.check_port().and_then(|()| {
                let handle = AddressHandle::new(&self.device, self.path(&address))?;
                // A write and the read that follows it share a slot.
                let queue = QueuePair::reliable(
                    &self.completions,
                    &self.incoming.queue,
                    &self.port,
                    2 * PER_PEER,
                )?;
                Ok(Connection {
                    queue,
                    stage: Stage::Calling,
                    held: 0,
                    handle,
                    calling: false,
                })
            });
            let connection = made.map_err(|why| self.fail(peer, &why)).ok()?;
            self.by_queue.insert(connection.queue.number(), peer);
            self.peer(peer)?.connection = Some(Box::new(connection));
            // A frame that finds no buffer pauses its sender for most of a millisecond.
            let wanted =
                self.by_queue.len() * PER_PEER.min(self.settings.receive_buffers / 4) as usize;
            if wanted > self.incoming.count() as usize
                && let Err(why) = self.incoming.grow(&self.device)
            {
                log!(
                    self.log,
                    INFO,
                    "{}: no more receive buffers: {why}",
                    self.name
                );
            }
        }
        self.connection(peer)
    }

    pub(super) fn path(&self, to: &Address) -> Path {
        let other_subnet = to.gid[..8] != self.address.gid[..8];
        let global = self.port.always_global || to.always_global || other_subnet;
        Path::new(
            &self.port,
            &self.settings,
            to.lid,
            global.then_some((self.gid_slot, to.gid)),
        )
    }

    /// Sends a hello if there is room. One that is not sent is as one that is lost.
    fn greet(&mut self, peer: PeerIndex) {
        let Some(Peer {
            identity,
            salt,
            address,
            connection: Some(connection),
            ..
        }) = self.peers.get(peer)
        else {
            return;
        };
        let Some(ticket) = self.slots.take(peer, Task::Hello) else {
            return;
        };
        let (queue, stage) = (connection.queue.number(), connection.stage);
        let hello = Hello {
            sender: self.identity.id ^ salt,
            secret: identity.secret,
            queue,
            stage,
        }
        .to_bytes();
        self.outgoing.bytes(ticket.index())[..hello.len()].copy_from_slice(&hello);
        let piece = self.outgoing.piece(ticket.index(), hello.len());
        if let Err(why) = self.datagrams.post(
            ticket.0,
            Work::Datagram(&connection.handle, address.queue),
            piece,
        ) {
            self.fail(peer, &why);
        }
    }

    pub(super) fn hear(&mut self, hello: Hello) {
        if !self.identity.accepts(&hello.secret) {
            return log!(self.log, DEBUG, "ignoring a datagram with the wrong secret");
        }
        let Some(&peer) = self.by_id.get(&hello.sender) else {
            return;
        };
        let Some(stage) = self.prepare(peer).map(|connection| connection.stage) else {
            return;
        };
        let Some(Peer {
            identity,
            salt,
            address,
            connection: Some(connection),
            ..
        }) = self.peers.get(peer)
        else {
            return;
        };
        if stage == Stage::Calling {
            let queue = &connection.queue;
            let sequences = [
                first_sequence(self.identity.salted(*salt), queue.number()),
                first_sequence(*identity, hello.queue),
            ];
            let (mtu, reads) = (
                self.address.mtu.min(address.mtu),
                self.address.reads.min(address.reads),
            );
            if let Err(why) = queue.connect(
                self.path(address),
                hello.queue,
                sequences,
                mtu,
                reads,
                self.settings.retry_timeout,
            ) {
                return self.fail(peer, &why);
            }
            log!(
                self.log,
                DEBUG,
                "queue pair {} is connected to {} of peer {peer}",
                queue.number(),
                hello.queue
            );
        }
        if let Some(connection) = self.connection(peer) {
            connection.stage = stage.max(if hello.stage == Stage::Calling {
                Stage::Listening
            } else {
                Stage::Open
            });
        }
        if hello.stage != Stage::Open {
            self.greet(peer);
        }
    }

    /// Repeats the hellos that are due, and destroys old queue pairs. The completion queue must be empty.
    #[cold]
    pub(super) fn run_timers(&mut self) {
        let now = self.now;
        for mut call in std::mem::take(&mut self.calls) {
            if self
                .connection(call.peer)
                .is_none_or(|connection| connection.stage == Stage::Open)
            {
                continue;
            }
            if call.due <= now {
                self.greet(call.peer);
                call.wait = LAST_RETRY.min(2 * call.wait);
                call.due = now + call.wait;
            }
            self.calls.push(call);
        }
        let is_due = |halted: &mut Halted| halted.due.is_some_and(|due| due <= now);
        while let Some(halted) = self.halted.pop_front_if(is_due) {
            self.destroy(halted);
        }
    }

    /// Destroys a halted queue pair that the device has done with.
    pub(super) fn note_drained(&mut self, queue: u32) {
        self.tells_of_drains = true;
        let at = self
            .halted
            .iter()
            .position(|it| it.connection.queue.number() == queue);
        if let Some(halted) = at.and_then(|at| self.halted.remove(at)) {
            self.destroy(halted);
        }
    }

    fn destroy(&mut self, halted: Halted) {
        drop(halted.connection);
        halted
            .tickets
            .into_iter()
            .for_each(|ticket| self.slots.release(ticket));
    }

    pub(super) fn start_lingering(&mut self) {
        let linger = if self.tells_of_drains {
            LONG_LINGER
        } else {
            LINGER
        };
        let newest = self.halted.iter_mut().rev();
        for halted in newest.take_while(|halted| halted.due.is_none()) {
            halted.due = Some(self.now + linger);
        }
    }

    pub(super) fn next_timer(&self) -> Option<Duration> {
        self.calls
            .iter()
            .map(|call| call.due)
            .chain(
                self.halted
                    .front()
                    .map(|halted| halted.due.unwrap_or(self.now + FIRST_RETRY)),
            )
            .min()
    }

    /// Ends the connection, and has the next poll report why.
    #[cold]
    pub(super) fn fail(&mut self, peer: PeerIndex, why: &str) {
        if self.cut(peer) {
            let error = LinkError::new(format!("{}: {why}", self.name));
            self.failures.push(peer, error);
        }
    }

    /// Stops hearing a peer for good. Says whether it was heard until now.
    pub(super) fn cut(&mut self, peer: PeerIndex) -> bool {
        let Some(known) = self.peer(peer).filter(|known| !known.failed) else {
            return false;
        };
        known.failed = true;
        let id = known.identity.id;
        // Its card may have been added again, under another number.
        if self.by_id.get(&id) == Some(&peer) {
            self.by_id.remove(&id);
        }
        self.disconnect(peer);
        true
    }

    pub(super) fn is_borrowing(&self, peer: PeerIndex) -> bool {
        self.halted.iter().any(|it| it.borrower == Some(peer))
    }

    /// Destroys a queue pair that is still borrowing, even if that loses shared buffers.
    pub(super) fn take_back(&mut self, peer: PeerIndex) {
        let at = self.halted.iter().position(|it| it.borrower == Some(peer));
        if let Some(halted) = at.and_then(|at| self.halted.remove(at)) {
            self.destroy(halted);
        }
    }

    fn disconnect(&mut self, peer: PeerIndex) {
        let Some(connection) = self.peer(peer).and_then(|known| known.connection.take()) else {
            return;
        };
        self.by_queue.remove(&connection.queue.number());
        self.calls.retain(|call| call.peer != peer);
        if connection.queue.halt().is_ok() {
            let borrower = self.slots.lend_for(peer).then_some(peer);
            let tickets = self.slots.abandon(peer);
            self.halted.push_back(Halted {
                connection,
                tickets,
                borrower,
                due: None,
            });
        } else {
            drop(connection);
            self.slots
                .abandon(peer)
                .into_iter()
                .for_each(|ticket| self.slots.release(ticket));
        }
    }
}
