//! What a launcher's row in the table cannot say with the name of a variable.

use mca_core::machine::Launch;

use super::environment::Environment;
use crate::Error;

/// A batch script and `salloc`'s shell have rank 0 too, yet no other rank is running.
pub(super) fn is_slurm_task(own: &Environment) -> bool {
    /// Slurm numbers its batch, extern and interactive steps from here up.
    const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
    let nonzero = |name| own.text(name).is_some_and(|text| text != "0");
    match own.text("SLURM_STEP_ID").or(own.text("SLURM_STEPID")) {
        Some(step) => step.parse().is_ok_and(|id: u32| id < FIRST_SPECIAL_STEP),
        None => ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"]
            .into_iter()
            .any(nonzero),
    }
}

/// This node's entry in a list such as `2(x3),1`.
pub(super) fn slurm_local_size(launch: &mut Launch, own: &Environment) -> Result<(), Error> {
    const LIST: &str = "SLURM_STEP_TASKS_PER_NODE";
    let (Some(list), Some(mut node)) = (own.text(LIST), own.number("SLURM_NODEID")?) else {
        return Ok(());
    };
    for run in list.split(',') {
        let repeated = run.strip_suffix(')').and_then(|run| run.split_once("(x"));
        let (tasks, nodes) = repeated.unwrap_or((run, "1"));
        let (Ok(tasks), Ok(nodes)) = (tasks.parse(), nodes.parse::<u32>()) else {
            return Err(own.error(LIST, "is not a list of task counts like 2(x3),1"));
        };
        if node < nodes {
            launch.local_size = Some(tasks);
            break;
        }
        node -= nodes;
    }
    Ok(())
}

/// `LOCAL_RANK` doubles as a GPU's number, so it is 0 on every rank that sees only its own GPU. Where hosts have equally
/// many ranks, in blocks, the rank tells the true one.
pub(super) fn true_local_rank(launch: &mut Launch, own: &Environment) -> Result<(), Error> {
    if let (Some(rank), Some(size)) = (launch.rank, launch.size)
        && let (Some(0), Some(here)) = (launch.local_rank, launch.local_size)
        && let Ok(hosts) = own.number("GROUP_WORLD_SIZE")
    {
        let hosts = hosts.unwrap_or(size / here);
        // Others than torchrun may deal ranks round the hosts, which makes the first few local rank 0.
        let may_be_dealt = !own.has("TORCHELASTIC_RUN_ID") && rank < hosts;
        if hosts.checked_mul(here) == Some(size) && !may_be_dealt {
            launch.local_rank = Some(rank % here);
        }
    }
    Ok(())
}
