//! A machine's CPUs and PCI functions, as hwloc, its XML or sysfs gives them.

use mca_core::CpuSet;
use mca_core::machine::{Domain, Fabric, Gpu, Location, Machine, Nic, PciDevice, PortState};

use crate::pci::PciId;

/// The length of hardware address that tells IPoIB from Ethernet.
pub(crate) const IPOIB_ADDRESS_BYTES: usize = 20;

#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub(crate) name: String,
    pub(crate) cpus: CpuSet,
    pub(crate) cores: Vec<CpuSet>,
    pub(crate) numa_nodes: Vec<Domain>,
    pub(crate) packages: Vec<Domain>,
    pub(crate) functions: Vec<Function>,
}

/// A PCI function, or the stand-in parent of a device that is not on PCI.
#[derive(Debug, Default)]
pub(crate) struct Function {
    pub(crate) id: PciId,
    pub(crate) model: Option<String>,
    pub(crate) location: Location,
    /// Whether a GPU runtime claims it.
    pub(crate) computes: bool,
}

impl Function {
    /// The port of a network card whose devices a file does not list. It is named by its PCI address.
    pub(crate) fn unnamed_nic(&self) -> Option<Nic> {
        let name = self.location.pci?.to_string();
        let by_class = self.id.is_infiniband().then_some(Fabric::InfiniBand);
        let mut nic = match self.id.own_fabric().or(by_class) {
            _ if !self.id.is_network() => return None,
            Some(fabric) if fabric.is_rdma() => Nic::rdma(&name, 1, fabric),
            _ => Nic::interface(&name),
        };
        nic.location = self.location.clone();
        Some(nic)
    }
}

impl Outline {
    /// Drops what holds no CPUs of its own, and forgets locality that says nothing.
    pub(crate) fn tidy(&mut self) {
        self.cores.retain(|cpus| !cpus.is_empty());
        for domains in [&mut self.numa_nodes, &mut self.packages] {
            keep_owners(domains);
            // A machine that has only one need not list it.
            if domains.is_empty() {
                domains.push(Domain::new(0, self.cpus.clone()));
            }
        }
        // Each reader finds cores in an order of its own.
        let first_of = |domains: &[Domain], core: &CpuSet| {
            let own = domains.iter().find(|domain| domain.cpus.overlaps(core));
            own.and_then(|domain| domain.cpus.iter().next())
        };
        self.cores.sort_by_cached_key(|core| {
            let places = [&self.packages, &self.numa_nodes].map(|all| first_of(all, core));
            (places, core.iter().next())
        });
        // hwloc hangs a device from the whole machine when the firmware gives it no node.
        if self.numa_nodes.len() > 1 || self.packages.len() > 1 {
            for function in &mut self.functions {
                if self.cpus.is_subset(&function.location.cpus) {
                    function.location.cpus = CpuSet::default();
                }
            }
        }
    }

    /// The machine, without its NICs.
    pub(crate) fn into_machine(self) -> Machine {
        let mut machine = Machine::default();
        machine.name = self.name;
        machine.cpus = self.cpus;
        machine.cores = self.cores;
        machine.numa_nodes = self.numa_nodes;
        machine.packages = self.packages;
        machine.pci_devices = self.functions.iter().filter_map(pci_device).collect();
        machine
            .pci_devices
            .sort_by_key(|device| device.location.pci);
        machine.gpus = self.functions.into_iter().filter_map(gpu).collect();
        machine.gpus.sort_by_key(|gpu| gpu.location.pci);
        machine
    }
}

fn pci_device(Function { id, location, .. }: &Function) -> Option<PciDevice> {
    (location.pci.is_some() && !id.is_plumbing()).then(|| {
        let mut device = PciDevice::default();
        (device.vendor, device.device, device.class) = (id.vendor, id.device, id.class);
        device.location = location.clone();
        device
    })
}

fn gpu(function: Function) -> Option<Gpu> {
    let address = function.location.pci?;
    (function.computes || function.id.is_gpu(address)).then(|| {
        let mut gpu = Gpu::default();
        gpu.name = function.model.unwrap_or_else(|| function.id.gpu_name());
        gpu.location = function.location;
        gpu
    })
}

/// HBM, CXL and GPU memory appear as further NUMA nodes that repeat the CPUs of others.
fn keep_owners(domains: &mut Vec<Domain>) {
    let mut owned = std::collections::HashSet::new();
    domains.sort_by_cached_key(|domain| (domain.cpus.len(), domain.id));
    domains.retain(|domain| {
        let before = owned.len();
        owned.extend(domain.cpus.iter());
        owned.len() > before
    });
    domains.sort_by_key(|domain| domain.id);
}

/// The state of an RDMA port, from the number that verbs gives it.
pub(crate) fn port_state(number: &str) -> PortState {
    match number {
        "1" => PortState::Down,
        "2" | "3" => PortState::Initializing,
        "4" | "5" => PortState::Up,
        _ => PortState::Unknown,
    }
}
