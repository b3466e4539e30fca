//! Deadlines on the time that a link is given.

use std::time::Duration;

/// Measures a wait by the times given to [`Link::tick`](super::Link::tick), and never overstates it.
///
/// The latest tick may be hours old when a wait begins, so counting starts at a later one.
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    since: Duration,
    is_counting: bool,
}

impl Stopwatch {
    /// For a wait that begins now.
    pub fn start(latest_tick: Duration) -> Self {
        Self {
            since: latest_tick,
            is_counting: false,
        }
    }

    /// How long the wait has lasted, at least.
    pub fn elapsed(&mut self, latest_tick: Duration) -> Duration {
        if !self.is_counting && latest_tick > self.since {
            (self.since, self.is_counting) = (latest_tick, true);
        }
        latest_tick.saturating_sub(self.since)
    }
}
