//! What the engine keeps for each peer.

use std::collections::VecDeque;
use std::time::Duration;

use mca_core::link::Head;

use super::pump::Transfer;
use super::rma::Emulation;
use super::{LaneSpec, Settings, State};
use crate::{Peer, TransferError, wire};

/// What an eager message costs in credit beyond its length: about what holding one costs.
pub(super) const EAGER_OVERHEAD: usize = 128;
/// Below this, a second lane costs more than it saves.
const MIN_SHARE: usize = 32 << 10;

pub(super) struct Lane {
    pub(super) link: usize,
    bandwidth: Option<u64>,
    pub(super) frames: bool,
    pub(super) memory: bool,
    pub(super) jobs: VecDeque<Transfer>,
    pub(super) sent: u64,
    pub(super) received: u64,
}

impl Lane {
    pub(super) fn new(spec: &LaneSpec<'_>, link_has_memory: bool) -> Self {
        Self {
            link: spec.link,
            bandwidth: spec.bandwidth.filter(|&bandwidth| bandwidth > 0),
            frames: spec.frames,
            memory: spec.memory && link_has_memory,
            jobs: VecDeque::new(),
            sent: 0,
            received: 0,
        }
    }
}

pub(super) enum Life {
    Alive,
    /// It is gone, but what it did last may still be reported until this much more time has passed.
    Leaving(TransferError, Duration),
    Failed(TransferError),
}

pub(super) struct PeerState {
    /// Whether a send may go straight to the link: the peer is another, alive, with none queued.
    pub(super) clear: bool,
    /// Whether its frames are acted on.
    pub(super) listening: bool,
    /// Whether it has been heard since the last scan.
    pub(super) heard: bool,
    /// Whether either end has sent the other anything.
    pub(super) talked: bool,
    /// Whether a call with no request has waited for it since the last scan.
    pub(super) watched: bool,
    pub(super) is_self: bool,
    /// Whether its links have forgotten it.
    pub(super) is_torn_down: bool,
    /// Whether it is in [`State::busy`].
    pub(super) busy: bool,
    /// The link of the first lane.
    pub(super) link: usize,
    pub(super) eager_limit: usize,
    /// Eager bytes and announcements that may still be sent to it.
    pub(super) credit: usize,
    pub(super) announcements: usize,
    /// What its unexpected messages take up here.
    pub(super) held_bytes: usize,
    pub(super) held_announcements: usize,
    /// What has been matched and not yet given back to it.
    pub(super) owed_bytes: usize,
    pub(super) owed_announcements: usize,
    pub(super) eager_sent: u64,
    pub(super) eager_received: u64,
    /// Sends that wait for room or credit, in order.
    pub(super) sends: VecDeque<u32>,
    /// Frames that need no credit, and go first.
    pub(super) controls: VecDeque<(Head, Vec<u8>)>,
    pub(super) lanes: Vec<Lane>,
    pub(super) emulation: Option<Box<Emulation>>,
    /// How many puts, gets and atomics to it are unfinished.
    pub(super) operations: usize,
    /// Whether some were when it failed.
    pub(super) lost_operations: bool,
    /// How long it has been waited for without a sign of life, and since the last ping.
    pub(super) quiet: Duration,
    pub(super) unpinged: Duration,
    pub(super) life: Life,
    pub(super) host: Box<str>,
}

impl PeerState {
    pub(super) fn new(
        host: &str,
        is_self: bool,
        lanes: Vec<Lane>,
        eager_limit: usize,
        settings: &Settings,
    ) -> Self {
        Self {
            clear: !lanes.is_empty(),
            listening: true,
            heard: false,
            talked: false,
            watched: false,
            is_self,
            is_torn_down: false,
            busy: false,
            link: lanes.first().map_or(0, |lane| lane.link),
            eager_limit,
            credit: settings.eager_window,
            announcements: settings.max_announced,
            held_bytes: 0,
            held_announcements: 0,
            owed_bytes: 0,
            owed_announcements: 0,
            eager_sent: 0,
            eager_received: 0,
            sends: VecDeque::new(),
            controls: VecDeque::new(),
            lanes,
            emulation: None,
            operations: 0,
            lost_operations: false,
            quiet: Duration::ZERO,
            unpinged: Duration::ZERO,
            life: Life::Alive,
            host: host.into(),
        }
    }

