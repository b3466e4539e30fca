//! The ucx and ofi plugins, on whichever UCX and libfabric the loader finds.

#![allow(unsafe_code)]

mod allocation;
mod bounce;
mod crossing;
mod fork;
mod layout;
mod links;
#[path = "../../../plugins/tests/it/mock_gpu.rs"]
mod mock_gpu;
mod offers;
mod parting;
mod process;
mod renewal;
mod support;
