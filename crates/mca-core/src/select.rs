//! The choice of a transport, a NIC and lanes, and why each other candidate lost.

mod balance;
mod bindings;
mod candidate;
mod choice;
mod degraded;
mod error;
mod explain;
mod ip;
pub(crate) mod lanes;
mod lineup;
mod lists;
pub(crate) mod narrow;
mod near;
mod selector;
pub(crate) mod settings;
mod spread;
mod usable;
pub mod words;

pub use bindings::MapBy;
pub use choice::{Choice, Lane, NicUse, Rejection, Role};
pub use error::SelectError;
pub use ip::IpChoice;
pub use near::Nearness;

pub(crate) use selector::Scope;
use selector::Transport;
pub use selector::{Host, Peers, Selector};

pub(crate) mod internal {
    pub use super::bindings::bindings;
    pub use super::ip::{choose_ip, socket_offers, socket_selector};
    pub use super::selector::{Host, Peers, Selector};
}
