//! Cards, agreement, routes and the check of a cluster.

use mca_core::job::{Card, CardError, Check, agree, check, route};
use mca_core::machine::{Fabric, Nic};
use mca_core::{Family, Reason};

use crate::world::*;

fn host(name: &str, nics: impl IntoIterator<Item = Nic>) -> Site {
    Site::new(machine(name, nics), "")
}

fn with_ib(name: &str, n: u8, pairs: &str) -> Site {
    Site::new(
        machine(name, [ib("rd0"), eth("eth0", &format!("10.20.0.{n}/24"))]),
        pairs,
    )
}

fn checked(sites: &[&Site]) -> Check {
    check(
        &sites[0].selector,
        &Vec::from_iter(sites.iter().map(|site| (&site.machine, &site.offers))),
    )
}

/// The lanes between two that open without knowing each other.
fn met_later(a: &Site, b: &Site) -> Vec<String> {
    let (mine, theirs) = (a.card(1), b.card(2));
    described(&mine, &theirs, &route(&mine, &theirs, None).unwrap())
}

fn opened(card: &Card) -> Vec<String> {
    card.ports()
        .iter()
        .map(|port| format!("{} {}", port.transport, port.nic))
        .collect()
}

#[test]
fn an_address_that_two_hosts_hold_joins_neither() {
    let bridged = |name, address| {
        host(
            name,
            [
                eth("eth0", address).routed("10.0.0.0/8"),
                eth("brx0", "172.30.0.1/16"),
            ],
        )
    };
    let (ash, elm) = (
        bridged("ash", "10.20.0.1/24"),
        bridged("elm", "10.21.0.2/24"),
    );
    assert_eq!(
        Job::of(&[&ash, &elm]).unwrap().lanes(0, 1),
        ["tcp eth0-eth0"]
    );
    assert_eq!(met_later(&ash, &elm), ["tcp eth0-eth0"]);
    let choice = checked(&[&ash, &elm]).hosts.remove(0).unwrap();
    assert_eq!(chosen(&choice), "tcp eth0");
    assert_says(lost(&choice, "tcp", "brx0").1, &["both hold 172.30.0.1"]);

    let confined = |site: &Site| Site::new(site.machine.clone(), "transport=tcp nic_include=brx0");
    let (ash, elm) = (confined(&ash), confined(&elm));
    assert_eq!(
        Job::of(&[&ash, &ash]).unwrap().lanes(0, 1),
        ["tcp brx0-brx0"]
    );
    assert_says(
        Job::of(&[&ash, &elm]).unwrap_err(),
        &["both hold 172.30.0.1"],
    );
}

#[test]
fn loopback_alone_runs_one_host_and_refuses_two() {
    for pairs in ["transport=tcp", "transport=shm", "nic_include=lo"] {
        let [ash, elm] = ["ash", "elm"].map(|name| Site::new(machine(name, []), pairs));
        assert_eq!(
            Job::of(&[&ash, &ash]).unwrap().lanes(0, 1).len(),
            1,
            "{pairs}"
        );
        assert_eq!(met_later(&ash, &ash).len(), 1, "{pairs}");
        let error = Job::of(&[&ash, &ash, &elm]).unwrap_err();
        assert_eq!(error.ranks(), [0, 2]);
        assert_says(error, &["rank 0 on ash", "rank 2 on elm", "only"]);
    }
}

#[test]
fn planes_pair_by_subnet_and_not_by_name() {
    let unknown = Nic::rdma("rd2", 1, Fabric::Unknown);
    let ash = host(
        "ash",
        [
            roce("rd0", "10.40.0.1/16"),
            roce("rd1", "10.41.0.1/16"),
            unknown,
        ],
    );
    let elm = host(
        "elm",
        [roce("rd0", "10.41.0.2/16"), roce("rd1", "10.40.0.2/16")],
    );
    for mut lanes in [
        Job::of(&[&ash, &elm]).unwrap().lanes(0, 1),
        met_later(&ash, &elm),
    ] {
        lanes.sort();
        assert_eq!(lanes, ["verbs rd0:1-rd1:1", "verbs rd1:1-rd0:1"]);
    }
    assert_says(
        lost(&ash.choose().unwrap(), "verbs", "rd2:1").1,
        &["link layer"],
    );
}

#[test]
fn ranks_whose_nearest_nics_are_on_different_planes_still_meet() {
    let rails = |name, n| {
        host(
            name,
            [
                roce("rd0", &format!("10.40.0.{n}/16")).beside("0-15"),
                roce("rd1", &format!("10.41.0.{n}/16")).beside("16-31"),
            ],
        )
    };
    let (ash, elm) = (rails("ash", 1), rails("elm", 2));
    let job = Job::of_ranks(&[
        (&ash, on_cpus("0", 0)),
        (&elm, on_cpus("16", 0)),
        (&elm, on_cpus("0", 1)),
    ])
    .unwrap();
    assert_eq!(job.lanes(0, 1).len(), 1);
    assert_eq!(job.lanes(0, 2), ["verbs rd0:1-rd0:1"]);
}

