//! Blocking calls on the caller's slices.

#![allow(unsafe_code)]

use mca_msg::engine::Begun;
use mca_msg::{CommId, Match, Peer, RemoteRegion, Status, TransferError};

use super::Endpoint;

/// Ends the endpoint if a call unwinds, so that nothing keeps the caller's slice.
struct Lent<'a>(&'a mut Endpoint);

impl Drop for Lent<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.end("a call panicked while it had borrowed memory");
    }
}

impl Endpoint {
    /// Runs `call`, which lends slices and has them back when it returns.
    #[inline(always)]
    pub(super) fn lending<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        self.engine();
        let lent = Lent(self);
        let result = call(lent.0);
        std::mem::forget(lent);
        result
    }

    /// Waits for what has begun. Its value is what an atomic found.
    #[inline(always)]
    pub(super) fn complete(&mut self, begun: Begun) -> Result<u64, TransferError> {
        match begun {
            Begun::Done(value) => Ok(value),
            Begun::Pending(request) => self.complete_slowly(request),
        }
    }

    #[inline(never)]
    fn complete_slowly(&mut self, request: mca_msg::Request) -> Result<u64, TransferError> {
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
    #[inline]
    pub fn send_in(
        &mut self,
        comm: CommId,
        peer: Peer,
        tag: u64,
        bytes: &[u8],
    ) -> Result<(), TransferError> {
        self.lending(|endpoint| {
            // SAFETY: the request has no timeout, so it has finished when the wait ends.
            let begun = unsafe { endpoint.engine.send_from(peer, comm, tag, bytes) };
            endpoint.complete(begun).map(drop)
        })
    }

    /// Receives the oldest message that `wanted` takes into the start of `bytes`.
    ///
    /// From any source, it fails as [`Self::wait`] does.
    #[inline]
    pub fn recv(&mut self, wanted: Match, bytes: &mut [u8]) -> Result<Status, TransferError> {
        self.lending(|endpoint| {
            // SAFETY: as in `send_in`.
            let request = unsafe { endpoint.engine.irecv_into(wanted, bytes) };
            endpoint.block(request);
            endpoint.engine.take_result(request)
        })
    }

    /// Writes `bytes` at `offset`.
    #[inline]
    pub fn put(
        &mut self,
        to: RemoteRegion,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), TransferError> {
        self.lending(|endpoint| {
            // SAFETY: as in `send_in`.
            let begun = unsafe { endpoint.engine.put_from(to, offset, bytes) }?;
            endpoint.complete_access(begun).map(drop)
        })
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn get(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), TransferError> {
        self.lending(|endpoint| {
            // SAFETY: as in `send_in`.
            let begun = unsafe { endpoint.engine.get_into(from, offset, bytes) }?;
            endpoint.complete_access(begun).map(drop)
        })
    }
}
