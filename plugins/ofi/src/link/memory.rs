//! Puts and gets. libfabric does not promise that its atomics are atomic with the target's CPUs, so
//! those are left to the layer above.

use mca_core::link::sequence::{seal, unseal};
use mca_core::link::{
    Access, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Span, Target,
};

use super::alias::Alias;
use super::task::{Purpose, Task, unregistered};
use super::{MAX_TASKS, OfiLink, Report};
use crate::endpoint::{Operation, Registration};
use crate::sys;

const KEY_FORMAT: &str = "ofi key 1";

/// Memory that is open to peers.
pub(super) struct Exposed {
    registration: Registration,
    span: Span,
    alias: Option<Alias>,
}

pub(super) struct Key {
    pub(super) peer: PeerIndex,
    key: u64,
    start: u64,
    len: u64,
}

impl OfiLink {
    /// # Safety
    ///
    /// As for [`RemoteMemory::put`] if `access` is `FI_WRITE`, else as for [`RemoteMemory::get`].
    unsafe fn transfer(&mut self, span: Span, target: Target, access: u64, token: u64) -> Outcome {
        let Some(peer) = self.live_peer(target.peer) else {
            return Outcome::Started;
        };
        if peer.tasks >= MAX_TASKS {
            return Outcome::Full;
        }
        let (to, end) = (peer.address, target.offset.checked_add(span.len() as u64));
        let fits = |key: &&Key| key.peer == target.peer && end.is_some_and(|end| end <= key.len);
        let Some(&Key { key, start, .. }) = self.keys.get(&target.key).filter(fits) else {
            self.fail(
                target.peer,
                "its key does not cover the memory that it offered".to_owned(),
            );
            return Outcome::Started;
        };
        if span.is_empty() {
            self.reports.push((target.peer, Report::Done(token)));
            return Outcome::Started;
        }
        let address = start.wrapping_add(target.offset);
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
                Err(_)
                    if !self
                        .tasks
                        .find(|task| task.registration.is_some())
                        .is_empty() =>
                {
                    return Outcome::Full;
                }
                Err(error) => {
                    self.fail(target.peer, error.to_string());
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
                    "over sockets, libfabric cannot take back a message's memory",
                ));
            }
        };
        let span = alias.as_ref().map_or(span, |alias| alias.0);
        let access = match access {
            Access::Read => sys::FI_REMOTE_READ,
            Access::Write => sys::FI_REMOTE_WRITE,
            _ => sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE,
        };
        // SAFETY: the caller keeps the span valid until it is deregistered.
        let registration = unsafe { self.endpoint.register(span, access) }?;
        let name = self.name();
        self.registrations.insert(
            name,
            Exposed {
                registration,
                span,
                alias,
            },
        );
        Ok(name)
    }

    fn deregister(&mut self, registered: Registered) {
        let alias = self
            .registrations
            .remove(&registered)
            .and_then(|exposed| exposed.alias);
        self.blanked.extend(alias.inspect(Alias::blank));
    }

    fn export(
        &mut self,
        registered: Registered,
        _peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        let Exposed {
            registration, span, ..
        } = self
            .registrations
            .get(&registered)
            .ok_or_else(|| LinkError::new("no such registration"))?;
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
        let name = self.name();
        self.keys.insert(
            name,
            Key {
                peer,
                key,
                start,
                len,
            },
        );
        Ok(name)
    }

    fn release(&mut self, _peer: PeerIndex, key: Imported) {
        self.keys.remove(&key);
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
