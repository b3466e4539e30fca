//! Puts, gets and atomics, where a card does them.

use mca_core::gpu::GpuContext;
use mca_core::link::sequence::{seal, unseal};
use mca_core::link::{
    Access, Atomic, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Span, Target,
};

use super::OfiLink;
use super::task::{Lent, Purpose, Task};
use crate::endpoint::{Local, Operation, Registration};
use crate::sys;

const KEY_FORMAT: &str = "ofi key 2";
const NO_WRITES: &str = "this card does not write to a peer's memory by itself";
/// What every registration of GPU memory allows. For reading alone, some kernels would pin blank pages at the
/// addresses that stand for the GPU's.
const ON_GPU: u64 = sys::FI_READ | sys::FI_WRITE;

/// Memory that the caller has registered.
pub(super) struct Exposed {
    /// `None` once it has been ended under a transfer.
    pub(super) registration: Option<Registration>,
    span: Span,
    is_cached: bool,
    /// Whether peers may write it, and then those that have been given its key.
    writers: Option<Vec<PeerIndex>>,
}

impl Exposed {
    fn new(registration: Registration, span: Span, access: u64) -> Self {
        Self {
            registration: Some(registration),
            span,
            is_cached: false,
            writers: (access & sys::FI_REMOTE_WRITE != 0).then(Vec::new),
        }
    }
}

impl OfiLink {
    fn rights(&self, access: Access<'_>) -> Result<u64, LinkError> {
        Ok(match access {
            Access::Local => sys::FI_READ | sys::FI_WRITE,
            Access::Read => sys::FI_REMOTE_READ | sys::FI_WRITE,
            // A writer may read too, to learn that its bytes have landed.
            Access::Write | Access::Region(_) | Access::ReadWrite
                if self.endpoint.limits.writes =>
            {
                sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE
            }
            _ => return Err(LinkError::new(NO_WRITES)),
        })
    }

    /// Notes that a peer is cut. Says whether it could write to any memory.
    pub(super) fn lose_keys(&mut self, peer: PeerIndex) -> bool {
        let all = (self.registrations.iter_mut()).filter_map(|exposed| exposed.writers.as_mut());
        all.map(|writers| writers.extract_if(.., |it| *it == peer).count())
            .sum::<usize>()
            > 0
    }

    /// Finds or makes the registration of a transfer's own memory.
    ///
    /// # Safety
    ///
    /// `span` must stay valid for `access` while the result is kept.
    unsafe fn lend(
        &mut self,
        span: Span,
        within: Option<Registered>,
        access: u64,
    ) -> Result<(Local, Lent), LinkError> {
        let local = |registration: &Registration| Local {
            span,
            descriptor: registration.descriptor(),
        };
        if let Some(name) = within
            && let Ok(exposed) = self.registrations.get_mut(name)
            && let Some(registration) = &exposed.registration
        {
            let lent = if exposed.is_cached {
                Lent::Cached
            } else {
                Lent::Within(name)
            };
            return Ok((local(registration), lent));
        }
        // SAFETY: the caller's promise.
        let own = unsafe { self.endpoint.register(span, access, false) }?;
        Ok((local(&own), Lent::Own(own)))
    }

    /// # Safety
    ///
    /// As for [`RemoteMemory::put`] if `access` is `FI_WRITE`, else as for [`RemoteMemory::get`].
    unsafe fn transfer(&mut self, span: Span, target: Target, access: u64, token: u64) -> Outcome {
        let Some(peer) = self.peers.live(target.peer) else {
            return Outcome::Started;
        };
        if span.is_empty() {
            return Outcome::Done(0);
        } else if !peer.has_room() {
            return Outcome::Full;
        }
        let (to, place) = (peer.own.address, self.keys.locate(target, span.len()));
        let task = place.and_then(|(address, key)| {
            let operation = match access {
                sys::FI_WRITE => Operation::Write { to, address, key },
                _ => Operation::Read {
                    from: to,
                    address,
                    key,
                },
            };
            // SAFETY: the registration ends with the task, before the token is reported.
            let (local, lent) = unsafe { self.lend(span, target.local, access) }?;
            let task = Task::new(Some(target.peer), Purpose::Token(token), operation, local);
            Ok(Task { lent, ..task })
        });
        match task {
            Ok(task) => {
                let index = self.add_task(task);
                self.start(index);
            }
            // Other transfers hold locked memory, and will give it back.
            Err(_) if (self.tasks.iter()).any(|it| matches!(it.lent, Lent::Own(_))) => {
                return Outcome::Full;
            }
            Err(error) => self.peers.fail(target.peer, error),
        }
        Outcome::Started
    }
}

