//! Lays NCCL's topology file over a virtual machine, whose own PCI tree is flat.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use mca_core::machine::{Location, Machine};

use crate::nccl_conf::nccl_settings;
use crate::snapshot::read_nccl;

const VARIABLE: &str = "NCCL_TOPO_FILE";
/// Where NCCL looks if it is not told.
const USUAL_FILE: &str = "var/run/nvidia-topologyd/virtualTopology.xml";

/// Moves each device that the file lists. An error says why the file is passed over.
pub(super) fn apply(
    root: &Path,
    variable: impl Fn(&str) -> Option<OsString>,
    machine: &mut Machine,
) -> Result<(), String> {
    let in_file = || Some(nccl_settings(root, &variable).remove(VARIABLE)?.0.into());
    let named = variable(VARIABLE).filter(|value| !value.is_empty());
    let named = named.map(PathBuf::from).or_else(in_file);
    let Some(path) = named.or_else(|| Some(root.join(USUAL_FILE)).filter(|usual| usual.exists()))
    else {
        return Ok(());
    };
    let told = read_nccl(&path).map_err(|why| {
        format!(
            "{VARIABLE} is ignored, so GPUs may be paired with the wrong NICs: {}: {why}",
            path.display()
        )
    })?;
    let node = |id| machine.numa_nodes.iter().find(|node| node.id == id);
    // The kernel knows its nodes' CPUs best, unless it does not see those nodes.
    let has_nodes = told
        .numa_nodes
        .iter()
        .all(|theirs| node(theirs.id).is_some());
    let gpus = machine.gpus.iter_mut().map(|gpu| &mut gpu.location);
    let nics = machine.nics.iter_mut().map(|nic| &mut nic.location);
    let others = machine
        .pci_devices
        .iter_mut()
        .map(|device| &mut device.location);
    for place in gpus.chain(nics).chain(others) {
        let Some(listed) = place.pci.and_then(|pci| told.pci_device(pci)) else {
            continue;
        };
        let Location { bridges, cpus, .. } = &listed.location;
        let theirs = told
            .numa_nodes
            .iter()
            .find(|node| has_nodes && node.cpus == *cpus);
        let ours = theirs.and_then(|theirs| node(theirs.id));
        place.cpus = ours
            .map_or(cpus, |node| &node.cpus)
            .intersection(&machine.cpus);
        place.bridges.clone_from(bridges);
    }
    Ok(())
}
