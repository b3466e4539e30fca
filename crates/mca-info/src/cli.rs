//! The flags that several commands share.

use std::path::PathBuf;

use clap::Args;
use mca_core::CpuSet;
use mca_runtime::Builder;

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
    /// Adds those that were given after the command's name.
    pub(crate) fn extend(&mut self, later: Self) {
        self.settings.extend(later.settings);
        self.tune.extend(later.tune);
        self.json |= later.json;
    }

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
    /// For a command whose choice is handed on to other libraries.
    pub(crate) fn beside_open_mpi(&self) -> Self {
        Self {
            name: self.name.clone(),
            builder: self.builder().beside_open_mpi(),
        }
    }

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
