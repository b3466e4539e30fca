//! The cases. Each is one function that every rank runs, and that panics on a wrong result.

mod defaults;
mod failures;
mod flow;
mod matching;
mod one_sided;
mod own_memory;
mod peers;
mod requests;
mod shared;
mod signals;
mod sizes;

use crate::rank::Rank;

pub(crate) type Settings = &'static [(&'static str, &'static str)];

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) ranks: u32,
    pub(crate) body: fn(&mut Rank),
    pub(crate) settings: Settings,
    /// The ranks start with no peers.
    pub(crate) strangers: bool,
    /// The peer timeout is short.
    pub(crate) loses_a_peer: bool,
}

impl Case {
    const fn new(name: &'static str, ranks: u32, body: fn(&mut Rank)) -> Self {
        Self {
            name,
            ranks,
            body,
            settings: &[],
            strangers: false,
            loses_a_peer: false,
        }
    }

    const fn with(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    const fn among_strangers(mut self) -> Self {
        self.strangers = true;
        self
    }

    const fn losing_a_peer(mut self) -> Self {
        self.loses_a_peer = true;
        self
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Case> {
    [
        sizes::CASES,
        matching::CASES,
        flow::CASES,
        peers::CASES,
        failures::CASES,
        one_sided::CASES,
        signals::CASES,
        requests::CASES,
        own_memory::CASES,
        defaults::CASES,
        shared::CASES,
    ]
    .into_iter()
    .flatten()
}
