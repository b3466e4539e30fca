//! Has the C compiler check that the header says what the Rust structs and codes do.

use std::fmt::{Debug, Write as _};
use std::io::Write as _;
use std::process::{Command, Stdio};

use super::*;

/// A struct's C name, its size, and the offset of each field.
pub(super) type Layout = (&'static str, usize, &'static [(&'static str, usize)]);

fn constants(prefix: &str, all: &[impl Debug]) -> Vec<(String, u64)> {
    let name = |value| format!("MCA_{prefix}_{value:?}").to_uppercase();
    all.iter().map(name).zip(0..).collect()
}

#[test]
fn the_header_matches() {
    let Some(cc) = mca_testkit::program("cc") else {
        return;
    };
    let mut facts = Vec::new();
    for (name, size, fields) in LAYOUTS {
        facts.push((format!("sizeof({name})"), *size as u64));
        facts.extend(
            fields
                .iter()
                .map(|(field, at)| (format!("offsetof({name}, {field})"), *at as u64)),
        );
    }
    facts.extend(constants("FABRIC", &FABRICS));
    for (name, code) in [constants("LAYER", &LAYERS), constants("REASON", &REASONS)].concat() {
        let split = |name: String, word: &str| name.replace(word, &format!("_{word}"));
        facts.push((
            ["FILE", "LINE", "DEVICE", "OPEN", "ADDRESS"]
                .into_iter()
                .fold(name, split),
            code,
        ));
    }
    facts.extend(
        LEVELS
            .iter()
            .map(|level| format!("MCA_LOG_{level}"))
            .zip(1..),
    );
    macro_rules! plain {
        ($($name:ident),+) => { $(facts.push((format!("MCA_{}", stringify!($name)), u64::from($name)));)+ };
    }
    plain!(
        MAGIC,
        VERSION,
        SLEEP_UNTIL_READABLE,
        ALIAS_PRIORITY,
        ALIAS_VERBOSE,
        ALIAS_OPEN_MPI
    );
    plain!(
        ACCESS_READ,
        ACCESS_WRITE,
        ACCESS_REGION,
        ATOMIC_ADD,
        ATOMIC_SWAP,
        ATOMIC_COMPARE_SWAP
    );
    plain!(ALIAS_COMPONENT);
    plain!(OUTCOME_FULL, OUTCOME_STARTED, OUTCOME_DONE);
    plain!(ACCESS_READ_WRITE, LINK_REPORTS_DEATH, LINK_READ_WRITE);
    plain!(LINK_PACES_GETS, ACCESS_LOCAL);

    let mut source = crate::HEADER.to_owned();
    for (expression, value) in facts {
        writeln!(
            source,
            "_Static_assert({expression} == {value}ull, \"{expression}\");"
        )
        .unwrap();
    }
    let mut compiler = Command::new(cc)
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler
        .stdin
        .take()
        .unwrap()
        .write_all(source.as_bytes())
        .unwrap();
    assert!(compiler.wait().unwrap().success());
}
