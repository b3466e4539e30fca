//! Chooses a transport and NIC, agrees with peers and moves messages.
//!
//! A [`Context`] holds the parameters, the plugins and the machine, and [chooses](Context::choose).
//! Each Cargo feature links one plugin, and changes nothing else.

mod context;
mod endpoint;
mod error;
mod guard;

// The linker drops a plugin that nothing names.
#[cfg(feature = "cuda")]
use mca_accelerator_cuda as _;
#[cfg(feature = "dir")]
use mca_bootstrap_dir as _;
#[cfg(feature = "pmix")]
use mca_bootstrap_pmix as _;
#[cfg(feature = "ofi")]
use mca_transport_ofi as _;
#[cfg(feature = "shm")]
use mca_transport_shm as _;
#[cfg(feature = "tcp")]
use mca_transport_tcp as _;
#[cfg(feature = "ucx")]
use mca_transport_ucx as _;

pub use context::{Builder, Context, Report};
pub use endpoint::{Endpoint, Job, LaneUse};
pub use error::Error;
pub use mca_core::job::{AgreeError, Card, CardError, Check, Problem};
pub use mca_core::param::Sources;
pub use mca_core::select::{Choice, Lane, MapBy, Nearness, NicUse, Rejection, Role, SelectError};
pub use mca_core::{CpuSet, Family, Reason};
pub use mca_msg::{
    Buffer, Cause, Completion, Key, Match, Peer, Region, RemoteRegion, Request, Status,
    TransferError,
};
pub use mca_topo::Snapshot;
