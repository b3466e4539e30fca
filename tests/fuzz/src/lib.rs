//! Feeds malformed input to mca's parsers, which must give an error and never panic, hang or allocate without bound.
//!
//! `scripts/fuzz` runs the [`TARGETS`] under libFuzzer, and leaves what fails in `found/TARGET`. This crate's test
//! replays those files and the seeds. No target opens a link, loads a library or uses the network.

mod allocator;
mod cards;
mod frames;
mod handshakes;
mod input;
mod params;
mod pmi;
mod private;
mod selection;
mod snapshot;
mod torchrun;
mod xml;

// What the included modules expect at the root of their crate.
use mca_runtime::Error;
use private::{client, store, wire};

/// One parser under test.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    /// Its name for `scripts/fuzz`, and that of its folder in `found`.
    pub name: &'static str,
    /// Tries an input, and says whether it was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Makes inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    const fn new(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Self {
        Self { name, run, seeds }
    }
}

/// Every target.
pub const TARGETS: [Target; 8] = [
    Target::new("frames", frames::run, frames::seeds),
    Target::new("handshakes", handshakes::run, handshakes::seeds),
    Target::new("cards", cards::run, cards::seeds),
    Target::new("pmi", pmi::run, pmi::seeds),
    Target::new("store", torchrun::run, torchrun::seeds),
    Target::new("xml", xml::run, xml::seeds),
    Target::new("snapshot", snapshot::run, snapshot::seeds),
    Target::new("params", params::run, params::seeds),
];
