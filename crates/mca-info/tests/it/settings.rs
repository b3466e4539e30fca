//! No setting is passed over in silence, on a snapshot as on a live host.

use crate::support::{Ran, Run, example_machine, mca_info, nic_of};

/// `settings` is `name=value` pairs, separated by spaces.
fn with(command: &str, settings: &str) -> Ran {
    let pairs = settings
        .split_whitespace()
        .flat_map(|pair| pair.split_once('='));
    let flags: String = pairs
        .map(|(name, value)| format!(" --mca {name} {value}"))
        .collect();
    mca_info()
        .args(command.split_whitespace())
        .arg(example_machine())
        .run(&flags)
}

fn select(settings: &str) -> Ran {
    with("select --json --machine", settings)
}

#[test]
fn the_lowest_verbosity_silences_everything() {
    let mut command = mca_info();
    command.env("MCA_component_path", "/nonexistent");
    let ran = command.run("--mca transport_base_verbose -1 --mca transprot tcp --changed");
    assert_eq!(ran.exits(0).stderr, "");
}

#[test]
fn a_component_that_is_not_there_warns_and_a_list_of_only_such_fails() {
    for framework in ["transport=ucx", "bootstrap=dir", "accelerator=cuda"] {
        let ran = select(&format!("{framework},nosuch"))
            .exits(0)
            .complains("`nosuch`");
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
        select(&format!("{framework},nosuch mca_strict=1")).exits(1);
        select(&format!("{framework}x"))
            .exits(2)
            .complains("did you mean");
    }
}

#[test]
fn only_a_plugin_that_exists_is_inactive_without_a_warning() {
    for name in ["transport_foo_bar", "transport_tpc_if_include"] {
        select(&format!("{name}=1")).exits(0).complains(name);
        select(&format!("{name}=1 mca_strict=1")).exits(2);
    }
    let ran = select("transport_verbs_gid_index=1 mca_strict=1").exits(0);
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_snapshot_obeys_settings_that_it_was_not_taken_under() {
    let choice = select("transport_ucx_net_devices=mlx5_3:1").exits(0).json();
    assert_eq!(nic_of(&choice), "mlx5_3:1");
    assert_eq!(choice["predicted"], false);

    // The snapshot has UCX on the RDMA ports alone.
    select("transport_ucx_enable_tcp=true")
        .exits(1)
        .complains("ask for ucx");

    let all_off = "transport=ucx transport_ucx_enable_tcp=0 transport_ucx_enable_infiniband=0 \
                   transport_ucx_enable_nvlink=0";
    select(all_off).exits(1);
    with("check", all_off).exits(1);
}

#[test]
fn a_switch_that_the_transport_list_rules_out_is_an_error() {
    let settings = "transport=tcp transport_ucx_enable_infiniband=true";
    select(settings).exits(2).complains("transport=tcp");
    with("env --for dask --json --machine", settings).exits(2);
}

#[test]
fn a_slip_that_costs_ucx_the_choice_is_reported() {
    select("transport_ucx_tls=rcc").exits(2).complains("`rcc`");
    let ran = select("transport_ucx_tls=rcc,tcp")
        .exits(0)
        .complains("`rcc`");
    assert_eq!(ran.json()["transport"], "ofi");
}

#[test]
fn a_provider_list_that_matches_nothing_fails_on_an_lstopo_file_too() {
    let file = mca_testkit::machines::file("flat-pci-no-cores");
    let select = |provider| {
        let arguments = format!("select --mca transport_ofi_provider_include {provider}");
        mca_info().run_on(&file, &arguments)
    };
    select("efa").exits(0);
    select("eaf").exits(1).complains("matches nothing");
}

#[test]
fn a_topology_file_that_cannot_be_read_counts_under_strict() {
    for (strict, code) in [("false", 0), ("true", 1)] {
        let mut command = mca_info();
        command.env("NCCL_TOPO_FILE", "/nonexistent");
        let ran = command.run(&format!(
            "snapshot --mca transport tcp --mca strict {strict}"
        ));
        ran.exits(code).complains("NCCL_TOPO_FILE is ignored");
    }
}
