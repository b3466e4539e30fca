//! A bare link, with a record of what it has reported.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use mca_runtime::Context;
use mca_runtime::mca_core::link::{Head, Identity, Link, LinkError, PeerIndex, Sink, Span};

/// Opens links, and polls them.
pub(crate) struct Bench {
    context: Arc<Context>,
    /// How long to wait for what must happen. It leaves the deadline to catch a call that blocks.
    patience: Duration,
    light: bool,
    start: Instant,
}

impl Bench {
    pub(crate) fn new(context: Arc<Context>, deadline: Duration, light: bool) -> Self {
        Self {
            context,
            patience: deadline / 4,
            light,
            start: Instant::now(),
        }
    }

    pub(super) fn identity() -> Identity {
        Identity::new(fastrand::u64(..), fastrand::u128(..).to_le_bytes())
    }

    pub(super) fn open(&self) -> Result<End, String> {
        let identity = Self::identity();
        let opened = self.context.open_bare(identity);
        Ok(End {
            link: opened.map_err(|error| error.to_string())?,
            identity,
            record: Record::default(),
        })
    }

    /// More bytes than a kernel or a card takes at once.
    pub(super) fn flood(&self) -> usize {
        if self.light { 1 << 18 } else { 32 << 20 }
    }

    /// Polls `ends` until `done`, which is asked first. False if it never is.
    pub(super) fn until(
        &self,
        ends: &mut [&mut End],
        done: impl FnMut(&mut [&mut End]) -> bool,
    ) -> bool {
        self.poll_for(self.patience, ends, done)
    }

    /// Polls for long enough that whatever can happen has most likely happened.
    pub(super) fn linger(&self, ends: &mut [&mut End], mut each: impl FnMut(&mut [&mut End])) {
        let time = Duration::from_millis(if self.light { 1000 } else { 100 });
        self.poll_for(time, ends, |ends| {
            each(ends);
            false
        });
    }

    fn poll_for(
        &self,
        time: Duration,
        ends: &mut [&mut End],
        mut done: impl FnMut(&mut [&mut End]) -> bool,
    ) -> bool {
        let began = Instant::now();
        while !done(ends) {
            if began.elapsed() > time {
                return false;
            }
            for End { link, record, .. } in ends.iter_mut() {
                link.tick(self.start.elapsed());
                link.poll(record);
            }
            thread::sleep(Duration::from_micros(100));
        }
        true
    }
}

pub(super) struct End {
    pub(super) link: Box<dyn Link>,
    pub(super) identity: Identity,
    /// After the link, so that the memory that it lends outlives that.
    pub(super) record: Record,
}

#[derive(Default)]
pub(super) struct Record {
    /// The id of each peer, by its number.
    peers: Vec<u64>,
    /// How many frames have come, by the sender's id.
    frames: HashMap<u64, usize>,
    pub(super) failures: HashMap<PeerIndex, LinkError>,
    /// The head of each frame, bulk or not, and each token that is done.
    pub(super) heads: Vec<Head>,
    pub(super) done: Vec<u64>,
    /// What is sent or shared, and where bulk frames and gets go.
    pub(super) source: Vec<u8>,
    pub(super) landing: Vec<u8>,
    /// How many bulk frames have been given their place.
    pub(super) places: usize,
}

impl End {
    pub(super) fn add(&mut self, identity: Identity, address: &[u8]) -> Result<(), LinkError> {
        let peer = self.record.peers.len() as PeerIndex;
        self.record.peers.push(identity.id);
        self.link.add_peer(peer, identity, address)
    }

    pub(super) fn befriend(&mut self, other: &Self) -> Result<(), String> {
        let added = self.add(other.identity, &other.link.address());
        added.map_err(|error| format!("add_peer refused a true address: {error}"))
    }

    /// The number of a peer that has not failed.
    fn peer(&self, id: u64) -> Option<PeerIndex> {
        let peer = self.record.peers.iter().position(|&own| own == id)? as PeerIndex;
        (!self.record.failures.contains_key(&peer)).then_some(peer)
    }

    pub(super) fn send(&mut self, to: u64, length: usize) -> bool {
        self.peer(to)
            .is_some_and(|peer| self.link.send(peer, [1, 2], &vec![7; length]))
    }

    /// As an endpoint asks it.
    pub(super) fn holds(&self, to: u64) -> bool {
        self.link.abilities().holds_frames
            && self.peer(to).is_some_and(|peer| self.link.holds(peer))
    }

    pub(super) fn heard_from(&self, id: u64) -> usize {
        self.record.frames.get(&id).copied().unwrap_or(0)
    }

    /// The failures that it has reported, to end a message with.
    pub(super) fn trouble(&self) -> String {
        let failures = self.record.failures.values();
        failures
            .map(|error| format!("; a peer failed: {error}"))
            .collect()
    }
}

// SAFETY: cases send one bulk frame at a time, and leave `landing` alone meanwhile.
unsafe impl Sink for Record {
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]) {
        self.early_frame(self.peers[peer as usize], head, body);
    }

    fn early_frame(&mut self, sender: u64, head: Head, _: &[u8]) {
        self.heads.push(head);
        *self.frames.entry(sender).or_default() += 1;
    }

    fn place(&mut self, _: PeerIndex, _: Head, len: usize) -> Option<Span> {
        self.places += 1;
        Span::new(self.landing.as_mut_ptr(), self.landing.len()).part(0, len)
    }

    fn placed(&mut self, _: PeerIndex, head: Head, _: usize) {
        self.heads.push(head);
    }

    fn done(&mut self, token: u64, _: u64) {
        self.done.push(token);
    }

    fn failed(&mut self, peer: PeerIndex, error: LinkError) {
        self.failures.insert(peer, error);
    }
}
