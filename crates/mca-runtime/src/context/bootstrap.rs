//! Finds the other processes of the job.

use std::time::Duration;

use mca_core::machine::Launch;
use mca_core::param::Params;
use mca_core::{BootstrapError, BootstrapFramework, Catalog, Exchange};
use mca_topo::launcher::{self, Environment};

use super::Context;
use crate::Error;
use crate::guard::keeping_signals;

/// What the launcher says of this process, in its variables or else through its server.
pub(super) fn launch(
    catalog: &Catalog,
    params: &Params,
    given_local_rank: Option<u32>,
    warnings: &mut Vec<String>,
) -> Result<Option<Launch>, Error> {
    let believed = params.text("bootstrap_launcher").unwrap_or("auto");
    let found = launcher::launch(&Environment::current(), Environment::ancestors(), believed)?;
    warnings.extend(found.warnings);
    let Some(mut launch) = found.launch else {
        return Ok(None);
    };
    if launch
        .size
        .or(launch.local_rank)
        .or(given_local_rank)
        .is_none()
    {
        let mut cause = String::new();
        for member in catalog.candidates::<BootstrapFramework>(params)?.chosen {
            let asked = keeping_signals(|| member.component.complete(&mut launch, params));
            if let Err(BootstrapError::Failed(why)) = asked {
                cause = format!(": {why}");
            }
        }
        if launch.local_rank.is_none() {
            warnings.push(format!(
                "{} gives no local rank, so the ranks of a host may all take one NIC; bind them to \
                 CPUs, or give each its GPU or its local rank{cause}",
                launch.launcher
            ));
        }
    }
    Ok(Some(launch))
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
    pub(crate) fn bootstrap(&self) -> Result<Box<dyn Exchange>, Error> {
        let mut joined = None;
        let selected = self
            .catalog()
            .select::<BootstrapFramework>(self.params(), |member| {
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
