//! What a rank asks of the kernel about itself.

#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use mca_system::Listener;
use rustix::net::{SocketAddrUnix, getsockname, sockopt};

/// Installs a seccomp filter under which copies between processes fail with `EPERM`.
pub(crate) fn forbid_single_copy() -> io::Result<()> {
    let step = |code: u32, jt, k: u32| libc::sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    };
    let skip_if = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let mut steps = [
        // The number of the system call is the first word.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(skip_if, 2, libc::SYS_process_vm_readv as u32),
        step(skip_if, 1, libc::SYS_process_vm_writev as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `filter` points to `len` steps, and both outlive the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A child that outlives this process by at most two minutes.
pub(crate) fn spawn(execs: bool) -> io::Result<i32> {
    if execs {
        let child = std::process::Command::new("sleep").arg("120").spawn()?;
        return Ok(child.id() as i32);
    }
    // SAFETY: the child makes only calls that are safe after a fork.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => libc::_exit(libc::sleep(120) as i32),
            child => Ok(child),
        }
    }
}

/// The sockets that this process has made and listens on.
pub(crate) fn listeners() -> Vec<Listener> {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap();
    let listener = |entry: io::Result<std::fs::DirEntry>| {
        let number = entry.ok()?.file_name().to_str()?.parse().ok()?;
        // SAFETY: it was just listed as open, and this thread alone closes descriptors.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        // One that survived `exec` is its parent's, such as a library's in the test program.
        let flags = rustix::io::fcntl_getfd(socket).ok()?;
        flags.contains(rustix::io::FdFlags::CLOEXEC).then_some(())?;
        sockopt::socket_acceptconn(socket).ok()?.then_some(())?;
        let address = getsockname(socket).unwrap();
        Some(match SocketAddr::try_from(address.clone()) {
            Ok(address) => Listener::Tcp(address),
            Err(_) => {
                let address = SocketAddrUnix::try_from(address).unwrap();
                let name = address
                    .abstract_name()
                    .expect("a socket that leaves no file");
                Listener::Abstract(
                    name.to_vec(),
                    sockopt::socket_type(socket).unwrap().as_raw(),
                )
            }
        })
    };
    entries.filter_map(listener).collect()
}
