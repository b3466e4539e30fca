//! Network ports.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::{Cidr, Location};

/// One network port. An RDMA port and the interface on top of it are one `Nic`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Nic {
    /// `mlx5_0:1` for an RDMA port, else the interface's name.
    pub name: String,
    /// The network interface, such as `ib0` or `eth0`.
    pub interface: Option<String>,
    /// The verbs device and port.
    pub rdma: Option<RdmaPort>,
    /// What kind of network it joins.
    pub fabric: Fabric,
    /// Whether it can carry traffic.
    pub state: PortState,
    /// A bridge, veth, tunnel or the like, with no hardware beneath it.
    pub is_virtual: bool,
    /// A software switch, such as container engines make.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_bridge: bool,
    /// Its line rate in bits per second.
    pub bandwidth: Option<u64>,
    /// Where it sits.
    pub location: Location,
    /// The interface's addresses.
    pub addresses: Vec<Cidr>,
    /// The routes that leave by it, besides its own subnets.
    pub routes: Vec<Route>,
}

impl Nic {
    /// An Ethernet interface of which nothing more is known.
    pub fn interface(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            interface: Some(name.to_owned()),
            ..Self::default()
        }
    }

    /// An RDMA port of which nothing more is known.
    pub fn rdma(device: &str, port: u8, fabric: Fabric) -> Self {
        Self {
            name: format!("{device}:{port}"),
            rdma: Some(RdmaPort {
                device: device.to_owned(),
                port,
                ..RdmaPort::default()
            }),
            fabric,
            ..Self::default()
        }
    }
}

/// A kind of network.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Fabric {
    /// InfiniBand.
    InfiniBand,
    /// AWS's Elastic Fabric Adapter.
    Efa,
    /// HPE Slingshot.
    Slingshot,
    /// Omni-Path.
    OmniPath,
    /// RDMA over Converged Ethernet.
    Roce,
    /// RDMA over TCP.
    Iwarp,
    /// Ethernet without RDMA.
    #[default]
    Ethernet,
    /// The loopback interface.
    Loopback,
    /// Memory that neighbours share.
    Memory,
    /// An RDMA port whose link layer could not be read.
    Unknown,
}

impl Fabric {
    /// Whether it moves data between hosts without the kernel.
    pub fn is_rdma(self) -> bool {
        matches!(self.tier(false), 1 | 2)
    }

    /// Lower is better. Loopback beats Ethernet for peers on this host.
    pub(crate) fn tier(self, this_host: bool) -> u8 {
        match self {
            Self::Memory => 0,
            Self::InfiniBand | Self::Efa | Self::Slingshot | Self::OmniPath => 1,
            Self::Roce | Self::Iwarp => 2,
            Self::Loopback if this_host => 3,
            Self::Ethernet => 4,
            Self::Loopback | Self::Unknown => 5,
        }
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Efa => "EFA",
            Self::Slingshot => "Slingshot",
            Self::OmniPath => "Omni-Path",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
            Self::Ethernet => "Ethernet",
            Self::Loopback => "loopback",
            Self::Memory => "shared memory",
            Self::Unknown => "unknown",
        })
    }
}

/// Whether a port can carry traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PortState {
    /// It can.
    Up,
    /// It has a link, but no subnet manager has activated it.
    Initializing,
    /// It cannot.
    Down,
    /// The source does not say, so it counts as up.
    #[default]
    Unknown,
}

/// A port of a verbs device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RdmaPort {
    /// The device, such as `mlx5_0`.
    pub device: String,
    /// The port, from 1.
    pub port: u8,
    /// The slots of its GID table that could be read.
    pub gids: Vec<Gid>,
    /// Why this process cannot open the device, if that is known.
    pub unopenable: Option<String>,
}

impl RdmaPort {
    /// The slot that holds `address`, RoCE version 2 first. Slots differ from host to host.
    ///
    /// With no address, the best slot there is: a routable GID before a link-local one.
    pub fn gid_for(&self, address: Option<IpAddr>) -> Option<Gid> {
        let holds = |gid: &&Gid| match address {
            Some(address) => gid.value.to_canonical() == address.to_canonical(),
            None => !gid.value.is_unspecified(),
        };
        let order = |gid: &&Gid| {
            (
                gid.kind != GidKind::V2,
                gid.value.is_unicast_link_local(),
                gid.index,
            )
        };
        self.gids.iter().filter(holds).min_by_key(order).copied()
    }
}

/// One slot of a GID table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gid {
    /// The slot.
    pub index: u32,
    /// The GID. On RoCE an IPv4 address appears mapped, as `::ffff:10.40.0.1`.
    pub value: Ipv6Addr,
    /// The framing that it selects.
    pub kind: GidKind,
}

impl Gid {
    /// A slot with this content.
    pub fn new(index: u32, value: Ipv6Addr, kind: GidKind) -> Self {
        Self { index, value, kind }
    }
}

/// The framing that a GID selects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GidKind {
    /// InfiniBand, or RoCE version 1.
    V1,
    /// RoCE version 2, which IP routers forward.
    V2,
}

/// A route that leaves by a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// Where it leads. A default route has a prefix of 0.
    pub destination: Cidr,
    /// Whether it passes through a gateway.
    pub by_gateway: bool,
}

impl Route {
    /// A route to `destination`.
    pub fn new(destination: Cidr, by_gateway: bool) -> Self {
        Self {
            destination,
            by_gateway,
        }
    }
}
