//! The tcp and shm links, with no engine above them.

mod end;
mod memory;
mod peers;
mod process;

pub(crate) use end::{End, until};
