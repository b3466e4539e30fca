//! The launchers, and the variables that each sets.

use mca_core::machine::Launch;

use super::environment::Environment;
use super::quirks;
use crate::Error;

/// Where a launcher usually is, when one starts another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Outer,
    Middle,
    Inner,
}

#[derive(Debug)]
pub(super) struct Launcher {
    /// Its value of `bootstrap_launcher`. A launcher with two sets of variables has two rows.
    pub(super) key: &'static str,
    pub(super) name: &'static str,
    pub(super) tier: Tier,
    /// What tells it from others that set the same rank variable.
    is_marked: fn(&Environment) -> bool,
    pub(super) rank: &'static str,
    /// The first that is set counts.
    pub(super) size: &'static [&'static str],
    pub(super) local_rank: Option<&'static str>,
    pub(super) local_size: Option<&'static str>,
    /// Completes or corrects what those say.
    pub(super) amend: fn(&mut Launch, &Environment) -> Result<(), Error>,
    /// Together they name its job.
    pub(super) job: &'static [&'static str],
    /// An option of its daemon whose value does so.
    pub(super) job_option: Option<&'static str>,
    /// The keys of the launchers whose variables it may set too, for programs that know only those.
    imitates: &'static [&'static str],
    /// Its server tells the size, so no other launcher's variable stands in for that.
    pub(super) has_size_in_server: bool,
    /// In its allocations `mpirun` starts daemons through it, in place of ssh.
    pub(super) starts_daemons: bool,
    /// Its ranks are started apart, and belong together by `MASTER_ADDR` and `MASTER_PORT`.
    pub(super) has_master: bool,
    /// Its variables are torch's without torchrun: from Kubeflow, DeepSpeed, a container's hook or a script.
    pub(super) is_plain: bool,
}

const USUAL: Launcher = Launcher {
    key: "",
    name: "",
    tier: Tier::Middle,
    is_marked: |_| true,
    rank: "",
    size: &[],
    local_rank: None,
    local_size: None,
    amend: |_, _| Ok(()),
    job: &[],
    job_option: None,
    imitates: &[],
    has_size_in_server: false,
    starts_daemons: false,
    has_master: false,
    is_plain: false,
};

const TORCHRUN: Launcher = Launcher {
    key: "torchrun",
    name: "torchrun",
    tier: Tier::Inner,
    is_marked: |own| own.has("TORCHELASTIC_RUN_ID"),
    rank: "RANK",
    size: &["WORLD_SIZE"],
    local_rank: Some("LOCAL_RANK"),
    local_size: Some("LOCAL_WORLD_SIZE"),
    amend: quirks::true_local_rank,
    job: &["TORCHELASTIC_RUN_ID"],
    has_master: true,
    ..USUAL
};

const HYDRA: Launcher = Launcher {
    key: "hydra",
    name: "Hydra",
    is_marked: |own| own.has("MPI_LOCALRANKID"),
    rank: "PMI_RANK",
    size: &["PMI_SIZE"],
    local_rank: Some("MPI_LOCALRANKID"),
    local_size: Some("MPI_LOCALNRANKS"),
    // Every proxy is told where the one mpiexec listens.
    job_option: Some("--control-port"),
    ..USUAL
};

/// Of two with the same rank variable, the first that is there counts.
pub(super) const LAUNCHERS: &[Launcher] = &[
    TORCHRUN,
    Launcher {
        key: "openmpi",
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: Some("OMPI_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        imitates: &["pmix"],
        ..USUAL
    },
    Launcher {
        key: "mvapich",
        name: "MVAPICH",
        rank: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        local_rank: Some("MV2_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
        job: &["MPIRUN_ID"],
        imitates: &["hydra", "pmi"],
        ..USUAL
    },
    HYDRA,
    // With -pmi-port.
    Launcher {
        is_marked: |own| own.has("PMI_ID") && (own.has("MPI_LOCALRANKID") || own.has("PMI_PORT")),
        rank: "PMI_ID",
        size: &[],
        has_size_in_server: true,
        ..HYDRA
    },
    Launcher {
        key: "flux",
        name: "Flux",
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        local_rank: Some("FLUX_TASK_LOCAL_ID"),
        job: &["FLUX_JOB_ID"],
        imitates: &["hydra", "pals", "pmi", "pmix"],
        starts_daemons: true,
        ..USUAL
    },
    Launcher {
        key: "slurm",
        name: "Slurm",
        tier: Tier::Outer,
        is_marked: quirks::is_slurm_task,
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: Some("SLURM_LOCALID"),
        amend: quirks::slurm_local_size,
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        imitates: &["pals", "pmi", "pmix"],
        starts_daemons: true,
        ..USUAL
    },
    Launcher {
        key: "pals",
        name: "PALS",
        rank: "PALS_RANKID",
        local_rank: Some("PALS_LOCAL_RANKID"),
        local_size: Some("PALS_LOCAL_SIZE"),
        job: &["PALS_APID"],
        imitates: &["hydra", "pmi", "pmix"],
        ..USUAL
    },
    Launcher {
        key: "pmi",
        name: "PMI",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_rank: Some("PMI_LOCAL_RANK"),
        local_size: Some("PMI_LOCAL_SIZE"),
        job: &["PMI_JOBID"],
        ..USUAL
    },
    Launcher {
        key: "pmix",
        name: "PMIx",
        rank: "PMIX_RANK",
        job: &["PMIX_NAMESPACE"],
        has_size_in_server: true,
        ..USUAL
    },
    Launcher {
        key: "env",
        name: "the environment",
        tier: Tier::Outer,
        // RANK alone could be anyone's.
        is_marked: |own| own.has("LOCAL_RANK") || own.has("WORLD_SIZE"),
        is_plain: true,
        ..TORCHRUN
    },
];

impl Launcher {
    /// Whether it has left its variables in `own`.
    pub(super) fn is_in(&self, own: &Environment) -> bool {
        let mut ranks = self.local_rank.into_iter().chain([self.rank]);
        ranks.any(|name| own.has(name)) && (self.is_marked)(own)
    }

    pub(super) fn size_in(&self, own: &Environment) -> Option<&'static str> {
        self.size.iter().copied().find(|name| own.has(name))
    }

    /// Whether it may have set `other`'s variables in `own`. Slurm's PMIx server signs its namespaces.
    pub(super) fn imitates(&self, other: &Self, own: &Environment) -> bool {
        let namespace = own.text("PMIX_NAMESPACE").filter(|_| other.key == "pmix");
        self.imitates.contains(&other.key)
            && namespace.is_none_or(|it| it.starts_with("slurm.") == (self.key == "slurm"))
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
