//! Whole networks are ranked, and missed, by what their ports carry together.

use mca_core::machine::{Fabric, Nic, PortState};
use mca_core::select::Choice;

use crate::world::*;

/// `count` ports called `stem` and a number, each on a card and a subnet of its own.
fn network(stem: char, fabric: Fabric, count: u8, gigabits: u64) -> Vec<Nic> {
    let port = |n: u8| {
        let (name, net) = (format!("{stem}{n}"), stem as u8);
        let mut nic = match fabric {
            Fabric::Ethernet => Nic::interface(&name),
            _ => Nic::rdma(&name, 1, fabric),
        };
        nic.location.pci = format!("{net:02x}:{n:02x}.0").parse().ok();
        match fabric {
            Fabric::InfiniBand => nic.gigabits(gigabits),
            _ => nic.gigabits(gigabits).at(&format!("10.{net}.{n}.1/24")),
        }
    };
    (0..count).map(port).collect()
}

fn changed(mut nics: Vec<Nic>, from: usize, change: impl Fn(&mut Nic)) -> Vec<Nic> {
    nics[from..].iter_mut().for_each(change);
    nics
}

fn down(nic: &mut Nic) {
    nic.state = PortState::Down;
}

fn choose(networks: &[Vec<Nic>], pairs: &str) -> Choice {
    Site::new(machine("ash", networks.concat()), pairs)
        .choose()
        .unwrap()
}

/// The stem of the network that is used, which must be the same alone and between two such hosts.
#[track_caller]
fn winner(networks: &[Vec<Nic>]) -> char {
    let ash = Site::new(machine("ash", networks.concat()), "");
    let mut others = networks.concat();
    for at in others.iter_mut().flat_map(|nic| &mut nic.addresses) {
        *at = at.to_string().replace("1/", "2/").parse().unwrap();
    }
    let job = Job::of(&[&ash, &Site::new(machine("elm", others), "")]).unwrap();
    let (alone, route) = (ash.choose().unwrap(), job.route(0, 1));
    assert_eq!(
        alone.nic().name,
        job.cards[0].ports()[route.lanes[0].local].nic
    );
    assert_eq!((alone.degraded(), route.degraded), (None, None));
    alone.nic().name.chars().next().unwrap()
}

const IB: Fabric = Fabric::InfiniBand;
const ROCE: Fabric = Fabric::Roce;
const ETHERNET: Fabric = Fabric::Ethernet;

#[test]
fn the_network_that_carries_most_wins_and_of_like_ones_the_faster_ports() {
    for (a, b) in [
        ((IB, 8, 200), (ROCE, 2, 400)),
        ((IB, 4, 200), (IB, 1, 400)),
        ((ROCE, 8, 100), (IB, 1, 400)),
        ((ROCE, 8, 400), (IB, 4, 400)),
        ((ROCE, 1, 400), (IB, 2, 200)),
        ((ETHERNET, 8, 100), (ETHERNET, 1, 200)),
        ((ETHERNET, 1, 100), (ETHERNET, 8, 25)),
        ((ETHERNET, 1, 3), (ETHERNET, 8, 1)),
    ] {
        for [won, lost] in [['a', 'b'], ['b', 'a']] {
            let networks = [network(won, a.0, a.1, a.2), network(lost, b.0, b.1, b.2)];
            assert_eq!(winner(&networks), won, "{a:?} against {b:?}");
        }
    }
}

#[test]
fn ethernet_rails_come_before_the_address_family() {
    let rails = changed(network('r', ETHERNET, 8, 100), 0, |nic| {
        nic.addresses = vec![format!("fd00:{}::1/64", &nic.name[1..]).parse().unwrap()];
    });
    assert_eq!(winner(&[rails, network('f', ETHERNET, 1, 100)]), 'r');
}

#[test]
fn ports_that_share_their_hardware_count_once() {
    let vlans = changed(network('v', ETHERNET, 4, 25), 0, |nic| {
        nic.location.pci = "01:00.0".parse().ok();
    });
    assert_eq!(winner(&[vlans, network('f', ETHERNET, 1, 40)]), 'f');
    for (slot, expected) in [(126, 'i'), (252, 'r')] {
        let ports = network('r', ROCE, 2, 100).into_iter().zip(0..);
        let card = ports.map(|(nic, n)| nic.in_slot(&format!("01:00.{n}"), slot));
        assert_eq!(
            winner(&[card.collect(), network('i', IB, 1, 100)]),
            expected
        );
    }
}

#[test]
fn rdma_comes_first_only_within_reach_of_the_fastest_sockets() {
    for (fabric, count, gigabits, sockets, expected) in [
        (Fabric::Iwarp, 1, 1, 100, 's'),
        (ROCE, 2, 10, 200, 's'),
        (ROCE, 1, 25, 100, 'r'),
        (IB, 8, 40, 200, 'r'),
    ] {
        let networks = [
            network('r', fabric, count, gigabits),
            network('s', ETHERNET, 1, sockets),
        ];
        assert_eq!(winner(&networks), expected, "{fabric} at {gigabits}");
    }
    let slow = || network('r', ROCE, 1, 1);
    let fast = || network('s', ETHERNET, 1, 100);
    assert_eq!(
        chosen(&choose(&[slow(), fast()], "require=rdma")),
        "verbs r0:1"
    );
    let choice = choose(&[slow(), changed(fast(), 0, down)], "");
    assert_says(
        choice.degraded().unwrap(),
        &["Ethernet at 100 Gb/s", "s0: the port is down"],
    );
}

