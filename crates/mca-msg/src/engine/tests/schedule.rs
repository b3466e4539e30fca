//! Random calls on random networks, checked against a record of what was asked for.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use mca_core::link::Atomic;

use super::cluster::{Cluster, PEER_TIMEOUT, Plan};
use super::net::NODES;
use crate::engine::Engine;
use crate::{Completion, Match, Peer, Region, RemoteRegion, Request, TransferError};

const LONGEST: usize = 140_000;
/// A region has one cell for each origin, which ends in a counter, and then a word for all.
const CELL: usize = LONGEST + 8;
const SUM: usize = NODES * CELL;
/// The node to which a fault happens.
const VICTIM: usize = 2;
const UNTOUCHED: u8 = 0xee;

/// Bytes that differ for each `serial`.
pub(super) fn pattern(serial: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; LONGEST + 4096];
        Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[serial % 4096..][..len]
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    None,
    Dies,
    Freezes,
    IsDropped,
    Closes,
    IsRemoved,
    Lies,
}

struct Message {
    from: usize,
    to: usize,
    tag: u64,
    len: usize,
    cancelled: bool,
    taken_by: Option<usize>,
}

struct Receive {
    node: usize,
    wanted: Match,
    took: Option<usize>,
}

#[derive(Clone, Copy)]
enum Call {
    Send(usize),
    Receive(usize),
    Put(usize),
    Get(usize),
}

/// One origin's part of one target's region.
#[derive(Default)]
struct Cell {
    remote: Option<RemoteRegion>,
    busy: bool,
    /// Whether an operation on it has failed, so that its bytes are unknown.
    spoilt: bool,
    /// The serial, offset and length of the last put.
    written: (usize, usize, usize),
    signals: u64,
    is_signalled: bool,
}

struct Run {
    cluster: Arc<Cluster>,
    random: Rng,
    fault: Fault,
    /// How many nodes still make calls.
    nodes: usize,
    messages: Vec<Message>,
    receives: Vec<Receive>,
    calls: [Vec<(Request, Call)>; NODES],
    regions: [Option<Region>; NODES],
    cells: [[Cell; NODES]; NODES],
    sums: HashMap<usize, u64>,
    frozen: Option<Engine>,
}

impl Run {
    fn may_fail(&self, node: usize, peer: usize) -> bool {
        self.fault != Fault::None && (node == VICTIM || peer == VICTIM)
    }

    fn size(&mut self) -> usize {
        let most = [0, 16, 70, 1100, 1100, 9000, 9000, LONGEST][self.random.usize(..8)];
        self.random.usize(most / 3..=most)
    }

    fn send(&mut self, from: usize, to: usize) {
        let (serial, len) = (self.messages.len(), self.size());
        let tag = (serial as u64) << 8 | self.random.u64(..4);
        let buffer = pattern(serial, len).to_vec().into();
        let request = self.cluster.on(from, |e| e.isend(to as Peer, tag, buffer));
        self.calls[from].push((request, Call::Send(serial)));
        self.messages.push(Message {
            from,
            to,
            tag,
            len,
            cancelled: false,
            taken_by: None,
        });
    }

    fn receive(&mut self, node: usize, wanted: Match) {
        let capacity = if self.random.u8(..4) == 0 {
            self.size()
        } else {
            LONGEST
        };
        let buffer = vec![UNTOUCHED; capacity].into();
        let request = self.cluster.on(node, |e| e.irecv(wanted, buffer));
        self.calls[node].push((request, Call::Receive(self.receives.len())));
        self.receives.push(Receive {
            node,
            wanted,
            took: None,
        });
    }

    fn access(&mut self, node: usize, target: usize) {
        let (len, serial) = (self.size(), self.random.usize(..4096));
        let cell = &mut self.cells[node][target];
        let Some(remote) = cell.remote.filter(|_| !cell.busy) else {
            return;
        };
        cell.busy = true;
        let call = if self.random.bool() {
            let offset = node * CELL + self.random.usize(..=LONGEST - len);
            (cell.written, cell.is_signalled) = ((serial, offset, len), self.random.bool());
            cell.signals += u64::from(cell.is_signalled);
            let counter = cell.is_signalled.then_some(node * CELL + LONGEST);
            let buffer = pattern(serial, len).to_vec().into();
            let put = |e: &mut Engine| e.iput(&[remote], offset, buffer, counter);
            (self.cluster.on(node, put), Call::Put(target))
        } else {
            let (_, offset, len) = cell.written;
            let get = |e: &mut Engine| e.iget(remote, offset, vec![UNTOUCHED; len].into());
            (self.cluster.on(node, get), Call::Get(target))
        };
        self.calls[node].push(call);
    }

