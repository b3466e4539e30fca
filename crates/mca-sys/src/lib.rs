//! What mca's engine and links share of the system. It is not part of the stable interface.

mod copy;
mod files;
mod fork;
mod spare;

pub use copy::{copy, copy_shared};
pub use files::{explain, sealed_file};
pub use fork::{CloseOnFork, ForkGuard};
pub use spare::{SpareDescriptor, is_out_of_descriptors};
