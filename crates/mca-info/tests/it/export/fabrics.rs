//! A library loses a fabric only by the user's own setting, and an excluded port never returns in silence.

use mca_core::machine::{Fabric, Nic};
use mca_topo::Snapshot;
use serde_json::Value;

use super::{ethernet, given, host_with, rank, run_on};

fn host(fabric: Fabric, devices: &[&str]) -> Snapshot {
    let ports = devices.iter().map(|name| Nic::rdma(name, 1, fabric));
    host_with(ports.chain([ethernet("eth0", "10.20.0.1/24")]))
}

fn under_open_mpi(settings: &str) -> String {
    let settings = settings.replace('+', "OMPI_MCA_");
    format!("MCA_compat=ompi OPAL_SYSCONFDIR=/nonexistent {settings}")
}

#[test]
fn open_mpis_lists_bind_only_open_mpi() {
    for fabric in [Fabric::InfiniBand, Fabric::Efa] {
        let host = host(fabric, &["rd0", "rd1"]);
        let of_others = |variables: &str| given(&host, variables, "--for nccl,mpich");
        for settings in [
            "+mtl=^ofi +btl=^uct,openib,ofi +pml=^ucx",
            "+btl=self,vader,tcp",
            "+pml=^cm +btl=tcp,self",
            "+btl_openib_if_include=rd0",
            "+mtl_ofi_provider_include=psm2",
        ] {
            assert_eq!(
                of_others(&under_open_mpi(settings)),
                of_others(""),
                "{settings}"
            );
        }
    }
}

#[test]
fn our_own_names_and_the_tcp_interfaces_count_in_open_mpis_sources() {
    let mut host = host(Fabric::InfiniBand, &["rd0", "rd1"]);
    host.machine.nics.push(ethernet("eth1", "10.21.0.1/24"));
    let settings = "+transport_nic_exclude=rd0 +btl_tcp_if_include=eth1";
    for (pml, interface) in [("ob1", "eth1"), ("ucx", "eth0")] {
        let (set, _) = given(
            &host,
            &under_open_mpi(&format!("{settings} +pml={pml}")),
            "",
        );
        assert_eq!(set["NCCL_IB_HCA"], "=rd1:1");
        assert_eq!(set["GLOO_SOCKET_IFNAME"], interface);
    }
}

#[test]
fn a_port_that_we_cannot_use_is_left_to_the_library_unless_it_is_barred() {
    let switches = |host: &Snapshot, variables, arguments| {
        let (set, _) = given(host, variables, arguments);
        ["NCCL_IB_DISABLE", "NCCL_IB_HCA", "FI_PROVIDER"]
            .map(|name| set[name].as_str().unwrap_or("-").to_owned())
    };
    for fabric in [Fabric::Roce, Fabric::Iwarp, Fabric::OmniPath] {
        assert_eq!(switches(&host(fabric, &["rd0", "rd1"]), "", ""), ["-"; 3]);
    }
    let mut bare = host(Fabric::Roce, &["rd0", "rd1"]);
    let off = ["1", "-", "^verbs,psm3"];
    for (variables, arguments, expected) in [
        ("", "--mca transport tcp", off),
        ("", "--mca transport_nic_include eth0", off),
        ("", "--mca transport_nic_exclude rd0", ["-", "=rd1:1", "-"]),
        ("", "--mca transport ^shm", ["-"; 3]),
        ("NCCL_NET=IB", "--mca transport tcp", ["-", "-", off[2]]),
        ("NCCL_NET=Socket", "--mca transport tcp", off),
    ] {
        assert_eq!(
            switches(&bare, variables, arguments),
            expected,
            "{variables} {arguments}"
        );
    }
    run_on(&bare, "env --mca transport_nic_exclude rd0").complains("rd0 is excluded");
    let usable = host(Fabric::InfiniBand, &["rd0"]);
    let (_, warnings) = given(&usable, "FI_PROVIDER=^shm", "--mca transport tcp");
    assert!(
        warnings.contains("FI_PROVIDER=\"^verbs,psm3\""),
        "{warnings}"
    );
    bare.machine.nics[..2]
        .iter_mut()
        .for_each(|nic| nic.is_management = true);
    assert_eq!(switches(&bare, "", ""), off);
}