#[test]
fn the_job_takes_a_family_that_all_have() {
    let hosts = [
        ("ash", "10.20.0.1/24 fd00:20::1/64"),
        ("elm", "fd00:20::2/64 10.20.0.2/24"),
        ("oak", "fd00:20::3/64"),
        ("yew", "10.20.0.4/24"),
    ];
    let [ash, elm, oak, yew] = hosts.map(|(name, addresses)| host(name, [eth("eth0", addresses)]));
    for (sites, family) in [
        (&[&ash, &elm][..], Family::Ipv4),
        (&[&ash, &elm, &oak], Family::Ipv6),
    ] {
        let job = Job::of(sites).unwrap();
        assert_eq!(job.family, Some(family));
        assert_eq!(
            job.cards[0].ports()[job.route(0, 1).lanes[0].local]
                .address
                .unwrap()
                .family(),
            family
        );
        let check = checked(sites);
        assert_eq!((check.family, check.problems.len()), (Some(family), 0));
        assert_eq!(
            check.hosts[0]
                .as_ref()
                .unwrap()
                .nic()
                .offer
                .address
                .unwrap()
                .family(),
            family
        );
    }
    let error = Job::of(&[&ash, &elm, &oak, &yew]).unwrap_err();
    assert_eq!(error.ranks(), [2, 3]);
    assert_says(error, &["oak", "yew", "IPv4", "IPv6"]);
    assert_eq!(checked(&[&ash, &elm, &oak, &yew]).problems[0].hosts, [2, 3]);
    assert_eq!(
        [met_later(&ash, &oak), met_later(&ash, &yew)],
        [["tcp eth0-eth0"]; 2]
    );
}

#[test]
fn one_host_without_rdma_degrades_only_its_own_pairs() {
    let sites = |pairs| {
        let oak = Site::new(machine("oak", [eth("eth0", "10.20.0.3/24")]), pairs);
        [with_ib("ash", 1, pairs), with_ib("elm", 2, pairs), oak]
    };
    let [ash, elm, oak] = sites("");
    let job = Job::of(&[&ash, &elm, &oak]).unwrap();
    assert_eq!(
        (job.lanes(0, 1), job.route(0, 1).degraded),
        (vec!["verbs rd0:1-rd0:1".into()], None)
    );
    assert_eq!(job.lanes(1, 2), ["tcp eth0-eth0"]);
    assert_says(
        job.route(1, 2).degraded.unwrap(),
        &["oak has no InfiniBand"],
    );
    assert_eq!(met_later(&ash, &oak), ["tcp eth0-eth0"]);
    assert_eq!(checked(&[&ash, &elm, &oak]).degraded[0].hosts, [0, 2]);

    let [ash, elm, strict_oak] = sites("require=rdma");
    assert_says(
        Job::of(&[&ash, &elm, &strict_oak]).unwrap_err(),
        &["rank 2 on oak", "transport_require=rdma"],
    );
    assert_says(
        Job::of(&[&ash, &elm, &oak]).unwrap_err(),
        &["rank 2 on oak", "transport_require"],
    );
}

#[test]
fn memory_is_shared_by_mount_and_not_by_host_name() {
    let p = host("ash", [eth("eth0", "10.20.0.1/24")]);
    let (mut q, mut r) = (p.clone(), p.clone());
    q.machine.memory_id = "another mount".into();
    r.machine.name = "fir".into();
    let job = Job::of(&[&p, &q, &r]).unwrap();
    assert_eq!(
        [job.lanes(0, 1), job.lanes(0, 2)],
        [["tcp lo-lo"], ["shm memory-memory"]]
    );
    assert_eq!(job.route(0, 0).lanes, []);

    let shm_only = |site: &Site| Site::new(site.machine.clone(), "transport=shm");
    assert_eq!(
        Job::of(&[&shm_only(&p), &shm_only(&r), &shm_only(&q)])
            .unwrap_err()
            .ranks(),
        [0, 2]
    );
}

#[test]
fn a_process_opens_only_what_its_peers_can_need() {
    let site = |name, n: u8, pairs| {
        let nics = [
            ib("rd0"),
            eth("eth0", &format!("10.20.0.{n}/24 fd00::{n}/64")),
        ];
        Site::with(
            machine(name, nics),
            &mocks("shm tcp ucx ofi"),
            &settings(pairs),
        )
    };
    let (ash, elm, oak) = (
        site("ash", 1, ""),
        site("elm", 2, ""),
        site("oak", 3, "transport=ofi"),
    );
    let of_first = |sites: &[&Site]| opened(&Job::of(sites).unwrap().cards[0]);
    assert_eq!(of_first(&[&ash, &ash]), ["shm memory"]);
    assert_eq!(of_first(&[&ash, &elm]), ["ucx rd0:1", "tcp eth0"]);
    assert_eq!(
        of_first(&[&ash, &elm, &oak]),
        ["ucx rd0:1", "ofi rd0:1", "tcp eth0"]
    );
    assert_eq!(
        opened(&ash.card(1)),
        ["shm memory", "tcp lo", "ucx rd0:1", "tcp eth0", "tcp eth0"]
    );
}

