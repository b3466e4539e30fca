//! Frameworks, the transport provider trait, and NIC selection as pure functions.
//!
//! A plugin needs only this crate. It implements [`Provider`], which describes the plugin, offers
//! devices and opens an offer into a [`link::Link`], and names itself in [`register!`].
//!
//! What is marked unstable is there for mca's other crates, and may change in any release.

mod accelerator;
mod bootstrap;
mod catalog;
mod choose;
mod cpuset;
mod framework;
pub mod gpu;
pub mod job;
pub mod link;
mod list;
mod log;
pub mod machine;
mod offer;
mod provider;
pub mod select;
mod span;
pub mod stderr;
mod stopwatch;
pub mod words;

pub use accelerator::{Accelerator, AcceleratorFramework};
pub use bootstrap::{
    Bootstrap, BootstrapError, BootstrapFramework, Exchange, Patience, job_name, missing_ranks,
};
pub use catalog::{Catalog, CatalogError, Listing, Origin, Unloaded};
pub use choose::{Loser, Loss, Member, Selected};
pub use cpuset::{CpuSet, CpuSetError};
pub use framework::{Component, Description, Framework, Selection};
pub use list::{Filter, ListError, Review, Subject, Verdict};
pub use log::Log;
pub use machine::Family;
pub use mca_param as param;
pub use offer::{Offer, Offers, Reason, Refusal};
pub use provider::{Export, ListRule, ListSubject, Opening, Provider, TransportFramework};
pub use stopwatch::Stopwatch;

/// What the macros need. It is not part of the stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::catalog::{Registration, link};
    pub use inventory;
    pub use tracing;
}
