//! `check`, on made-up clusters.

use mca_core::machine::{Fabric, Nic, PortState};
use mca_core::{Offers, Reason};
use mca_topo::Snapshot;
use serde_json::json;

use crate::support::{Ran, Run, cluster_host, mca_info, nic_of, save};

/// Checks four hosts, of which `change` has altered the third, `oak.json`.
fn check(arguments: &str, change: impl FnOnce(&mut Snapshot)) -> Ran {
    let mut hosts = [1, 2, 3, 4].map(cluster_host);
    change(&mut hosts[2]);
    check_hosts(arguments, &hosts)
}

fn check_hosts(arguments: &str, hosts: &[Snapshot; 4]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let names = ["ash.json", "elm.json", "oak.json", "yew.json"];
    for (name, host) in names.iter().zip(hosts) {
        save(folder.path(), name, host);
    }
    mca_info()
        .current_dir(&folder)
        .arg("check")
        .args(names)
        .run(arguments)
}

/// The problems of a failed check, none of which may blame a healthy host alone.
#[track_caller]
fn problems(ran: Ran) -> String {
    let report = ran.exits(1).json();
    assert_eq!(report["ok"], false);
    assert_eq!(report["hosts"].as_array().unwrap().len(), 4);
    let problems: Vec<String> = serde_json::from_value(report["problems"].clone()).unwrap();
    assert!(
        problems.iter().all(|problem| problem.contains("oak.json")),
        "{problems:#?}"
    );
    problems.join("\n")
}

fn lose_rdma_libraries(host: &mut Snapshot) {
    for (transport, library) in [("ucx", "libucp.so.0"), ("ofi", "libfabric.so.1")] {
        let offers = Offers::none(Reason::Library, format!("{library} is not installed"));
        host.offers.insert(transport.to_owned(), offers);
    }
}

#[test]
fn like_hosts_agree_and_make_one_group() {
    let report = check("--json", |_| ()).exits(0).json();
    assert_eq!(
        (&report["ok"], &report["problems"]),
        (&json!(true), &json!([]))
    );
    assert_eq!(report["groups"].as_array().unwrap().len(), 1);
    for choice in report["hosts"].as_array().unwrap() {
        assert_eq!(
            (&choice["transport"], nic_of(choice)),
            (&json!("ucx"), "mlx5_0:1")
        );
    }
    check("", |_| ())
        .exits(0)
        .prints("4 hosts agree")
        .prints("InfiniBand");
}

#[test]
fn hosts_come_in_argument_order_with_their_family() {
    let report = check("--json --mca transport tcp", |_| ()).json();
    assert_eq!(report["family"], "ipv4");
    for (index, choice) in report["hosts"].as_array().unwrap().iter().enumerate() {
        assert_eq!(choice["nic"]["address"], format!("10.20.0.{}", index + 2));
    }
}

#[test]
fn a_port_that_is_down_is_named_with_its_file() {
    let down = |host: &mut Snapshot| host.machine.nics[1].state = PortState::Down;
    assert!(problems(check("--json", down)).contains("mlx5_1:1 is down"));
    check("", down)
        .exits(1)
        .prints("oak.json")
        .prints("mlx5_1:1 is down");
}

#[test]
fn a_missing_library_is_named_with_its_file() {
    assert!(problems(check("--json", lose_rdma_libraries)).contains("libucp.so.0"));
    let required = check("--json --mca transport_require rdma", lose_rdma_libraries);
    assert!(problems(required).contains("libucp.so.0"));
}

#[test]
fn a_host_of_another_family_is_named() {
    let ipv6_only = |host: &mut Snapshot| {
        host.machine.nics[2].addresses = vec!["fd00:20::3/64".parse().unwrap()];
    };
    assert!(problems(check("--json --mca transport tcp", ipv6_only)).contains("IPv6"));
}

#[test]
fn a_port_that_trained_at_a_lower_rate_is_named() {
    let slow = |host: &mut Snapshot| host.machine.nics[1].bandwidth = Some(50_000_000_000);
    assert!(problems(check("--json", slow)).contains("50 Gb/s"));
}

