//! Describes a host for NIC selection, live or from a file.
//!
//! Programs use this through `mca-runtime`, which exports the same types.

mod error;
pub mod launcher;
mod live;
mod outline;
mod pci;
mod snapshot;
mod xml;

pub use error::Error;
pub use snapshot::Snapshot;

/// What `mca-runtime` builds its context from. It is not part of the stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::live::{Detail, discover, this_process};
}
