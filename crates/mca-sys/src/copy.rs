#![allow(unsafe_code)]

/// `copy_nonoverlapping`, without the call to `memcpy` that would dominate a small message.
///
/// # Safety
///
/// As for `copy_nonoverlapping`.
#[inline(always)]
pub unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: each part lies within the `len` bytes; the rest is the caller's promise.
    unsafe {
        let part = |at: usize, len| from.add(at).copy_to_nonoverlapping(into.add(at), len);
        if len > 16 {
            part(0, len);
        } else if len >= 8 {
            part(0, 8);
            part(len - 8, 8);
        } else if len >= 4 {
            part(0, 4);
            part(len - 4, 4);
        } else if len > 0 {
            part(0, 1);
            part(len / 2, 1);
            part(len - 1, 1);
        }
    }
}
