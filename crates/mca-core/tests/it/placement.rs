//! Which NIC and which lanes a process gets, alone and in a plan.

use mca_core::Reason;
use mca_core::machine::{Domain, Gid, GidKind, Machine, PortState, Process, RdmaPort};
use mca_core::select::{Choice, Nearness};

use crate::world::*;

fn four_nics() -> Machine {
    let places = [
        ("rd0", "0-15"),
        ("rd1", "0-15"),
        ("rd2", "16-31"),
        ("rd3", "16-31"),
    ];
    machine("ash", places.map(|(name, cpus)| ib(name).beside(cpus)))
}

/// Switch A has GPUs 10 and 11 with rd0 and rd1, and B has 20 and 21 with rd2 and rd3.
fn two_switches() -> Machine {
    let places = [
        ("rd0", "h/a"),
        ("rd1", "h/a"),
        ("rd2", "h/b"),
        ("rd3", "h/b"),
    ];
    let mut ash = machine(
        "ash",
        places.map(|(name, under)| ib(name).beside("0-15").under(under)),
    );
    let gpus = [
        ("10:00.0", "h/a"),
        ("11:00.0", "h/a"),
        ("20:00.0", "h/b"),
        ("21:00.0", "h/b"),
        ("30:00.0", "h/c"),
    ];
    ash.gpus = gpus.map(|(pci, under)| gpu(pci, under, "0-15")).into();
    ash
}

fn lanes(choice: &Choice) -> String {
    let lanes = choice
        .lanes()
        .iter()
        .map(|lane| format!("{}@{}", lane.role, lane.nic.name.trim_end_matches(":1")));
    lanes.collect::<Vec<_>>().join(" ")
}

#[test]
fn unbound_ranks_share_all_nics_and_are_told_so() {
    let unplaced = machine("ash", ["rd0", "rd1", "rd2", "rd3"].map(ib));
    for (mut ash, cpus) in [(four_nics(), ""), (unplaced, "3")] {
        ash.nics.push(eth("eth0", "10.20.0.1/24"));
        let site = Site::new(ash, "");
        let ranks: Vec<_> = (0..8).map(|rank| on_cpus(cpus, rank)).collect();
        let alone: Vec<_> = ranks
            .iter()
            .map(|rank| site.choose_for(rank).unwrap())
            .collect();
        let expected = ["rd0:1", "rd1:1", "rd2:1", "rd3:1"].repeat(2);
        assert_eq!(
            Vec::from_iter(alone.iter().map(|choice| &*choice.nic().name)),
            expected
        );
        assert_eq!(site.plan(&ranks), expected);
        assert_says(&alone[0].notes()[0], &["locality", "unknown"]);
    }
}

#[test]
fn names_are_ordered_as_numbers_after_bandwidth() {
    let nics = [
        ib("mlx5_10").gigabits(100),
        ib("mlx5_2").gigabits(100),
        ib("mlx5_11").gigabits(112),
    ];
    let ranks = vec![Process::default(); 3];
    assert_eq!(
        Site::new(machine("ash", nics), "").plan(&ranks),
        ["mlx5_11:1", "mlx5_2:1", "mlx5_10:1"]
    );
}

#[test]
fn a_plan_survives_round_robin_binding_and_modulo_does_not() {
    let ranks = [
        on_cpus("0", 0),
        on_cpus("16", 1),
        on_cpus("1", 2),
        on_cpus("17", 3),
    ];
    assert_eq!(
        Site::new(four_nics(), "").plan(&ranks),
        ["rd0:1", "rd2:1", "rd1:1", "rd3:1"]
    );
    assert_eq!(
        Site::new(four_nics(), "nic_policy=modulo").plan(&ranks),
        ["rd0:1", "rd3:1", "rd0:1", "rd3:1"]
    );
}

