//! Lists, explains, plans and checks transport and NIC choices: the whole of `mca-info`, for a runtime to
//! ship under its own name.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     mca_info::main("orbit-info", mca_runtime::Context::builder().application("orbit"))
//! }
//! ```
//!
//! With `default-features = false` it links no plugin that the runtime does not.

mod check;
mod cli;
mod commands;
mod devices;
mod export;
mod failure;
mod host;
mod output;
mod overview;
mod params;
mod paths;
mod plan;
mod select;
mod svg;
mod words;

use std::ffi::OsString;
use std::process::ExitCode;

// The linker drops components that nothing names.
#[cfg(feature = "default")]
use mca_coll as _;
use mca_runtime::Builder;

use cli::Common;
use commands::{Cli, Command};
use failure::Failure;
use output::Output;

/// Runs the command that the process's arguments give, as the program `name`.
///
/// `builder` is the one that the runtime itself uses, with its application name, defaults, components and loaders.
/// This is all of a program's `main`: it sets the `tracing` subscriber, and `exec` replaces the process.
pub fn main(name: &str, builder: Builder) -> ExitCode {
    main_with(name, builder, std::env::args_os().skip(1).collect())
}

/// As [`main`], with the arguments that follow the program's name, for a command that an interpreter starts.
pub fn main_with(name: &str, builder: Builder, arguments: Vec<OsString>) -> ExitCode {
    let cli = match Cli::from_arguments(name, arguments) {
        Ok(cli) => cli,
        Err(help_or_error) => {
            // With its stream gone there is nobody left to tell.
            let _ = help_or_error.print();
            return ExitCode::from(help_or_error.exit_code() as u8);
        }
    };
    output::forward_logs();
    let mut out = Output::new(cli.common.json);
    let common = cli.common.apply(name, builder);
    let result = match (cli.params.is_given(), cli.command) {
        (true, None) if cli.params.path => paths::show(&common, &mut out),
        (true, None) => params::show(&cli.params, &common, &mut out),
        (true, Some(_)) => Err(Failure::usage("the parameter views take no command")),
        (false, command) => run(command, &common, &mut out),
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
            out.verbatim(&commands::completions(shell, &common.name));
            Ok(())
        }
        Some(Command::Manual { folder }) => {
            commands::write_manual(&folder, &common.name).map_err(|error| {
                Failure::usage(format!("cannot write in {}: {error}", folder.display()))
            })
        }
    }
}
