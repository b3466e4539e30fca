//! The ucx and ofi plugins, on whichever UCX and libfabric the loader finds.

#![allow(unsafe_code)]

mod layout;
mod links;
mod offers;
mod process;
mod support;
