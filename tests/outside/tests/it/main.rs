//! Crates that depend on mca as another repository would, each built by a cargo of its own.

mod light;
mod orbit;
mod support;
mod tutorials;
mod vendor;
