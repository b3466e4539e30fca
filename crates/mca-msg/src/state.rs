//! All that an engine knows, apart from its links. A link reports into this while it is borrowed.

pub(crate) mod bond;
pub(crate) mod bounces;
pub(crate) mod departed;
pub(crate) mod gpus;
pub(crate) mod lane;
pub(crate) mod loopback;
pub(crate) mod pace;
pub(crate) mod peer;
pub(crate) mod port;
pub(crate) mod regions;
mod replay;
pub(crate) mod spaces;
pub(crate) mod strangers;
pub(crate) mod transfer;
pub(crate) mod waits;
pub(crate) mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use foldhash::HashMap;
use mca_core::link::{Head, PeerTable};
use slab::Slab;

use self::departed::Departed;
use self::gpus::Gpus;
use self::loopback::Loopback;
use self::peer::PeerState;
use self::port::Port;
use self::regions::{Regions, STALE};
use self::spaces::Spaces;
use self::strangers::Strangers;
use self::transfer::{InFlight, Operation, Rendezvous, Work};
use self::waits::{Blocked, Closing, Counter, Flush};
use crate::config::Settings;
use crate::error::TransferError;
use crate::mailbox::{Dropped, Mailbox};
use crate::matcher::{Posted, SetAside, Unexpected};
use crate::memory::Memory;
use crate::message::{Peer, Request};
use crate::region::Key;
use crate::requests::Requests;
use crate::wire;

pub(crate) struct State {
    pub(crate) settings: Settings,
    /// One for each link, and which of them is reporting.
    pub(crate) ports: Vec<Port>,
    pub(crate) polled_link: usize,
    /// Whether links may leave frames for their next poll.
    pub(crate) may_pause: bool,
    /// The running time at the last tick, and of the last and the next scan.
    pub(crate) now: Duration,
    pub(crate) scanned: Duration,
    pub(crate) next_scan: Duration,
    /// For how many scans in a row the tables have been larger than they need be.
    pub(crate) oversized_scans: u32,

    /// The peers that have not been torn down.
    pub(crate) peers: PeerTable<PeerState>,
    pub(crate) next_peer: Peer,
    pub(crate) by_id: HashMap<u64, Peer>,
    /// How many of `peers` are not the endpoint itself.
    pub(crate) others: usize,
    pub(crate) departed: Departed,
    pub(crate) strangers: Strangers,

    /// Ahead of the requests and regions, so that its copies end before their memory goes.
    pub(crate) gpus: Gpus,
    pub(crate) requests: Requests,
    pub(crate) posted: Posted,
    /// How many posted receives take any source.
    pub(crate) wildcards: usize,
    /// The serial of the last match of a posted receive with an RTS as that arrived.
    pub(crate) last_arrival: u64,
    pub(crate) unexpected: Unexpected,
    pub(crate) aside: SetAside,
    /// Whether a new receive may have to look at `aside` or `refusal`.
    pub(crate) has_detours: bool,
    pub(crate) rendezvous: Slab<Rendezvous>,
    pub(crate) operations: Slab<Operation>,
    /// The serial of the latest operation.
    pub(crate) operation_serial: u64,
    pub(crate) flights: Slab<InFlight>,
    pub(crate) regions: Regions,
    pub(crate) loopback: Loopback,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) mail: Receiver<Dropped>,

    pub(crate) work: VecDeque<Work>,
    /// Peers with something waiting to be sent.
    pub(crate) busy: Vec<Peer>,
    /// Peers that are leaving or have failed, and have not been torn down.
    pub(crate) dying: Vec<Peer>,
    /// The lanes whose links are letting go of them.
    pub(crate) cutting: Vec<(Peer, usize)>,
    pub(crate) flushes: Vec<Flush>,
    pub(crate) counters: Vec<Counter>,
    /// Requests whose memory is wanted back, each with the time of the next tick after that.
    pub(crate) recalls: Vec<(Request, Option<Duration>)>,
    pub(crate) spaces: Spaces,
    pub(crate) closing: Option<Closing>,
    /// Whether there may be any `dying`, `cutting`, `counters`, `closing`, or work on GPUs or by
    /// loopback, which each poll looks at.
    pub(crate) has_chores: bool,
    pub(crate) blocked: Option<Blocked>,
    /// Why nothing new can start.
    pub(crate) refusal: Option<TransferError>,

    /// Whether it makes progress while its caller computes.
    pub(crate) is_attended: bool,
    /// Whether a peer may be added while the caller waits.
    pub(crate) may_gain_peers: bool,
    /// Whether a probe has named a peer since the last scan.
    pub(crate) is_probing: bool,
    /// Whether data has moved since a close last looked.
    pub(crate) has_moved: bool,
    /// Whether the next scan has something to look at in a peer with several lanes.
    pub(crate) has_questions: bool,
    /// The failed links that have been warned of, with which ports were down, and the host unless the fault is here.
    pub(crate) blamed: Vec<(usize, [bool; 2], Option<Arc<str>>)>,
    /// The warning of each peer's lanes that have failed.
    pub(crate) degraded: BTreeMap<(Peer, usize), String>,
}

