//! Puts and gets. Atomics are left to the layer above.
//!
//! No protocol of `amo_offload.c` or `amo_sw.c` has `UCP_PROTO_COMMON_INIT_FLAG_ERR_HANDLING`, so an atomic fails
//! an endpoint that survives its peer's death. The old protocols have no such check, but want every operation of
//! `UCP_ATOMIC_FOP_MASK`, which a card that is atomic with the CPU never lists (`uct_rc_iface_query`). For any
//! origin without them, the target's CPU does the atomic unasked, even beside its card (`ucp_atomic_req_handler`).

use std::{ptr, slice};

use mca_core::gpu::GpuContext;
use mca_core::link::sequence::{seal, unseal};
use mca_core::link::{
    Access, Imported, LinkError, Outcome, PeerIndex, Registered, RemoteMemory, Span, Target,
};

use super::UcxLink;
use super::request::{Pending, Purpose, Request, on_host};
use crate::sys;

const KEY_FORMAT: &str = "ucx key 1";

pub(super) struct Registration {
    handle: sys::ucp_mem_h,
    span: Span,
}

impl UcxLink {
    /// Frees a key that no unfinished operation uses.
    pub(super) fn destroy_key(&self, key: sys::ucp_rkey_h) {
        // SAFETY: it has been taken out of `keys`, so this is its last use.
        self.context
            .with(|api| unsafe { api.ucp_rkey_destroy(key) });
    }

    pub(super) fn unmap(&self, registration: Registration) {
        // SAFETY: the handle is live, and forgotten here.
        self.context
            .with(|api| unsafe { api.ucp_mem_unmap(self.context.handle, registration.handle) });
    }

    /// UCX registers all memory for writing, and fails the connection if a send's pages are read-only.
    /// With its cache, asking first costs nothing.
    ///
    /// # Safety
    ///
    /// `span` must be readable.
    pub(super) unsafe fn can_register(&mut self, span: Span) -> bool {
        // SAFETY: nothing uses the registration.
        let registered = unsafe { self.register(span, Access::Local) };
        registered.map(|it| self.deregister(it)).is_ok()
    }

    /// The endpoint, address and key for `len` bytes at `target`, or else the operation's outcome.
    fn aim(
        &mut self,
        target: Target,
        len: usize,
    ) -> Result<(sys::ucp_ep_h, u64, sys::ucp_rkey_h), Outcome> {
        let peer = self.connected(target.peer).ok_or(Outcome::Started)?;
        if !peer.has_room() {
            return Err(Outcome::Full);
        }
        let endpoint = peer.own.endpoint;
        self.note_loan(target.peer);
        // Over TCP nothing else checks bounds.
        let (address, key) = self.keys.locate(target, len).map_err(|error| {
            self.peers.fail(target.peer, error);
            Outcome::Started
        })?;
        Ok((endpoint, address, key))
    }

    /// The parameters of a put or get, with the registration that it names.
    fn within(&mut self, target: Target) -> sys::ucp_request_param_t {
        let mut params = on_host();
        if let Some(Ok(local)) = target.local.map(|name| self.registrations.get_mut(name)) {
            params.op_attr_mask |= sys::UCP_OP_ATTR_FIELD_MEMH;
            params.memh = local.handle;
        }
        params
    }

    fn started(&mut self, request: Request, peer: PeerIndex, purpose: Purpose) -> Outcome {
        self.track(Pending::new(request, peer, purpose));
        Outcome::Started
    }
}

