//! The choice of a transport, a NIC and lanes, and why each other candidate lost.
//!
//! A [`Selector`] reads the parameters, a [`Host`] holds what is usable on one machine, and a
//! [`Plan`] ranks that for the machine's processes. These three and [`Port`] are not stable yet.

mod balance;
mod candidate;
mod choice;
pub(crate) mod degraded;
mod error;
mod explain;
mod host;
mod ip;
pub(crate) mod lanes;
mod lists;
mod near;
mod plan;
pub(crate) mod port;
pub(crate) mod rank;
mod seat;
mod selector;
mod shortlist;

pub use choice::{Choice, Lane, NicUse, Rejection, Role};
pub use error::SelectError;
pub use host::Host;
pub use ip::{IpChoice, choose_ip, interfaces_among, socket_offers};
pub use near::Nearness;
pub use plan::{Peers, Plan};
pub use port::{PlannedPort, Port, Watch};
pub use selector::Selector;
