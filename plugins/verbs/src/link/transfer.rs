//! Remote memory. A registration lasts exactly as long as its owner asks.

#![allow(unsafe_code)]

use std::ptr;

use mca_core::gpu::GpuContext;
use mca_core::link::{
    Access, Atomic, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Sink, Span,
    Target,
};
use mca_core::log;

use super::VerbsLink;
use super::slots::{Task, Ticket};
use super::wire::Key;
use crate::sys::{Piece, Place, Registration, Rights, Work};

/// A put, get or atomic, as a series of steps that share one slot.
pub(super) struct Transfer {
    token: u64,
    place: Place,
    kind: Kind,
}

enum Kind {
    Bytes(Bytes),
    /// Verbs has no swap, so that is a compare-and-swap, repeated with the value last found.
    Atomic {
        operation: Atomic,
        guess: u64,
    },
}

struct Bytes {
    put: bool,
    /// Lent until the transfer is dropped.
    local: Span,
    /// Without this, the bytes pass through the slot's buffer.
    registered: Option<Piece>,
    /// Its own registration, unless it lies in one of the caller's.
    own: Option<Registration>,
    moved: usize,
    step: usize,
}

impl Transfer {
    /// Whether the device can still reach the caller's memory when this has been dropped.
    pub(super) fn outlasts_itself(&self) -> bool {
        matches!(&self.kind, Kind::Bytes(bytes) if bytes.registered.is_some() && bytes.own.is_none())
    }
}

impl VerbsLink {
    /// `local` must be valid for the put or get until it finishes or the peer is removed.
    unsafe fn copy(&mut self, put: bool, local: Span, target: Target, token: u64) -> Outcome {
        if local.is_empty() {
            return Outcome::Done(0);
        }
        self.begin(target, local.len(), token, |link| {
            let rights = if put {
                Rights::Source
            } else {
                Rights::Destination
            };
            let within = target
                .local
                .and_then(|name| link.registrations.get_mut(name).ok());
            let within = within.map(|(whole, _)| {
                whole.piece(
                    local.start().addr() - whole.span().start().addr(),
                    local.len(),
                )
            });
            // SAFETY: the registration goes with the transfer, for which the caller lends the span.
            let own = (within.is_none() && local.len() > link.settings.frame_size)
                .then(|| unsafe { Registration::new(&link.device, local, rights) });
            let own = own.and_then(|made| made.map_err(|why| link.warn_of_copying(&why)).ok());
            Kind::Bytes(Bytes {
                put,
                local,
                registered: within.or(own.as_ref().map(|own| own.piece(0, local.len()))),
                own,
                moved: 0,
                step: 0,
            })
        })
    }

    fn warn_of_copying(&mut self, why: &str) {
        if !std::mem::replace(&mut self.warned_of_copying, true) {
            log!(
                self.log,
                WARN,
                "{}: large transfers are copied, which is slower: {why}",
                self.name
            );
        }
    }

    fn begin(
        &mut self,
        target: Target,
        len: usize,
        token: u64,
        kind: impl FnOnce(&mut Self) -> Kind,
    ) -> Outcome {
        let peer = target.peer;
        if !self.has_room(peer) {
            return Outcome::Full;
        }
        let place = match self.keys.locate(target, len) {
            Ok((address, key)) => Place { address, key },
            Err(error) => {
                self.fail(peer, &error.to_string());
                return Outcome::Started;
            }
        };
        let transfer = Transfer {
            token,
            place,
            kind: kind(self),
        };
        let Some(ticket) = self.take_slot(peer, Task::Transfer(transfer)) else {
            return Outcome::Full;
        };
        self.post_step(ticket);
        Outcome::Started
    }

    fn post_step(&mut self, ticket: Ticket) {
        let Some(&mut (peer, Task::Transfer(ref mut transfer))) = self.slots.get(ticket) else {
            return;
        };
        let (index, place) = (ticket.index(), transfer.place);
        let (work, piece) = match transfer.kind {
            Kind::Atomic { operation, guess } => {
                let work = match operation {
                    Atomic::Add(operand) => Work::Add(place, operand),
                    Atomic::Swap(new) => Work::CompareSwap(place, guess, new),
                    Atomic::CompareSwap { expected, new } => {
                        Work::CompareSwap(place, expected, new)
                    }
                };
                (work, self.outgoing.piece(index, 8))
            }
            Kind::Bytes(Bytes {
                put,
                local,
                registered,
                moved,
                ref mut step,
                ..
            }) => {
                let limit = if registered.is_some() {
                    self.port.max_transfer
                } else {
                    self.settings.frame_size
                };
                *step = limit.min(local.len() - moved);
                if put && registered.is_none() {
                    // SAFETY: the span is lent, and the step lies in both it and the buffer.
                    unsafe {
                        ptr::copy_nonoverlapping(
                            local.start().add(moved),
                            self.outgoing.bytes(index).as_mut_ptr(),
                            *step,
                        )
                    };
                }
                let place = Place {
                    address: place.address + moved as u64,
                    ..place
                };
                let work = match put {
                    false => Work::Read(place),
                    true if moved + *step < local.len() => Work::Write(place),
                    true => Work::WriteThrough(place, self.scratch.piece(0, 1)),
                };
                let copy = self.outgoing.piece(index, *step);
                (work, registered.map_or(copy, |all| all.part(moved, *step)))
            }
        };
        self.post(peer, ticket, work, piece);
    }

