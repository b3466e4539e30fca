//! A peer's first messages, which are sent again until it has given a receipt.
//!
//! When both ends connect at once, libfabric's tcp may take the second request for a restart of the peer.
//! It then replaces the connection, and drops what that held. A receiver ignores repeats.

use std::time::Duration;

use mca_core::link::PeerIndex;
use mca_core::link::sequence::HEADER;

use super::OfiLink;
use super::task::Purpose;

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// Past so many bytes no more is kept, and a loss fails the peer.
const MOST: usize = 1 << 20;

pub(super) struct Opening {
    messages: Vec<([u8; HEADER], Vec<u8>)>,
    bytes: usize,
    wait: Duration,
    /// Set by the next tick, since the last may be long past.
    due: Option<Duration>,
}

impl OfiLink {
    /// Keeps a message that the provider has taken, if it is among the first.
    #[cold]
    pub(super) fn keep(
        &mut self,
        index: PeerIndex,
        is_first: bool,
        header: [u8; HEADER],
        body: &[u8],
    ) {
        if is_first {
            let opening = Opening {
                messages: Vec::new(),
                bytes: 0,
                wait: FIRST_WAIT,
                due: None,
            };
            self.openings.insert(index, opening);
            self.peers.flush_soon(index);
        }
        if let Some(opening) = self.openings.get_mut(index) {
            opening.bytes += HEADER + body.len();
            opening.messages.push((header, body.to_vec()));
            if opening.bytes > MOST {
                self.openings.remove(index);
            }
        }
    }

    #[cold]
    pub(super) fn repeat_openings(&mut self, now: Duration) {
        for index in self.openings.numbers() {
            // The turn of an earlier one reads, which may end this one.
            let Some(opening) = self.openings.get_mut(index) else {
                continue;
            };
            if now < *opening.due.get_or_insert(now + opening.wait) {
                continue;
            }
            opening.wait = opening.wait.saturating_mul(2);
            opening.due = Some(now.saturating_add(opening.wait));
            let messages = opening.messages.clone();
            self.read_first();
            for (header, body) in messages {
                if self.peers.live(index).is_some()
                    && let Some(task) = self.stage(index, Purpose::Receipt, &header, &body)
                {
                    self.start(task);
                }
            }
        }
    }

    /// For how long no opening needs a tick.
    pub(super) fn time_to_repeat(&self) -> Option<Duration> {
        let left = |due: Duration| due.saturating_sub(self.peers.now());
        (self
            .openings
            .iter()
            .map(|(_, it)| it.due.map_or(FIRST_WAIT, left)))
        .min()
    }
}
