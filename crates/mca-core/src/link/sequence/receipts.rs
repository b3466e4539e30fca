//! Knowing that what was sent has arrived, when only a peer that polls answers a flush.

use std::time::Duration;

/// Bytes that a peer's kernel takes in even while the peer is busy elsewhere.
const KERNEL_ROOM: usize = 32 * 1024;
/// How long a peer gets to answer for so little.
const PATIENCE: Duration = Duration::from_millis(100);

/// The bytes sent to one peer that no flush has confirmed.
#[derive(Debug, Default)]
pub(super) struct Receipts {
    unconfirmed: usize,
    /// The flush under way: the bytes that it covers, and when it began.
    flush: Option<(usize, Duration)>,
}

impl Receipts {
    /// Counts bytes as sent. True asks for a flush soon, so that closing will not need one.
    #[inline]
    pub(super) fn sent(&mut self, len: usize) -> bool {
        let had_room = self.fits_kernel();
        self.unconfirmed = self.unconfirmed.saturating_add(len);
        had_room && !self.fits_kernel()
    }

    #[inline]
    pub(super) fn fits_kernel(&self) -> bool {
        self.unconfirmed <= KERNEL_ROOM
    }

    /// Takes what is unconfirmed for too much to leave to a kernel.
    pub(super) fn doubt(&mut self) {
        self.sent(usize::from(self.unconfirmed > 0) * (KERNEL_ROOM + 1));
    }

    pub(super) fn wants_flush(&self) -> bool {
        self.flush.is_none() && self.unconfirmed > 0
    }

    /// Whether to start a flush now.
    pub(super) fn begin_flush(&mut self, now: Duration) -> bool {
        let begins = self.wants_flush();
        if begins {
            self.flush = Some((self.unconfirmed, now));
        }
        begins
    }

    /// Notes that the flush has ended. True asks for another soon.
    pub(super) fn end_flush(&mut self) -> bool {
        self.unconfirmed -= self.flush.take().map_or(0, |(covered, _)| covered);
        !self.fits_kernel()
    }

    /// Whether all has arrived, given that the library holds nothing back.
    pub(super) fn all_arrived(&self, now: Duration, over_sockets: bool) -> bool {
        let waited = self.flush.is_some_and(|(_, began)| now >= began + PATIENCE);
        self.unconfirmed == 0 || (over_sockets && waited && self.fits_kernel())
    }
}
