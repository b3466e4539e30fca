//! Machines in XML, as `lstopo` and NCCL write them.

mod devices;
mod dialect;
mod element;
mod lstopo;
mod nccl;

use mca_core::machine::Machine;

pub(crate) fn machine(text: &str) -> Result<Machine, String> {
    match dialect::has_root(text, nccl::ROOT) {
        true => nccl_machine(text),
        false => dialect::read::<lstopo::Walk>(text),
    }
}

pub(crate) fn nccl_machine(text: &str) -> Result<Machine, String> {
    dialect::read::<nccl::Walk>(text)
}
