//! What the engine keeps for each peer.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use mca_core::link::Head;
use smallvec::SmallVec;

use super::transfer::{Emulation, Transfer};
use crate::config::{LaneSpec, PeerSpec, Settings};
use crate::error::{Cause, TransferError};
use crate::message::{Peer, Request};

/// What an eager message costs in credit beyond its length: about what holding one costs.
pub(crate) const EAGER_OVERHEAD: usize = 128;
/// Below this, a second lane costs more than it saves.
const MIN_STRIPE: usize = 32 << 10;

/// Something for each of a peer's few lanes.
pub(crate) type PerLane<T> = SmallVec<[T; 4]>;

pub(crate) struct Lane {
    pub(crate) link: usize,
    bandwidth: Option<u64>,
    pub(crate) frames: bool,
    pub(crate) memory: bool,
    pub(crate) transfers: VecDeque<Transfer>,
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

impl Lane {
    pub(crate) fn new(spec: &LaneSpec<'_>, link_has_memory: bool) -> Self {
        Self {
            link: spec.link,
            bandwidth: spec.bandwidth.filter(|&bandwidth| bandwidth > 0),
            frames: spec.frames,
            memory: spec.memory && link_has_memory,
            transfers: VecDeque::new(),
            sent: 0,
            received: 0,
        }
    }
}

#[derive(Default)]
pub(crate) enum Life {
    #[default]
    Alive,
    /// It seems to be gone, but what it did last may still be reported until this time.
    Leaving {
        error: TransferError,
        until: Duration,
        /// Only the watch says so, and an answer from the peer would disprove it.
        is_suspect: bool,
    },
    Failed(TransferError),
}

/// A wait in which a peer has given no sign of life.
#[derive(Default)]
pub(crate) struct Silence {
    pub(crate) length: Duration,
    /// Its length at the last ping.
    pub(crate) pinged: Duration,
    pub(crate) has_warned: bool,
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// Whether a send may go straight to the link: the peer has been greeted, is alive, and has no
    /// send queued.
    pub(crate) is_clear: bool,
    /// Whether its frames are acted on.
    pub(crate) is_listening: bool,
    /// Whether either end has sent the other anything.
    pub(crate) has_talked: bool,
    /// Both of those.
    pub(crate) is_open: bool,
    pub(crate) is_self: bool,
    /// Whether it is in the engine's list of busy peers.
    pub(crate) is_busy: bool,

    /// The link of the first lane.
    pub(crate) link: usize,
    pub(crate) lanes: Vec<Lane>,
    /// The link that reports its death, and whether the connection there has yet to be opened.
    pub(crate) watch: Option<usize>,
    pub(crate) owes_watch: bool,

    pub(crate) eager_limit: usize,
    /// Eager bytes and RTS frames that may still be sent to it.
    pub(crate) credit: usize,
    pub(crate) announcements: usize,
    /// RTS frames that it may still send.
    pub(crate) their_announcements: usize,
    /// What its unexpected messages take up here.
    pub(crate) held_bytes: usize,
    pub(crate) held_announcements: usize,
    /// What has been matched and not yet given back to it.
    pub(crate) owed_bytes: usize,
    pub(crate) owed_announcements: usize,
    pub(crate) eager_sent: u64,
    pub(crate) eager_received: u64,

    /// Sends that wait for room or credit, in order.
    pub(crate) sends: VecDeque<u32>,
    /// Eager sends that its link has taken since the last flush. They count as finished, and a flush
    /// comes before any is collected.
    pub(crate) unconfirmed: Vec<Request>,
    /// Those that its link was found to hold, and receives whose FIN may not have left.
    pub(crate) leaving: Vec<u32>,
    /// Frames that need no credit, and go first.
    pub(crate) controls: VecDeque<(Head, Vec<u8>)>,
    /// The flags of a ping that has yet to go.
    pub(crate) ping: Option<u64>,
    pub(crate) emulation: Option<Box<Emulation>>,
    /// Attachments to ask it for, how many it has been asked for, and how many answers it is owed.
    pub(crate) unasked: VecDeque<usize>,
    pub(crate) asked: usize,
    pub(crate) owed_attachments: usize,

    /// How many posted receives and withdrawals wait for it.
    pub(crate) awaited: usize,
    /// How many sends to it, and receives from it, are in a rendezvous.
    pub(crate) sending: usize,
    pub(crate) receiving: usize,
    /// How many of those sends have been given up.
    pub(crate) retracted: usize,
    /// How many puts, gets and atomics to it are unfinished.
    pub(crate) operations: usize,

