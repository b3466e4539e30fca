//! The launchers, and the variables that each sets.

use super::environment::Environment;
use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Id {
    Torchrun,
    OpenMpi,
    Mvapich,
    Hydra,
    HydraByPort,
    Flux,
    Slurm,
    Pals,
    Pmi,
    Pmix,
    /// torch's variables without torchrun: from Kubeflow, DeepSpeed, a container's hook or a script.
    Plain,
}

/// Where a launcher usually is, when one starts another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Outer,
    Middle,
    Inner,
}

#[derive(Debug)]
pub(super) struct Launcher {
    pub(super) id: Id,
    pub(super) name: &'static str,
    /// Its value of `bootstrap_launcher`.
    pub(super) key: &'static str,
    pub(super) tier: Tier,
    /// What tells it from others that set the same rank variable.
    mark: Option<&'static str>,
    pub(super) rank: &'static str,
    /// The first that is set counts.
    pub(super) size: &'static [&'static str],
    pub(super) local_rank: Option<&'static str>,
    pub(super) local_size: Option<&'static str>,
    /// Together they tell its job from any other.
    pub(super) job: &'static [&'static str],
    /// The launchers whose variables it may set too, for programs that know only those.
    pub(super) imitates: &'static [Id],
}

const TORCHRUN: Launcher = Launcher {
    id: Id::Torchrun,
    name: "torchrun",
    key: "torchrun",
    tier: Tier::Inner,
    mark: Some("TORCHELASTIC_RUN_ID"),
    rank: "RANK",
    size: &["WORLD_SIZE"],
    local_rank: Some("LOCAL_RANK"),
    local_size: Some("LOCAL_WORLD_SIZE"),
    job: &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"],
    imitates: &[],
};

const HYDRA: Launcher = Launcher {
    id: Id::Hydra,
    name: "Hydra",
    key: "hydra",
    tier: Tier::Middle,
    mark: Some("MPI_LOCALRANKID"),
    rank: "PMI_RANK",
    size: &["PMI_SIZE"],
    local_rank: Some("MPI_LOCALRANKID"),
    local_size: Some("MPI_LOCALNRANKS"),
    job: &[],
    imitates: &[],
};

/// Of two with the same rank variable, the first that is there counts.
pub(super) const LAUNCHERS: &[Launcher] = &[
    TORCHRUN,
    Launcher {
        id: Id::OpenMpi,
        name: "Open MPI",
        key: "openmpi",
        tier: Tier::Middle,
        mark: None,
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: Some("OMPI_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE"],
        imitates: &[Id::Pmix],
    },
    Launcher {
        id: Id::Mvapich,
        name: "MVAPICH",
        key: "mvapich",
        tier: Tier::Middle,
        mark: None,
        rank: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        local_rank: Some("MV2_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
        job: &["MPIRUN_ID"],
        imitates: &[Id::Hydra, Id::HydraByPort, Id::Pmi],
    },
    HYDRA,
    Launcher {
        id: Id::HydraByPort,
        mark: None,
        rank: "PMI_ID",
        size: &[],
        ..HYDRA
    },
    Launcher {
        id: Id::Flux,
        name: "Flux",
        key: "flux",
        tier: Tier::Middle,
        mark: None,
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        local_rank: Some("FLUX_TASK_LOCAL_ID"),
        local_size: None,
        job: &["FLUX_JOB_ID"],
        imitates: &[Id::Hydra, Id::Pals, Id::Pmi, Id::Pmix],
    },
    Launcher {
        id: Id::Slurm,
        name: "Slurm",
        key: "slurm",
        tier: Tier::Outer,
        mark: None,
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: Some("SLURM_LOCALID"),
        local_size: None,
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        imitates: &[Id::Pals, Id::Pmi, Id::Pmix],
    },
    Launcher {
        id: Id::Pals,
        name: "PALS",
        key: "pals",
        tier: Tier::Middle,
        mark: None,
        rank: "PALS_RANKID",
        size: &[],
        local_rank: Some("PALS_LOCAL_RANKID"),
        local_size: Some("PALS_LOCAL_SIZE"),
        job: &["PALS_APID"],
        imitates: &[Id::Hydra, Id::Pmi, Id::Pmix],
    },
    Launcher {
        id: Id::Pmi,
        name: "PMI",
        key: "pmi",
        mark: None,
        local_rank: Some("PMI_LOCAL_RANK"),
        local_size: Some("PMI_LOCAL_SIZE"),
        job: &["PMI_JOBID"],
        ..HYDRA
    },
    Launcher {
        id: Id::Pmix,
        name: "PMIx",
        key: "pmix",
        tier: Tier::Middle,
        mark: None,
        rank: "PMIX_RANK",
        size: &[],
        local_rank: None,
        local_size: None,
        job: &["PMIX_NAMESPACE"],
        imitates: &[],
    },
    Launcher {
        id: Id::Plain,
        name: "the environment",
        key: "env",
        tier: Tier::Outer,
        mark: None,
        ..TORCHRUN
    },
];

/// Slurm numbers its batch, extern and interactive steps from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

impl Launcher {
    /// Whether it has left its variables in `own`.
    pub(super) fn is_in(&self, own: &Environment) -> bool {
        let has_rank = own.has(self.rank);
        let has_local_rank = self.local_rank.is_some_and(|name| own.has(name));
        match self.id {
            Id::Slurm if !is_slurm_task(own) => false,
            // Either could be anyone's, alone.
            Id::HydraByPort => has_rank && (has_local_rank || own.has("PMI_PORT")),
            Id::Plain => has_local_rank || has_rank && own.has("WORLD_SIZE"),
            _ => (has_rank || has_local_rank) && self.mark.is_none_or(|name| own.has(name)),
        }
    }
}

/// A batch script and `salloc`'s shell have rank 0 too, yet no other rank is running.
fn is_slurm_task(own: &Environment) -> bool {
    let nonzero = |name| own.text(name).is_some_and(|text| text != "0");
    match own.text("SLURM_STEP_ID").or(own.text("SLURM_STEPID")) {
        Some(step) => step.parse().is_ok_and(|id: u32| id < FIRST_SPECIAL_STEP),
        None => ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"]
            .into_iter()
            .any(nonzero),
    }
}

/// The key that a value of `bootstrap_launcher` stands for, or `None` for `auto`.
pub(super) fn named(value: &str) -> Result<Option<&'static str>, Error> {
    let mut keys = vec!["auto"];
    keys.extend(LAUNCHERS.iter().map(|launcher| launcher.key));
    keys.dedup();
    match keys.iter().position(|key| key.eq_ignore_ascii_case(value)) {
        Some(index) => Ok((index > 0).then(|| keys[index])),
        None => Err(Error::Launcher {
            variable: "bootstrap_launcher".to_owned(),
            value: value.to_owned(),
            problem: format!("is none of {}", keys.join(", ")),
        }),
    }
}
