//! Keeping little bulk ahead of the next ordinary frame.
//!
//! While bulk is being sent, the kernel takes no more than [`MAX_UNSENT`] ahead of the network, and
//! the outbox holds little more than one piece. That is 1.75 MiB, or 15 ms at 1 Gb/s. An ordinary
//! frame lifts the kernel's limit, so that it leaves this process even if the peer has stopped
//! reading. Further bulk then waits until the kernel is under the limit again.

use std::os::fd::AsFd;

use super::{Channel, Shared};
use crate::sys;

/// Each piece costs a write, a short packet and a read, which is about 3% of the time to copy this much.
pub(crate) const MAX_BULK: usize = 1 << 20;
/// A receiver that keeps up would otherwise hold the caller for the whole of a message.
const MAX_BURST: usize = 1 << 20;
/// This leaves out what is in flight, so it does not limit a long path.
const MAX_UNSENT: usize = 512 << 10;

impl Channel {
    /// If not, the socket is watched for room, or the next poll has a finished piece to report.
    pub(crate) fn takes_bulk(&mut self, len: usize, burst: u64) -> bool {
        let lent = if self.lent.0 == burst { self.lent.1 } else { 0 };
        if lent >= MAX_BURST || !self.outbox.takes_bulk() || (self.blocked && !self.paced) {
            return false;
        }
        if let (false, Some(main)) = (self.paced, &self.main) {
            sys::limit_unsent(main.as_fd(), MAX_UNSENT);
            self.paced = true;
            self.check_overfull();
        }
        if !self.overfull {
            self.lent = (burst, lent + len);
        }
        !self.overfull
    }

    pub(super) fn check_overfull(&mut self) {
        let main = self.main.as_ref().filter(|_| self.paced);
        self.overfull = main.is_some_and(|main| sys::unsent(main.as_fd()) >= MAX_UNSENT);
        self.rewatch();
    }

    /// Writes what is queued, if it was only the limit that held it back.
    #[cold]
    pub(crate) fn hurry(&mut self, shared: &mut Shared) {
        if let (true, Some(main)) = (self.paced, &self.main) {
            sys::limit_unsent(main.as_fd(), 0);
            self.paced = false;
            self.write(&[], shared);
        }
    }
}
