//! One endpoint's protocol state, over links that it polls and a clock that it is given.
//!
//! A link reports into [`State`] while it is borrowed, so whatever needs a link in reply is
//! queued as [`Work`] and done after the poll.

mod inbound;
mod liveness;
mod peer;
mod pump;
mod receive;
mod regions;
mod rendezvous;
mod rma;
mod send;
mod wait;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use foldhash::HashMap;
use mca_core::link::{Abilities, Head, Identity, Link};
use slab::Slab;

use self::peer::{Lane, PeerState};
use self::pump::{InFlight, Work};
use self::regions::Regions;
use self::rendezvous::Rendezvous;
use self::rma::Operation;
use crate::matcher::{Posted, Unexpected};
use crate::requests::Requests;
use crate::{Peer, TransferError};
pub(crate) use mca_sys::copy;

/// The clock and the scheduler.
pub trait Clock: Send {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
    /// Lets another process have the core.
    fn give_way(&self);
    /// Sleeps until one of `descriptors` is readable, or for `limit`.
    fn sleep(&self, descriptors: &[BorrowedFd<'_>], limit: Duration);
}

/// How an announced message moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Whichever way suits the link.
    Auto,
    /// In frames.
    Frames,
    /// The receiver reads it.
    Get,
    /// The sender writes it.
    Put,
}

/// The parameters of the same names, and the endpoint's identity.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Settings {
    pub id: u64,
    pub eager_limit: Option<usize>,
    pub eager_window: usize,
    pub max_announced: usize,
    pub rndv_mode: Mode,
    pub max_rndv_lanes: usize,
    pub max_rma_lanes: usize,
    pub peer_timeout: Option<Duration>,
    pub close_timeout: Duration,
    pub spin_time: Duration,
}

/// An open link.
pub struct LinkSpec {
    /// The link.
    pub link: Box<dyn Link>,
    /// Its transport and NIC, for messages.
    pub name: String,
    /// Whether a poll costs next to nothing.
    pub cheap_to_poll: bool,
}

/// A peer to add.
#[derive(Debug)]
pub struct PeerSpec<'a> {
    /// Who it is.
    pub identity: Identity,
    /// Its host, for messages.
    pub host: &'a str,
    /// The same at both ends; the first carries ordered frames. None for the endpoint itself.
    pub lanes: Vec<LaneSpec<'a>>,
}

/// One way to a peer.
#[derive(Debug)]
pub struct LaneSpec<'a> {
    /// Which of the engine's links.
    pub link: usize,
    /// The address of the peer's link.
    pub address: &'a [u8],
    /// Bits per second, if known.
    pub bandwidth: Option<u64>,
    /// Whether it carries large messages in frames.
    pub frames: bool,
    /// Whether it carries puts and gets.
    pub memory: bool,
}

struct LinkSlot {
    link: Box<dyn Link>,
    abilities: Abilities,
    cheap_to_poll: bool,
    /// How many peers it serves.
    peers: usize,
    /// For how many more spins it counts as busy.
    warmth: u32,
}

/// Tagged messages and remote memory over a set of links.
pub struct Engine {
    // Declared first, so that links let go of lent memory before `state` frees it.
    links: Vec<LinkSlot>,
    state: State,
    host: Box<dyn Clock>,
    /// Whether a link may be holding frames back.
    unflushed: bool,
    /// Counts polls, to space out those that cost more.
    spins: u32,
    /// Counts puts, gets and atomics, to poll between them.
    accesses: u32,
    /// When the links were last told the time; `None` after a sleep.
    ticked: Option<Duration>,
    /// Whether anything has happened since the caller last asked to sleep.
    news: bool,
    /// Whether some peer is reached by a link that is cheap to poll.
    has_cheap_link: bool,
}

/// Frames from an endpoint that has added this one before it was added here.
#[derive(Default)]
struct PendingPeer {
    frames: Vec<(usize, Head, Vec<u8>)>,
    overflowed: bool,
}

