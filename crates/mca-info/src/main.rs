//! Lists, explains, plans and checks transport and NIC choices.

mod check;
mod cli;
mod devices;
mod export;
mod failure;
mod host;
mod output;
mod overview;
mod params;
mod plan;
mod select;
mod svg;
mod words;

use std::process::ExitCode;

use cli::{Cli, Command, Common};
use failure::Failure;
use output::Output;

fn main() -> ExitCode {
    let cli = Cli::from_arguments();
    output::forward_logs();
    let mut out = Output::new(cli.common.json);
    let result = match (cli.params.is_given(), cli.command) {
        (true, None) => params::show(&cli.params, &cli.common, &mut out),
        (true, Some(_)) => Err(Failure::usage("the parameter views take no command")),
        (false, command) => run(command, &cli.common, &mut out),
    };
    out.finish(result)
}

fn run(command: Option<Command>, common: &Common, out: &mut Output) -> Result<(), Failure> {
    match command {
        None => overview::run(common, out),
        Some(Command::Devices(args)) => devices::run(&args, common, out),
        Some(Command::Select(args)) => select::run(&args, common, out),
        Some(Command::Plan(args)) => plan::run(&args, common, out),
        Some(Command::Snapshot(args)) => {
            let snapshot = host::whole(common, &args)?.snapshot()?;
            out.verbatim(&(snapshot.to_json() + "\n"));
            Ok(())
        }
        Some(Command::Check(args)) => check::run(&args, common, out),
        Some(Command::Env(args)) => export::env(&args, common, out),
        Some(Command::Exec(args)) => export::exec(&args, common),
        Some(Command::Completions { shell }) => {
            out.verbatim(&cli::completions(shell));
            Ok(())
        }
    }
}
