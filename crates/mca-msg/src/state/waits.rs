//! Requests that wait for a condition, and not for a frame of their own.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::memory::Memory;
use crate::message::{Peer, Request};

pub(crate) struct Flush {
    pub(crate) request: Request,
    pub(crate) peer: Option<Peer>,
    /// It waits for the operations up to this serial, of which this many are left.
    pub(crate) serial: u64,
    pub(crate) left: usize,
}

pub(crate) struct Counter {
    pub(crate) request: Request,
    pub(crate) memory: Arc<Memory>,
    pub(crate) offset: usize,
    pub(crate) at_least: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Finishing,
    Goodbye,
    Draining,
}

pub(crate) struct Closing {
    pub(crate) requests: Vec<u32>,
    /// Whether it waits for replies, and for its goodbyes to arrive.
    pub(crate) is_graceful: bool,
    pub(crate) phase: Phase,
    /// The first peer that had not taken everything in time.
    pub(crate) stuck: Option<Peer>,
    /// The peers that it still waits for.
    pub(crate) peers: Vec<Peer>,
    /// Since when nothing has moved. Only a tick sets it, since the time is stale between ticks.
    pub(crate) since: Option<Duration>,
}

/// A caller that will start nothing more until this request has finished.
pub(crate) struct Blocked {
    pub(crate) request: Request,
    pub(crate) scans: u64,
    /// By the endpoint that began it, each search for a cycle that has passed through here.
    pub(crate) searches: HashMap<u64, Search>,
}

#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// The send and the attempt that began it.
    pub(crate) round: (u64, u64),
    /// The peer that it came from, and the send in which that is blocked.
    pub(crate) from: (Peer, u64),
}
