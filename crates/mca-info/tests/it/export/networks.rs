//! What a library is given must reach the job's other hosts.

use mca_core::machine::{Fabric, Nic, Route};
use serde_json::Value;

use super::{add_gid, ethernet, given, host_with, rank, roce};

const GIGABIT: u64 = 1_000_000_000;

fn fast(name: &str, address: &str) -> Nic {
    let mut nic = ethernet(name, address);
    nic.bandwidth = Some(25 * GIGABIT);
    nic
}

fn routed(mut nic: Nic, destination: &str) -> Nic {
    nic.routes
        .push(Route::new(destination.parse().unwrap(), true));
    nic
}

fn lan() -> Nic {
    let mut nic = routed(ethernet("lan0", "10.20.0.2/24"), "0.0.0.0/0");
    nic.bandwidth = Some(GIGABIT);
    nic
}

#[test]
fn ranks_are_dealt_only_over_ports_that_reach_each_other() {
    // The names are in the opposite order to the subnets, which alone are the same on every host.
    let apart = [fast("eth0", "10.22.0.1/24"), fast("eth1", "10.21.0.1/24")];
    let together = [fast("eth0", "10.21.0.2/24"), apart[1].clone()];
    let joined = apart.clone().map(|nic| routed(nic, "10.0.0.0/8"));
    for (nics, hosts, single, list) in [
        (&apart, 2, ["eth1"; 2], ["eth1"; 2]),
        (&apart, 3, ["eth1"; 2], ["eth1,eth0"; 2]),
        (&apart, 1, ["eth0", "eth1"], ["eth0", "eth1"]),
        (&together, 3, ["eth0", "eth1"], ["eth0", "eth1"]),
        (&joined, 3, ["eth0", "eth1"], ["eth0", "eth1"]),
    ] {
        for local_rank in 0..2 {
            let (set, _) = given(
                &host_with(nics.clone()),
                &rank(local_rank as u32, 2, hosts),
                "",
            );
            for variable in ["GLOO_SOCKET_IFNAME", "FI_TCP_IFACE"] {
                assert_eq!(set[variable], single[local_rank], "{hosts} hosts");
            }
            for variable in ["UCX_NET_DEVICES", "OMPI_MCA_btl_tcp_if_include"] {
                assert_eq!(set[variable], list[local_rank], "{hosts} hosts");
            }
        }
    }
}

#[test]
fn a_rank_is_not_held_to_a_rail_that_its_peers_cannot_reach() {
    let rails = [roce(0, "10.50.0.1/16"), roce(1, "10.51.0.1/16")];
    let ucx = |nics: [Nic; 2]| {
        given(&host_with(nics), &rank(1, 2, 2), "--for ucx").0["UCX_NET_DEVICES"].clone()
    };
    assert_eq!(ucx(rails.clone()), "rd0:1,rd1:1");
    assert_eq!(ucx(rails.map(|nic| routed(nic, "10.48.0.0/12"))), "rd1:1");
}

#[test]
fn nor_to_an_infiniband_plane() {
    for (second, ucx, ofi) in [
        ("fec0:0:0:2::1/64", "rd0:1,rd1:1", Value::Null),
        ("fec0:0:0:1::2/64", "rd1:1", "rd1".into()),
    ] {
        let mut ports = ["rd0", "rd1"].map(|name| Nic::rdma(name, 1, Fabric::InfiniBand));
        add_gid(&mut ports[0], 0, "fec0:0:0:1::1/64");
        add_gid(&mut ports[1], 0, second);
        let (set, _) = given(&host_with(ports), &rank(1, 2, 2), "--for ucx,ofi");
        assert_eq!(set["UCX_NET_DEVICES"], ucx);
        assert_eq!(set["FI_VERBS_DEVICE_NAME"], ofi);
    }
}

#[test]
fn one_interface_is_on_a_network_that_every_host_shares() {
    let cables = |prefix, count| {
        let cable = |n| fast(&format!("fab{n}"), &format!("10.4{n}.0.1/{prefix}"));
        host_with((0..count).map(cable).chain([lan()]))
    };
    for (prefix, count, variables, expected) in [
        (30, 2, rank(0, 1, 3), "lan0"),
        (30, 2, String::new(), "lan0"),
        (31, 1, rank(0, 2, 3), "lan0"),
        (30, 1, rank(0, 2, 2), "fab0"),
        (24, 2, rank(0, 1, 3) + " MASTER_ADDR=10.20.0.1", "lan0"),
        (24, 2, rank(0, 1, 3) + " MASTER_ADDR=head", "lan0"),
        (24, 2, rank(0, 1, 3) + " MASTER_ADDR=10.41.0.9", "fab1"),
        (24, 1, rank(0, 1, 3) + " MASTER_ADDR=10.20.0.1", "fab0"),
    ] {
        let (set, _) = given(&cables(prefix, count), &variables, "--for gloo");
        assert_eq!(set["GLOO_SOCKET_IFNAME"], expected, "/{prefix} {variables}");
    }
    let (set, _) = given(&cables(30, 2), &rank(0, 1, 3), "");
    assert_eq!(set["NCCL_SOCKET_IFNAME"], "=lan0");
    let (set, _) = given(
        &cables(30, 2),
        &rank(0, 1, 3),
        "--mca transport_nic_include fab1",
    );
    assert_eq!(set["GLOO_SOCKET_IFNAME"], "fab1");
}

