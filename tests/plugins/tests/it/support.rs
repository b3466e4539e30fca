//! Folders of plugins.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use mca_core::machine::{Fabric, Machine, Nic, PciDevice};
use mca_core::param::Sources;
use mca_core::{Origin, Provider, TransportFramework};
use mca_runtime::{Builder, Context};
use tempfile::TempDir;

pub(crate) const HEADER: &str = "crates/mca-abi/include";
/// Never edit this copy: it stands for plugins that have been shipped.
pub(crate) const FROZEN_HEADER: &str = "tests/plugins/c/v1";

pub(crate) struct Folder(TempDir);

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        set_mode(folder.path(), 0o755);
        Self(folder)
    }

    /// `None` if there is no C compiler.
    pub(crate) fn for_c() -> Option<Self> {
        mca_testkit::program("cc").map(|_| Self::new())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path().join(format!("libmca_transport_{name}.so"))
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.file(name), bytes).unwrap();
        set_mode(&self.file(name), 0o755);
    }

    /// A folder with one of the plugins in `examples/rust_plugins.rs`.
    pub(crate) fn with_rust(name: &str) -> Self {
        let built = std::env::current_exe()
            .unwrap()
            .with_file_name("../examples/librust_plugins.so");
        let bytes = fs::read(built).expect("the example is built by `cargo test` without `--test`");
        let folder = Self::new();
        folder.write(name, &bytes);
        folder
    }

    pub(crate) fn compile(&self, name: &str, source: &str, header: &str, flags: &[&str]) {
        let mut compiler = Command::new("cc");
        compiler.current_dir(mca_testkit::root()).args([
            "-shared",
            "-fPIC",
            "-std=c11",
            "-Wall",
            "-Wextra",
            "-pedantic",
        ]);
        assert!(
            compiler
                .args(["-I", header, source])
                .args(flags)
                .arg("-o")
                .arg(self.file(name))
                .status()
                .unwrap()
                .success()
        );
        set_mode(&self.file(name), 0o755);
    }

    /// Builds `c/spy.c` against the frozen header.
    pub(crate) fn spy(&self, name: &str, flags: &[&str]) {
        let named = [
            format!("-DNAME={name}"),
            format!("-DMARKER={:?}", self.path().join(name)),
        ];
        self.compile(
            name,
            "tests/plugins/c/spy.c",
            FROZEN_HEADER,
            &[&[&*named[0], &named[1]], flags].concat(),
        );
    }

    /// What has happened to a spy.
    pub(crate) fn traces(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path().join(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn builder(&self) -> Builder {
        builder(&self.path().display().to_string())
    }
}

pub(crate) fn builder(path: &str) -> Builder {
    Context::builder()
        .sources(Sources::none())
        .set("mca_component_path", path)
}

pub(crate) fn provider(context: &Context, name: &str) -> Option<Arc<dyn Provider>> {
    context
        .catalog()
        .listings()
        .find(|listing| listing.description.name == name)?
        .component::<TransportFramework>()
}

pub(crate) fn origin(context: &Context, name: &str) -> Option<Origin> {
    let listing = context
        .catalog()
        .listings()
        .find(|listing| listing.description.name == name);
    listing.map(|listing| listing.origin.clone())
}

/// Why the file at `path` is not loaded.
#[track_caller]
pub(crate) fn reason(context: &Context, path: &Path) -> String {
    let origin = Origin::File(path.to_owned());
    context
        .catalog()
        .unloaded()
        .find(|plugin| plugin.origin == origin)
        .expect("the file is listed")
        .reason
        .clone()
}

/// A made-up host with a port of each of several fabrics.
pub(crate) fn machine() -> Machine {
    let mut machine = Machine::default();
    machine.name = "ash".to_owned();
    machine.addresses_known = true;
    machine.cpus = "0-3".parse().unwrap();
    machine.nics = vec![Nic::interface("eth0")];
    machine.nics[0].addresses = vec!["10.20.0.1/24".parse().unwrap()];
    for (index, fabric) in [
        Fabric::InfiniBand,
        Fabric::Roce,
        Fabric::Efa,
        Fabric::Unknown,
        Fabric::other("Warp", true).unwrap(),
        Fabric::other("Weft", false).unwrap(),
    ]
    .into_iter()
    .enumerate()
    {
        let mut nic = Nic::rdma(&format!("rd{index}"), 1, fabric);
        nic.location.pci = Some(format!("0000:3b:00.{index}").parse().unwrap());
        nic.bandwidth = Some(100_000_000_000);
        machine.nics.push(nic);
    }
    let mut card = PciDevice::default();
    (card.vendor, card.device) = (0x1234, 0x5678);
    (card.location.pci, card.location.cpus) = ("0000:5e:00.0".parse().ok(), "2-3".parse().unwrap());
    machine.pci_devices.push(card);
    machine
}

/// True in a process that runs only this test. Elsewhere, starts one, which must pass and print no panic.
pub(crate) fn alone() -> bool {
    if std::env::var_os("MCATEST_ALONE").is_some() {
        return true;
    }
    let mut process = Command::new(std::env::current_exe().unwrap());
    let output = process
        .arg(std::thread::current().name().unwrap())
        .args(["--exact", "--nocapture"])
        .env("MCATEST_ALONE", "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        text.contains("1 passed") && !text.contains("panicked"),
        "{text}"
    );
    false
}
