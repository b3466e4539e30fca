//! Lists, explains, plans and checks transport and NIC choices.
#![allow(dead_code, unused_imports)]

mod cli;
mod failure;
mod output;
mod params;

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

fn run(command: Option<Command>, _common: &Common, out: &mut Output) -> Result<(), Failure> {
    match command {
        Some(Command::Completions { shell }) => {
            out.verbatim(&cli::completions(shell));
            Ok(())
        }
        None => Err(Failure::usage("give a command; see `mca-info --help`")),
    }
}
