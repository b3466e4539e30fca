#![allow(unsafe_code)]

use std::ptr::copy_nonoverlapping;

/// `copy_nonoverlapping`, without the call to `memcpy` that would dominate a small message.
///
/// # Safety
///
/// As for `copy_nonoverlapping`.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: the two words lie within the `len` bytes; the rest is the caller's promise.
    unsafe {
        if (8..=16).contains(&len) {
            copy_nonoverlapping(from, into, 8);
            copy_nonoverlapping(from.add(len - 8), into.add(len - 8), 8);
        } else {
            copy_nonoverlapping(from, into, len);
        }
    }
}