#[test]
fn a_running_job_is_balanced_as_the_plan_is() {
    let (ash, mut elm) = (Site::new(four_nics(), ""), Site::new(four_nics(), ""));
    elm.machine.host_id = "elm".into();
    let local = [
        on_cpus("0", 0),
        on_cpus("16", 1),
        on_cpus("1", 2),
        on_cpus("17", 3),
    ];
    let ranks: Vec<_> = local
        .iter()
        .flat_map(|process| [(&ash, process.clone()), (&elm, process.clone())])
        .collect();
    let job = Job::of_ranks(&ranks).unwrap();
    for (local_rank, nic) in ash.plan(&local).iter().enumerate() {
        assert_eq!(
            job.lanes(2 * local_rank, 1)[0],
            format!("verbs {nic}-rd0:1")
        );
    }
    assert_eq!(job.lanes(0, 2), ["shm memory-memory"]);
}

#[test]
fn nearness_widens_from_cpus_to_numa_to_package() {
    let mut ash = machine(
        "ash",
        [ib("rd0").beside("0-3"), ib("rd1").beside("4-5"), ib("rd2")],
    );
    let nodes = ["0-7", "8-15", "16-31", "0-31"];
    ash.numa_nodes = (0..)
        .zip(nodes)
        .map(|(id, cpus)| Domain::new(id, cpus.parse().unwrap()))
        .collect();
    let site = Site::new(ash, "");
    let near = |cpu| {
        let choice = site.choose_for(&on_cpus(cpu, 0)).unwrap();
        (choice.nearness(), choice.nearest().len())
    };
    assert_eq!(
        ["4", "7", "8", "16"].map(near),
        [
            (Nearness::Cpus, 1),
            (Nearness::Numa, 2),
            (Nearness::Package, 2),
            (Nearness::Remote, 3)
        ]
    );
}

#[test]
fn a_cgroup_allowance_is_a_binding() {
    let mut process = Process::default();
    process.allowed_cpus = "20-23".parse().unwrap();
    let (rd0, rd1) = (ib("rd0").beside("0-15"), ib("rd1").beside("16-31"));
    let site = Site::new(machine("ash", [rd0.clone(), rd1]), "require=local_nic");
    assert_eq!(chosen(&site.choose_for(&process).unwrap()), "verbs rd1:1");
    assert_says(
        site.choose().unwrap_err().message(),
        &["local_nic", "not bound"],
    );

    let far = Site::new(machine("ash", [rd0.clone()]), "")
        .choose_for(&process)
        .unwrap();
    assert_eq!(far.nearness(), Nearness::Remote);
    assert!(
        !far.notes()[0].contains("0-15"),
        "only allowed CPUs are suggested"
    );
    let required = Site::new(machine("ash", [rd0]), "require=local_nic");
    assert_says(
        required
            .choose_for(&on_cpus("20", 0))
            .unwrap_err()
            .message(),
        &["remote", "CPUs 0-15"],
    );
}

#[test]
fn gpus_get_their_own_switchs_nics_whatever_they_are_numbered() {
    let site = Site::new(two_switches(), "");
    let mut ranks = ["20:00.0", "21:00.0"].map(on_gpu);
    assert_eq!(site.plan(&ranks), ["rd2:1", "rd3:1"]);
    ranks.iter_mut().for_each(|rank| rank.rank_unknown = true);
    assert_eq!(
        ranks.map(|rank| chosen(&site.choose_for(&rank).unwrap())),
        ["verbs rd2:1", "verbs rd3:1"]
    );
}

#[test]
fn gpu_direct_needs_a_switch_between_gpu_and_nic() {
    let site = Site::new(two_switches(), "require=gpu_direct");
    assert_eq!(
        site.choose_for(&on_gpu("10:00.0")).unwrap().nearness(),
        Nearness::Switch
    );
    assert_says(
        site.choose_for(&on_gpu("30:00.0")).unwrap_err().message(),
        &["gpu_direct", "0000:30:00.0", "host bridge"],
    );
    assert_says(site.choose().unwrap_err().message(), &["no GPU"]);
}

#[test]
fn the_nearest_nic_is_passed_over_while_it_is_down() {
    let mut ash = machine(
        "ash",
        [ib("rd0").under("h/a").down(), ib("rd1").under("h/b")],
    );
    ash.gpus = vec![gpu("10:00.0", "h/a", "0-15")];
    let choose =
        |ash: &Machine, pairs| Site::new(ash.clone(), pairs).choose_for(&on_gpu("10:00.0"));
    let choice = choose(&ash, "").unwrap();
    assert_eq!(chosen(&choice), "verbs rd1:1");
    assert_eq!(lost(&choice, "verbs", "rd0:1").0, Reason::Down);
    assert!(choose(&ash, "transport=tcp").is_err());
    ash.nics[0].state = PortState::Up;
    assert_eq!(chosen(&choose(&ash, "").unwrap()), "verbs rd0:1");
}

