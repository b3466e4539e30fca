//! A process is held to one port only where that is known to suit it.

use mca_core::machine::{Fabric, Nic};
use mca_topo::Snapshot;
use serde_json::Value;

use super::{add_gid, addressed, ethernet, given, host_with, rank, roce, run_on};
use crate::support::{Run, cluster_host, example_machine, mca_info};

const ALL: &str = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1";

#[test]
fn beside_gpus_a_port_is_pinned_only_if_it_is_the_gpus_own() {
    let mut host = Snapshot::read(example_machine()).unwrap();
    let ucx = |host: &Snapshot, variables: &str, arguments| {
        given(host, variables, arguments).0["UCX_NET_DEVICES"].clone()
    };
    for (variables, arguments, expected) in [
        (String::new(), "", ALL),
        (String::new(), "--gpu ba:00.0", "mlx5_3:1"),
        (rank(2, 4, 1), "", "mlx5_2:1"),
        (
            rank(2, 4, 1) + " CUDA_VISIBLE_DEVICES=0,1,2,3",
            "",
            "mlx5_2:1",
        ),
        (rank(2, 4, 1) + " CUDA_VISIBLE_DEVICES=1", "", ALL),
        // One task on a node is a launcher, or has all of the node's GPUs.
        (rank(0, 1, 2), "", ALL),
    ] {
        assert_eq!(ucx(&host, &variables, arguments), expected, "{variables}");
    }
    // Rank 1 is bound to the second package, and GPU 1 is in the first.
    host.process.cpus = (16..32).collect();
    assert_eq!(ucx(&host, &rank(1, 4, 1), ""), ALL);
}

#[test]
fn a_launchers_workers_do_not_all_inherit_one_port() {
    let (whole, _) = given(&cluster_host(1), "", "");
    assert_eq!(whole["UCX_NET_DEVICES"], "mlx5_0:1,mlx5_1:1");
    assert_eq!(whole["FI_VERBS_DEVICE_NAME"], Value::Null);
    assert_eq!(whole["FI_PROVIDER"], Value::Null);
    let (own, _) = given(&cluster_host(1), &rank(1, 2, 2), "--for mpich");
    assert_eq!(own["UCX_NET_DEVICES"], "mlx5_1:1");
    assert_eq!(own["FI_VERBS_DEVICE_NAME"], "mlx5_1");
}

#[test]
fn nor_one_of_two_equal_interfaces() {
    let host = host_with([
        ethernet("eth0", "10.1.0.1/24"),
        ethernet("eth1", "10.2.0.1/24"),
    ]);
    for (variables, expected) in [(String::new(), "eth0,eth1"), (rank(1, 2, 1), "eth1")] {
        let (set, _) = given(&host, &variables, "--for ompi");
        assert_eq!(set["UCX_NET_DEVICES"], expected);
        assert_eq!(set["OMPI_MCA_btl_tcp_if_include"], expected);
    }
}

#[test]
fn on_efa_a_rank_gets_all_its_lanes_and_nccl_the_nodes() {
    let mut host = Snapshot::read(example_machine()).unwrap();
    let efa = |number: usize| {
        let mut nic = Nic::rdma(&format!("efa_{number}"), 1, Fabric::Efa);
        nic.location = host.machine.gpus[number / 2].location.clone();
        nic
    };
    host.machine.nics = (0..8).map(efa).collect();
    host.offers.clear();
    let devices = |arguments| given(&host, "", arguments).0["FI_EFA_IFACE"].clone();
    assert_eq!(devices("--for ofi --gpu 9a:00.0"), "efa_4,efa_5");
    let all: Vec<_> = (0..8).map(|number| format!("efa_{number}")).collect();
    assert_eq!(devices("--gpu 9a:00.0"), all.join(","));
}