    /// Since the last scan: it was heard, part of a frame came, a probe named it.
    pub(crate) was_heard: bool,
    pub(crate) was_arriving: bool,
    pub(crate) was_probed: bool,
    pub(crate) silence: Option<Silence>,
    /// Whether its silence means death: it answers while it computes, or its watch is cut.
    pub(crate) must_answer: bool,
    pub(crate) has_warned_of_backlog: bool,
    pub(crate) life: Life,
    /// Whether its failure has ended what needs no link, and whether the caller knows of it.
    pub(crate) is_cut_off: bool,
    pub(crate) is_reported: bool,
    pub(crate) id: u64,
    pub(crate) host: Box<str>,
}

impl PeerState {
    pub(crate) fn new(spec: &PeerSpec<'_>, settings: &Settings) -> Self {
        Self {
            is_listening: true,
            is_self: spec.identity.id == settings.id,
            link: spec.lanes.first().map_or(0, |lane| lane.link),
            credit: settings.eager_window,
            announcements: settings.max_announced,
            their_announcements: settings.max_announced,
            id: spec.identity.id,
            host: spec.host.into(),
            ..Self::default()
        }
    }

    /// Notes the first contact, from either end.
    #[cold]
    pub(crate) fn greet(&mut self, is_attended: bool) {
        (self.has_talked, self.is_open) = (true, self.is_listening);
        self.owes_watch = self.watch.is_some();
        self.ping = is_attended.then_some(0);
    }

    pub(crate) fn error(&self, peer: Peer, cause: Cause, detail: &dyn Display) -> TransferError {
        let detail = format!("on host {}, {detail}", self.host).into();
        TransferError::PeerFailed {
            peer,
            cause,
            detail,
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        matches!(self.life, Life::Alive)
    }

    pub(crate) fn failure(&self) -> Option<TransferError> {
        match &self.life {
            Life::Failed(error) => Some(error.clone()),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn may_send_eagerly(&self, len: usize) -> bool {
        len <= self.eager_limit && len + EAGER_OVERHEAD <= self.credit
    }

    #[inline]
    pub(crate) fn has_controls(&self) -> bool {
        !self.controls.is_empty() || self.ping.is_some() || self.owes_watch
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.has_controls()
            || !(self.sends.is_empty() && self.leaving.is_empty())
            || self.lanes.iter().any(|lane| !lane.transfers.is_empty())
            || self.emulation.as_ref().is_some_and(|e| e.has_backlog())
    }

    /// Whether some request needs it to act.
    pub(crate) fn is_awaited(&self) -> bool {
        self.awaited + self.sending + self.receiving + self.operations + self.asked > 0
            || !(self.sends.is_empty() && self.leaving.is_empty())
    }

    pub(crate) fn rendezvous(&mut self, is_send: bool) -> &mut usize {
        match is_send {
            true => &mut self.sending,
            false => &mut self.receiving,
        }
    }

    /// The watch's link, unless that is a lane's too.
    pub(crate) fn watch_only(&self) -> Option<usize> {
        (self.watch).filter(|&link| self.lanes.iter().all(|lane| lane.link != link))
    }

    /// Every link that knows it.
    pub(crate) fn links(&self) -> impl Iterator<Item = usize> {
        (self.lanes.iter().map(|lane| lane.link)).chain(self.watch_only())
    }

    pub(crate) fn traffic(&self) -> Vec<(usize, u64, u64)> {
        let lanes = self.lanes.iter();
        let mut traffic: Vec<_> = lanes.map(|l| (l.link, l.sent, l.received)).collect();
        if let Some((_, sent, received)) = traffic.first_mut() {
            *sent += self.eager_sent;
            *received += self.eager_received;
        }
        traffic
    }

    /// The first `most` lanes that carry puts and gets.
    pub(crate) fn memory_lanes(&self, most: usize) -> PerLane<usize> {
        let lanes = (0..self.lanes.len()).filter(|&lane| self.lanes[lane].memory);
        lanes.take(most).collect()
    }

    /// Cuts `len` bytes over some of `lanes`, by their bandwidth: lane, offset and length of each.
    pub(crate) fn stripe(&self, lanes: &[usize], len: usize) -> PerLane<(usize, usize, usize)> {
        if let &[lane] = lanes {
            return PerLane::from_iter((len > 0).then_some((lane, 0, len)));
        }

        let known = |&lane: &usize| self.lanes[lane].bandwidth;
        let best = lanes.iter().filter_map(known).max().unwrap_or(1);
        let weighted = lanes
            .iter()
            .map(|lane| (*lane, known(lane).unwrap_or(best)));
        // A lane far slower than the best adds little, and its stated rate is rarely its real one.
        let weighted: PerLane<_> = weighted
            .filter(|&(_, weight)| weight >= best / 4)
            .take((len / MIN_STRIPE).max(1))
            .collect();
        let total: u128 = weighted.iter().map(|&(_, weight)| u128::from(weight)).sum();
        let (mut weight_so_far, mut start) = (0, 0);
        let stripes = weighted.into_iter().map(|(lane, weight)| {
            weight_so_far += u128::from(weight);
            let end = (len as u128 * weight_so_far / total) as usize;
            let offset = std::mem::replace(&mut start, end);
            (lane, offset, end - offset)
        });
        stripes.filter(|&(_, _, len)| len > 0).collect()
    }
}