#[test]
fn alternates_are_bounded() {
    let ash = host(
        "ash",
        (0..200).map(|n| eth(&format!("eth{n}"), &format!("10.{n}.0.1/16"))),
    );
    assert_eq!(ash.card(1).ports().len(), 2 + 2 + 8);
}

#[test]
fn a_job_wide_parameter_must_be_equal() {
    let (ash, elm) = (with_ib("ash", 1, ""), with_ib("elm", 2, "rndv_mode=am"));
    assert_says(
        Job::of(&[&ash, &ash, &elm]).unwrap_err(),
        &[
            "transport_rndv_mode",
            "rank 0 on ash has \"auto\"",
            "rank 2 on elm has \"am\"",
        ],
    );
    let (a, b) = (ash.card(1), elm.card(2));
    assert_eq!(
        route(&a, &b, None).unwrap_err(),
        route(&b, &a, None).unwrap_err()
    );
}

#[test]
fn a_failed_or_repeated_card_stops_the_job() {
    let card = with_ib("ash", 1, "").card(1);
    assert_says(
        agree(&[card.clone(), Card::of_failure("elm", "no port is free")]).unwrap_err(),
        &["rank 1 on elm", "no port is free"],
    );
    assert_says(agree(&[card.clone(), card]).unwrap_err(), &["same card"]);
}

#[test]
fn a_check_names_the_host_that_has_no_choice() {
    let (ash, elm) = (
        with_ib("ash", 1, ""),
        host("elm", [eth("eth0", "10.20.0.2/24").down()]),
    );
    let check = checked(&[&ash, &elm]);
    assert_eq!(check.problems[0].hosts, [1]);
    assert_says(&check.problems[0].text, &["elm", "down"]);
    assert!(
        checked(&[&ash, &ash]).problems.is_empty(),
        "a file given twice is one host"
    );
}

#[test]
fn a_check_passes_over_a_network_that_leads_nowhere() {
    let pod = |name, n| {
        host(
            name,
            [
                eth("cni0", &format!("10.244.{n}.1/24")),
                eth("eth0", &format!("10.20.0.{n}/24")),
            ],
        )
    };
    let choice = checked(&[&pod("ash", 1), &pod("elm", 2)])
        .hosts
        .remove(0)
        .unwrap();
    assert_eq!(
        (&*chosen(&choice), lost(&choice, "tcp", "cni0").0),
        ("tcp eth0", Reason::Unreachable)
    );
}

pub(crate) fn sample_card() -> Card {
    let nics = [
        ib("rd0").gigabits(200),
        eth("eth0", "10.20.0.1/24 fd00::1/64").routed("0.0.0.0/0"),
    ];
    host("ash", nics).card(7)
}

#[test]
fn another_byte_order_is_refused_alike_by_all() {
    let [ash, elm, oak] =
        [("ash", 1), ("elm", 2), ("oak", 3)].map(|(name, n)| with_ib(name, n, "").card(n.into()));
    // It is the first field after the version.
    let mut bytes = oak.to_bytes();
    bytes[5] ^= 1;
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let oak = Card::from_bytes(&bytes).unwrap();

    let error = route(&ash, &oak, None).unwrap_err();
    assert_eq!(route(&oak, &ash, None).as_ref(), Err(&error));
    assert_says(error, &["ash is", "oak is", "byte order"]);
    let error = agree(&[ash, elm, oak]).unwrap_err();
    assert_eq!(error.ranks(), [0, 2]);
    assert_says(error, &["rank 2 on oak", "big-endian", "little-endian"]);
}

#[test]
fn bad_bytes_are_told_apart() {
    let card = sample_card();
    let bytes = card.to_bytes();
    assert_eq!(Card::from_bytes(&bytes).as_ref(), Ok(&card));
    assert!(!format!("{card:?}").contains("165"), "the secret is hidden");

    let changed = |at: usize| {
        let mut bytes = bytes.clone();
        bytes[at] ^= 3;
        Card::from_bytes(&bytes).unwrap_err()
    };
    assert_eq!(
        [changed(0), changed(4)],
        [CardError::Foreign, CardError::Version(1)]
    );
    assert!((5..bytes.len()).all(|at| changed(at) == CardError::Damaged));
    assert!((4..bytes.len()).all(|len| Card::from_bytes(&bytes[..len]) == Err(CardError::Damaged)));
    assert_eq!(
        Card::from_bytes(&vec![0; 1 << 20]),
        Err(CardError::TooLarge(1 << 20))
    );
}

#[test]
fn balancing_keeps_the_one_address_that_a_peer_has_a_route_to() {
    let nics =
        (1..=4).map(|n| eth(&format!("eth{n}"), &format!("10.20.0.{n}/24")).routed("0.0.0.0/0"));
    let ash = Site::new(machine("ash", nics), "max_lanes=1");
    let elm = host("elm", [eth("eth0", "10.21.0.1/24").routed("10.20.0.1/32")]);
    let job = Job::of(&[&ash, &ash, &ash, &elm]).unwrap();
    assert_eq!(
        [0, 1, 2].map(|rank| job.lanes(rank, 3)),
        [["tcp eth1-eth0"]; 3]
    );
}
