//! Tag matching, rendezvous, striping and flow control over any link.
//!
//! Programs use this through `mca-runtime`, which exports the same types.

mod buffer;
mod engine;
mod error;
mod matcher;
mod message;
mod region;
mod requests;
mod wire;

pub use buffer::Buffer;
pub use error::{Cause, TransferError};
pub use message::{Completion, Match, Peer, Request, Status};
pub use region::{Key, Region, RemoteRegion};

/// What `mca-runtime` builds its endpoint from. It is not part of the stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::engine::{Clock, Engine, LaneSpec, LinkSpec, Mode, PeerSpec, Settings};
}
