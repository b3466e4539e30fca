//! An address for a runtime's own sockets.

use std::sync::Arc;

use mca_core::machine::{Machine, Nic};
use mca_core::select::{IpChoice, Peers, SelectError, Selector, choose_ip};
use mca_core::{Catalog, Origin, TransportFramework};

use crate::world::*;

fn choose(
    machine: &Machine,
    pairs: &str,
    cpus: &str,
    peers: Peers,
) -> Result<IpChoice, SelectError> {
    let mut catalog = Catalog::new();
    for mock in mocks("tcp verbs") {
        catalog
            .add::<TransportFramework>(Arc::new(mock), Origin::Linked)
            .unwrap();
    }
    let params = settings(pairs).resolve(&catalog.registry()).unwrap();
    choose_ip(
        &Selector::new(&catalog, &params)?.for_sockets(),
        machine,
        &on_cpus(cpus, 0),
        peers,
    )
}

fn address(nics: impl IntoIterator<Item = Nic>, pairs: &str) -> Result<String, SelectError> {
    Ok(choose(&machine("ash", nics), pairs, "", Peers::AnyHost)?
        .socket_addr(7)
        .to_string())
}

#[test]
fn the_nearest_ipoib_interface_wins_and_is_not_degraded() {
    let nics = [
        eth("eno1", "10.20.0.1/24").gigabits(1),
        ib("rd0")
            .with_interface("ib0", "10.50.0.1/16")
            .gigabits(200)
            .beside("0-15"),
        ib("rd1")
            .with_interface("ib1", "10.50.0.2/16")
            .gigabits(200)
            .beside("16-31"),
    ];
    let machine = machine("ash", nics);
    for (pairs, cpus, expected) in [
        ("", "3", "ib0"),
        ("", "20", "ib1"),
        ("transport=verbs require=rdma", "20", "ib1"),
        ("nic_exclude=rd1", "20", "ib0"),
        ("tcp_if_include=10.20.0.0/16", "20", "eno1"),
    ] {
        let ip = choose(&machine, pairs, cpus, Peers::OtherHosts).unwrap();
        assert_eq!(ip.nic().name, expected, "{pairs}");
        assert_eq!(ip.choice().warnings(), [""; 0]);
    }
}

#[test]
fn only_a_link_local_address_has_a_scope() {
    let nic = |addresses| [eth("fast0", addresses).with(|nic| nic.index = Some(5))];
    for pairs in [
        "nic_include=fe80::/10",
        "nic_include=fast0 addr_family=ipv6",
    ] {
        assert_eq!(
            address(nic("10.20.0.1/24 fe80::1/64"), pairs).unwrap(),
            "[fe80::1%5]:7"
        );
    }
    assert_eq!(
        address(nic("fe80::1/64 fd00::1/64"), "nic_include=fast0").unwrap(),
        "[fd00::1]:7"
    );
}

#[test]
fn loopback_is_only_for_a_host_with_nothing_else() {
    let eth0 = || eth("eth0", "10.20.0.1/24");
    assert_eq!(address([], "").unwrap(), "127.0.0.1:7");
    assert_eq!(address([], "addr_family=ipv6").unwrap(), "[::1]:7");
    assert_eq!(
        address([eth0().down(), eth("eth1", "fe80::1/64")], "").unwrap(),
        "127.0.0.1:7"
    );
    assert_says(
        address([eth0().down()], "nic_include=eth0").unwrap_err(),
        &["port is down"],
    );
    assert_says(
        address([eth0()], "addr_family=ipv6").unwrap_err(),
        &["IPv4 is ruled out"],
    );
    let in_a_wider_job = choose(&machine("ash", []), "", "", Peers::OtherHosts);
    assert_says(
        in_a_wider_job.unwrap_err(),
        &["no IP address can reach other hosts"],
    );
}

#[test]
fn a_machine_without_addresses_says_so() {
    let mut machine = machine("ash", [eth("eth0", "")]);
    machine.addresses_known = false;
    assert_says(
        choose(&machine, "", "", Peers::AnyHost).unwrap_err(),
        &["use a snapshot"],
    );
}
