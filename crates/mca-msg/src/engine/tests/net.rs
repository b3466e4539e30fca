//! Links in memory, which use lent spans as late as their contract allows.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use mca_core::link::{
    Abilities, Access, Atomic, Head, Identity, Imported, Link, LinkError, Outcome, PeerIndex,
    Registered, RemoteMemory, Sink, Sleep, Span, Target,
};

use crate::engine::send::bytes_of;
use crate::wire;

pub(super) const NODES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Memory {
    Absent,
    Immediate,
    Delayed,
}

/// How the links of one lane behave.
#[derive(Debug, Clone, Copy)]
pub(super) struct Kind {
    pub(super) abilities: Abilities,
    /// How many frames, or operations, may be on their way.
    pub(super) room: usize,
    /// The longest delay, in microseconds.
    pub(super) delay: u64,
    /// Whether frames leave only when their sender polls.
    pub(super) holds: bool,
    pub(super) memory: Memory,
    /// How many registrations, exports and imports in 256 are refused.
    pub(super) refusals: u8,
}

enum Body {
    Copied(Vec<u8>),
    Lent {
        from: Span,
        token: u64,
        into: Option<Span>,
    },
}

struct Frame {
    due: Duration,
    held: bool,
    head: Head,
    body: Body,
}

#[derive(Clone, Copy)]
enum Deed {
    Put(Span),
    Get(Span),
    Atomic(Atomic),
    /// It has been done, with this value, and is yet to be reported.
    Report(u64),
}

/// What one node's link has for one peer.
#[derive(Default)]
struct End {
    frames: VecDeque<Frame>,
    deeds: Vec<(Duration, Deed, Target, u64)>,
    imported: Vec<Imported>,
    was_refused: bool,
    removed: bool,
    /// Whether an operation has failed.
    broken: bool,
    has_reported: bool,
}

pub(super) struct Net {
    pub(super) now: Duration,
    /// A node whose frames are damaged, and how many in 256.
    pub(super) liar: Option<(usize, u8)>,
    kinds: Vec<Kind>,
    random: Rng,
    /// By lane, node and peer.
    ends: Vec<[[End; NODES]; NODES]>,
    registered: Vec<Option<(usize, Span)>>,
    /// Names and words that frames have carried.
    seen: Vec<u64>,
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Net>>);

