//! What is read from the `lstopo` files of made-up machines.

use mca_core::machine::{Fabric, Machine, PortState};
use mca_testkit::machines;
use mca_topo::Snapshot;

fn load(name: &str) -> Machine {
    Snapshot::read(machines::file(name)).unwrap().machine
}

#[test]
fn fabrics_and_gpus_are_counted_right() {
    use Fabric::*;
    let expected: [(_, _, &[_]); _] = [
        ("two-socket-six-gpus", 6, &[(InfiniBand, 4), (Ethernet, 2)]),
        ("nics-on-caches", 8, &[(Slingshot, 4), (Ethernet, 1)]),
        (
            "most-ports-down",
            4,
            &[(InfiniBand, 4), (Roce, 2), (Ethernet, 1)],
        ),
        ("one-socket-bare", 4, &[(InfiniBand, 1), (Ethernet, 2)]),
        ("flat-pci-no-cores", 8, &[(Efa, 4), (Ethernet, 4)]),
        ("sixty-four-nics", 8, &[(Efa, 32), (Ethernet, 32)]),
        ("paravirtual-nic", 0, &[(InfiniBand, 1), (Ethernet, 1)]),
        ("two-fabrics-format-1", 0, &[(OmniPath, 2), (Iwarp, 2)]),
        ("virtual-functions-format-3", 0, &[(Ethernet, 2)]),
    ];
    for (name, gpus, fabrics) in expected {
        let machine = load(name);
        assert_eq!(machine.gpus.len(), gpus, "{name}");
        for &(fabric, count) in fabrics {
            let found = machine.nics.iter().filter(|nic| nic.fabric == fabric);
            assert_eq!(found.count(), count, "{name} {fabric:?}");
        }
        let total: usize = fabrics.iter().map(|(_, count)| count).sum();
        assert_eq!(machine.nics.len(), total, "{name}");
    }
}

#[test]
fn ports_are_beside_the_right_cpus() {
    for (name, port, near, far) in [
        ("two-socket-six-gpus", "ib2", 8, 0),
        ("nics-on-caches", "hsn3", 6, 4),
        ("most-ports-down", "mlx5_2:1", 16, 20),
        ("one-socket-bare", "fast0", 6, 0),
        ("flat-pci-no-cores", "efa0:1", 0, 8),
        ("two-fabrics-format-1", "hfi1_1:1", 6, 0),
        ("virtual-functions-format-3", "usnic_1:1", 4, 0),
    ] {
        let machine = load(name);
        let nic = machine.nic(port).unwrap();
        let cpus = &nic.location.cpus;
        assert!(cpus.contains(near) && !cpus.contains(far), "{name} {cpus}");
        assert_ne!(nic.state, PortState::Down);
    }
}
