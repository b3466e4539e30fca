//! Registered memory.

use std::sync::Arc;
use std::{io, ptr, slice};

use mca_core::gpu::GpuContext;
use mca_core::link::Span;
use rdma_sys::{self as ibv, ibv_access_flags as Flags};

use super::{Device, Owned, failure, gpu};

/// What the device may do to registered memory, besides reading it for this process.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Rights {
    Source,
    Destination,
    PeersRead,
    /// They may read it too, which is how a writer learns that its bytes have landed.
    PeersWrite,
    PeersDoAtomics,
}

impl Rights {
    fn flags(self) -> Flags {
        let writes = Flags::IBV_ACCESS_LOCAL_WRITE
            | Flags::IBV_ACCESS_REMOTE_WRITE
            | Flags::IBV_ACCESS_REMOTE_READ;
        // AMD's processors need it for full speed, and a completion still follows its data. But a region's owner
        // watches for writes with none.
        let relaxed = Flags::IBV_ACCESS_RELAXED_ORDERING;
        match self {
            Self::Source => relaxed,
            Self::Destination => relaxed | Flags::IBV_ACCESS_LOCAL_WRITE,
            Self::PeersRead => relaxed | Flags::IBV_ACCESS_REMOTE_READ,
            Self::PeersWrite => writes,
            Self::PeersDoAtomics => writes | Flags::IBV_ACCESS_REMOTE_ATOMIC,
        }
    }
}

/// Registered bytes, as a work request names them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Piece {
    pub(super) address: u64,
    pub(super) len: u32,
    pub(super) key: u32,
    pub(super) is_on_gpu: bool,
}

impl Piece {
    /// The device checks the bounds.
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        Self {
            address: self.address + offset as u64,
            len: len as u32,
            ..self
        }
    }
}

/// Memory that the device can reach until this is dropped.
pub(crate) struct Registration {
    region: Owned<ibv::ibv_mr>,
    span: Span,
    is_on_gpu: bool,
    _device: Arc<Device>,
}

/// A new region, or null with `errno` set. `span` must stay valid for `flags` while that is used.
unsafe fn by_address(device: &Device, span: Span, flags: Flags) -> *mut ibv::ibv_mr {
    let (domain, start) = (device.domain.raw(), span.start());
    // SAFETY: as the caller promises, and the device is open.
    unsafe {
        ibv::ibv_reg_mr_iova2(
            domain,
            start.cast(),
            span.len(),
            start.addr() as u64,
            flags.0,
        )
    }
}

impl Registration {
    /// `span` must stay valid for `rights` until the result is dropped.
    pub(crate) unsafe fn new(
        device: &Arc<Device>,
        span: Span,
        rights: Rights,
    ) -> Result<Self, String> {
        // SAFETY: as the caller promises.
        unsafe {
            Self::adopt(
                device,
                by_address(device, span, rights.flags()),
                span,
                false,
            )
        }
    }

    /// As [`Self::new`], of memory on `gpu`.
    pub(crate) unsafe fn on_gpu(
        device: &Arc<Device>,
        span: Span,
        rights: Rights,
        gpu: &dyn GpuContext,
    ) -> Result<Self, String> {
        // For reading alone, some kernels would pin blank pages at the addresses that stand for the GPU's.
        let flags = rights.flags() | Flags::IBV_ACCESS_LOCAL_WRITE;
        let (domain, memory) = (device.domain.raw(), (span, gpu.open_to_cards(span)?));
        // SAFETY: as the caller promises, and the device is open.
        unsafe {
            let plain = || by_address(device, span, flags);
            let made = gpu::register(domain, memory, flags.0, gpu::look_up(), plain)?;
            Self::adopt(device, made, span, true)
        }
    }

    /// `made` must be a new region, or null with `errno` set.
    unsafe fn adopt(
        device: &Arc<Device>,
        made: *mut ibv::ibv_mr,
        span: Span,
        is_on_gpu: bool,
    ) -> Result<Self, String> {
        Ok(Self {
            // SAFETY: as the caller promises.
            region: unsafe { Owned::new(made, ibv::ibv_dereg_mr, "register memory") }?,
            span,
            is_on_gpu,
            _device: Arc::clone(device),
        })
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(crate) fn remote_key(&self) -> u32 {
        // SAFETY: the region is live.
        unsafe { (*self.region.raw()).rkey }
    }

    /// The device checks the bounds.
    pub(crate) fn piece(&self, offset: usize, len: usize) -> Piece {
        // SAFETY: the region is live.
        let key = unsafe { (*self.region.raw()).lkey };
        Piece {
            address: (self.span.start().addr() + offset) as u64,
            len: len as u32,
            key,
            is_on_gpu: self.is_on_gpu,
        }
    }
}

/// Equal buffers in one registration. The caller looks at a buffer only while no work request names it.
pub(crate) struct Buffers {
    // Dropped first, so that the device lets go before the pages do.
    registration: Registration,
    mapping: Mapping,
    stride: usize,
}

struct Mapping(Span);

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `Buffers::new` mapped exactly this.
        unsafe { libc::munmap(self.0.start().cast(), self.0.len()) };
    }
}

impl Buffers {
    pub(crate) fn new(device: &Arc<Device>, count: u32, size: usize) -> Result<Self, String> {
        let stride = size.next_multiple_of(64);
        let len = stride * count as usize;
        let (rights, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: a new mapping, which outlives its registration.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), len, rights, kind, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(failure("allocate buffers", &io::Error::last_os_error()));
            }
            // On older kernels a fork would otherwise move this process off the pages that the device knows.
            libc::madvise(start, len, libc::MADV_DONTFORK);
            let mapping = Mapping(Span::new(start.cast(), len));
            Ok(Self {
                registration: Registration::new(device, mapping.0, Rights::Destination)?,
                mapping,
                stride,
            })
        }
    }

    /// The first `len` bytes of a buffer.
    pub(crate) fn piece(&self, index: u32, len: usize) -> Piece {
        self.registration
            .piece(index as usize * self.stride, len.min(self.stride))
    }

    pub(crate) fn bytes(&mut self, index: u32) -> &mut [u8] {
        let span = self
            .mapping
            .0
            .part(index as usize * self.stride, self.stride)
            .expect("a buffer of this pool");
        // SAFETY: it lies in the mapping, and the device has finished with it.
        unsafe { slice::from_raw_parts_mut(span.start(), span.len()) }
    }
}
