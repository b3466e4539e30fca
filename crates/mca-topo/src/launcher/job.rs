//! What tells a job from others, so that they do not mix where they meet.

use super::claim::Claim;
use super::environment::Environment;

/// The first that is set counts.
const BATCH_JOBS: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

/// The launcher's own name for its job. torchrun writes `none` for none.
pub(super) fn given(claim: &Claim, own: &Environment, ancestors: &[Environment]) -> Option<String> {
    let variables = claim.launcher.job.iter().filter_map(|it| own.text(it));
    let option = claim.launcher.job_option;
    let option = option.and_then(|option| ancestors.iter().find_map(|it| it.argument(option)));
    joined(variables.filter(|&it| it != "none").chain(option))
}

/// A name that all ranks of the job have, made as unique as it can be.
pub(super) fn name(
    inner: &Claim,
    given: Option<String>,
    own: &Environment,
    host: &str,
) -> Option<String> {
    // torchrun's agents have met at the master's address, whichever batch jobs they are in.
    let has_met = own.text("TORCHELASTIC_USE_AGENT_STORE");
    let has_met =
        inner.launcher.has_master && has_met.is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let batch = BATCH_JOBS.iter().find_map(|it| own.text(it));
    // Users choose torchrun's name, and often the same one each time.
    let is_unique = given.is_some() && !inner.launcher.has_master;
    let is_one_host = inner.launch.size.is_some() && inner.launch.local_size == inner.launch.size;
    let name = given.as_deref().or(batch.filter(|_| !has_met));
    joined(
        name.into_iter()
            .chain((is_one_host && !is_unique).then_some(host)),
    )
}

/// Where rank 0 is. It is no part of the name, since ranks may spell it differently.
pub(super) fn master(inner: &Claim, own: &Environment) -> Option<(String, String)> {
    let host = own
        .text("MASTER_ADDR")
        .filter(|_| inner.launcher.has_master)?;
    let port = own.text("MASTER_PORT").unwrap_or_default();
    Some((host.trim_matches(['[', ']']).to_owned(), port.to_owned()))
}

fn joined<'a>(parts: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(Vec::from_iter(parts).join(":")).filter(|name| !name.is_empty())
}
