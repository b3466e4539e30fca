//! Finding out which way moves a neighbour's longer messages fastest.
//!
//! The kernel copies once, but pins each page first. The ring copies twice, and where two cores share
//! no cache, reading the other's can be slower than reading memory. What wins depends on the page
//! size, the hypervisor and where the two run, so the copies are timed, and the reader advises the writer.

use std::time::Duration;

use crate::ring::MAX_LONG;

/// The longest frame that any ring takes. Up to this length the kernel is never asked to copy.
pub(crate) const MAX_BODY: usize = 32 << 10;
/// Up to this length a frame goes through the cache, and is not timed.
pub(crate) const UNTIMED: usize = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    /// Through the ring, which stays in the writer's cache.
    Cached,
    /// Through the ring, written straight to memory.
    Streamed,
    /// From one process into the other.
    Kernel,
}

pub(crate) const WAYS: [Way; 3] = [Way::Cached, Way::Streamed, Way::Kernel];
/// Each way has its turn once in so many messages. It is prime, so that no program keeps step with it.
const PERIOD: u8 = 127;
/// The kernel has two, since the first finds the caches cold.
const TRIALS: [Way; 4] = [Way::Cached, Way::Streamed, Way::Kernel, Way::Kernel];
const FIRST_TRIAL: u8 = 3;
const CLASSES: usize = 8;

/// Lengths within a factor of four are alike. One class ends with [`MAX_BODY`], and one is split at [`MAX_LONG`].
#[inline(always)]
fn class_of(len: usize) -> usize {
    let quadruplings = (len.saturating_sub(1) >> 9).max(1).ilog2() as usize / 2;
    (quadruplings + usize::from(len > MAX_LONG)).min(CLASSES - 1)
}

/// Two bits for each class: whether to stream its frames, and whether to leave them to the kernel.
#[derive(Default, Clone, Copy, PartialEq)]
pub(crate) struct Advice(pub(crate) u32);

impl Advice {
    #[inline(always)]
    pub(crate) fn streams(self, len: usize) -> bool {
        len > UNTIMED && self.0 >> (2 * class_of(len)) & 1 != 0
    }

    /// Takes over what `other` says of this length, and says whether that is new.
    #[inline(always)]
    pub(crate) fn adopt(&mut self, other: Self, len: usize) -> bool {
        let change = (self.0 ^ other.0) & 3 << (2 * class_of(len));
        self.0 ^= change;
        change != 0
    }

    pub(crate) fn way(self, len: usize) -> Way {
        WAYS[(self.0 as usize >> (2 * class_of(len)) & 3).min(2)]
    }
}

#[derive(Default)]
pub(crate) struct Ways {
    classes: [Class; CLASSES],
    advice: Advice,
    is_kernel_barred: bool,
}

#[derive(Default, Clone, Copy)]
struct Class {
    turn: u8,
    /// Whether this period has been begun early, which the next therefore is not.
    is_early: bool,
    /// Seconds for a byte, by each way. One that is not known yet is 0, and so is tried.
    costs: [f32; 3],
}

impl Ways {
    pub(crate) fn advice(&self) -> Advice {
        self.advice
    }

    /// Takes the time of all the copies of some bytes of a message.
    ///
    /// A time can be long by chance but never short, so a cost rises only by steps.
    pub(crate) fn note(&mut self, len: usize, way: Way, (bytes, time): (usize, Duration)) {
        let Class {
            turn,
            is_early,
            costs,
        } = &mut self.classes[class_of(len)];
        let (known, seen) = (costs[way as usize], time.as_secs_f32() / bytes as f32);
        if bytes > 0 {
            costs[way as usize] = if known > 0.0 {
                seen.min(known * 1.125)
            } else {
                seen
            };
            // Whatever has made this way so much faster may have done more for another.
            if seen < 0.75 * known && *turn > PERIOD / 8 && !*is_early {
                (*turn, *is_early) = (0, true);
            }
        }
    }

    /// Counts a message that was not timed, unless the advice may then change. Says whether it has.
    #[inline(always)]
    pub(crate) fn skip(&mut self, len: usize) -> bool {
        let class = &mut self.classes[class_of(len)];
        let is_steady = (FIRST_TRIAL + TRIALS.len() as u8..PERIOD - 1).contains(&class.turn);
        class.turn += u8::from(is_steady);
        is_steady
    }

