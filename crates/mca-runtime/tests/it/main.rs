//! The crate as a runtime uses it.

mod machines;
