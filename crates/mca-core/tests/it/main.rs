//! The crate as plugins and runtimes use it.

mod frameworks;
mod lists;
