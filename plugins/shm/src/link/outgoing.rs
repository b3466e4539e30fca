//! The ring to one neighbour, and the ways to make that look at it.

use mca_core::link::Head;

use crate::bell::Bell;
use crate::control::ControlSocket;
use crate::ring::Writer;

pub(super) struct Outgoing {
    pub(super) ring: Writer,
    pub(super) control: ControlSocket,
    /// Whether a frame has found the ring full since a piece last gave way.
    pub(super) was_refused: bool,
    /// The link's count of reads at the last frame that was not quick.
    reads: u32,
    bell: Option<Bell>,
}

impl Outgoing {
    pub(super) fn new(ring: Writer, control: ControlSocket) -> Self {
        Self {
            ring,
            control,
            was_refused: false,
            reads: 0,
            bell: None,
        }
    }

    /// Every call is its last act, so the quickest frames need no registers saved.
    #[inline(always)]
    pub(super) fn send(&mut self, head: Head, body: &[u8], reads: u32) -> bool {
        match self.ring.push_quickly(head, body) {
            true => !self.ring.may_be_awaited() || self.call_reader(true),
            false => {
                self.note_reads(reads);
                self.send_any(head[0], head[1], body)
            }
        }
    }

    /// A frame is taken to be in a burst if the process has read nothing since the last to this neighbour.
    #[inline(always)]
    pub(super) fn note_reads(&mut self, reads: u32) {
        self.ring.is_lone = std::mem::replace(&mut self.reads, reads) != reads;
    }

    #[inline(never)]
    pub(super) fn send_any(&mut self, first: u64, second: u64, body: &[u8]) -> bool {
        let pushed = self.ring.push([first, second], body);
        self.was_refused |= !pushed;
        self.notify(true);
        pushed
    }

    /// Follows each write.
    #[inline(always)]
    pub(super) fn notify(&mut self, may_wake: bool) {
        if self.ring.may_be_awaited() {
            self.call_reader(may_wake);
        }
    }

    /// Always true.
    #[cold]
    #[inline(never)]
    fn call_reader(&mut self, may_wake: bool) -> bool {
        let summons = self.ring.summons();
        let is_unheard = summons.stands() && !summons.answer(self.control.pid, &mut self.bell);
        if (may_wake && self.ring.must_wake()) || is_unheard {
            self.control.wake();
        }
        std::hint::black_box(true)
    }

    pub(super) fn set_share(&mut self, share: usize) {
        if self.ring.set_share(share) {
            self.notify(true);
        }
    }
}
