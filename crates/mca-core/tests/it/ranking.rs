//! Ports are ranked by what they can deliver, alone and in pairs.

use mca_core::Reason;
use mca_core::machine::{Fabric, Nic, Process};
use mca_core::select::Choice;

use crate::world::*;

fn site(nics: impl IntoIterator<Item = Nic>, pairs: &str) -> Site {
    Site::new(machine("ash", nics), pairs)
}

/// Two hosts with these ports, the second given 2 for its addresses.
fn hosts<const N: usize>(nics: impl Fn(u8) -> [Nic; N]) -> [Site; 2] {
    [("ash", 1), ("elm", 2)].map(|(name, n)| Site::new(machine(name, nics(n)), ""))
}

fn lanes([ash, elm]: &[Site; 2]) -> Vec<String> {
    Job::of(&[ash, elm]).unwrap().lanes(0, 1)
}

fn rails(count: u8, gigabits: u64) -> impl Iterator<Item = Nic> {
    (0..count).map(move |n| roce(&format!("rail{n}"), &format!("10.{n}.0.1/16")).gigabits(gigabits))
}

fn unbound(ranks: u32) -> Vec<Process> {
    (0..ranks).map(|rank| on_cpus("", rank)).collect()
}

fn nics_of(choice: &Choice) -> Vec<&str> {
    let mut nics: Vec<_> = choice.lanes().iter().map(|lane| &*lane.nic.name).collect();
    nics.sort_unstable();
    nics.dedup();
    nics
}

#[test]
fn speed_comes_before_the_kind_of_rdma_fabric() {
    let beside = |gigabits| {
        hosts(|n| {
            [
                ib("ib").gigabits(gigabits),
                roce("ro", &format!("10.0.0.{n}/24")).gigabits(400),
            ]
        })
    };
    for (gigabits, winner) in [(40, "ro:1"), (200, "ro:1"), (400, "ib:1")] {
        let hosts = beside(gigabits);
        let choice = hosts[0].choose().unwrap();
        assert_eq!((nics_of(&choice), choice.degraded()), (vec![winner], None));
        assert_eq!(lanes(&hosts), [format!("verbs {winner}-{winner}")]);
    }
}

#[test]
fn one_faster_card_does_not_displace_many_rails() {
    let choice = site(rails(8, 200).chain([ib("store").gigabits(400)]), "")
        .choose()
        .unwrap();
    assert_eq!((choice.usable().len(), choice.degraded()), (8, None));
    assert_says(lost(&choice, "verbs", "store:1").1, &["8 ports"]);
}

#[test]
fn the_best_network_comes_before_the_address_family() {
    let hosts = hosts(|n| {
        [
            roce("rail", &format!("fd00:1::{n}/64")).gigabits(400),
            roce("front", &format!("192.0.2.{n}/24")).gigabits(100),
        ]
    });
    assert_eq!(nics_of(&hosts[0].choose().unwrap()), ["rail:1"]);
    assert_eq!(lanes(&hosts), ["verbs rail:1-rail:1"]);
    let sockets = [
        eth("fast", "fd00::1/64").gigabits(100),
        eth("slow", "10.0.0.1/24").gigabits(40),
    ];
    assert_eq!(nics_of(&site(sockets, "").choose().unwrap()), ["fast"]);
}

#[test]
fn ranks_are_dealt_only_to_ports_of_like_speed() {
    let front = roce("front", "192.0.2.1/24").gigabits(200);
    assert_eq!(
        site(rails(2, 400).chain([front]), "").plan(&unbound(3)),
        ["rail0:1", "rail1:1", "rail0:1"]
    );
    let mut by_slots = machine(
        "ash",
        [
            ib("a").in_slot("01:00.0", 252),
            ib("b").in_slot("02:00.0", 504),
        ],
    );
    by_slots.addresses_known = false;
    assert_eq!(Site::new(by_slots, "").plan(&unbound(2)), ["b:1", "b:1"]);

    // Sockets still stripe over the slower one.
    let hosts = hosts(|n| {
        [0, 1].map(|i| eth(&format!("eth{i}"), &format!("10.{i}.0.{n}/24")).gigabits(2 + 5 * i))
    });
    assert_eq!(hosts[0].plan(&unbound(2)), ["eth1", "eth1"]);
    assert_eq!(lanes(&hosts), ["tcp eth1-eth1", "tcp eth0-eth0"]);
}

