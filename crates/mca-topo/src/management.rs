//! Ports that lead only to a part of their own host.

use mca_core::machine::{Fabric, Machine, Nic};

/// The functions of the card by which a GPU board's NVSwitches are managed.
const BRIDGE_FUNCTIONS: usize = 4;
/// The two lanes of PCIe 4 that they share. A card that carried a job's data would have several times more.
const BRIDGE_SLOT: u64 = 32_000_000_000;

/// Marks the InfiniBand ports that lead to NVSwitches: all of a card of which one is known to, since only some of
/// its functions say so; and those of a card that has the shape, for a reader that cannot ask.
pub(crate) fn mark_switch_ports(machine: &mut Machine) {
    let is_port = |nic: &Nic| nic.fabric == Fabric::InfiniBand && nic.rdma.is_some();
    let card = |nic: &Nic| nic.location.pci.map(|pci| pci.card());
    let mut ports: Vec<_> = machine.nics.iter().filter(|nic| is_port(nic)).collect();
    ports.sort_by_key(|nic| nic.location.pci);
    let has_shape = |ports: &[&Nic]| {
        let is_narrow = |nic: &&Nic| {
            nic.location
                .slot_bandwidth
                .is_some_and(|rate| rate <= BRIDGE_SLOT)
        };
        let is_own_function = ports.is_sorted_by(|a, b| a.location.pci < b.location.pci);
        !machine.gpus.is_empty()
            && ports.len() == BRIDGE_FUNCTIONS
            && is_own_function
            && ports.iter().all(is_narrow)
    };
    let bridges: Vec<_> = ports
        .chunk_by(|a, b| card(a) == card(b))
        .filter(|ports| ports.iter().any(|nic| nic.is_management) || has_shape(ports))
        .filter_map(|ports| card(ports[0]))
        .collect();
    for nic in &mut machine.nics {
        nic.is_management |= card(nic).is_some_and(|card| bridges.contains(&card));
    }
}
