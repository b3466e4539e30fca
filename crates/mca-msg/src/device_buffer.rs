//! The caller's memory on a GPU.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use mca_core::gpu::{Fence, Location};
use mca_core::link::Span;

use crate::error::{TransferError, part_of};
use crate::gpu::{Gpu, has_passed};
use crate::mailbox::{Dropped, Mailbox};
use crate::message::Peer;
use crate::pins::Pins;

/// Memory on a GPU. It goes wherever a [`Buffer`](crate::Buffer) does, and
/// [`into_owner`](crate::Buffer::into_owner) takes it out of a completion's.
///
/// A request begins after the work that was queued on the buffer's stream when it was submitted. Once it has
/// finished, the memory is free for any stream.
///
/// Neighbours map a buffer once, and RDMA cards register it once, so keep it for the next request.
pub struct DeviceBuffer {
    pub(crate) span: Span,
    pub(crate) is_writable: bool,
    stream: usize,
    /// What its request has yet to wait for.
    fence: Option<Box<dyn Fence>>,
    pub(crate) whole: Arc<Whole>,
}

/// What keeps the memory. An endpoint holds it for as long as a neighbour has the memory mapped.
pub(crate) type Keeper = Arc<Mutex<dyn Send>>;

/// What the parts of a buffer share.
pub(crate) struct Whole {
    pub(crate) gpu: Gpu,
    pub(crate) span: Span,
    /// Not 0, and never used again.
    pub(crate) name: u64,
    pub(crate) pins: Arc<Pins>,
    /// The endpoints that have sent it to a neighbour, and to which.
    receivers: Mutex<Vec<(Weak<Mailbox>, Peer)>>,
    pub(crate) keeper: Keeper,
}

impl Whole {
    /// True the first time that it is asked of a neighbour.
    pub(crate) fn is_new_to(&self, mailbox: &Arc<Mailbox>, peer: Peer) -> bool {
        let mut all = (self.receivers.lock()).unwrap_or_else(PoisonError::into_inner);
        let is_new = !(all.iter()).any(|it| (it.0.as_ptr(), it.1) == (Arc::as_ptr(mailbox), peer));
        if is_new {
            all.retain(|it| it.0.strong_count() > 0);
            all.push((Arc::downgrade(mailbox), peer));
        }
        is_new
    }
}

impl Drop for Whole {
    fn drop(&mut self) {
        let all = (self.receivers.get_mut()).unwrap_or_else(PoisonError::into_inner);
        for mailbox in all.iter().filter_map(|it| it.0.upgrade()) {
            mailbox.post(Dropped::GpuMemory(self.name));
        }
    }
}

impl DeviceBuffer {
    /// Allocates `len` bytes, of any value.
    ///
    /// # Errors
    /// If the GPU has no room.
    pub fn new(gpu: &Gpu, len: usize) -> Result<Self, TransferError> {
        let owned = (gpu.own(len.max(1), Location::Device)).map_err(TransferError::gpu)?;
        Ok(Self::of(gpu, Span::new(owned.span.start(), len), owned))
    }

    /// The `len` bytes at `address`, which `owner` keeps: a tensor, say, or cudarc's `CudaSlice`.
    ///
    /// `owner` is dropped once no part of the buffer is left, and no neighbour has it mapped.
    ///
    /// # Errors
    /// If those bytes are not memory of this GPU.
    ///
    /// # Safety
    ///
    /// They must stay allocated until then. While a request has them, nothing else may write them, nor read
    /// those that it writes.
    pub unsafe fn from_raw(
        gpu: &Gpu,
        address: usize,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Self, TransferError> {
        let span = Span::new(std::ptr::without_provenance_mut(address), len);
        if len > 0 {
            gpu.driver().check(span).map_err(TransferError::gpu)?;
        }
        Ok(Self::of(gpu, span, owner))
    }

    fn of(gpu: &Gpu, span: Span, owner: impl Send + 'static) -> Self {
        static NAMES: AtomicU64 = AtomicU64::new(1);
        let whole = Whole {
            gpu: gpu.clone(),
            span,
            name: NAMES.fetch_add(1, Ordering::Relaxed),
            pins: Arc::default(),
            receivers: Mutex::default(),
            keeper: Arc::new(Mutex::new(owner)),
        };
        Self {
            span,
            is_writable: true,
            stream: 0,
            fence: None,
            whole: Arc::new(whole),
        }
    }

    /// Orders its requests after this stream, in place of the default stream, which is 0.
    ///
    /// # Safety
    ///
    /// `stream` must be a stream of its GPU, and live whenever the buffer is submitted, read or written.
    #[must_use]
    pub unsafe fn on_stream(self, stream: usize) -> Self {
        Self { stream, ..self }
    }

    /// Has it only sent, put, and exposed to gets.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.is_writable = false;
        self
    }

