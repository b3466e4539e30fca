//! The framework `coll`.

use mca_runtime::mca_core::{Component, Framework, Selection};
use mca_runtime::param::{Kind, Param};

use crate::schedule::{Call, Schedule};

/// The framework whose components are [`Algorithm`]s. Of those that can do a call, the one of highest priority does
/// it, and among equals the one that costs least.
#[derive(Debug)]
pub enum CollFramework {}

impl Framework for CollFramework {
    const NAME: &'static str = "coll";
    const SELECTION: Selection = Selection::Multiple;
    type Component = dyn Algorithm;

    fn params() -> Vec<Param> {
        vec![
            Param::new(
                "segment_size",
                Kind::size(8..=1 << 30),
                "256KiB",
                "How much of a long collective is reduced or passed on at a time; an allreduce or reduce-scatter over a network takes four times this. Each takes at most 16 times this as scratch",
            ).level(6).job_wide(),
            Param::new(
                "local_segment_size",
                Kind::size(8..=1 << 30),
                "32KiB",
                "How much ranks that share memory reduce at a time. It is less, to stay in the cache and need no system call",
            ).level(6).job_wide(),
            Param::new(
                "latency_size",
                Kind::size(0..=1 << 30),
                "16KiB",
                "How many bytes can be moved in the time that one more message takes. More favours trees over rings",
            ).level(6).job_wide(),
        ]
    }
}

/// A way to do collectives.
///
/// ```
/// use mca_coll::{Algorithm, Call, CollFramework, Kind, Schedule};
/// use mca_runtime::mca_core::{Component, Description, register};
///
/// struct Star;
/// impl Component for Star {
///     fn describe(&self) -> Description {
///         Description::new("star", "1.0", 60, "The root sends to each rank itself")
///     }
/// }
/// impl Algorithm for Star {
///     fn cost(&self, call: &Call<'_>) -> Option<f64> {
///         let others = f64::from(call.size() - 1);
///         (call.kind() == Kind::Broadcast).then_some(call.cost(others, others * call.bytes()? as f64))
///     }
///     fn plan(&self, call: &Call<'_>, schedule: &mut Schedule) {
///         match call.rank() == call.root() {
///             true => (0..call.size()).filter(|&to| to != call.root()).for_each(|to| schedule.send(to, call.output(0))),
///             false => schedule.recv(call.root(), call.output(0)),
///         }
///     }
/// }
/// register!(CollFramework, Star);
/// ```
pub trait Algorithm: Component {
    /// A [`Call::cost`], or `None` if it cannot do this. It must be the same on every rank.
    fn cost(&self, call: &Call<'_>) -> Option<f64>;

    /// Writes this rank's steps. They are kept for later calls of the same shape.
    fn plan(&self, call: &Call<'_>, schedule: &mut Schedule);
}
