//! One endpoint's protocol, over links that it polls. It is told the time, and never waits.
//!
//! A link reports into the state while it is borrowed, so whatever needs a link in reply is queued
//! as work and done after the poll.

mod aside;
mod attach;
mod blame;
mod close;
mod collect;
mod deal;
mod emulation;
mod external;
mod failover;
mod failure;
mod gpu;
mod inbound;
mod liveness;
mod loopback;
mod observe;
mod pieces;
mod probes;
mod progress;
mod pump;
mod receive;
mod regions;
mod registration;
mod rendezvous;
mod retraction;
mod rma;
mod send;
mod spaces;
mod stall;
mod stream;
mod submit;
mod tidy;
mod waits;
mod watch;

use std::os::fd::BorrowedFd;
use std::task::Waker;
use std::time::Duration;

use mca_core::link::{Abilities, Link};
use mca_core::{Stopwatch, log};
use mca_sys::ForkGuard;

use crate::config::{LinkSpec, PeerSpec, Settings};
use crate::error::{Cause, TransferError};
use crate::message::{Peer, Place, Request};
use crate::state::State;
use crate::state::bond::Bond;
use crate::state::lane::Lane;
use crate::state::peer::PeerState;
use crate::state::port::Port;
use crate::state::watch::Watch;
use crate::traffic::Observing;

/// For how many spins after its last use a costly link is still polled on each.
const WARM: u32 = 512;
/// How long the completions and last frames of a peer that is leaving are waited for.
const GRACE: Duration = Duration::from_millis(500);
/// What lanes of unknown rate start from, in bits per second.
const ASSUMED_RATE: u64 = 10_000_000_000;
/// Unacknowledged frames may take up twice the eager window, or twice this.
const LEAST_REPLAY: usize = 1 << 20;

struct LinkSlot {
    link: Box<dyn Link>,
    abilities: Abilities,
    cheap_to_poll: bool,
    /// Whether a frame that it takes may stay in this process.
    needs_flush: bool,
    /// How many peers have a lane on it.
    peers: usize,
    /// For how many more spins it counts as busy.
    warmth: u32,
}

impl LinkSlot {
    /// Has it polled on each spin, since `lane` is about to be used.
    fn wake(&mut self, lane: &mut Lane) {
        self.peers += usize::from(!std::mem::replace(&mut lane.is_polled, true));
        self.warmth = WARM;
    }
}

/// Tagged messages and remote memory over a set of links.
pub struct Engine {
    // Declared first, so that links let go of lent memory before `state` frees it.
    links: Vec<LinkSlot>,
    state: State,
    process: ForkGuard,
    stopwatch: Stopwatch,
    /// When the links are next told the time; zero after a sleep.
    next_tick: Duration,
    /// Whether a link may be holding frames back.
    unflushed: bool,
    /// Whether a link that paces gets has been given one, and may not have been polled since.
    has_new_gets: bool,
    /// Whether some peer is reached by a link that is cheap to poll.
    has_cheap_link: bool,
    /// Whether some link must register memory.
    has_device: bool,
    /// Whether anything has moved since the caller last asked to sleep, and the requests' serial then.
    has_news: bool,
    armed_serial: u64,
    /// Until the next poll, whether that sleep is short enough for scans.
    armed_for_scans: Option<bool>,
    /// Whether the caller drops the buffers that nobody collects.
    keeps_garbage: bool,
    /// Where a region's bytes are copied to, for a link that would borrow them.
    staging: Vec<u8>,
    observing: Option<Observing>,
}

/// What became of an operation on a borrowed slice, as it was asked for.
#[derive(Debug, Clone, Copy)]
pub enum Begun {
    /// It has finished, with the value that an atomic found.
    Done(u64),
    /// It uses the slice until this has finished.
    Pending(Request),
}

/// A request that is to be collected before any other call.
#[derive(Debug)]
pub struct Finished(u32);

impl Engine {
    /// An engine with no peers. `now`, here and elsewhere, is the time since some fixed moment.
    pub fn new(
        links: Vec<LinkSpec>,
        settings: Settings,
        process: ForkGuard,
        now: Duration,
    ) -> Self {
        let slot = |spec: LinkSpec| {
            let abilities = spec.link.abilities();
            let slot = LinkSlot {
                link: spec.link,
                abilities,
                cheap_to_poll: spec.cheap_to_poll,
                needs_flush: abilities.holds_frames || !spec.cheap_to_poll,
                peers: 0,
                warmth: 0,
            };
            let port = Port {
                name: spec.name,
                nic: spec.nic,
                reports_death: abilities.reports_death,
                was_judged: false,
                check: spec.is_down,
                checked: None,
                bounces: Default::default(),
            };
            (slot, port)
        };
        let (links, ports): (Vec<_>, _) = links.into_iter().map(slot).unzip();
        let mut state = State::new(settings, ports);
        state.loopback.link =
            (links.iter()).position(|it| it.abilities.card_atomics && !it.abilities.atomics);
        Self {
            links,
            state,
            process,
            stopwatch: Stopwatch::start(now),
            next_tick: Duration::ZERO,
            unflushed: false,
            has_new_gets: false,
            has_cheap_link: false,
            has_device: false,
            has_news: false,
            armed_serial: 0,
            armed_for_scans: None,
            keeps_garbage: false,
            staging: Vec::new(),
            observing: None,
        }
    }