#[test]
fn nccl_is_told_which_roce_address_and_never_which_slot() {
    let mut ports = [roce(0, "10.40.0.1/24"), roce(1, "10.40.1.1/24")];
    let (set, _) = given(&host_with(ports.clone()), "", "--local-rank 0");
    assert_eq!(set["UCX_IB_GID_INDEX"], Value::Null);
    assert_eq!(set["FI_VERBS_GID_IDX"], "3");
    let of_nccl = |set: &Value| {
        ["GID_INDEX", "ADDR_RANGE", "ADDR_FAMILY"].map(|name| {
            set[format!("NCCL_IB_{name}")]
                .as_str()
                .unwrap_or("-")
                .to_owned()
        })
    };
    assert_eq!(of_nccl(&set), ["-", "-", "-"]);
    add_gid(&mut ports[0], 1, "192.168.0.1/24");
    let (set, _) = given(&host_with(ports.clone()), "UCX_GID_INDEX=1", "");
    assert_eq!(set["UCX_IB_GID_INDEX"], Value::Null);
    let (set, _) = given(&host_with(ports), "", "");
    assert_eq!(set["UCX_IB_GID_INDEX"], "3");
    assert_eq!(of_nccl(&set), ["-", "10.40.0.0/23", "-"]);
    let (set, _) = given(&host_with([roce(0, "fd00::1/64")]), "", "");
    assert_eq!(of_nccl(&set), ["-", "-", "AF_INET6"]);
}

#[test]
fn a_partition_is_its_port_with_a_key() {
    let partition = |name| {
        let mut nic = ethernet(name, "10.61.0.1/16");
        nic.fabric = Fabric::InfiniBand;
        nic
    };
    let mut renamed = partition("tenant");
    (renamed.pkey, renamed.parent) = (Some(0x8001), Some("ib0".to_owned()));
    for child in [partition("ib0.8001"), renamed] {
        let name = child.name.clone();
        let port = addressed(
            Nic::rdma("rd0", 1, Fabric::InfiniBand),
            "ib0",
            "10.60.0.1/16",
        );
        let host = host_with([port, child]);
        for term in ["10.61.0.0/16", &name] {
            for more in ["", "--mca transport_ucx_tls rc"] {
                let (set, _) = given(
                    &host,
                    "",
                    &format!("--mca transport_nic_include {term} {more}"),
                );
                for (variable, value) in [
                    ("UCX_NET_DEVICES", "rd0:1"),
                    ("UCX_IB_PKEY", "0x1"),
                    ("NCCL_IB_HCA", "=rd0:1"),
                    ("NCCL_IB_PKEY_VALUE", "0x1"),
                    ("FI_VERBS_DEVICE_NAME", "rd0"),
                    ("FI_VERBS_IFACE", &name),
                ] {
                    assert_eq!(set[variable], value, "{variable} for {term}");
                }
            }
        }
        // Unasked, no rank is dealt into the partition.
        let (set, _) = given(&host, "", "--local-rank 1 --mca transport ofi");
        assert_eq!(set["FI_VERBS_IFACE"], "ib0");
        assert_eq!(set["UCX_IB_PKEY"], Value::Null);
        let choice = run_on(&host, "select --json --local-rank 1 --mca transport ofi").json();
        assert_eq!(choice["nic"]["name"], "rd0:1");
    }
}

#[test]
fn a_cxi_device_is_named_by_its_card_and_a_guess_is_admitted() {
    let mut xml = String::from(r#"<topology version="2.0"><object type="Machine" cpuset="0xf">"#);
    for (bus, interface, device) in [(1, "hsn0", "cxi1"), (2, "hsn1", "cxi0")] {
        xml += &format!(
            r#"<object type="PCIDev" pci_busid="0000:0{bus}:00.0" pci_type="0200 [17db:0501] [0000:0000] 00">
               <object type="OSDev" name="{interface}" osdev_type="2"/>
               <object type="OSDev" name="{device}" osdev_type="2"/></object>"#
        );
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("host.xml");
    std::fs::write(&file, xml + "</object></topology>").unwrap();
    mca_info()
        .run_on(&file, "env")
        .prints("GLOO_SOCKET_IFNAME=hsn0\n");
    let ran = mca_info().run_on(&file, "env --mca transport_nic_include hsn0");
    assert_eq!(ran.prints("FI_CXI_DEVICE_NAME=cxi1\n").stderr, "");

    let mut nameless = Nic::interface("hsn3");
    nameless.fabric = Fabric::Slingshot;
    run_on(&host_with([nameless]), "env")
        .prints("=cxi3\n")
        .complains("names no cxi devices");
}
