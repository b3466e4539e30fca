//! `env` and `exec`: the choice in the settings of libraries that do not embed us.

#[cfg(feature = "ucx")]
mod dask;
mod libraries;
mod picks;
mod variables;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::{Args, ValueEnum};

use crate::cli::{Common, ProcessArgs};
use crate::failure::Failure;
use crate::host;
use crate::output::{self, Output};
use picks::Picks;
use variables::Variables;

/// In the order in which they are applied, where two set the same variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Library {
    /// UCX
    Ucx,
    /// libfabric
    Ofi,
    /// Open MPI, with the UCX and libfabric beneath it
    Ompi,
    /// NCCL and RCCL
    Nccl,
    /// Gloo
    Gloo,
    /// Dask over UCX
    #[cfg(feature = "ucx")]
    Dask,
}

/// Dask's settings do more than name a NIC, so they must be asked for.
const USUAL: [Library; 5] = {
    use Library::*;
    [Ucx, Ofi, Ompi, Nccl, Gloo]
};

#[derive(Debug, Args)]
pub(crate) struct EnvArgs {
    /// The libraries whose settings to give, separated by commas [default: all but dask]
    #[arg(
        long = "for",
        value_name = "LIBRARY",
        value_delimiter = ',',
        ignore_case = true
    )]
    libraries: Vec<Library>,
    #[command(flatten)]
    process: ProcessArgs,
}

#[derive(Debug, Args)]
pub(crate) struct ExecArgs {
    #[command(flatten)]
    settings: EnvArgs,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) fn env(args: &EnvArgs, common: &Common, out: &mut Output) -> Result<(), Failure> {
    let context = host::context(common, &args.process)?;
    #[cfg(feature = "ucx")]
    if out.wants_json() && args.libraries == [Library::Dask] {
        out.json(&dask::json(&dask::config(&Picks::new(&context, common)?)?));
        return Ok(());
    }
    let variables = gather(&args.libraries, &Picks::new(&context, common)?)?;
    if out.wants_json() {
        out.json(variables.values());
    } else {
        out.verbatim(&variables.shell_lines());
    }
    Ok(())
}

/// Returns only if the program could not be started, with the exit code that a shell would give.
pub(crate) fn exec(args: &ExecArgs, common: &Common) -> Result<(), Failure> {
    let context = host::context(common, &args.settings.process)?;
    let variables = gather(&args.settings.libraries, &Picks::new(&context, common)?)?;
    let (program, arguments) = args.command.split_first().expect("clap requires one");
    let mut command = Command::new(program);
    let error = command.args(arguments).envs(variables.changes()).exec();
    let code = if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    };
    let message = format!("cannot run {}: {error}", program.display());
    Err(Failure::with_code(code, message))
}

fn gather(named: &[Library], picks: &Picks) -> Result<Variables, Failure> {
    let mut variables = Variables::default();
    let mut wanted = if named.is_empty() { &USUAL } else { named }.to_vec();
    wanted.sort();
    if wanted.iter().any(|library| USUAL.contains(library)) {
        variables.warnings.extend(picks.warnings()?);
    }
    for library in wanted {
        let is_named = !named.is_empty();
        let added = match library {
            Library::Ucx => libraries::ucx(picks, is_named, &mut variables),
            Library::Ofi => libraries::ofi(picks, &mut variables),
            Library::Ompi => libraries::ompi(picks, &mut variables),
            Library::Nccl => libraries::nccl(picks, is_named, &mut variables),
            Library::Gloo => libraries::gloo(picks, &mut variables),
            #[cfg(feature = "ucx")]
            Library::Dask => dask::add(picks, &mut variables),
        };
        if is_named {
            added?;
        } else {
            // The program may never load this library, so the others still get their settings.
            variables.tolerate(added)?;
        }
    }
    variables.keep_users_own(|name| std::env::var_os(name));
    if picks.params.get("mca_strict")? && !variables.warnings.is_empty() {
        let warnings = Vec::from_iter(variables.warnings).join("\n");
        return Err(Failure::unusable(format!("{warnings} (mca_strict is set)")));
    }
    variables.warnings.iter().for_each(output::warn);
    Ok(variables)
}
