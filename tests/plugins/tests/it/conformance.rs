//! The conformance suite, on transports that are loaded from files.

use mca_conformance::Suite;
use mca_core::Origin;

use crate::support::{FROZEN_HEADER, Folder, HEADER, builder, origin};

const C_EXAMPLE: &str = "crates/mca-abi/examples/unix.c";

fn suite(folder: &Folder, name: &str) -> Suite {
    let context = folder.builder().build().unwrap();
    assert_eq!(
        origin(&context, name),
        Some(Origin::File(folder.file(name)))
    );
    let path = folder.path().display().to_string();
    Suite::new(name, move || {
        builder(&path).set("transport_nic_include", "lo")
    })
}

#[test]
fn tcp_passes_as_a_file() {
    suite(&Folder::with_rust("tcp"), "tcp").run().unwrap();
}

#[test]
fn shm_passes_as_a_file_with_its_remote_memory() {
    suite(&Folder::with_rust("shm"), "shm").run().unwrap();
}

#[test]
fn the_rust_example_passes() {
    suite(&Folder::with_rust("mailbox"), "mailbox")
        .run()
        .unwrap();
}

#[test]
fn the_c_example_passes() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.compile("unix", C_EXAMPLE, HEADER, &[]);
    suite(&folder, "unix").run().unwrap();
}

#[test]
fn a_plugin_built_against_the_first_header_still_works() {
    let Some(folder) = Folder::for_c() else {
        return;
    };
    folder.compile("unix", C_EXAMPLE, FROZEN_HEADER, &[]);
    let suite = suite(&folder, "unix");
    for case in Suite::cases()
        .filter(|case| !case.starts_with("failure::"))
        .step_by(4)
    {
        suite.run_case(case).unwrap();
    }
}
