use std::collections::{BTreeMap, BTreeSet};

use super::unexpected::Arrival;
use crate::message::{Match, Peer};

/// Messages that have been matched once, and not delivered. Each is named by its match's serial.
#[derive(Debug, Default)]
pub(crate) struct SetAside {
    /// Those that the caller holds a `Message` for.
    pub(crate) claimed: BTreeMap<u64, Arrival>,
    /// Those of them that their senders want back, should the claim be dropped.
    pub(crate) retracted: BTreeSet<u64>,
    /// Those that were given up. They come before any unexpected message.
    pub(crate) returned: BTreeMap<u64, Arrival>,
    /// For each orphan that is still arriving, the receive that will have its message.
    pub(crate) heirs: BTreeMap<u32, u32>,
}

impl SetAside {
    pub(crate) fn is_empty(&self) -> bool {
        self.claimed.is_empty() && self.returned.is_empty()
    }

    /// The RTS that `peer` calls `name`, whether it is returned or claimed.
    pub(crate) fn named(&self, peer: Peer, name: u64) -> Option<u64> {
        let mut all = self.returned.iter().chain(&self.claimed);
        all.find_map(|(&serial, arrival)| (arrival.rts() == Some((peer, name))).then_some(serial))
    }

    /// The oldest returned message that `wanted` takes.
    pub(crate) fn find(&self, wanted: Match) -> Option<u64> {
        let mut returned = self.returned.iter();
        returned.find_map(|(&serial, arrival)| wanted.takes(&arrival.status).then_some(serial))
    }
}
