//! Copies that `memcpy` alone does not serve.

#![allow(unsafe_code)]

/// Up to this length, [`copy`] makes no call.
pub const SHORT_COPY: usize = 64;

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
            if len > SHORT_COPY {
                part(0, len);
            } else if len > 32 {
                part(0, 32);
                part(len - 32, 32);
            } else {
                part(0, 16);
                part(len - 16, 16);
            }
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

/// A copy to or from memory that another thread, process or device may be writing. Each byte is
/// read and written as by a relaxed atomic, so the worst result is a mixture of old and new bytes.
///
/// # Safety
///
/// `from` must be readable and `into` writable for `len` bytes, and they must not overlap.
#[inline(always)]
pub unsafe fn copy_shared(from: *const u8, into: *mut u8, len: usize) {
    // Rust has no atomic `memcpy`. In assembly the compiler assumes nothing of the accesses, and
    // on these processors plain ones are relaxed atomics.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise; a call may clobber only what the C ABI says.
    unsafe {
        if (8..=16).contains(&len) {
            std::arch::asm!(
                "mov {word}, [{from}]",
                "mov [{into}], {word}",
                "mov {word}, [{from} + {len} - 8]",
                "mov [{into} + {len} - 8], {word}",
                from = in(reg) from, into = in(reg) into, len = in(reg) len, word = out(reg) _,
                options(nostack, preserves_flags),
            );
        } else {
            std::arch::asm!(
                "call {}", in(reg) libc::memcpy as *const (),
                in("rdi") into, in("rsi") from, in("rdx") len, clobber_abi("C"),
            );
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise; a call may clobber only what the C ABI says.
    unsafe {
        std::arch::asm!(
            "blr {}", in(reg) libc::memcpy as *const (),
            in("x0") into, in("x1") from, in("x2") len, clobber_abi("C"),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    for at in 0..len {
        use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
        // SAFETY: the caller's promise.
        let [from, into] =
            [from.cast_mut(), into].map(|p| unsafe { AtomicU8::from_ptr(p.add(at)) });
        into.store(from.load(Relaxed), Relaxed);
    }
}

/// As [`copy_shared`], but straight to memory where the processor can. A core that shares no cache
/// with this one may read it faster from there. Later stores are seen after it.
///
/// # Safety
///
/// As for that.
#[inline]
pub unsafe fn copy_streaming(from: *const u8, into: *mut u8, len: usize) {
    let whole_lines = match cfg!(target_arch = "x86_64") && into.addr().is_multiple_of(64) {
        true => len / 64 * 64,
        false => 0,
    };
    // SAFETY: the caller's promise, and the streaming stores are aligned.
    unsafe {
        if whole_lines < len {
            copy_shared(
                from.add(whole_lines),
                into.add(whole_lines),
                len - whole_lines,
            );
        }
        #[cfg(target_arch = "x86_64")]
        if whole_lines > 0 {
            std::arch::asm!(
                "2:",
                "movdqu {a}, [{from} + {at}]",
                "movdqu {b}, [{from} + {at} + 16]",
                "movdqu {c}, [{from} + {at} + 32]",
                "movdqu {d}, [{from} + {at} + 48]",
                "movntdq [{into} + {at}], {a}",
                "movntdq [{into} + {at} + 16], {b}",
                "movntdq [{into} + {at} + 32], {c}",
                "movntdq [{into} + {at} + 48], {d}",
                "add {at}, 64",
                "cmp {at}, {end}",
                "jb 2b",
                "sfence",
                from = in(reg) from, into = in(reg) into, end = in(reg) whole_lines, at = inout(reg) 0usize => _,
                a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
                options(nostack),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_copy_writes_just_its_bytes_at_any_length_and_alignment() {
        #[repr(align(64))]
        struct Lines([u8; 448]);
        let source = Vec::from_iter(1..=255);
        let copies: [unsafe fn(*const u8, *mut u8, usize); 3] = [copy, copy_shared, copy_streaming];
        for (copy, len) in (copies.iter()).flat_map(|it| (0..250).map(move |len| (it, len))) {
            for (from, into) in [(0, 64), (3, 64), (0, 65), (5, 80)] {
                let (mut got, mut expected) = (Lines([0; 448]), [0; 448]);
                expected[into..][..len].copy_from_slice(&source[from..][..len]);
                // SAFETY: both have that many bytes left.
                unsafe { copy(source[from..].as_ptr(), got.0[into..].as_mut_ptr(), len) };
                assert_eq!(got.0, expected);
            }
        }
    }
}
