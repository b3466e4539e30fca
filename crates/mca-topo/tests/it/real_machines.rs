//! Published `lstopo` files, which are not part of the project.

use mca_core::machine::{Fabric, Machine, PortState};
use mca_topo::Snapshot;

fn load(name: &str) -> Option<Machine> {
    let file = mca_testkit::topologies()?.join(format!("{name}.xml"));
    Some(Snapshot::read(file).unwrap().machine)
}

#[test]
fn fabrics_and_gpus_are_counted_right() {
    use Fabric::*;
    let expected: [(_, _, &[_]); _] = [
        ("summit", 6, &[(InfiniBand, 4), (Ethernet, 2)]),
        ("tioga", 8, &[(Slingshot, 4), (Ethernet, 1)]),
        (
            "turin-h200",
            4,
            &[(InfiniBand, 4), (Roce, 2), (Ethernet, 1)],
        ),
        ("corona", 8, &[(InfiniBand, 1), (Ethernet, 2)]),
        ("aws-p4d", 8, &[(Efa, 4), (Ethernet, 4)]),
        ("aws-p5", 8, &[(Efa, 32), (Ethernet, 32)]),
        ("azure-hbv4", 0, &[(InfiniBand, 1), (Ethernet, 1)]),
        ("daos-omnipath", 0, &[(OmniPath, 2), (Iwarp, 2)]),
        ("usnic-vfs", 0, &[(Ethernet, 6)]),
    ];
    for (name, gpus, fabrics) in expected {
        let Some(machine) = load(name) else { return };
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
        ("summit", "ib2", 88, 0),
        ("tioga", "hsi1", 24, 16),
        ("turin-h200", "mlx5_4:1", 96, 112),
        ("corona", "hsi0", 24, 0),
        ("aws-p4d", "rdmap16s27:1", 0, 24),
        ("daos-omnipath", "hfi1_1:1", 24, 0),
        ("usnic-vfs", "usnic_2:1", 8, 0),
    ] {
        let Some(machine) = load(name) else { return };
        let nic = machine.nic(port).unwrap();
        let cpus = &nic.location.cpus;
        assert!(cpus.contains(near) && !cpus.contains(far), "{name} {cpus}");
        assert_ne!(nic.state, PortState::Down);
    }
}
