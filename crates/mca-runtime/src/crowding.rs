//! Noticing that another process wants this core.
//!
//! Spinning then only holds up the peer that is waited for. The count of ranks cannot tell that, as
//! other jobs and CPU sets have a part in it, so the scheduler is asked.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clock::Clock;

/// After this, the peer may well be waiting for this very core.
const GIVE_WAY_AFTER: Duration = Duration::from_micros(20);
/// Whoever keeps the core for longer is computing, and not waiting as we are. Giving way to that at
/// once would cost each message a whole time slice.
const LONGEST_TURN: Duration = Duration::from_micros(500);
/// For how many times of giving way a core counts as crowded once it has been taken, and how often in
/// those that is checked again.
const LASTS: u32 = 127;
const CHECK_INTERVAL: u32 = 32;
/// After a switch of processes even the clock is slow to read, so only one turn in so many is timed.
const TIMING_INTERVAL: u32 = 4;

#[derive(Default)]
pub(crate) struct Crowding(AtomicU32);

impl Crowding {
    #[inline(always)]
    pub(crate) fn is_crowded(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// Gives way if a wait has been idle for long enough, and says whether it has.
    #[inline(never)]
    pub(crate) fn relieve(&self, idle: Duration, clock: &dyn Clock) -> bool {
        self.relieve_by(idle, clock, mca_sys::preemptions)
    }

    fn relieve_by(&self, idle: Duration, clock: &dyn Clock, count: impl Fn() -> i64) -> bool {
        let left = self.0.load(Relaxed);
        if left == 0 && idle < GIVE_WAY_AFTER {
            return false;
        }
        if !left.is_multiple_of(TIMING_INTERVAL) {
            clock.give_way();
            self.0.store(left - 1, Relaxed);
            return true;
        }
        let (before, start) = (
            left.is_multiple_of(CHECK_INTERVAL).then(&count),
            clock.now(),
        );
        clock.give_way();
        let left = match clock.now().saturating_sub(start) {
            turn if turn.is_zero() || turn > LONGEST_TURN => 0,
            _ if before.is_some_and(|before| count() != before) => LASTS,
            _ => left.saturating_sub(1),
        };
        self.0.store(left, Relaxed);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::os::fd::BorrowedFd;

    use super::*;

    /// Another process takes the core for this many microseconds, unless that is 0.
    #[derive(Default)]
    struct Scheduler {
        turn: Cell<u64>,
        micros: Cell<u64>,
        switches: Cell<i64>,
    }

    impl Clock for Scheduler {
        fn now(&self) -> Duration {
            Duration::from_micros(self.micros.get())
        }

        fn give_way(&self) {
            self.micros.update(|now| now + 1 + self.turn.get());
            self.switches
                .update(|count| count + i64::from(self.turn.get() > 0));
        }

        fn sleep(&self, _: &[BorrowedFd<'_>], _: Duration) {}
    }

    #[test]
    fn a_wait_gives_way_at_once_only_while_others_that_wait_take_the_core() {
        let (crowding, scheduler) = (Crowding::default(), Scheduler::default());
        let relieve = |idle, turn| {
            scheduler.turn.set(turn);
            crowding.relieve_by(idle, &scheduler, || scheduler.switches.get())
        };
        let at_once = |turn| (0..1000).filter(|_| relieve(Duration::ZERO, turn)).count();
        assert!(relieve(GIVE_WAY_AFTER, 0) && at_once(5) == 0);
        assert!(relieve(GIVE_WAY_AFTER, 5) && at_once(5) == 1000);
        assert!((1..=LASTS as usize).contains(&at_once(0)));
        assert!(relieve(GIVE_WAY_AFTER, 5) && at_once(3000) <= TIMING_INTERVAL as usize);
        assert!(relieve(GIVE_WAY_AFTER, 3000) && at_once(3000) == 0);
    }
}
