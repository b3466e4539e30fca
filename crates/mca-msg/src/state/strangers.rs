//! Frames from endpoints that have added this one before it has added them.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use mca_core::link::Head;

/// How many peers' worth of credit is held, and for how many strangers. The oldest then goes.
const WINDOWS: usize = 16;
const MAX_STRANGERS: usize = 1 << 13;
/// How many of those that went are remembered, so that adding one fails.
const MAX_EVICTED: usize = 1 << 15;
const FRAME_OVERHEAD: usize = 64;

/// The link that it came by, its head and its body.
pub(crate) type Frame = (usize, Head, Box<[u8]>);

#[derive(Default)]
pub(crate) struct Strangers {
    /// With each one's age, under which it is in `oldest_first`.
    by_id: HashMap<u64, (u64, Vec<Frame>)>,
    oldest_first: BTreeMap<u64, u64>,
    next_age: u64,
    bytes: usize,
    max_bytes: usize,
    evicted: HashSet<u64>,
    evicted_in_order: VecDeque<u64>,
}

impl Strangers {
    pub(crate) fn new(eager_window: usize) -> Self {
        Self {
            max_bytes: eager_window.max(1 << 20) * WINDOWS,
            ..Self::default()
        }
    }

    pub(crate) fn hold(&mut self, id: u64, frame: Frame) {
        if self.evicted.contains(&id) {
            return;
        }
        let (_, frames) = self.by_id.entry(id).or_insert_with(|| {
            self.next_age += 1;
            self.oldest_first.insert(self.next_age, id);
            (self.next_age, Vec::with_capacity(1))
        });
        self.bytes += frame.2.len() + FRAME_OVERHEAD;
        frames.push(frame);
        while (self.bytes > self.max_bytes || self.by_id.len() > MAX_STRANGERS)
            && let Some((_, &oldest)) = self.oldest_first.first_key_value()
        {
            self.take(oldest);
            self.evicted.insert(oldest);
            self.evicted_in_order.push_back(oldest);
            let is_full = self.evicted_in_order.len() > MAX_EVICTED;
            if let Some(id) = self.evicted_in_order.pop_front_if(|_| is_full) {
                self.evicted.remove(&id);
            }
        }
    }

    /// What `id` has sent, or `None` if some of it could not be kept.
    pub(crate) fn take(&mut self, id: u64) -> Option<Vec<Frame>> {
        let Some((age, frames)) = self.by_id.remove(&id) else {
            return (!self.evicted.contains(&id)).then(Vec::new);
        };
        self.oldest_first.remove(&age);
        let sizes = frames.iter().map(|frame| frame.2.len() + FRAME_OVERHEAD);
        self.bytes -= sizes.sum::<usize>();
        Some(frames)
    }
}

#[test]
fn the_oldest_make_room_and_are_known_to_have_lost_frames() {
    let mut strangers = Strangers::new(0);
    let crowd = (MAX_STRANGERS + 2 * MAX_EVICTED) as u64;
    (0..crowd).for_each(|id| strangers.hold(id, (0, [id, 0], [7].into())));
    assert_eq!(strangers.by_id.len(), MAX_STRANGERS);
    assert_eq!(strangers.evicted.len(), MAX_EVICTED);
    let first_kept = crowd - MAX_STRANGERS as u64;
    assert!(strangers.take(first_kept - 1).is_none());
    assert_eq!(strangers.take(first_kept).unwrap()[0].1, [first_kept, 0]);

    (0..17).for_each(|id| strangers.hold(id, (0, [0; 2], vec![0; 1 << 20].into())));
    assert!(strangers.bytes <= 16 << 20 && strangers.take(0).is_none());
    assert_eq!(strangers.take(16).unwrap().len(), 1);
}