impl Shared {
    pub(super) fn new(kinds: &[Kind], seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Net {
            now: Duration::ZERO,
            liar: None,
            kinds: kinds.to_vec(),
            random: Rng::with_seed(seed),
            ends: kinds.iter().map(|_| Default::default()).collect(),
            registered: Vec::new(),
            seen: vec![0],
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Net> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Net {
    fn later(&mut self, lane: usize) -> Duration {
        self.now + Duration::from_micros(self.random.u64(..=self.kinds[lane].delay))
    }

    fn remove(&mut self, lane: usize, node: usize, peer: usize) {
        let end = &mut self.ends[lane][node][peer];
        let stays = |frame: &Frame| !frame.held && matches!(frame.body, Body::Copied(_));
        let kept = end.frames.iter().take_while(|frame| stays(frame)).count();
        end.frames.truncate(kept);
        end.deeds.clear();
        end.imported.clear();
        end.removed = true;
        self.ends[lane][peer][node].frames.clear();
    }

    /// Ends all of a node's connections, as its death does.
    pub(super) fn cut_off(&mut self, node: usize) {
        for lane in 0..self.kinds.len() {
            for peer in 0..NODES {
                self.remove(lane, node, peer);
                self.ends[lane][node][peer].broken = peer != node;
            }
        }
    }

    /// Slips a frame into the first lane.
    pub(super) fn forge(&mut self, from: usize, to: usize, head: Head, body: &[u8]) {
        let (due, body) = (self.now, Body::Copied(body.to_vec()));
        let frame = Frame {
            due,
            held: false,
            head,
            body,
        };
        self.ends[0][from][to].frames.push_back(frame);
    }

    /// The head of the newest frame on the first lane.
    pub(super) fn last_head(&self, from: usize, to: usize) -> Option<Head> {
        self.ends[0][from][to].frames.back().map(|frame| frame.head)
    }

    fn has_failed(&self, lane: usize, node: usize, peer: usize) -> bool {
        let (own, other) = (&self.ends[lane][node][peer], &self.ends[lane][peer][node]);
        !own.has_reported
            && (own.broken || !own.removed && other.removed && other.frames.is_empty())
    }

    /// Whether a node's descriptors would be readable.
    pub(super) fn has_news(&self, node: usize) -> bool {
        let mut pairs = (0..self.kinds.len()).flat_map(|lane| (0..NODES).map(move |p| (lane, p)));
        pairs.any(|(lane, peer)| {
            let (own, other) = (&self.ends[lane][node][peer], &self.ends[lane][peer][node]);
            let held = own.frames.iter().find(|frame| frame.held);
            let has_room = own.frames.len().max(own.deeds.len()) < self.kinds[lane].room;
            self.has_failed(lane, node, peer)
                || (other.frames.front()).is_some_and(|f| !f.held && f.due <= self.now)
                || held.is_some_and(|frame| frame.due <= self.now)
                || own.deeds.iter().any(|deed| deed.0 <= self.now)
                || own.was_refused && has_room && !own.removed
        })
    }

    /// Whether a link may still touch any of `bytes`.
    pub(super) fn uses(&self, bytes: &[u8]) -> bool {
        let inside = |span: Span| bytes.as_ptr_range().contains(&span.start().cast_const());
        let mut ends = self.ends.iter().flatten().flatten();
        self.registered
            .iter()
            .flatten()
            .any(|found| inside(found.1))
            || ends.any(|end| {
                end.frames.iter().any(|frame| match frame.body {
                    Body::Lent { from, into, .. } => inside(from) || into.is_some_and(inside),
                    Body::Copied(_) => false,
                }) || (end.deeds.iter())
                    .any(|deed| matches!(deed.1, Deed::Put(span) | Deed::Get(span) if inside(span)))
            })
    }

    /// How many registrations and keys a node holds.
    pub(super) fn holdings(&self, node: usize) -> usize {
        let keys = self.ends.iter().flat_map(|lane| &lane[node]);
        let registered = self.registered.iter().flatten();
        keys.map(|end| end.imported.len()).sum::<usize>()
            + registered.filter(|found| found.0 == node).count()
    }

    /// `None` if the target is gone, or is not what the key covers.
    fn perform(&self, lane: usize, node: usize, deed: Deed, at: Target) -> Option<u64> {
        let len = match deed {
            Deed::Report(value) => return Some(value),
            Deed::Put(span) | Deed::Get(span) => span.len(),
            Deed::Atomic(_) => 8,
        };
        let is_gone = self.ends[lane][at.peer as usize][node].removed;
        let (_, whole) = self.registered[at.key as usize].filter(|_| !is_gone)?;
        let there = whole.part(at.offset as usize, len)?.start();
        // SAFETY: one side is registered, and the other is lent until the deed is reported.
        unsafe {
            match deed {
                Deed::Put(from) => there.copy_from(from.start(), len),
                Deed::Get(into) => there.copy_to(into.start(), len),
                Deed::Atomic(operation) if there.cast::<u64>().is_aligned() => {
                    return Some(operation.apply(AtomicU64::from_ptr(there.cast())));
                }
                _ => return None,
            }
        }
        Some(0)
    }

    fn damage(&mut self, head: &mut Head, body: &mut Body) {
        let (mut kind, mut name, mut word) = wire::split(*head);
        let random = &mut self.random;
        let recent = &self.seen[self.seen.len().saturating_sub(24)..];
        let other = match random.u8(..6) {
            0 => random.u64(..),
            1 => u64::MAX >> random.u8(..2),
            2 => random.u64(..40),
            3 => word.wrapping_add(random.u64(..17)).wrapping_sub(8),
            _ => recent[random.usize(..recent.len())],
        };
        match (random.u8(..7), body) {
            (0, _) => kind = random.u8(..=wire::ANSWER + 1),
            (1, _) => name = other & wire::NAME_MASK,
            (2, _) => (kind, name) = (random.u8(1..=wire::ANSWER), other & wire::NAME_MASK),
            (3, Body::Copied(bytes)) => bytes.resize(random.usize(..bytes.len() + 30), 1),
            (4, Body::Copied(bytes)) if !bytes.is_empty() => {
                let at = random.usize(..bytes.len().min(40));
                bytes[at] ^= 1 << random.u8(..8);
            }
            (5, Body::Copied(bytes)) if bytes.len() >= 8 => {
                let at = 8 * random.usize(..(bytes.len() / 8).min(3));
                bytes[at..at + 8].copy_from_slice(&other.to_le_bytes());
            }
            _ => word = other,
        }
        *head = wire::head(kind, name, word);
    }
}

pub(super) struct SimulatedLink {
    pub(super) net: Shared,
    pub(super) node: usize,
    pub(super) lane: usize,
    pub(super) kind: Kind,
}

impl SimulatedLink {
    fn push(&mut self, peer: PeerIndex, mut head: Head, mut body: Body) -> bool {
        let (net, peer) = (&mut *self.net.lock(), peer as usize);
        let end = &mut net.ends[self.lane][self.node][peer];
        assert!(!end.removed || end.broken, "sent to a removed peer");
        if end.frames.len() >= self.kind.room {
            end.was_refused = true;
            return false;
        }
        if end.removed || net.ends[self.lane][peer][self.node].removed {
            return true;
        }
        let (due, held) = (net.later(self.lane), self.kind.holds);
        if let Some((liar, odds)) = net.liar {
            net.seen.extend([wire::split(head).1, head[1]]);
            while liar == self.node && net.random.u8(..) < odds {
                if let (Body::Copied(bytes), true) = (&body, net.random.bool()) {
                    let body = Body::Copied(bytes.clone());
                    let twin = Frame {
                        due,
                        held,
                        head,
                        body,
                    };
                    net.ends[self.lane][self.node][peer].frames.push_back(twin);
                }
                if net.random.u8(..4) > 0 {
                    net.damage(&mut head, &mut body);
                }
            }
        }
        let frame = Frame {
            due,
            held,
            head,
            body,
        };
        net.ends[self.lane][self.node][peer].frames.push_back(frame);
        true
    }

    fn receive(&self, net: &mut Net, peer: usize, sink: &mut dyn Sink) {
        for _ in 0..net.random.u8(1..8) {
            let due = net.later(self.lane);
            let end = &mut net.ends[self.lane][peer][self.node];
            let Some(frame) = end
                .frames
                .front_mut()
                .filter(|f| !f.held && f.due <= net.now)
            else {
                return;
            };
            match &mut frame.body {
                Body::Copied(bytes) => sink.frame(peer as PeerIndex, frame.head, bytes),
                Body::Lent {
                    from,
                    into: into @ None,
                    ..
                } => {
                    *into = sink.place(peer as PeerIndex, frame.head, from.len());
                    frame.due = due;
                    return;
                }
                &mut Body::Lent {
                    from,
                    token,
                    into: Some(into),
                } => {
                    assert_eq!(from.len(), into.len());
                    // SAFETY: both are lent until the reports below.
                    unsafe { into.start().copy_from(bytes_of(from).as_ptr(), from.len()) };
                    sink.placed(peer as PeerIndex, frame.head, from.len());
                    let nowhere = Target::new(0, 0, 0);
                    end.deeds.push((due, Deed::Report(0), nowhere, token));
                }
            }
            end.frames.pop_front();
        }
    }

    fn start(&mut self, deed: Deed, at: Target, token: u64) -> Outcome {
        let net = &mut *self.net.lock();
        let due = net.later(self.lane);
        let end = &mut net.ends[self.lane][self.node][at.peer as usize];
        if end.broken {
            return Outcome::Started;
        }
        assert!(end.imported.contains(&at.key), "used a released key");
        if end.deeds.len() >= self.kind.room {
            end.was_refused = true;
            return Outcome::Full;
        }
        if self.kind.memory == Memory::Delayed {
            end.deeds.push((due, deed, at, token));
            return Outcome::Started;
        }
        let value = net.perform(self.lane, self.node, deed, at);
        if value.is_none() {
            self.fail(net, at.peer as usize);
        }
        value.map_or(Outcome::Started, Outcome::Done)
    }

    fn fail(&self, net: &mut Net, peer: usize) {
        if !net.ends[self.lane][peer][self.node].removed {
            assert!(net.liar.is_some(), "reached for memory that is not lent");
            net.ends[self.lane][self.node][peer].broken = true;
        }
    }

    fn may(&self) -> Result<(), LinkError> {
        let refused = self.net.lock().random.u8(..) < self.kind.refusals;
        (!refused).then_some(()).ok_or(LinkError::new("refused"))
    }
}

impl Link for SimulatedLink {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn abilities(&self) -> Abilities {
        self.kind.abilities
    }

    fn add_peer(&mut self, _: PeerIndex, _: Identity, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        let mut net = self.net.lock();
        net.remove(self.lane, self.node, peer as usize);
        net.ends[self.lane][self.node][peer as usize].has_reported = true;
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        assert!(body.len() <= self.kind.abilities.max_body);
        self.push(peer, head, Body::Copied(body.to_vec()))
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, from: Span, token: u64) -> bool {
        assert!(self.kind.abilities.bulk);
        self.push(
            peer,
            head,
            Body::Lent {
                from,
                token,
                into: None,
            },
        )
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        let frames = &self.net.lock().ends[self.lane][self.node][peer as usize].frames;
        frames.iter().any(|frame| frame.held)
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        let net = &mut *self.net.lock();
        net.now += Duration::from_micros(1);
        for peer in (0..NODES).filter(|&peer| peer != self.node) {
            let end = &mut net.ends[self.lane][self.node][peer];
            end.was_refused = false;
            if !end.frames.is_empty() {
                let held = end.frames.iter_mut().filter(|frame| frame.held);
                held.take_while(|frame| frame.due <= net.now)
                    .for_each(|frame| frame.held = false);
            }
            while let deeds = &mut net.ends[self.lane][self.node][peer].deeds
                && let Some(at) = deeds.iter().position(|deed| deed.0 <= net.now)
            {
                let (_, deed, at, token) = deeds.swap_remove(at);
                match (deed, net.perform(self.lane, self.node, deed, at)) {
                    (Deed::Report(value), _) => sink.done(token, value),
                    (_, None) => self.fail(net, peer),
                    (_, Some(value)) => {
                        let report = (net.later(self.lane), Deed::Report(value), at, token);
                        net.ends[self.lane][self.node][peer].deeds.push(report);
                    }
                }
            }
            if !net.ends[self.lane][peer][self.node].frames.is_empty() {
                self.receive(net, peer, sink);
            }
            if net.has_failed(self.lane, self.node, peer) {
                net.ends[self.lane][self.node][peer].has_reported = true;
                sink.failed(peer as PeerIndex, LinkError::new("cut"));
            }
        }
    }

    fn arm(&mut self) -> Sleep {
        Sleep::UntilReadable
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        (self.kind.memory != Memory::Absent).then_some(self)
    }
}

impl Drop for SimulatedLink {
    fn drop(&mut self) {
        (0..NODES).for_each(|peer| self.remove_peer(peer as PeerIndex));
        for registered in &mut self.net.lock().registered {
            registered.take_if(|found| found.0 == self.node);
        }
    }
}

impl RemoteMemory for SimulatedLink {
    unsafe fn register(&mut self, span: Span, _: Access<'_>) -> Result<Registered, LinkError> {
        assert!(!span.is_empty());
        self.may()?;
        let registered = &mut self.net.lock().registered;
        registered.push(Some((self.node, span)));
        Ok(registered.len() as u64 - 1)
    }

    fn deregister(&mut self, registered: Registered) {
        assert!(
            self.net.lock().registered[registered as usize]
                .take()
                .is_some()
        );
    }

    fn export(
        &mut self,
        name: Registered,
        peer: PeerIndex,
        key: &mut Vec<u8>,
    ) -> Result<(), LinkError> {
        // The complement keeps a damaged key from naming what was lent to another peer.
        key.extend(
            [name, !name ^ u64::from(peer)]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        self.may()
    }

    fn import(&mut self, peer: PeerIndex, mut key: &[u8]) -> Result<Imported, LinkError> {
        self.may()?;
        let net = &mut *self.net.lock();
        match (wire::take_word(&mut key), wire::take_word(&mut key)) {
            (Some(name), Some(check))
                if check == !name ^ self.node as u64 && name < net.registered.len() as u64 =>
            {
                net.ends[self.lane][self.node][peer as usize]
                    .imported
                    .push(name);
                Ok(name)
            }
            _ => Err(LinkError::new("not a key")),
        }
    }

    fn release(&mut self, peer: PeerIndex, key: Imported) {
        let end = &mut self.net.lock().ends[self.lane][self.node][peer as usize];
        match end.imported.iter().position(|&known| known == key) {
            Some(at) => drop(end.imported.swap_remove(at)),
            None => assert!(end.broken, "released a key twice"),
        }
    }

    unsafe fn put(&mut self, from: Span, to: Target, token: u64) -> Outcome {
        self.start(Deed::Put(from), to, token)
    }

    unsafe fn get(&mut self, into: Span, from: Target, token: u64) -> Outcome {
        self.start(Deed::Get(into), from, token)
    }

    fn atomic(&mut self, operation: Atomic, at: Target, token: u64) -> Outcome {
        assert!(self.kind.abilities.atomics);
        self.start(Deed::Atomic(operation), at, token)
    }
}
