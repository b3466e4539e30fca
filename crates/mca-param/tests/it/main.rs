//! The crate as a runtime uses it.

mod files;
mod names;
mod open_mpi;
mod sources;
mod support;
mod values;
