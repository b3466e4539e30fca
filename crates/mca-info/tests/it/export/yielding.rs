//! The user's variables and the libraries' own files come first, and the rest is made to fit them.

use mca_core::machine::{Fabric, Nic};
use mca_topo::Snapshot;
use serde_json::{Value, json};

use super::{ethernet, given, host_with, roce};
use crate::support::{Run, example_machine, mca_info};

fn host() -> Snapshot {
    host_with([roce(0, "10.50.0.1/16"), roce(1, "10.51.0.1/16")])
}

#[test]
fn the_users_transports_and_providers_decide_which_device_is_named() {
    for more in ["", "--mca transport ^ofi"] {
        let (set, warnings) = given(&host(), "UCX_TLS=tcp,sm", &format!("--for ucx {more}"));
        assert_eq!((set, &*warnings), (json!({"UCX_NET_DEVICES": "rail0"}), ""));
    }
    let ucx =
        |variables, arguments| given(&host(), variables, arguments).0["UCX_NET_DEVICES"].clone();
    assert_eq!(
        ucx("UCX_TLS=tcp", "--local-rank 1 --mca transport ofi"),
        "rd1:1,rail1"
    );
    for harmless in ["UCX_TLS=newfangled", "UCX_TLS=rc"] {
        assert_eq!(ucx(harmless, "--local-rank 1"), "rd1:1");
    }

    let (set, warnings) = given(&host(), "FI_PROVIDER=psm3", "--for ofi --local-rank 1");
    assert_eq!((&set["PSM3_NIC"], &*warnings), (&json!("rd1"), ""));
    assert_eq!(set["FI_VERBS_DEVICE_NAME"], Value::Null);
    assert_eq!(
        given(&host(), "FI_PROVIDER=^verbs", "").0["PSM3_NIC"],
        "@(rd0|rd1)"
    );
    assert_eq!(
        given(&host(), "FI_PROVIDER=tcp", "").0["FI_TCP_IFACE"],
        "rail0"
    );
}

#[test]
fn what_follows_from_our_device_is_not_put_on_the_users() {
    let mine = "UCX_NET_DEVICES=rd9:1 FI_VERBS_IFACE=net9 NCCL_SOCKET_IFNAME=net9";
    let (set, _) = given(&host(), mine, "--local-rank 0");
    for name in [
        "UCX_IB_GID_INDEX",
        "FI_VERBS_DEVICE_NAME",
        "FI_VERBS_GID_IDX",
        "NCCL_SOCKET_FAMILY",
    ] {
        assert_eq!(set[name], Value::Null, "{name}");
    }
    let (set, _) = given(&host(), "NCCL_IB_HCA=rd1", "--mca transport tcp");
    assert_eq!(set["NCCL_IB_DISABLE"], Value::Null);
}

