//! What is on its way between the nodes.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use mca_core::link::{Atomic, Head, Imported, Span, Target};

use mca_msg::wire;

use crate::gpu::bus_address;
use crate::plan::{Kind, Plan};

/// When a node whose frames are damaged is cut off, since it can keep a request open for ever.
const LIAR_LIFE: Duration = Duration::from_millis(100);

/// When what a lane has swallowed is due.
pub(crate) const NEVER: Duration = Duration::MAX;

pub(crate) enum Body {
    Copied(Vec<u8>),
    Lent {
        from: Span,
        token: u64,
        into: Option<Span>,
    },
}

pub(crate) struct Frame {
    pub(crate) due: Duration,
    pub(crate) held: bool,
    /// That of the connection that it was sent on.
    pub(crate) salt: u64,
    pub(crate) head: Head,
    pub(crate) body: Body,
}

#[derive(Clone, Copy)]
pub(crate) enum Deed {
    Put(Span),
    Get(Span),
    Atomic(Atomic),
    /// An atomic whose card has read this from the word, after so many atomics on its lane, and is yet to write.
    HalfDone(Atomic, u64, u64),
    /// It has been done, with this value, and is yet to be reported.
    Report(u64),
}

/// What one node's link has for one peer.
#[derive(Default)]
pub(crate) struct End {
    pub(crate) frames: VecDeque<Frame>,
    pub(crate) deeds: Vec<(Duration, Deed, Target, u64)>,
    pub(crate) imported: Vec<Imported>,
    pub(crate) was_refused: bool,
    pub(crate) removed: bool,
    /// Whether an operation has failed.
    pub(crate) broken: bool,
    pub(crate) has_reported: bool,
    /// When its link will have let go of the peer's buffers, once that has been asked.
    pub(crate) drained: Option<Duration>,
    /// Those of its connections so far, after the first.
    pub(crate) salts: Vec<u64>,
    /// Puts and atomics that were on their way when it let go, and may yet land.
    pub(crate) strays: Vec<(u64, Deed, Target, Vec<u8>)>,
    /// Whether nothing gets through from here, and whether its failure is an error of its own.
    pub(crate) is_out: bool,
    pub(crate) has_timed_out: bool,
    /// When its frames will have left, on a lane with a rate.
    pub(crate) busy_until: Duration,
}

impl End {
    pub(crate) fn salt(&self) -> u64 {
        self.salts.last().copied().unwrap_or(0)
    }

    /// Whether it has let go of that connection.
    pub(crate) fn has_ended(&self, salt: u64) -> bool {
        match salt == self.salt() {
            true => self.removed,
            false => salt == 0 || self.salts.contains(&salt),
        }
    }
}

/// The simulated network.
pub struct Net {
    /// The virtual time. Moving it on is a suspension of the whole job.
    pub now: Duration,
    /// How far the next step moves it.
    pub(crate) pace: Duration,
    pub(crate) nodes: usize,
    /// A node whose frames are damaged, and how many in 256.
    pub liar: Option<(usize, u8)>,
    /// How many frames each lane has been given.
    pub frames_sent: Vec<u64>,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) random: Rng,
    /// By lane, node and peer.
    pub(crate) ends: Vec<Vec<Vec<End>>>,
    /// For each node, the peers that it has had traffic with.
    pub(crate) partners: Vec<BTreeSet<usize>>,
    pub(crate) registered: Vec<Option<(usize, Span)>>,
    /// Those of them that no peer may reach.
    pub(crate) local: std::collections::HashSet<usize>,
    /// Names and words that frames have carried.
    pub(crate) seen: Vec<u64>,
    /// How many atomics each lane has done.
    pub atomics: Vec<u64>,
}

#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<Net>>);

