//! Snapshots, and selection on what loads.

use crate::selection::{EXAMPLE, EXAMPLE_JSON, load_and_choose, made_up};

/// Longer seeds slow the search down.
const LONGEST_SEED: usize = 32 << 10;

pub(crate) fn run(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.starts_with('<') && load_and_choose(text))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let taken = made_up().map(|context| context.snapshot());
    let written = taken.chain([EXAMPLE.snapshot()]).map(|snapshot| {
        let json = snapshot.expect("it is replayed").to_json();
        String::from_iter(json.lines().map(str::trim_start))
    });
    let frozen = [
        EXAMPLE_JSON,
        include_str!("../../../crates/mca-topo/tests/it/snapshot-v1.json"),
        include_str!("../../../crates/mca-topo/tests/it/snapshot-v1-ports.json"),
    ];
    let short = written.filter(|json| json.len() <= LONGEST_SEED);
    Vec::from_iter(
        short
            .chain(frozen.map(String::from))
            .map(String::into_bytes),
    )
}