    /// Counts a message, and settles the way of the next like it.
    pub(crate) fn count(&mut self, len: usize) {
        let at = class_of(len);
        let class = &mut self.classes[at];
        class.turn = (class.turn + 1) % PERIOD;
        class.is_early &= class.turn > 0;
        let ways = 2 + usize::from(len > MAX_BODY && !self.is_kernel_barred);
        let trial = TRIALS.get(usize::from(class.turn.wrapping_sub(FIRST_TRIAL)));
        let trial = trial.copied().filter(|&way| (way as usize) < ways);
        let bits = match trial.unwrap_or_else(|| class.choose(ways, len)) {
            Way::Kernel => 2 | class.best(2) as u32,
            way => way as u32,
        };
        self.advice.0 = self.advice.0 & !(3 << (2 * at)) | bits << (2 * at);
    }

    pub(crate) fn bar_kernel(&mut self) {
        self.is_kernel_barred = true;
        self.advice.0 &= 0x5555_5555;
    }
}

impl Class {
    /// A lone trial of the cached way finds the ring cold, and takes over twice as long as it would in use. So at
    /// lengths that a frame can have, the kernel must beat it by as much.
    fn choose(&self, ways: usize, len: usize) -> Way {
        let [cached, _, kernel] = self.costs;
        let is_close = len <= MAX_LONG && cached < 2.0 * kernel;
        self.best(if is_close { 2 } else { ways })
    }

    /// Among the first so many.
    fn best(&self, ways: usize) -> Way {
        let better = |best: usize, way: usize| match self.costs[way] < self.costs[best] {
            true => way,
            false => best,
        };
        WAYS[(1..ways).fold(0, better)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 635 messages go each way, if the ways take these microseconds, and now and then far more.
    fn shares(ways: &mut Ways, len: usize, micros: [u64; 3]) -> [usize; 3] {
        let mut counts = [0; 3];
        for turn in 0..5 * usize::from(PERIOD) {
            let way = ways.advice().way(len);
            let chance = if turn % 10 == 0 { 5000 } else { 0 };
            let time = Duration::from_micros(micros[way as usize] + chance);
            ways.note(len, way, (len, time));
            ways.count(len);
            counts[way as usize] += 1;
        }
        counts
    }

    #[test]
    fn skipping_untimed_messages_gives_the_same_advice_as_counting_them() {
        let (mut counted, mut skipped, len) = (Ways::default(), Ways::default(), 100_000);
        for turn in 0..1000 {
            let way = counted.advice().way(len);
            if turn % 32 == 0 {
                let time = Duration::from_micros([30, 20, 90][way as usize]);
                counted.note(len, way, (len, time));
                skipped.note(len, way, (len, time));
            }
            counted.count(len);
            if turn % 32 == 0 || !skipped.skip(len) {
                skipped.count(len);
            }
            assert!(counted.advice() == skipped.advice(), "{turn}");
        }
    }

    #[test]
    fn the_fastest_way_is_taken_for_each_size_and_followed_when_it_changes() {
        let ways = &mut Ways::default();
        let (near, far, huge_pages) = ([30, 55, 250], [150, 55, 250], [30, 55, 20]);
        for (micros, best) in [near, far, huge_pages, near].into_iter().zip([0, 1, 2, 0]) {
            assert!(shares(ways, 1 << 20, micros)[best] > 480, "{micros:?}");
            assert!(shares(ways, 16 << 20, huge_pages)[2] > 480);
        }
    }

    #[test]
    fn a_message_that_fits_a_frame_leaves_the_ring_only_for_a_clear_gain() {
        let (close, far) = ([95, 110, 60], [250, 110, 60]);
        assert_ne!(class_of(MAX_LONG), class_of(MAX_LONG + 1));
        for (len, micros, best) in [
            (MAX_LONG, close, 0),
            (MAX_LONG, far, 2),
            (1 << 20, close, 2),
        ] {
            assert!(
                shares(&mut Ways::default(), len, micros)[best] > 480,
                "{len}, {micros:?}"
            );
        }
    }

    #[test]
    fn the_kernel_is_not_advised_for_a_frame_or_where_it_is_barred() {
        let (ways, micros) = (&mut Ways::default(), [150, 55, 1]);
        assert!(matches!(shares(ways, MAX_BODY, micros), [_, (480..), 0]));
        assert!(matches!(
            shares(ways, MAX_BODY + 1, micros),
            [_, _, (480..)]
        ));
        ways.bar_kernel();
        assert!(matches!(
            shares(ways, MAX_BODY + 1, micros),
            [_, (480..), 0]
        ));
    }
}