    pub(super) fn failure(&self) -> Option<TransferError> {
        match &self.life {
            Life::Failed(error) => Some(error.clone()),
            _ => None,
        }
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.controls.is_empty()
            || !self.sends.is_empty()
            || self.lanes.iter().any(|lane| !lane.jobs.is_empty())
            || self.emulation.as_ref().is_some_and(|e| e.has_backlog())
    }

    pub(super) fn traffic(&self) -> Vec<(usize, u64, u64)> {
        let lanes = self.lanes.iter();
        let mut traffic: Vec<_> = lanes.map(|l| (l.link, l.sent, l.received)).collect();
        if let Some((_, sent, received)) = traffic.first_mut() {
            *sent += self.eager_sent;
            *received += self.eager_received;
        }
        traffic
    }

    /// The first `most` lanes that carry puts and gets.
    pub(super) fn memory_lanes(&self, most: usize) -> Vec<usize> {
        let lanes = (0..self.lanes.len()).filter(|&lane| self.lanes[lane].memory);
        lanes.take(most).collect()
    }

    /// Cuts `len` bytes over some of `lanes`, by their bandwidth: lane, offset and length of each.
    pub(super) fn stripe(&self, lanes: &[usize], len: usize) -> Vec<(usize, usize, usize)> {
        let known = |&lane: &usize| self.lanes[lane].bandwidth;
        let best = lanes.iter().filter_map(known).max().unwrap_or(1);
        let weighted = lanes
            .iter()
            .map(|lane| (*lane, known(lane).unwrap_or(best)));
        // A lane far slower than the best adds little, and its stated rate is rarely its real one.
        let weighted: Vec<_> = weighted
            .filter(|&(_, weight)| weight >= best / 4)
            .take((len / MIN_SHARE).max(1))
            .collect();
        let total: u128 = weighted.iter().map(|&(_, weight)| u128::from(weight)).sum();
        let (mut weight_so_far, mut start) = (0, 0);
        let shares = weighted.into_iter().map(|(lane, weight)| {
            weight_so_far += u128::from(weight);
            let end = (len as u128 * weight_so_far / total) as usize;
            let offset = std::mem::replace(&mut start, end);
            (lane, offset, end - offset)
        });
        shares.filter(|&(_, _, len)| len > 0).collect()
    }
}

impl State {
    /// The peer's state, noted as having something to send.
    pub(super) fn backlog(&mut self, peer: Peer) -> &mut PeerState {
        let state = &mut self.peers[peer as usize];
        state.talked = true;
        if !std::mem::replace(&mut state.busy, true) {
            self.busy.push(peer);
        }
        state
    }

    pub(super) fn control(&mut self, peer: Peer, head: Head, body: Vec<u8>) {
        let state = &self.peers[peer as usize];
        if state.listening && !state.is_self {
            self.backlog(peer).controls.push_back((head, body));
        }
    }

    pub(super) fn owes_attachment(&self, peer: Peer) -> bool {
        let mut controls = self.peers[peer as usize].controls.iter();
        controls.any(|&(head, _)| wire::split(head).0 == wire::ATTACHED)
    }

    /// Notes that a message of the peer's has been matched, and gives credit back in batches.
    #[inline(always)]
    pub(super) fn return_credit(&mut self, peer: Peer, bytes: usize, announcements: usize) {
        let state = &mut self.peers[peer as usize];
        state.owed_bytes += bytes;
        state.owed_announcements += announcements;
        if state.owed_bytes > self.settings.eager_window / 4
            || (announcements > 0 && state.owed_announcements > self.settings.max_announced / 4)
        {
            self.send_credit(peer);
        }
    }

    #[inline(never)]
    pub(super) fn send_credit(&mut self, peer: Peer) {
        let state = &mut self.peers[peer as usize];
        let bytes = std::mem::take(&mut state.owed_bytes) as u64;
        let announcements = std::mem::take(&mut state.owed_announcements) as u64;
        let head = wire::head(wire::CREDIT, announcements, bytes);
        self.control(peer, head, Vec::new());
    }
}
