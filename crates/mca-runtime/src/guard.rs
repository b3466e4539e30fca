//! Keeps the host's signal handlers from libraries that take them over when they load.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Mutex;

/// Dispositions belong to the whole process. Without this, one thread could save the handlers that
/// a library has just put in on another, and restore those.
pub(crate) static TURN: Mutex<()> = Mutex::new(());

/// Runs `call`, then puts back every signal disposition that it changed. It must not be nested.
pub(crate) fn keeping_signals<T>(call: impl FnOnce() -> T) -> T {
    let _turn = TURN.lock();
    let _saved = Saved(
        (1..=libc::SIGRTMAX())
            .filter_map(|signal| Some((signal, disposition(signal)?)))
            .collect(),
    );
    call()
}

/// Restores on drop, so on unwinding too.
struct Saved(Vec<(libc::c_int, libc::sigaction)>);

impl Drop for Saved {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            let differs = |now: libc::sigaction| {
                (now.sa_sigaction, now.sa_flags) != (before.sa_sigaction, before.sa_flags)
            };
            if disposition(*signal).is_some_and(differs) {
                // SAFETY: `before` is what the kernel reported for this signal a moment ago.
                unsafe { libc::sigaction(*signal, before, ptr::null_mut()) };
            }
        }
    }
}

fn disposition(signal: libc::c_int) -> Option<libc::sigaction> {
    let mut action = MaybeUninit::zeroed();
    // SAFETY: with a null new action this only reads, into memory of the right type, for which all
    // zeros are valid too.
    unsafe {
        (libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0)
            .then(|| action.assume_init())
    }
}
