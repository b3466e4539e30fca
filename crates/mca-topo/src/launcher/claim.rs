//! What one launcher's variables say.

use std::fmt;

use mca_core::machine::Launch;

use super::environment::Environment;
use super::table::{Id, Launcher};
use crate::Error;

#[derive(Debug)]
pub(super) struct Claim {
    pub(super) launcher: &'static Launcher,
    pub(super) launch: Launch,
}

impl Claim {
    pub(super) fn read(launcher: &'static Launcher, own: &Environment) -> Result<Self, Error> {
        let size = launcher.size.iter().find(|name| own.has(name));
        let mut launch = Launch::default();
        launch.launcher = launcher.name.to_owned();
        (launch.rank, launch.size) = position(own, Some(launcher.rank), size.copied())?;
        (launch.local_rank, launch.local_size) =
            position(own, launcher.local_rank, launcher.local_size)?;
        match launcher.id {
            Id::Slurm => launch.local_size = slurm_local_size(own)?,
            Id::Torchrun | Id::Plain if launch.local_rank == Some(0) => {
                launch.local_rank = true_local_rank(launcher, &launch, own).or(Some(0));
            }
            _ => {}
        }
        if launch.size == Some(1) && launch.local_rank.unwrap_or(0) == 0 {
            (launch.local_rank, launch.local_size) = (Some(0), launch.local_size.or(Some(1)));
        }
        Ok(Self { launcher, launch })
    }

    pub(super) fn place(&self) -> (Option<u32>, Option<u32>) {
        (self.launch.rank, self.launch.size)
    }

    pub(super) fn contradicts(&self, other: &Self) -> bool {
        differ(self.launch.rank, other.launch.rank) || differ(self.launch.size, other.launch.size)
    }

    /// Whether `other` only repeats this one, in another launcher's variables.
    ///
    /// Agreement is not enough, since rank 0 of an inner job agrees with rank 0 of an outer one.
    pub(super) fn explains(&self, other: &Self, own: &Environment) -> bool {
        let (mine, theirs) = (&self.launch, &other.launch);
        let is_imitated = self.launcher.imitates.contains(&other.launcher.id);
        let may_have_set = match (other.launcher.id, own.text("PMIX_NAMESPACE")) {
            (Id::Plain, _) => {
                self.launcher.id != Id::Plain && (mine.size.is_some() || theirs.size != Some(1))
            }
            (Id::Pmix, Some(job)) => {
                is_imitated && job.starts_with("slurm.") == (self.launcher.id == Id::Slurm)
            }
            _ => is_imitated,
        };
        let has_sizes = mine.size.is_some() && theirs.size.is_some();
        may_have_set
            && !self.contradicts(other)
            && (has_sizes || !differ(mine.local_size, theirs.local_size))
    }

    /// A name that all ranks of the job have, and no other job.
    pub(super) fn job<'a>(
        &self,
        own: &Environment,
        ancestors: impl FnOnce() -> &'a [Environment],
    ) -> Option<String> {
        let mut parts: Vec<_> = self
            .launcher
            .job
            .iter()
            .filter_map(|it| own.text(it))
            .collect();
        // Hydra names its job in no variable, but every proxy is told where the one mpiexec listens.
        if matches!(self.launcher.id, Id::Hydra | Id::HydraByPort) {
            parts.extend(
                ancestors()
                    .iter()
                    .find_map(|it| it.argument("--control-port")),
            );
        }
        (!parts.is_empty()).then(|| parts.join(":"))
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Launcher { name, rank, .. } = self.launcher;
        match self.place() {
            (Some(at), Some(size)) => write!(f, "{name} says rank {at} of {size} ({rank})"),
            (Some(at), None) => write!(f, "{name} says rank {at} ({rank})"),
            (None, _) => write!(f, "{name} gives no rank ({rank})"),
        }
    }
}

fn differ(a: Option<u32>, b: Option<u32>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

/// A position and the count that it must stay below.
fn position(
    own: &Environment,
    rank: Option<&str>,
    size: Option<&str>,
) -> Result<(Option<u32>, Option<u32>), Error> {
    let number = |name: Option<&str>| name.map_or(Ok(None), |name| own.number(name));
    let values = (number(rank)?, number(size)?);
    match (rank.zip(values.0), size.zip(values.1)) {
        (_, Some((size, 0))) => Err(own.error(size, "must be at least 1")),
        (Some((rank, position)), Some((size, count))) if position >= count => {
            Err(own.error(rank, format!("must be less than {size}={count}")))
        }
        _ => Ok(values),
    }
}

/// `LOCAL_RANK` doubles as a GPU's number, so it is 0 on every rank that sees only its own GPU. Where hosts have equally
/// many ranks, in blocks, the rank tells the true one.
fn true_local_rank(launcher: &Launcher, launch: &Launch, own: &Environment) -> Option<u32> {
    let (rank, size, here) = (launch.rank?, launch.size?, launch.local_size?);
    let hosts = own.number("GROUP_WORLD_SIZE").ok()?.unwrap_or(size / here);
    // Others than torchrun may deal ranks round the hosts, which makes the first few local rank 0.
    let may_be_dealt = launcher.id != Id::Torchrun && rank < hosts;
    (hosts.checked_mul(here) == Some(size) && !may_be_dealt).then_some(rank % here)
}

/// This node's entry in a list such as `2(x3),1`.
fn slurm_local_size(own: &Environment) -> Result<Option<u32>, Error> {
    const LIST: &str = "SLURM_STEP_TASKS_PER_NODE";
    let (Some(list), Some(mut node)) = (own.text(LIST), own.number("SLURM_NODEID")?) else {
        return Ok(None);
    };
    for run in list.split(',') {
        let repeated = run.strip_suffix(')').and_then(|run| run.split_once("(x"));
        let (tasks, nodes) = repeated.unwrap_or((run, "1"));
        let (Ok(tasks), Ok(nodes)) = (tasks.parse(), nodes.parse::<u32>()) else {
            return Err(own.error(LIST, "is not a list of task counts like 2(x3),1"));
        };
        if node < nodes {
            return Ok(Some(tasks));
        }
        node -= nodes;
    }
    Ok(None)
}
