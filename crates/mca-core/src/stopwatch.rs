//! Time for deadlines.

use std::time::Duration;

/// Counts the time in which a process was running, so that no deadline passes while a job is
/// suspended. Read it at least every [`Self::LONGEST_PAUSE`] while a deadline is pending.
///
/// One longer pause does not count. Several in a row do: that is a caller who looks seldom.
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    read_at: Duration,
    elapsed: Duration,
    has_paused: bool,
}

impl Stopwatch {
    /// The longest that a waiter should sleep between two readings.
    pub const LONGEST_PAUSE: Duration = Duration::from_millis(250);

    /// Starts at zero. `now` is the time since some fixed moment.
    pub fn start(now: Duration) -> Self {
        Self {
            read_at: now,
            elapsed: Duration::ZERO,
            has_paused: false,
        }
    }

    /// Goes on from its last reading, by a clock that now reads `now`.
    pub fn restart(&mut self, now: Duration) {
        self.read_at = now;
    }

    /// The running time so far.
    #[inline]
    pub fn read(&mut self, now: Duration) -> Duration {
        if now == self.read_at {
            self.has_paused = false;
            return self.elapsed;
        }
        let pause = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        let is_long = pause > 2 * Self::LONGEST_PAUSE;
        if std::mem::replace(&mut self.has_paused, is_long) || !is_long {
            self.elapsed += pause;
        }
        self.elapsed
    }
}

#[test]
fn a_suspension_does_not_count_and_a_slow_caller_does() {
    let mut watch = Stopwatch::start(Duration::ZERO);
    let read = |ms| watch.read(Duration::from_millis(ms)).as_millis();
    let readings = [200, 9200, 9300, 10_300, 11_300].map(read);
    assert_eq!(readings, [200, 200, 300, 300, 1300]);
}
