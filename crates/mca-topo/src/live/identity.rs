//! What tells two processes that they are neighbours. The host name plays no part.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use mca_core::machine::Machine;

use crate::error::Error;

pub(super) fn fill(root: &Path, machine: &mut Machine) -> Result<(), Error> {
    let boot = needed(root, "proc/sys/kernel/random/boot_id", |path| {
        fs::read_to_string(path)
    })?;
    let network = needed(root, "proc/thread-self/ns/net", |path| fs::metadata(path))?;
    let user = rustix::process::geteuid().as_raw();
    let mount = fs::metadata(root.join("dev/shm"));
    let (device, inode) = mount.map_or((0, 0), |mount| (mount.dev(), mount.ino()));
    machine.name = rustix::system::uname().nodename().to_string_lossy().into();
    machine.host_id = format!("{}-{:x}", boot.trim().replace('-', ""), network.ino());
    machine.memory_id = format!("{}-{user}-{device:x}.{inode:x}", machine.host_id);
    Ok(())
}

fn needed<T>(root: &Path, file: &str, read: impl Fn(&Path) -> io::Result<T>) -> Result<T, Error> {
    read(&root.join(file)).map_err(|error| Error::Host {
        problem: format!("/{file} cannot be read: {error}; mount /proc"),
    })
}
