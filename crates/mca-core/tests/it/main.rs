//! The crate as plugins and runtimes use it.

mod frameworks;
mod jobs;
mod lists;
mod placement;
mod properties;
mod selection;
mod world;
