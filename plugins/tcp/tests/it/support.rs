//! A link with a sink that records what it hears.

#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mca_core::link::{Head, Identity, Link, LinkError, PeerIndex, Sink, Span};
use mca_core::machine::{Fabric, Machine, Nic};
use mca_core::param::{Params, Registry, Sources};
use mca_core::{Component, Opening, Provider};
use mca_transport_tcp::Tcp;
use rustix::event::{PollFd, PollFlags, Timespec};

pub(crate) type Settings<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) frames: Vec<(Head, Vec<u8>)>,
    pub(crate) done: Vec<u64>,
    pub(crate) failure: Option<String>,
    pub(crate) is_hang_up: bool,
    pub(crate) arrivals: usize,
    pub(crate) refuses_bulk: bool,
    landing: Vec<u8>,
}

// SAFETY: `landing` is left alone between `place` and `placed`, and each end has one peer.
unsafe impl Sink for Heard {
    fn frame(&mut self, _: PeerIndex, head: Head, body: &[u8]) {
        assert_eq!(self.failure, None, "a frame came after the failure");
        self.frames.push((head, body.to_vec()));
    }

    fn early_frame(&mut self, _: u64, _: Head, _: &[u8]) {
        panic!("a stranger was heard");
    }

    fn place(&mut self, _: PeerIndex, _: Head, len: usize) -> Option<Span> {
        (!self.refuses_bulk).then(|| {
            self.landing = vec![0; len];
            Span::new(self.landing.as_mut_ptr(), len)
        })
    }

    fn placed(&mut self, _: PeerIndex, head: Head, _: usize) {
        self.frames.push((head, std::mem::take(&mut self.landing)));
    }

    fn arriving(&mut self, _: PeerIndex) {
        self.arrivals += 1;
    }

    fn done(&mut self, token: u64, _: u64) {
        self.done.push(token);
    }

    fn failed(&mut self, _: PeerIndex, error: LinkError) {
        self.is_hang_up = error.is_hang_up();
        assert_eq!(self.failure.replace(error.to_string()), None);
    }
}

pub(crate) fn params(settings: Settings<'_>) -> Params {
    let mut registry = Registry::new();
    registry.add("transport", Some("tcp"), Tcp.describe().params);
    let set = |sources: Sources, &(name, value): &(&str, &str)| sources.set(name, value);
    let sources = settings.iter().fold(Sources::none(), set);
    sources.resolve(&registry).unwrap()
}

/// A machine with one address on each of these interfaces.
pub(crate) fn machine(interfaces: &[(&str, &str)]) -> Machine {
    let mut machine = Machine::default();
    machine.addresses_known = true;
    for &(name, address) in interfaces {
        let mut nic = Nic::interface(name);
        nic.addresses.push(address.parse().unwrap());
        if name == "lo" {
            nic.fabric = Fabric::Loopback;
        }
        machine.nics.push(nic);
    }
    machine
}

pub(crate) struct End {
    pub(crate) link: Box<dyn Link>,
    pub(crate) identity: Identity,
    pub(crate) heard: Heard,
    opened: Instant,
}

impl End {
    pub(crate) fn new(id: u64, settings: Settings<'_>) -> Self {
        Self::open(id, &machine(&[("lo", "127.0.0.1/8")]), 0, settings).unwrap()
    }

    pub(crate) fn open(
        id: u64,
        machine: &Machine,
        nic: usize,
        settings: Settings<'_>,
    ) -> Result<Self, LinkError> {
        let params = params(settings);
        let identity = Identity::new(id, [id as u8; 16]);
        let offer = &Tcp.offer(machine, &params).offers[nic];
        Ok(Self {
            link: Tcp.open(&Opening::new(offer, machine, &params, identity))?,
            identity,
            heard: Heard::default(),
            opened: Instant::now(),
        })
    }

    /// Makes `other` peer 0.
    pub(crate) fn meet(&mut self, other: &Self) {
        let address = other.link.address();
        self.link.add_peer(0, other.identity, &address).unwrap();
    }

    pub(crate) fn poll(&mut self) {
        self.link.tick(self.opened.elapsed());
        self.link.poll(&mut self.heard);
    }

    pub(crate) fn send(&mut self, number: u64, body: &[u8]) {
        assert!(self.link.send(0, [number, !number], body));
    }

    /// # Safety
    ///
    /// `body` must outlive the link.
    pub(crate) unsafe fn send_bulk(&mut self, number: u64, body: &[u8]) -> bool {
        let span = Span::new(body.as_ptr().cast_mut(), body.len());
        // SAFETY: the caller's promise.
        unsafe { self.link.send_bulk(0, [number, !number], span, number) }
    }

    pub(crate) fn numbers(&self) -> Vec<u64> {
        self.heard.frames.iter().map(|(head, _)| head[0]).collect()
    }

    pub(crate) fn port(&self) -> u16 {
        let address = self.link.address();
        u16::from_le_bytes([address[1], address[2]])
    }

    pub(crate) fn loopback_address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port()).into()
    }

    pub(crate) fn wakes_within(&self, tv_sec: i64) -> bool {
        let descriptor = self.link.descriptor().unwrap();
        let mut set = [PollFd::new(&descriptor, PollFlags::IN)];
        rustix::event::poll(&mut set, Some(&Timespec { tv_sec, tv_nsec: 0 })) == Ok(1)
    }

    pub(crate) fn await_failure(&mut self) -> String {
        until(|| {
            self.poll();
            self.heard.failure.is_some()
        });
        self.heard.failure.clone().unwrap()
    }
}

pub(crate) fn pair(settings: Settings<'_>) -> (End, End) {
    introduce(End::new(1, settings), End::new(2, settings))
}

pub(crate) fn introduce(mut a: End, mut b: End) -> (End, End) {
    a.meet(&b);
    b.meet(&a);
    (a, b)
}

/// Sends a frame each way, one after the other.
pub(crate) fn round_trip(a: &mut End, b: &mut End) {
    one_way(a, b);
    one_way(b, a);
}

fn one_way(from: &mut End, to: &mut End) {
    let before = to.heard.frames.len();
    from.send(7, b"hello");
    until(|| {
        from.poll();
        to.poll();
        assert_eq!((&from.heard.failure, &to.heard.failure), (&None, &None));
        to.heard.frames.len() > before
    });
    assert_eq!(to.heard.frames[before..], [([7, !7], b"hello".to_vec())]);
}

#[track_caller]
pub(crate) fn until(mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out");
        std::thread::sleep(Duration::from_micros(200));
    }
}
