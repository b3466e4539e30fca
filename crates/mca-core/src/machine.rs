//! A host as plain data: what `mca-topo` fills in and selection reads.

mod address;
mod fabric;
mod location;
mod nic;
mod process;

use serde::{Deserialize, Serialize};

pub use address::{AddressError, Cidr, Family, PciAddress};
pub use fabric::{Fabric, OtherFabric};
pub use location::Location;
pub use nic::{Gid, GidKind, Nic, PortState, RdmaPort, Route};
pub use process::{Launch, Process};

use crate::cpuset::CpuSet;

/// One host: its CPUs, NICs and GPUs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    /// The host name, for messages only: it is never resolved or compared.
    pub name: String,
    /// Equal for processes that share a kernel and a network namespace.
    pub host_id: String,
    /// Equal for processes that may share memory: one `host_id`, user and `/dev/shm` mount.
    pub memory_id: String,
    /// False for an `lstopo` file, which holds no addresses or routes.
    pub addresses_known: bool,
    /// Every CPU, whatever a cgroup allows.
    pub cpus: CpuSet,
    /// The CPUs of each core. Empty where the source lists no cores.
    pub cores: Vec<CpuSet>,
    /// The NUMA nodes.
    pub numa_nodes: Vec<Domain>,
    /// The packages, or sockets.
    pub packages: Vec<Domain>,
    /// Every network port, usable or not.
    pub nics: Vec<Nic>,
    /// Every compute GPU.
    pub gpus: Vec<Gpu>,
    /// Every PCI function but bridges and the processor's own parts, so that a plugin can find its card.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pci_devices: Vec<PciDevice>,
}

impl Machine {
    /// The CPUs of each NUMA node that has any of its own.
    pub fn cpu_nodes(&self) -> Vec<&CpuSet> {
        // Memory without CPUs of its own (HBM, CXL, a GPU's) repeats or spans the real nodes.
        let mut nodes: Vec<_> = self.numa_nodes.iter().map(|node| &node.cpus).collect();
        nodes.sort_by_key(|cpus| (cpus.len(), *cpus));
        let mut numa: Vec<&CpuSet> = Vec::new();
        for node in nodes {
            if !node.is_empty() && !numa.iter().any(|narrower| narrower.overlaps(node)) {
                numa.push(node);
            }
        }
        numa
    }

    /// The port that has this name, RDMA name or interface name.
    pub fn nic(&self, name: &str) -> Option<&Nic> {
        let named = |nic: &&Nic| nic.name == name || nic.interface.as_deref() == Some(name);
        self.nics.iter().find(named)
    }

    /// The ports that carry an address which is on no wire: a routable one on loopback, or a lone
    /// one on a dummy interface, as hosts have that route by BGP. None for any other address.
    pub fn uplinks(&self, nic: &Nic, address: Cidr) -> Vec<&Nic> {
        let is_lone =
            nic.is_virtual && nic.routes.is_empty() && address == Cidr::host(address.address());
        if !(is_lone || nic.fabric == Fabric::Loopback) || !address.is_routable() {
            return Vec::new();
        }
        let leads_away = |route: &Route| route.destination.family() == address.family();
        let is_uplink =
            |nic: &&Nic| nic.state != PortState::Down && nic.routes.iter().any(leads_away);
        self.nics.iter().filter(is_uplink).collect()
    }

    /// Whether `nic` only carries the traffic of an interface that holds the addresses, as a cloud's
    /// accelerated function or the port of a bridge does.
    pub(crate) fn is_slave(&self, nic: &Nic) -> bool {
        let pci = nic.location.pci;
        let is_master =
            |it: &Nic| it.location.pci == pci && it.rdma.is_none() && !it.addresses.is_empty();
        let may_be = nic.fabric != Fabric::InfiniBand && nic.addresses.is_empty() && pci.is_some();
        may_be && self.nics.iter().any(is_master)
    }

    /// The RDMA port that `nic` is, or on which it is a further IPoIB interface such as `ib0.8001`.
    pub fn rdma_port<'a>(&'a self, nic: &'a Nic) -> Option<&'a Nic> {
        if nic.rdma.is_some() {
            return Some(nic);
        }
        let base = nic.base_interface().filter(|_| nic.has_partitions())?;
        let ports = self.nics.iter();
        let ports = ports.filter(|port| port.rdma.is_some() && port.fabric == nic.fabric);
        let named = ports
            .clone()
            .find(|port| port.base_interface() == Some(base));
        let pci = nic.location.pci;
        let mut beside = ports.filter(|port| pci.is_some() && port.location.pci == pci);
        named.or_else(|| beside.next().filter(|_| beside.next().is_none()))
    }

    /// The PCI function at this address.
    pub fn pci_device(&self, address: PciAddress) -> Option<&PciDevice> {
        let mut all = self.pci_devices.iter();
        all.find(|device| device.location.pci == Some(address))
    }
}

/// A NUMA node or a package.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Domain {
    /// The operating system's number for it.
    pub id: u32,
    /// Its CPUs.
    pub cpus: CpuSet,
}

impl Domain {
    /// A domain with this number and these CPUs.
    pub fn new(id: u32, cpus: CpuSet) -> Self {
        Self { id, cpus }
    }
}

/// A GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// Its vendor or model, for display.
    pub name: String,
    /// Where it sits.
    pub location: Location,
}

/// A PCI function. An offer that has its address in [`Offer::pci`](crate::Offer::pci) is taken to sit there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PciDevice {
    /// The vendor's id, such as `0x15b3`.
    pub vendor: u16,
    /// The vendor's id for the device.
    pub device: u16,
    /// The base class and subclass, such as `0x0207`.
    pub class: u16,
    /// Where it sits.
    pub location: Location,
}
