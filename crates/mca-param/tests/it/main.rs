//! The crate as a runtime uses it.

mod application;
mod files;
mod names;
mod open_mpi;
mod secrets;
mod sections;
mod sources;
mod support;
mod values;
