//! Runs one program on mca, on Open MPI and on bare floors, and reports the ratios.
//!
//! `scripts/compare` installs and builds what this needs, and then starts it.

mod contenders;
mod heats;
mod lanes;
mod plot;
mod process;
mod puts;
mod report;
mod run;
mod samples;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use contenders::Contender;
use heats::Group;
use run::Runner;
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
    /// Only these patterns, such as ping-pong,window
    #[arg(long, value_delimiter = ',')]
    pattern: Vec<String>,
    /// Only these sizes, in bytes
    #[arg(long, value_delimiter = ',')]
    size: Vec<u64>,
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

fn main() -> std::io::Result<ExitCode> {
    let mut options = Options::parse();
    if options.groups.is_empty() {
        options.groups = Group::value_variants().to_vec();
    }
    let heats = options.groups.iter().flat_map(|&group| heats::of(group));
    let mut all = Vec::from_iter(heats.map(Samples::new));
    let (mut failures, start) = (Vec::new(), Instant::now());
    for round in 0..options.rounds {
        let seconds = start.elapsed().as_secs();
        eprintln!(
            "round {} of {}, after {seconds} s",
            round + 1,
            options.rounds
        );
        for samples in &mut all {
            run_round(&options, samples, round, &mut failures);
        }
    }
    let text = report::markdown(&options, &all, &failures);
    print!("{text}");
    let [report, plot] = ["report.md", "plot.svg"].map(|name| options.folder.join(name));
    std::fs::write(&report, text)?;
    std::fs::write(&plot, plot::svg(&all))?;
    let seconds = start.elapsed().as_secs();
    eprintln!(
        "wrote {} and {} after {seconds} s",
        report.display(),
        plot.display()
    );
    let has_failed = all.iter().any(|it| failures.contains(&it.heat.ours));
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn run_round(options: &Options, samples: &mut Samples, round: u32, failures: &mut Vec<Contender>) {
    let (ranks, mut figures) = (samples.heat.ranks, samples.heat.figures());
    figures.retain(|it| {
        // Memory does not vary, and its jobs are large.
        (round == 0 || it.pattern != "memory")
            && (options.pattern.is_empty() || options.pattern.iter().any(|name| name == it.pattern))
            && (options.size.is_empty() || options.size.contains(&it.size))
    });
    let contenders = samples
        .heat
        .contenders()
        .filter(|it| !failures.contains(it));
    let mut runners = Vec::from_iter(contenders.map(|it| Runner::new(it, ranks, options)));
    // So that no one always runs after the same other.
    if round % 2 == 1 {
        runners.reverse();
    }
    for figure in figures {
        runners.retain_mut(|runner| {
            let (measured, who) = (runner.measure(figure), runner.contender);
            match &measured {
                Ok(value) => samples.add(who.name, figure, *value),
                Err(why) => {
                    eprintln!("{} failed at {figure:?}, and is left out: {why}", who.name);
                    failures.push(who);
                }
            }
            measured.is_ok()
        });
    }
}
