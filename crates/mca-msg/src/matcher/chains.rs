use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::message::Bucket;

const NONE: u32 = u32::MAX;

/// The two ends of a list of slots.
#[derive(Debug, Clone, Copy)]
pub(super) struct List {
    first: u32,
    last: u32,
}

impl Default for List {
    fn default() -> Self {
        Self {
            first: NONE,
            last: NONE,
        }
    }
}

impl List {
    #[inline]
    pub(super) fn first(self) -> Option<u32> {
        (self.first != NONE).then_some(self.first)
    }
}

/// Each slot's neighbours in the list that it is on.
#[derive(Debug, Default)]
pub(super) struct Links(Vec<(u32, u32)>);

impl Links {
    #[inline(always)]
    fn set(&mut self, slot: u32, neighbours: (u32, u32)) {
        if self.0.len() <= slot as usize {
            self.0.resize(slot as usize + 1, (NONE, NONE));
        }
        self.0[slot as usize] = neighbours;
    }

    fn push_front(&mut self, list: &mut List, slot: u32) {
        self.set(slot, (NONE, list.first));
        match list.first {
            NONE => list.last = slot,
            first => self.0[first as usize].0 = slot,
        }
        list.first = slot;
    }

    pub(super) fn push(&mut self, list: &mut List, slot: u32) {
        self.set(slot, (list.last, NONE));
        match list.last {
            NONE => list.first = slot,
            last => self.0[last as usize].1 = slot,
        }
        list.last = slot;
    }

    pub(super) fn remove(&mut self, list: &mut List, slot: u32) {
        let (before, after) = self.0[slot as usize];
        match before {
            NONE => list.first = after,
            before => self.0[before as usize].1 = after,
        }
        match after {
            NONE => list.last = before,
            after => self.0[after as usize].0 = before,
        }
    }

    pub(super) fn iter(&self, list: List) -> impl Iterator<Item = u32> + '_ {
        std::iter::successors(list.first(), |&slot| {
            Some(self.0[slot as usize].1).filter(|&next| next != NONE)
        })
    }
}

/// A queue of slots for each bucket, which allocates only when it grows.
#[derive(Debug, Default)]
pub(super) struct Chains {
    lists: HashMap<Bucket, List>,
    links: Links,
}

impl Chains {
    pub(super) fn push(&mut self, bucket: Bucket, slot: u32) {
        self.links.push(self.lists.entry(bucket).or_default(), slot);
    }

    pub(super) fn push_front(&mut self, bucket: Bucket, slot: u32) {
        (self.links).push_front(self.lists.entry(bucket).or_default(), slot);
    }

    pub(super) fn shrink(&mut self, slots: usize) {
        self.lists.shrink_to_fit();
        self.links.0.truncate(slots);
        self.links.0.shrink_to_fit();
    }

    pub(super) fn first(&self, bucket: Bucket) -> Option<u32> {
        self.lists.get(&bucket)?.first()
    }

    pub(super) fn remove(&mut self, bucket: Bucket, slot: u32) {
        if let Entry::Occupied(mut list) = self.lists.entry(bucket) {
            self.links.remove(list.get_mut(), slot);
            if list.get().first().is_none() {
                list.remove();
            }
        }
    }
}
