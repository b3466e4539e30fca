//! Blocking calls on the caller's slices.

#![allow(unsafe_code)]

use mca_msg::engine::Begun;
use mca_msg::{CommId, Match, Peer, RemoteRegion, Request, Status, TransferError};

use super::Endpoint;

/// Ends the endpoint if a call unwinds, so that nothing keeps the caller's slice.
pub(super) struct Lent<'a>(pub(super) &'a mut Endpoint);

impl Drop for Lent<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.end("a call panicked while it had borrowed memory");
    }
}

impl<'a> Lent<'a> {
    #[inline(always)]
    pub(super) fn new(endpoint: &'a mut Endpoint) -> Self {
        endpoint.engine();
        Self(endpoint)
    }

    /// The call has its slices back.
    #[inline(always)]
    pub(super) fn returned<T>(self, result: T) -> T {
        std::mem::forget(self);
        result
    }
}

impl Endpoint {
    /// Waits for what has begun. Its value is what an atomic found.
    #[inline(always)]
    pub(super) fn complete(&mut self, begun: Begun) -> Result<u64, TransferError> {
        match begun {
            Begun::Done(value) => Ok(value),
            Begun::Pending(request) => self.complete_slowly(request),
        }
    }

    #[inline(never)]
    fn complete_slowly(&mut self, request: Request) -> Result<u64, TransferError> {
        let done = self.wait(request);
        done.result.map(|_| done.output.value().unwrap_or(0))
    }

    /// Sends a message, and returns when it no longer needs this process to make progress.
    ///
    /// A large message, or one to a peer that has fallen behind, waits for its receive. Endpoints
    /// that so wait for each other get [`TransferError::Deadlock`].
    #[inline]
    pub fn send(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> Result<(), TransferError> {
        self.send_in(CommId::default(), peer, tag, bytes)
    }

    /// [`Self::send`], in a tag space.
    #[inline(always)]
    pub fn send_in(
        &mut self,
        comm: CommId,
        peer: Peer,
        tag: u64,
        bytes: &[u8],
    ) -> Result<(), TransferError> {
        let lent = Lent::new(self);
        // SAFETY: the request has no timeout, so it has finished when the wait ends.
        let begun = unsafe { lent.0.engine.send_from(peer, comm, tag, bytes) };
        let result = lent.0.complete(begun).map(drop);
        lent.returned(result)
    }

    /// Sends a message if that needs no request, as a short one in shared memory mostly does. If it
    /// returns false it has done nothing, and another call must send it or find the error.
    #[inline(always)]
    #[doc(alias = "inject")]
    pub fn try_send(&mut self, peer: Peer, tag: u64, bytes: &[u8]) -> bool {
        self.try_send_in(CommId::default(), peer, tag, bytes)
    }

    /// [`Self::try_send`], in a tag space.
    #[inline(always)]
    pub fn try_send_in(&mut self, comm: CommId, peer: Peer, tag: u64, bytes: &[u8]) -> bool {
        self.engine().try_send(peer, comm, tag, bytes)
    }

    /// Receives the oldest message that `wanted` takes into the start of `bytes`.
    ///
    /// From any source, it fails as [`Self::wait`] does.
    #[inline(always)]
    pub fn recv(&mut self, wanted: Match, bytes: &mut [u8]) -> Result<Status, TransferError> {
        let lent = Lent::new(self);
        if let Some(status) = lent.0.engine.recv_at_once(wanted, bytes) {
            lent.0.engine.flush();
            return lent.returned(Ok(status));
        }
        // SAFETY: as in `send_in`.
        let request = unsafe { lent.0.engine.irecv_into(wanted, bytes) };
        lent.0.block_out_of_line(request);
        let result = lent.0.engine.take_result(request);
        lent.returned(result)
    }

    /// Starts a send from a slice that the request does not keep, as a [`Task`](crate::Task) may of its own memory.
    ///
    /// # Safety
    /// The bytes must stay, unchanged, until the request has been collected or the endpoint has ended. It must
    /// not be released or given a timeout, nor be under way when the endpoint is shared.
    #[inline(always)]
    pub unsafe fn isend_from(
        &mut self,
        comm: CommId,
        peer: Peer,
        tag: u64,
        bytes: &[u8],
    ) -> Request {
        // SAFETY: the caller's promise.
        unsafe { self.engine().isend_from(peer, comm, tag, bytes) }
    }

    /// Starts a receive into such a slice.
    ///
    /// # Safety
    /// As for [`Self::isend_from`], and nothing else may read the bytes meanwhile.
    #[inline(always)]
    pub unsafe fn irecv_into(&mut self, wanted: Match, bytes: &mut [u8]) -> Request {
        // SAFETY: the caller's promise.
        unsafe { self.engine().irecv_into(wanted, bytes) }
    }

    /// Writes `bytes` at `offset`.
    #[inline]
    pub fn put(
        &mut self,
        to: RemoteRegion,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), TransferError> {
        let lent = Lent::new(self);
        // SAFETY: as in `send_in`.
        let begun = unsafe { lent.0.engine.put_from(to, offset, bytes) };
        let result = begun.and_then(|begun| lent.0.complete_access(begun));
        lent.returned(result.map(drop))
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn get(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), TransferError> {
        let lent = Lent::new(self);
        // SAFETY: as in `send_in`.
        let begun = unsafe { lent.0.engine.get_into(from, offset, bytes) };
        let result = begun.and_then(|begun| lent.0.complete_access(begun));
        lent.returned(result.map(drop))
    }
}