struct State {
    settings: Settings,
    link_names: Vec<String>,
    peers: Vec<PeerState>,
    by_id: HashMap<u64, Peer>,
    requests: Requests,
    posted: Posted,
    unexpected: Unexpected,
    rendezvous: Slab<Rendezvous>,
    operations: Slab<Operation>,
    flights: Slab<InFlight>,
    regions: Regions,
    work: VecDeque<Work>,
    /// Peers with something waiting to be sent.
    busy: Vec<Peer>,
    /// Peers that have failed, and whose requests have not been ended yet.
    dying: Vec<Peer>,
    /// Failed peers of which the caller has not heard.
    unreported: VecDeque<Peer>,
    /// How many peers are alive, besides the endpoint itself.
    alive: usize,
    strangers: HashMap<u64, PendingPeer>,
    stranger_bytes: usize,
    /// When peers' deadlines were last checked.
    scanned: Duration,
}

impl Engine {
    /// An engine with no peers.
    pub fn new(links: Vec<LinkSpec>, settings: Settings, host: Box<dyn Clock>) -> Self {
        let state = State {
            link_names: links.iter().map(|spec| spec.name.clone()).collect(),
            peers: Vec::new(),
            by_id: HashMap::default(),
            requests: Requests::new(settings.id as u32),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            rendezvous: Slab::new(),
            operations: Slab::new(),
            flights: Slab::new(),
            regions: Regions::default(),
            work: VecDeque::new(),
            busy: Vec::new(),
            dying: Vec::new(),
            unreported: VecDeque::new(),
            alive: 0,
            strangers: HashMap::default(),
            stranger_bytes: 0,
            scanned: host.now(),
            settings,
        };
        let slot = |spec: LinkSpec| LinkSlot {
            abilities: spec.link.abilities(),
            link: spec.link,
            cheap_to_poll: spec.cheap_to_poll,
            peers: 0,
            warmth: 0,
        };
        Self {
            links: links.into_iter().map(slot).collect(),
            state,
            host,
            unflushed: false,
            spins: 0,
            accesses: 0,
            ticked: None,
            news: false,
            has_cheap_link: false,
        }
    }

    /// The number of the peer with this identity, whether or not it is still alive.
    pub fn peer_with_id(&self, id: u64) -> Option<Peer> {
        self.state.by_id.get(&id).copied()
    }

    /// Adds a peer under the next number. If a link refuses its address, the peer starts as failed,
    /// so that numbers stay in step with the caller's.
    pub fn add_peer(&mut self, spec: &PeerSpec<'_>) -> Result<Peer, TransferError> {
        let peer = self.state.peers.len() as Peer;
        let mut added = Ok(());
        let mut lanes = Vec::with_capacity(spec.lanes.len());
        for lane in &spec.lanes {
            let slot = &mut self.links[lane.link];
            added = slot.link.add_peer(peer, spec.identity, lane.address);
            if added.is_err() {
                break;
            }
            slot.peers += 1;
            self.has_cheap_link |= slot.cheap_to_poll;
            lanes.push(Lane::new(lane, slot.link.remote_memory().is_some()));
        }
        let settings = &self.state.settings;
        let eager_limit = lanes.first().map_or(0, |lane| {
            let link = self.links[lane.link].abilities;
            (settings.eager_limit.unwrap_or(link.eager_limit)).min(link.max_body)
        });
        let is_self = spec.identity.id == settings.id;
        let state = PeerState::new(spec.host, is_self, lanes, eager_limit, settings);
        self.state.peers.push(state);
        self.state.by_id.insert(spec.identity.id, peer);
        self.state.alive += usize::from(!is_self);
        if let Err(error) = &added {
            self.state.fail_peer(peer, crate::Cause::Protocol, error);
        }
        self.state.hear_stranger(spec.identity.id, peer);
        self.run_pending();
        added
            .map(|()| peer)
            .or_else(|_| self.failure(peer).map_or(Ok(peer), Err))
    }

    /// For each lane to `peer`: its link, and the bytes of data sent and received on it.
    pub fn lanes(&self, peer: Peer) -> Vec<(usize, u64, u64)> {
        let state = self.state.peers.get(peer as usize);
        state.map_or_else(Vec::new, PeerState::traffic)
    }

    /// What a caller sleeps on.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.links.iter().filter_map(|slot| slot.link.descriptor())
    }
}

impl State {
    /// Whether new calls that name `peer` can go ahead.
    fn usable(&mut self, peer: Peer) -> Result<(), TransferError> {
        match self.peers.get(peer as usize) {
            None => Err(TransferError::UnknownPeer(peer)),
            Some(state) => state.failure().map_or(Ok(()), Err),
        }
    }
}
