//! The live host, made of network namespaces.

use mca_testkit::Namespace;
use serde_json::Value;

use crate::support::{Run, mca_info, mca_info_in, nic_of};

/// A host with `eth0` (IPv4 and IPv6) and `eth1` (IPv4), and the far end of their cables.
fn two_port_host() -> Option<(Namespace, Namespace)> {
    let (host, switch) = (Namespace::new()?, Namespace::new()?);
    host.join("eth0", &switch, "port0");
    host.join("eth1", &switch, "port1");
    host.address("eth0", "fd00:20::1/64");
    host.address("eth0", "10.20.0.1/24");
    host.address("eth1", "10.21.0.1/24");
    // The kernel reports a carrier a moment after both ends are up.
    host.run("for try in $(seq 50); do [ $(ip -br link | grep -c ' UP ') = 2 ] && break; sleep 0.1; done");
    Some((host, switch))
}

fn select(host: &Namespace, arguments: &str) -> Value {
    mca_info_in(host)
        .run(&format!("select --json {arguments}"))
        .exits(0)
        .json()
}

fn reason<'a>(choice: &'a Value, transport: &str, nic: &str) -> &'a str {
    let mut rejected = choice["rejected"].as_array().unwrap().iter();
    let found = rejected.find(|entry| entry["transport"] == transport && entry["nic"] == nic);
    found.unwrap_or_else(|| panic!("{nic} has no reason in {choice:#}"))["reason"]
        .as_str()
        .unwrap()
}

#[test]
fn a_routable_address_is_advertised_and_loopback_is_not() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    let choice = select(&host, "");
    assert_eq!(choice["transport"], "tcp");
    assert_eq!(choice["nic"]["address"], "10.20.0.1");
    assert_eq!(choice["degraded"], false);
    assert!(!reason(&choice, "tcp", "lo").is_empty());
}

#[test]
fn a_container_bridge_comes_after_other_virtual_interfaces() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    host.run("ip link add br0 type bridge && ip link add guest type veth peer name inner");
    host.run("ip link set guest master br0 up && ip link set inner up && ip link set br0 up");
    host.address("br0", "172.30.0.1/16");
    host.run(
        "for try in $(seq 50); do ip -br link show br0 | grep -q ' UP ' && break; sleep 0.1; done",
    );
    let choice = select(&host, "");
    assert_eq!(nic_of(&choice), "eth0");
    assert_eq!(reason(&choice, "tcp", "br0"), "fabric");
    assert_eq!(
        nic_of(&select(&host, "--mca transport_nic_exclude eth*")),
        "br0"
    );
}

#[test]
fn loopback_alone_reaches_no_other_host_unless_it_is_asked_for() {
    let Some(host) = Namespace::new() else { return };
    mca_info_in(&host)
        .run("select")
        .exits(1)
        .complains("loopback");
    let choice = select(&host, "--mca transport_tcp_if_include lo");
    assert_eq!(choice["nic"]["address"], "127.0.0.1");
    mca_info_in(&host).run("").exits(0).prints("this host only");
}

#[test]
fn lists_pick_the_interface() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    for setting in [
        "transport_tcp_if_include eth1",
        "btl_tcp_if_include 10.21.0.0/16",
        "transport_tcp_if_exclude eth0",
        "transport_nic_include *1",
        "transport_nic_exclude eth0",
    ] {
        let choice = select(&host, &format!("--mca {setting}"));
        assert_eq!(nic_of(&choice), "eth1", "{setting}");
        assert_eq!(reason(&choice, "tcp", "eth0"), "excluded");
    }
    let unmatched = mca_info_in(&host).run("select --mca transport_nic_include eth");
    unmatched
        .exits(1)
        .complains("eth0")
        .complains("transport_nic_include");
}

#[test]
fn the_family_picks_the_address() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    let choice = select(&host, "--mca transport_addr_family ipv6 --local-rank 1");
    assert_eq!(choice["nic"]["address"], "fd00:20::1");
    let none = "select --mca transport_addr_family ipv6 --mca transport_nic_include eth1";
    mca_info_in(&host).run(none).exits(1);
}

#[test]
fn a_port_that_lost_its_cable_is_passed_over() {
    let Some((host, switch)) = two_port_host() else {
        return;
    };
    switch.run("ip link set port0 down");
    host.run(
        "for try in $(seq 50); do ip -br link show eth0 | grep -q ' UP ' || break; sleep 0.1; done",
    );
    let choice = select(&host, "");
    assert_eq!(nic_of(&choice), "eth1");
    assert_eq!(reason(&choice, "tcp", "eth0"), "down");
}

#[test]
fn the_launcher_gives_the_local_rank() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    let variables = [
        ("RANK", "5"),
        ("SIZE", "8"),
        ("LOCAL_RANK", "1"),
        ("LOCAL_SIZE", "4"),
    ];
    let variables = variables.map(|(name, value)| (format!("OMPI_COMM_WORLD_{name}"), value));
    let choice = mca_info_in(&host)
        .envs(variables)
        .run("select --json")
        .exits(0)
        .json();
    assert_eq!(nic_of(&choice), "eth1");
}

#[test]
fn on_plain_ethernet_only_devices_loads_the_fabric_libraries() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    let traced = |arguments| {
        mca_info_in(&host)
            .env("LD_DEBUG", "files")
            .run(arguments)
            .exits(0)
    };
    let (selecting, listing) = (traced("select"), traced("devices --json"));
    let report = listing.json();
    for (transport, library) in [("ucx", "libucp.so"), ("ofi", "libfabric.so")] {
        assert!(
            !selecting.stderr.contains(library),
            "select loaded {library}"
        );
        let mut transports = report["transports"].as_array().unwrap().iter();
        let found = transports
            .find(|entry| entry["transport"] == transport)
            .unwrap();
        if found["library"].is_null() {
            mca_testkit::missing(library);
            continue;
        }
        assert!(listing.stderr.contains(library));
        let offers = found["offers"].as_array().unwrap();
        assert!(
            offers.iter().any(|offer| offer["nic"] == "eth1"),
            "{found:#}"
        );
        assert!(offers.iter().all(|offer| offer["predicted"] == false));
    }
}

#[test]
fn a_snapshot_replays_to_the_live_choice_and_holds_no_secret() {
    let Some((host, _switch)) = two_port_host() else {
        return;
    };
    let secrets = [
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("MCA_bootstrap_dir_path", "/hunter2"),
    ];
    let snapshot = mca_info_in(&host)
        .envs(secrets)
        .run("snapshot")
        .exits(0)
        .stdout;
    assert!(!snapshot.contains("hunter2"));
    for identity in ["/proc/sys/kernel/random/boot_id", "/etc/machine-id"] {
        let identity = std::fs::read_to_string(identity).unwrap_or_default();
        assert!(identity.trim().is_empty() || !snapshot.contains(identity.trim()));
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("host.json");
    std::fs::write(&file, snapshot).unwrap();
    for arguments in [
        "",
        "--local-rank 1",
        "--mca transport_addr_family ipv6",
        "--mca transport ucx",
    ] {
        let command = format!("select --json {arguments}");
        let (live, replayed) = (
            mca_info_in(&host).run(&command),
            mca_info().run_on(&file, &command),
        );
        assert_eq!(live.code, replayed.code);
        for key in ["transport", "nic", "lanes", "degraded"] {
            assert_eq!(
                live.json()[key],
                replayed.json()[key],
                "{key} with {arguments:?}"
            );
        }
    }
}