    fn add(&mut self, node: usize, target: usize) {
        let Some(remote) = self.cells[node][target].remote else {
            return;
        };
        let result = self
            .cluster
            .on(node, |e| e.atomic(remote, SUM, Atomic::Add(3)));
        let sum = *self.sums.entry(target).or_default();
        match result {
            Ok(old) => {
                assert!(old == sum || self.fault == Fault::Lies || self.may_fail(target, target))
            }
            Err(error) => return self.excuse(node, target, &error),
        }
        self.sums.insert(target, sum + 3);
    }

    fn attach(&mut self, node: usize, target: usize) {
        let Some(key) = self.regions[target].as_ref().map(Region::key) else {
            return;
        };
        let old = self.cells[node][target].remote;
        let attached = self.cluster.on(node, |engine| {
            old.inspect(|&old| engine.detach(old));
            engine.attach(key)
        });
        let attached = attached.inspect_err(|error| self.excuse(node, target, error));
        self.cells[node][target].remote = attached.ok();
    }

    fn withdraw(&mut self, node: usize) {
        if let Some(region) = self.regions[node].take() {
            assert_eq!(self.cluster.on(node, |e| e.withdraw(region)), Ok(()));
        }
    }

    fn excuse(&self, node: usize, peer: usize, error: &TransferError) {
        let is_fair = match error {
            TransferError::PeerFailed { .. } => self.may_fail(node, peer),
            TransferError::BadKey { .. } if self.regions[peer].is_none() => true,
            _ => self.fault == Fault::Lies && self.may_fail(node, peer),
        };
        assert!(is_fair, "node {node} with peer {peer}: {error}");
    }

    /// Checks that the last put is in place, if it has finished or its counter says so.
    fn inspect(&self, node: usize, target: usize) {
        let cell = &self.cells[node][target];
        let Some(region) = &self.regions[target] else {
            return;
        };
        if cell.spoilt || self.fault == Fault::Lies {
            return;
        }
        let is_counted = region.load(node * CELL + LONGEST) == Ok(cell.signals);
        assert!(is_counted || cell.busy, "a counter is wrong");
        if !cell.busy || cell.is_signalled && is_counted {
            let (serial, offset, len) = cell.written;
            let mut bytes = vec![0; len];
            region.read(offset, &mut bytes).unwrap();
            assert!(bytes == pattern(serial, len), "a put is not in place");
        }
    }

    fn collect(&mut self, node: usize) {
        while let Some(done) = self.cluster.on(node, Engine::next_completion) {
            let at = self.calls[node]
                .iter()
                .position(|call| call.0 == done.request);
            let (_, call) = self.calls[node].swap_remove(at.expect("an unknown completion"));
            assert!(
                !self.cluster.net.lock().uses(done.buffer.bytes()),
                "a buffer is still lent"
            );
            self.judge(node, call, &done);
        }
    }

    fn judge(&mut self, node: usize, call: Call, done: &Completion) {
        let bytes = done.buffer.bytes();
        match (call, &done.result) {
            (Call::Send(serial), result) => {
                let Message {
                    to, len, cancelled, ..
                } = self.messages[serial];
                assert!(bytes == pattern(serial, len), "a send's buffer has changed");
                assert_eq!(cancelled, *result == Err(TransferError::Cancelled));
                if let (Err(error), false) = (result, cancelled) {
                    self.excuse(node, to, error);
                }
            }
            (Call::Receive(receive), Ok(status)) => {
                assert!(status.len <= bytes.len());
                self.took(receive, (status.peer, status.tag, status.len), bytes);
            }
            (Call::Receive(receive), &Err(TransferError::Truncated { peer, tag, len, .. })) => {
                assert!(len > bytes.len());
                self.took(receive, (peer, tag, len), bytes);
            }
            (Call::Receive(_), Err(TransferError::Cancelled)) => {}
            (Call::Receive(_), Err(error @ TransferError::PeerFailed { peer, .. })) => {
                self.excuse(node, *peer as usize, error);
            }
            (Call::Receive(_), Err(error)) => panic!("{error}"),
            (Call::Put(target) | Call::Get(target), result) => {
                if let Err(error) = result {
                    self.excuse(node, target, error);
                }
                let cell = &mut self.cells[node][target];
                (cell.busy, cell.spoilt) = (false, cell.spoilt || result.is_err());
                let (serial, _, len) = cell.written;
                assert!(cell.spoilt || self.fault == Fault::Lies || bytes == pattern(serial, len));
                self.inspect(node, target);
            }
        }
    }

