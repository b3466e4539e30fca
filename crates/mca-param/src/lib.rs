//! Typed, layered parameters that remember where each value came from.
//!
//! Components declare [`Param`]s in a [`Registry`]. [`Sources`] says where to look for settings, and
//! resolving the two gives [`Params`], or an [`Error`] that lists every bad setting at once.
//!
//! ```
//! use mca_param::{Kind, Param, Registry, Sources};
//!
//! let mut registry = Registry::new();
//! let block = Param::new("block", Kind::size(512..=1 << 30), "64k", "Bytes written at a time");
//! registry.add("store", Some("disk"), [block]);
//!
//! let params = Sources::none().environment([("MCA_store_disk_block", "4MiB")]).resolve(&registry)?;
//! assert_eq!(params.get::<usize>("store_disk_block")?, 4 << 20);
//! assert_eq!(params.source("store_disk_block").unwrap().to_string(), "environment (MCA_store_disk_block)");
//! # Ok::<(), mca_param::Error>(())
//! ```
//!
//! What is marked unstable is there for mca's other crates, and may change in any release.

mod error;
mod file;
mod gather;
mod kind;
mod name;
mod open_mpi;
mod param;
mod params;
mod place;
mod quantity;
mod reading;
mod registry;
mod replay;
mod resolve;
mod section;
mod source;
mod sources;
mod unknown;
mod value;

pub use error::{Error, Problem};
pub use figment;
pub use kind::Kind;
pub use param::{Param, Synonym};
pub use params::{Entry, Params, Setting};
pub use place::{Place, PlaceState};
pub use registry::Registry;
pub use replay::Replay;
pub use source::{Layer, Source};
pub use sources::Sources;