#[test]
fn hardware_comes_first_only_within_reach_of_a_virtual_port_that_leads_away() {
    for (gigabits, is_bridge, expected) in [(100, false, 'v'), (4, false, 'p'), (100, true, 'p')] {
        let inner = changed(network('v', ETHERNET, 1, gigabits), 0, |nic| {
            (nic.is_virtual, nic.is_bridge) = (true, is_bridge);
        });
        assert_eq!(winner(&[network('p', ETHERNET, 1, 1), inner]), expected);
    }
}

#[test]
fn losing_most_of_a_network_is_degraded() {
    let inactive = |nic: &mut Nic| nic.state = PortState::Initializing;
    // With no link, a port reports its lowest rate.
    let unlinked = |nic: &mut Nic| {
        *nic = nic
            .clone()
            .in_slot(&format!("0{}:00.0", &nic.name[1..2]), 504)
            .gigabits(10)
            .down()
    };
    let rails = |fabric| network('r', fabric, 8, 400);
    for (rails, cause) in [
        (changed(rails(IB), 0, down), "down"),
        (changed(rails(IB), 0, unlinked), "down"),
        (changed(rails(IB), 0, inactive), "subnet manager"),
        (changed(rails(IB), 2, down), "down"),
        (changed(rails(ROCE), 1, down), "down"),
    ] {
        let choice = choose(&[rails, network('s', ROCE, 1, 400)], "");
        assert_says(choice.degraded().unwrap(), &["r7:1", cause]);
    }
}

#[test]
fn ports_that_nobody_meant_to_use_are_not_missed() {
    let second_ports = changed(network('s', IB, 4, 400), 0, |nic| {
        nic.location.pci = format!("72:0{}.1", &nic.name[1..2]).parse().ok();
        down(nic);
    });
    let onboard = changed(network('o', Fabric::Iwarp, 1, 1), 0, |nic| {
        *nic = nic.clone().at("").down()
    });
    let rails = || network('r', ROCE, 8, 400);
    for (networks, pairs) in [
        (vec![network('r', IB, 4, 400), second_ports], ""),
        (vec![network('e', ETHERNET, 1, 100), onboard], ""),
        (vec![changed(rails(), 7, down)], ""),
        (vec![changed(rails(), 1, down)], "nic_include=r0"),
        (vec![rails()], "nic_include=r0"),
    ] {
        assert_eq!(choose(&networks, pairs).degraded(), None, "{pairs}");
    }
}

#[test]
fn ports_on_one_subnet_are_two_lanes_only_if_neither_answers_for_the_other() {
    for (subnet, arp_ignore, lanes, warning) in [
        ("10.30.0.", Some(true), 2, None),
        (
            "10.30.0.",
            Some(false),
            1,
            Some("set net.ipv4.conf.all.arp_ignore=1"),
        ),
        (
            "10.30.0.",
            None,
            2,
            Some("check that net.ipv4.conf.all.arp_ignore is 1"),
        ),
        ("fd00::", Some(false), 2, None),
    ] {
        for port in [eth, roce] {
            let [ash, elm] = [("ash", 1), ("elm", 3)].map(|(name, n)| {
                let nics = [0, 1].map(|i| port(&format!("p{i}"), &format!("{subnet}{}/24", n + i)));
                Site::new(
                    machine(
                        name,
                        nics.map(|nic| nic.with(|nic| nic.arp_ignore = arp_ignore)),
                    ),
                    "",
                )
            });
            let job = Job::of(&[&ash, &elm]).unwrap();
            assert_eq!(job.lanes(0, 1).len(), lanes, "{arp_ignore:?}");
            let warnings = job.choices[0].warnings();
            assert_eq!(warnings.len(), warning.iter().count(), "{warnings:?}");
            assert_says(warnings.concat(), warning.as_slice());
        }
    }
}

#[test]
fn an_error_names_a_librarys_socket_driver_only_if_that_would_help() {
    let error = |nic: Nic, providers| {
        let sources = settings("ofi_provider_exclude=tcp");
        let site = Site::with(machine("ash", [nic]), &mocks(providers), &sources);
        site.choose().unwrap_err().to_string()
    };
    let eth0 = eth("eth0", "10.0.0.1/24");
    assert_says(
        error(eth0.clone(), "ofi"),
        &["transport_ofi_provider_exclude"],
    );
    let down = error(eth0.down(), "tcp ofi");
    assert!(
        down.contains("eth0: the port is down") && !down.contains("ofi"),
        "{down}"
    );
}

#[test]
fn an_rdma_list_whose_port_is_down_still_keeps_the_others_out() {
    let nics = [ib("rd0").down(), ib("rd1"), eth("eth0", "10.20.0.1/24")];
    let site = Site::new(machine("ash", nics), "rdma_nic_include=rd0");
    assert_eq!(chosen(&site.choose().unwrap()), "tcp eth0");
}

#[test]
fn an_rdma_list_that_names_no_port_is_an_error() {
    let nics = [ib("rd0"), roce("rd1", ""), eth("eth0", "10.20.0.1/24")];
    let choose = |pairs| Site::new(machine("ash", nics.clone()), pairs).choose();
    for pairs in ["rdma_nic_include=rd9", "rdma_subnet_include=10.9.0.0/16"] {
        assert_says(choose(pairs).unwrap_err(), &[pairs, "matches nothing"]);
    }
    // It has no address, and so no offer.
    assert_eq!(chosen(&choose("rdma_nic_include=rd1").unwrap()), "tcp eth0");
}
