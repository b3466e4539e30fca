//! Each code block is tested somewhere, or says why it cannot be.

use crate::page::{self, Block, path, read};

fn unindented(text: &str) -> String {
    String::from_iter(text.lines().flat_map(|line| [line.trim_start(), "\n"]))
}

/// What is wrong with a block of that page.
fn fault(page: &str, block: &Block) -> Option<String> {
    let marker = block.marker.as_deref();
    let is_sound = match (&*block.language, marker) {
        (_, Some("needs a cluster" | "needs RDMA hardware" | "needs a GPU")) => true,
        (_, Some(marker)) => match (marker.strip_prefix("from "), marker.strip_prefix("run by ")) {
            (Some(file), _) => unindented(&read(file)).contains(&unindented(&block.text)),
            (_, script) => script.is_some_and(|script| path(script).is_file()),
        },
        ("rust", None) => read("tests/book/src/lib.rs").contains(&format!("../{page}\"")),
        // Python's own tests run its programs, and `commands` the shell's.
        (language, None) => ["python", "sh", "console", "text", "toml"].contains(&language),
    };
    let start = block.text.lines().next().unwrap_or_default();
    (!is_sound).then(|| format!("{page}: {} {marker:?}: {start}", block.language))
}

#[test]
fn every_block_is_run_or_quotes_a_tested_file_or_says_what_it_needs() {
    let pages = page::all();
    let faults = (pages.iter())
        .flat_map(|page| (page.blocks.iter()).filter_map(|block| fault(&page.name, block)));
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "{faults:#?}");
}
