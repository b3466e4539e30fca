//! What the engine keeps for each peer.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use mca_core::link::Head;

use super::bond::{Bond, Path};
use super::lane::Lane;
use super::pace::{PerLane, shares};
use super::transfer::{Emulation, Wanted};
use super::watch::{Dial, Watch};
use crate::config::{PeerSpec, Settings};
use crate::error::{Cause, TransferError};
use crate::message::{Peer, Place, Request};
use crate::traffic::{Counts, LaneState, LaneTraffic};

/// What an eager message costs in credit beyond its length: about what holding one costs.
pub(crate) const EAGER_OVERHEAD: usize = 128;
/// A peer that reads has no more frames waiting than this.
const MAX_CONTROLS: usize = 1 << 20;

#[derive(Default)]
pub(crate) enum Life {
    #[default]
    Alive,
    /// It seems to be gone, but what it did last may still be reported for a while.
    Leaving {
        error: TransferError,
        grace: Grace,
        /// Only a hang-up beside the lead lane says so, and an answer from the peer would disprove it.
        is_suspect: bool,
    },
    Failed(TransferError),
}

/// A wait for a peer's answer, which may take several of our own polls to get.
pub(crate) struct Grace {
    length: Duration,
    /// `None` until the next tick, since a poll between ticks may follow a pause of any length.
    spent: Option<Duration>,
}

impl Grace {
    /// A pause counts for no more than this, so that a caller that computes still gets a few polls.
    const LONGEST_STEP: Duration = Duration::from_millis(200);

    pub(crate) fn new(length: Duration) -> Self {
        let spent = None;
        Self { length, spent }
    }

    pub(crate) fn restart(&mut self) {
        self.spent = None;
    }

    pub(crate) fn spend(&mut self, elapsed: Duration) {
        let step = elapsed.min(Self::LONGEST_STEP);
        self.spent = Some(self.spent.map_or(Duration::ZERO, |spent| spent + step));
    }

    pub(crate) fn is_over(&self) -> bool {
        self.spent.is_some_and(|spent| spent >= self.length)
    }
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

    /// The lane that carries ordered frames to it, and that lane's link.
    pub(crate) lead: usize,
    pub(crate) link: usize,
    pub(crate) lanes: Vec<Lane>,
    /// There if it has several lanes.
    pub(crate) bond: Option<Box<Bond>>,
    /// What its lanes have yet to be asked for, in order.
    pub(crate) undealt: VecDeque<Wanted>,
    pub(crate) watch: Option<Box<Watch>>,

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
    /// The messages and eager bytes of the lead lane, which are quicker counted here.
    pub(crate) eager: Counts,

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
    /// Whether its silence means death: it answers while it computes, or has lost its watch for good.
    pub(crate) must_answer: bool,
    pub(crate) has_warned_of_backlog: bool,
    pub(crate) life: Life,
    /// Whether its failure has ended what needs no link, and whether the caller knows of it.
    pub(crate) is_cut_off: bool,
    pub(crate) is_reported: bool,
    pub(crate) host: Arc<str>,
    pub(crate) place: Place,
}

impl PeerState {
    pub(crate) fn new(spec: &PeerSpec<'_>, settings: &Settings) -> Self {
        let is_self = spec.identity.id == settings.id;
        Self {
            is_listening: true,
            is_self,
            link: spec.lanes.first().map_or(0, |lane| lane.link),
            credit: settings.eager_window,
            announcements: settings.max_announced,
            their_announcements: settings.max_announced,
            host: spec.host.into(),
            place: Place {
                is_self,
                ..spec.place
            },
            ..Self::default()
        }
    }

    /// Notes the first contact, from either end.
    #[cold]
    pub(crate) fn greet(&mut self, is_attended: bool) {
        (self.has_talked, self.is_open) = (true, self.is_listening);
        self.watch.iter_mut().for_each(|it| it.dial = Dial::Owed);
        self.ping = is_attended.then_some(0);
    }

    pub(crate) fn error(&self, peer: Peer, cause: Cause, detail: &dyn Display) -> TransferError {
        TransferError::peer_failed(peer, cause, &format!("on host {}, {detail}", self.host))
    }

