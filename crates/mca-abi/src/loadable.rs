//! What a runtime's own framework declares, for its components to be loaded from files.

// This module declares a contract. It holds no unsafe block.
#![allow(unsafe_code)]

use std::sync::Arc;

use mca_core::{Description, Framework};

/// A framework whose components may be files named `libmca_<framework>_<name>.so`.
///
/// They are found and checked as transports are, and describe themselves and their parameters in the same way.
/// What they do is the framework's own [`Table`](Self::Table). A plugin in Rust fills it in
/// [`export!`](crate::export).
///
/// # Safety
///
/// `Table` must be `#[repr(C)]`, and all zeroes must be a valid value of it, so each function in it is an `Option`.
pub unsafe trait Loadable: Framework {
    /// A component's functions and constants. It may grow at its end: what an older plugin lacks is zero.
    type Table: Copy + Sync;

    /// A plugin built for another version is refused. Raise it for any change but growth.
    const VERSION: u32;

    /// Makes a component that calls `table`, and that describes itself with `description`.
    ///
    /// # Errors
    /// Why the plugin is unfit, such as that it lacks a function.
    fn adopt(description: Description, table: Self::Table) -> Result<Arc<Self::Component>, String>;
}
