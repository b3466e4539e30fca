//! What is kept for a peer with several lanes, so that it outlives all of them but one.

use std::time::Duration;

use mca_core::link::{Head, Identity, Link};

use super::replay::{Replay, stride};
use crate::config::PeerSpec;
use crate::message::Peer;

/// A bit for each lane.
pub(crate) type Lanes = u32;

/// So much is acknowledged at once. Less waits for a scan.
const ACKNOWLEDGED_AT: u64 = 256 << 10;

/// What both ends renew a connection with, after so many cuts.
pub(crate) fn salt(cuts: u64) -> u64 {
    cuts.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The steps by which both ends give a lane's connection up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cut {
    /// The link is letting go.
    Draining,
    /// It has, and the peer is not yet known to have done so as often. No transfer goes by it.
    Parted { has_failed_again: bool },
    /// One end cannot renew it.
    Gone,
}

/// What is known of a lane's health.
#[derive(Default)]
pub(crate) struct Path {
    pub(crate) address: Box<[u8]>,
    pub(crate) cut: Option<Cut>,
    /// How often it has been cut, and whether its link has not known the peer since the last time.
    pub(crate) cuts: u64,
    pub(crate) is_removed: bool,
    /// The same of the peer's end, as far as is known.
    pub(crate) their_cuts: u64,
    pub(crate) is_removed_there: bool,
    /// How many connections in a row have brought nothing, and when the next may be tried.
    pub(crate) tries: u32,
    pub(crate) rests_until: Duration,
    /// The place in the peer's stream of the next frame on it.
    pub(crate) place: u64,
    /// Whether anything has come by its present connection.
    pub(crate) was_heard: bool,

    /// Whether a probe on it is unanswered.
    pub(crate) is_probed: bool,
    /// Whether it has lately been seen to work in each direction.
    pub(crate) inward: bool,
    pub(crate) outward: bool,
    /// In how many rounds in a row it has not been, and in how many it has.
    pub(crate) strikes: u32,
    pub(crate) passes: u32,
    /// How often it has lately failed, and when it last did.
    pub(crate) failures: u32,
    pub(crate) failed_at: Duration,

    /// Whether this end's port is down, and whether the peer's is.
    pub(crate) is_down: [bool; 2],
    /// What a link has said of it, at either end.
    pub(crate) error: Option<String>,
    /// Whether to warn of it, once it is clear that the peer itself lives.
    pub(crate) owes_warning: bool,
    /// Whether it was reported while no port was known to be down.
    pub(crate) lacks_cause: bool,
    /// Whether its last connection was hung up, as all are when a peer ends.
    pub(crate) has_hung_up: bool,
}

impl Path {
    pub(crate) fn takes_probes(&self) -> bool {
        let has_failed_again = false;
        (self.cut).is_none_or(|cut| cut == Cut::Parted { has_failed_again } && !self.is_removed)
    }

    /// Whether this end has a new salt for it, and the peer has yet to catch up.
    pub(crate) fn may_redial(&self) -> bool {
        matches!(self.cut, Some(Cut::Parted { .. })) && !self.is_removed
    }

    /// Whether it can carry the stream. One that is cut can as soon as its new connection works.
    pub(crate) fn can_lead(&self) -> bool {
        self.cut.is_none() || self.takes_probes() && self.was_heard
    }

    /// Whether it has itself been seen to fail, while the peer lived.
    pub(crate) fn is_to_blame(&self) -> bool {
        (self.failures > 0 || self.cut.is_some()) && !(self.owes_warning && self.has_hung_up)
    }
}

/// Probes that have been sent together.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(crate) began: Duration,
    pub(crate) is_answered: bool,
}

pub(crate) struct Bond {
    pub(crate) identity: Identity,
    /// One for each lane.
    pub(crate) paths: Vec<Path>,
    /// The longest body that every lane takes.
    pub(crate) max_body: usize,

    pub(crate) replay: Replay,
    /// Whether a frame has found no room since the last scan.
    pub(crate) was_refused: bool,
    /// How far the peer's stream has come, and how far it has been told so.
    pub(crate) place: u64,
    pub(crate) acknowledged: u64,
    pub(crate) owes_ack: bool,

    pub(crate) round: Option<Round>,
    /// The pair's bytes and messages when the last round began.
    pub(crate) volume: u64,
    /// The lanes on which a probe, and an echo, have yet to go.
    pub(crate) probes: Lanes,
    pub(crate) echoes: Lanes,
    /// Whether a scan has found some of those waiting, so that for once they go ahead of data.
    pub(crate) is_overdue: bool,
    /// Since the last probe: the lanes that have brought something, and have finished an operation.
    pub(crate) heard: Lanes,
    pub(crate) proven: Lanes,
    /// What the echoes say: those two, and the lanes whose ports are down.
    pub(crate) echo: [Lanes; 3],
}

impl Bond {
    pub(crate) fn new(spec: &PeerSpec<'_>, max_body: usize, replay_limit: usize) -> Self {
        let path = |address: &[u8]| Path {
            address: address.into(),
            ..Path::default()
        };
        Self {
            identity: spec.identity,
            paths: spec.lanes.iter().map(|lane| path(lane.address)).collect(),
            max_body,
            replay: Replay::new(replay_limit),
            was_refused: false,
            place: 0,
            acknowledged: 0,
            owes_ack: false,
            round: None,
            volume: 0,
            probes: 0,
            echoes: 0,
            is_overdue: false,
            heard: 0,
            proven: 0,
            echo: [0; 3],
        }
    }

    /// Hands an ordered frame to the lead lane's link, and keeps it. False means no room.
    #[inline(never)]
    pub(crate) fn send(
        &mut self,
        link: &mut dyn Link,
        peer: Peer,
        head: Head,
        body: &[u8],
    ) -> bool {
        let is_taken = self.replay.has_room() && link.send(peer, head, body);
        match is_taken {
            true => self.replay.push(head, body),
            false => self.was_refused = true,
        }
        is_taken
    }

    /// Whether the lead lane has something to send ahead of all else.
    #[inline]
    pub(crate) fn is_urgent(&self) -> bool {
        self.owes_ack || self.replay.is_behind()
    }

    #[inline]
    pub(crate) fn hear(&mut self, lane: usize) {
        let path = &mut self.paths[lane];
        (path.was_heard, path.inward) = (true, true);
        self.heard |= 1 << lane;
    }

    /// Drops what was still to go by a connection that has ended.
    pub(crate) fn forget(&mut self, lane: usize) {
        for mask in [&mut self.probes, &mut self.echoes, &mut self.heard] {
            *mask &= !(1 << lane);
        }
    }

    /// Notes that a put, get or atomic has been there and back.
    pub(crate) fn prove(&mut self, lane: usize) {
        let path = &mut self.paths[lane];
        (path.was_heard, path.inward, path.outward) = (true, true, true);
        self.proven |= 1 << lane;
    }

    /// Whether an ordered frame that has come by `lane` is new. `None` if one is missing before it.
    #[inline]
    pub(crate) fn is_next(&mut self, lane: usize, len: usize) -> Option<bool> {
        let own = &mut self.paths[lane].place;
        let start = std::mem::replace(own, *own + stride(len));
        if start != self.place {
            return (*own <= self.place).then_some(false);
        }
        self.place = *own;
        self.owes_ack |= self.place - self.acknowledged >= ACKNOWLEDGED_AT;
        Some(true)
    }

    pub(crate) fn probe(&mut self, lane: usize) {
        if !std::mem::replace(&mut self.paths[lane].is_probed, true) {
            self.probes |= 1 << lane;
        }
    }
}