impl Shared {
    pub(crate) fn new(plan: &Plan, seed: u64) -> Self {
        let (kinds, nodes) = ([&plan.lanes[..], &[Kind::plain()]].concat(), plan.nodes);
        let row = |_| (0..nodes).map(|_| End::default()).collect();
        Self(Arc::new(Mutex::new(Net {
            now: Duration::ZERO,
            liar: None,
            frames_sent: vec![0; kinds.len()],
            atomics: vec![0; kinds.len()],
            pace: Duration::ZERO,
            nodes,
            random: Rng::with_seed(seed),
            ends: kinds
                .iter()
                .map(|_| (0..nodes).map(row).collect())
                .collect(),
            kinds,
            partners: vec![BTreeSet::new(); nodes],
            registered: Vec::new(),
            local: Default::default(),
            seen: vec![0],
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Net> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Net {
    pub(crate) fn advance(&mut self, most: Duration) -> Duration {
        self.pace = (self.pace * 2).min(most).max(Duration::from_micros(5));
        self.now += self.pace;
        if let Some((liar, _)) = self.liar.filter(|_| self.now > LIAR_LIFE) {
            self.cut_off(liar);
        }
        self.now
    }

    /// The lane that stands in for the watch's sockets.
    pub fn watch_lane(&self) -> usize {
        self.kinds.len() - 1
    }

    /// Resets the watched connections between two nodes, as a firewall may.
    pub fn cut_watch(&mut self, node: usize, peer: usize) {
        let watch = self.watch_lane();
        self.ends[watch][node][peer].broken = true;
        self.ends[watch][peer][node].broken = true;
    }

    /// When something that `from` sends now gets to `to`.
    pub(crate) fn later(&mut self, lane: usize, from: usize, to: usize) -> Duration {
        match self.ends[lane][from][to].is_out {
            true => NEVER,
            false => self.now + Duration::from_micros(self.random.u64(..=self.kinds[lane].delay)),
        }
    }

    pub(crate) fn remove(&mut self, lane: usize, node: usize, peer: usize) {
        let salt = self.ends[lane][node][peer].salt();
        let was_early = salt != 0 && !self.ends[lane][peer][node].salts.contains(&salt);
        let end = &mut self.ends[lane][node][peer];
        // Nothing is read of a call that is given up before the peer has its salt.
        end.frames
            .retain(|frame| !(was_early && frame.salt == salt));
        let stays = |frame: &Frame| !frame.held && matches!(frame.body, Body::Copied(_));
        let kept = end.frames.iter().take_while(|frame| stays(frame)).count();
        end.frames.truncate(kept);
        for (_, deed, at, _) in end.deeds.drain(..).filter(|deed| deed.0 == NEVER) {
            let bytes = match deed {
                // SAFETY: it is lent until this returns.
                Deed::Put(from) => unsafe {
                    std::slice::from_raw_parts(bus_address(from), from.len())
                },
                Deed::Atomic(_) => &[],
                _ => continue,
            };
            end.strays.push((salt, deed, at, bytes.to_vec()));
        }
        end.imported.clear();
        end.removed = true;
        for frame in &mut self.ends[lane][peer][node].frames {
            if let Body::Lent { into, .. } = &mut frame.body {
                *into = None;
            }
        }
        self.discard(lane, peer, node);
    }

    /// Drops the frames that reach an end which has let go of their connection.
    pub(crate) fn discard(&mut self, lane: usize, from: usize, to: usize) {
        let mut frames = std::mem::take(&mut self.ends[lane][from][to].frames);
        let receiver = &self.ends[lane][to][from];
        frames.retain(|frame| frame.due == NEVER || !receiver.has_ended(frame.salt));
        self.ends[lane][from][to].frames = frames;
    }

    /// Ends all of a node's connections, as its death does.
    pub fn cut_off(&mut self, node: usize) {
        for lane in 0..self.kinds.len() {
            for peer in 0..self.nodes {
                self.remove(lane, node, peer);
                self.ends[lane][node][peer].broken =
                    peer != node || self.kinds[lane].abilities.card_atomics;
            }
        }
    }

    /// Slips a frame into the first lane.
    pub fn forge(&mut self, from: usize, to: usize, head: Head, body: &[u8]) {
        let (due, body) = (self.now, Body::Copied(body.to_vec()));
        let frame = Frame {
            due,
            held: false,
            salt: 0,
            head,
            body,
        };
        self.ends[0][from][to].frames.push_back(frame);
    }

    /// The head of the newest frame on the first lane.
    pub fn last_head(&self, from: usize, to: usize) -> Option<Head> {
        self.ends[0][from][to].frames.back().map(|frame| frame.head)
    }

    pub(crate) fn has_failed(&self, lane: usize, node: usize, peer: usize) -> bool {
        let (own, other) = (&self.ends[lane][node][peer], &self.ends[lane][peer][node]);
        let is_read = other.frames.iter().all(|frame| frame.salt != own.salt());
        let hangs_up = other.removed || other.has_ended(own.salt());
        let is_gone = !own.removed && hangs_up && is_read && !other.is_out;
        !own.has_reported && (own.broken || is_gone && self.kinds[lane].abilities.reports_death)
    }

    pub(crate) fn can_read(&self, reader: &End, frame: &Frame) -> bool {
        let is_open = !(reader.removed || reader.has_reported && reader.has_timed_out);
        !frame.held && frame.due <= self.now && frame.salt == reader.salt() && is_open
    }

    /// Whether a node's descriptors would be readable.
    pub(crate) fn has_news(&self, node: usize) -> bool {
        let mut pairs =
            (0..self.kinds.len()).flat_map(|lane| (0..self.nodes).map(move |p| (lane, p)));
        pairs.any(|(lane, peer)| {
            let (own, other) = (&self.ends[lane][node][peer], &self.ends[lane][peer][node]);
            let held = own.frames.iter().find(|frame| frame.held);
            let has_room = own.frames.len().max(own.deeds.len()) < self.kinds[lane].room;
            self.has_failed(lane, node, peer)
                || (other.frames.front()).is_some_and(|f| self.can_read(own, f))
                || held.is_some_and(|frame| frame.due <= self.now)
                || own.deeds.iter().any(|deed| deed.0 <= self.now)
                || own.was_refused && has_room && !own.removed
        })
    }

    /// Whether a link may still touch any of `bytes`.
    pub fn uses(&self, bytes: &[u8]) -> bool {
        let inside = |span: Span| bytes.as_ptr_range().contains(&span.start().cast_const());
        let mut ends = self.ends.iter().flatten().flatten();
        // Where registrations last, one is in use only while a peer has its key.
        let may_last = (self.kinds.iter()).any(|it| it.abilities.min_registration.is_some());
        let is_used = |name: u64| !may_last || ends.clone().any(|it| it.imported.contains(&name));
        let mut registered = (0..).zip(&self.registered);
        registered.any(|(name, found)| found.is_some_and(|it| inside(it.1) && is_used(name)))
            || ends.any(|end| {
                end.frames.iter().any(|frame| match frame.body {
                    Body::Lent { from, into, .. } => inside(from) || into.is_some_and(inside),
                    Body::Copied(_) => false,
                }) || (end.deeds.iter())
                    .any(|deed| matches!(deed.1, Deed::Put(span) | Deed::Get(span) if inside(span)))
            })
    }

    /// How many registrations and keys a node holds.
    pub fn holdings(&self, node: usize) -> usize {
        let keys = self.ends.iter().flat_map(|lane| &lane[node]);
        let open = (0..self.registered.len()).filter(|name| !self.local.contains(name));
        let registered = open.filter_map(|name| self.registered[name]);
        keys.map(|end| end.imported.len()).sum::<usize>()
            + registered.filter(|found| found.0 == node).count()
    }

    /// How many registrations have ever been made, and how many of those have not ended.
    pub fn registrations(&self) -> (usize, usize) {
        (
            self.registered.len(),
            self.registered.iter().flatten().count(),
        )
    }

    /// The first half of an atomic, on a lane that takes two. It is done again if the lane has done another since,
    /// so nothing but the CPU, or another lane, can come between them.
    pub(crate) fn read_word(
        &mut self,
        lane: usize,
        node: usize,
        deed: Deed,
        at: Target,
    ) -> Option<Deed> {
        let operation = match deed {
            Deed::Atomic(operation) if !self.kinds[lane].is_coherent => operation,
            Deed::HalfDone(operation, _, then) if then != self.atomics[lane] => operation,
            _ => return None,
        };
        let mut word = 0u64;
        let get = Deed::Get(Span::new((&raw mut word).cast(), 8));
        self.perform(lane, node, get, at)?;
        Some(Deed::HalfDone(operation, word, self.atomics[lane]))
    }

    /// `None` if the target has let go of the connection, or is not what the key covers.
    pub(crate) fn perform(
        &mut self,
        lane: usize,
        node: usize,
        deed: Deed,
        at: Target,
    ) -> Option<u64> {
        let salt = self.ends[lane][node][at.peer as usize].salt();
        let is_gone = self.ends[lane][at.peer as usize][node].has_ended(salt);
        self.apply(lane, deed, at, is_gone)
    }

    pub(crate) fn apply(
        &mut self,
        lane: usize,
        deed: Deed,
        at: Target,
        is_gone: bool,
    ) -> Option<u64> {
        let len = match deed {
            Deed::Report(value) => return Some(value),
            Deed::Put(span) | Deed::Get(span) => span.len(),
            Deed::Atomic(_) | Deed::HalfDone(..) => {
                self.atomics[lane] += 1;
                8
            }
        };
        let (_, whole) = self.registered[at.key as usize].filter(|_| !is_gone)?;
        (!self.local.contains(&(at.key as usize))).then_some(())?;
        let there = bus_address(whole.part(at.offset as usize, len)?);
        // SAFETY: one side is registered, and the other is lent until the deed is reported.
        unsafe {
            match deed {
                Deed::Put(from) => there.copy_from(bus_address(from), len),
                Deed::Get(into) => there.copy_to(bus_address(into), len),
                Deed::Atomic(operation) if there.cast::<u64>().is_aligned() => {
                    return Some(operation.apply(AtomicU64::from_ptr(there.cast())));
                }
                Deed::HalfDone(operation, read, _) => {
                    let word = AtomicU64::new(read);
                    operation.apply(&word);
                    there.cast::<u64>().write_unaligned(word.into_inner());
                    return Some(read);
                }
                _ => return None,
            }
        }
        Some(0)
    }

    pub(crate) fn damage(&mut self, head: &mut Head, body: &mut Body) {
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
            (0, _) => kind = random.u8(..=wire::UNMAPPED + 1),
            (1, _) => name = other & wire::NAME_MASK,
            (2, _) => (kind, name) = (random.u8(1..=wire::UNMAPPED), other & wire::NAME_MASK),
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
