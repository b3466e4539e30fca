//! A process's place in its job, from the variables of whatever started it.
//!
//! ```
//! use mca_topo::launcher::{Environment, launch};
//!
//! let own = Environment::new([("RANK", "1"), ("WORLD_SIZE", "2")], []);
//! let found = launch(&own, [], "auto", "host")?.launch.unwrap();
//! assert_eq!((found.rank, found.size), (Some(1), Some(2)));
//! # Ok::<(), mca_topo::Error>(())
//! ```

mod claim;
mod environment;
mod job;
mod quirks;
mod table;

use std::cmp::Reverse;

use mca_core::machine::Launch;

use self::claim::Claim;
pub use self::environment::Environment;
use self::table::{LAUNCHERS, Launcher};
use crate::Error;

/// What [`launch`] finds.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Launched {
    /// What the innermost launcher says, or `None` outside any.
    pub launch: Option<Launch>,
    /// One for each other launcher that says something else.
    pub warnings: Vec<String>,
}

/// Reads the launchers' variables in `own`.
///
/// A launcher's children inherit the variables of any launcher around it. `ancestors`, parent first, show which were set
/// last; they are read only under a launcher. `believed` is the parameter `bootstrap_launcher`, and `host` the
/// [identity](mca_core::machine::Machine::host_id) of this host.
///
/// # Errors
/// If a variable holds nonsense, or two launchers disagree and nothing tells which is the inner one.
pub fn launch(
    own: &Environment,
    ancestors: impl IntoIterator<Item = Environment>,
    believed: &str,
    host: &str,
) -> Result<Launched, Error> {
    let present = present(own);
    let believed = table::named(believed)?.filter(|&key| present.iter().any(|it| it.key == key));
    if present.is_empty() {
        return Ok(Launched::default());
    }
    let ancestors = Vec::from_iter(ancestors);
    let (mut claims, mut warnings) = (Vec::new(), Vec::new());
    for &launcher in &present {
        match Claim::read(launcher, own, &ancestors) {
            Ok(claim) => claims.push(claim),
            Err(_) if believed.is_some_and(|key| key != launcher.key) => {}
            // Names as plain as these may be anyone's.
            Err(error) if launcher.is_plain && believed.is_none() && !claims.is_empty() => {
                warnings.push(error.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    if claims.iter().any(|claim| claim.launch.rank.is_some()) {
        claims.retain(|claim| claim.launch.rank.is_some());
    }
    let is_named = |claim: &&Claim| Some(claim.launcher.key) == believed;
    let is_original = |claim: &&Claim| !claims.iter().any(|other| other.explains(claim, own));
    let mut rivals = Vec::from_iter(claims.iter().filter(is_named));
    if rivals.is_empty() {
        rivals.extend(claims.iter().filter(is_original));
    }
    rivals.sort_by_key(|claim| Reverse(claim.depth()));
    let Some((&inner, outer)) = rivals.split_first() else {
        return Ok(Launched::default());
    };
    for outer in outer {
        warnings.extend(disagreement(inner, outer, &ancestors)?);
    }

    let mut launch = inner.launch.clone();
    let mut given = job::given(inner, own, &ancestors);
    let mut outside = Vec::from_iter(present.iter().map(|launcher| launcher.rank));
    outside.retain(|&rank| rank != inner.launcher.rank && own.has(rank));
    let is_kin = |other: &&Claim| inner.explains(other, own) || other.explains(inner, own);
    for kin in claims.iter().filter(is_kin) {
        outside.retain(|&rank| rank != kin.launcher.rank);
        if !inner.launcher.has_size_in_server {
            launch.size = launch.size.or(kin.launch.size);
        }
        launch.local_rank = launch.local_rank.or(kin.launch.local_rank);
        if launch.local_rank == kin.launch.local_rank {
            launch.local_size = launch.local_size.or(kin.launch.local_size);
        }
        if inner.launcher.imitates(kin.launcher, own) {
            given = given.or_else(|| job::given(kin, own, &ancestors));
        }
    }
    launch.inherited = outside.into_iter().map(String::from).collect();
    launch.job = job::name(inner, given, own, host);
    launch.master = job::master(inner, own);
    let launch = Some(launch);
    Ok(Launched { launch, warnings })
}

/// A variable that speaks of other ranks although no launcher started this process, with what to do about it.
pub fn sign_of_other_ranks(own: &Environment) -> Option<String> {
    const BY_HAND: &str = "set both RANK and WORLD_SIZE";
    let signs = [
        ("WORLD_SIZE", 1, BY_HAND),
        ("RANK", 0, BY_HAND),
        ("SLURM_NTASKS", 1, "start it with srun"),
        ("PBS_NP", 1, "start it with mpiexec"),
        ("LSB_DJOB_NUMPROC", 1, "start it with mpirun"),
    ];
    signs.into_iter().find_map(|(name, alone, remedy)| {
        let number = own.number(name).ok()?.filter(|&number| number > alone)?;
        Some(format!("{name}={number}; to join other ranks, {remedy}"))
    })
}

/// The launchers that have left variables here, one for each rank variable.
fn present(own: &Environment) -> Vec<&'static Launcher> {
    let mut present: Vec<&Launcher> = Vec::new();
    for launcher in LAUNCHERS.iter().filter(|launcher| launcher.is_in(own)) {
        if present.iter().all(|it| it.rank != launcher.rank) {
            present.push(launcher);
        }
    }
    present
}

/// The warning for an outer launcher that says something else. One that runs inside itself needs none.
fn disagreement(
    inner: &Claim,
    outer: &Claim,
    ancestors: &[Environment],
) -> Result<Option<String>, Error> {
    let (key, other) = (inner.launcher.key, outer.launcher.key);
    if key == other
        || outer.place() == inner.place()
        || has_started_a_daemon(outer.launcher, ancestors)
    {
        return Ok(None);
    }
    if outer.depth() == inner.depth() && outer.contradicts(inner) {
        return Err(Error::Launchers {
            problem: format!(
                "two launchers disagree, and nothing tells which is the inner one: {inner}, but \
                 {outer}. Set bootstrap_launcher to {key} or {other}"
            ),
        });
    }
    Ok(Some(format!(
        "two launchers disagree: {inner}, but {outer}. The first is taken for the inner one; set \
         bootstrap_launcher to {key} if that is right, or to {other} if not"
    )))
}

/// If so, the two are one launch.
fn has_started_a_daemon(launcher: &Launcher, ancestors: &[Environment]) -> bool {
    const DAEMONS: [&str; 4] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy"];
    let task = ancestors.iter().take_while(|it| launcher.is_in(it)).last();
    launcher.starts_daemons && task.is_some_and(|task| DAEMONS.contains(&task.program()))
}
