//! How fast a lane delivers, and how to cut a transfer so that its lanes finish together.

use std::time::Duration;

use smallvec::SmallVec;

/// Something for each of a peer's few lanes.
pub(crate) type PerLane<T> = SmallVec<[T; 4]>;

/// Below this, a second lane costs more than it saves.
pub(crate) const MIN_STRIPE: usize = 32 << 10;
/// The stated rate counts as so many seconds of measurement, and fades away over ten times as many.
const PRIOR: f64 = 0.004;
/// How many seconds of measurement are remembered.
const MEMORY: f64 = 0.3;
/// A lane is asked for this many seconds' worth at once. A longer wait is mostly the peer's doing.
const HORIZON: f64 = 0.1;
/// What a lane that has yet to show its rate is asked for.
const FIRST_WINDOW: usize = 1 << 20;
/// More than the data that a request for more can be queued behind.
const LEAST_WINDOW: usize = 4 << 20;
/// An idle lane that is passed over seems a little faster each time, so that it is measured again.
const FORGIVENESS: f64 = 0.998;

/// What this end has asked of a lane, and how fast that has come.
#[derive(Debug, Clone)]
pub(crate) struct Pace {
    /// Bytes per second, as stated.
    stated: f64,
    /// Bytes asked for that have not come.
    pub(crate) backlog: usize,
    delivered: usize,
    /// What has lately come, and for how long the lane was busy with it.
    bytes: f64,
    seconds: f64,
    /// The time up to which that is counted.
    counted: Duration,
}

impl Pace {
    pub(crate) fn new(bits_per_second: u64) -> Self {
        Self::at(bits_per_second.max(1) as f64 / 8.0)
    }

    fn at(stated: f64) -> Self {
        Self {
            stated,
            backlog: 0,
            delivered: 0,
            bytes: 0.0,
            seconds: 0.0,
            counted: Duration::ZERO,
        }
    }

    /// Forgets its backlog and all that was measured.
    pub(crate) fn reset(&mut self) {
        *self = Self::at(self.stated);
    }

    fn rate(&self) -> f64 {
        let prior = (PRIOR - self.seconds / 10.0).max(0.0);
        ((self.bytes + self.stated * prior) / (self.seconds + prior)).max(1.0)
    }

    #[inline]
    pub(crate) fn ask(&mut self, len: usize, now: Duration) {
        if self.backlog == 0 {
            self.counted = now;
        }
        self.backlog += len;
    }

    /// The clock moves in ticks, so a short transfer counts as none or as one, which is right on average.
    #[inline]
    pub(crate) fn deliver(&mut self, len: usize, now: Duration) {
        self.backlog -= len;
        self.delivered = self.delivered.saturating_add(len);
        if now != self.counted {
            self.count(len, now);
        }
        self.bytes += len as f64;
    }

    #[cold]
    fn count(&mut self, len: usize, now: Duration) {
        let busy = now.saturating_sub(std::mem::replace(&mut self.counted, now));
        let plausible = HORIZON.max(4.0 * len as f64 / self.rate());
        self.seconds += busy.as_secs_f64().min(plausible);
        let kept = (MEMORY / self.seconds).min(1.0);
        (self.bytes, self.seconds) = (self.bytes * kept, self.seconds * kept);
    }

    /// How much of `share` to ask for now. The rest waits until more is known of the lanes.
    pub(crate) fn takes(&self, share: usize) -> usize {
        let window = ((self.rate() * HORIZON) as usize).max(LEAST_WINDOW);
        let window = window.min(FIRST_WINDOW.saturating_add(self.delivered));
        match window.saturating_sub(self.backlog) {
            room if room >= share.min(window / 2) => room.min(share),
            _ => 0,
        }
    }

    pub(crate) fn pass_over(&mut self) {
        if self.backlog == 0 && self.rate() < self.stated {
            self.bytes /= FORGIVENESS;
        }
    }
}

/// Each lane's share of `len` bytes, such that those that get any would finish together.
pub(crate) fn shares(paces: &[&Pace], len: usize) -> PerLane<usize> {
    let mut used: PerLane<usize> = (0..paces.len()).collect();
    let exact = loop {
        let sum = |of: fn(&Pace) -> f64| used.iter().map(|&at| of(paces[at])).sum::<f64>();
        let end = (len as f64 + sum(|pace| pace.backlog as f64)) / sum(Pace::rate);
        let share = move |at: usize| paces[at].rate() * end - paces[at].backlog as f64;
        let last_first = used.iter().copied().rev();
        match last_first.min_by(|&a, &b| share(a).total_cmp(&share(b))) {
            Some(least) if used.len() > 1 && share(least) < (MIN_STRIPE / 2) as f64 => {
                used.retain(|at| *at != least);
            }
            _ => break share,
        }
    };
    let (mut shares, mut left) = (PerLane::from_elem(0, paces.len()), len);
    for &at in used.iter().skip(1) {
        shares[at] = (exact(at) as usize).min(left);
        left -= shares[at];
    }
    used.first().inspect(|&&first| shares[first] = left);
    shares
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Pace, shares};

    #[test]
    fn lanes_finish_together_and_a_crumb_is_not_worth_one() {
        let (fast, slow) = (Pace::new(3 << 30), Pace::new(1 << 30));
        assert_eq!(shares(&[&fast, &slow], 4 << 20)[..], [3 << 20, 1 << 20]);
        assert_eq!(shares(&[&slow, &fast], 40_000)[..], [0, 40_000]);
        let mut busy = fast.clone();
        busy.ask(3 << 20, Duration::ZERO);
        assert_eq!(shares(&[&busy, &slow], 1 << 20)[..], [0, 1 << 20]);
    }

    #[test]
    fn what_a_lane_delivers_outweighs_what_it_states() {
        let mut paces = [Pace::new(700_000_000), Pace::new(700_000_000)];
        for ms in 1..=1000 {
            for (pace, bytes) in paces.iter_mut().zip([87_500, 6_250]) {
                pace.ask(bytes, Duration::from_millis(ms - 1));
                pace.deliver(bytes, Duration::from_millis(ms));
            }
        }
        let slow = shares(&[&paces[0], &paces[1]], 15_000_000)[1];
        assert!((950_000..1_100_000).contains(&slow), "{slow}");
    }
}
