//! One-sided operations.

use std::time::Duration;

use mca_core::link::Atomic;
use mca_msg::{Buffer, Key, Peer, Region, RemoteRegion, Request, TransferError};

use super::Endpoint;

/// Reading and writing peers' memory.
///
/// An operation has finished when its effect is visible at the target. Unfinished ones are in no
/// order. A bad offset, length or key is an error here, and touches nothing.
impl Endpoint {
    /// Makes a region of `len` zero bytes, which peers can attach by its [key](Region::key).
    ///
    /// It stays exposed until it is withdrawn or the endpoint ends.
    #[doc(alias = "register")]
    pub fn expose(&mut self, len: usize) -> Result<Region, TransferError> {
        self.engine.expose(len)
    }

    /// Ends access to a region. It returns when every peer that attached has made progress and let
    /// go, or has failed.
    pub fn withdraw(&mut self, region: Region) -> Result<(), TransferError> {
        self.engine.withdraw(region)
    }

    /// Gets access to a peer's region, or to this endpoint's own. The owner must make progress.
    pub fn attach(&mut self, key: Key) -> Result<RemoteRegion, TransferError> {
        self.engine.attach(key)
    }

    /// Gives up access to a region. Operations already started still finish.
    pub fn detach(&mut self, remote: RemoteRegion) {
        self.engine.detach(remote);
    }

    /// Writes `bytes` at `offset`.
    #[inline]
    pub fn put(
        &mut self,
        to: RemoteRegion,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), TransferError> {
        self.engine.put(to, offset, bytes)
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn get(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), TransferError> {
        self.engine.get(from, offset, bytes)
    }

    /// Starts a put.
    pub fn iput(&mut self, to: RemoteRegion, offset: usize, buffer: impl Into<Buffer>) -> Request {
        self.engine.iput(&[to], offset, buffer.into(), None)
    }

    /// Starts a get of the buffer's length.
    pub fn iget(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        buffer: impl Into<Buffer>,
    ) -> Request {
        self.engine.iget(from, offset, buffer.into())
    }

    /// Starts a put. Once its data is visible, the word at `counter` goes up by one, atomically.
    pub fn iput_signal(
        &mut self,
        to: RemoteRegion,
        offset: usize,
        buffer: impl Into<Buffer>,
        counter: usize,
    ) -> Request {
        self.iput_all(&[to], offset, buffer, counter)
    }

    /// Starts [`Self::iput_signal`] to each of `targets`, from one buffer, as one request.
    ///
    /// If a target has failed, the others are still served and the completion names it.
    pub fn iput_all(
        &mut self,
        targets: &[RemoteRegion],
        offset: usize,
        buffer: impl Into<Buffer>,
        counter: usize,
    ) -> Request {
        self.engine
            .iput(targets, offset, buffer.into(), Some(counter))
    }

    /// Waits until every put and get to `peer` has finished. Their completions stay to be collected.
    ///
    /// # Errors
    /// If the peer failed with some unfinished.
    pub fn flush(&mut self, peer: Peer) -> Result<(), TransferError> {
        self.engine.flush(Some(peer))
    }

    /// [`Self::flush`] for every peer that has some unfinished.
    pub fn flush_all(&mut self) -> Result<(), TransferError> {
        self.engine.flush(None)
    }

    /// Adds to a 64-bit word, wrapping, and returns its old value.
    ///
    /// This and the other atomics are atomic with each other, whatever transports origins use.
    #[inline]
    pub fn fetch_add(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        value: u64,
    ) -> Result<u64, TransferError> {
        self.engine.atomic(remote, offset, Atomic::Add(value))
    }

    /// Stores a 64-bit word, and returns its old value.
    #[inline]
    pub fn fetch_swap(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        value: u64,
    ) -> Result<u64, TransferError> {
        self.engine.atomic(remote, offset, Atomic::Swap(value))
    }

    /// Stores `new` if the word is `expected`, and returns its old value either way.
    #[inline]
    pub fn fetch_compare_swap(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        expected: u64,
        new: u64,
    ) -> Result<u64, TransferError> {
        (self.engine).atomic(remote, offset, Atomic::CompareSwap { expected, new })
    }

    /// Makes progress until the word at `counter` in this process's region is `at_least`, and
    /// returns its value. [`Region::load`] tests it without waiting.
    #[inline]
    pub fn wait_counter(
        &mut self,
        region: &Region,
        counter: usize,
        at_least: u64,
        timeout: Duration,
    ) -> Result<u64, TransferError> {
        self.engine.wait_counter(region, counter, at_least, timeout)
    }
}
