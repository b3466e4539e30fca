//! The command line.

use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use mca_core::CpuSet;
use mca_core::param::Sources;

/// Shows which transport and NIC a process gets, and why, before any job runs.
#[derive(Debug, Parser)]
#[command(name = "mca-info", version, max_term_width = 110)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) params: crate::params::ParamArgs,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Print a completion script for a shell
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

impl Cli {
    /// Reads the process's arguments, or exits with clap's help or usage error.
    pub(crate) fn from_arguments() -> Self {
        let matches = definition().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some((_, matches)) = matches.subcommand() {
            let later = Common::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
            cli.common.settings.extend(later.settings);
            cli.common.tune.extend(later.tune);
            cli.common.json |= later.json;
        }
        cli
    }
}

/// Each command gets its own copy of the common flags. With clap's `global`, an `--mca` after the
/// command would silently discard those before it.
fn definition() -> clap::Command {
    Cli::command().mut_subcommands(Common::augment_args)
}

pub(crate) fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "mca-info", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

// The flags that every command takes. A doc comment here would replace each command's own help.
#[derive(Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Common {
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

impl Common {
    /// The standard sources, with `--tune` and `--mca` on top.
    pub(crate) fn sources(&self) -> Sources {
        let tuned = Sources::standard().tune(&self.tune);
        let pairs = self.settings.chunks_exact(2);
        pairs.fold(tuned, |sources, pair| sources.set(&pair[0], &pair[1]))
    }
}

// Which host to look at.
#[derive(Debug, Default, Args)]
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
fn cpu_list(text: &str) -> Result<CpuSet, String> {
    match text.parse::<CpuSet>() {
        Ok(cpus) if cpus.is_empty() => Err("it names no CPU; write a list like 0-3,8".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
