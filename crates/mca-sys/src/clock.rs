//! The clock that every poll reads.

#![allow(unsafe_code)]

use std::time::Duration;

/// The time since some fixed moment, at half the cost of `Instant::elapsed`.
#[inline]
pub fn monotonic() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // rustix finds the vDSO by itself, which crashes under valgrind.
    // SAFETY: `now` is writable, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
