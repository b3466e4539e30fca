//! Network ports.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::address::Cidr;
use super::fabric::Fabric;
use super::location::Location;

/// One network port. An RDMA port and the interface on top of it are one `Nic`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Nic {
    /// `mlx5_0:1` for an RDMA port, else the interface's name.
    pub name: String,
    /// The network interface, such as `ib0` or `eth0`.
    pub interface: Option<String>,
    /// The interface's alternative names, as `ip` shows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// The names, such as `eth0:1`, that some of its addresses have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<IpAddr, String>,
    /// The interface's index, which is the scope of its link-local addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// The verbs device and port.
    pub rdma: Option<RdmaPort>,
    /// The key of the InfiniBand partition that the interface is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pkey: Option<u16>,
    /// The interface of which this one is a partition, such as `ib0` for `ib0.8001`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// A Slingshot card's device, such as `cxi0`. Its number need not be the interface's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cxi: Option<String>,
    /// What kind of network it joins.
    pub fabric: Fabric,
    /// Whether it can carry traffic.
    pub state: PortState,
    /// A bridge, veth, tunnel or the like, with no hardware beneath it.
    pub is_virtual: bool,
    /// A software switch, such as container engines make.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_bridge: bool,
    /// A radio.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_wireless: bool,
    /// It leads only to a part of this host, such as its BMC or its NVSwitches.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_management: bool,
    /// The interface's MTU, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// Whether the interface answers ARP only for its own addresses, as `arp_ignore=1` makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arp_ignore: Option<bool>,
    /// Its line rate in bits per second.
    pub bandwidth: Option<u64>,
    /// Where it sits.
    pub location: Location,
    /// The interface's addresses: its own first, and those that may float or expire last.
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

    /// [`Self::pkey`], else the key that ends a name such as `ib0.8001`.
    pub fn partition_key(&self) -> Option<u16> {
        let in_name = || u16::from_str_radix(self.interface.as_ref()?.rsplit_once('.')?.1, 16).ok();
        self.pkey.or_else(in_name).filter(|_| self.has_partitions())
    }

    /// The subnet prefix of an InfiniBand port. Ports that differ in it are on separate networks.
    pub fn plane(&self) -> Option<u64> {
        let gid = self.rdma.as_ref()?.gid_for(None)?;
        (self.fabric == Fabric::InfiniBand).then_some((gid.value.to_bits() >> 64) as u64)
    }

    pub(super) fn has_partitions(&self) -> bool {
        matches!(self.fabric, Fabric::InfiniBand | Fabric::OmniPath)
    }

    /// The interface that it is a partition of, else its own.
    pub(super) fn base_interface(&self) -> Option<&str> {
        let own = self.interface.as_deref()?;
        let stem = own.rsplit_once('.').map_or(own, |(stem, _)| stem);
        Some(self.parent.as_deref().unwrap_or(stem))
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