#[test]
fn a_port_of_unknown_speed_beats_a_slow_one_and_loses_to_a_fast_one() {
    for (gigabits, winner) in [(1, "eth1"), (100, "eth0")] {
        let hosts = hosts(|n| {
            [
                eth("eth0", &format!("10.0.0.{n}/24")).gigabits(gigabits),
                eth("eth1", &format!("10.1.0.{n}/24")),
            ]
        });
        assert_eq!(nics_of(&hosts[0].choose().unwrap()), [winner]);
        assert_eq!(lanes(&hosts), [format!("tcp {winner}-{winner}")]);
    }
}

#[test]
fn a_fast_route_beats_a_slow_shared_subnet() {
    let hosts = hosts(|n| {
        [
            eth("eth0", &format!("10.31.{n}.5/24"))
                .routed("0.0.0.0/0")
                .gigabits(10),
            eth("tun0", &format!("10.77.0.{n}/24")).gigabits(5),
        ]
    });
    assert_eq!(lanes(&hosts), ["tcp eth0-eth0"]);
}

#[test]
fn a_radio_is_used_only_for_want_of_a_wire() {
    let radio = |n| eth("air0", &format!("10.9.0.{n}/24")).with(|nic| nic.is_wireless = true);
    assert_eq!(
        lanes(&hosts(|n| [
            radio(n),
            eth("eth0", &format!("10.0.0.{n}/24")).gigabits(1)
        ])),
        ["tcp eth0-eth0"]
    );
    let tunnel = eth("a0", "10.8.0.1/24").with(|nic| nic.is_virtual = true);
    assert_eq!(
        nics_of(&site([radio(1), tunnel], "").choose().unwrap()),
        ["air0"]
    );
}

#[test]
fn a_management_port_is_neither_used_nor_missed() {
    let nics = [
        ib("inner")
            .gigabits(100)
            .with(|nic| nic.is_management = true),
        eth("eth0", "10.0.0.1/24"),
    ];
    let choice = site(nics, "").choose().unwrap();
    assert_eq!((&*chosen(&choice), choice.degraded()), ("tcp eth0", None));
    assert_eq!(lost(&choice, "verbs", "inner:1").0, Reason::Scope);
}

#[test]
fn a_ports_own_address_comes_before_one_that_floats() {
    let hosts = hosts(|n| [eth("eth0", &format!("10.0.0.5{n}/24 10.0.0.{n}/24"))]);
    let job = Job::of(&[&hosts[0], &hosts[1]]).unwrap();
    assert_eq!(job.choices[0].nic().address, "10.0.0.51".parse().ok());
    assert_eq!(job.cards[0].ports().len(), 1);
}

#[test]
fn an_address_on_no_wire_is_carried_by_the_uplinks() {
    for (name, fabric) in [("lo1", Fabric::Loopback), ("dummy0", Fabric::Ethernet)] {
        let hosts = hosts(|n| {
            [
                eth("up0", &format!("fe80::{n}/64"))
                    .routed("10.9.0.0/16")
                    .gigabits(100),
                eth("mgmt", &format!("10.0.0.{n}/24")).gigabits(1),
                eth(name, &format!("10.9.0.{n}/32"))
                    .with(|nic| (nic.fabric, nic.is_virtual) = (fabric, true)),
            ]
        });
        let choice = hosts[0].choose().unwrap();
        assert_eq!(
            (choice.nic().address, choice.degraded()),
            ("10.9.0.1".parse().ok(), None)
        );
        assert_eq!(lanes(&hosts), [format!("tcp {name}-{name}")]);
    }
    // Beside an ordinary network it is a service's address, and not the host's.
    let service = eth("lo1", "10.9.0.1/32")
        .with(|nic| (nic.fabric, nic.is_virtual) = (Fabric::Loopback, true));
    let pod = eth("veth0", "10.0.0.1/24")
        .routed("0.0.0.0/0")
        .with(|nic| nic.is_virtual = true);
    assert_eq!(
        nics_of(&site([service, pod], "").choose().unwrap()),
        ["veth0"]
    );
}

#[test]
fn a_list_names_a_port_by_any_alias() {
    let aliased = eth("eth1", "10.1.0.1/24").with(|nic| nic.aliases = vec!["enp3s0".into()]);
    let nics = [eth("eth0", "10.0.0.1/24"), aliased];
    assert_eq!(
        nics_of(&site(nics, "tcp_if_include=enp3s0").choose().unwrap()),
        ["eth1"]
    );
}

#[test]
fn a_list_of_interfaces_holds_every_transport_over_sockets() {
    let ash = machine(
        "ash",
        [
            eth("eth0", "10.0.0.1/24"),
            eth("eth1", "10.1.0.1/24"),
            ib("rd0"),
        ],
    );
    for transports in ["", "transport=ucx"] {
        let sources = settings(&format!("{transports} tcp_if_include=eth1"));
        let card = Site::with(ash.clone(), &mocks("tcp ucx ofi"), &sources)
            .introduction(0, &Process::default());
        let mut nics: Vec<_> = card.ports().iter().map(|port| &*port.nic).collect();
        nics.sort_unstable();
        nics.dedup();
        assert_eq!(nics, ["eth1", "rd0:1"]);
    }
}

