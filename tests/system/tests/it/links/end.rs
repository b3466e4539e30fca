//! A bare link, with a sink that records what it hears and a clock that the test moves.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use mca_core::link::{Head, Identity, Link, LinkError, PeerIndex, Sink, Span};
use mca_core::{Offer, Opening, TransportFramework};
use mca_runtime::Context;
use mca_system::{Settings, builder, on_loopback};

#[derive(Default)]
pub(crate) struct Heard {
    /// Each frame's peer, number and length.
    pub(crate) frames: Vec<(PeerIndex, u64, usize)>,
    /// Each early frame's sender and number.
    pub(crate) early: Vec<(u64, u64)>,
    pub(crate) done: Vec<u64>,
    pub(crate) failures: Vec<(PeerIndex, LinkError)>,
}

#[allow(unsafe_code)]
// SAFETY: it lends no memory.
unsafe impl Sink for Heard {
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]) {
        assert!(self.failures.iter().all(|(failed, _)| *failed != peer));
        self.frames.push((peer, head[0], body.len()));
    }

    fn early_frame(&mut self, sender: u64, head: Head, _: &[u8]) {
        self.early.push((sender, head[0]));
    }

    fn place(&mut self, _: PeerIndex, _: Head, _: usize) -> Option<Span> {
        None
    }

    fn placed(&mut self, _: PeerIndex, _: Head, _: usize) {}

    fn done(&mut self, token: u64, _: u64) {
        self.done.push(token);
    }

    fn failed(&mut self, peer: PeerIndex, error: LinkError) {
        self.failures.push((peer, error));
    }
}

fn choose(transport: &str, settings: Settings<'_>) -> (Context, Offer) {
    let settings = [&on_loopback(transport), settings].concat();
    let context = builder(&settings).build().unwrap();
    let offer = context.choose_on_one_host().unwrap().nic().offer.clone();
    (context, offer)
}

/// An identity that no other test has, since shm's listeners are named after it.
pub(crate) fn identity() -> Identity {
    Identity::new(fastrand::u64(..), fastrand::u128(..).to_le_bytes())
}

pub(crate) struct End {
    pub(crate) link: Box<dyn Link>,
    pub(crate) identity: Identity,
    pub(crate) heard: Heard,
    pub(crate) now: Duration,
}

impl End {
    pub(crate) fn new(transport: &str) -> Self {
        Self::called(transport, identity(), &[])
    }

    pub(crate) fn called(transport: &str, identity: Identity, settings: Settings<'_>) -> Self {
        static TCP: LazyLock<(Context, Offer)> = LazyLock::new(|| choose("tcp", &[]));
        static SHM: LazyLock<(Context, Offer)> = LazyLock::new(|| choose("shm", &[]));
        let (context, offer) = match (transport, settings) {
            ("tcp", []) => &*TCP,
            ("shm", []) => &*SHM,
            _ => &choose(transport, settings),
        };
        let (machine, params) = (context.machine(), context.params());
        let providers = context.catalog().candidates::<TransportFramework>(params);
        let opening = Opening::new(offer, machine, params, identity);
        Self {
            link: providers.unwrap().chosen[0]
                .component
                .open(&opening)
                .unwrap(),
            identity,
            heard: Heard::default(),
            now: Duration::ZERO,
        }
    }

    /// Two ends, each the other's peer 0, that have not talked.
    pub(crate) fn pair(transport: &str) -> (Self, Self) {
        let (mut a, mut b) = (Self::new(transport), Self::new(transport));
        a.add(0, &b);
        b.add(0, &a);
        (a, b)
    }

    pub(crate) fn add(&mut self, peer: PeerIndex, other: &Self) {
        let address = other.link.address();
        self.link.add_peer(peer, other.identity, &address).unwrap();
    }

    pub(crate) fn poll(&mut self) {
        self.link.tick(self.now);
        self.link.poll(&mut self.heard);
    }

    /// Returns when the frame has left, or the peer has failed.
    pub(crate) fn send(&mut self, peer: PeerIndex, number: u64, body: &[u8]) {
        let mut is_taken = false;
        until(|| {
            is_taken = is_taken || self.link.send(peer, [number; 2], body);
            self.poll();
            (is_taken && !self.link.holds(peer)) || !self.heard.failures.is_empty()
        });
    }

    /// Sends a frame to `other`, which is peer `peer`, and sees it arrive.
    pub(crate) fn reach(&mut self, peer: PeerIndex, other: &mut Self) {
        other.heard.frames.clear();
        self.send(peer, 7, b"hello");
        until(|| {
            other.poll();
            !other.heard.frames.is_empty()
        });
    }

    pub(crate) fn await_failure(&mut self) -> LinkError {
        until(|| {
            self.poll();
            !self.heard.failures.is_empty()
        });
        self.heard.failures[0].1.clone()
    }
}

#[track_caller]
pub(crate) fn until(mut is_reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_reached() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out");
        std::thread::yield_now();
    }
}
