//! What an engine is made from.

use std::time::Duration;

use mca_core::Log;
use mca_core::gpu::Bans;
use mca_core::link::{Identity, Link};

use crate::message::Place;

/// How a rendezvous moves its message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Whichever way suits the link.
    Auto,
    /// In frames.
    Frames,
    /// The receiver reads it.
    Get,
    /// The sender writes it.
    Put,
}

/// The parameters of the same names, and the endpoint's identity.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Settings {
    pub id: u64,
    pub secret: [u8; 16],
    pub host: String,
    pub host_number: u64,
    pub log: Log,
    pub eager_limit: Option<usize>,
    pub eager_window: usize,
    pub max_announced: usize,
    pub rndv_mode: Mode,
    pub max_rndv_lanes: usize,
    pub max_rma_lanes: usize,
    /// Whether `transport_atomics` is `card`.
    pub card_atomics: bool,
    pub peer_timeout: Option<Duration>,
    /// Whether the timeout fails even a peer that may only be computing.
    pub silence_fails: bool,
    pub close_timeout: Duration,
    pub gpu_bans: Bans,
}

/// Says whether a link's port is down.
pub type PortCheck = Box<dyn Fn() -> bool + Send>;

/// An open link.
pub struct LinkSpec {
    /// The link.
    pub link: Box<dyn Link>,
    /// Its transport and NIC, for messages.
    pub name: String,
    /// The NIC alone.
    pub nic: String,
    /// Asked when something has failed, to tell which end is at fault.
    pub is_down: PortCheck,
    /// Whether a poll costs next to nothing.
    pub cheap_to_poll: bool,
}

/// A peer to add.
#[derive(Debug)]
pub struct PeerSpec<'a> {
    /// Who it is.
    pub identity: Identity,
    /// Its host, for messages.
    pub host: &'a str,
    /// Where it runs.
    pub place: Place,
    /// The same at both ends; the best first, and at most 32. None for the endpoint itself.
    pub lanes: Vec<LaneSpec<'a>>,
    /// A link that carries nothing and reports the peer's death, and the peer's address on it.
    pub watch: Option<(usize, &'a [u8])>,
}

/// One way to a peer.
#[derive(Debug)]
pub struct LaneSpec<'a> {
    /// Which of the engine's links.
    pub link: usize,
    /// The address of the peer's link.
    pub address: &'a [u8],
    /// The peer's NIC, for messages.
    pub nic: &'a str,
    /// Bits per second, if known.
    pub bandwidth: Option<u64>,
    /// Whether it carries large messages in frames.
    pub frames: bool,
    /// Whether it carries puts and gets.
    pub memory: bool,
    /// Whether it is used only when those before it have failed.
    pub is_standby: bool,
}
