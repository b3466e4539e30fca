//! What a lane has carried, as the caller sees it.

use std::net::IpAddr;

use mca_core::job::Card;
use mca_msg::LaneState;
use mca_msg::traffic::LaneTraffic;

/// One way to a peer, and what it has carried.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneUse {
    /// The transport.
    pub transport: String,
    /// This end's device.
    pub nic: String,
    /// This end's address, where peers are reached by IP.
    pub address: Option<IpAddr>,
    /// The peer's host.
    pub peer_host: String,
    /// The peer's device.
    pub peer_nic: String,
    /// What it is used for at present.
    pub state: LaneState,
    /// Bytes of messages and puts sent on it.
    pub bytes_sent: u64,
    /// Bytes of messages and gets received on it.
    pub bytes_received: u64,
    /// Messages sent. A striped one counts on the lane that announced it.
    pub messages_sent: u64,
    /// Messages received, likewise.
    pub messages_received: u64,
    /// How often data has waited for it a quarter of a second in vain, be it only for a busy peer.
    pub stalls: u64,
    /// How often it has failed, and its traffic has moved to other lanes.
    pub failovers: u64,
}

impl LaneUse {
    /// `card` is this end's.
    pub(super) fn new(card: &Card, lane: &LaneTraffic) -> Self {
        let (port, counts) = (&card.ports()[lane.link], lane.counts);
        Self {
            transport: port.transport.clone(),
            nic: port.nic.clone(),
            address: port.address.map(|cidr| cidr.address()),
            peer_host: lane.host.to_string(),
            peer_nic: lane.nic.to_string(),
            state: lane.state,
            bytes_sent: counts.bytes_sent,
            bytes_received: counts.bytes_received,
            messages_sent: counts.messages_sent,
            messages_received: counts.messages_received,
            stalls: counts.stalls,
            failovers: counts.failovers,
        }
    }
}