    /// Stops listening to one that is leaving.
    pub(crate) fn fail(&mut self) {
        if let Life::Leaving { error, .. } = &self.life {
            self.life = Life::Failed(error.clone());
            (self.is_listening, self.is_open) = (false, false);
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        matches!(self.life, Life::Alive)
    }

    pub(crate) fn is_suspect(&self) -> bool {
        matches!(self.life, Life::Leaving { is_suspect, .. } if is_suspect)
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

    #[inline(always)]
    pub(crate) fn count_eager(&mut self, len: usize) {
        self.credit -= len + EAGER_OVERHEAD;
        self.eager.bytes_sent += len as u64;
        self.eager.messages_sent += 1;
    }

    #[inline]
    pub(crate) fn has_controls(&self) -> bool {
        !self.controls.is_empty()
            || self.ping.is_some()
            || (self.watch.as_ref())
                .is_some_and(|it| matches!(it.dial, Dial::Renewing | Dial::Owed))
            || self.bond.as_ref().is_some_and(|bond| bond.is_urgent())
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.has_controls()
            || !(self.sends.is_empty() && self.leaving.is_empty())
            || self.lanes.iter().any(|lane| !lane.transfers.is_empty())
            || self.emulation.as_ref().is_some_and(|e| e.has_backlog())
            // A peer that closes waits for this echo.
            || (self.bond.as_ref()).is_some_and(|bond| bond.echoes >> self.lead & 1 == 1)
    }

    /// False if it has let so many answers pile up that it may ask for no more.
    pub(crate) fn is_reading(&self) -> bool {
        self.controls.len() < MAX_CONTROLS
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
    fn watch_only(&self) -> Option<usize> {
        let link = self.watch.as_ref()?.link;
        self.lane_on(link).is_none().then_some(link)
    }

    pub(crate) fn watch_on(&mut self, link: usize) -> Option<&mut Watch> {
        self.watch.as_deref_mut().filter(|it| it.link == link)
    }

    /// The watch, and the lane whose link it shares.
    pub(crate) fn watch_and_lane(&mut self) -> Option<(&mut Watch, Option<(usize, &Path)>)> {
        let lane = self.lane_on(self.watch.as_ref()?.link);
        let lane = lane.zip(self.bond.as_ref());
        let lane = lane.map(|(at, bond)| (at, &bond.paths[at]));
        Some((self.watch.as_deref_mut()?, lane))
    }

    /// Every link that knows it.
    pub(crate) fn links(&self) -> impl Iterator<Item = usize> {
        let is_removed =
            |lane: usize| (self.bond.as_ref()).is_some_and(|it| it.paths[lane].is_removed);
        let known = (0..self.lanes.len()).filter(move |&lane| !is_removed(lane));
        (known.map(|lane| self.lanes[lane].link)).chain(self.watch_only())
    }

    #[inline]
    pub(crate) fn lane_on(&self, link: usize) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.link == link)
    }

    /// One of its several lanes.
    pub(crate) fn path(&mut self, lane: usize) -> Option<(&mut Lane, &mut Path)> {
        let path = self.bond.as_mut()?.paths.get_mut(lane)?;
        Some((&mut self.lanes[lane], path))
    }

    /// Grows with each message and byte.
    pub(crate) fn volume(&self) -> u64 {
        let all = self
            .lanes
            .iter()
            .map(|lane| lane.counts)
            .chain([self.eager]);
        all.map(|it| it.bytes_sent + it.bytes_received + it.messages_sent + it.messages_received)
            .sum()
    }

    pub(crate) fn traffic(&self, peer: Peer) -> Vec<LaneTraffic> {
        let mut lanes = Vec::from_iter(self.lanes.iter().enumerate());
        lanes.sort_by_key(|&(at, _)| at != self.lead);
        lanes.retain(|&(at, it)| {
            at == self.lead || !it.is_standby || it.counts != Counts::default()
        });
        let describe = |(at, lane): (usize, &Lane)| {
            let mut counts = lane.counts;
            if at == self.lead {
                counts += self.eager;
            }
            LaneTraffic {
                peer,
                host: self.host.clone(),
                nic: lane.nic.clone(),
                link: lane.link,
                state: match &self.bond {
                    Some(bond) if !lane.is_good() && bond.paths[at].is_to_blame() => {
                        LaneState::Failed
                    }
                    _ if lane.is_standby && at != self.lead => LaneState::Standby,
                    _ => LaneState::Active,
                },
                counts,
            }
        };
        lanes.into_iter().map(describe).collect()
    }

    /// The first `most` good lanes that suit.
    #[inline]
    pub(crate) fn good_lanes(&self, most: usize, suits: impl Fn(&Lane) -> bool) -> PerLane<usize> {
        let lanes = self.lanes.iter().enumerate();
        let lanes = lanes.filter(|(_, lane)| lane.is_good() && suits(lane));
        lanes.map(|(at, _)| at).take(most).collect()
    }

    /// Cuts `len` bytes over `lanes`, by how fast they deliver: those that get any, and how many.
    #[inline]
    pub(crate) fn shares(&mut self, lanes: &[usize], len: usize) -> PerLane<(usize, usize)> {
        if let &[lane] = lanes {
            return PerLane::from_elem((lane, len), 1);
        }
        let paces: PerLane<_> = lanes.iter().map(|&lane| &self.lanes[lane].pace).collect();
        let shares = shares(&paces, len);
        drop(paces);
        let mut shares: PerLane<_> = lanes.iter().copied().zip(shares).collect();
        shares.retain(|&mut (lane, share)| {
            if share == 0 {
                self.lanes[lane].pace.pass_over();
            }
            share > 0
        });
        shares
    }
}
