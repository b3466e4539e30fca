//! A plugin's `mca_memory_ops` as [`RemoteMemory`].

use std::os::fd::{AsRawFd, RawFd};

use mca_core::gpu::GpuContext;
use mca_core::link::{
    Access, Atomic, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Span, Target,
};

use super::link::fallible;
use crate::table::{self, State};

/// The remote memory extension of an open link.
pub(super) struct Memory {
    state: State,
    knows_read_write: bool,
    put: table::Transfer,
    get: table::Transfer,
    atomic: Option<table::Atomic>,
    transfer: Option<table::TransferWithin>,
    register: table::Register,
    register_gpu: Option<table::RegisterGpu>,
    deregister: table::Deregister,
    export: table::ExportKey,
    import: table::ImportKey,
    release: table::ReleaseKey,
}

impl Memory {
    pub(super) fn new(link: &table::Link, ops: &table::MemoryOps) -> Option<Self> {
        Some(Self {
            state: link.state,
            knows_read_write: link.flags & table::LINK_READ_WRITE != 0,
            put: ops.put?,
            get: ops.get?,
            atomic: ops.atomic.or(ops.card_atomic),
            transfer: ops.transfer,
            register: ops.register_memory?,
            // Only `transfer` names a registration, without which the plugin would take it for host memory.
            register_gpu: ops.transfer.and(ops.register_gpu),
            deregister: ops.deregister?,
            export: ops.export_key?,
            import: ops.import_key?,
            release: ops.release_key?,
        })
    }

    /// The code of an access that the plugin knows, and its file.
    fn encode(&self, access: Access<'_>) -> Result<(u32, RawFd), LinkError> {
        Ok(match access {
            Access::Read => (table::ACCESS_READ, -1),
            Access::Write => (table::ACCESS_WRITE, -1),
            Access::Region(file) => (table::ACCESS_REGION, file.as_raw_fd()),
            Access::ReadWrite if self.knows_read_write => (table::ACCESS_READ_WRITE, -1),
            Access::Local if self.transfer.is_some() => (table::ACCESS_LOCAL, -1),
            _ => {
                return Err(LinkError::new(
                    "the plugin does not know this kind of access",
                ));
            }
        })
    }

    /// # Safety
    ///
    /// As for [`RemoteMemory::put`] or [`RemoteMemory::get`].
    #[inline]
    unsafe fn transfer(&mut self, is_put: bool, span: Span, at: Target, token: u64) -> Outcome {
        let (link, start, len) = (self.state, span.start(), span.len());
        let plain = if is_put { self.put } else { self.get };
        // SAFETY: the link is open, and the caller lends the span on the header's terms.
        let code = unsafe {
            match self.transfer.zip(at.local) {
                Some((within, local)) => within(
                    link, is_put, start, len, local, at.peer, at.key, at.offset, token,
                ),
                None => plain(link, start, len, at.peer, at.key, at.offset, token),
            }
        };
        outcome(code, 0)
    }
}

fn outcome(code: u32, found: u64) -> Outcome {
    match code {
        table::OUTCOME_DONE => Outcome::Done(found),
        table::OUTCOME_STARTED => Outcome::Started,
        _ => Outcome::Full,
    }
}

impl RemoteMemory for Memory {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        let (access, file) = self.encode(access)?;
        // SAFETY: the link is open, and the caller lends the span on the header's terms.
        Ok(fallible(|reply| unsafe {
            (self.register)(self.state, span.start(), span.len(), access, file, reply)
        })?
        .0)
    }

    unsafe fn register_gpu(
        &mut self,
        span: Span,
        access: Access<'_>,
        gpu: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        let register = self.register_gpu.ok_or_else(|| {
            LinkError::new("the plugin does not register GPU memory; use a later release of it, or another transport")
        })?;
        let (access, _) = self.encode(access)?;
        // SAFETY: the link is open, and the span and the GPU are lent on the header's terms.
        let call = |gpu, reply| unsafe {
            register(self.state, span.start(), span.len(), access, gpu, reply)
        };
        Ok(fallible(|reply| super::gpu::lend(gpu, |gpu| call(gpu, reply)))?.0)
    }

    fn deregister(&mut self, registered: Registered) {
        // SAFETY: the link is open.
        unsafe { (self.deregister)(self.state, registered) }
    }

    fn export(
        &mut self,
        registered: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        // SAFETY: the link is open.
        let ((), answer) =
            fallible(|reply| unsafe { (self.export)(self.state, registered, peer, reply) })?;
        if answer.bytes.len() > 900 {
            return Err(LinkError::new("the plugin's key is longer than 900 bytes"));
        }
        key.extend_from_slice(&answer.bytes);
        Ok(())
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        // SAFETY: the link is open, and the key outlives the call.
        Ok(fallible(|reply| unsafe {
            (self.import)(self.state, peer, key.as_ptr(), key.len(), reply)
        })?
        .0)
    }

    fn release(&mut self, peer: PeerIndex, key: Imported) {
        // SAFETY: the link is open.
        unsafe { (self.release)(self.state, peer, key) }
    }

    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome {
        // SAFETY: the same terms.
        unsafe { self.transfer(true, from, to, token) }
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        // SAFETY: the same terms.
        unsafe { self.transfer(false, into, from, token) }
    }

    fn atomic(&mut self, operation: Atomic, at: Target, token: u64) -> Outcome {
        let Some(atomic) = self.atomic else {
            return Outcome::Full;
        };
        let (operation, operand, expected) = match operation {
            Atomic::Add(operand) => (table::ATOMIC_ADD, operand, 0),
            Atomic::Swap(operand) => (table::ATOMIC_SWAP, operand, 0),
            Atomic::CompareSwap { expected, new } => (table::ATOMIC_COMPARE_SWAP, new, expected),
        };
        let mut found = 0;
        // SAFETY: the link is open, and `found` outlives the call.
        let code = unsafe {
            atomic(
                self.state, operation, operand, expected, at.peer, at.key, at.offset, token,
                &mut found,
            )
        };
        outcome(code, found)
    }
}
