//! Time for deadlines.

use std::time::Duration;

/// Counts the time in which a process was running, so that no deadline passes while a job is
/// suspended. Read it at least every [`Self::LONGEST_PAUSE`] while a deadline is pending.
///
/// A longer pause counts only as that much, unless it comes soon after another: that is a caller who
/// computes, and looks in between.
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    read_at: Duration,
    elapsed: Duration,
    /// What it read after the last long pause.
    resumed: Option<Duration>,
}

impl Stopwatch {
    /// The longest that a waiter should sleep between two readings.
    pub const LONGEST_PAUSE: Duration = Duration::from_millis(250);

    /// Starts at zero. `now` is the time since some fixed moment.
    pub fn start(now: Duration) -> Self {
        Self {
            read_at: now,
            elapsed: Duration::ZERO,
            resumed: None,
        }
    }

    /// Goes on from its last reading, by a clock that now reads `now`.
    pub fn restart(&mut self, now: Duration) {
        self.read_at = now;
    }

    /// Says that a deadline starts now, against which no earlier pause is to be held.
    pub fn begin_deadline(&mut self) {
        self.resumed = None;
    }

    /// The running time so far.
    #[inline]
    pub fn read(&mut self, now: Duration) -> Duration {
        let pause = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        if pause <= 2 * Self::LONGEST_PAUSE {
            self.elapsed += pause;
            return self.elapsed;
        }
        let is_habit = (self.resumed).is_some_and(|at| self.elapsed - at < Self::LONGEST_PAUSE);
        self.elapsed += if is_habit { pause } else { Self::LONGEST_PAUSE };
        *self.resumed.insert(self.elapsed)
    }
}

#[test]
fn a_suspension_does_not_count_and_a_slow_caller_does() {
    let mut watch = Stopwatch::start(Duration::ZERO);
    let read = |ms| watch.read(Duration::from_millis(ms)).as_millis();
    let readings = [200, 9200, 9500, 19_500, 19_505, 20_505].map(read);
    assert_eq!(readings, [200, 450, 750, 1000, 1005, 2005]);
}
