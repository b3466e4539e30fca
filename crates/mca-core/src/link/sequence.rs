//! Names and order for links whose library gives one queue of messages from everyone.
//!
//! Shared by the `ucx` and `ofi` plugins, and no part of the stable API.

mod peers;
mod receipts;
mod sequencer;
#[cfg(test)]
mod tests;
mod wire;

pub use peers::{Peer, Peers};
pub use sequencer::{Landing, Sequencer};
pub use wire::{HEADER, Header, Outbound, seal, unseal};
