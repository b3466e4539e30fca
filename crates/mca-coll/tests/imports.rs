//! No modules of this crate import each other in a circle.

#[test]
fn modules_import_in_one_direction() {
    mca_testkit::assert_no_import_circle(env!("CARGO_MANIFEST_DIR"), ["group", "run"]);
}