#[test]
fn libfabric_is_held_to_one_port_only_to_keep_it_off_an_excluded_one() {
    let mut host = host(Fabric::InfiniBand, &["new0", "new1", "new2", "old0"]);
    for (nic, gigabits) in host.machine.nics.iter_mut().zip([400, 400, 400, 40]) {
        nic.bandwidth = Some(gigabits * 1_000_000_000);
    }
    for (excluded, name, is_held) in [
        ("none", Value::Null, false),
        ("old0", "new".into(), false),
        ("new2", "new0".into(), true),
    ] {
        let (set, warnings) = given(
            &host,
            "",
            &format!("--for ofi --mca transport_nic_exclude {excluded}"),
        );
        assert_eq!(set["FI_VERBS_DEVICE_NAME"], name, "{excluded}");
        assert_eq!(set["FI_VERBS_IFACE"], Value::Null);
        assert_eq!(warnings.contains("keep it off"), is_held, "{warnings}");
    }
}

#[test]
fn libfabric_is_kept_off_a_management_port() {
    for (fabric, variable, value) in [
        (Fabric::InfiniBand, "FI_VERBS_DEVICE_NAME", "rd_1"),
        (Fabric::OmniPath, "FI_OPX_HFI_SELECT", "1"),
    ] {
        let mut host = host(fabric, &["rd_0", "rd_1", "rd_2"]);
        host.machine.nics[0].is_management = true;
        let (set, warnings) = given(&host, "", "--for ofi");
        assert_eq!(set[variable], value);
        assert!(warnings.contains("keep it off rd_0"), "{warnings}");
    }
}

#[test]
fn an_excluded_device_cannot_return_by_prefix_in_silence() {
    let mut host = host(Fabric::InfiniBand, &["mlx5_1", "mlx5_10"]);
    let unlisted = run_on(&host, "env --for ofi --local-rank 0 --mca strict 1");
    unlisted.exits(0).complains("may use mlx5_10 too");
    for list in ["exclude mlx5_10", "include mlx5_1,eth0"] {
        let env = |more| run_on(&host, &format!("env --mca transport_nic_{list} {more}"));
        for (more, code) in [
            ("", 0),
            ("--mca strict 1", 1),
            ("--for ofi", 2),
            ("--for ompi", 2),
        ] {
            env(more).exits(code).complains("mlx5_10 is excluded");
        }
        env("").prints("FI_VERBS_DEVICE_NAME=mlx5_1\n");
        assert_eq!(env("--for ucx").exits(0).stderr, "");
    }
    host.machine.nics[1].state = mca_core::machine::PortState::Down;
    let down = run_on(&host, "env --for ofi --mca transport_nic_exclude mlx5_10");
    down.exits(0).prints("FI_VERBS_DEVICE_NAME");
}

#[test]
fn ucx_gets_efas_ports_and_for_older_releases_an_interface() {
    let (set, warnings) = given(&host(Fabric::Efa, &["efa_0", "efa_1"]), "", "");
    assert_eq!(set["UCX_NET_DEVICES"], "efa_0:1,efa_1:1,eth0");
    assert_eq!(warnings, "");
}

#[test]
fn psm2_is_given_its_unit_whichever_library_drives_it() {
    let variables = under_open_mpi(&format!("+pml=cm +mtl=psm2 {}", rank(1, 2, 2)));
    let (set, _) = given(
        &host(Fabric::OmniPath, &["hfi1_0", "hfi1_1"]),
        &variables,
        "",
    );
    assert_eq!([&set["HFI_UNIT"], &set["FI_OPX_HFI_SELECT"]], ["1", "1"]);
}

#[test]
fn a_card_with_no_device_name_is_not_handed_on() {
    let mut card = Nic::rdma("0000:01:00.0", 1, Fabric::InfiniBand);
    card.location.pci = "0000:01:00.0".parse().ok();
    let ran = run_on(&host_with([card]), "env").exits(1);
    assert_eq!(ran.complains("use a snapshot").stdout, "");
}
