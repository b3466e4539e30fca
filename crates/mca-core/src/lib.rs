//! Frameworks, the transport provider trait, and NIC selection as pure functions.
//!
//! A plugin needs only this crate. It implements [`Provider`], which describes the plugin, offers
//! devices and opens an offer into a [`link::Link`], and names itself in [`register!`].
//!
//! What this documentation does not show is not part of the stable interface.

mod accelerator;
mod bootstrap;
mod cpuset;
mod framework;
pub mod job;
pub mod link;
mod list;
pub mod machine;
mod offer;
mod provider;
pub mod select;
mod stopwatch;

pub use accelerator::{Accelerator, AcceleratorFramework};
pub use bootstrap::{
    Bootstrap, BootstrapError, BootstrapFramework, Exchange, Patience, missing_ranks,
};
pub use cpuset::{CpuSet, CpuSetError};
pub use framework::{
    Catalog, CatalogError, Component, Description, Framework, Listing, Log, Loser, Loss, Member,
    Origin, Selected, Selection, Unloaded,
};
pub use list::{ListError, Review};
pub use mca_param as param;
pub use offer::{Family, Offer, Offers, Reason, Refusal};
pub use provider::{ListRule, ListSubject, Opening, Provider, TransportFramework};
pub use stopwatch::Stopwatch;

/// What the macros and this project's other crates need. It is not part of the stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::framework::{Registration, link, stderr};
    pub use crate::job::internal::*;
    pub use crate::list::{Filter, Subject, Verdict};
    pub use crate::select::internal::*;
    pub use inventory;
    pub use tracing;
}
