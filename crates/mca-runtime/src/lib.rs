//! Chooses a transport and NIC, agrees with peers and moves messages.
//!
//! A [`Context`] holds the parameters, the plugins and the machine, and [chooses](Context::choose).
//! The Cargo feature `connect` adds listen and connect, `tokio` a driver for that executor, and `hwloc`
//! reads the host through that library instead of sysfs. Each other one links one plugin.
//!
//! A runtime needs no other crate. What a transport or a framework of its own takes is in [`mca_core`]:
//!
//! ```
//! use mca_runtime::machine::Machine;
//! use mca_runtime::mca_core::link::Link;
//! use mca_runtime::mca_core::{Component, Description, Offers, Opening, TransportFramework, register};
//! use mca_runtime::{Context, LinkError, Provider, Reason, param::Params};
//!
//! struct Pigeon;
//! impl Component for Pigeon {
//!     fn describe(&self) -> Description {
//!         Description::new("pigeon", "1.0", 1, "Messages by bird")
//!     }
//! }
//! impl Provider for Pigeon {
//!     fn predict(&self, _: &Machine, _: &Params) -> Offers {
//!         Offers::none(Reason::NoDevice, "there is no loft")
//!     }
//!     fn open(&self, _: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
//!         Err(LinkError::new("there is no loft"))
//!     }
//! }
//! register!(TransportFramework, Pigeon);
//!
//! let choice = Context::builder().set("transport_nic_include", "lo").build()?.choose()?;
//! assert!(choice.rejected().any(|lost| lost.transport == "pigeon"));
//! # Ok::<(), mca_runtime::Error>(())
//! ```
//!
//! What this documentation does not show is not part of the stable interface.

mod clock;
mod context;
mod crowding;
mod endpoint;
mod error;
pub mod foreign;
mod guard;
#[cfg(feature = "connect")]
mod handshake;
mod settings;
mod shared;

// The linker drops a plugin that nothing names.
#[cfg(feature = "cuda")]
use mca_accelerator_cuda as _;
#[cfg(feature = "dir")]
use mca_bootstrap_dir as _;
#[cfg(feature = "pmi")]
use mca_bootstrap_pmi as _;
#[cfg(feature = "pmix")]
use mca_bootstrap_pmix as _;
#[cfg(feature = "torchrun")]
use mca_bootstrap_torchrun as _;
#[cfg(feature = "ofi")]
use mca_transport_ofi as _;
#[cfg(feature = "shm")]
use mca_transport_shm as _;
#[cfg(feature = "tcp")]
use mca_transport_tcp as _;
#[cfg(feature = "ucx")]
use mca_transport_ucx as _;

pub use clock::Clock;
pub use context::{Builder, Context, MapBy, Report};
pub use endpoint::Endpoint;
pub use endpoint::job::Job;
pub use endpoint::lanes::LaneUse;
pub use endpoint::scope::{Scope, Scoped};
pub use endpoint::tasks::{Advance, Cue, Task};
pub use error::Error;
#[cfg(feature = "connect")]
pub use handshake::Token;
pub use mca_abi;
pub use mca_core;
pub use mca_core::job::{AgreeError, Agreement, Card, CardError, agree};
pub use mca_core::link::{Atomic, LinkError};
pub use mca_core::param::Sources;
pub use mca_core::select::{
    Choice, IpChoice, Lane, Nearness, NicUse, Rejection, Role, SelectError,
};
pub use mca_core::{
    BootstrapError, Catalog, CpuSet, CpuSetError, Family, Offer, Offers, Provider, Reason, machine,
    param,
};
pub use mca_msg::{
    Block, Buffer, Cause, CommId, Completion, DeviceBuffer, Event, Gpu, GpuUse, Key, LaneState,
    Match, Message, Op, Output, Peer, Place, Pod, Region, RemoteRegion, Request, Status,
    TransferError,
};
pub use mca_topo::{Error as MachineError, Snapshot};
pub use shared::{Driver, Handle, Pending, Turn};
