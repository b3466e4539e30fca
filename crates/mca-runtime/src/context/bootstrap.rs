//! Finds the other processes of the job.

use std::time::Duration;

use mca_core::machine::{Launch, Machine};
use mca_core::param::Params;
use mca_core::select::Choice;
use mca_core::{BootstrapError, BootstrapFramework, Exchange};
use mca_topo::launcher::{self, Environment};

use super::Context;
use crate::Error;
use crate::guard::keeping_signals;

/// What the launcher's variables say of this process.
pub(super) fn launch(
    params: &Params,
    machine: &Machine,
    warnings: &mut Vec<String>,
) -> Result<Option<Launch>, Error> {
    let believed = params.text("bootstrap_launcher").unwrap_or("auto");
    let (own, ancestors) = (Environment::current(), Environment::ancestors());
    let found = launcher::launch(&own, ancestors, believed, &machine.host_id)?;
    warnings.extend(found.warnings);
    Ok(found.launch)
}

/// The job of a process that no launcher started.
struct Alone;

impl Exchange for Alone {
    fn rank(&self) -> u32 {
        0
    }

    fn size(&self) -> u32 {
        1
    }

    fn all_gather(&mut self, mine: &[u8], _: Duration) -> Result<Vec<Vec<u8>>, BootstrapError> {
        Ok(vec![mine.to_vec()])
    }
}

impl Context {
    /// Warns if only the local rank could have picked this process's NIC, and the launcher has not told it.
    ///
    /// [`Self::choose`] and its like do so themselves. A job that joins needs no local rank.
    ///
    /// Unstable.
    ///
    /// # Errors
    /// On that warning under `mca_strict`.
    pub fn warn_if_unplaced(&self, choice: &Choice) -> Result<(), Error> {
        let process = self.process();
        let is_guess = process.rank_unknown && process.gpu.is_none() && choice.nearest().len() > 1;
        let is_alone = |launch: &Launch| launch.local_size.or(launch.size) == Some(1);
        // A PMIx server knows it, but PRRTE's counts a rank that has asked and left as gone from the job.
        match self.launch() {
            Some(launch) if is_guess && launch.rank.is_some() && !is_alone(launch) => self.warn(&format!(
                "{} gives no local rank, so ranks that choose without joining a job may all take one NIC; \
                 give each its GPU or its local rank",
                launch.launcher
            )),
            _ => Ok(()),
        }
    }

    /// Meets the job's other ranks, and opens no link. It takes the place of [`Self::join`].
    ///
    /// Unstable.
    ///
    /// # Errors
    /// If no bootstrap applies.
    pub fn exchange(&self) -> Result<Box<dyn Exchange>, Error> {
        let mut joined = None;
        let selected = self.select::<BootstrapFramework>(|member| {
            match keeping_signals(|| member.component.join(self.launch(), self.params())) {
                Err(BootstrapError::Unavailable(why)) => return Err(why),
                answer => joined = Some(answer),
            }
            Ok(())
        })?;
        let is_alone = self.launch().is_none_or(|launch| launch.size == Some(1));
        if joined.is_none() && is_alone && !self.params().is_set("bootstrap") {
            if self.launch().is_none()
                && let Some(sign) = launcher::sign_of_other_ranks(&Environment::current())
            {
                self.warn(&format!("this process is a job of one, although {sign}"))?;
            }
            return Ok(Box::new(Alone));
        }
        let Some(joined) = joined else {
            let reasons = selected.losers.iter();
            let reasons = reasons.map(|loser| format!("\n  {}: {}", loser.name, loser.detail));
            let text = format!(
                "cannot find the job's other ranks:{}",
                String::from_iter(reasons)
            );
            return Err(BootstrapError::Unavailable(text).into());
        };
        Ok(joined?)
    }
}
