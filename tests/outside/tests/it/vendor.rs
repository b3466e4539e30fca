//! A vendor's transport: tested in its own repository, and shipped before this release.

use std::process::Command;

use mca_conformance::Suite;
use mca_runtime::machine::{Fabric, Nic, PciDevice};
use mca_runtime::{Context, Sources};

use crate::support::{Outside, installed, root, run, says, succeeds};

/// The commit of the first release.
const FIRST_RELEASE: &str = "3e2f644";

const MANIFEST: &str = r#"
[package]
name = "vendor"
edition = "2024"

[workspace]

[dependencies]
mca-abi = { path = "../../crates/mca-abi" }
mca-core = { path = "../../crates/mca-core" }

[dev-dependencies]
mca-conformance = { path = "../../crates/mca-conformance", default-features = false }
mca-runtime = { path = "../../crates/mca-runtime", default-features = false }
"#;

#[test]
fn the_guides_test_runs_the_suite_from_another_repository() {
    let read = |file| std::fs::read_to_string(root().join(file)).unwrap();
    let guide = read("docs/plugins.md");
    let mut blocks = guide
        .split("```")
        .filter_map(|block| block.strip_prefix("rust,ignore"));
    let test = blocks.find(|block| block.contains("Suite::new")).unwrap();
    let vendor = Outside::new("vendor").with_our_versions();
    vendor.write("Cargo.toml", MANIFEST);
    vendor.write(
        "src/lib.rs",
        &(read("crates/mca-abi/examples/mailbox.rs") + test),
    );

    says(&vendor.cargo("test --offline --lib"), &["1 passed"]);
    let crates = vendor.crates("normal,build,dev").join("\n");
    assert!(
        !["cuda", "hwloc", "clap"]
            .iter()
            .any(|name| crates.contains(name)),
        "{crates}"
    );
}

#[test]
fn a_rust_plugin_of_the_first_release_runs_beside_a_new_fabric() {
    let release = Outside::new("first-release");
    let archive = release.path().join("source.tar");
    let mut git = Command::new("git");
    git.current_dir(root())
        .args(["archive", FIRST_RELEASE, "--output"]);
    if mca_testkit::program("git").is_none() || !run(git.arg(&archive)).0 {
        return mca_testkit::skip("the repository's history");
    }
    succeeds(
        Command::new("tar")
            .current_dir(release.path())
            .arg("-xf")
            .arg(archive),
    );
    release.cargo("build --locked --package mca-abi --example mca_transport_mailbox");
    let plugins = installed(&release.built("examples/libmca_transport_mailbox.so"));

    let here = Context::builder().sources(Sources::none()).build().unwrap();
    let mut machine = here.machine().clone();
    let mut port = Nic::interface("warp0");
    port.fabric = Fabric::other("Warp", true).unwrap();
    machine.nics.push(port);
    machine.pci_devices.push(PciDevice::default());
    let path = plugins.path().display().to_string();
    let builder = move || {
        let builder = Context::builder()
            .sources(Sources::none())
            .machine(machine.clone());
        builder
            .set("mca_component_path", &path)
            .set("transport_nic_include", "lo")
    };
    Suite::new("mailbox", builder).run().unwrap();
}
