//! The `bootstrap` framework: how the processes of a job first hear of each other.

use std::time::Duration;

use mca_param::{Kind, Param, Params};

use crate::framework::{Component, Framework, Selection};
use crate::machine::Launch;

/// The `bootstrap` framework.
#[derive(Debug)]
pub enum BootstrapFramework {}

impl Framework for BootstrapFramework {
    const NAME: &'static str = "bootstrap";
    const SELECTION: Selection = Selection::Single;
    type Component = dyn Bootstrap;

    fn params() -> Vec<Param> {
        let help = "How long to wait for the other ranks to publish their cards";
        vec![Param::new("timeout", Kind::Duration, "120s", help).level(2)]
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