    fn took(&mut self, receive: usize, (peer, tag, len): (Peer, u64, usize), bytes: &[u8]) {
        static FILLER: [u8; LONGEST] = [UNTOUCHED; LONGEST];
        let Receive { node, wanted, .. } = self.receives[receive];
        assert!(wanted.takes(peer, tag));
        if self.fault == Fault::Lies && self.may_fail(node, peer as usize) {
            return;
        }
        let serial = (tag >> 8) as usize;
        let sent = &mut self.messages[serial];
        assert_eq!(
            (sent.from, sent.to, sent.tag, sent.len),
            (peer as usize, node, tag, len)
        );
        assert!(!sent.cancelled && sent.taken_by.replace(receive).is_none());
        let (filled, rest) = bytes.split_at(len.min(bytes.len()));
        assert!(filled == pattern(serial, filled.len()), "wrong bytes");
        assert!(rest == &FILLER[..rest.len()], "wrote past the message");
        self.receives[receive].took = Some(serial);
    }

    fn cancel(&mut self, node: usize, at: usize) {
        let (request, call) = self.calls[node][at];
        if let (true, Call::Send(serial)) = (self.cluster.on(node, |e| e.cancel(request)), call) {
            self.messages[serial].cancelled = true;
        }
    }

    fn act(&mut self) {
        let (node, peer) = (self.random.usize(..self.nodes), self.random.usize(..NODES));
        match self.random.u8(..100) {
            0..22 => self.send(node, peer),
            22..42 => {
                let tag = self.random.u64(..4);
                let wanted = [Match::new(peer as Peer, tag), Match::any_source(tag)];
                let wanted = wanted[self.random.usize(..2)].mask(self.random.u64(..4));
                self.receive(node, wanted);
            }
            42..46 if !self.calls[node].is_empty() => {
                let at = self.random.usize(..self.calls[node].len());
                self.cancel(node, at);
            }
            46..58 => self.access(node, peer),
            58 => self.add(node, peer),
            59 => self.attach(node, peer),
            60 if self.random.u8(..3) == 0 => self.withdraw(node),
            61..70 => self.inspect(node, peer),
            _ => self.collect(node),
        }
    }

    fn strike(&mut self) {
        match self.fault {
            Fault::None | Fault::Lies => return,
            Fault::IsRemoved => return self.cluster.on(0, |e| e.remove_peer(VICTIM as Peer)),
            Fault::Dies => {
                self.cluster.net.lock().cut_off(VICTIM);
                drop(self.cluster.take(VICTIM));
            }
            Fault::Freezes => self.frozen = Some(self.cluster.take(VICTIM)),
            Fault::IsDropped => drop(self.cluster.take(VICTIM)),
            Fault::Closes => {
                let closed = self.cluster.take(VICTIM).close();
                assert!(matches!(
                    closed,
                    Ok(()) | Err(TransferError::CloseTimeout { .. })
                ));
            }
        }
        self.nodes = VICTIM;
    }

    /// Receives what is left, and waits until every call has ended.
    fn drain(&mut self) {
        let mut pace = Duration::ZERO;
        // Long steps reach deadlines sooner, but would pass for lost wake-ups.
        let longest = match self.fault {
            Fault::None => Duration::from_micros(100),
            _ => PEER_TIMEOUT / 16,
        };
        loop {
            self.cluster.step(&mut pace, longest);
            for node in 0..self.nodes {
                while self.cluster.on(node, |e| e.probe(Match::any())) != Ok(None) {
                    self.receive(node, Match::any());
                }
                self.collect(node);
                (0..NODES).for_each(|peer| self.inspect(node, peer));
            }
            let is_owed = |sent: &Message| {
                !(sent.cancelled || sent.taken_by.is_some() || self.may_fail(sent.from, sent.to))
            };
            let mut calls = self.calls[..self.nodes].iter().flatten();
            if !self.messages.iter().any(is_owed) && calls.all(|c| matches!(c.1, Call::Receive(_)))
            {
                break;
            }
        }
        while let Some(node) = (0..self.nodes).find(|&node| !self.calls[node].is_empty()) {
            (0..self.calls[node].len()).for_each(|at| self.cancel(node, at));
            self.collect(node);
            self.cluster.step(&mut pace, longest);
        }
    }

