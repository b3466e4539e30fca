//! A [`GpuContext`] as an `mca_gpu`.

use std::ffi::{CString, c_int};
use std::os::fd::IntoRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use mca_core::gpu::GpuContext;
use mca_core::link::Span;

use crate::table::{Call, Gpu, State, Text, c_string};

#[repr(C)]
struct Lent<'a> {
    table: Gpu,
    driver: &'a dyn GpuContext,
    /// Every error that the plugin has been shown.
    errors: Vec<CString>,
}

/// Lends `driver` while `call` runs.
pub(super) fn lend<T>(driver: &dyn GpuContext, call: impl FnOnce(*mut Gpu) -> T) -> T {
    let mut lent = Lent {
        table: Gpu {
            size: size_of::<Gpu>() as u32,
            ordinal: driver.ordinal(),
            open_to_cards,
            enter,
        },
        driver,
        errors: Vec::new(),
    };
    call((&raw mut lent).cast())
}

/// The text of `call`'s error, or null. `gpu` must come from a [`lend`] that is still running.
unsafe fn ask(gpu: *mut Gpu, call: impl FnOnce(&dyn GpuContext) -> Result<(), String>) -> Text {
    let lent = gpu.cast::<Lent<'_>>();
    // SAFETY: as the caller promises. Nothing of it stays borrowed, since `call` may come here again.
    let driver = unsafe { (*lent).driver };
    let result = catch_unwind(AssertUnwindSafe(|| call(driver)));
    let Err(why) = result.unwrap_or_else(|_| Err("the GPU's driver panicked".to_owned())) else {
        return ptr::null();
    };
    // SAFETY: as the caller promises.
    let errors = unsafe { &mut (*lent).errors };
    errors.push(c_string(why));
    errors.last().map_or(ptr::null(), |why| why.as_ptr())
}

unsafe extern "C" fn open_to_cards(
    gpu: *mut Gpu,
    start: *mut u8,
    len: usize,
    file: *mut c_int,
    offset: *mut u64,
) -> Text {
    // SAFETY: the plugin passes what it was lent, and room for both results.
    unsafe {
        ask(gpu, |driver| {
            let opened = driver.open_to_cards(Span::new(start, len))?;
            (*file, *offset) = opened.map_or((-1, 0), |it| (it.file.into_raw_fd(), it.offset));
            Ok(())
        })
    }
}

unsafe extern "C" fn enter(gpu: *mut Gpu, call: Call, argument: State) -> Text {
    // SAFETY: the plugin passes what it was lent, and a function with its own argument.
    unsafe { ask(gpu, |driver| driver.enter(&mut || call(argument))) }
}
