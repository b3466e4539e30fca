//! Open MPI sites' settings lead where they lead Open MPI.

use std::path::Path;
use std::process::Command;

use mca_core::machine::{Fabric, Nic};

use crate::support::{Run, cluster_host, example_machine, mca_info, nic_of, save};

/// The binary under `settings` such as `pml=ob1 btl=self,tcp`.
fn under(settings: &str) -> Command {
    let mut command = mca_info();
    command
        .env("MCA_compat", "ompi")
        .env("OPAL_SYSCONFDIR", "/nonexistent");
    for (name, value) in settings
        .split(' ')
        .filter_map(|setting| setting.split_once('='))
    {
        command.env(format!("OMPI_MCA_{name}"), value);
    }
    command
}

/// The transport and the NIC, which are chosen with no warning.
#[track_caller]
fn chosen(machine: &Path, settings: &str) -> String {
    let ran = under(settings).run_on(machine, "select --json --cpus 0 --mca strict 1");
    let choice = ran.exits(0).json();
    format!(
        "{} {}",
        choice["transport"].as_str().unwrap(),
        nic_of(&choice)
    )
}

#[test]
fn infiniband_sites_reach_their_ports() {
    for (settings, expected) in [
        ("btl=self", "ucx mlx5_0:1"),
        ("accelerator=null", "ucx mlx5_0:1"),
        ("btl=self,sm,openib", "ucx mlx5_0:1"),
        ("btl=self,vader,openib,tcp pml=^ucx", "ofi mlx5_0:1"),
        ("pml=ucx btl=self,smcuda", "ucx mlx5_0:1"),
        ("pml=^ucx btl_openib_if_include=mlx5_3:1", "ofi mlx5_3:1"),
        ("btl_openib_if_exclude=mlx5_0", "ucx mlx5_1:1"),
        ("pml=ucx btl_openib_if_include=mlx5_3:1", "ucx mlx5_0:1"),
        ("pml=ucx btl_tcp_if_include=nosuch0", "ucx mlx5_0:1"),
        ("pml=ucx mtl_ofi_provider_include=nosuch", "ucx mlx5_0:1"),
        ("btl_openib_ipaddr_include=10.52.0.0/16", "ucx mlx5_2:1"),
        (
            "btl_openib_if_exclude=mlx5_0 btl_openib_ipaddr_include=10.50.0.0/15",
            "ucx mlx5_1:1",
        ),
    ] {
        assert_eq!(chosen(&example_machine(), settings), expected, "{settings}");
    }
    let idle = under("btl=^openib btl_openib_if_include=mlx5_3").run("--changed");
    idle.exits(0)
        .prints("inactive parameter \"btl_openib_if_include\"");
    let stale = under("btl_openib_if_include=mthca0").run_on(&example_machine(), "select");
    stale
        .exits(0)
        .complains("btl_openib_if_include=mthca0 from environment");
}

#[test]
fn each_list_narrows_only_its_own_pml() {
    let folder = tempfile::tempdir().unwrap();
    for (fabric, settings, expected) in [
        (Some(Fabric::OmniPath), "pml=cm mtl=psm2", "ofi mlx5_0:1"),
        (Some(Fabric::Efa), "btl=^ofi", "ofi mlx5_0:1"),
        (None, "mtl=psm2", "tcp eno1"),
        (
            None,
            "btl=self,vader,openib,tcp btl_openib_if_include=mlx5_0",
            "tcp eno1",
        ),
    ] {
        let mut host = cluster_host(0);
        host.machine
            .nics
            .retain(|nic| nic.rdma.is_none() || fabric.is_some());
        for port in host
            .machine
            .nics
            .iter_mut()
            .filter(|nic| nic.rdma.is_some())
        {
            port.fabric = fabric.unwrap();
        }
        let machine = save(folder.path(), "host.json", &host);
        assert_eq!(chosen(&machine, settings), expected, "{settings}");
    }
}

#[test]
fn tcps_address_family_leaves_rdma_alone() {
    let mut host = cluster_host(0);
    let mut rail = Nic::rdma("rail", 1, Fabric::Roce);
    rail.addresses.push("fd00::1/64".parse().unwrap());
    host.machine.nics.splice(..2, [rail]);
    let folder = tempfile::tempdir().unwrap();
    let machine = save(folder.path(), "host.json", &host);
    for settings in [
        "pml=ucx btl_tcp_disable_family=6",
        "btl_tcp_disable_family=6",
    ] {
        assert_eq!(chosen(&machine, settings), "ucx rail:1", "{settings}");
    }
    let ours = mca_info().run_on(&machine, "select --json --mca transport_addr_family ipv4");
    assert_eq!(nic_of(&ours.exits(0).json()), "eno1");
}

#[test]
fn only_open_mpis_name_for_the_exclude_list_takes_prefixes() {
    for (prefix, expected) in [("btl", "eno1"), ("transport", "ib0")] {
        let lists = format!("--mca transport tcp --mca {prefix}_tcp_if_exclude lo,ib");
        let ran = mca_info().run_on(&example_machine(), &format!("select --json {lists}"));
        assert_eq!(nic_of(&ran.json()), expected);
    }
}

#[test]
fn a_slip_in_a_list_of_interfaces_is_answered_with_interfaces() {
    let ran = under("btl_tcp_if_include=ib0,nosuch0").run_on(&example_machine(), "select");
    ran.exits(0)
        .complains("choose from eno1 (10.20.0.1), ib0 (");
}

#[test]
fn a_part_that_our_own_list_brings_back_keeps_its_parameters() {
    let mut command = under("pml=ucx btl_tcp_if_include=ib2");
    let ran = command.run_on(&example_machine(), "select --json --mca transport tcp");
    assert_eq!(nic_of(&ran.exits(0).json()), "ib2");
}
