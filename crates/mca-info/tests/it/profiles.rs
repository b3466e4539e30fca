//! The parameter files in config/.

use std::path::PathBuf;

use mca_core::machine::{Fabric, Nic, PortState};

use crate::params::changed;
use crate::support::{Ran, Run, cluster_host, mca_info, nic_of, save};

fn config(name: &str) -> PathBuf {
    mca_testkit::root().join("config").join(name)
}

/// Selects under a profile, on a host with Ethernet and `port`.
fn select(profile: &str, port: Nic, state: PortState) -> Ran {
    let mut host = cluster_host(0);
    host.machine.nics.retain(|nic| nic.rdma.is_none());
    host.machine.nics.push(port);
    host.machine.nics.last_mut().unwrap().state = state;
    let folder = tempfile::tempdir().unwrap();
    let machine = save(folder.path(), "host.json", &host);
    let profile = config(&format!("profiles/{profile}.toml"));
    mca_info()
        .arg("--tune")
        .arg(profile)
        .run_on(&machine, "select --json --mca mca_strict true")
}

#[test]
fn each_fabric_profile_takes_its_fabric_and_never_falls_to_tcp() {
    let mut slingshot = Nic::interface("hsn0");
    slingshot.fabric = Fabric::Slingshot;
    for (profile, port, transport) in [
        (
            "infiniband",
            Nic::rdma("mlx5_0", 1, Fabric::InfiniBand),
            "ucx",
        ),
        ("efa", Nic::rdma("rdmap16s27", 1, Fabric::Efa), "ofi"),
        ("slingshot", slingshot, "ofi"),
    ] {
        let choice = select(profile, port.clone(), PortState::Up).exits(0).json();
        assert_eq!(
            (choice["transport"].as_str(), nic_of(&choice)),
            (Some(transport), &*port.name)
        );
        select(profile, port.clone(), PortState::Down)
            .exits(1)
            .complains(&port.name);
    }
}

#[test]
fn the_ethernet_profile_takes_tcp_and_no_bridge() {
    let mut bridge = Nic::interface("docker0");
    bridge.addresses.push("172.17.0.1/16".parse().unwrap());
    let ran = select("ethernet", bridge, PortState::Up)
        .exits(0)
        .prints("`docker*`");
    let choice = ran.json();
    assert_eq!(
        (choice["transport"].as_str(), nic_of(&choice)),
        (Some("tcp"), "eno1")
    );
}

#[test]
fn the_two_examples_say_the_same() {
    let [toml, conf] = ["example.toml", "example.conf"]
        .map(|name| changed(mca_info().arg("--tune").arg(config(name))));
    assert_eq!((toml.len(), &toml), (7, &conf));
}

#[test]
fn the_settings_that_profiles_suggest_are_valid() {
    let folder = tempfile::tempdir().unwrap();
    for profile in std::fs::read_dir(config("profiles"))
        .unwrap()
        .map(Result::unwrap)
    {
        let text = std::fs::read_to_string(profile.path())
            .unwrap()
            .replace("\n#transport", "\ntransport");
        let file = folder.path().join(profile.file_name());
        std::fs::write(&file, &text).unwrap();
        let set = changed(mca_info().arg("--tune").arg(file));
        assert_eq!(
            set.len(),
            text.matches("\ntransport").count(),
            "{profile:?}"
        );
    }
}
