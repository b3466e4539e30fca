//! A process's rank, from the variables of whatever started it.

use std::ffi::OsString;

use mca_core::machine::Launch;

use crate::Error;

struct Launcher {
    name: &'static str,
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    local_rank: Option<&'static str>,
    local_size: Option<&'static str>,
}

const TORCHRUN: &str = "torchrun";
const SLURM: &str = "Slurm";

/// Innermost first: a launcher's children inherit the variables of the one that started it.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        name: TORCHRUN,
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_rank: Some("LOCAL_RANK"),
        local_size: Some("LOCAL_WORLD_SIZE"),
    },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: Some("OMPI_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
    },
    Launcher {
        name: "MVAPICH",
        rank: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        local_rank: Some("MV2_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
    },
    Launcher {
        name: "Hydra",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_rank: Some("MPI_LOCALRANKID"),
        local_size: Some("MPI_LOCALNRANKS"),
    },
    Launcher {
        name: "PALS",
        rank: "PALS_RANKID",
        size: &[],
        local_rank: Some("PALS_LOCAL_RANKID"),
        local_size: Some("PALS_LOCAL_SIZE"),
    },
    Launcher {
        name: "Flux",
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        local_rank: Some("FLUX_TASK_LOCAL_ID"),
        local_size: None,
    },
    Launcher {
        name: SLURM,
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        local_rank: Some("SLURM_LOCALID"),
        local_size: None,
    },
    Launcher {
        name: "Cray PMI",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_rank: Some("PMI_LOCAL_RANK"),
        local_size: Some("PMI_LOCAL_SIZE"),
    },
    Launcher {
        name: "PMIx",
        rank: "PMIX_RANK",
        size: &[],
        local_rank: None,
        local_size: None,
    },
];

/// Slurm numbers its batch, extern and interactive steps from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// What the innermost launcher says of this process, or `None` outside any.
///
/// `environment` looks a variable up: `|name| std::env::var_os(name)` for the real one. All values
/// come from one launcher.
pub fn launch(environment: impl Fn(&str) -> Option<OsString>) -> Result<Option<Launch>, Error> {
    let variables = Variables(&environment);
    let present = LAUNCHERS
        .iter()
        .filter_map(|launcher| Some((variables.gaps(launcher)?, launcher)));
    present
        .min_by_key(|(gaps, _)| *gaps)
        .map(|(_, launcher)| variables.read(launcher))
        .transpose()
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    fn text(&self, name: &str) -> Option<String> {
        let text = self.0(name)?.to_string_lossy().trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    fn error(&self, name: &str, problem: impl Into<String>) -> Error {
        Error::Launcher {
            variable: name.to_owned(),
            value: self.text(name).unwrap_or_default(),
            problem: problem.into(),
        }
    }

    fn number(&self, name: Option<&str>) -> Result<Option<u32>, Error> {
        let Some(name) = name else { return Ok(None) };
        let number = self.text(name).map(|text| text.parse()).transpose();
        number.map_err(|_| self.error(name, "is not a whole number from 0 to 4294967295"))
    }

    /// How much of `launcher`'s set is missing, or `None` if it did not start this process.
    ///
    /// Launchers imitate parts of each other's sets, so a whole set beats a part of one.
    fn gaps(&self, launcher: &Launcher) -> Option<u8> {
        if launcher.name == SLURM && !self.is_slurm_task() {
            return None;
        }
        let local_rank = launcher.local_rank.and_then(|name| self.text(name));
        match (self.text(launcher.rank), local_rank) {
            (Some(_), Some(_)) => Some(0),
            (None, Some(_)) => Some(1),
            // `RANK` alone could be anyone's.
            (Some(_), None) if launcher.name != TORCHRUN => Some(2),
            _ => None,
        }
    }

    /// A batch script and `salloc`'s shell have rank 0 too, yet no other rank is running.
    fn is_slurm_task(&self) -> bool {
        let nonzero = |name| self.text(name).is_some_and(|text| text != "0");
        match self.text("SLURM_STEP_ID").or(self.text("SLURM_STEPID")) {
            Some(step) => step.parse().is_ok_and(|id: u32| id < FIRST_SPECIAL_STEP),
            None => ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"]
                .into_iter()
                .any(nonzero),
        }
    }

    /// A position and the count that it must stay below.
    fn position(
        &self,
        rank: Option<&str>,
        size: Option<&str>,
    ) -> Result<(Option<u32>, Option<u32>), Error> {
        let values = (self.number(rank)?, self.number(size)?);
        match (rank.zip(values.0), size.zip(values.1)) {
            (_, Some((size, 0))) => Err(self.error(size, "must be at least 1")),
            (Some((rank, position)), Some((size, count))) if position >= count => {
                Err(self.error(rank, format!("must be less than {size}={count}")))
            }
            _ => Ok(values),
        }
    }

    fn read(&self, launcher: &Launcher) -> Result<Launch, Error> {
        let size = launcher.size.iter().find(|name| self.text(name).is_some());
        let mut launch = Launch::default();
        launch.launcher = launcher.name.to_owned();
        (launch.rank, launch.size) = self.position(Some(launcher.rank), size.copied())?;
        (launch.local_rank, launch.local_size) =
            self.position(launcher.local_rank, launcher.local_size)?;
        if launcher.name == SLURM {
            launch.local_size = self.slurm_local_size()?;
        }
        Ok(launch)
    }

    /// This node's entry in a list such as `2(x3),1`.
    fn slurm_local_size(&self) -> Result<Option<u32>, Error> {
        const LIST: &str = "SLURM_STEP_TASKS_PER_NODE";
        let (Some(list), Some(mut node)) = (self.text(LIST), self.number(Some("SLURM_NODEID"))?)
        else {
            return Ok(None);
        };
        for run in list.split(',') {
            let repeated = run.strip_suffix(')').and_then(|run| run.split_once("(x"));
            let (tasks, nodes) = repeated.unwrap_or((run, "1"));
            let (Ok(tasks), Ok(nodes)) = (tasks.parse(), nodes.parse::<u32>()) else {
                return Err(self.error(LIST, "is not a list of task counts like 2(x3),1"));
            };
            if node < nodes {
                return Ok(Some(tasks));
            }
            node -= nodes;
        }
        Ok(None)
    }
}