#[test]
fn hosts_that_are_all_degraded_alike_pass_with_one_warning() {
    let ran = check("--mca transport tcp", |_| ())
        .exits(0)
        .prints("degraded");
    assert_eq!(ran.stderr.matches("warning:").count(), 1, "{}", ran.stderr);
    check("--mca transport tcp --mca mca_strict true", |_| ()).exits(1);
}

#[test]
fn a_broken_majority_is_not_taken_for_the_norm() {
    let folder = tempfile::tempdir().unwrap();
    let mut hosts = [1, 2, 3].map(cluster_host);
    hosts[..2].iter_mut().for_each(lose_rdma_libraries);
    let files = [0, 1, 2].map(|index| save(folder.path(), &format!("{index}.json"), &hosts[index]));
    let report = mca_info()
        .args(["check", "--json"])
        .args(files)
        .run("")
        .exits(1)
        .json();
    let problems = report["problems"].to_string();
    assert!(
        problems.contains("0.json") && !problems.contains("2.json"),
        "{problems}"
    );
}

#[test]
fn a_host_cabled_on_another_port_differs_without_fault() {
    let recabled = |host: &mut Snapshot| {
        let mut spare = Nic::rdma("mlx5_2", 1, Fabric::InfiniBand);
        spare.bandwidth = host.machine.nics[1].bandwidth;
        host.machine.nics[1].state = PortState::Down;
        host.machine.nics.push(spare);
    };
    check("", recabled)
        .exits(0)
        .prints("differs  mlx5_1:1 is down");
}

#[test]
fn a_difference_that_changes_nothing_is_no_problem() {
    let renamed = |host: &mut Snapshot| {
        host.machine.nics[2].name = "eth0".to_owned();
        host.machine.nics[2].interface = Some("eth0".to_owned());
    };
    check("", renamed).exits(0);
}

/// Four hosts with a slow and a fast Ethernet port and no RDMA.
fn check_ethernet(change: impl FnOnce(&mut [Nic])) -> Ran {
    let mut hosts = [1, 2, 3, 4].map(|n| {
        let mut host = Snapshot::new(cluster_host(n).machine);
        let port = |(i, gigabits): (u8, u64)| {
            let mut nic = Nic::interface(&format!("eth{i}"));
            nic.addresses = vec![format!("10.{i}.0.{n}/24").parse().unwrap()];
            (nic.bandwidth, nic.mtu) = (Some(gigabits * 1_000_000_000), Some(9000));
            nic
        };
        host.machine.nics = [(0, 1), (1, 100)].map(port).into();
        host
    });
    change(&mut hosts[2].machine.nics);
    check_hosts("--json", &hosts)
}

#[test]
fn a_slow_port_is_no_stand_in_for_a_fast_one_that_is_down() {
    for speed in [None, Some(100_000_000_000)] {
        let ran =
            check_ethernet(|nics| (nics[1].state, nics[1].bandwidth) = (PortState::Down, speed));
        assert_eq!(problems(ran), "oak.json: eth1 is down");
    }
}

#[test]
fn an_odd_mtu_is_a_problem_on_a_port_that_is_used() {
    let ran = check_ethernet(|nics| nics[1].mtu = Some(1500));
    assert_eq!(problems(ran), "oak.json: the MTU of eth1 is 1500, not 9000");
    check_ethernet(|nics| nics[0].mtu = Some(1500)).exits(0);
    check_ethernet(|nics| nics[1].mtu = None).exits(0);
}

#[test]
fn a_host_that_is_given_twice_counts_once() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["ash.json", "copy.json"] {
        save(folder.path(), name, &cluster_host(1));
    }
    let ran = mca_info()
        .current_dir(&folder)
        .run("check ash.json ./ash.json copy.json");
    let ran = ran.exits(0).prints("1 host uses");
    assert!(
        ran.stderr
            .contains("./ash.json, copy.json: the same host as ash.json"),
        "{}",
        ran.stderr
    );
}
