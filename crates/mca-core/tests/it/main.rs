//! The crate as plugins and runtimes use it.

mod balance;
mod defaults;
mod frameworks;
mod imports;
mod ip;
mod jobs;
mod lists;
mod networks;
mod placement;
mod properties;
mod ranking;
mod selection;
mod standbys;
mod vendors;
mod world;
