//! What a provider reports: the devices it can drive, and why it cannot drive others.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::machine::{Cidr, Fabric, Nic, PciAddress};

/// One way to use one port: a device and, where the transport speaks IP, one address.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Offer {
    /// The port as this transport names it: `ib0` for sockets, `mlx5_0:1` for verbs.
    pub device: String,
    /// The [`Nic::name`] of the port, or empty if the machine lists none, as for shared memory.
    pub nic: String,
    /// The library's own driver, such as `verbs;ofi_rxm`. Two ends must have the same.
    pub driver: String,
    /// The network as this offer uses it: sockets over an InfiniBand port are `Ethernet`.
    pub fabric: Fabric,
    /// The address to use, where peers are reached by IP.
    pub address: Option<Cidr>,
    /// The PCI function of a port that is not among the machine's NICs. It gives the offer its locality.
    pub pci: Option<PciAddress>,
    /// Bits per second, where the provider knows better than the machine.
    pub bandwidth: Option<u64>,
    /// Whether its link has [`RemoteMemory`](crate::link::RemoteMemory).
    pub remote_memory: bool,
    /// Whether memory must be registered with the device before it moves.
    pub needs_registration: bool,
    /// Whether the device can read and write GPU memory.
    pub gpu_memory: bool,
    /// Whether traffic leaves by this device even when another is on the same subnet.
    pub binds_device: bool,
    /// Whether it was told from the machine alone, without asking the library.
    pub predicted: bool,
    /// Orders the drivers that one provider has for a port: the lower wins.
    pub preference: u8,
}

impl Offer {
    /// An offer of `nic`, which the transport calls `device`.
    pub fn new(nic: &Nic, device: &str, fabric: Fabric) -> Self {
        Self {
            device: device.to_owned(),
            nic: nic.name.clone(),
            fabric,
            ..Self::default()
        }
    }
}

/// All that one provider has to say of a machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Offers {
    /// What it can drive.
    pub offers: Vec<Offer>,
    /// What it cannot, and why.
    pub refusals: Vec<Refusal>,
    /// The library that answered and its version, such as `UCX 1.22.0`.
    pub library: Option<String>,
    /// What the user should hear if this provider is used, each with its remedy.
    pub warnings: Vec<String>,
}

impl Offers {
    /// Nothing at all, for this reason.
    pub fn none(reason: Reason, detail: impl Into<String>) -> Self {
        Self {
            refusals: vec![Refusal::new(None, reason, detail)],
            ..Self::default()
        }
    }
}

/// Why a provider does not offer a device, or any.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The device, or `None` for the whole provider.
    pub device: Option<String>,
    /// The kind of cause.
    pub reason: Reason,
    /// The cause and its remedy, in words.
    pub detail: String,
}

impl Refusal {
    /// A refusal of `device`, or of the whole provider.
    pub fn new(device: Option<&str>, reason: Reason, detail: impl Into<String>) -> Self {
        Self {
            device: device.map(str::to_owned),
            reason,
            detail: detail.into(),
        }
    }
}

/// Why a candidate was not chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Its library is missing, too old or failed to start.
    Library,
    /// The host has nothing that it drives.
    NoDevice,
    /// The device will not open.
    CannotOpen,
    /// The port is not up.
    Down,
    /// The port has no address that it can use.
    NoAddress,
    /// A list or a switch rules it out.
    Excluded,
    /// Its settings contradict each other or the host, so selection fails.
    Misconfigured,
    /// It reaches only this host or its own link.
    Scope,
    /// Its address family is not the one in use.
    Family,
    /// No other host of the job can be reached by it.
    Unreachable,
    /// It falls short of `transport_require` or `transport_min_bandwidth`.
    Requirement,
    /// There is a better fabric.
    Fabric,
    /// Another NIC is many times faster.
    Slower,
    /// Another transport or driver comes first.
    Priority,
    /// Another NIC is nearer.
    Farther,
    /// It is as good as the chosen one, which other ranks may be given in its place.
    Spread,
}

impl fmt::Display for Reason {
    /// The word that JSON has for it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
