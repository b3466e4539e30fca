//! Failures that wait for a poll.

use std::collections::VecDeque;

use super::error::LinkError;
use super::peer::PeerIndex;

/// The peers that a link has lost and has yet to tell its sink of, oldest first.
#[derive(Debug, Default)]
pub struct Failures(VecDeque<(PeerIndex, LinkError)>);

impl Failures {
    /// Whether there is nothing to tell.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes the loss of `peer`. Of several causes that wait, the first is told.
    #[cold]
    pub fn push(&mut self, peer: PeerIndex, error: LinkError) {
        if self.0.iter().all(|&(failed, _)| failed != peer) {
            self.0.push_back((peer, error));
        }
    }

    /// Takes the next one to tell.
    pub fn pop(&mut self) -> Option<(PeerIndex, LinkError)> {
        self.0.pop_front()
    }

    /// Drops that of a peer that is removed, of which the sink must hear no more.
    pub fn forget(&mut self, peer: PeerIndex) {
        self.0.retain(|&(failed, _)| failed != peer);
    }
}

#[cfg(test)]
mod tests {
    use super::{Failures, LinkError};

    #[test]
    fn a_peer_is_told_of_once_with_its_first_cause_unless_it_is_removed() {
        let mut failures = Failures::default();
        for (peer, cause) in [(3, "first"), (1, "removed"), (3, "second"), (2, "last")] {
            failures.push(peer, LinkError::new(cause));
        }
        failures.forget(1);
        assert_eq!(failures.pop(), Some((3, LinkError::new("first"))));
        assert_eq!(failures.pop(), Some((2, LinkError::new("last"))));
        assert!(failures.is_empty());
    }
}
