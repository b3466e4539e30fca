//! One-sided operations.

use std::time::Duration;

use mca_core::link::Atomic;
use mca_msg::engine::Begun;
use mca_msg::{Buffer, Key, Op, Peer, Region, RemoteRegion, Request, TransferError};

use super::Endpoint;

/// Operations that finish at once make no progress, so every so many do, to hear revocations.
const ACCESSES_PER_POLL: u32 = 1024;
/// A counter is watched for this many polls before that becomes a request.
const COUNTER_SPINS: u32 = 256;

/// Reading and writing peers' memory.
///
/// An operation has finished when its effect is visible at the target. Unfinished ones are in no
/// order. A bad offset, length or key is an error here, and touches nothing.
impl Endpoint {
    /// Makes a region of `len` zero bytes, which peers can attach by its [key](Region::key).
    ///
    /// It stays exposed until it is withdrawn or dropped, or the endpoint ends.
    #[doc(alias = "register")]
    pub fn expose(&mut self, len: usize) -> Result<Region, TransferError> {
        self.engine().expose(len)
    }

    /// Makes a region of memory that is already there, with no copy. A [shared](Buffer::shared)
    /// buffer can only be read. Any other is handed over, until [`Self::reclaim`].
    pub fn expose_buffer(&mut self, buffer: impl Into<Buffer>) -> Result<Region, TransferError> {
        let buffer = buffer.into();
        self.engine().expose_buffer(buffer)
    }

    /// Ends access to a region. It returns when every peer that attached has made progress and let
    /// go, or has failed.
    pub fn withdraw(&mut self, region: Region) -> Result<(), TransferError> {
        self.reclaim(region).map(drop)
    }

    /// As [`Self::withdraw`], and hands back what [`Self::expose_buffer`] was given.
    pub fn reclaim(&mut self, region: Region) -> Result<Buffer, TransferError> {
        Ok(self.run(Op::withdraw(region)).into_result()?.1)
    }

    /// Gets access to a peer's region, or to this endpoint's own. The owner must make progress.
    pub fn attach(&mut self, key: Key) -> Result<RemoteRegion, TransferError> {
        let done = self.run(Op::attach(key));
        done.result
            .and(done.output.region().ok_or(TransferError::UnknownRequest))
    }

    /// Gives up access to a region. Operations already started still finish.
    pub fn detach(&mut self, remote: RemoteRegion) {
        self.engine().detach(remote);
    }

    /// Starts a put.
    pub fn iput(&mut self, to: RemoteRegion, offset: usize, buffer: impl Into<Buffer>) -> Request {
        let buffer = buffer.into();
        let request = self.engine().iput(&[to], offset, buffer, None);
        self.count_access();
        request
    }

    /// Starts a get of the buffer's length.
    pub fn iget(
        &mut self,
        from: RemoteRegion,
        offset: usize,
        buffer: impl Into<Buffer>,
    ) -> Request {
        let buffer = buffer.into();
        let request = self.engine().iget(from, offset, buffer);
        self.count_access();
        request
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
        let buffer = buffer.into();
        let request = self.engine().iput(targets, offset, buffer, Some(counter));
        self.count_access();
        request
    }

    /// Waits until every put and get to `peer` has finished. Their completions stay to be collected.
    ///
    /// # Errors
    /// If the peer failed with some unfinished.
    pub fn flush(&mut self, peer: Peer) -> Result<(), TransferError> {
        self.run(Op::flush(peer)).result.map(drop)
    }

    /// [`Self::flush`] for every peer that has some unfinished.
    pub fn flush_all(&mut self) -> Result<(), TransferError> {
        self.run(Op::flush_all()).result.map(drop)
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
        self.atomic(remote, offset, Atomic::Add(value))
    }

    /// Stores a 64-bit word, and returns its old value.
    #[inline]
    pub fn fetch_swap(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        value: u64,
    ) -> Result<u64, TransferError> {
        self.atomic(remote, offset, Atomic::Swap(value))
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
        self.atomic(remote, offset, Atomic::CompareSwap { expected, new })
    }

    /// Makes progress until the word at `counter` in this process's region is `at_least`, and
    /// returns its value. [`Region::load`] tests it without waiting.
    ///
    /// # Errors
    /// If the time runs out, if a peer is lost that no call has reported, or if the last one leaves.
    #[inline]
    pub fn wait_counter(
        &mut self,
        region: &Region,
        counter: usize,
        at_least: u64,
        timeout: Duration,
    ) -> Result<u64, TransferError> {
        self.engine().flush();
        for _ in 0..COUNTER_SPINS {
            let value = region.load(counter)?;
            if value >= at_least {
                return Ok(value);
            }
            self.spins = self.spins.wrapping_add(1);
            self.spin();
        }
        self.wait_counter_slowly(
            region,
            counter,
            Op::counter(region, counter, at_least).timeout(timeout),
        )
    }

    #[inline(never)]
    fn wait_counter_slowly(
        &mut self,
        region: &Region,
        counter: usize,
        op: Op,
    ) -> Result<u64, TransferError> {
        let done = self.run(op);
        match done.result {
            Err(TransferError::TimedOut) => {
                Err(TransferError::counter_timeout(region.load(counter)?))
            }
            result => result.map(|_| done.output.value().unwrap_or(0)),
        }
    }

    #[inline(always)]
    fn atomic(
        &mut self,
        remote: RemoteRegion,
        offset: usize,
        operation: Atomic,
    ) -> Result<u64, TransferError> {
        let begun = self.engine().atomic(remote, offset, operation)?;
        self.complete_access(begun)
    }

    #[inline(always)]
    pub(super) fn complete_access(&mut self, begun: Begun) -> Result<u64, TransferError> {
        let value = self.complete(begun);
        self.count_access();
        value
    }

    #[inline(always)]
    fn count_access(&mut self) {
        self.accesses = self.accesses.wrapping_add(1);
        if self.accesses.is_multiple_of(ACCESSES_PER_POLL) {
            self.progress();
        }
    }
}
