//! The crate as a runtime uses it.

mod embedding;
mod launchers;
mod machines;
