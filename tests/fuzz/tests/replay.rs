//! Runs each target on its seeds, and on the inputs that once made it fail.

use std::fs;
use std::path::Path;

use mca_fuzz::TARGETS;

#[test]
fn every_seed_is_accepted() {
    let mut refused = Vec::new();
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seeds", target.name);
        for (index, seed) in seeds.iter().enumerate() {
            println!("seed {index} of {}", target.name);
            if !(target.run)(seed) {
                refused.push((target.name, index));
            }
        }
    }
    assert!(refused.is_empty(), "these seeds were refused: {refused:?}");
}

#[test]
fn what_was_found_stays_mended() {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("found");
    for target in TARGETS {
        (target.run)(&[]);
        for file in fs::read_dir(found.join(target.name)).into_iter().flatten() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            (target.run)(&fs::read(path).unwrap());
        }
    }
}
