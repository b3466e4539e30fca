//! `default-features = false, features = ["tcp"]`.

use std::process::Command;
use std::sync::LazyLock;

use mca_runtime::{Context, Sources};
use serde_json::Value;

use crate::support::{Outside, isolated, root, says, succeeds};

static LIGHT: LazyLock<Outside> = LazyLock::new(|| Outside::example("light"));

#[test]
fn it_has_at_most_60_crates_and_no_system_library() {
    let crates = LIGHT.crates("normal,build");
    assert!(crates.len() <= 60, "{} crates: {crates:#?}", crates.len());
    assert!(
        crates
            .iter()
            .any(|name| name.starts_with("mca-transport-tcp "))
    );
    for native in ["hwloc", "pkg-config ", "cc ", "bindgen "] {
        assert!(
            !crates.iter().any(|name| name.starts_with(native)),
            "{crates:#?}"
        );
    }
}

#[test]
fn linked_statically_it_reads_the_host_and_moves_a_message() {
    LIGHT.cargo("rustc --offline -- -C target-feature=+crt-static");
    let program = LIGHT.built("light");
    let bytes = std::fs::read(&program).unwrap();
    assert!(
        !bytes[..4096].windows(8).any(|part| part == b"ld-linux"),
        "it names a dynamic linker"
    );

    let (stdout, _) =
        succeeds(isolated(Command::new(program)).env("MCA_transport_nic_include", "lo"));
    let context = Context::builder()
        .sources(Sources::none())
        .set("transport", "tcp")
        .build();
    let by_hwloc = context.unwrap().snapshot().unwrap().machine;
    says(
        &stdout,
        &[
            &format!("cores: {}\n", by_hwloc.cores.len()),
            &format!("NUMA nodes: {}\n", by_hwloc.numa_nodes.len()),
            &format!("GPUs: {}\n", by_hwloc.gpus.len()),
            "received: hello",
        ],
    );
}

#[test]
fn the_default_build_keeps_hwloc() {
    let tree = [
        "tree",
        "--offline",
        "--package",
        "mca-runtime",
        "--edges",
        "normal",
    ];
    let (stdout, _) = succeeds(Command::new(env!("CARGO")).current_dir(root()).args(tree));
    says(&stdout, &["hwlocality"]);
}

/// Such a requirement keeps mca out of any project that needs another release of that crate.
#[test]
fn no_outside_crate_is_held_to_one_release() {
    for manifest in ["Cargo.toml", "plugins/verbs/Cargo.toml"] {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "metadata",
            "--offline",
            "--no-deps",
            "--format-version",
            "1",
            "--manifest-path",
        ]);
        let metadata: Value =
            serde_json::from_str(&succeeds(cargo.arg(root().join(manifest))).0).unwrap();
        let packages = metadata["packages"].as_array().unwrap().iter();
        for dependency in packages.flat_map(|package| package["dependencies"].as_array().unwrap()) {
            let is_ours = !dependency["path"].is_null();
            assert!(
                is_ours || !dependency["req"].as_str().unwrap().starts_with('='),
                "{dependency}"
            );
        }
    }
}
