//! Making tag spaces anew, and ending them.

use super::Engine;
use crate::buffer::Buffer;
use crate::message::{CommId, Match};

impl Engine {
    /// How often it has been given this key before.
    pub fn generation(&mut self, key: u64) -> u64 {
        let count = self.state.spaces.generations.entry(key).or_default();
        std::mem::replace(count, *count + 1)
    }

    /// From now on, throws away the messages of this tag space that no receive awaits.
    pub fn discard(&mut self, comm: CommId) {
        self.state.spaces.ended.insert(comm);
        self.state.spaces.note(comm);
        self.discard_arrivals();
    }

    /// Called at each tick.
    pub(super) fn discard_arrivals(&mut self) {
        while let Some(comm) = self.state.spaces.littered.pop() {
            let any = Match::any().comm(comm);
            while self.state.open().is_ok() && self.state.unexpected.find(any).is_some() {
                let request = self.irecv(any, Buffer::from(Vec::new()));
                self.cancel(request);
                self.release(request);
            }
        }
    }
}
