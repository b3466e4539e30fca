//! What mca's engine, links and bootstraps share of the system. It is not part of the stable interface.

mod claim;
mod clock;
mod copy;
mod files;
mod fork;
mod limits;
mod socket;

pub use claim::{Claim, Claims};
pub use clock::{coarse, monotonic, preemptions};
pub use copy::{SHORT_COPY, copy, copy_shared, copy_streaming};
pub use files::sealed_file;
pub use fork::{CloseOnFork, ForkGuard};
pub use limits::{
    SpareDescriptor, explain, is_out_of_descriptors, lack_of_descriptors, note_shortage,
};
pub use socket::{Socket, has_input, wait_for_input};
