//! Unnamed files, and the limits that a process can run into.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{self, MemfdFlags, Mode, SealFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

/// A file of `len` zero bytes with no name in any file system. It cannot shrink, so whoever else
/// holds it cannot make a mapping of it fault.
pub fn sealed_file(label: &str, len: usize) -> Result<OwnedFd> {
    // Past this limit the kernel would raise SIGXFSZ.
    let most = getrlimit(Resource::Fsize).current;
    if most.is_some_and(|most| len as u64 > most) {
        return Err(Errno::FBIG);
    }
    let file = fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

/// An error in words, with the limit to raise if it is one.
pub fn explain(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE) => "this process has no file descriptor left; raise `ulimit -n`".into(),
        Some(Errno::NFILE) => "this host has no file descriptor left; raise fs.file-max".into(),
        Some(Errno::FBIG) => {
            "shared memory counts as a file, which is too large; raise `ulimit -f`".into()
        }
        _ => error.to_string(),
    }
}

/// Why this process could not open a descriptor now, if a limit is the cause.
pub fn lack_of_descriptors() -> Option<String> {
    let error = eventfd(0, EventfdFlags::CLOEXEC).err()?;
    matches!(error, Errno::MFILE | Errno::NFILE).then(|| explain(&error.into()))
}

/// Adds to a library's `failure` that descriptors are short, if they are. Its own words seldom say
/// so, and it has by now closed the few that it got.
pub fn note_shortage(failure: String) -> String {
    const FEW: u64 = 32;
    let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // The kernel gives the lowest number that is free.
    let is_short = |lowest: OwnedFd| lowest.as_raw_fd() as u64 + FEW >= most;
    let shortage = match eventfd(0, EventfdFlags::CLOEXEC).is_ok_and(is_short) {
        true => Some("this process has few file descriptors left; raise `ulimit -n`".into()),
        false => lack_of_descriptors(),
    };
    match shortage {
        Some(shortage) => format!("{failure}; {shortage}"),
        None => failure,
    }
}
