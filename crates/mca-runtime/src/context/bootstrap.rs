//! Finds the other processes of the job.

use std::time::Duration;

use mca_core::{BootstrapError, BootstrapFramework, Exchange};

use super::Context;
use crate::Error;
use crate::guard::keeping_signals;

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
