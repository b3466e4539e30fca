//! Describes a host for NIC selection, live or from a file.
//!
//! ```
//! let machine = mca_topo::discover(mca_topo::Detail::Quick)?;
//! let process = mca_topo::this_process(&machine);
//! assert!(process.cpus.is_subset(&machine.cpus));
//! # Ok::<(), mca_topo::Error>(())
//! ```

mod error;
mod launcher;
mod live;
mod outline;
mod pci;
mod snapshot;
mod xml;

pub use error::Error;
pub use launcher::launch;
pub use live::{Detail, discover, this_process};
pub use snapshot::Snapshot;
