//! The limits that a process can run into: the words for them, and getting by when descriptors run out.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Whether the process or the host has no descriptor left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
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
    let error = io::Error::from(eventfd(0, EventfdFlags::CLOEXEC).err()?);
    is_out_of_descriptors(&error).then(|| explain(&error))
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

/// A descriptor kept in reserve, so that a listener can always accept, and say why it must refuse.
#[derive(Debug)]
pub struct SpareDescriptor(Option<OwnedFd>);

impl SpareDescriptor {
    /// Takes one.
    pub fn new() -> io::Result<Self> {
        let mut spare = Self(None);
        spare.restore().map(|()| spare)
    }

    /// Frees it for the next call that needs one. Says whether it was held.
    pub fn release(&mut self) -> bool {
        self.0.take().is_some()
    }

    /// Takes one again, unless it is held.
    pub fn restore(&mut self) -> io::Result<()> {
        if self.0.is_none() {
            self.0 = Some(eventfd(0, EventfdFlags::CLOEXEC)?);
        }
        Ok(())
    }
}
