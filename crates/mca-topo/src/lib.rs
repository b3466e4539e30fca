//! Describes a host for NIC selection, live or from a file.
//!
//! Programs use this through `mca-runtime`, which exports [`Snapshot`] and [`Error`]. The rest is
//! unstable: it is what `mca-runtime` builds its context from, and may change in any release.

mod error;
pub mod launcher;
mod live;
mod management;
mod nccl_conf;
mod outline;
mod pci;
mod snapshot;
mod xml;

pub use error::Error;
pub use live::{Detail, discover, discover_with_warnings, is_down, this_process};
pub use nccl_conf::nccl_settings;
pub use snapshot::Snapshot;
