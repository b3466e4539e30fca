//! Registering memory.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::ptr::{self, null_mut};

use mca_core::gpu::DmaBuf;
use mca_core::link::{LinkError, Span};

use super::{Endpoint, Object};
use crate::{gpu, sys};

/// `FI_MR_DMABUF`, which is later than the bindings, as is its struct.
const DMA_BUF: u64 = 1 << 40;

#[repr(C)]
struct DmaBufRange {
    file: c_int,
    offset: u64,
    len: usize,
    /// The address of the file's first byte.
    base: *mut u8,
}

/// Registered memory. It must be dropped before its endpoint.
pub(crate) struct Registration(Object<sys::fid_mr>);

impl Registration {
    pub(crate) fn key(&self) -> u64 {
        // SAFETY: it is open.
        unsafe { (*self.0.0).key }
    }

    pub(crate) fn descriptor(&self) -> *mut c_void {
        // SAFETY: it is open.
        unsafe { (*self.0.0).mem_desc }
    }
}

impl Endpoint {
    /// # Safety
    ///
    /// `span` must stay valid for `access` until the registration is dropped.
    pub(crate) unsafe fn register(
        &self,
        span: Span,
        access: u64,
        may_cache: bool,
    ) -> Result<Registration, LinkError> {
        self.check_open()?;
        let flags = if may_cache { 0 } else { self.facts.uncached };
        let (domain, key, start) = (&self.domain, self.new_key(span), span.start().cast());
        // SAFETY: the domain and endpoint are open, and the caller vouches for the span.
        let made = unsafe {
            self.enroll(|raw| {
                call!(
                    (*domain.0).mr,
                    reg(
                        domain.fid(),
                        start,
                        span.len(),
                        access,
                        0,
                        key,
                        flags,
                        raw,
                        null_mut()
                    )
                )
            })
        };
        made.map_err(|code| self.error("register memory (see `ulimit -l`)", code))
    }

    /// As [`Self::register`], by the dma-buf where the provider takes that, and else by the address.
    ///
    /// # Safety
    ///
    /// As for that. The endpoint must have been opened for GPUs, or it would take this for host memory.
    pub(crate) unsafe fn register_gpu(
        &self,
        span: Span,
        access: u64,
        ordinal: u32,
        dma_buf: Option<&DmaBuf>,
    ) -> Result<Registration, LinkError> {
        self.check_open()?;
        let attempt = |place: *const libc::iovec, flags| {
            // The second is room for the fields that later releases append.
            let mut wanted = [sys::fi_mr_attr::default(); 2];
            let first = &mut wanted[0];
            (first.mr_iov, first.iov_count) = (place, 1);
            (first.access, first.requested_key) = (access, self.new_key(span));
            (first.iface, first.device.cuda) = (sys::FI_HMEM_CUDA, ordinal as c_int);
            let (domain, flags) = (&self.domain, flags | self.facts.uncached);
            // SAFETY: the domain and endpoint are open, the flags tell the type of `place`, and the caller vouches
            // for the span.
            unsafe {
                self.enroll(|raw| {
                    call!(
                        (*domain.0).mr,
                        regattr(domain.fid(), wanted.as_ptr(), flags, raw)
                    )
                })
            }
        };
        if let Some(DmaBuf { file, offset }) = dma_buf
            && self.facts.gpu.is_some_and(|facts| facts.takes_dma_buf)
        {
            let range = DmaBufRange {
                file: file.as_raw_fd(),
                offset: *offset,
                len: span.len(),
                base: span.start().wrapping_sub(*offset as usize),
            };
            if let Ok(made) = attempt(ptr::from_ref(&range).cast(), DMA_BUF) {
                return Ok(made);
            }
        }
        let range = libc::iovec {
            iov_base: span.start().cast(),
            iov_len: span.len(),
        };
        attempt(&range, 0).map_err(|code| {
            LinkError::new(format!(
                "{}; {}",
                self.error("register GPU memory", code),
                gpu::REMEDY
            ))
        })
    }

    /// What peers call the first byte of a registration that begins at `start`.
    pub(crate) fn address_of(&self, start: *mut u8) -> u64 {
        start.addr() as u64 * u64::from(self.limits.addresses_virtually)
    }

    /// Where we choose the key, it is all that guards the memory.
    fn new_key(&self, span: Span) -> u64 {
        RandomState::new().hash_one(span.start()) & self.limits.key_mask
    }

    /// Makes a registration, and readies it for use.
    ///
    /// # Safety
    ///
    /// The endpoint must be open, and `make` give a new registration of its domain or an error code.
    unsafe fn enroll(
        &self,
        make: impl FnOnce(&mut *mut sys::fid_mr) -> isize,
    ) -> Result<Registration, isize> {
        let check = |code| if code == 0 { Ok(()) } else { Err(code) };
        let mut raw = null_mut();
        check(make(&mut raw))?;
        let region = Object(raw);
        if self.limits.binds_registrations {
            // SAFETY: both are open.
            unsafe {
                check(region.bind(&self.endpoint, 0))?;
                check(region.control(sys::FI_ENABLE as c_int, null_mut()))?;
            }
        }
        Ok(Registration(region))
    }
}