    /// Says that the times that it is told come from another clock, which now reads `now`.
    pub fn restart_clock(&mut self, now: Duration) {
        self.stopwatch.restart(now);
        self.next_tick = Duration::ZERO;
    }

    /// Whether new requests can start.
    pub fn open(&self) -> Result<(), TransferError> {
        self.state.open()
    }

    /// Prepares it for a driver, which `waker` wakes and which takes [`Self::garbage`].
    pub fn share(&mut self, waker: Waker) {
        self.keeps_garbage = true;
        // Nobody can collect these any more, and a receive must not swallow a message.
        for request in self.state.requests.callers() {
            match self.state.requests[request.index].stage {
                stage if stage.is_receive() => self.abandon(request),
                _ => self.release(request),
            }
        }
        let _ = self.state.mailbox.waker.set(waker);
    }

    /// Tells peers that it makes progress even while its caller computes.
    pub fn set_attended(&mut self) {
        self.state.is_attended = true;
        for peer in self.state.peers.numbers() {
            if self.state.peers[peer].has_talked {
                self.state.ping(peer, 0);
            }
        }
    }

    /// Connects to a peer now, so that its death is heard even if it never sends.
    pub fn call(&mut self, peer: Peer) {
        self.state.ping(peer, 0);
        self.run_pending();
    }

    /// Says whether a peer may be added while the caller waits for a message from any source.
    pub fn set_may_gain_peers(&mut self, may_gain_peers: bool) {
        self.state.may_gain_peers = may_gain_peers;
    }

    /// The number of the peer with this identity, even if it has lately left.
    pub fn peer_with_id(&self, id: u64) -> Option<Peer> {
        self.state.by_id.get(&id).copied()
    }

    /// Who and where a peer is, even if it has lately left.
    pub fn place(&self, peer: Peer) -> Option<Place> {
        let present = self.state.peers.get(peer).map(|it| it.place);
        present.or_else(|| Some(self.state.departed.get(peer)?.place))
    }

    /// Adds a peer under the next number. If a link refuses its address, the peer starts as failed,
    /// so that numbers stay in step with the caller's.
    pub fn add_peer(&mut self, spec: &PeerSpec<'_>) -> Result<Peer, TransferError> {
        self.state.open()?;
        let (peer, settings) = (self.state.next_peer, &self.state.settings);
        self.state.next_peer = peer.checked_add(1).ok_or(TransferError::Ended {
            why: "it has used every peer number",
        })?;
        let mut them = PeerState::new(spec, settings);
        let best = spec.lanes.iter().filter_map(|lane| lane.bandwidth).max();
        let best = best.filter(|&rate| rate > 0).unwrap_or(ASSUMED_RATE);
        let added = spec.lanes.iter().try_for_each(|lane| {
            let slot = &mut self.links[lane.link];
            slot.link.add_peer(peer, spec.identity, lane.address)?;
            slot.peers += usize::from(!lane.is_standby);
            self.has_cheap_link |= slot.cheap_to_poll;
            self.has_device |= slot.abilities.min_registration.is_some();
            (them.lanes).push(Lane::new(lane, slot.link.remote_memory().is_some(), best));
            Ok::<_, mca_core::link::LinkError>(())
        });
        them.watch = spec.watch.and_then(|(link, address)| {
            let mut add = || {
                self.links[link]
                    .link
                    .add_peer(peer, spec.identity, address)
                    .is_ok()
            };
            (them.links().any(|known| known == link) || add())
                .then(|| Box::new(Watch::new(link, spec.identity, address)))
        });
        let abilities = them
            .lanes
            .iter()
            .map(|lane| self.links[lane.link].abilities);
        if let (Some(first), Some(max_body)) = (
            abilities.clone().next(),
            abilities.map(|it| it.max_body).min(),
        ) {
            them.eager_limit = (settings.eager_limit.unwrap_or(first.eager_limit)).min(max_body);
            let limit = 2 * settings.eager_window.max(LEAST_REPLAY);
            them.bond = (them.lanes.len() > 1).then(|| Box::new(Bond::new(spec, max_body, limit)));
        }
        log!(
            settings.log,
            DEBUG,
            "peer {peer} on host {} is added",
            spec.host
        );
        let state = &mut self.state;
        state.others += usize::from(!them.is_self);
        state.peers.insert(peer, them);
        state.by_id.insert(spec.identity.id, peer);
        state.departed.note_join(peer, state.peers.len());
        self.has_news = true;
        if let Err(error) = &added {
            state.fail_peer(peer, Cause::Protocol, error);
        }
        state.hear_stranger(spec.identity.id, peer);
        self.run_pending();
        match added {
            Ok(()) => Ok(peer),
            Err(_) => self.failure(peer).map_or(Ok(peer), Err),
        }
    }

    /// What a caller sleeps on.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.links.iter().filter_map(|slot| slot.link.descriptor())
    }
}
