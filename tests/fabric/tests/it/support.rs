//! Links in one thread, and a sink that records.

use std::process::Command;
use std::time::{Duration, Instant};

use mca_core::link::{Head, Identity, Link, LinkError, PeerIndex, Sink, Span};
use mca_core::machine::Machine;
use mca_core::param::{Params, Registry, Sources};
use mca_core::{Offer, Opening, Provider};
use mca_testkit::Namespace;
use mca_transport_ofi::Ofi;
use mca_transport_tcp::Tcp;
use mca_transport_ucx::Ucx;

pub(crate) fn params(settings: &[(&str, &str)]) -> Params {
    params_above(Sources::none(), settings)
}

pub(crate) fn params_above(base: Sources, settings: &[(&str, &str)]) -> Params {
    let mut registry = Registry::new();
    let selection = <mca_core::TransportFramework as mca_core::Framework>::params();
    registry.add("transport", None, selection);
    for provider in [&Ucx as &dyn Provider, &Ofi, &Tcp] {
        let description = provider.describe();
        registry.add("transport", Some(&description.name), description.params);
    }
    let set = |sources: Sources, &(name, value): &(&str, &str)| sources.set(name, value);
    settings.iter().fold(base, set).resolve(&registry).unwrap()
}

pub(crate) fn this_host() -> Machine {
    mca_topo::discover(mca_topo::Detail::Quick).unwrap()
}

/// A provider and one of its offers.
pub(crate) struct Way(pub(crate) &'static dyn Provider, pub(crate) Offer);

/// Each library's TCP over IPv4 on `interface`.
pub(crate) fn ways(interface: &str) -> Vec<Way> {
    ways_under(interface, &[])
}

/// UCX over loopback, taking bulk frames, puts and gets.
pub(crate) fn lending_ways() -> Vec<Way> {
    let mut ways = ways_under("lo", &[("transport_ucx_tcp_zero_copy", "true")]);
    ways.retain(|way| way.1.remote_memory);
    ways
}

/// libfabric's providers over loopback, whose bulk frames pass through bounce buffers.
pub(crate) fn bouncing_ways() -> Vec<Way> {
    let mut ways = ways("lo");
    ways.retain(|way| !way.is_ucx() && way.open(0).link.abilities().bulk);
    if ways.is_empty() {
        mca_testkit::missing("libfabric 1.18");
    }
    ways
}

fn ways_under(interface: &str, settings: &[(&str, &str)]) -> Vec<Way> {
    let mut ways = Vec::new();
    for provider in [&Ucx as &'static dyn Provider, &Ofi] {
        let all = provider.offer(&this_host(), &params(settings));
        let wanted = |offer: &Offer| {
            let is_ipv4 = offer.address.is_some_and(|cidr| cidr.address().is_ipv4());
            offer.device == interface
                && ["tcp", "tcp;ofi_rxm", "net"].contains(&&*offer.driver)
                && is_ipv4
        };
        let before = ways.len();
        ways.extend(
            all.offers
                .into_iter()
                .filter(wanted)
                .map(|offer| Way(provider, offer)),
        );
        if ways.len() == before {
            mca_testkit::missing(&format!("{}: {:?}", provider.describe().name, all.refusals));
        }
    }
    ways
}

pub(crate) fn identity(index: usize) -> Identity {
    Identity::new(1000 + index as u64, [(index + 1) as u8; 16])
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) frames: Vec<(PeerIndex, Head, Vec<u8>)>,
    pub(crate) early: Vec<(u64, Head)>,
    /// Where each bulk frame goes, by the first word of its head.
    pub(crate) places: Vec<Vec<u8>>,
    pub(crate) placed: usize,
    pub(crate) done: Vec<(u64, u64)>,
    pub(crate) failed: Vec<PeerIndex>,
    pub(crate) errors: Vec<LinkError>,
}

