//! Measures and verifies messaging over the chosen transport.

mod cli;
mod collective;
mod console;
mod exercise;
mod failure;
mod launch;
mod links;
mod measure;
mod memcpy;
mod memory;
mod one_sided;
mod report;
mod two_sided;
mod verify;
mod world;

use std::ffi::OsString;
use std::process::ExitCode;

use cli::{Cli, Test};
use failure::Failure;
use report::Report;
use world::World;

/// Runs `mca-perf` with the arguments that follow its name. This is all of a program's `main`.
///
/// `program` is the words that start it again, as `--np` does for each rank.
pub fn main(program: &[OsString], arguments: &[OsString]) -> ExitCode {
    let mut cli = Cli::from_arguments(arguments);
    cli.words = [program, arguments].concat();
    console::start(cli.launched_in.clone());
    let outcome = cli.check().and_then(|()| match (cli.np, &cli.launched_in) {
        (Some(ranks), None) => launch::run_ranks(ranks, &[program, arguments]),
        _ => run_rank(&cli),
    });
    outcome.unwrap_or_else(console::fail)
}

fn run_rank(cli: &Cli) -> Result<ExitCode, Failure> {
    if cli.exporter {
        let (context, gpu) = world::context_and_gpu(cli)?;
        let gpu = gpu.ok_or_else(|| Failure::usage("--exporter needs --memory cuda"))?;
        match verify::export(&context, &gpu)? {}
    }
    if cli.launched_in.is_some() {
        launch::die_with_launcher()?;
    }
    if cli.test == Test::Links {
        return links::run(cli);
    }
    let mut world = World::join(cli)?;
    // The cause is told while the endpoint is open, so before the peers complain of its end.
    let report = match run_test(cli, &mut world) {
        Ok(report) => report,
        Err(failure) => return Ok(console::fail(failure)),
    };
    let speaks = world.rank() == 0;
    world.leave()?;
    if speaks {
        console::result(&if cli.json {
            report.json()
        } else {
            report.text()
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn run_test(cli: &Cli, world: &mut World) -> Result<Report, Failure> {
    let findings = match cli.test {
        Test::Verify => verify::run(cli, world)?,
        _ => measure::run(cli, world)?,
    };
    let mut hosts = Vec::new();
    if cli.test != Test::Verify && cli.test.collective().is_none() {
        hosts = world.hosts()?;
        hosts.truncate(2);
    }
    // Lanes are read first, as a rank that is done with the barrier may close.
    let lanes = world.lanes_used()?;
    let gpu = world.gpu_used()?;
    world.barrier()?;
    Ok(Report {
        gpu,
        ranks: world.size(),
        hosts,
        lanes,
        findings,
    })
}
