//! Runs mca-perf beside Open MPI, UCX and bare floors, and reports the ratios.
//!
//! `scripts/compare` installs and builds what this needs, and then starts it.

mod contenders;
mod lanes;
mod plot;
mod report;
mod run;
mod samples;
mod targets;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use contenders::Contender;
use samples::Samples;

/// Measures us and our peers in turns, two ranks each bound to a core.
#[derive(Debug, Parser)]
#[command(name = "scripts/compare", bin_name = "scripts/compare")]
struct Options {
    /// What to compare [default: all]
    groups: Vec<Group>,
    /// How often to run each; the report gives medians
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Leave out the sweep from 1 byte to 16 MiB
    #[arg(long)]
    no_sweep: bool,
    /// A parameter for our side alone, to try a setting; the report names it
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"])]
    mca: Vec<String>,
    /// Holds the programs, and gets report.md and plot.svg.
    #[arg(long, hide = true)]
    folder: PathBuf,
    #[arg(long, hide = true, num_args = 2)]
    cpus: Vec<String>,
    /// The hardware and the peers' versions.
    #[arg(long, hide = true, default_value = "")]
    about: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Group {
    /// Shared memory, and start-up time
    Shm,
    /// TCP over loopback
    Tcp,
    /// Us and Open MPI, both over UCX
    Ucx,
    /// Us and Open MPI, both over libfabric
    Ofi,
    /// One-sided puts over shared memory, beside ucx_perftest
    Put,
    /// Allreduce, broadcast and all-to-all over shared memory, from 4 bytes to 64 MiB
    Coll,
    /// Two shaped links between two namespaces, against one
    Lanes,
}

fn main() -> std::io::Result<ExitCode> {
    let mut options = Options::parse();
    if options.groups.is_empty() {
        options.groups = Group::value_variants().to_vec();
    }
    let wanted = |it: &&Contender| it.groups.iter().any(|group| options.groups.contains(group));
    let mut running: Vec<&Contender> = contenders::ALL.iter().filter(wanted).collect();
    let (mut samples, mut failures, start) = (Samples::default(), Vec::new(), Instant::now());
    for round in 1..=options.rounds {
        eprintln!(
            "round {round} of {}, after {} s",
            options.rounds,
            start.elapsed().as_secs()
        );
        running.retain(|contender| match run::once(contender, &options) {
            Ok(figures) => {
                samples.add(contender.name, figures);
                true
            }
            Err(why) => {
                eprintln!(
                    "{} failed, and is left out from here on: {why}",
                    contender.name
                );
                failures.push(*contender);
                false
            }
        });
        // So that no one always runs after the same other.
        running.reverse();
    }
    let verdicts = targets::judge(&samples, &options.groups);
    let text = report::markdown(&options, &samples, &verdicts, &failures);
    print!("{text}");
    let [report, plot] = ["report.md", "plot.svg"].map(|name| options.folder.join(name));
    std::fs::write(&report, text)?;
    std::fs::write(&plot, plot::svg(&samples, &verdicts))?;
    eprintln!(
        "wrote {} and {} after {} s",
        report.display(),
        plot.display(),
        start.elapsed().as_secs()
    );
    Ok(ExitCode::from(u8::from(
        failures.iter().any(|it| it.is_ours()),
    )))
}
