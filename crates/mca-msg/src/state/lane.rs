//! One way to a peer.

use std::collections::VecDeque;

use super::pace::Pace;
use super::transfer::Transfer;
use crate::config::LaneSpec;
use crate::traffic::Counts;

/// How far a lane is trusted, the most first. A pair with one lane always trusts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Good,
    /// It gets nothing new while another will do.
    Doubted,
    /// Its connection is being given up, or has been. No transfer goes by it.
    Cut,
}

pub(crate) struct Lane {
    pub(crate) link: usize,
    /// The peer's port.
    pub(crate) nic: Box<str>,
    pub(crate) frames: bool,
    pub(crate) memory: bool,
    pub(crate) is_standby: bool,
    pub(crate) standing: Standing,
    /// Whether it counts among its link's peers. A standby does only once it is used.
    pub(crate) is_polled: bool,
    pub(crate) transfers: VecDeque<Transfer>,
    /// How many of its pieces the link has started and not finished.
    pub(crate) flights: usize,
    pub(crate) pace: Pace,
    pub(crate) counts: Counts,
    /// Whether its work has moved since the last scan, and at how many scans in a row it had not.
    pub(crate) has_moved: bool,
    pub(crate) idle_scans: u8,
}

impl Lane {
    /// `best` stands in for a rate that is not known.
    pub(crate) fn new(spec: &LaneSpec<'_>, link_has_memory: bool, best: u64) -> Self {
        Self {
            link: spec.link,
            nic: spec.nic.into(),
            frames: spec.frames,
            memory: spec.memory && link_has_memory,
            is_standby: spec.is_standby,
            standing: Standing::Good,
            is_polled: !spec.is_standby,
            transfers: VecDeque::new(),
            flights: 0,
            pace: Pace::new(spec.bandwidth.filter(|&rate| rate > 0).unwrap_or(best)),
            counts: Counts::default(),
            has_moved: false,
            idle_scans: 0,
        }
    }

    #[inline]
    pub(crate) fn is_good(&self) -> bool {
        self.standing == Standing::Good
    }

    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.standing == Standing::Cut
    }

    /// Whether some request's memory is tied to it.
    pub(crate) fn has_work(&self) -> bool {
        self.pace.backlog + self.flights > 0 || !self.transfers.is_empty()
    }

    /// Notes a scan, and says whether something has waited for it in vain since the last.
    pub(crate) fn scan(&mut self, holds_frames: bool) -> bool {
        let is_stuck = !std::mem::take(&mut self.has_moved) && (holds_frames || self.has_work());
        self.idle_scans = self.idle_scans.saturating_add(1) * u8::from(is_stuck);
        // At the first, the wait may have only just begun.
        self.counts.stalls += u64::from(self.idle_scans == 2);
        is_stuck
    }
}
