//! A process's place on its host and in its job.

use serde::{Deserialize, Serialize};

use super::address::PciAddress;
use crate::cpuset::CpuSet;

/// Where a process runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Process {
    /// The CPUs it may run on: its binding, within its cgroup. Empty means all.
    pub cpus: CpuSet,
    /// The CPUs that its cgroup allows. Empty means all.
    pub allowed_cpus: CpuSet,
    /// The GPU it works with.
    pub gpu: Option<PciAddress>,
    /// Its position among the job's processes on this host.
    pub local_rank: u32,
    /// How many of the job's processes its host has, if that is known.
    pub local_size: Option<u32>,
    /// Nothing said what `local_rank` is, so the place of its GPU spreads it over NICs instead.
    pub rank_unknown: bool,
}

/// What the innermost launcher says of a process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Launch {
    /// The launcher's name, for messages.
    pub launcher: String,
    /// This process's rank in the job.
    pub rank: Option<u32>,
    /// How many ranks the job has.
    pub size: Option<u32>,
    /// This process's position among those on its host.
    pub local_rank: Option<u32>,
    /// How many ranks its host has.
    pub local_size: Option<u32>,
    /// A name that all ranks of the job have, and as far as can be told no other job.
    pub job: Option<String>,
    /// Rank 0's host and port as this rank spells them, where it takes those too to tell the job from others.
    pub master: Option<(String, String)>,
    /// The rank variables that launchers further out have left, such as `PMIX_RANK`.
    pub inherited: Vec<String>,
}

impl Launch {
    /// Whether this rank variable, and so the server that goes with it, belongs to another job.
    pub fn inherits(&self, variable: &str) -> bool {
        self.inherited.iter().any(|name| name == variable)
    }
}