impl RemoteMemory for UcxLink {
    unsafe fn register(&mut self, span: Span, access: Access<'_>) -> Result<Registered, LinkError> {
        let read = sys::UCP_MEM_MAP_PROT_LOCAL_READ | sys::UCP_MEM_MAP_PROT_REMOTE_READ;
        let write = sys::UCP_MEM_MAP_PROT_LOCAL_WRITE | sys::UCP_MEM_MAP_PROT_REMOTE_WRITE;
        let prot = match access {
            Access::Local => sys::UCP_MEM_MAP_PROT_LOCAL_READ | sys::UCP_MEM_MAP_PROT_LOCAL_WRITE,
            // A late put then lands in pages that nothing else will ever have.
            Access::Region(_) => read | write,
            _ if self.caches => return Err(LinkError::new("UCX's cache would keep its key alive")),
            Access::Read => read,
            _ => read | write,
        };
        let fields = sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
            | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH
            | sys::UCP_MEM_MAP_PARAM_FIELD_PROT
            | sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        let params = sys::ucp_mem_map_params {
            field_mask: fields.into(),
            address: span.start().cast(),
            length: span.len(),
            prot,
            memory_type: sys::UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        let (context, mut handle) = (&self.context, ptr::null_mut());
        // SAFETY: the caller keeps the span valid until it is deregistered.
        let mapped = context.call("register memory", |api| unsafe {
            api.ucp_mem_map(context.handle, &params, &mut handle)
        });
        mapped.map_err(LinkError::new)?;
        Ok(self.registrations.insert(Registration { handle, span }))
    }

    /// `ucp_mem_map` succeeds though no card has taken the memory, and nothing reports that. UCX then emulates
    /// puts and gets with copies at both ends, as it does for any get of up to 64 bytes into a GPU.
    unsafe fn register_gpu(
        &mut self,
        _: Span,
        _: Access<'_>,
        _: &dyn GpuContext,
    ) -> Result<Registered, LinkError> {
        Err(LinkError::new(
            "ucx is not given GPU memory, since UCX does not say whether its card or the CPU would move it; \
             use the verbs or ofi transport",
        ))
    }

    fn deregister(&mut self, registered: Registered) {
        if let Some(registration) = self.registrations.remove(registered) {
            self.unmap(registration);
        }
    }

    fn export(
        &mut self,
        registered: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        // Closing this endpoint is what cuts the peer off later.
        self.connected(peer);
        self.note_loan(peer);
        let Registration { handle, span } = self.registrations.get_mut(registered)?;
        let (context, mut packed, mut len) = (&self.context, ptr::null_mut(), 0);
        let place = [span.start().addr(), span.len()].map(|word| (word as u64).to_le_bytes());
        // SAFETY: the handle is live, and the packed key is copied before its release.
        unsafe {
            let made = context.call("make a key", |api| {
                api.ucp_rkey_pack(context.handle, *handle, &mut packed, &mut len)
            });
            made.map_err(LinkError::new)?;
            key.extend(seal(
                KEY_FORMAT,
                &[
                    place.as_flattened(),
                    slice::from_raw_parts(packed.cast(), len),
                ]
                .concat(),
            ));
            context.with(|api| api.ucp_rkey_buffer_release(packed));
        }
        Ok(())
    }

    fn import(&mut self, peer: PeerIndex, key: &[u8]) -> Result<Imported, LinkError> {
        let parts = unseal(KEY_FORMAT, key).and_then(<[u8]>::split_first_chunk::<16>);
        let (place, packed) = parts.ok_or_else(|| LinkError::new("its ucx key is damaged"))?;
        let [start, len] = [0, 1].map(|index| u64::from_le_bytes(place.as_chunks().0[index]));
        let endpoint = self
            .connected(peer)
            .ok_or_else(|| LinkError::new("the peer is gone"))?
            .own
            .endpoint;
        let mut handle = ptr::null_mut();
        // SAFETY: the endpoint is live, and the key passed its checksum.
        let unpack = |api: &sys::Ucp| unsafe {
            api.ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut handle)
        };
        self.context
            .call("read a key", unpack)
            .map_err(LinkError::new)?;
        Ok(self.keys.insert(peer, start, len, handle))
    }

    fn release(&mut self, _peer: PeerIndex, key: Imported) {
        if let Some(key) = self.keys.remove(key) {
            self.destroy_key(key);
        }
    }

    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome {
        let (endpoint, address, key) = match self.aim(to, from.len()) {
            Ok(aim) => aim,
            Err(outcome) => return outcome,
        };
        let params = self.within(to);
        // SAFETY: the caller lends `from` until the flush that follows is reported.
        let put = self.context.with(|api| unsafe {
            api.ucp_put_nbx(
                endpoint,
                from.start().cast(),
                from.len(),
                address,
                key,
                &params,
            )
        });
        match Request::new(put) {
            Request::Ended(sys::UCS_OK) => {}
            failed @ Request::Ended(_) => return self.started(failed, to.peer, Purpose::Nothing),
            running => self.track(Pending::new(running, to.peer, Purpose::Borrow)),
        }
        // A put ends when its source is free. Only a flush says that the bytes have landed.
        let flush = self.flush_endpoint(endpoint);
        self.started(flush, to.peer, Purpose::Token(token))
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        let (endpoint, address, key) = match self.aim(from, into.len()) {
            Ok(aim) => aim,
            Err(outcome) => return outcome,
        };
        let params = self.within(from);
        // SAFETY: the caller lends `into` until this is reported.
        let get = self.context.with(|api| unsafe {
            api.ucp_get_nbx(
                endpoint,
                into.start().cast(),
                into.len(),
                address,
                key,
                &params,
            )
        });
        self.started(Request::new(get), from.peer, Purpose::Token(token))
    }
}
