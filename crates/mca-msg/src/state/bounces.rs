//! Buffers of the engine's own, through which puts and gets pass when their memory is not registered.

use mca_core::link::Registered;

use crate::buffer::Buffer;

pub(crate) const SHORT: usize = 4 << 10;
pub(crate) const LONG: usize = 128 << 10;
/// How many of each length are kept.
const MOST: usize = 128;
const PAGE: usize = 4096;

/// A registered buffer.
pub(crate) struct Bounce(pub(crate) Buffer, pub(crate) Registered);

/// One link's.
#[derive(Default)]
pub(crate) struct Bounces {
    /// The short and the long ones that are not in use.
    idle: [Vec<Bounce>; 2],
    /// Whether one has ever been made.
    pub(crate) has_begun: bool,
}

impl Bounces {
    /// Memory for one of `len` bytes. It has its pages to itself, which libibverbs may keep from a child.
    pub(crate) fn allocate(len: usize) -> Buffer {
        let bytes = vec![0; len + PAGE];
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        (Buffer::from(bytes).slice(start..start + len)).unwrap_or_else(|whole| whole)
    }

    pub(crate) fn take(&mut self, len: usize) -> Option<Bounce> {
        self.idle[usize::from(len > SHORT)].pop()
    }

    pub(crate) fn give_back(&mut self, bounce: Bounce) {
        let idle = &mut self.idle[usize::from(bounce.0.len() > SHORT)];
        idle.extend((idle.len() < MOST).then_some(bounce));
    }
}