    /// Its GPU.
    pub fn gpu(&self) -> &Gpu {
        &self.whole.gpu
    }

    /// Its device pointer.
    pub fn address(&self) -> usize {
        self.span.start().addr()
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Cuts off the bytes from `at` on, so that two requests can use one allocation at once. `None` if it is
    /// shorter than that.
    pub fn split_off(&mut self, at: usize) -> Option<Self> {
        // SAFETY: it gives those bytes up.
        let back = unsafe { self.part(at, self.len().checked_sub(at)?) }?;
        self.span = self.span.part(0, at)?;
        Some(back)
    }

    /// Another buffer for the `len` bytes from `offset` on, if they lie inside it. The two share mappings, and a
    /// part that starts where an earlier one did has its registrations.
    ///
    /// # Safety
    ///
    /// Of buffers that overlap, only one may be in use at a time.
    pub unsafe fn part(&self, offset: usize, len: usize) -> Option<Self> {
        Some(Self {
            span: self.span.part(offset, len)?,
            fence: None,
            whole: Arc::clone(&self.whole),
            ..*self
        })
    }

    /// Waits for its stream, and copies out the bytes at `offset`.
    ///
    /// # Errors
    /// If they do not lie inside it, or the GPU has failed.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), TransferError> {
        self.synchronize()?;
        self.read_now(offset, into)
    }

    /// Waits for its stream, and copies `from` in at `offset`.
    ///
    /// # Errors
    /// As for [`Self::read`], or if it is read-only.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), TransferError> {
        self.synchronize()?;
        self.write_now(offset, from)
    }

    /// Waits for its stream to come to the mark, and copies all of it out.
    pub(crate) fn read_at_mark(&self, into: &mut [u8]) -> Result<(), TransferError> {
        (self.fence.iter().try_for_each(|fence| fence.wait())).map_err(TransferError::gpu)?;
        self.read_now(0, into)
    }

    pub(crate) fn read_now(&self, offset: usize, into: &mut [u8]) -> Result<(), TransferError> {
        let from = part_of(self.span, offset, into.len())?;
        let to = Span::new(into.as_mut_ptr(), into.len());
        // SAFETY: both are borrowed.
        unsafe { self.gpu().copy_now(from, to) }.map_err(TransferError::gpu)
    }

    pub(crate) fn write_now(&self, offset: usize, from: &[u8]) -> Result<(), TransferError> {
        let to = part_of(self.span, offset, from.len())?;
        if !self.is_writable {
            return Err(TransferError::READ_ONLY);
        }
        let from = Span::new(from.as_ptr().cast_mut(), from.len());
        // SAFETY: both are borrowed.
        unsafe { self.gpu().copy_now(from, to) }.map_err(TransferError::gpu)
    }

    fn new_fence(&self) -> Result<Box<dyn Fence>, TransferError> {
        // SAFETY: it is the default stream, or as `on_stream` was promised.
        unsafe { self.gpu().driver().fence(self.stream) }.map_err(TransferError::gpu)
    }

    pub(crate) fn synchronize(&self) -> Result<(), TransferError> {
        self.new_fence()?.wait().map_err(TransferError::gpu)
    }

    /// Notes how far its stream has been filled, as a request takes it.
    pub(crate) fn mark(&mut self) -> Result<(), TransferError> {
        self.fence = Some(self.new_fence()?);
        Ok(())
    }

    /// Whether its stream has come to the mark.
    pub(crate) fn is_ready(&mut self) -> Result<bool, String> {
        has_passed(&mut self.fence)
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes on {:?})", self.len(), self.gpu())
    }
}
