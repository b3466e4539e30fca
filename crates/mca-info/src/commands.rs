//! The command line: each command, with its help.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use clap::builder::StyledStr;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::cli::{CommonArgs, MachineArgs};

const EXAMPLES: &str = "\
Examples:
  mca-info                                  the components, and this process's choice
  mca-info select                           why that NIC, and why no other
  mca-info plan --ranks 8 --map-by gpu      a whole node
  mca-info check hosts/*.json               a whole cluster, from `mca-info snapshot` files
  mca-info --param transport tcp --level 9  one component's parameters

Exit status: 0 done; 1 no usable choice, or a check failed; 2 wrong usage, value or file.";

/// Shows which transport and NIC a process gets, and why, before any job runs.
#[derive(Debug, Parser)]
#[command(name = "mca-info", version, max_term_width = 110, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) params: crate::params::ParamArgs,
    #[command(flatten)]
    pub(crate) common: CommonArgs,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// List the host's ports, and each transport's offers or its reason for none
    #[command(after_help = "\
Examples:
  mca-info devices                        ask the installed libraries
  mca-info devices --machine node.xml     predict the offers from an lstopo file")]
    Devices(MachineArgs),
    /// Choose for one process, and say why every other candidate lost
    #[command(after_help = "\
Examples:
  mca-info select                                  this process, as it is bound now
  mca-info select --gpu 0                          beside CUDA device 0
  mca-info select --machine node.xml --cpus 0-3    on another machine
  mca-info select --mca transport_require rdma     exit 1 rather than fall to TCP")]
    Select(crate::select::SelectArgs),
    /// Choose for every rank of a node, and show the load on each NIC
    #[command(after_help = "\
Examples:
  mca-info plan --ranks 8 --map-by gpu --svg plan.svg
  mca-info plan --machine node.xml --ranks 64 --map-by core
  mca-info plan --cpus 0-15 --cpus 16-31           two ranks, bound by hand
  mca-info plan --gpu 0000:1a:00.0 --gpu 0000:9a:00.0")]
    Plan(crate::plan::PlanArgs),
    /// Print the host and its offers as JSON, for `--machine` and `check`
    #[command(after_help = "\
Examples:
  mca-info snapshot > host.json
  srun --ntasks-per-node=1 sh -c 'mca-info snapshot > \"hosts/$(hostname).json\"'")]
    Snapshot(MachineArgs),
    /// Say whether hosts would agree, on what, and which is the odd one
    #[command(after_help = "\
Examples:
  mca-info check hosts/*.json
  mca-info check hosts/*.json --tune job.conf      with a job's settings")]
    Check(crate::check::CheckArgs),
    /// Print the choice in the settings of UCX, libfabric, Open MPI, MPICH, NCCL, Gloo or Dask
    #[command(after_help = "\
Examples:
  eval \"$(mca-info env --for nccl,gloo)\"
  mca-info env --for dask --json")]
    Env(crate::export::EnvArgs),
    /// Run an unchanged program with those settings
    #[command(after_help = "\
What a variable or a library's own file already sets is kept.
The exit code is the program's, or 126 or 127 if it cannot be run.

Examples:
  mpirun -n 8 mca-info exec -- ./app               each rank gets its nearest NIC
  srun mca-info exec --for nccl,gloo -- python train.py")]
    Exec(crate::export::ExecArgs),
    /// Print a completion script for a shell
    #[command(after_help = "\
Example:
  mca-info completions bash > ~/.local/share/bash-completion/completions/mca-info")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Write a man page for each command
    #[command(after_help = "\
Example:
  mca-info manual ~/.local/share/man/man1")]
    Manual {
        /// The folder for them, which must exist
        folder: PathBuf,
    },
}

impl Cli {
    /// The error may be a call for help.
    pub(crate) fn from_arguments(
        name: &str,
        arguments: Vec<OsString>,
    ) -> Result<Self, clap::Error> {
        let matches =
            definition(name).try_get_matches_from([name.into()].into_iter().chain(arguments))?;
        let mut cli = Self::from_arg_matches(&matches)?;
        if let Some((_, matches)) = matches.subcommand() {
            cli.common.extend(CommonArgs::from_arg_matches(matches)?);
        }
        Ok(cli)
    }
}

/// Each command gets its own copy of the common flags. With clap's `global`, an `--mca` after the
/// command would silently discard those before it.
fn definition(name: &str) -> clap::Command {
    let rename = |text: &StyledStr| text.to_string().replace("mca-info", name);
    let renamed = |command: clap::Command| {
        let examples = command.get_after_help().map(rename).unwrap_or_default();
        command
            .after_help(examples)
            .mut_args(|argument| match argument.get_help().map(rename) {
                Some(help) => argument.help(help),
                None => argument,
            })
    };
    renamed(Cli::command())
        .name(name.to_owned())
        .bin_name(name)
        .mut_subcommands(|command| CommonArgs::augment_args(renamed(command)))
}

pub(crate) fn write_manual(folder: &Path, name: &str) -> io::Result<()> {
    clap_mangen::generate_to(definition(name), folder)
}

pub(crate) fn completions(shell: Shell, name: &str) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(name), name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
