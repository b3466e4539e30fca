//! Finds the other processes of the job.

use std::time::Duration;

use mca_core::machine::{Launch, Machine, Nic, PortState};
use mca_core::param::Params;
use mca_core::{BootstrapError, BootstrapFramework, Exchange};
use mca_topo::launcher::{self, Environment};

use super::Context;
use crate::Error;
use crate::guard::keeping_signals;

/// What the launcher's variables say of this process.
pub(super) fn launch(params: &Params, warnings: &mut Vec<String>) -> Result<Option<Launch>, Error> {
    let believed = params.text("bootstrap_launcher").unwrap_or("auto");
    let found = launcher::launch(&Environment::current(), Environment::ancestors(), believed)?;
    warnings.extend(found.warnings);
    Ok(found.launch)
}

/// The warning for a launcher that tells nothing but the rank, on a host with a choice of ports.
///
/// A PMIx server knows more, but PRRTE's counts a rank that has asked and left as gone from the job.
pub(super) fn unplaced(launch: &Launch, machine: &Machine) -> Option<String> {
    let leads_out = |nic: &&Nic| {
        let has_address = nic.addresses.iter().any(|at| !at.address().is_loopback());
        nic.state != PortState::Down && (has_address || nic.rdma.is_some())
    };
    let has_choice = machine.nics.iter().filter(leads_out).count() > 1;
    let has_only_rank = launch.rank.is_some() && launch.size.or(launch.local_rank).is_none();
    (has_choice && has_only_rank).then(|| {
        format!(
            "{} gives no local rank, so ranks that choose without joining a job may all take one NIC; \
             give each its GPU or its local rank",
            launch.launcher
        )
    })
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
