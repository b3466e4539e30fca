//! The result of a selection, as data.

use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::sync::Arc;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::near::Nearness;
use crate::machine::{Fabric, PciAddress};
use crate::{Offer, Reason};

/// The transport, NIC and lanes that one process should use, and why each other candidate lost.
#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    /// Never empty; the `am` lane comes first.
    pub(super) lanes: Vec<Lane>,
    pub(super) degraded: Option<String>,
    pub(super) nearness: Nearness,
    pub(super) bandwidth: Option<u64>,
    pub(super) nearest: Vec<NicUse>,
    pub(super) usable: Arc<[NicUse]>,
    pub(super) ip_interfaces: Vec<NicUse>,
    /// Those that lose wherever the process runs, shared by the ranks of a plan.
    pub(super) rejected_for_all: Arc<[Rejection]>,
    pub(super) rejected_here: Vec<Rejection>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
}

impl Choice {
    /// The provider's name.
    pub fn transport(&self) -> &str {
        &self.lanes[0].transport
    }

    /// The NIC of the `am` lane.
    pub fn nic(&self) -> &NicUse {
        &self.lanes[0].nic
    }

    /// One entry for each role on each NIC, the `am` lane first.
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// Every other candidate, in the order of the steps that dropped them.
    pub fn rejected(&self) -> impl Iterator<Item = &Rejection> {
        self.rejected_for_all.iter().chain(&self.rejected_here)
    }

    /// Whether the host has something faster, which is not used.
    pub fn is_degraded(&self) -> bool {
        self.degraded.is_some()
    }

    /// The cause and the remedy, if it is degraded. This is among the warnings too.
    pub fn degraded(&self) -> Option<&str> {
        self.degraded.as_deref()
    }

    /// Whether the offer was told from the machine alone, without asking its library.
    pub fn is_predicted(&self) -> bool {
        self.nic().offer.predicted
    }

    /// How near the NIC is to the process's GPU or, without one, its CPUs.
    pub fn nearness(&self) -> Nearness {
        self.nearness
    }

    /// What all lanes carry together in bits per second, within the limits of their PCI slots.
    pub fn bandwidth(&self) -> Option<u64> {
        self.bandwidth
    }

    /// The chosen NIC and those that are equally near.
    pub fn nearest(&self) -> &[NicUse] {
        &self.nearest
    }

    /// Every NIC that some process of this host could be given, however far from this one.
    pub fn usable(&self) -> &[NicUse] {
        &self.usable
    }

    /// The interfaces that a library which speaks only sockets should use, the best first.
    pub fn ip_interfaces(&self) -> &[NicUse] {
        &self.ip_interfaces
    }

    /// What the user should hear, each with its remedy.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why this candidate won, and what else is worth knowing.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

impl Serialize for Choice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut choice = serializer.serialize_struct("Choice", 10)?;
        choice.serialize_field("transport", self.transport())?;
        choice.serialize_field("nic", self.nic())?;
        choice.serialize_field("degraded", &self.is_degraded())?;
        choice.serialize_field("predicted", &self.is_predicted())?;
        choice.serialize_field("nearness", &self.nearness)?;
        choice.serialize_field("bandwidth", &self.bandwidth)?;
        choice.serialize_field("lanes", &self.lanes)?;
        choice.serialize_field("rejected", &self.rejected().collect::<Vec<_>>())?;
        choice.serialize_field("warnings", &self.warnings)?;
        choice.serialize_field("notes", &self.notes)?;
        choice.end()
    }
}

/// One role on one NIC.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Lane {
    /// What it carries.
    pub role: Role,
    /// The provider's name.
    pub transport: String,
    /// The NIC and the address on it.
    pub nic: NicUse,
}

/// What a lane carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Small frames, in order.
    Am,
    /// Large messages, copied in pieces.
    AmBw,
    /// Zero-copy transfers.
    RmaBw,
}

impl fmt::Display for Role {
    /// The word that JSON has for it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A port, as one transport uses it.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct NicUse {
    /// The interface's name for sockets, else the port's.
    pub name: String,
    /// Its PCI function.
    pub pci: Option<PciAddress>,
    /// The address used, where peers are reached by IP.
    pub address: Option<IpAddr>,
    /// The [`Nic::name`](crate::machine::Nic::name) of the port, or empty if the machine lists none.
    pub port: String,
    /// The port's network interface.
    pub interface: Option<String>,
    /// The network, as this transport uses it.
    pub fabric: Fabric,
    /// Bits per second: the lesser of its line rate and its PCI link, as far as they are known.
    pub bandwidth: Option<u64>,
    /// The provider's own description.
    #[serde(skip)]
    pub offer: Offer,
    /// The interface's index, or 0.
    #[serde(skip)]
    pub(super) scope_id: u32,
}

impl NicUse {
    /// [`Self::address`] as `bind` takes it, which for a link-local IPv6 address is with its scope.
    pub fn socket_addr(&self, port: u16) -> Option<SocketAddr> {
        Some(match self.address? {
            IpAddr::V6(address) if address.is_unicast_link_local() => {
                SocketAddrV6::new(address, port, 0, self.scope_id).into()
            }
            address => (address, port).into(),
        })
    }
}

/// A candidate that lost.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The provider's name.
    pub transport: String,
    /// The port, named as in [`NicUse::name`], or `None` for the whole provider.
    pub nic: Option<String>,
    /// The address, where the candidate has one.
    pub address: Option<IpAddr>,
    /// The library's driver, where the candidate has one.
    pub driver: Option<String>,
    /// The kind of cause.
    pub reason: Reason,
    /// The cause, in words.
    pub detail: String,
    #[serde(skip)]
    pub(super) fabric: Option<Fabric>,
}

impl Rejection {
    /// Of a whole provider, or of a device that it did not offer.
    pub(super) fn unoffered(
        transport: &str,
        nic: Option<&str>,
        reason: Reason,
        detail: &str,
    ) -> Self {
        Self {
            transport: transport.to_owned(),
            nic: nic.map(str::to_owned),
            address: None,
            driver: None,
            reason,
            detail: detail.to_owned(),
            fabric: None,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.transport)?;
        if let Some(nic) = &self.nic {
            write!(f, " on {nic}")?;
        }
        if let Some(address) = self.address {
            write!(f, " ({address})")?;
        }
        write!(f, ": {}", self.detail)
    }
}
