use std::collections::VecDeque;

use super::chains::Chains;
use crate::message::{Match, Shape, Status};

/// Receives that wait for a message, named by their request's slot.
#[derive(Debug, Default)]
pub(crate) struct Posted {
    /// The newest receives, which no message has passed over yet.
    fresh: VecDeque<(Match, u32)>,
    /// The older ones.
    hashed: Chains,
    /// The age of each hashed slot; the lower is older.
    ages: Vec<u64>,
    next_age: u64,
    /// The shapes in `hashed`, and how many receives have each.
    shapes: Vec<(Shape, usize)>,
}

impl Posted {
    #[inline(always)]
    pub(crate) fn push(&mut self, wanted: Match, slot: u32) {
        self.fresh.push_back((wanted, slot));
    }

    /// Gives back the memory of slots from `slots` on, which are not in use.
    pub(crate) fn shrink(&mut self, slots: usize) {
        self.fresh.shrink_to_fit();
        self.ages.truncate(slots);
        self.ages.shrink_to_fit();
        self.hashed.shrink(slots);
    }

    /// The oldest receive of all, if it takes this message and is found without hashing.
    #[inline(always)]
    pub(crate) fn oldest_if(&self, message: &Status) -> Option<&(Match, u32)> {
        let oldest = self.fresh.front()?;
        (self.shapes.is_empty() && oldest.0.takes(message)).then_some(oldest)
    }

    /// Removes what [`Self::oldest_if`] found.
    #[inline(always)]
    pub(crate) fn remove_oldest(&mut self) {
        self.fresh.pop_front();
    }

    /// Removes the oldest receive that takes this message.
    #[inline]
    pub(crate) fn take(&mut self, message: &Status) -> Option<u32> {
        if !self.shapes.is_empty()
            && let Some(slot) = self.take_hashed(message)
        {
            return Some(slot);
        }
        loop {
            let (wanted, slot) = self.fresh.pop_front()?;
            if wanted.takes(message) {
                return Some(slot);
            }
            self.hash(wanted, slot);
        }
    }

    /// Removes a receive that is in the queue.
    pub(crate) fn remove(&mut self, wanted: Match, slot: u32) {
        while let Some((wanted, slot)) = self.fresh.pop_front() {
            self.hash(wanted, slot);
        }
        self.hashed.remove(wanted.bucket(), slot);
        self.release(wanted.shape());
    }

    #[inline(never)]
    fn take_hashed(&mut self, message: &Status) -> Option<u32> {
        let (shape, slot) = (self.shapes.iter())
            .filter_map(|&(shape, _)| Some((shape, self.hashed.first(shape.bucket(message))?)))
            .min_by_key(|&(_, slot)| self.ages[slot as usize])?;
        self.hashed.remove(shape.bucket(message), slot);
        self.release(shape);
        Some(slot)
    }

    #[inline(never)]
    fn hash(&mut self, wanted: Match, slot: u32) {
        self.hashed.push(wanted.bucket(), slot);
        if self.ages.len() <= slot as usize {
            self.ages.resize(slot as usize + 1, 0);
        }
        self.ages[slot as usize] = self.next_age;
        self.next_age += 1;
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
