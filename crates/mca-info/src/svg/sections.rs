//! Sorts a machine's devices and a plan's ranks into the boxes of the picture.

use std::collections::HashSet;

use mca_core::CpuSet;
use mca_core::machine::{Domain, Gpu, Location, Machine, Nic, PciAddress};

use crate::words::grouped;

/// One rank's way to the network.
pub(crate) struct Path {
    /// Its binding; empty if it has none.
    pub(crate) cpus: CpuSet,
    pub(crate) gpu: Option<PciAddress>,
    /// The `Nic::name` of its first lane.
    pub(crate) nic: String,
    /// Those of its other lanes.
    pub(crate) lanes: Vec<String>,
    /// Whether the NIC is in another NUMA node than its CPUs.
    pub(crate) far: bool,
    pub(crate) far_from_gpu: bool,
}

impl Path {
    pub(super) fn ports(&self) -> impl Iterator<Item = &String> {
        [&self.nic].into_iter().chain(&self.lanes)
    }
}

/// A NUMA node, or what belongs to a package or the machine but to none of their parts.
#[derive(Default)]
pub(super) struct Section<'a> {
    pub(super) package: Option<&'a Domain>,
    pub(super) numa: Option<&'a Domain>,
    pub(super) bundles: Vec<Bundle<'a>>,
    pub(super) branches: Vec<Branch<'a>>,
}

/// Ranks that share a section and a path, and so a box.
pub(super) struct Bundle<'a> {
    pub(super) ranks: Vec<usize>,
    pub(super) cpus: CpuSet,
    /// Whether they may also run outside the section.
    pub(super) roams: bool,
    pub(super) path: &'a Path,
}

/// The devices under one PCI switch or host bridge.
#[derive(Default)]
pub(super) struct Branch<'a> {
    /// The bridges down to the one that they share.
    pub(super) bridges: &'a [String],
    /// Ports of a fabric that the plan uses.
    pub(super) nics: Vec<&'a Nic>,
    pub(super) gpus: Vec<&'a Gpu>,
    /// Ports of other fabrics, drawn small.
    pub(super) others: Vec<&'a Nic>,
}

impl Section<'_> {
    fn encloses(&self, other: &Self) -> bool {
        self.numa.is_none() && (self.package.is_none() || self.package == other.package)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bundles.is_empty() && self.branches.is_empty()
    }
}

/// The sections from top to bottom, those of one package together.
pub(super) fn sections<'a>(machine: &'a Machine, paths: &'a [Path]) -> Vec<Section<'a>> {
    let mut sections = outline(machine);

    let placed = paths.iter().enumerate().map(|(rank, path)| {
        let own = home(machine, &sections, &path.cpus);
        let nic = machine
            .nic(&path.nic)
            .map_or(own, |nic| home(machine, &sections, &nic.location.cpus));
        // A rank that may run beside its NIC and elsewhere too is drawn beside it.
        let roams = nic != own && sections[own].encloses(&sections[nic]);
        let section = if roams { nic } else { own };
        ((section, roams, &path.nic, path.gpu, path.far), rank)
    });
    for ((section, roams, ..), ranks) in grouped(placed) {
        let cpus = ranks
            .iter()
            .flat_map(|&rank| paths[rank].cpus.iter())
            .collect();
        let path = &paths[ranks[0]];
        sections[section].bundles.push(Bundle {
            ranks,
            cpus,
            roams,
            path,
        });
    }

    let used: HashSet<&String> = paths.iter().flat_map(Path::ports).collect();
    let in_use = machine.nics.iter().filter(|nic| used.contains(&nic.name));
    let fabrics: HashSet<_> = in_use.map(|nic| nic.fabric).collect();
    let mut nics: Vec<&Nic> = machine.nics.iter().collect();
    nics.retain(|nic| !nic.is_virtual || used.contains(&nic.name));
    nics.sort_by_key(|nic| (nic.location.pci, &nic.name));
    for nic in nics {
        let branch = branch(machine, &mut sections, &nic.location);
        if fabrics.contains(&nic.fabric) {
            branch.nics.push(nic);
        } else {
            branch.others.push(nic);
        }
    }
    for gpu in &machine.gpus {
        branch(machine, &mut sections, &gpu.location).gpus.push(gpu);
    }

    sections.retain(|section| section.numa.is_some() || !section.is_empty());
    for section in &mut sections {
        section
            .branches
            .sort_by_key(|branch| (branch.bridges.is_empty(), branch.bridges));
    }
    sections
}

/// Every section that could be needed, the whole machine's first.
fn outline(machine: &Machine) -> Vec<Section<'_>> {
    // GPU memory and HBM show as further NUMA nodes, with no CPUs or with another node's.
    let mut seen = HashSet::new();
    let mut nodes: Vec<&Domain> = machine.numa_nodes.iter().collect();
    nodes.sort_by_key(|node| node.id);
    nodes.retain(|node| !node.cpus.is_empty() && seen.insert(&node.cpus));

    let package_of = |node: &Domain| {
        machine
            .packages
            .iter()
            .find(|p| node.cpus.is_subset(&p.cpus))
    };
    let mut sections = Vec::new();
    for package in [None].into_iter().chain(machine.packages.iter().map(Some)) {
        let inside = nodes.iter().filter(|node| package_of(node) == package);
        for numa in [None].into_iter().chain(inside.copied().map(Some)) {
            sections.push(Section {
                package,
                numa,
                ..Section::default()
            });
        }
    }
    sections
}

/// The narrowest section that holds all of `cpus`; empty means anywhere.
fn home(machine: &Machine, sections: &[Section<'_>], cpus: &CpuSet) -> usize {
    let cpus = if cpus.is_empty() { &machine.cpus } else { cpus };
    let holding = sections.iter().enumerate().filter_map(|(index, section)| {
        let domain = section.numa.or(section.package)?;
        let holds = cpus.is_subset(&domain.cpus);
        holds.then(|| (domain.cpus.len(), section.numa.is_none(), index))
    });
    holding.min().map_or(0, |(.., index)| index)
}

fn branch<'s, 'a>(
    machine: &Machine,
    sections: &'s mut [Section<'a>],
    location: &'a Location,
) -> &'s mut Branch<'a> {
    let bridges = shared_bridges(machine, location);
    let branches = &mut sections[home(machine, sections, &location.cpus)].branches;
    let known = branches.iter().position(|branch| branch.bridges == bridges);
    let index = known.unwrap_or_else(|| {
        branches.push(Branch {
            bridges,
            ..Branch::default()
        });
        branches.len() - 1
    });
    &mut branches[index]
}

/// The bridges down to the topmost switch that joins this card to another, else the host bridge.
fn shared_bridges<'a>(machine: &Machine, location: &'a Location) -> &'a [String] {
    /// A host bridge, a root port, and the switch's upstream port.
    const SWITCH_DEPTH: usize = 3;
    let card = location.pci.map(PciAddress::card);
    let nics = machine.nics.iter().map(|nic| &nic.location);
    let gpus = machine.gpus.iter().map(|gpu| &gpu.location);
    let mut others = nics
        .chain(gpus)
        .filter(|other| other.pci.map(PciAddress::card) != card);
    match location.bridges.get(..SWITCH_DEPTH) {
        Some(switch) if others.any(|other| other.bridges.starts_with(switch)) => switch,
        _ => location.bridges.get(..1).unwrap_or_default(),
    }
}