impl RemoteMemory for OfiLink {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        let is_cached = self.caches && matches!(access, Access::Local);
        let access = self.rights(access)?;
        // SAFETY: the caller keeps the span valid while it is used.
        let registration = unsafe { self.endpoint.register(span, access, is_cached) }?;
        Ok(self.registrations.insert(Exposed {
            is_cached,
            ..Exposed::new(registration, span, access)
        }))
    }

    unsafe fn register_gpu(
        &mut self,
        span: Span,
        access: Access<'_>,
        gpu: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        if let Some(why) = &self.no_gpu {
            return Err(LinkError::new(why));
        }
        let (access, ordinal) = (self.rights(access)? | ON_GPU, gpu.ordinal());
        let dma_buf = gpu.open_to_cards(span).map_err(LinkError::new)?;
        let mut made = Err(LinkError::new("the GPU's context was not entered"));
        let mut make = || {
            // SAFETY: the endpoint is for GPUs, and the caller keeps the span valid while it is used.
            made = unsafe {
                self.endpoint
                    .register_gpu(span, access, ordinal, dma_buf.as_ref())
            }
        };
        gpu.enter(&mut make).map_err(LinkError::new)?;
        Ok(self.registrations.insert(Exposed::new(made?, span, access)))
    }

    fn is_registered(&mut self, registered: Registered) -> bool {
        (self.registrations.get_mut(registered)).is_ok_and(|it| it.registration.is_some())
    }

    fn deregister(&mut self, registered: Registered) {
        self.registrations.remove(registered);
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
            writers,
            ..
        } = self.registrations.get_mut(registered)?;
        let registration = registration
            .as_ref()
            .ok_or_else(|| LinkError::new("the registration has been ended"))?;
        if let Some(writers) = writers.as_mut().filter(|it| !it.contains(&peer)) {
            writers.push(peer);
        }
        let start = self.endpoint.address_of(span.start());
        let (len, is_writable) = (span.len() as u64, writers.is_some().into());
        let words = [registration.key(), start, len, is_writable].map(u64::to_le_bytes);
        key.extend(seal(KEY_FORMAT, words.as_flattened()));
        Ok(())
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        let words = unseal(KEY_FORMAT, key).map(<[u8]>::as_chunks);
        let Some((&[key, start, len, is_writable], [])) = words else {
            return Err(LinkError::new("its ofi key is damaged"));
        };
        if is_writable != [0; 8] && !self.endpoint.limits.writes {
            return Err(LinkError::new(NO_WRITES));
        }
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

    fn atomic(&mut self, operation: Atomic, at: Target, token: u64) -> Outcome {
        let Some(peer) = self.peers.live(at.peer) else {
            return Outcome::Started;
        };
        if !(self.endpoint.limits.atomics && peer.has_room()) {
            return Outcome::Full;
        }
        let to = peer.own.address;
        let place = self.keys.locate(at, 8);
        let is_valid = place.is_ok();
        let task = place.and_then(|(address, key)| {
            let operation = Operation::Atomic {
                to,
                address,
                key,
                operation,
            };
            let buffer = self.buffers.take(&self.endpoint)?;
            Ok(Task::new(
                Some(at.peer),
                Purpose::Atomic(token),
                operation,
                buffer,
            ))
        });
        match task {
            Ok(task) => {
                let index = self.add_task(task);
                self.start(index);
            }
            Err(_) if is_valid && self.expects_buffers() => return Outcome::Full,
            Err(error) => self.peers.fail(at.peer, error),
        }
        Outcome::Started
    }
}
