//! Buffers of the engine's own, through which puts and gets pass when their memory is not registered.

use crate::buffer::Buffer;

/// The two lengths of bounce buffers, and how many of each are kept.
pub(crate) const SHORT: (usize, usize) = (4 << 10, 256);
const LONG: (usize, usize) = (128 << 10, 64);

/// The bounce buffers that are not in use.
#[derive(Default)]
pub(crate) struct Bounces {
    short: Vec<Buffer>,
    long: Vec<Buffer>,
}

impl Bounces {
    fn class(&mut self, len: usize) -> (&mut Vec<Buffer>, (usize, usize)) {
        match len <= SHORT.0 {
            true => (&mut self.short, SHORT),
            false => (&mut self.long, LONG),
        }
    }

    pub(crate) fn take(&mut self, len: usize) -> Buffer {
        let (spare, (len, _)) = self.class(len);
        spare.pop().unwrap_or_else(|| vec![0; len].into())
    }

    pub(crate) fn give_back(&mut self, bounce: Buffer) {
        let (spare, (_, most)) = self.class(bounce.len());
        spare.extend((spare.len() < most).then_some(bounce));
    }
}
