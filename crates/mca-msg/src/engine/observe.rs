//! Showing what the lanes have carried.

use std::time::Duration;

use super::Engine;
use crate::message::Peer;
use crate::traffic::{LaneTraffic, Observer, Observing};

impl Engine {
    /// The lanes to `peer`, the one that carries small messages first. A standby is left out until
    /// it has been used.
    pub fn lanes(&self, peer: Peer) -> Vec<LaneTraffic> {
        let departed = || Some(self.state.departed.get(peer)?.traffic.clone());
        let present = self.state.peers.get(peer).map(|them| them.traffic(peer));
        present.or_else(departed).unwrap_or_default()
    }

    /// A lane that has failed and not come back, and the cause.
    pub fn degraded(&self) -> Option<&str> {
        self.state.degraded.values().next().map(String::as_str)
    }

    /// Calls `observer` as the engine ends, and at this interval while it makes progress.
    pub fn observe(&mut self, interval: Option<Duration>, observer: Observer) {
        self.observing = Some(Observing {
            observer,
            interval,
            last: self.state.now,
        });
    }

    pub(super) fn is_observed_at_intervals(&self) -> bool {
        (self.observing.as_ref()).is_some_and(|it| it.interval.is_some())
    }

    pub(super) fn show_if_due(&mut self) {
        let now = self.state.now;
        let is_due = |it: &mut Observing| it.interval.is_some_and(|wait| now - it.last >= wait);
        if let Some(mut observing) = self.observing.take_if(is_due) {
            (observing.observer)(&self.traffic(), false);
            observing.last = now;
            self.observing = Some(observing);
        }
    }

    pub(super) fn show_for_the_last_time(&mut self) {
        if let Some(mut observing) = self.observing.take() {
            (observing.observer)(&self.traffic(), true);
        }
    }

    fn traffic(&self) -> Vec<LaneTraffic> {
        let present = self.state.peers.iter().filter(|(_, them)| them.has_talked);
        let mut peers = Vec::from_iter(present.map(|(peer, _)| peer));
        peers.extend(self.state.departed.that_talked());
        peers.sort_unstable();
        peers.into_iter().flat_map(|it| self.lanes(it)).collect()
    }
}