#[test]
fn a_subnet_stays_a_subnet_or_its_loss_is_reported() {
    let mut nic = ethernet("eth0", "10.20.0.1/24");
    nic.addresses.push("10.60.0.1/24".parse().unwrap());
    let host = host_with([nic]);
    for (subnet, is_lost) in [("10.20.0.0/24", false), ("10.60.0.0/24", true)] {
        let (set, warnings) = given(
            &host,
            "",
            &format!("--mca transport_tcp_if_include {subnet}"),
        );
        assert_eq!(set["OMPI_MCA_btl_tcp_if_include"], subnet);
        assert_eq!(warnings.contains("Gloo takes no subnet"), is_lost);
    }
}

#[test]
fn the_users_own_subnet_is_handed_on_unless_it_means_other_interfaces() {
    let host = host_with([fast("eth0", "10.20.0.1/24"), fast("eth1", "10.21.0.1/24")]);
    for (term, variables, expected) in [
        ("10.20.0.0/16", rank(0, 2, 1), "10.20.0.0/16"),
        ("10.0.0.0/8", String::new(), "10.0.0.0/8"),
        ("10.0.0.0/8", rank(1, 2, 1), "eth1"),
        ("10.21.0.1", String::new(), "eth1"),
    ] {
        let (set, _) = given(
            &host,
            &variables,
            &format!("--mca btl_tcp_if_include {term}"),
        );
        assert_eq!(set["OMPI_MCA_btl_tcp_if_include"], expected, "{term}");
    }
}

#[test]
fn a_label_means_its_own_address() {
    let mut nic = ethernet("eth0", "10.1.0.1/24");
    nic.addresses.push("10.7.0.1/24".parse().unwrap());
    nic.labels
        .insert("10.7.0.1".parse().unwrap(), "eth0:1".into());
    let host = host_with([nic]);
    for (list, address) in [("include", "10.7.0.1"), ("exclude", "10.1.0.1")] {
        let (set, _) = given(
            &host,
            "",
            &format!("--for dask --mca transport_nic_{list} eth0:1"),
        );
        assert_eq!(set["host"], address);
    }
    let (set, warnings) = given(&host, "", "--mca transport_nic_include eth0:1");
    assert_eq!(set["OMPI_MCA_btl_tcp_if_include"], "10.7.0.0/24");
    assert!(warnings.contains("Gloo takes no subnet"), "{warnings}");
}

#[test]
fn ucx_is_let_onto_a_bridge_and_ipv6_only_where_it_must_be() {
    let mut bridge = ethernet("br0", "fd00::1/64");
    bridge.is_bridge = true;
    for (nic, expected) in [
        (bridge, ["y", "inet6"].map(Value::from)),
        (ethernet("eth0", "10.20.0.1/24"), [Value::Null, Value::Null]),
    ] {
        let (set, _) = given(&host_with([nic]), "", "--for ucx");
        assert_eq!(
            ["UCX_TCP_BRIDGE_ENABLE", "UCX_TCP_AF_PRIO"].map(|name| set[name].clone()),
            expected
        );
    }
}

#[test]
fn a_routable_address_on_loopback_is_not_handed_on_as_loopback() {
    let mut lo = ethernet("lo", "127.0.0.1/8");
    lo.fabric = Fabric::Loopback;
    lo.addresses.push("10.9.0.1/32".parse().unwrap());
    let host = host_with([lo, routed(fast("up0", "fe80::1/64"), "0.0.0.0/0")]);
    let include = "--mca transport_nic_include 10.9.0.0/16";
    let (set, warnings) = given(&host, "", include);
    assert_eq!(set, serde_json::json!({}));
    assert!(
        warnings.contains("Gloo is given no interface"),
        "{warnings}"
    );
    assert_eq!(
        given(&host, "", &format!("--for dask {include}")).0["host"],
        "10.9.0.1"
    );
}
