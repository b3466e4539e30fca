//! Puts and gets. libfabric does not promise that its atomics are atomic with the target's CPUs, so
//! those are left to the layer above.

use mca_core::link::sequence::{seal, unseal};
use mca_core::link::{
    Access, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Span, Target,
};

use super::alias::Alias;
use super::task::{Purpose, Task, unregistered};
use super::{OfiLink, Report};
use crate::endpoint::{Operation, Registration};
use crate::sys;

const KEY_FORMAT: &str = "ofi key 1";

/// Memory that is open to peers.
pub(super) struct Exposed {
    registration: Registration,
    span: Span,
    alias: Option<Alias>,
    /// The peers that have been given its key.
    holders: Vec<PeerIndex>,
    /// Whether one of those has been cut, and so may be in the middle of a transfer for ever.
    is_key_lost: bool,
}

impl OfiLink {
    /// Notes that a peer is cut. Says whether it held a key.
    pub(super) fn lose_keys(&mut self, peer: PeerIndex) -> bool {
        let mut any = false;
        for exposed in self.registrations.iter_mut() {
            if let Some(at) = exposed.holders.iter().position(|&holder| holder == peer) {
                exposed.holders.swap_remove(at);
                (exposed.is_key_lost, any) = (true, true);
            }
        }
        any
    }

    pub(super) fn withdraw(&mut self, exposed: Exposed) {
        drop(exposed.registration);
        let reachable = exposed.alias.filter(|_| exposed.is_key_lost);
        self.blanked.extend(reachable.inspect(Alias::blank));
    }

    /// # Safety
    ///
    /// As for [`RemoteMemory::put`] if `access` is `FI_WRITE`, else as for [`RemoteMemory::get`].
    unsafe fn transfer(&mut self, span: Span, target: Target, access: u64, token: u64) -> Outcome {
        let Some(peer) = self.peers.live(target.peer) else {
            return Outcome::Started;
        };
        if !peer.has_room() {
            return Outcome::Full;
        }
        let to = peer.own.address;
        let (address, key) = match self.keys.locate(target, span.len()) {
            Ok(found) => found,
            Err(error) => {
                self.peers.fail(target.peer, error);
                return Outcome::Started;
            }
        };
        if span.is_empty() {
            self.reports.push((target.peer, Report::Done(token)));
            return Outcome::Started;
        }
        let operation = match access {
            sys::FI_WRITE => Operation::Write { to, address, key },
            _ => Operation::Read {
                from: to,
                address,
                key,
            },
        };
        let mut task = Task::new(
            Some(target.peer),
            Purpose::Token(token),
            operation,
            unregistered(span),
        );
        if self.endpoint.limits.registers_local {
            // SAFETY: the registration ends with the task, before the token is reported.
            let register = |span| unsafe { self.endpoint.register(span, access) };
            let mut registered = register(span);
            // rxm registers only writable pages, and a put's source may be a constant.
            if registered.is_err() && access == sys::FI_WRITE {
                // SAFETY: the caller lends the source for reading.
                task.copy =
                    unsafe { std::slice::from_raw_parts(span.start(), span.len()) }.to_vec();
                task.local.span = Span::new(task.copy.as_mut_ptr(), span.len());
                registered = register(task.local.span);
            }
            match registered {
                Ok(registration) => {
                    task.local.descriptor = registration.descriptor();
                    task.registration = Some(registration);
                }
                // Other transfers hold locked memory, and will give it back.
                Err(_) if self.tasks.iter().any(|task| task.registration.is_some()) => {
                    return Outcome::Full;
                }
                Err(error) => {
                    self.peers.fail(target.peer, error);
                    return Outcome::Started;
                }
            }
        }
        let index = self.add_task(task);
        self.start(index);
        Outcome::Started
    }
}

impl RemoteMemory for OfiLink {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        let alias = match access {
            _ if !self.abilities.copies_on_cpu => None,
            Access::Region(file) => Some(Alias::new(file, span.len())?),
            _ => {
                return Err(LinkError::new(
                    "over sockets, libfabric cannot take back memory that has no file",
                ));
            }
        };
        let span = alias.as_ref().map_or(span, |alias| alias.0);
        let access = match access {
            Access::Read => sys::FI_REMOTE_READ,
            Access::Write => sys::FI_REMOTE_WRITE,
            Access::Region(_) => sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
            // A cached key goes on working, so a late put would reach memory that was taken back.
            Access::ReadWrite if !self.endpoint.limits.caches => {
                sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE
            }
            _ => {
                return Err(LinkError::new(
                    "libfabric could not take this memory back from a peer",
                ));
            }
        };
        // SAFETY: the caller keeps the span valid until it is deregistered.
        let registration = unsafe { self.endpoint.register(span, access) }?;
        Ok(self.registrations.insert(Exposed {
            registration,
            span,
            alias,
            holders: Vec::new(),
            is_key_lost: false,
        }))
    }

    fn deregister(&mut self, registered: Registered) {
        if let Some(exposed) = self.registrations.remove(registered) {
            self.withdraw(exposed);
        }
    }

    fn export(
        &mut self,
        registered: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        let Exposed {
            registration,
            span,
            holders,
            ..
        } = self.registrations.get_mut(registered)?;
        if !holders.contains(&peer) {
            holders.push(peer);
        }
        let start = if self.endpoint.limits.addresses_virtually {
            span.start().addr()
        } else {
            0
        };
        let words = [registration.key(), start as u64, span.len() as u64].map(u64::to_le_bytes);
        key.extend(seal(KEY_FORMAT, words.as_flattened()));
        Ok(())
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        let Some((&[key, start, len], [])) = unseal(KEY_FORMAT, key).map(<[u8]>::as_chunks) else {
            return Err(LinkError::new("its ofi key is damaged"));
        };
        let [key, start, len] = [key, start, len].map(u64::from_le_bytes);
        Ok(self.keys.insert(peer, start, len, key))
    }

    fn release(&mut self, _peer: PeerIndex, key: Imported) {
        self.keys.remove(key);
    }

    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome {
        // SAFETY: the same terms.
        unsafe { self.transfer(from, to, sys::FI_WRITE, token) }
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        // SAFETY: the same terms.
        unsafe { self.transfer(into, from, sys::FI_READ, token) }
    }
}
