//! The clock that every poll reads, and the scheduler's count.

#![allow(unsafe_code)]

use std::time::Duration;

/// The time since some fixed moment, at half the cost of `Instant::elapsed`.
#[inline]
pub fn monotonic() -> Duration {
    read(libc::CLOCK_MONOTONIC)
}

/// The same, to a few milliseconds and at a fifth of that cost.
#[inline]
pub fn coarse() -> Duration {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

/// How often this thread has lost its core to another while it could have run on.
pub fn preemptions() -> i64 {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: `usage` is writable, and all zeros are a valid one.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw
    }
}

#[inline]
fn read(clock: libc::clockid_t) -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // rustix finds the vDSO by itself, which crashes under valgrind.
    // SAFETY: `now` is writable, and both clocks always exist.
    unsafe { libc::clock_gettime(clock, &raw mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
