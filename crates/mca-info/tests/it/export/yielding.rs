//! The user's variables and the libraries' own files come first, and the rest is made to fit them.

use mca_topo::Snapshot;
use serde_json::{Value, json};

use super::{given, host_with, roce};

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
    for harmless in ["UCX_TLS=sm,self", "UCX_TLS=newfangled", "UCX_TLS=rc"] {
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
        ("HOME", ".nccl.conf", "NCCL_IB_HCA=net9", "NCCL_IB_HCA"),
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
                "",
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
