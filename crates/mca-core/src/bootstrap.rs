//! The `bootstrap` framework: how the processes of a job first hear of each other.

use std::time::{Duration, Instant};

use mca_param::{Kind, Param, Params};

use crate::framework::{Component, Framework, Selection};
use crate::machine::Launch;
use crate::stopwatch::Stopwatch;

/// The `bootstrap` framework.
#[derive(Debug)]
pub enum BootstrapFramework {}

impl Framework for BootstrapFramework {
    const NAME: &'static str = "bootstrap";
    const SELECTION: Selection = Selection::Single;
    type Component = dyn Bootstrap;

    fn params() -> Vec<Param> {
        let help = "How long to wait for the other ranks to publish their cards";
        let launcher = "The launcher to believe where the variables of two disagree: torchrun, openmpi, \
                        mvapich, hydra, flux, slurm, pals, pmi, pmix, or env for a plain RANK. auto takes \
                        the innermost, and warns";
        let job = "A name that keeps this job apart from others in a folder or at MASTER_ADDR; empty \
                   takes the launcher's";
        vec![
            Param::new("job", Kind::Text, "", job).level(2),
            Param::new("timeout", Kind::Duration, "120s", help).level(2),
            Param::new("launcher", Kind::Text, "auto", launcher).level(2),
        ]
    }
}

/// A way to reach the other processes of a job before any link is open.
pub trait Bootstrap: Component {
    /// Joins the job. `launch` is what the launcher's variables say, if there is one.
    fn join(
        &self,
        launch: Option<&Launch>,
        params: &Params,
    ) -> Result<Box<dyn Exchange>, BootstrapError>;
}

/// This process's membership of a job.
pub trait Exchange: Send {
    /// This process's rank.
    fn rank(&self) -> u32;
    /// How many ranks the job has.
    fn size(&self) -> u32;
    /// Publishes `mine` and returns every rank's, in rank order. Every rank calls it equally often.
    fn all_gather(
        &mut self,
        mine: &[u8],
        timeout: Duration,
    ) -> Result<Vec<Vec<u8>>, BootstrapError>;
    /// Lets go of what only gathering needs. No round follows, but the membership lasts until it is dropped.
    fn finish(&mut self) {}
}

/// The name that keeps the job apart from others: `bootstrap_job`, else the launcher's.
pub fn job_name<'a>(launch: Option<&'a Launch>, params: &'a Params) -> Option<&'a str> {
    let given = params.text("bootstrap_job").filter(|job| !job.is_empty());
    given.or_else(|| launch?.job.as_deref())
}

/// Why a job could not be joined. The text names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BootstrapError {
    /// The component does not apply here, so the next one is tried.
    #[error("{0}")]
    Unavailable(String),
    /// The component applies, and failed.
    #[error("{0}")]
    Failed(String),
}

/// How long a wait for other ranks may last. Time for which the process is suspended does not count.
#[derive(Debug)]
pub struct Patience {
    start: Instant,
    waited: Stopwatch,
    timeout: Duration,
}

impl Patience {
    /// Starts a wait.
    pub fn new(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            waited: Stopwatch::start(Duration::ZERO),
            timeout,
        }
    }

    /// How long the whole wait may last.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long to block before asking again, or `None` once the time is up.
    ///
    /// It is a part of the time waited so far: quick starts stay quick, and slow ones spare a server that is polled.
    pub fn pause(&mut self) -> Option<Duration> {
        let waited = self.waited.read(self.start.elapsed());
        let pause = (waited / 16).clamp(Duration::from_micros(10), Duration::from_millis(200));
        (waited < self.timeout).then(|| pause.min(self.timeout - waited))
    }
}

/// The ranks below `size` that are not present, as `rank 3` or `ranks 1, 4-7`.
pub fn missing_ranks(mut present: Vec<u32>, size: u32) -> Option<String> {
    const SHOWN: usize = 20;
    present.retain(|&rank| rank < size);
    let count = size as usize - present.len().min(size as usize);
    present.push(size);
    present.sort_unstable();
    let mut gaps = Vec::new();
    let mut next = 0;
    for rank in present {
        match rank.saturating_sub(next) {
            0 => {}
            1 => gaps.push(next.to_string()),
            _ => gaps.push(format!("{next}-{}", rank - 1)),
        }
        next = rank.saturating_add(1);
    }
    if gaps.len() > SHOWN {
        gaps.truncate(SHOWN);
        gaps.push(format!("and more ({count} in all)"));
    }
    let noun = if count == 1 { "rank" } else { "ranks" };
    (count > 0).then(|| format!("{noun} {}", gaps.join(", ")))
}
