//! Finding out which way moves a neighbour's long messages faster.
//!
//! The kernel copies once, but pins each page first. Whether that beats two copies depends on the
//! page size, the hypervisor and which caches the two cores share, so both are timed.

use std::time::Duration;

use crate::job::Way;

const WAYS: [Way; 2] = [Way::Ring, Way::Kernel];
/// The first gets of a size take turns. After that the slower way is tried again once in so many,
/// and twice running, since the first finds the caches cold.
const TRIALS: u32 = 8;
const RETRIAL: u32 = 128;

#[derive(Default)]
pub(crate) struct Ways([Class; 6]);

/// Gets within a factor of four in length.
#[derive(Default, Clone, Copy)]
struct Class {
    gets: u32,
    /// Seconds for a byte, by each way.
    costs: [Option<f32>; 2],
}

impl Ways {
    fn class(&mut self, len: usize) -> &mut Class {
        &mut self.0[((len >> 14).max(1).ilog2() as usize / 2).min(5)]
    }

    pub(crate) fn choose(&mut self, len: usize) -> Way {
        let class = self.class(len);
        let turn = class.gets;
        class.gets = turn.wrapping_add(1);
        let best = usize::from(class.costs[1] < class.costs[0]);
        WAYS[match turn {
            ..TRIALS => turn as usize / 2 % 2,
            _ => best ^ usize::from(turn % RETRIAL >= RETRIAL - 2),
        }]
    }

    /// A time can be long by chance but never short, so a cost rises only by steps.
    pub(crate) fn note(&mut self, len: usize, way: Way, time: Duration) {
        let seen = time.as_secs_f32() / len as f32;
        let cost = &mut self.class(len).costs[usize::from(way == Way::Kernel)];
        *cost = Some(cost.map_or(seen, |known| seen.min(known * 1.125)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 640 gets go through the ring, if each way takes these microseconds.
    fn by_ring(ways: &mut Ways, len: usize, micros: impl Fn(Way, u32) -> u64) -> usize {
        let is_by_ring = |&turn: &u32| {
            let way = ways.choose(len);
            ways.note(len, way, Duration::from_micros(micros(way, turn)));
            way == Way::Ring
        };
        (0..640).filter(is_by_ring).count()
    }

    #[test]
    fn the_faster_way_is_taken_for_each_size_and_followed_when_it_changes() {
        let ways = &mut Ways::default();
        let ring_wins = |way, turn| match way {
            _ if turn % 10 == 0 => 5000,
            Way::Ring => 20,
            Way::Kernel => 50,
        };
        let kernel_wins = |way, _| if way == Way::Ring { 90 } else { 50 };
        assert!(by_ring(ways, 1 << 20, ring_wins) > 600);
        assert!(by_ring(ways, 16 << 20, kernel_wins) < 20);
        assert!(by_ring(ways, 1 << 20, kernel_wins) < 40);
        assert!(by_ring(ways, 1 << 20, ring_wins) > 480);
    }
}
