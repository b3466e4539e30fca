//! The buffers that frames arrive in, which all peers share.

use std::sync::Arc;

use super::FRAME_BUFFER;
use crate::sys::{Buffers, Device, SharedReceives};

/// They grow to this many as peers connect.
pub(super) const MOST: u32 = 4096;

// The queue comes first, so that it is destroyed before the memory that it names.
pub(super) struct Incoming {
    pub(super) queue: Arc<SharedReceives>,
    batches: Vec<Buffers>,
    /// How many are in a batch, and how many there may be.
    batch: u32,
    most: u32,
    len: usize,
}

impl Incoming {
    pub(super) fn new(
        device: &Arc<Device>,
        batch: u32,
        most: u32,
        len: usize,
    ) -> Result<Self, String> {
        let mut new = Self {
            queue: SharedReceives::new(device, most)?,
            batches: Vec::new(),
            batch,
            most,
            len,
        };
        new.grow(device).map(|()| new)
    }

    pub(super) fn count(&self) -> u32 {
        self.batch * self.batches.len() as u32
    }

    /// Adds a batch, unless there may be no more.
    pub(super) fn grow(&mut self, device: &Arc<Device>) -> Result<(), String> {
        let new = self.count()..self.count() + self.batch;
        if new.end > self.most {
            return Ok(());
        }
        self.batches
            .push(Buffers::new(device, self.batch, self.len)?);
        new.into_iter().try_for_each(|index| self.post(index))
    }

    pub(super) fn post(&self, index: u32) -> Result<(), String> {
        let batch = &self.batches[(index / self.batch) as usize];
        let id = FRAME_BUFFER | u64::from(index);
        self.queue
            .receive(id, batch.piece(index % self.batch, self.len))
    }

    pub(super) fn bytes(&mut self, index: u32) -> &[u8] {
        self.batches[(index / self.batch) as usize].bytes(index % self.batch)
    }
}
