//! `env` and `exec`: the choice in the settings of libraries that do not embed us.

mod dask;
mod libfabric;
mod nccl;
mod open_mpi;
mod own;
mod picks;
mod ports;
mod reach;
mod sockets;
mod stop;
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
use ports::Share;
use sockets::Sockets;
use stop::Stop;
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
fn wanted(named: &[Library]) -> &[Library] {
    let usual = &[Library::Ompi, Library::Nccl, Library::Gloo];
    if named.is_empty() { usual } else { named }
}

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
    let context = host::context(&common.beside_open_mpi(), &args.process)?;
    let own = Own::read(&[], wanted(&args.libraries).contains(&Library::Ompi));
    let picks = Picks::new(&context, args.process.cpus.is_some(), &own)?;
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
    let context = host::context(&common.beside_open_mpi(), process)?;
    let own = Own::read(&args.command, wanted(libraries).contains(&Library::Ompi));
    let picks = Picks::new(&context, process.cpus.is_some(), &own)?;
    let mut variables = gather(libraries, &picks)?;
    let mut words = args.command.clone();
    if libraries.contains(&Library::Dask) {
        dask::steer(&picks, &mut words, &mut variables);
    }
    report(&variables, &picks)?;
    let (program, arguments) = words.split_first().expect("clap requires one");
    let mut command = Command::new(program);
    let error = command.args(arguments).envs(variables.changes()).exec();
    let is_missing = error.kind() == ErrorKind::NotFound;
    let message = format!("cannot run {}: {error}", program.display());
    let code = if is_missing { 127 } else { 126 };
    Err(Failure::with_code(code, message))
}

fn gather<'a>(named: &[Library], picks: &Picks<'a>) -> Result<Variables<'a>, Stop> {
    let mut variables = Variables::new(picks.own);
    let mut wanted = wanted(named).to_vec();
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
            Library::Ucx => ucx::add(picks, Share::of_rank, is_named, out),
            Library::Ofi => libfabric::add(picks, is_named, out),
            Library::Ompi => open_mpi::add(picks, out).and_then(|()| beneath_mpi(picks, out)),
            Library::Mpich => beneath_mpi(picks, out),
            Library::Nccl => nccl::add(picks, is_named, out),
            Library::Gloo => gloo(picks, out),
            Library::Dask => dask::add(picks, out),
        };
        // The program may never load a library that is not named.
        variables.tolerate(added, is_named)?;
    }
    Ok(variables)
}

/// An MPI library may run on either, so each is given the choice.
fn beneath_mpi(picks: &Picks, out: &mut Variables) -> Result<(), Stop> {
    let added = ucx::add(picks, Share::of_rank, false, out);
    out.tolerate(added, false)?;
    match libfabric::add(picks, false, out) {
        Err(Stop::Unserved(lack)) => out.warn(lack),
        other => other?,
    }
    Ok(())
}

/// One interface, since Gloo needs as many on every rank of the job.
fn gloo(picks: &Picks, out: &mut Variables) -> Result<(), Stop> {
    let nic = Sockets::new(picks, picks.choice()?, "Gloo", None)?.shared();
    if let Some(name) = sockets::names(picks, &[nic], "Gloo", out)? {
        out.set("GLOO_SOCKET_IFNAME", name);
    }
    Ok(())
}

fn report(variables: &Variables, picks: &Picks) -> Result<(), Failure> {
    let is_strict: bool = picks.params.get("mca_strict")?;
    let mut warnings = variables.warnings();
    let errors = warnings.extract_if(.., |&mut (_, counts)| counts && is_strict);
    let errors = Vec::from_iter(errors.map(|(text, _)| text)).join("\n");
    warnings.iter().for_each(|(text, _)| output::warn(text));
    match errors.is_empty() {
        true => Ok(()),
        false => Err(Failure::unusable(format!("{errors} (mca_strict is set)"))),
    }
}
