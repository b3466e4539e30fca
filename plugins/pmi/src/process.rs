//! What is asked of the C library.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};

use rustix::net::{SocketType, sockopt};

/// A copy of a descriptor, if it is a stream socket that came through `exec`. If it was closed on the way, its number
/// may by now be something else of this process's.
pub(crate) fn inherited_socket(descriptor: u32) -> Option<OwnedFd> {
    let descriptor = c_int::try_from(descriptor).ok()?;
    // SAFETY: these calls take no pointer and accept any number, and the copy is nobody else's.
    let copy = unsafe {
        if libc::fcntl(descriptor, libc::F_GETFD) != 0 {
            return None;
        }
        match libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => return None,
            copy => OwnedFd::from_raw_fd(copy),
        }
    };
    (sockopt::socket_type(&copy) == Ok(SocketType::STREAM)).then_some(copy)
}

/// Whether `MPI_Init` has been called.
pub(crate) fn uses_mpi() -> bool {
    type Initialized = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut flag = 0;
    // SAFETY: the MPI standard fixes the function's type, and allows the call at any time.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"MPI_Initialized".as_ptr());
        if !found.is_null() {
            std::mem::transmute::<*mut c_void, Initialized>(found)(&raw mut flag);
        }
    }
    flag != 0
}

pub(crate) fn at_exit(call: extern "C" fn()) {
    // SAFETY: the C library calls it at exit, or before it unloads this code.
    unsafe { libc::atexit(call) };
}
