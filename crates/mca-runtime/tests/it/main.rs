//! The crate as a runtime uses it.

mod bindings;
mod embedding;
mod launchers;
mod machines;