impl State {
    pub(crate) fn new(settings: Settings, ports: Vec<Port>) -> Self {
        let (mailbox, mail) = Mailbox::new();
        Self {
            ports,
            polled_link: 0,
            may_pause: true,
            now: Duration::ZERO,
            scanned: Duration::ZERO,
            next_scan: Duration::ZERO,
            oversized_scans: 0,
            peers: PeerTable::default(),
            next_peer: 0,
            by_id: HashMap::default(),
            others: 0,
            departed: Departed::default(),
            strangers: Strangers::new(settings.eager_window),
            requests: Requests::new(settings.id as u32),
            posted: Posted::default(),
            wildcards: 0,
            last_arrival: 0,
            unexpected: Unexpected::default(),
            aside: SetAside::default(),
            has_detours: false,
            rendezvous: Slab::new(),
            operations: Slab::new(),
            operation_serial: 0,
            flights: Slab::new(),
            regions: Regions::default(),
            loopback: Loopback::default(),
            gpus: Gpus::default(),
            mailbox,
            mail,
            work: VecDeque::new(),
            busy: Vec::new(),
            dying: Vec::new(),
            cutting: Vec::new(),
            flushes: Vec::new(),
            counters: Vec::new(),
            recalls: Vec::new(),
            spaces: Spaces::default(),
            closing: None,
            has_chores: false,
            blocked: None,
            refusal: None,
            is_attended: false,
            may_gain_peers: false,
            is_probing: false,
            has_moved: false,
            has_questions: false,
            blamed: Vec::new(),
            degraded: BTreeMap::new(),
            settings,
        }
    }

    /// Whether new calls can go ahead.
    pub(crate) fn open(&self) -> Result<(), TransferError> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    /// Whether new calls that name `peer` can go ahead.
    pub(crate) fn usable(&self, peer: Peer) -> Result<(), TransferError> {
        self.open()?;
        match self.peers.get(peer) {
            Some(them) => them.failure().map_or(Ok(()), Err),
            None if peer < self.next_peer => Err(self.departed.error(peer)),
            None => Err(TransferError::UnknownPeer(peer)),
        }
    }

    /// The memory of a region of this endpoint's that has not been withdrawn.
    pub(crate) fn exposed(&self, key: Key) -> Result<&Arc<Memory>, TransferError> {
        let exposed = self.regions.exposed.get(&key.region);
        let exposed = exposed.filter(|it| key.owner == self.settings.id && !it.is_withdrawn);
        exposed.map(|exposed| &exposed.memory).ok_or(STALE)
    }

    /// The other end of a request.
    #[inline]
    pub(crate) fn peer_of(&self, index: u32) -> Peer {
        self.requests[index].status.peer
    }

    /// The peer's state, noted as having something to send.
    #[inline(always)]
    pub(crate) fn backlog(&mut self, peer: Peer) -> &mut PeerState {
        let them = &mut self.peers[peer];
        if !std::mem::replace(&mut them.is_busy, true) {
            self.busy.push(peer);
            if !them.has_talked {
                them.greet(self.is_attended);
            }
        }
        them
    }

    fn can_tell(&self, peer: Peer) -> bool {
        (self.peers.get(peer)).is_some_and(|them| them.is_listening && !them.is_self)
    }

    pub(crate) fn control(&mut self, peer: Peer, head: Head, body: Vec<u8>) {
        if self.can_tell(peer) {
            self.backlog(peer).controls.push_back((head, body));
        }
    }

    /// Pings that have not left yet become one.
    pub(crate) fn ping(&mut self, peer: Peer, flags: u64) {
        if self.can_tell(peer) {
            *self.backlog(peer).ping.get_or_insert(0) |= flags;
        }
    }

    /// Notes that a message of the peer's has been matched, and gives credit back in batches.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, peer: Peer, bytes: usize, announcements: usize) {
        let them = &mut self.peers[peer];
        them.owed_bytes += bytes;
        them.owed_announcements += announcements;
        if them.owed_bytes > self.settings.eager_window / 4
            || (announcements > 0 && them.owed_announcements > self.settings.max_announced / 4)
        {
            self.send_credit(peer);
        }
    }

    #[inline(never)]
    pub(crate) fn send_credit(&mut self, peer: Peer) {
        let them = &mut self.peers[peer];
        let bytes = std::mem::take(&mut them.owed_bytes) as u64;
        let announcements = std::mem::take(&mut them.owed_announcements) as u64;
        let head = wire::head(wire::CREDIT, announcements, bytes);
        self.control(peer, head, Vec::new());
    }
}
