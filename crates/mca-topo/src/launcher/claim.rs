//! What one launcher's variables say.

use std::cmp::{Ordering, Reverse};
use std::fmt;

use mca_core::machine::Launch;

use super::environment::Environment;
use super::table::{Launcher, Tier};
use crate::Error;

#[derive(Debug)]
pub(super) struct Claim {
    pub(super) launcher: &'static Launcher,
    pub(super) launch: Launch,
    /// How many ancestors already had this rank, size and job.
    age: usize,
}

impl Claim {
    pub(super) fn read(
        launcher: &'static Launcher,
        own: &Environment,
        ancestors: &[Environment],
    ) -> Result<Self, Error> {
        let size = launcher.size_in(own);
        let mut launch = Launch::default();
        launch.launcher = launcher.name.to_owned();
        (launch.rank, launch.size) = position(own, Some(launcher.rank), size)?;
        (launch.local_rank, launch.local_size) =
            position(own, launcher.local_rank, launcher.local_size)?;
        (launcher.amend)(&mut launch, own)?;
        if launch.size == Some(1) && launch.local_rank.unwrap_or(0) == 0 {
            (launch.local_rank, launch.local_size) = (Some(0), launch.local_size.or(Some(1)));
        }
        let has_them = |ancestor: &&Environment| {
            let mut names = launcher.job.iter().chain(&size).chain([&launcher.rank]);
            names.all(|name| ancestor.text(name) == own.text(name))
        };
        Ok(Self {
            launcher,
            launch,
            age: ancestors.iter().take_while(has_them).count(),
        })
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
        let has_sizes = mine.size.is_some() && theirs.size.is_some();
        let may_have_set = match other.launcher.is_plain {
            true => !self.launcher.is_plain && (has_sizes || theirs.size != Some(1)),
            false => self.launcher.imitates(other.launcher, own),
        };
        let is_in_time = match other.age.cmp(&self.age) {
            Ordering::Greater => false,
            Ordering::Equal => true,
            // A wrapper's copy, unless it may be a launcher whose size is not seen.
            Ordering::Less => other.launcher.is_plain || has_sizes,
        };
        may_have_set
            && is_in_time
            && !self.contradicts(other)
            && (has_sizes || !differ(mine.local_size, theirs.local_size))
    }

    /// Greater for the launcher that is further in.
    ///
    /// A plain job of one is only a default, which hooks and wrappers set anywhere. Otherwise ancestors settle it, unless
    /// one daemon or script has set both launchers' variables. Custom then decides: torchrun starts no launcher, a launcher
    /// of one process starts the other, and batch systems and scripts are outside the rest. Of those two, the inner one
    /// has started more ranks.
    pub(super) fn depth(&self) -> impl Ord + use<> {
        let (Launcher { tier, is_plain, .. }, size) = (self.launcher, self.launch.size);
        (
            !is_plain || size != Some(1),
            Reverse(self.age),
            *tier == Tier::Inner,
            size != Some(1),
            *tier,
            (*tier == Tier::Outer).then_some((size, !is_plain)),
        )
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