    /// Goes on from a step that has succeeded.
    pub(super) fn step_done(&mut self, ticket: Ticket, sink: &mut dyn Sink) {
        let Some(&mut (peer, Task::Transfer(ref mut transfer))) = self.slots.get(ticket) else {
            return;
        };
        let buffer = self.outgoing.bytes(ticket.index());
        let result = match &mut transfer.kind {
            Kind::Atomic { operation, guess } => {
                let found = buffer
                    .first_chunk()
                    .map_or(0, |&word| u64::from_ne_bytes(word));
                let missed = matches!(operation, Atomic::Swap(_))
                    && std::mem::replace(guess, found) != found;
                (!missed).then_some(found)
            }
            Kind::Bytes(bytes) => {
                if !bytes.put && bytes.registered.is_none() {
                    // SAFETY: the span is lent, and the step lies in both it and the buffer.
                    unsafe {
                        ptr::copy_nonoverlapping(
                            buffer.as_ptr(),
                            bytes.local.start().add(bytes.moved),
                            bytes.step,
                        )
                    };
                }
                bytes.moved += bytes.step;
                (bytes.moved == bytes.local.len()).then_some(0)
            }
        };
        let token = transfer.token;
        match result {
            None => self.post_step(ticket),
            Some(value) => {
                // This ends the registration, before the caller may free the memory.
                self.release_slot(peer, ticket);
                sink.done(token, value);
            }
        }
    }
}

impl RemoteMemory for VerbsLink {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        let is_region = matches!(access, Access::Region(_) | Access::ReadWrite);
        let rights = match access {
            Access::Read => Rights::PeersRead,
            Access::Local => Rights::Destination,
            _ if is_region && (self.address.atomics || self.card_atomics) => Rights::PeersDoAtomics,
            Access::Write | Access::Region(_) | Access::ReadWrite => Rights::PeersWrite,
            _ => return Err(LinkError::new("verbs does not know this kind of access")),
        };
        // SAFETY: the caller lends the span until `deregister` drops this.
        let registration =
            unsafe { Registration::new(&self.device, span, rights) }.map_err(|why| {
                self.warn_of_copying(&why);
                LinkError::new(why)
            })?;
        Ok(self.registrations.insert((registration, is_region)))
    }

    unsafe fn register_gpu(
        &mut self,
        span: Span,
        access: Access<'_>,
        gpu: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        let rights = match access {
            Access::Read => Rights::PeersRead,
            Access::Local => Rights::Destination,
            // A card's atomics are not atomic with a GPU's.
            Access::Write | Access::ReadWrite => Rights::PeersWrite,
            _ => return Err(LinkError::new("verbs does not know this kind of access")),
        };
        // SAFETY: the caller lends the span until `deregister` drops this.
        let made = unsafe { Registration::on_gpu(&self.device, span, rights, gpu) };
        let registration = made.map_err(|why| LinkError::new(format!("{}: {why}", self.name)))?;
        Ok(self.registrations.insert((registration, false)))
    }

    fn deregister(&mut self, registered: Registered) {
        self.registrations.remove(registered);
    }

    fn export(
        &mut self,
        registered: Registered,
        _: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        let (registration, region) = self.registrations.get_mut(registered)?;
        let span = registration.span();
        let (address, len) = (span.start().addr() as u64, span.len() as u64);
        key.extend(
            Key {
                address,
                len,
                key: registration.remote_key(),
                region: *region,
            }
            .to_bytes(),
        );
        Ok(())
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        let key = Key::parse(key)
            .ok_or_else(|| LinkError::new("the key is damaged, or from another release"))?;
        if key.region
            && self.address.atomics
            && self.peer(peer).is_some_and(|known| !known.address.atomics)
        {
            return Err(LinkError::new(
                "the peer's device has no atomics that are atomic with its CPUs",
            ));
        }
        Ok(self.keys.insert(peer, key.address, key.len, key.key))
    }

    fn release(&mut self, _: PeerIndex, key: Imported) {
        self.keys.remove(key);
    }

    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome {
        // SAFETY: the contracts are the same.
        unsafe { self.copy(true, from, to, token) }
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        // SAFETY: the contracts are the same.
        unsafe { self.copy(false, into, from, token) }
    }

    fn atomic(&mut self, operation: Atomic, at: Target, token: u64) -> Outcome {
        self.begin(at, 8, token, |_| Kind::Atomic {
            operation,
            guess: 0,
        })
    }
}
