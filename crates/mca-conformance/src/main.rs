//! Runs the conformance suite on a linked or loaded transport.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use mca_conformance::Suite;
use mca_runtime::{Context, Sources};

/// Checks that a transport carries messages and one-sided operations as the framework promises.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The component to test, such as tcp
    #[arg(required_unless_present = "list")]
    transport: Option<String>,
    /// Run only the cases whose names contain one of these
    filters: Vec<String>,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Set a parameter
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,
    /// Use less data and longer deadlines, for an emulated machine
    #[arg(long)]
    light: bool,
    /// How long one case may take before it counts as hung [default: 60, or 300 with --light]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    deadline: Option<u64>,
    /// Print the names of the cases
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or(ExitCode::FAILURE)
}

fn run(arguments: Arguments) -> io::Result<ExitCode> {
    let mut out = io::stdout();
    let among = |name: &str, filters: &[String]| filters.iter().any(|part| name.contains(part));
    let names: Vec<&str> = Suite::cases()
        .filter(|name| arguments.filters.is_empty() || among(name, &arguments.filters))
        .filter(|name| !among(name, &arguments.skip))
        .collect();
    if names.is_empty() {
        eprintln!("error: the filters leave no case; --list prints the names");
        return Ok(ExitCode::from(2));
    }
    let Some(transport) = arguments.transport.filter(|_| !arguments.list) else {
        writeln!(out, "{}", names.join("\n"))?;
        return Ok(ExitCode::SUCCESS);
    };

    let builder = move || {
        let settings = arguments.mca.chunks_exact(2);
        Context::builder().sources(settings.fold(Sources::standard(), |sources, pair| {
            sources.command_line(&pair[0], &pair[1])
        }))
    };
    // A wrong setting or a missing plugin is said once, not by every case.
    let context = match builder().set("transport", &transport).build() {
        Ok(context) => context,
        Err(error) => {
            eprintln!("error: {error}");
            return Ok(ExitCode::from(2));
        }
    };
    if let Err(error) = context.open() {
        eprintln!("error: {error}");
        return Ok(ExitCode::FAILURE);
    }

    let mut suite = Suite::new(&transport, builder);
    if arguments.light {
        suite = suite.light();
    }
    if let Some(seconds) = arguments.deadline {
        suite = suite.deadline(Duration::from_secs(seconds));
    }
    let (mut passed, mut failed) = (0, 0);
    for name in &names {
        let start = Instant::now();
        match suite.run_case(name) {
            Ok(()) => {
                passed += 1;
                writeln!(out, "ok      {name} ({:.2?})", start.elapsed())?;
            }
            Err(failure) => {
                failed += 1;
                writeln!(out, "FAILED  {failure}")?;
                if failure.is_hang() {
                    let left = names.len() - passed - failed;
                    writeln!(
                        out,
                        "{left} more are not run after a hang; --skip {name} passes over it"
                    )?;
                    break;
                }
            }
        }
    }
    let nics = suite.nics().join(", ");
    let on = if nics.is_empty() { "" } else { " on " };
    writeln!(
        out,
        "{transport}{on}{nics}: {passed} passed, {failed} failed"
    )?;
    Ok(ExitCode::from(u8::from(failed > 0)))
}
