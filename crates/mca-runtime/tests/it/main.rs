//! The crate as a runtime uses it.

mod bindings;
mod embedding;
mod imports;
mod launchers;
mod machines;
