//! How cost and memory grow. `cargo bench -p mca-system -- NAME...` runs some; no name runs all.
//!
//! Each prints a ratio of two figures from the same run, or a figure beside its stated bound.

mod failover;
mod history;
mod idle;
mod matching;
mod volume;

use std::process::ExitCode;

use mca_system::{Launcher, on_loopback};

const BENCHMARKS: &[(&str, fn())] = &[
    ("stalled-receiver", volume::stalled_receiver),
    ("huge-message", volume::huge_message),
    ("oversubscribed", volume::oversubscribed),
    ("matching", matching::matching),
    ("idle-peers", idle::idle_peers),
    ("sleeping", idle::sleeping),
    ("history", history::history),
    ("overtaking", volume::overtaking),
    ("failover", failover::failover),
    ("throttled", failover::throttled),
    ("soak", failover::soak),
];

fn main() -> ExitCode {
    let arguments = std::env::args().skip(1);
    let wanted: Vec<String> = arguments.filter(|word| word != "--bench").collect();
    let names = BENCHMARKS.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("no benchmark `{unknown}`; there are {}", names.join(", "));
        return ExitCode::from(2);
    }
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("{name}");
            run();
        }
    }
    ExitCode::SUCCESS
}

fn launcher() -> Launcher {
    Launcher::new(env!("CARGO_BIN_EXE_mca-test-rank"))
}

fn local(transport: &str) -> Launcher {
    launcher().with(&on_loopback(transport))
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
