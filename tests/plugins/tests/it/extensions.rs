//! Files in C that bring a framework's component, or a fabric, of which mca knows nothing.

#![allow(unsafe_code)]

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use mca_abi::Loadable;
use mca_core::{Component, Description, Framework, Selection};
use mca_runtime::{Builder, Nearness, Snapshot};

use crate::support::{Folder, HEADER, machine, reason, set_mode};

enum Scalers {}

#[repr(C)]
#[derive(Clone, Copy)]
struct Table {
    apply: Option<extern "C" fn(i32) -> i32>,
    undo: Option<extern "C" fn(i32) -> i32>,
}

struct Scaler(Description, Table);

impl Component for Scaler {
    fn describe(&self) -> Description {
        self.0.clone()
    }
}

impl Framework for Scalers {
    const NAME: &'static str = "scaler";
    const SELECTION: Selection = Selection::Single;
    type Component = Scaler;
}

// SAFETY: the table is `repr(C)`, and zero is `None`.
unsafe impl Loadable for Scalers {
    type Table = Table;
    const VERSION: u32 = 3;

    fn adopt(description: Description, table: Table) -> Result<Arc<Scaler>, String> {
        Ok(Arc::new(Scaler(description, table)))
    }
}

fn compile(folder: &Folder, name: &str, flags: &[&str]) {
    folder.compile(name, "tests/plugins/c/extensions.c", HEADER, flags);
}

fn with_scaler(folder: &Folder, flags: &[&str]) -> (Builder, PathBuf) {
    compile(folder, "twice", flags);
    let file = folder.path().join("libmca_scaler_twice.so");
    fs::rename(folder.file("twice"), &file).unwrap();
    (folder.builder().loader::<Scalers>(), file)
}

#[test]
fn a_component_of_any_framework_loads_with_its_parameters() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    let (builder, _) = with_scaler(&folder, &[]);
    let context = builder
        .clone()
        .set("scaler_other_ratio", 0.25)
        .build()
        .unwrap();
    let table = context
        .select::<Scalers>(|_| Ok(()))
        .unwrap()
        .one()
        .unwrap()
        .component
        .1;
    assert_eq!(table.apply.unwrap()(21), 42);
    assert!(table.undo.is_none());
    assert_eq!(context.params().get("scaler_twice_ratio"), Ok(0.25));
    assert_eq!(context.params().text("scaler_twice_key"), Some("<secret>"));
    let error = builder.set("scaler_twice_ratio", 2).build().unwrap_err();
    assert!(error.to_string().contains("from 0 to 1"), "{error}");
}

#[test]
fn it_is_checked_as_a_transport_is() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    let (builder, file) = with_scaler(&folder, &["-DVERSION=2"]);
    let refused = |builder: &Builder, cause: &str| {
        let reason = reason(&builder.clone().build().unwrap(), &file);
        assert!(reason.contains(cause), "{reason}");
    };
    refused(
        &builder,
        "version 2, and this program has 3; rebuild the plugin",
    );
    refused(&folder.builder(), "this program loads no scaler plugins");
    refused(
        &builder.clone().set("scaler", "^twice"),
        "not opened: excluded",
    );
    set_mode(&file, 0o775);
    refused(&builder, "other users can write");
    set_mode(&file, 0o755);
    if std::os::unix::fs::chown(&file, Some(54321), None).is_ok() {
        refused(&builder, "belongs to another user");
    }
}

#[test]
fn a_transport_finds_its_card_and_names_its_fabric() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    let (builder, _) = with_scaler(&folder, &[]);
    compile(&folder, "warp", &[]);
    // Through a snapshot's text, as `check` and `--machine` would have it.
    let stored = Snapshot::parse(&Snapshot::new(machine()).to_json()).unwrap();
    assert_eq!(stored.machine, machine());
    let builder = builder.snapshot(stored).cpus("3".parse().unwrap());
    let choice = builder
        .set("transport_require", "rdma")
        .build()
        .unwrap()
        .choose()
        .unwrap();
    assert_eq!(
        (choice.transport(), &*choice.nic().fabric.to_string()),
        ("warp", "Warp")
    );
    assert_eq!(choice.nearness(), Nearness::Cpus);
}
