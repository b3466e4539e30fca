//! The command line.

use std::path::PathBuf;

use clap::builder::StyledStr;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use mca_core::CpuSet;
use mca_runtime::Builder;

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
    /// Print the choice in the settings of UCX, libfabric, Open MPI, NCCL, Gloo or Dask
    #[command(after_help = "\
Examples:
  eval \"$(mca-info env --for nccl,gloo)\"
  mca-info env --for dask --json --mca transport_ucx_enable_nvlink false")]
    Env(crate::export::EnvArgs),
    /// Run an unchanged program with those settings
    #[command(after_help = "\
A variable that is already set is kept. The exit code is the program's, or 126 or 127 if it cannot be run.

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
}

impl Cli {
    /// Reads the process's arguments. The error may be a call for help.
    pub(crate) fn from_arguments(name: &str) -> Result<Self, clap::Error> {
        let matches = definition(name).try_get_matches()?;
        let mut cli = Self::from_arg_matches(&matches)?;
        if let Some((_, matches)) = matches.subcommand() {
            let later = CommonArgs::from_arg_matches(matches)?;
            cli.common.settings.extend(later.settings);
            cli.common.tune.extend(later.tune);
            cli.common.json |= later.json;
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

pub(crate) fn completions(shell: Shell, name: &str) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(name), name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

// The flags that every command takes. A doc comment here would replace each command's own help.
#[derive(Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct CommonArgs {
    /// Set a parameter; may be repeated
    #[arg(long = "mca", num_args = 2, value_names = ["NAME", "VALUE"], allow_negative_numbers = true)]
    settings: Vec<String>,
    /// Read parameters from these comma-separated files; the leftmost wins
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    tune: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl CommonArgs {
    pub(crate) fn apply(self, name: &str, builder: Builder) -> Common {
        let tuned = builder.info_command(name).tune(&self.tune);
        let pairs = self.settings.chunks_exact(2);
        Common {
            name: name.to_owned(),
            builder: pairs.fold(tuned, |builder, pair| {
                builder.command_line(&pair[0], &pair[1])
            }),
        }
    }
}

/// What every command starts from.
pub(crate) struct Common {
    /// The program's.
    pub(crate) name: String,
    builder: Builder,
}

impl Common {
    /// The program's builder, with `--tune` and `--mca` on top.
    pub(crate) fn builder(&self) -> Builder {
        self.builder.clone()
    }
}

// Which host to look at.
#[derive(Debug, Clone, Default, Args)]
pub(crate) struct MachineArgs {
    /// Look at a snapshot or an lstopo XML file instead of this host
    #[arg(long, value_name = "FILE")]
    pub(crate) machine: Option<PathBuf>,
}

// Which process to choose for.
#[derive(Debug, Default, Args)]
pub(crate) struct ProcessArgs {
    #[command(flatten)]
    pub(crate) host: MachineArgs,
    /// The CPUs that the process is bound to, such as 0-3,8 [default: this process's]
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    pub(crate) cpus: Option<CpuSet>,
    /// The GPU that it works with: a PCI address, or on this host a CUDA ordinal or UUID
    #[arg(long, value_name = "GPU")]
    pub(crate) gpu: Option<String>,
    /// Its position among the ranks on its host [default: the launcher's, else 0]
    #[arg(long, value_name = "N")]
    pub(crate) local_rank: Option<u32>,
}

/// An empty set means "unbound" to the library, which nobody who types `--cpus "$UNSET"` wants.
pub(crate) fn cpu_list(text: &str) -> Result<CpuSet, String> {
    match text.parse::<CpuSet>() {
        Ok(cpus) if cpus.is_empty() => Err("it names no CPU; write a list like 0-3,8".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
