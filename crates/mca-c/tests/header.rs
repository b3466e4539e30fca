//! The checked-in header is what the source gives.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let bindings = builder.with_src(root.join("src/lib.rs")).generate();
    let (mut made, file) = (Vec::new(), root.join("include/mca.h"));
    bindings.unwrap().write(&mut made);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&file, &made).unwrap();
    }
    let is_current = std::fs::read(file).unwrap() == made;
    assert!(is_current, "run this test with UPDATE_HEADER=1");
}
