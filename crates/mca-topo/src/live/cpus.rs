//! CPUs without hwloc: the few files that give cores, nodes, packages and this process's share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use mca_core::CpuSet;
use mca_core::machine::{Domain, Process};

use super::sysfs;
use crate::outline::Outline;

pub(super) fn outline(root: &Path) -> Outline {
    let system = root.join("sys/devices/system");
    let cpus = sysfs::value(system.join("cpu/online")).or_else(|| binding(root));
    let cpus: CpuSet = cpus.unwrap_or_else(|| [0].into_iter().collect());
    let node = |id| {
        let own: CpuSet = sysfs::value(system.join(format!("node/node{id}/cpulist")))?;
        Some(Domain::new(id, own.intersection(&cpus)))
    };
    let nodes = sysfs::numbered(system.join("node"), "node").into_iter();
    Outline {
        numa_nodes: nodes.filter_map(node).collect(),
        packages: packages(&system, &cpus),
        cores: siblings(&system, &cpus, "thread")
            .into_iter()
            .map(|(_, core)| core)
            .collect(),
        cpus,
        ..Outline::default()
    }
}

fn packages(system: &Path, cpus: &CpuSet) -> Vec<Domain> {
    let package = |(position, (topology, cpus)): (u32, (PathBuf, CpuSet))| {
        let id = sysfs::value(topology.join("physical_package_id"));
        Domain::new(id.unwrap_or(position), cpus)
    };
    (0..)
        .zip(siblings(system, cpus, "core"))
        .map(package)
        .collect()
}

/// Each set of `thread` or `core` siblings, with the topology folder of its first CPU.
fn siblings(system: &Path, cpus: &CpuSet, kind: &str) -> Vec<(PathBuf, CpuSet)> {
    let mut seen = HashSet::new();
    let set = |cpu| {
        let topology =
            (!seen.contains(&cpu)).then(|| system.join(format!("cpu/cpu{cpu}/topology")))?;
        let set: CpuSet = sysfs::value(topology.join(format!("{kind}_siblings_list")))?;
        seen.extend(set.iter());
        Some((topology, set.intersection(cpus)))
    };
    cpus.iter().filter_map(set).collect()
}

pub(super) fn process(root: &Path, all: &CpuSet) -> Process {
    let mut process = Process::default();
    process.cpus = binding(root).unwrap_or_default().intersection(all);
    // The kernel keeps a binding inside its cgroup, so any other answer is another cgroup's.
    let allowed = cgroup_cpus(root).filter(|allowed| process.cpus.is_subset(allowed));
    process.allowed_cpus = allowed.map_or_else(|| all.clone(), |cpus| cpus.intersection(all));
    process
}

fn binding(root: &Path) -> Option<CpuSet> {
    let status = std::fs::read(root.join("proc/thread-self/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let mut lines = status.lines();
    let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    list.trim().parse().ok()
}

fn cgroup_cpus(root: &Path) -> Option<CpuSet> {
    let groups = sysfs::text(root.join("proc/self/cgroup"))?;
    let group_of = |controller: &str| {
        groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            let mut controllers = controllers.split(',');
            controllers.any(|c| c == controller).then_some(group)
        })
    };
    let (mount, group, file) = match group_of("cpuset") {
        Some(group) => ("sys/fs/cgroup/cpuset", group, "cpuset.effective_cpus"),
        None => ("sys/fs/cgroup", group_of("")?, "cpuset.cpus.effective"),
    };
    // The controller may stop at an ancestor, and a container may have its own group as the mount.
    let mut groups = Path::new(group).ancestors();
    groups.find_map(|group| sysfs::value(root.join(mount).join(group).join(file)))
}