#[test]
fn a_gpu_whose_own_rail_is_down_or_slow_is_told_so() {
    for (own, cause) in [
        (ib("rd0").down(), "the port is down"),
        (ib("rd0").gigabits(100), "only 100 Gb/s"),
    ] {
        let other = |name| ib(name).gigabits(400).under("h/b");
        let mut ash = machine("ash", [own.under("h/a"), other("rd1"), other("rd2")]);
        ash.gpus = vec![gpu("10:00.0", "h/a", "0-15"), gpu("20:00.0", "h/b", "0-15")];
        let warnings = |pairs, pci| {
            let choice = Site::new(ash.clone(), pairs).choose_for(&on_gpu(pci));
            choice.unwrap().warnings().join("\n")
        };
        assert_says(warnings("", "10:00.0"), &["degraded", "rd0:1", cause]);
        assert_eq!(warnings("", "20:00.0"), "");
        assert_eq!(warnings("nic_exclude=rd0", "10:00.0"), "");
    }
}

#[test]
fn lane_slots_go_to_the_role_that_large_messages_use() {
    let two = || machine("ash", [ib("a"), ib("b")]);
    let lanes = |pairs| lanes(&Site::new(two(), pairs).choose().unwrap());
    assert_eq!(lanes(""), "am@a am_bw@a am_bw@b rma_bw@a rma_bw@b");
    assert_eq!(lanes("max_lanes=1"), "am@a");
    assert_eq!(lanes("max_lanes=2"), "am@a rma_bw@b");
    assert_eq!(lanes("max_lanes=3"), "am@a rma_bw@a rma_bw@b");
    assert_eq!(lanes("max_lanes=3 rndv_mode=am"), "am@a am_bw@a am_bw@b");
    assert_eq!(lanes("rndv_mode=rkey_ptr"), "am@a am_bw@a am_bw@b");
    assert_eq!(
        lanes("rndv_mode=am remote_memory=1 max_rma_lanes=1"),
        "am@a am_bw@a am_bw@b rma_bw@a"
    );
    assert_eq!(
        lanes("rndv_mode=am remote_memory=1 max_rma_lanes=0"),
        "am@a am_bw@a am_bw@b"
    );
    assert_eq!(lanes("max_rndv_lanes=0"), "am@a");
    assert_eq!(
        lanes("max_rndv_lanes=0 remote_memory=1"),
        "am@a rma_bw@a rma_bw@b"
    );
}

#[test]
fn large_messages_use_both_devices_from_two_lanes_up_in_every_mode() {
    for (mode, copies) in [
        ("auto", false),
        ("get", false),
        ("put", false),
        ("am", true),
        ("rkey_ptr", true),
    ] {
        for max_lanes in 1..=8 {
            let pairs = format!("rndv_mode={mode} max_lanes={max_lanes}");
            let [ash, elm] =
                ["ash", "elm"].map(|name| Site::new(machine(name, [ib("a"), ib("b")]), &pairs));
            assert!(ash.choose().unwrap().lanes().len() <= max_lanes, "{pairs}");
            let route = Job::of(&[&ash, &elm]).unwrap().route(0, 1);
            let carrying = route
                .lanes
                .iter()
                .filter(|lane| if copies { lane.am_bw } else { lane.rma_bw });
            assert_eq!(carrying.count(), max_lanes.min(2), "{pairs}");
            assert!(
                !(copies && route.lanes.iter().any(|lane| lane.rma_bw)),
                "{pairs}"
            );
        }
    }
}

