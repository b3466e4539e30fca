//! How near a NIC is to a process.

use std::cmp::Reverse;
use std::fmt;

use serde::Serialize;

use crate::CpuSet;
use crate::machine::{Location, Machine, Process};

/// How near a NIC is to a process's GPU or, without one, its CPUs. Nearer compares less.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Nearness {
    /// Under the same PCI switch as the GPU, so traffic between them need not pass a CPU.
    Switch,
    /// Under the same host bridge as the GPU.
    HostBridge,
    /// Beside the same CPUs.
    Cpus,
    /// In the same NUMA node.
    Numa,
    /// In the same package, and another NUMA node.
    Package,
    /// In another package.
    Remote,
    /// The process is not bound, or the NIC's place is not known.
    Unknown,
}

impl Nearness {
    /// Whether traffic stays within one NUMA node.
    pub fn is_local(self) -> bool {
        self <= Self::Numa
    }
}

impl fmt::Display for Nearness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Switch => "same PCI switch",
            Self::HostBridge => "same host bridge",
            Self::Cpus => "local",
            Self::Numa => "same NUMA node",
            Self::Package => "same package",
            Self::Remote => "remote",
            Self::Unknown => "locality unknown",
        })
    }
}

/// A machine's NUMA nodes and packages.
#[derive(Debug)]
pub(super) struct Layout<'a> {
    machine: &'a Machine,
    numa: Vec<&'a CpuSet>,
    packages: Vec<&'a CpuSet>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            numa: machine.cpu_nodes(),
            packages: machine.packages.iter().map(|it| &it.cpus).collect(),
        }
    }

    fn has_one_node(&self) -> bool {
        self.numa.len() <= 1 && self.packages.len() <= 1
    }

    /// Whether these CPUs tell one part of the machine from another.
    fn is_a_place(&self, cpus: &CpuSet) -> bool {
        let spans = |parts: &[&CpuSet]| parts.iter().all(|part| part.overlaps(cpus));
        !cpus.is_empty() && (self.has_one_node() || !(spans(&self.numa) && spans(&self.packages)))
    }

    /// Whether the package with this id has any of these CPUs.
    fn holds(&self, id: u32, cpus: &CpuSet) -> bool {
        let mut packages = self.machine.packages.iter();
        packages.any(|own| own.id == id && own.cpus.overlaps(cpus))
    }

    pub(super) fn gpu(&self, process: &Process) -> Option<&'a Location> {
        let pci = process.gpu?;
        let mut places = self.machine.gpus.iter().map(|gpu| &gpu.location);
        places.find(|at| at.pci == Some(pci))
    }

    pub(super) fn place<'p>(
        &'p self,
        process: &'p Process,
        gpu: Option<&'p Location>,
    ) -> Place<'p> {
        let beside_gpu = gpu
            .map(|gpu| &gpu.cpus)
            .filter(|cpus| self.is_a_place(cpus));
        let own = [&process.cpus, &process.allowed_cpus]
            .into_iter()
            .find(|cpus| !cpus.is_empty());
        let cpus = beside_gpu.or(own).unwrap_or(&self.machine.cpus);
        let around = |parts: &[&'p CpuSet]| {
            parts
                .iter()
                .copied()
                .filter(|part| part.overlaps(cpus))
                .collect()
        };
        Place {
            layout: self,
            bridges: gpu.map_or(&[], |gpu| &gpu.bridges),
            cpus,
            package: gpu
                .filter(|_| beside_gpu.is_none())
                .and_then(|gpu| gpu.package),
            is_bound: self.is_a_place(cpus),
            numa: around(&self.numa),
            packages: around(&self.packages),
        }
    }
}

/// Where a process is.
pub(super) struct Place<'a> {
    layout: &'a Layout<'a>,
    bridges: &'a [String],
    pub(super) cpus: &'a CpuSet,
    /// Its GPU's, where the machine lists no CPU beside that.
    package: Option<u32>,
    pub(super) is_bound: bool,
    numa: Vec<&'a CpuSet>,
    packages: Vec<&'a CpuSet>,
}

impl Place<'_> {
    fn shared_bridges(&self, nic: Option<&Location>) -> usize {
        let theirs = nic.map_or(&[][..], |nic| &nic.bridges);
        self.bridges
            .iter()
            .zip(theirs)
            .take_while(|(a, b)| a == b)
            .count()
    }

    fn by_cpus(&self, nic: Option<&Location>) -> Nearness {
        let by_package = |is_same| {
            if is_same {
                Nearness::Package
            } else {
                Nearness::Remote
            }
        };
        if let (Some(id), Some(nic)) = (self.package, nic) {
            return by_package(self.layout.holds(id, &nic.cpus) || nic.package == Some(id));
        }
        if let Some(id) = nic
            .filter(|nic| !nic.cpus.overlaps(self.cpus))
            .and_then(|nic| nic.package)
        {
            return by_package(self.layout.holds(id, self.cpus));
        }
        let Some(cpus) = nic
            .map(|nic| &nic.cpus)
            .filter(|cpus| self.layout.is_a_place(cpus))
        else {
            return Nearness::Unknown;
        };
        let within = |parts: &[&CpuSet]| parts.iter().any(|part| part.overlaps(cpus));
        if self.cpus.overlaps(cpus) {
            Nearness::Cpus
        } else if within(&self.numa) {
            Nearness::Numa
        } else if within(&self.packages) {
            Nearness::Package
        } else {
            Nearness::Remote
        }
    }

    /// Least for the nearest NICs. Unknown ranks with remote: neither nearer nor farther.
    pub(super) fn distance(&self, nic: Option<&Location>) -> (Reverse<usize>, Nearness) {
        match self.shared_bridges(nic) {
            0 => (Reverse(0), self.by_cpus(nic).min(Nearness::Remote)),
            shared => (Reverse(shared), Nearness::HostBridge),
        }
    }

    pub(super) fn overlaps(&self, nic: Option<&Location>) -> bool {
        self.by_cpus(nic) == Nearness::Cpus
    }

    pub(super) fn nearness(&self, nic: Option<&Location>) -> Nearness {
        // Real devices sit below root ports. Two that sit on the host bridge itself are in a
        // virtual machine, which shows each switch as a host bridge.
        let flattened = self.bridges.len() == 1 && nic.is_some_and(|nic| nic.bridges.len() == 1);
        match (self.shared_bridges(nic), self.by_cpus(nic)) {
            (2.., _) => Nearness::Switch,
            (1, _) if flattened => Nearness::Switch,
            (1, _) => Nearness::HostBridge,
            (_, Nearness::Unknown)
                if self.layout.has_one_node() && !self.layout.numa.is_empty() =>
            {
                Nearness::Numa
            }
            _ if !self.is_bound => Nearness::Unknown,
            (_, by_cpus) => by_cpus,
        }
    }
}
