//! Peers for which the provider has no room. Over sockets, it says the same of one that is gone.

use std::time::Duration;

use mca_core::link::{LinkError, PeerIndex};

use super::OfiLink;
use super::probe::Probe;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Stall {
    /// That of the frame that was refused.
    number: u32,
    due: Duration,
    probe: Probe,
}

impl OfiLink {
    /// Notes that the provider has refused a peer's next frame.
    #[cold]
    pub(super) fn stall(&mut self, index: PeerIndex) {
        let due = self.peers.now().saturating_add(PROBE_INTERVAL);
        let is_known = self.is_stalled(index);
        let Some(peer) = self.peers.get(index) else {
            return;
        };
        (self.refused, peer.was_refused) = (true, true);
        if self.endpoint.facts.over_sockets && !is_known {
            let (number, probe) = (peer.next_number(), Probe::default());
            self.stalls.insert(index, Stall { number, due, probe });
        }
    }

    /// Whether the provider has taken nothing for a peer since it refused a frame.
    pub(super) fn is_stalled(&mut self, index: PeerIndex) -> bool {
        let next = self.peers.get(index).map(|peer| peer.next_number());
        (self.stalls.get(index)).is_some_and(|stall| Some(stall.number) == next)
    }

    /// Ends the stalls that are over, and fails the peers that are gone.
    #[cold]
    pub(super) fn check_stalls(&mut self, now: Duration) {
        let due = self.stalls.iter().filter(|(_, stall)| stall.due <= now);
        for index in Vec::from_iter(due.map(|(index, _)| index)) {
            let stall = &mut self.stalls[index];
            stall.due = now.saturating_add(PROBE_INTERVAL);
            let peer = self.peers.live(index);
            match peer.filter(|peer| peer.next_number() == stall.number) {
                None => drop(self.stalls.remove(index)),
                Some(peer) if stall.probe.is_refused(&peer.own.name) => {
                    let cause = "nothing listens at its address: its endpoint has closed";
                    self.peers.fail(index, LinkError::hang_up(cause));
                }
                Some(_) => {}
            }
        }
    }
}
