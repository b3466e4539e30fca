//! Runs the target that `FUZZ_TARGET` names under libFuzzer. See `scripts/fuzz`.
//!
//! With `FUZZ_SEEDS=FOLDER`, it only writes each target's seeds to `FOLDER/TARGET`.

#![no_main]
// libFuzzer finds its entry points by their names.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, io, process};

use mca_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.into_iter().find(|target| target.name == name);
    found.unwrap_or_else(|| {
        let names = TARGETS.map(|target| target.name).join(", ");
        eprintln!("set FUZZ_TARGET to one of {names}");
        process::exit(2)
    })
});

fn write_seeds(root: &Path) -> io::Result<()> {
    for target in TARGETS {
        let folder = root.join(target.name);
        fs::create_dir_all(&folder)?;
        for (index, seed) in (target.seeds)().iter().enumerate() {
            fs::write(folder.join(index.to_string()), seed)?;
        }
    }
    Ok(())
}

fn start() {
    if let Some(root) = env::var_os("FUZZ_SEEDS") {
        write_seeds(Path::new(&root)).expect("the seeds can be written");
        process::exit(0);
    }
    LazyLock::force(&TARGET);
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
