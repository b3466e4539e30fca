//! `check` fails a host whose usable ports carry less than the others', however that came about.

use mca_core::machine::{Fabric, Gid, GidKind, Nic, PortState, Route};
use mca_topo::Snapshot;

use crate::support::{Ran, Run, cluster_host, mca_info, save};

const GIGABIT: u64 = 1_000_000_000;

/// A fabric, and how many ports of 100 Gb/s a host has on it.
type Network = (Fabric, u8);
/// What is done to a host's ports.
type Change = fn(&mut Vec<Nic>);

const NETWORKS: [Network; 3] = [
    (Fabric::Ethernet, 1),
    (Fabric::Ethernet, 2),
    (Fabric::Roce, 8),
];
const SOUND: Change = |_| ();
const DOWN: Change = |nics| (nics[0].state, nics[0].bandwidth) = (PortState::Down, None);
const MISADDRESSED: Change = |nics| nics[0].addresses = vec!["10.77.0.9/16".parse().unwrap()];
const ROUTED: Change =
    |nics| nics[0].routes = vec![Route::new("10.0.0.0/8".parse().unwrap(), true)];

/// Its fast ports, each on a subnet of its own, and then one of 1 Gb/s.
fn host(number: u32, (fabric, count): Network, change: Change) -> Snapshot {
    let port = |n: u8, fabric, gigabits: u64, mtu| {
        let mut nic = match fabric {
            Fabric::Ethernet => Nic::interface(&format!("port{n}")),
            _ => Nic::rdma(&format!("mlx5_{n}"), 1, fabric),
        };
        (nic.name, nic.interface) = (format!("port{n}"), Some(format!("port{n}")));
        nic.addresses = vec![format!("10.{n}.0.{number}/16").parse().unwrap()];
        (nic.bandwidth, nic.mtu) = (Some(gigabits * GIGABIT), Some(mtu));
        nic
    };
    let mut nics = Vec::from_iter((0..count).map(|n| port(n, fabric, 100, 9000)));
    nics.push(port(count, Fabric::Ethernet, 1, 1500));
    change(&mut nics);
    for nic in &mut nics {
        let own = nic
            .addresses
            .iter()
            .map(|at| format!("::ffff:{}", at.address()));
        let gids = own.map(|value| Gid::new(3, value.parse().unwrap(), GidKind::V2));
        if let Some(rdma) = &mut nic.rdma {
            rdma.gids = gids.collect();
        }
    }
    let mut host = cluster_host(number);
    host.machine.nics = nics;
    host
}

/// Checks a host for each change, in files `1.json`, `2.json` and so on.
fn check(network: Network, changes: &[Change]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let mut command = mca_info();
    command.current_dir(&folder).arg("check");
    for (number, &change) in (1..).zip(changes) {
        let name = format!("{number}.json");
        save(folder.path(), &name, &host(number, network, change));
        command.arg(name);
    }
    command.run("--json")
}

#[track_caller]
fn problems(ran: Ran) -> Vec<String> {
    serde_json::from_value(ran.exits(1).json()["problems"].take()).unwrap()
}

#[test]
fn a_lost_or_slowed_port_is_blamed_on_its_host_however_few_the_others() {
    let losses: [(Change, &str); 6] = [
        (DOWN, "port0 is down"),
        (|nics| _ = nics.remove(0), "port0 is missing"),
        (
            |nics| nics[0].addresses.clear(),
            "port0 has no address, where the others have only IPv4",
        ),
        (
            |nics| nics[0].bandwidth = Some(10 * GIGABIT),
            "port0 runs at 10 Gb/s, not 100 Gb/s",
        ),
        (
            |nics| nics[0].location.slot_bandwidth = Some(70 * GIGABIT),
            "port0 carries 70 Gb/s, not 100 Gb/s, because its PCI link is slower",
        ),
        (
            |nics| nics[0].mtu = Some(1500),
            "the MTU of port0 is 1500, not 9000",
        ),
    ];
    for network in NETWORKS {
        for (change, cause) in losses {
            let blamed = |file| [format!("{file}.json: {cause}")];
            assert_eq!(problems(check(network, &[change, SOUND])), blamed(1));
            assert_eq!(problems(check(network, &[SOUND, change])), blamed(2));
            assert_eq!(problems(check(network, &[SOUND, SOUND, change])), blamed(3));
        }
    }
}

#[test]
fn a_majority_with_a_port_down_is_no_yardstick() {
    for network in NETWORKS {
        let found = problems(check(network, &[DOWN, DOWN, SOUND]));
        assert_eq!(found, ["1.json, 2.json: port0 is down"]);
    }
}

#[test]
fn one_host_with_better_hardware_does_not_fail_the_others() {
    let faster: Change = |nics| nics[0].bandwidth = Some(120 * GIGABIT);
    check(NETWORKS[2], &[faster, SOUND, SOUND]).exits(0);
}

#[test]
fn a_port_is_missed_even_if_its_twin_could_fill_their_card() {
    fn one_card(nics: &mut [Nic]) {
        for (n, nic) in nics[..2].iter_mut().enumerate() {
            nic.location.pci = format!("01:00.{n}").parse().ok();
            nic.location.slot_bandwidth = Some(100 * GIGABIT);
        }
    }
    let broken: Change = |nics| {
        one_card(nics);
        DOWN(nics);
    };
    let found = problems(check(NETWORKS[1], &[broken, |nics| one_card(nics)]));
    assert_eq!(found, ["1.json: port0 is down"]);
}

#[test]
fn a_port_on_the_wrong_subnet_is_a_loss_unless_routes_join_it() {
    for network in NETWORKS {
        assert_eq!(
            problems(check(network, &[MISADDRESSED, SOUND, SOUND])),
            ["1.json: port0 reaches no other host; check its address and subnet"]
        );
    }
    let apart: Change = |nics| {
        MISADDRESSED(nics);
        ROUTED(nics);
    };
    check(NETWORKS[2], &[apart, ROUTED, ROUTED]).exits(0);
}

#[test]
fn a_port_that_joins_no_two_hosts_is_a_warning() {
    check(NETWORKS[2], &[MISADDRESSED, SOUND])
        .exits(0)
        .complains("port0 joins no two of these hosts");
}