#[test]
fn a_librarys_own_file_is_kept_however_it_was_saved() {
    const OPEN_MPI: &str = "OMPI_MCA_btl_tcp_if_include";
    for (variable, file, line, ours) in [
        (
            "HOME",
            "ucx.conf",
            "[site]\nUCX_NET_DEVICES = net9 ; ours",
            "UCX_NET_DEVICES",
        ),
        (
            "UCX_CONFIG_DIR",
            "ucx.conf",
            "UCX_NET_DEVICES=net9",
            "UCX_NET_DEVICES",
        ),
        (
            "HOME",
            "ucx.conf",
            "UCX_NET_DEVICES: net9",
            "UCX_NET_DEVICES",
        ),
        ("HOME", ".nccl.conf", "NCCL_IB_HCA=net9", "NCCL_IB_HCA"),
        (
            "HOME",
            ".openmpi/mca-params.conf",
            "/* fast */ btl_tcp_if_include = net9",
            OPEN_MPI,
        ),
        (
            "HOME",
            ".openmpi/mca-params.conf",
            "btl_tcp_if_include = \"net9\"",
            OPEN_MPI,
        ),
        (
            "OPAL_SYSCONFDIR",
            "openmpi-mca-params.conf",
            "--mca btl_tcp_if_exclude net9",
            OPEN_MPI,
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        let with = |text: String| {
            std::fs::write(&file, text).unwrap();
            given(
                &host(),
                &format!("{variable}={}", folder.path().display()),
                "--mca strict 1",
            )
        };
        for text in [line.to_owned(), format!("\u{feff}{line}\r\n\r\n")] {
            let (set, warnings) = with(text);
            assert_eq!(set[ours], Value::Null, "{line}");
            assert!(
                warnings.contains(&format!("=\"net9\" is set in {}", file.display())),
                "{warnings}"
            );
        }
        let (set, _) = with(format!("# {}", line.replace('\n', "\n;")));
        assert!(set[ours].is_string(), "{line}");
    }
}

#[test]
fn a_file_is_found_and_read_as_its_library_does() {
    const OPEN_MPI: &str = "OMPI_MCA_btl_tcp_if_include";
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("ucx/lib/libucs.so.0", ""),
        ("ucx/etc/ucx.conf", "UCX_NET_DEVICES=net9"),
        ("sets/tuned", "--mca btl_tcp_if_include net9"),
        ("block.conf", "/*\nbtl_tcp_if_include = net9\n*/"),
        ("nccl.conf", "NCCL_IB_HCA=net9\nNCCL_IB_HCA=net8"),
    ] {
        let file = folder.path().join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    let tuned =
        "OMPI_MCA_mca_base_envar_file_prefix=tuned OMPI_MCA_mca_base_param_file_path=~/sets";
    for (variables, ours, is_kept) in [
        ("LD_LIBRARY_PATH=~/ucx/lib", "UCX_NET_DEVICES", true),
        (tuned, OPEN_MPI, true),
        ("OMPI_MCA_mca_param_files=~/block.conf", OPEN_MPI, false),
        ("NCCL_CONF_FILE=~/nccl.conf", "NCCL_IB_HCA", true),
    ] {
        let variables = variables.replace('~', folder.path().to_str().unwrap());
        let (set, warnings) = given(&host(), &variables, "");
        assert_eq!(set[ours].is_null(), is_kept, "{variables}");
        assert_eq!(
            warnings.contains("\"net9\" is set in"),
            is_kept,
            "{warnings}"
        );
    }
}

#[test]
fn a_filter_that_leaves_nothing_leaves_the_library_alone() {
    let bare = Nic::rdma("rd0", 1, Fabric::Roce);
    let host = host_with([bare, ethernet("eth0", "10.20.0.1/24")]);
    for (variable, arguments, ours) in [
        ("UCX_TLS=rc,sm", "--for ucx", "UCX_"),
        ("UCX_TLS=rc,sm", "--for ucx --mca transport tcp", "UCX_"),
        ("FI_PROVIDER=verbs", "--for ofi", "FI_"),
        ("OMPI_MCA_mtl_ofi_provider_include=verbs", "", "FI_"),
        ("NCCL_SOCKET_FAMILY=AF_INET6", "--for nccl", "NCCL_"),
        ("OMPI_MCA_btl_tcp_disable_family=4", "--for ompi", "OMPI_"),
    ] {
        let (set, warnings) = given(&host, variable, arguments);
        assert!(!set.to_string().contains(ours), "{variable}: {set}");
        assert!(
            warnings.contains(variable.split('=').next().unwrap()),
            "{warnings}"
        );
    }
}

#[test]
fn the_users_address_family_decides_which_interface_is_named() {
    let mut rail = ethernet("rail", "fd00::1/64");
    rail.bandwidth = Some(400_000_000_000);
    let mut front = ethernet("front", "10.20.0.1/24");
    front.bandwidth = Some(10_000_000_000);
    let variables = "NCCL_SOCKET_FAMILY=AF_INET OMPI_MCA_btl_tcp_disable_family=6";
    let (set, _) = given(&host_with([rail, front]), variables, "");
    assert_eq!(set["NCCL_SOCKET_IFNAME"], "=front");
    assert_eq!(set["OMPI_MCA_btl_tcp_if_include"], "front");
    assert_eq!(set["GLOO_SOCKET_IFNAME"], "rail");
}

#[test]
fn what_the_command_tells_mpirun_is_the_users_own() {
    let folder = tempfile::tempdir().unwrap();
    let tuned = folder.path().join("tuned");
    std::fs::write(&tuned, "btl_tcp_if_exclude = lo").unwrap();
    let tune = format!("--tune {}", tuned.display());
    for (flags, expected) in [
        ("", "ib0 mlx5_0:1"),
        ("--mca btl_tcp_if_exclude 'lo,docker0'", "mlx5_0:1"),
        (&tune, "mlx5_0:1"),
        ("-x UCX_TLS=tcp", "ib0 ib0"),
        ("-x UCX_NET_DEVICES=$UCX_NET_DEVICES", "ib0 mlx5_0:1"),
    ] {
        let script =
            format!(": mpirun {flags} app; echo $OMPI_MCA_btl_tcp_if_include $UCX_NET_DEVICES");
        let mut exec = mca_info();
        exec.args("exec --cpus 0 --mca strict 1 --machine".split(' '))
            .arg(example_machine());
        let ran = exec.args(["--", "sh", "-c", &script]).run("").exits(0);
        assert_eq!(ran.stdout.trim(), expected, "{flags}");
    }
}
