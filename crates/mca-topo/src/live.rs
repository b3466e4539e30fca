//! The host that this process runs on.

mod cpus;
mod data_direct;
#[cfg(feature = "hwloc")]
mod hwloc;
#[cfg(not(feature = "hwloc"))]
mod hwloc {
    pub(super) fn outline() -> Option<crate::outline::Outline> {
        None
    }
}
mod identity;
mod interfaces;
mod netlink;
mod overlay;
mod purpose;
mod rdma;
mod sysfs;
#[cfg(test)]
mod tests;

use std::path::Path;

use mca_core::machine::{Fabric, Machine, Nic, PortState, Process};

use crate::error::Error;
use crate::management;
use crate::outline::Outline;
use netlink::Link;

/// How much of the host [`discover`] describes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Enough to choose a NIC for a process with no GPU. Hwloc is not started on a host with no
    /// RDMA port and at most one physical NIC up: sysfs is read instead.
    Quick,
    /// From hwloc, if it is built in, which corrects some firmware's mistakes.
    Full,
}

/// Describes this host, with the interfaces of the calling thread's network namespace.
pub fn discover(detail: Detail) -> Result<Machine, Error> {
    discover_with_warnings(detail, &mut Vec::new())
}

/// As [`discover`], and adds to `warnings` what had to be passed over.
pub fn discover_with_warnings(
    detail: Detail,
    warnings: &mut Vec<String>,
) -> Result<Machine, Error> {
    let root = Path::new("/");
    let links = netlink::links().map_err(|error| Error::Host {
        problem: format!("listing interfaces failed: {error}; allow AF_NETLINK sockets"),
    })?;
    let nics = nics(root, &links);
    let thorough = detail == Detail::Full || locality_matters(&nics);
    let outline = thorough.then(hwloc::outline).flatten();
    let mut machine = assemble(root, outline.unwrap_or_else(|| sysfs_outline(root)), nics);
    identity::fill(root, &mut machine)?;
    warnings.extend(overlay::apply(root, |name| std::env::var_os(name), &mut machine).err());
    data_direct::apply(data_direct::LIBRARY.as_ref(), &mut machine);
    Ok(machine)
}

/// The calling thread's binding and its cgroup's CPUs. The GPU and local rank are the caller's to fill.
pub fn this_process(machine: &Machine) -> Process {
    cpus::process(Path::new("/"), &machine.cpus)
}

/// Whether a port that was discovered earlier is now down, or gone.
pub fn is_down(nic: &Nic) -> bool {
    let has_no_carrier = |index: u32| netlink::is_up(index).is_ok_and(|is_up| !is_up);
    match &nic.rdma {
        Some(port) if nic.fabric != Fabric::Roce => rdma::is_down(Path::new("/"), port),
        _ => nic.index.is_some_and(has_no_carrier),
    }
}

fn sysfs_outline(root: &Path) -> Outline {
    let mut outline = cpus::outline(root);
    outline.functions = sysfs::functions(root, &outline.cpus);
    outline
}

fn nics(root: &Path, links: &[Link]) -> Vec<Nic> {
    let mut nics = rdma::join_ports(root, interfaces::describe(root, links));
    for nic in nics.iter_mut().filter(|nic| !nic.addresses.is_empty()) {
        nic.arp_ignore = (nic.interface.as_ref()).and_then(|name| arp_ignore(root, name));
    }
    nics
}

/// The kernel takes the greater of two settings. At 3 it still answers for other interfaces.
fn arp_ignore(root: &Path, interface: &str) -> Option<bool> {
    let setting =
        |name| sysfs::value(root.join(format!("proc/sys/net/ipv4/conf/{name}/arp_ignore")));
    let mode: u8 = u8::max(setting("all")?, setting(interface)?);
    Some(matches!(mode, 1 | 2 | 8))
}

fn locality_matters(nics: &[Nic]) -> bool {
    let usable = |nic: &&Nic| !nic.is_virtual && nic.state != PortState::Down;
    nics.iter().any(|nic| nic.rdma.is_some()) || nics.iter().filter(usable).count() > 1
}

fn assemble(root: &Path, mut outline: Outline, mut nics: Vec<Nic>) -> Machine {
    outline.tidy();
    for nic in nics.iter_mut().filter(|nic| nic.location.pci.is_some()) {
        let mut places = outline.functions.iter().map(|function| &function.location);
        // hwloc corrects firmware that is known to misplace devices. A bond keeps its wider place.
        if let Some(place) = places.find(|place| place.pci == nic.location.pci)
            && place.bridges.len() <= nic.location.bridges.len()
        {
            nic.location.bridges.clone_from(&place.bridges);
            if !place.cpus.is_empty() && !outline.cpus.is_subset(&place.cpus) {
                nic.location.cpus = place.cpus.clone();
            }
        }
    }
    let mut machine = outline.into_machine();
    for gpu in &mut machine.gpus {
        if let Some(model) = gpu.location.pci.and_then(|pci| sysfs::gpu_model(root, pci)) {
            gpu.name = model;
        }
    }
    machine.nics = nics;
    machine.addresses_known = true;
    management::mark_switch_ports(&mut machine);
    machine
}
