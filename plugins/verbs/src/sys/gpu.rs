//! Registering GPU memory.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::{io, mem};

use mca_core::gpu::DmaBuf;
use mca_core::link::Span;
use rdma_sys as ibv;

pub(super) type RegisterDmaBuf =
    unsafe extern "C" fn(*mut ibv::ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv::ibv_mr;

/// `ibv_reg_dmabuf_mr`, which older releases lack.
pub(super) fn look_up() -> Option<RegisterDmaBuf> {
    // SAFETY: the name is looked for in this plugin's own libraries too, and libibverbs gives it this signature.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr());
        mem::transmute::<*mut c_void, Option<RegisterDmaBuf>>(found)
    }
}

/// Registers `span` by its dma-buf, or else by its address. Either way, work requests name it by its address.
///
/// # Safety
///
/// `domain` must be live, and `by_address` return a new region, or null with `errno` set.
pub(super) unsafe fn register(
    domain: *mut ibv::ibv_pd,
    (span, dma_buf): (Span, Option<DmaBuf>),
    access: u32,
    by_file: Option<RegisterDmaBuf>,
    by_address: impl FnOnce() -> *mut ibv::ibv_mr,
) -> Result<*mut ibv::ibv_mr, String> {
    let last_error = || mca_sys::explain(&io::Error::last_os_error());
    let first = match (dma_buf, by_file) {
        (None, _) => "the GPU's driver gives no dma-buf".to_owned(),
        (_, None) => "libibverbs is too old for a dma-buf".to_owned(),
        (Some(DmaBuf { file, offset }), Some(by_file)) => {
            let (address, file) = (span.start().addr() as u64, file.as_raw_fd());
            // SAFETY: as the caller promises. The region takes its own hold on the file.
            let made =
                unsafe { by_file(domain, offset, span.len(), address, file, access as c_int) };
            if !made.is_null() {
                return Ok(made);
            }
            format!("it refuses the dma-buf: {}", last_error())
        }
    };
    let made = by_address();
    if made.is_null() {
        return Err(format!(
            "the card cannot reach GPU memory ({first}; and by address: {}); load the nvidia-peermem module, \
             or use NVIDIA's open kernel driver with Linux 5.12, rdma-core 34 and a card that takes dma-bufs",
            last_error()
        ));
    }
    Ok(made)
}

#[cfg(test)]
mod tests {
    use std::ptr::{null_mut, without_provenance_mut};

    use mca_core::gpu::GpuContext;

    use super::*;
    use crate::mock_gpu::MockGpu;

    fn fail(code: c_int) -> *mut ibv::ibv_mr {
        // SAFETY: it is this thread's.
        unsafe { *libc::__errno_location() = code };
        null_mut()
    }

    /// Its region is at 1. It takes only the right arguments, and an access of 1.
    extern "C" fn card(
        _: *mut ibv::ibv_pd,
        offset: u64,
        len: usize,
        address: u64,
        file: c_int,
        access: c_int,
    ) -> *mut ibv::ibv_mr {
        let is_open = std::fs::exists(format!("/proc/self/fd/{file}")).unwrap_or(false);
        match (offset, len, address % 4096, is_open, access) {
            (4100, 50, 4, true, 1) => without_provenance_mut(1),
            _ => fail(libc::EOPNOTSUPP),
        }
    }

    #[test]
    fn a_dma_buf_is_tried_first_and_then_the_address() {
        assert!(look_up().is_some());
        let gpu = MockGpu::new(8192);
        let span = gpu.memory.part(4100, 50).unwrap();
        let attempt = |has_file: bool, by_file, access, has_peermem| {
            let memory = (span, gpu.open_to_cards(span).unwrap().filter(|_| has_file));
            let by_address = || match has_peermem {
                true => without_provenance_mut(2),
                false => fail(libc::EFAULT),
            };
            // SAFETY: the stand-ins use no domain.
            unsafe { register(null_mut(), memory, access, by_file, by_address) }.map(<*mut _>::addr)
        };
        let card = Some(card as RegisterDmaBuf);
        assert_eq!(attempt(true, card, 1, true), Ok(1));
        for (has_file, by_file, access, cause) in [
            (false, card, 1, "gives no dma-buf"),
            (true, None, 1, "too old"),
            (true, card, 0, "not supported"),
        ] {
            assert_eq!(attempt(has_file, by_file, access, true), Ok(2));
            let error = attempt(has_file, by_file, access, false).unwrap_err();
            for words in [cause, "Bad address", "nvidia-peermem"] {
                assert!(error.contains(words), "{error}");
            }
        }
    }
}
