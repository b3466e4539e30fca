//! `env` and `exec`: the choice in the settings of libraries that do not embed us.

mod dask;
mod libfabric;
mod nccl;
mod open_mpi;
mod own;
mod picks;
mod ports;
mod sockets;
mod ucx;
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
use own::Own;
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
    /// MPICH and its derivatives, by the UCX and libfabric beneath them
    Mpich,
    /// NCCL and RCCL
    Nccl,
    /// Gloo
    Gloo,
    /// Dask's workers, over TCP or UCX
    Dask,
}

/// Open MPI's settings include those of UCX and libfabric. Dask's do more than name a NIC, so they must be asked for.
const USUAL: [Library; 3] = {
    use Library::*;
    [Ompi, Nccl, Gloo]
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
    let (context, own) = (host::context(common, &args.process)?, Own::read());
    let picks = Picks::new(&context, common, &args.process, &own)?;
    if out.wants_json() && args.libraries == [Library::Dask] {
        out.json(&dask::json(&picks)?);
        return Ok(());
    }
    let variables = gather(&args.libraries, &picks)?;
    report(&variables, &picks)?;
    if out.wants_json() {
        out.json(&variables.values());
    } else {
        out.verbatim(&variables.shell_lines());
    }
    Ok(())
}

/// Returns only if the program could not be started, with the exit code that a shell would give.
pub(crate) fn exec(args: &ExecArgs, common: &Common) -> Result<(), Failure> {
    let EnvArgs { libraries, process } = &args.settings;
    let (context, own) = (host::context(common, process)?, Own::read());
    let picks = Picks::new(&context, common, process, &own)?;
    let mut variables = gather(libraries, &picks)?;
    let mut words = args.command.clone();
    if libraries.contains(&Library::Dask) {
        dask::steer(&picks, &mut words, &mut variables);
    }
    report(&variables, &picks)?;
    let (program, arguments) = words.split_first().expect("clap requires one");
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

fn gather<'a>(named: &[Library], picks: &Picks<'a>) -> Result<Variables<'a>, Failure> {
    let mut variables = Variables::new(picks.own);
    let mut wanted = if named.is_empty() { &USUAL } else { named }.to_vec();
    wanted.sort();
    // Dask's switches mean the same on a host with no network.
    if wanted != [Library::Dask] || picks.choice().is_ok() {
        let warnings = picks.choice()?.warnings();
        warnings.iter().for_each(|warning| variables.warn(warning));
    }
    let is_named = !named.is_empty();
    for library in wanted {
        let out = &mut variables;
        let added = match library {
            Library::Ucx => ucx::add(picks, is_named, out),
            Library::Ofi => libfabric::add(picks, is_named, out),
            Library::Ompi => beneath_mpi(picks, out).and_then(|()| open_mpi::add(picks, out)),
            Library::Mpich => beneath_mpi(picks, out),
            Library::Nccl => nccl::add(picks, is_named, out),
            Library::Gloo => gloo(picks, out),
            Library::Dask => dask::add(picks, out),
        };
        if is_named {
            added?;
        } else {
            // The program may never load this library, so the others still get their settings.
            variables.tolerate(added)?;
        }
    }
    Ok(variables)
}

/// An MPI library may run on either, so each is given the choice.
fn beneath_mpi(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let added = [
        ucx::add(picks, false, out),
        libfabric::add(picks, false, out),
    ];
    added.into_iter().try_for_each(|added| out.tolerate(added))
}

/// One interface, since Gloo needs as many on every rank of the job.
fn gloo(picks: &Picks, out: &mut Variables) -> Result<(), Failure> {
    let nic = sockets::shared(picks, picks.choice()?, "Gloo")?;
    if let Some(name) = sockets::names(picks, &[nic], "Gloo", out)? {
        out.set("GLOO_SOCKET_IFNAME", name);
    }
    Ok(())
}

fn report(variables: &Variables, picks: &Picks) -> Result<(), Failure> {
    let warnings = variables.warnings();
    if picks.params.get("mca_strict")? && !warnings.is_empty() {
        let warnings = warnings.join("\n");
        return Err(Failure::unusable(format!("{warnings} (mca_strict is set)")));
    }
    warnings.iter().for_each(output::warn);
    Ok(())
}