#[test]
fn a_second_lane_goes_to_another_card_and_a_slot_limits_the_estimate() {
    let port = |name, pci| ib(name).gigabits(100).in_slot(pci, 100);
    let mut nics = [
        port("a0", "10:00.0"),
        port("a1", "10:00.1"),
        port("b0", "20:00.0"),
        port("b1", "20:00.1"),
        ib("mg0").gigabits(1),
    ];
    let choice = Site::new(machine("ash", nics.clone()), "max_lanes=2")
        .choose()
        .unwrap();
    assert_eq!(
        (&*lanes(&choice), choice.bandwidth()),
        ("am@a0 rma_bw@b0", Some(200_000_000_000))
    );

    nics[2..4]
        .iter_mut()
        .for_each(|nic| nic.state = PortState::Down);
    let choice = Site::new(machine("ash", nics), "max_lanes=2")
        .choose()
        .unwrap();
    assert_eq!(
        (&*lanes(&choice), choice.bandwidth()),
        ("am@a0 rma_bw@a1", Some(100_000_000_000))
    );
}

#[test]
fn further_lanes_stay_among_the_nearest() {
    let site = Site::new(four_nics(), "max_rndv_lanes=4 rndv_mode=am");
    assert_eq!(
        lanes(&site.choose_for(&on_cpus("16", 1)).unwrap()),
        "am@rd3 am_bw@rd3 am_bw@rd2"
    );
}

#[test]
fn nics_on_one_subnet_are_two_lanes_only_if_traffic_is_bound_to_each() {
    for (unbound, count) in [(false, 2), (true, 1)] {
        let site = |name, n: u8| {
            let nics = [0, 1].map(|i| eth(&format!("fab{i}"), &format!("10.30.0.{}/24", n + i)));
            let tcp = Mock::named("tcp").with(|tcp| tcp.unbound = unbound);
            Site::with(machine(name, nics), &[tcp], &settings(""))
        };
        let (ash, elm) = (site("ash", 1), site("elm", 3));
        let choice = ash.choose().unwrap();
        let sources = choice.lanes()[1..]
            .iter()
            .map(|lane| lane.nic.address.unwrap().to_string());
        assert_eq!(Vec::from_iter(sources), ["10.30.0.1", "10.30.0.2"][..count]);
        assert_eq!(choice.warnings().len(), 1);
        assert_says(&choice.warnings()[0], &["10.30.0.0/24", "fab0, fab1"]);
        assert_eq!(Job::of(&[&ash, &elm]).unwrap().lanes(0, 1).len(), count);
    }
}

#[test]
fn a_lane_that_needs_no_registration_is_kept_beside_the_chosen_one() {
    let providers = [
        Mock::named("ucx"),
        Mock::named("direct").with(|mock| mock.unregistered = true),
    ];
    let site = |name, pairs| Site::with(machine(name, [ib("rd0")]), &providers, &settings(pairs));
    let last = |pairs| {
        site("ash", pairs)
            .choose()
            .unwrap()
            .lanes()
            .last()
            .unwrap()
            .transport
            .clone()
    };
    assert_eq!(
        [last(""), last("max_lanes=3"), last("rndv_mode=am")],
        ["direct", "ucx", "ucx"]
    );
    let job = Job::of(&[&site("ash", ""), &site("elm", "")]).unwrap();
    assert_eq!(job.lanes(0, 1), ["ucx rd0:1-rd0:1", "direct rd0:1-rd0:1"]);
}

#[test]
fn the_gid_slot_is_found_by_address_with_version_2_first() {
    let slot = |gids: &[(u32, &str, GidKind)], address: &str| {
        let mut port = RdmaPort::default();
        port.gids = gids
            .iter()
            .map(|&(index, value, kind)| Gid::new(index, value.parse().unwrap(), kind))
            .collect();
        port.gid_for(address.parse().ok()).map(|gid| gid.index)
    };
    let pod_a = [
        (0, "fe80::1", GidKind::V1),
        (2, "::ffff:10.40.0.1", GidKind::V1),
        (3, "::ffff:10.40.0.1", GidKind::V2),
    ];
    let pod_b = [
        (9, "fe80::2", GidKind::V2),
        (11, "::ffff:10.40.0.2", GidKind::V2),
    ];
    assert_eq!(slot(&pod_a, "10.40.0.1"), Some(3));
    assert_eq!(slot(&pod_b, "10.40.0.2"), Some(11));
    assert_eq!(slot(&pod_b, "any"), Some(11));
    assert_eq!(slot(&pod_b, "10.40.0.1"), None);
}