#[test]
fn a_rank_has_a_lane_on_each_nic_of_its_share() {
    let efa =
        |n| Nic::rdma(&format!("efa{n}"), 1, Fabric::Efa).under(&format!("root/switch{}", n / 4));
    let mut ash = machine("ash", (0..8).map(efa));
    ash.gpus = vec![
        gpu("10:00.0", "root/switch0", ""),
        gpu("20:00.0", "root/switch1", ""),
    ];
    let (site, ranks) = (
        Site::new(ash.clone(), ""),
        [on_gpu("10:00.0"), on_gpu("20:00.0")],
    );
    let second = ["efa4:1", "efa5:1", "efa6:1", "efa7:1"];
    assert_eq!(nics_of(&site.choices(&ranks).unwrap()[1]), second);
    assert_eq!(nics_of(&site.choose_for(&ranks[1]).unwrap()), second);
    let mut elm = site.clone();
    elm.machine.host_id = "elm".into();
    let job = Job::of_ranks(&[(&site, ranks[0].clone()), (&elm, ranks[0].clone())]).unwrap();
    assert_eq!(job.lanes(0, 1).len(), 4);
    assert_eq!(
        nics_of(
            &Site::new(ash, "max_rndv_lanes=2")
                .choose_for(&ranks[1])
                .unwrap()
        )
        .len(),
        2
    );

    // Ranks that know only how many they are still take different ones.
    let mut rank = on_cpus("", 1);
    rank.local_size = Some(2);
    assert_eq!(
        nics_of(&site.choose_for(&rank).unwrap()),
        ["efa1:1", "efa3:1", "efa5:1", "efa7:1"]
    );
}

#[test]
fn a_port_that_is_no_faster_is_not_missed() {
    for (spare, pairs) in [
        (ib("old").gigabits(40), "nic_exclude=old"),
        (ib("old").gigabits(10).down(), ""),
    ] {
        assert_eq!(
            site(rails(2, 400).chain([spare]), pairs)
                .choose()
                .unwrap()
                .degraded(),
            None
        );
    }
    let slave = roce("an0", "").in_slot("01:00.0", 100);
    let master = eth("eth0", "10.0.0.1/24").in_slot("01:00.0", 100);
    let uncabled = eth("eth1", "").gigabits(400).down();
    assert_eq!(
        site([slave, master.gigabits(50), uncabled], "")
            .choose()
            .unwrap()
            .degraded(),
        None
    );
}

#[test]
fn a_faster_port_that_goes_unused_is_named() {
    let slow = || eth("eth0", "10.0.0.1/24").gigabits(1);
    for (fast, pairs, cause) in [
        (eth("eth1", "10.1.0.1/24").down(), "", "down"),
        (eth("eth1", "169.254.3.1/16"), "", "link-local"),
        (eth("eth1", ""), "", "eth1"),
        (
            eth("eth1", "10.1.0.1/24"),
            "nic_exclude=eth1",
            "transport_nic_exclude",
        ),
    ] {
        let choice = site([slow(), fast.gigabits(100)], pairs).choose().unwrap();
        assert_says(
            choice.degraded().unwrap(),
            &["eth0 at 1 Gb/s", "100 Gb/s", "eth1", cause],
        );
    }
    let choice = site(
        rails(2, 400).chain([ib("old").gigabits(40)]),
        "nic_exclude=rail*",
    )
    .choose()
    .unwrap();
    assert_says(
        choice.degraded().unwrap(),
        &["RoCE at 2 x 400 Gb/s", "transport_nic_exclude"],
    );
}

#[test]
fn a_pair_on_the_slow_network_names_the_host_that_lacks_the_fast_one() {
    let hosts = hosts(|n| {
        let fast = eth("eth1", &format!("10.1.0.{n}/24"));
        // A port with no link reports no speed.
        [
            eth("eth0", &format!("10.0.0.{n}/24")).gigabits(1),
            if n == 1 {
                fast.gigabits(100)
            } else {
                fast.down()
            },
        ]
    });
    let job = Job::of(&[&hosts[0], &hosts[1]]).unwrap();
    assert_eq!(chosen(&job.choices[0]), "tcp eth0");
    assert_says(
        job.route(0, 1).degraded.unwrap(),
        &["elm has no Ethernet at 100 Gb/s"],
    );
}
