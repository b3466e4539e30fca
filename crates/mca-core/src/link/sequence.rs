//! Names and order for links whose library gives one queue of messages from everyone.
//!
//! Unstable: it is shared by plugins of this project, and may change in any release.

mod peers;
mod receipts;
mod sequencer;
#[cfg(test)]
mod tests;
mod wire;

pub use peers::{Peer, Peers};
pub use sequencer::{Landing, Notice, Sequencer};
pub use wire::{FETCHED, FLUSH, HEADER, Header, Outbound, RECEIPT, seal, unseal};
