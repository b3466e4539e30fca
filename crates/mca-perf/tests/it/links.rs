//! `links`, against faults planted in namespaces. `scripts/test-links` runs the slow tests.

mod lab;

use crate::{mca_perf, stderr};
use lab::Lab;

const NONE: &[&str] = &[];

#[test]
fn four_faults_at_once_are_each_named_with_several_ranks_on_a_host() {
    let Some(lab) = Lab::new(5) else { return };
    lab.limit("eth0", "200mbit");
    lab.limit("eth1", "400mbit");
    lab.isolate(2, "eth1");
    lab.firewall(3, "eth1", "drop");
    lab.narrow(4, "eth1");
    lab.throttle(5, "eth0", "20mbit");
    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("links.svg");
    let run = lab.links_on(
        &[3, 3, 1, 2, 4, 5, 1],
        &format!("--svg {}", picture.display()),
    );
    run.names(&[
        "unreachable n2 eth1",
        "one_way n3 eth1",
        "mtu n4 eth1",
        "slow n5 eth0",
    ]);
    assert_eq!(run.links().len(), 2 * 5 * 4);
    assert!(
        std::fs::read_to_string(picture)
            .unwrap()
            .contains(">n5</text>")
    );
}

#[test]
fn what_cannot_be_tested_is_refused_before_any_traffic() {
    for (line, named) in [
        ("links", "run it under mpirun"),
        ("--np 2 links", "needs two hosts"),
        (
            "--np 2 links --svg /nonexistent/links.svg",
            "cannot write /nonexistent/links.svg",
        ),
        ("--np 2 links --time 0s", "more than 0"),
        ("--np 2 links --sweep", "--sweep does not apply"),
        ("--np 2 summary --svg links.svg", "--svg does not apply"),
    ] {
        let output = mca_perf(line).output().unwrap();
        let said = stderr(&output);
        assert_eq!(output.status.code(), Some(2), "{line}: {said}");
        assert!(
            said.contains(named) && said.matches("error:").count() == 1,
            "{line}: {said}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn each_fault_alone_is_named() {
    type Plant = fn(&Lab);
    let faults: [(Plant, &str); 8] = [
        (|lab| lab.isolate(3, "eth1"), "unreachable n3 eth1"),
        (
            |lab| lab.switch.run("ip link set n3-eth1 down"),
            "unreachable n3 eth1",
        ),
        (|lab| lab.firewall(3, "eth1", "drop"), "one_way n3 eth1"),
        (|lab| lab.firewall(1, "eth0", "reject"), "one_way n1 eth0"),
        (|lab| lab.narrow(3, "eth1"), "mtu n3 eth1"),
        (
            |lab| lab.switch.run("ip link set n2-eth0 mtu 8950"),
            "mtu n2 eth0",
        ),
        (|lab| lab.throttle(3, "eth1", "200mbit"), "slow n3 eth1"),
        (|lab| lab.throttle(5, "eth0", "10mbit"), "slow n5 eth0"),
    ];
    for (plant, problem) in faults {
        let Some(lab) = Lab::new(5) else { return };
        lab.limit("eth0", "100mbit");
        lab.limit("eth1", "10gbit");
        plant(&lab);
        lab.links("").names(&[problem]);
    }
}

fn passes_20_times(lab: &Lab) {
    for _ in 0..20 {
        assert_eq!(lab.links("").names(NONE).links().len(), 2 * 5 * 4);
    }
}

#[test]
#[ignore = "slow"]
fn a_sound_cluster_passes_20_times_at_its_line_rates() {
    let Some(lab) = Lab::new(5) else { return };
    lab.limit("eth0", "100mbit");
    lab.limit("eth1", "10gbit");
    passes_20_times(&lab);
}

#[test]
#[ignore = "slow"]
fn a_sound_cluster_passes_20_times_as_fast_as_its_cpus_go() {
    let Some(lab) = Lab::new(5) else { return };
    passes_20_times(&lab);
}

#[test]
#[ignore = "slow"]
fn other_names_ipv6_and_private_bridges_change_nothing() {
    let Some(lab) = Lab::bare(4) else { return };
    for (number, [first, second]) in (1..).zip([
        ["eth0", "eth1"],
        ["eth1", "eth0"],
        ["eno1", "ens5"],
        ["net0", "net1"],
    ]) {
        lab.plug(number, first, "eth0", &format!("10.60.0.{number}/24"));
        lab.plug(number, second, "eth1", &format!("fd00:61::{number}/64"));
        lab.host(number).run(&format!(
            "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
             ip link add pods up type bridge; ip address add 172.18.0.{number}/16 dev pods
             ip link add pod0 up master pods type veth peer name pod1; ip link set pod1 up"
        ));
    }
    assert_eq!(lab.links("").names(NONE).links().len(), 2 * 4 * 3);
    lab.narrow(2, "eth1");
    lab.links("").names(&["mtu n2 eth0"]);
    let run = lab.links("--mca transport_nic_include 10.60.0.0/24");
    assert_eq!(run.names(NONE).links().len(), 4 * 3);
}

#[test]
#[ignore = "slow"]
fn routed_rails_are_tested_rail_by_rail() {
    let Some(lab) = Lab::bare(3) else { return };
    lab.switch.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
    for (number, rail) in (1..=3).flat_map(|number| [(number, 0), (number, 1)]) {
        let (port, subnet) = (
            format!("n{number}-eth{rail}"),
            format!("10.6{rail}.{number}"),
        );
        lab.plug(
            number,
            &format!("rail{rail}"),
            &format!("eth{rail}"),
            &format!("{subnet}.1/31"),
        );
        lab.switch.run(&format!(
            "ip link set {port} nomaster; ip address add {subnet}.0/31 dev {port}"
        ));
        lab.host(number)
            .run(&format!("ip route add 10.6{rail}.0.0/16 via {subnet}.0"));
    }
    lab.limit("rail0", "200mbit");
    lab.limit("rail1", "200mbit");
    lab.throttle(2, "eth1", "20mbit");
    assert_eq!(
        lab.links("").names(&["slow n2 rail1"]).links().len(),
        2 * 3 * 2
    );
}

#[test]
#[ignore = "slow"]
fn a_missing_port_and_a_filtered_network_are_named() {
    let Some(lab) = Lab::new(3) else { return };
    lab.host(2).run("ip link delete eth0");
    (1..=3).for_each(|number| lab.firewall(number, "eth1", "drop"));
    lab.links("").names(&[
        "unreachable n2 eth0",
        "unreachable n1 eth1",
        "unreachable n2 eth1",
        "unreachable n3 eth1",
    ]);
}

#[test]
#[ignore = "slow"]
fn two_hosts_are_enough_to_find_a_fault() {
    let Some(lab) = Lab::new(2) else { return };
    lab.limit("eth0", "200mbit");
    lab.throttle(1, "eth0", "20mbit");
    lab.firewall(2, "eth1", "drop");
    lab.links("").names(&["one_way n2 eth1", "slow n1 eth0"]);
}

#[test]
#[ignore = "slow"]
fn a_sample_of_many_hosts_finds_the_fault() {
    let Some(lab) = Lab::bare(18) else { return };
    (1..=18).for_each(|number| lab.plug(number, "eth0", "eth0", &format!("10.60.0.{number}/24")));
    lab.limit("eth0", "100mbit");
    lab.narrow(11, "eth0");
    assert_eq!(lab.links("").names(&["mtu n11 eth0"]).links().len(), 18 * 6);
}

#[test]
#[ignore = "slow"]
fn the_transport_that_the_parameters_choose_is_the_one_tested() {
    for transport in ["ucx", "ofi"] {
        let options =
            format!("--mca transport {transport} --mca transport_ofi_provider_include tcp");
        let tried = mca_perf(&format!("--np 1 verify --size 8 {options}"))
            .output()
            .unwrap();
        if stderr(&tried).contains("cannot open shared object") {
            mca_testkit::missing(&format!("the library of the {transport} transport"));
            continue;
        }
        let Some(lab) = Lab::new(3) else { return };
        lab.limit("eth0", "200mbit");
        lab.throttle(1, "eth0", "20mbit");
        lab.isolate(2, "eth1");
        let run = lab.links(&options);
        run.names(&["unreachable n2 eth1", "slow n1 eth0"]);
        let mut carried = run.links().iter().filter(|link| link["state"] == "ok");
        assert!(carried.clone().count() == 6 && carried.all(|link| link["transport"] == transport));
    }
}
