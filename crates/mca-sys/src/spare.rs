//! Getting by when descriptors run out.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

/// Whether the process or the host has no descriptor left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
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