    /// No message overtakes an earlier one from its sender that the same receive would take, and no
    /// receive overtakes an earlier one.
    fn check_order(&self) {
        for (serial, late) in self.messages.iter().enumerate() {
            let Some(taker) = late.taken_by.filter(|_| !self.may_fail(late.from, late.to)) else {
                continue;
            };
            let (from, wanted) = (late.from as Peer, self.receives[taker].wanted);
            for early in self.messages[..serial]
                .iter()
                .filter(|early| !early.cancelled)
            {
                if (early.from, early.to) == (late.from, late.to) && wanted.takes(from, early.tag) {
                    assert!(early.taken_by.is_some_and(|receive| receive < taker));
                }
            }
            for early in self.receives[..taker]
                .iter()
                .filter(|early| early.node == late.to)
            {
                let took = early
                    .took
                    .filter(|&took| self.messages[took].from == late.from);
                assert!(
                    !early.wanted.takes(from, late.tag) || took.is_none_or(|took| took < serial)
                );
            }
        }
    }

    fn finish(mut self) {
        self.drain();
        self.check_order();
        (0..self.nodes).for_each(|node| self.withdraw(node));
        for node in 0..self.nodes {
            self.cluster.on(node, |engine| {
                if self.fault != Fault::None {
                    let peers = (0..NODES).filter(|&peer| self.may_fail(node, peer));
                    peers.for_each(|peer| engine.remove_peer(peer as Peer));
                }
                let state = &engine.state;
                assert_eq!(state.requests.pending().count(), 0);
                assert!(state.rendezvous.is_empty() && state.operations.is_empty());
                assert!(state.flights.is_empty() && state.regions.attachments.is_empty());
            });
            assert_eq!(self.cluster.net.lock().holdings(node), 0);
        }
        for node in 0..self.nodes {
            assert_eq!(self.cluster.take(node).close(), Ok(()));
        }
        // A wake-up that was lost costs a whole interval between scans.
        let took = self.cluster.now();
        assert!(
            self.fault != Fault::None || took < PEER_TIMEOUT / 16,
            "took {took:?}"
        );
    }
}

fn run(seed: u64, fault: Fault) {
    let mut random = Rng::with_seed(seed);
    let plan = Plan::random(&mut random);
    let cluster = Cluster::new(&plan, seed);
    if fault == Fault::Lies {
        cluster.net.lock().liar = Some((VICTIM, [4, 15, 60][random.usize(..3)]));
    }
    let mut run = Run {
        regions: std::array::from_fn(|node| cluster.on(node, |e| e.expose(SUM + 8).ok())),
        cluster,
        random,
        fault,
        nodes: NODES,
        messages: Vec::new(),
        receives: Vec::new(),
        calls: Default::default(),
        cells: Default::default(),
        sums: HashMap::new(),
        frozen: None,
    };
    (0..NODES * NODES).for_each(|pair| run.attach(pair / NODES, pair % NODES));
    let moment = run.random.usize(..300);
    for step in 0..300 {
        run.act();
        if step == moment {
            run.strike();
        }
    }
    run.finish();
}

/// `SIMULATION_SEEDS` asks for a longer search.
fn search(seeds: u64, faults: &[Fault]) {
    let more = std::env::var("SIMULATION_SEEDS").ok();
    for seed in 0..more.map_or(seeds, |more| more.parse().unwrap()) {
        let fault = faults[seed as usize % faults.len()];
        let passed = std::panic::catch_unwind(|| run(seed, fault)).is_ok();
        let plan = || Plan::random(&mut Rng::with_seed(seed));
        assert!(passed, "seed {seed}, {fault:?}, {:?}", plan());
    }
}

#[test]
fn every_byte_arrives_once_and_in_order() {
    search(30, &[Fault::None]);
}

#[test]
fn a_peer_that_ends_at_any_moment_ends_only_its_own_requests() {
    use Fault::{Closes, Dies, Freezes, IsDropped, IsRemoved};
    search(35, &[Dies, Freezes, IsDropped, Closes, IsRemoved]);
}

#[test]
fn damaged_frames_harm_only_their_sender() {
    search(40, &[Fault::Lies]);
}
