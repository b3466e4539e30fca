//! Unnamed files.

use std::os::fd::OwnedFd;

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
