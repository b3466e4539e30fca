//! Links in memory, which use lent spans as late as their contract allows.

#![allow(unsafe_code)]

mod link;

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use mca_core::link::{Abilities, Atomic, Head, Imported, Span, Target};

pub(super) use self::link::SimulatedLink;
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
