//! What is remembered of tag spaces.

use foldhash::{HashMap, HashSet};

use crate::message::CommId;

#[derive(Default)]
pub(crate) struct Spaces {
    pub(crate) generations: HashMap<u64, u64>,
    pub(crate) ended: HashSet<CommId>,
    /// Those of them that messages have come for.
    pub(crate) littered: Vec<CommId>,
}

impl Spaces {
    /// A message is held for want of a receive.
    #[inline(always)]
    pub(crate) fn note(&mut self, comm: CommId) {
        if !self.ended.is_empty() && self.ended.contains(&comm) {
            self.littered.push(comm);
        }
    }
}
