//! What mca's engine and links share of the system. It is not part of the stable interface.

mod copy;
mod files;
mod fork;

pub use copy::{copy, copy_shared};
pub use files::{explain, sealed_file};
pub use fork::{CloseOnFork, ForkGuard};
