//! A peer's first messages, which are sent again until it has given a receipt.
//!
//! When both ends connect at once, libfabric's tcp may take the second request for a restart of the peer.
//! It then replaces the connection, and drops what that held. A receiver ignores repeats.

use std::time::Duration;

use mca_core::link::PeerIndex;
use mca_core::link::sequence::{FLUSH, HEADER};

use super::OfiLink;
use super::task::Purpose;

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// Past so many bytes, frames wait for a receipt.
const MOST: usize = 1 << 20;

pub(super) struct Opening {
    messages: Vec<([u8; HEADER], Vec<u8>)>,
    bytes: usize,
    /// How many of them the flush under way covers, and whether an earlier one has been answered.
    flushed: usize,
    is_answered: bool,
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
        kind: u8,
        header: [u8; HEADER],
        body: &[u8],
    ) {
        if is_first {
            let opening = Opening {
                messages: Vec::new(),
                bytes: 0,
                flushed: 0,
                is_answered: false,
                wait: FIRST_WAIT,
                due: None,
            };
            self.openings.insert(index, opening);
            self.peers.flush_soon(index);
        }
        if let Some(opening) = self.openings.get_mut(index) {
            opening.bytes += HEADER + body.len();
            opening.messages.push((header, body.to_vec()));
            if kind == FLUSH {
                opening.flushed = opening.messages.len();
            }
        }
    }

    #[inline]
    pub(super) fn is_opening_full(&self, index: PeerIndex) -> bool {
        !self.openings.is_empty() && self.openings.get(index).is_some_and(|it| it.bytes >= MOST)
    }

    /// Notes a receipt. What was sent between its flush and now may still have gone by the old connection.
    pub(super) fn shorten_opening(&mut self, index: PeerIndex) {
        let Some(opening) = self.openings.get_mut(index) else {
            return;
        };
        opening
            .messages
            .drain(..std::mem::take(&mut opening.flushed));
        opening.bytes = opening.messages.iter().map(|it| HEADER + it.1.len()).sum();
        if std::mem::replace(&mut opening.is_answered, true) || opening.bytes == 0 {
            self.openings.remove(index);
        } else {
            self.peers.flush_soon(index);
        }
    }

    /// Whether the first messages may be lost if this end closes now: they have not all left a second time.
    pub(super) fn is_opening_unsafe(&self, index: PeerIndex) -> bool {
        let opening = self.openings.get(index);
        opening.is_some_and(|it| it.wait == FIRST_WAIT || self.is_repeating(index))
    }

    fn is_repeating(&self, index: PeerIndex) -> bool {
        (self.tasks.iter()).any(|it| it.peer == Some(index) && it.purpose == Purpose::Receipt)
    }

    #[cold]
    pub(super) fn repeat_openings(&mut self, now: Duration) {
        for index in self.openings.numbers() {
            let opening = &mut self.openings[index];
            if now < *opening.due.get_or_insert(now + opening.wait) {
                continue;
            }
            opening.wait = opening.wait.saturating_mul(2);
            opening.due = Some(now.saturating_add(opening.wait));
            if self.is_repeating(index) {
                continue;
            }
            let messages = self.openings[index].messages.clone();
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
