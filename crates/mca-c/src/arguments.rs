//! Reading and writing what a caller points at.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

use mca_runtime::Buffer;

use crate::error::{Failure, MCA_ERR_TRUNCATED, Outcome};

/// Gives a result, if the caller wants it.
#[inline]
pub(crate) fn set<T>(out: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

#[inline]
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| Failure::usage(format_args!("`{name}` is NULL")))
}

/// Checks the size with which a struct begins.
#[inline]
pub(crate) fn check_size<T>(size: usize) -> Outcome<usize> {
    match (size_of::<T>()..=4096).contains(&size) {
        true => Ok(size),
        false => Err(Failure::usage(
            "a struct's `size` is not its sizeof; make it with MCA_STRUCT",
        )),
    }
}

/// # Safety
/// `text` must be null, or end with a zero byte and last for `'a`.
pub(crate) unsafe fn optional_text<'a>(
    text: *const c_char,
    name: &str,
) -> Outcome<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str());
    (text.transpose()).map_err(|_| Failure::usage(format!("`{name}` is not UTF-8")))
}

/// # Safety
/// As for [`optional_text`].
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Outcome<&'a str> {
    // SAFETY: the caller's promise.
    required(unsafe { optional_text(text, name) }?, name)
}

/// The caller's bytes.
pub(crate) struct Memory(NonNull<[u8]>);

// SAFETY: the caller leaves them to whichever thread has the endpoint.
unsafe impl Send for Memory {}

impl Memory {
    /// # Safety
    /// They must stay valid while this lives, and be writable if they are written.
    #[inline]
    pub(crate) unsafe fn new(data: *const c_void, len: usize) -> Outcome<Self> {
        let start = match len {
            0 => NonNull::dangling(),
            _ if isize::try_from(len).is_ok() => {
                required(NonNull::new(data.cast_mut().cast()), "data")?
            }
            _ => {
                return Err(Failure::usage(format_args!(
                    "no memory is {len} bytes long"
                )));
            }
        };
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }

    pub(crate) fn readable(self) -> Buffer {
        Buffer::shared::<u8>(self)
    }

    pub(crate) fn writable(self) -> Buffer {
        Buffer::from_owner(self)
    }

    /// Copies `bytes` in if they fit, and tells their length either way.
    pub(crate) fn fill(
        mut self,
        bytes: &[u8],
        len: Option<&mut MaybeUninit<usize>>,
    ) -> Outcome<()> {
        set(len, bytes.len());
        let text = || format!("the buffer is too short: it needs {} bytes", bytes.len());
        let place = self.as_mut().get_mut(..bytes.len());
        place
            .ok_or_else(|| Failure::new(MCA_ERR_TRUNCATED, text()))?
            .copy_from_slice(bytes);
        Ok(())
    }
}

impl AsRef<[u8]> for Memory {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the promise of `new`.
        unsafe { self.0.as_ref() }
    }
}

impl AsMut<[u8]> for Memory {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the promise of `new`.
        unsafe { self.0.as_mut() }
    }
}

/// A negative number of seconds is no limit.
pub(crate) fn limit(seconds: f64) -> Outcome<Duration> {
    match seconds.is_nan() {
        true => Err(Failure::usage("the time limit is not a number")),
        false => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
    }
}
