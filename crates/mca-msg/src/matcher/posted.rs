use super::chains::Chains;
use crate::message::{Match, Shape, Status};

/// Receives that wait for a message, named by their request's slot. Calls are given `wanted`, which
/// says what a slot's receive takes.
#[derive(Debug, Default)]
pub(crate) struct Posted {
    /// From `first_fresh` on, the newest receives, which no message has passed over yet.
    fresh: Vec<u32>,
    first_fresh: usize,
    /// The older ones.
    hashed: Chains,
    /// The age of each hashed slot; the lower is older.
    ages: Vec<u64>,
    next_age: u64,
    /// The age of the receive that was last taken.
    taken_age: u64,
    /// The shapes in `hashed`, and how many receives have each.
    shapes: Vec<(Shape, usize)>,
}

impl Posted {
    #[inline(always)]
    pub(crate) fn push(&mut self, slot: u32) {
        match self.fresh.len() < self.fresh.capacity() {
            true => self.fresh.push(slot),
            false => self.make_room_for(slot),
        }
    }

    #[cold]
    fn make_room_for(&mut self, slot: u32) {
        self.fresh.drain(..std::mem::take(&mut self.first_fresh));
        self.fresh.reserve(self.fresh.len().max(256));
        self.fresh.push(slot);
    }

    /// Gives back the memory of slots from `slots` on, which are not in use.
    pub(crate) fn shrink(&mut self, slots: usize) {
        self.fresh.drain(..std::mem::take(&mut self.first_fresh));
        self.fresh.shrink_to_fit();
        self.ages.truncate(slots);
        self.ages.shrink_to_fit();
        self.hashed.shrink(slots);
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.first_fresh == self.fresh.len() && self.shapes.is_empty()
    }

    /// All receives from the oldest on, if they are found without hashing.
    #[inline(always)]
    pub(crate) fn oldest(&self) -> &[u32] {
        let fresh = self.fresh.get(self.first_fresh..);
        fresh.filter(|_| self.shapes.is_empty()).unwrap_or_default()
    }

    /// Removes the first of those.
    #[inline(always)]
    pub(crate) fn remove_oldest(&mut self, count: usize) {
        self.first_fresh += count;
    }

    /// Removes the oldest receive that takes this message.
    #[inline]
    pub(crate) fn take(&mut self, message: &Status, wanted: impl Fn(u32) -> Match) -> Option<u32> {
        if !self.shapes.is_empty()
            && let Some(slot) = self.take_hashed(message)
        {
            return Some(slot);
        }
        loop {
            let slot = self.pop_fresh()?;
            if wanted(slot).takes(message) {
                (self.taken_age, self.next_age) = (self.next_age, self.next_age + 1);
                return Some(slot);
            }
            self.hash(wanted(slot), slot);
        }
    }

    /// Undoes a [`Self::take`], if no receive has been taken since.
    pub(crate) fn restore(&mut self, slot: u32, wanted: Match) {
        self.hashed.push_front(wanted.bucket(), slot);
        self.note(wanted, slot, self.taken_age);
    }

    /// Removes a receive that is in the queue.
    pub(crate) fn remove(&mut self, slot: u32, wanted: impl Fn(u32) -> Match) {
        while let Some(slot) = self.pop_fresh() {
            self.hash(wanted(slot), slot);
        }
        self.hashed.remove(wanted(slot).bucket(), slot);
        self.release(wanted(slot).shape());
    }

    #[inline(always)]
    fn pop_fresh(&mut self) -> Option<u32> {
        (self.fresh.get(self.first_fresh).copied()).inspect(|_| self.first_fresh += 1)
    }

    #[inline(never)]
    fn take_hashed(&mut self, message: &Status) -> Option<u32> {
        let (shape, slot) = (self.shapes.iter())
            .filter_map(|&(shape, _)| Some((shape, self.hashed.first(shape.bucket(message))?)))
            .min_by_key(|&(_, slot)| self.ages[slot as usize])?;
        self.hashed.remove(shape.bucket(message), slot);
        self.release(shape);
        self.taken_age = self.ages[slot as usize];
        Some(slot)
    }

    #[inline(never)]
    fn hash(&mut self, wanted: Match, slot: u32) {
        self.hashed.push(wanted.bucket(), slot);
        self.next_age += 1;
        self.note(wanted, slot, self.next_age - 1);
    }

    fn note(&mut self, wanted: Match, slot: u32, age: u64) {
        if self.ages.len() <= slot as usize {
            self.ages.resize(slot as usize + 1, 0);
        }
        self.ages[slot as usize] = age;
        match self.shapes.iter_mut().find(|(s, _)| *s == wanted.shape()) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((wanted.shape(), 1)),
        }
    }

    fn release(&mut self, shape: Shape) {
        self.shapes.retain_mut(|(other, count)| {
            *count -= usize::from(*other == shape);
            *count > 0
        });
    }
}
