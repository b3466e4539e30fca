//! The crate as a runtime uses it.

mod bindings;
mod driving;
mod embedding;
mod launchers;
mod machines;