// SAFETY: tests leave `places` alone until they are filled or the peer is removed.
unsafe impl Sink for Record {
    fn frame(&mut self, peer: PeerIndex, head: Head, body: &[u8]) {
        self.frames.push((peer, head, body.to_vec()));
    }
    fn early_frame(&mut self, sender: u64, head: Head, _body: &[u8]) {
        self.early.push((sender, head));
    }
    fn place(&mut self, _peer: PeerIndex, head: Head, _len: usize) -> Option<Span> {
        self.places
            .get_mut(head[0] as usize)
            .map(|place| span(place))
    }
    fn placed(&mut self, _peer: PeerIndex, _head: Head, _len: usize) {
        self.placed += 1;
    }
    fn done(&mut self, token: u64, value: u64) {
        self.done.push((token, value));
    }
    fn failed(&mut self, peer: PeerIndex, error: LinkError) {
        self.failed.push(peer);
        self.errors.push(error);
    }
}

pub(crate) fn span(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr(), bytes.len())
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at + len) as u8).collect();
    let mut bytes = period.repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

pub(crate) struct End {
    pub(crate) link: Box<dyn Link>,
    pub(crate) record: Record,
    opened: Instant,
}

impl End {
    pub(crate) fn poll(&mut self) {
        self.link.tick(self.opened.elapsed());
        self.link.poll(&mut self.record);
    }
}

impl Way {
    pub(crate) fn open(&self, index: usize) -> End {
        eprintln!("opening {} {}", self.0.describe().name, self.1.driver);
        self.try_open(&this_host(), index).unwrap()
    }

    pub(crate) fn try_open(&self, host: &Machine, index: usize) -> Result<End, LinkError> {
        let params = params(&[]);
        Ok(End {
            link: self
                .0
                .open(&Opening::new(&self.1, host, &params, identity(index)))?,
            record: Record::default(),
            opened: Instant::now(),
        })
    }

    pub(crate) fn is_ucx(&self) -> bool {
        self.0.describe().name == "ucx"
    }

    /// Ends that know each other by their positions.
    pub(crate) fn job(&self, size: usize) -> Vec<End> {
        let mut ends: Vec<_> = (0..size).map(|index| self.open(index)).collect();
        for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
            if from != to {
                introduce(&mut ends, from, to);
            }
        }
        ends
    }
}

pub(crate) fn introduce(ends: &mut [End], from: usize, to: usize) {
    let address = ends[to].link.address();
    ends[from]
        .link
        .add_peer(to as PeerIndex, identity(to), &address)
        .unwrap();
}

/// Polls every end until `reached`.
#[track_caller]
pub(crate) fn until(ends: &mut [End], mut reached: impl FnMut(&mut [End]) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !reached(ends) {
        assert!(Instant::now() < deadline, "no progress");
        ends.iter_mut().for_each(End::poll);
    }
}

/// Sends one frame and waits for it.
#[track_caller]
pub(crate) fn pass(ends: &mut [End], from: usize, to: usize, body: &[u8]) {
    until(ends, |ends| {
        ends[from].link.send(to as PeerIndex, [7, 7], body)
    });
    until(ends, |ends| !ends[to].record.frames.is_empty());
    assert_eq!(
        ends[to].record.frames.pop(),
        Some((from as PeerIndex, [7, 7], body.to_vec()))
    );
}

const INSIDE: &str = "MCATEST_INSIDE";

pub(crate) fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs the current test again inside `host`, and gives what it printed.
pub(crate) fn again(
    host: &Namespace,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> String {
    let mut command = host.command(std::env::current_exe().unwrap());
    mca_testkit::inherit_no_sockets(&mut command)
        .args([
            "--exact",
            "--nocapture",
            std::thread::current().name().unwrap(),
        ])
        .env(INSIDE, "1");
    let output = prepare(&mut command).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}"
    );
    printed
}

/// True in a process that runs only the current test. Elsewhere, starts one, which must pass.
pub(crate) fn alone() -> bool {
    if !is_inside() {
        drop(Namespace::new().map(|host| again(&host, |command| command)));
    }
    is_inside()
}

/// Drains and removes a peer of `ends[0]`, while all of `ends` are polled.
#[track_caller]
pub(crate) fn remove(ends: &mut [End], peer: PeerIndex) {
    until(ends, |ends| ends[0].link.drain_peer(peer));
    ends[0].link.remove_peer(peer);
}
