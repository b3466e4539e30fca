//! What mca's engine and links share of the system. It is not part of the stable interface.

mod claim;
mod clock;
mod copy;
mod files;
mod fork;
mod spare;

pub use claim::{Claim, Claims};
pub use clock::monotonic;
pub use copy::{copy, copy_shared};
pub use files::{explain, lack_of_descriptors, note_shortage, sealed_file};
pub use fork::{CloseOnFork, ForkGuard};
pub use spare::{SpareDescriptor, is_out_of_descriptors};
