//! A process's place in its job, from the variables of whatever started it.
//!
//! ```
//! use mca_topo::launcher::{Environment, launch};
//!
//! let own = Environment::new([("RANK", "1"), ("WORLD_SIZE", "2")], []);
//! let found = launch(&own, [], "auto")?.launch.unwrap();
//! assert_eq!((found.rank, found.size), (Some(1), Some(2)));
//! # Ok::<(), mca_topo::Error>(())
//! ```

mod claim;
mod environment;
mod table;

use std::cell::LazyCell;
use std::cmp::Reverse;

use mca_core::machine::Launch;

use self::claim::Claim;
pub use self::environment::Environment;
use self::table::{Id, LAUNCHERS, Launcher, Tier};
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
/// last; they are read only if need be. `believed` is the parameter `bootstrap_launcher`.
///
/// # Errors
/// If a variable holds nonsense, or two launchers disagree and nothing tells which is the inner one.
pub fn launch(
    own: &Environment,
    ancestors: impl IntoIterator<Item = Environment>,
    believed: &str,
) -> Result<Launched, Error> {
    let believed = table::named(believed)?;
    let ancestors = LazyCell::new(|| Vec::from_iter(ancestors));
    let mut warnings = Vec::new();
    let claims = claims(own, &mut warnings)?;
    let is_copy = |claim: &&Claim| claims.iter().any(|other| other.explains(claim, own));
    let mut rivals: Vec<_> = claims.iter().filter(|claim| !is_copy(claim)).collect();
    if let Some(named) = claims.iter().find(|it| Some(it.launcher.key) == believed) {
        rivals = vec![named];
    }
    let depth = |claim: &Claim| depth(claim, own, &ancestors);
    if rivals.len() > 1 {
        rivals.sort_by_cached_key(|claim| Reverse(depth(claim)));
    }
    let Some((inner, outer)) = rivals.split_first() else {
        return Ok(Launched::default());
    };
    for outer in outer {
        if outer.place() == inner.place() || has_started_a_daemon(outer.launcher, &ancestors) {
            continue;
        }
        let (key, other) = (inner.launcher.key, outer.launcher.key);
        if depth(outer) == depth(inner) && outer.contradicts(inner) {
            return Err(Error::Launchers {
                problem: format!(
                    "two launchers disagree, and nothing tells which is the inner one: {inner}, but \
                     {outer}. Set bootstrap_launcher to {key} or {other}"
                ),
            });
        }
        warnings.push(format!(
            "two launchers disagree: {inner}, but {outer}. The first is taken for the inner one; set \
             bootstrap_launcher to {key} if that is right, or to {other} if not"
        ));
    }

    let mut launch = inner.launch.clone();
    launch.job = inner.job(own, || &ancestors);
    for other in claims
        .iter()
        .filter(|it| it.launcher.id != inner.launcher.id)
    {
        if inner.explains(other, own) || other.explains(inner, own) {
            launch.size = launch.size.or(other.launch.size);
            launch.local_rank = launch.local_rank.or(other.launch.local_rank);
            if launch.local_rank == other.launch.local_rank {
                launch.local_size = launch.local_size.or(other.launch.local_size);
            }
        } else {
            launch.inherited.push(other.launcher.rank.to_owned());
        }
    }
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

/// What each launcher says that has left variables here.
fn claims(own: &Environment, warnings: &mut Vec<String>) -> Result<Vec<Claim>, Error> {
    let mut claims: Vec<Claim> = Vec::new();
    for launcher in LAUNCHERS.iter().filter(|launcher| launcher.is_in(own)) {
        if claims.iter().any(|it| it.launcher.rank == launcher.rank) {
            continue;
        }
        match Claim::read(launcher, own) {
            Ok(claim) => claims.push(claim),
            // Names as plain as these may be anyone's.
            Err(error) if launcher.id == Id::Plain && !claims.is_empty() => {
                warnings.push(error.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    if claims.iter().any(|claim| claim.launch.rank.is_some()) {
        claims.retain(|claim| claim.launch.rank.is_some());
    }
    Ok(claims)
}

/// How many ancestors already had this launcher's rank and size.
fn age(claim: &Claim, own: &Environment, ancestors: &[Environment]) -> usize {
    let size = claim.launcher.size.iter().find(|name| own.has(name));
    let has_them = |ancestor: &&Environment| {
        let mut names = size.into_iter().chain([&claim.launcher.rank]);
        names.all(|name| ancestor.text(name) == own.text(name))
    };
    ancestors.iter().take_while(has_them).count()
}

/// In an allocation `mpirun` starts its daemons through the batch system, in place of ssh. That is still one launch.
fn has_started_a_daemon(launcher: &Launcher, ancestors: &[Environment]) -> bool {
    const DAEMONS: [&str; 4] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy"];
    let task = ancestors.iter().take_while(|it| launcher.is_in(it)).last();
    matches!(launcher.id, Id::Slurm | Id::Flux)
        && task.is_some_and(|task| DAEMONS.contains(&task.program()))
}

/// Greater for the launcher that is further in.
///
/// Ancestors settle it, unless one daemon or script has set both launchers' variables. Custom then decides: torchrun
/// starts no launcher, a launcher of one process starts the other, and batch systems and scripts are outside the rest.
/// Of those two, the inner one has started more ranks.
fn depth(claim: &Claim, own: &Environment, ancestors: &[Environment]) -> impl Ord + use<> {
    let launcher = claim.launcher;
    let among_outer = (claim.launch.size, launcher.id != Id::Plain);
    (
        Reverse(age(claim, own, ancestors)),
        launcher.tier == Tier::Inner,
        claim.launch.size != Some(1),
        launcher.tier,
        (launcher.tier == Tier::Outer).then_some(among_outer),
    )
}
