//! Small files under `/sys`. One that is missing or unreadable is simply unknown.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use mca_core::CpuSet;
use mca_core::machine::{Location, PciAddress};

use crate::outline::Function;
use crate::pci::{self, PciId};

pub(super) fn text(file: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned())
}

pub(super) fn value<T: FromStr>(file: impl AsRef<Path>) -> Option<T> {
    text(file)?.parse().ok()
}

/// The number that begins a line such as `100 Gb/sec (4X EDR)`.
pub(super) fn quantity(file: impl AsRef<Path>) -> Option<f64> {
    let number = text(file)?.split(' ').next()?.parse().ok();
    number.filter(|number| *number > 0.0)
}

/// The names in a folder, sorted.
pub(super) fn entries(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// The numbers of the entries named `prefix` and a number, in order.
pub(super) fn numbered<T: FromStr + Ord>(folder: impl AsRef<Path>, prefix: &str) -> Vec<T> {
    let mut numbers: Vec<T> = entries(folder)
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect();
    numbers.sort();
    numbers
}

/// The kind and place of the PCI function at or above `device`, a path with no links in it.
pub(super) fn pci_function(device: &Path) -> Option<(PciId, Location)> {
    let folder = device.ancestors().find(|it| pci_address(it).is_some())?;
    Some((pci_id(folder), location(folder)))
}

fn pci_address(function: &Path) -> Option<PciAddress> {
    name(function)?.parse().ok()
}

fn location(folder: &Path) -> Location {
    let mut location = Location::default();
    location.pci = pci_address(folder);
    let above = folder.ancestors().skip(1).filter_map(name);
    location.bridges = above.filter(|n| is_bridge(n)).map(str::to_owned).collect();
    location.bridges.reverse();
    // With no node, the kernel lists every CPU as local.
    if value::<u32>(folder.join("numa_node")).is_some() {
        location.cpus = value(folder.join("local_cpulist")).unwrap_or_default();
    }
    location.slot_bandwidth = slot_bandwidth(folder);
    location
}

fn pci_id(function: &Path) -> PciId {
    let hex = |file| u32::from_str_radix(text(function.join(file))?.strip_prefix("0x")?, 16).ok();
    PciId {
        class: (hex("class").unwrap_or(0) >> 8) as u16,
        vendor: hex("vendor").unwrap_or(0) as u16,
        device: hex("device").unwrap_or(0) as u16,
    }
}

/// The PCI functions of a machine with these CPUs. As in hwloc, one with no node is beside them all.
pub(super) fn functions(root: &Path, cpus: &CpuSet) -> Vec<Function> {
    let bus = root.join("sys/bus/pci/devices");
    let folders = entries(&bus).into_iter().map(|name| bus.join(name));
    let function = |folder: std::path::PathBuf| {
        let id = Some(pci_id(&folder)).filter(|id| !id.is_plumbing())?;
        // The link's target names the bridges above it.
        let mut location = location(&bus.join(folder.read_link().ok()?));
        location.cpus = match location.cpus.intersection(cpus) {
            none if none.is_empty() => cpus.clone(),
            own => own,
        };
        Some(Function {
            id,
            location,
            ..Function::default()
        })
    };
    folders.filter_map(function).collect()
}

/// What a GPU's driver calls it.
pub(super) fn gpu_model(root: &Path, pci: PciAddress) -> Option<String> {
    let nvidia = text(root.join(format!("proc/driver/nvidia/gpus/{pci}/information")));
    let model = match &nvidia {
        Some(lines) => lines
            .lines()
            .find_map(|line| line.strip_prefix("Model:"))?
            .trim()
            .to_owned(),
        None => text(root.join(format!("sys/bus/pci/devices/{pci}/product_name")))?,
    };
    Some(model).filter(|model| !model.is_empty())
}

fn name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn is_bridge(name: &str) -> bool {
    (name.starts_with("pci") && name.contains(':')) || name.parse::<PciAddress>().is_ok()
}

fn slot_bandwidth(function: &Path) -> Option<u64> {
    // Asking would wake a device that sleeps, which takes a laptop's GPU a second or more.
    if text(function.join("power/runtime_status")).is_some_and(|status| status == "suspended") {
        return None;
    }
    let transfers = quantity(function.join("current_link_speed"))?;
    let lanes = quantity(function.join("current_link_width"))?;
    pci::link_bandwidth(transfers, lanes)
}
