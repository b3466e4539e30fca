//! Handshakes on loopback, under a clock that the tests move.

mod key_file;
mod strangers;

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use mca_core::job::Card;
use mca_core::job::Lineup;
use mca_core::link::Identity;
use mca_core::machine::{Launch, Machine, Nic, Process};
use mca_core::param::Params;
use mca_core::select::{Peers, Selector};
use mca_core::{Catalog, Component, Description, Offer, Offers, Opening, Provider};
use mca_msg::Peer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::connection::socket_for;
use super::{Handshakes, Token};
use crate::{Context, Error, LinkError, Sources};

const TOKEN: &[u8] = b"a token for the tests";
const SECRET: [u8; 16] = *b"endpoint secret!";
const TIMEOUT: Duration = Duration::from_secs(60);

fn token() -> Token {
    Token::new(TOKEN).unwrap()
}

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

/// A transport that exists only on cards.
struct Paper;

impl Component for Paper {
    fn describe(&self) -> Description {
        Description::new("paper", "1", 1, "Never opened")
    }
}

impl Provider for Paper {
    fn predict(&self, machine: &Machine, _: &Params) -> Offers {
        let mut all = Offers::default();
        let offer = |nic: &Nic| Offer::new(nic, &nic.name, nic.fabric);
        all.offers.extend(machine.nics.iter().map(offer));
        all
    }

    fn open(&self, _: &Opening<'_>) -> Result<Box<dyn mca_core::link::Link>, LinkError> {
        Err(LinkError::new("it is only paper"))
    }
}

/// An endpoint, as far as handshakes see one.
struct End {
    handshakes: Handshakes,
    card: Card,
    now: Duration,
    peers: Vec<Card>,
    refusal: Option<&'static str>,
    done: Vec<(u64, Result<Peer, mca_msg::TransferError>)>,
}

impl End {
    fn new(id: u64) -> Self {
        Self::with(id, Sources::none(), 0)
    }

    /// `padding` swells its card.
    fn with(id: u64, sources: Sources, padding: usize) -> Self {
        let mut machine = Machine::default();
        (machine.name, machine.cpus) = (format!("hostname-{id}"), (0..2).collect());
        machine.nics = vec![Nic::interface("eth0")];
        let builder = Context::builder().sources(sources).catalog(Catalog::new());
        let builder = builder.provider(Paper).launch(Launch::default());
        let context = builder.machine(machine.clone()).build().unwrap();
        let selector = Selector::new(context.catalog(), context.params()).unwrap();
        let offers = [("paper".into(), Paper.predict(&machine, context.params()))].into();
        let host = selector.host(&machine, &offers).unwrap();
        let mut lineup = Lineup::alone(&host, &Process::default(), Peers::OtherHosts).unwrap();
        lineup.ports[0].port.link = vec![7; padding];
        Self {
            handshakes: Handshakes::new(context.params()).unwrap(),
            card: lineup.card(Identity::new(id, SECRET)),
            now: Duration::ZERO,
            peers: Vec::new(),
            refusal: None,
            done: Vec::new(),
        }
    }

    fn listen(&mut self) -> SocketAddr {
        let token = token();
        self.handshakes.listen(&[any_port()], Some(&token)).unwrap()
    }

    fn connect(&mut self, to: &[SocketAddr]) -> u64 {
        self.handshakes.connect(to.to_vec(), Some(&token()))
    }

    fn poll(&mut self) -> bool {
        let mut admit = |card: &Card| {
            if let Some(why) = self.refusal {
                return Err(Error::Usage(why.into()));
            }
            let known = self.peers.iter().position(|peer| peer == card);
            Ok(known.unwrap_or_else(|| {
                self.peers.push(card.clone());
                self.peers.len() - 1
            }) as Peer)
        };
        (self.handshakes).poll(self.now, &self.card, &mut admit, &mut self.done)
    }

    fn is_readable(&self) -> bool {
        self.handshakes.descriptor().is_some_and(|descriptor| {
            let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
            poll(&mut watched, Some(&Timespec::default())) == Ok(1)
        })
    }

    /// Polls only if a sleeper would have woken, so that a missed wake-up is a hang.
    fn step(&mut self) -> bool {
        const TICK: Duration = Duration::from_millis(1);
        let limit = self.handshakes.sleep_limit();
        if limit.is_zero() || self.is_readable() {
            self.poll();
            return true;
        }
        self.now += TICK;
        limit != Duration::MAX && self.poll()
    }
}

/// Repeats `step` until it is true.
fn until(mut step: impl FnMut() -> bool) {
    let start = Instant::now();
    while !step() {
        assert!(start.elapsed() < Duration::from_secs(120), "it hangs");
    }
}

/// Runs all until the first has `count` outcomes, and takes those in the order of their connects.
fn outcomes(ends: &mut [&mut End], count: usize) -> Vec<Result<Peer, String>> {
    until(|| {
        if ends
            .iter_mut()
            .filter_map(|end| end.step().then_some(()))
            .count()
            == 0
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        ends[0].done.len() >= count
    });
    ends[0].done.sort_by_key(|&(key, _)| key);
    let done = ends[0].done.drain(..);
    Vec::from_iter(done.map(|(_, outcome)| outcome.map_err(|error| error.to_string())))
}

fn outcome(ends: &mut [&mut End]) -> Result<Peer, String> {
    outcomes(ends, 1).remove(0)
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, impl ToString>, words: &[&str]) {
    let text = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

/// A port that is ours and refuses connections, while the socket lives.
fn closed_port() -> (impl Sized, SocketAddr) {
    let socket = socket_for(any_port()).unwrap();
    rustix::net::bind(&socket, &any_port()).unwrap();
    let address = rustix::net::getsockname(&socket).unwrap();
    (socket, address.try_into().unwrap())
}

fn plain_listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(any_port()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// What has come so far, and whether that is the end.
fn drain(stream: &mut TcpStream) -> (Vec<u8>, bool) {
    stream.set_nonblocking(true).unwrap();
    let mut bytes = Vec::new();
    let read = stream.read_to_end(&mut bytes);
    stream.set_nonblocking(false).unwrap();
    let is_open = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    (bytes, !is_open)
}

#[test]
fn the_longest_cards_cross_and_nothing_is_left() {
    fn assert_send(_: &impl Send) {}
    let short = End::with(1, Sources::none(), 20_000).card.to_bytes().len();
    let padding = 20_000 + (256 << 10) - short;
    let [mut a, mut b] = [1, 2].map(|id| End::with(id, Sources::none(), padding));
    assert_eq!(a.card.to_bytes().len(), 256 << 10);
    assert_send(&a.handshakes);
    assert!(a.handshakes.is_idle() && a.handshakes.descriptor().is_none() && !a.poll());

    a.connect(&[b.listen()]);
    assert!(!a.handshakes.is_idle() && !a.handshakes.is_listening());
    assert_eq!(outcome(&mut [&mut a, &mut b]), Ok(0));
    assert!(a.peers == [b.card.clone()] && b.peers == [a.card.clone()]);
    assert!(a.handshakes.is_idle() && b.handshakes.is_listening());
    for end in [&mut a, &mut b] {
        until(|| !end.poll());
        assert_eq!(end.handshakes.sleep_limit(), Duration::MAX);
    }
}

#[test]
fn own_repeated_and_crossed_connects_give_one_peer_each() {
    let (mut a, mut b) = (End::new(1), End::new(2));
    let (at_a, at_b, also_b) = (a.listen(), b.listen(), b.listen());
    for to in [at_b, at_b, also_b, at_a] {
        a.connect(&[to]);
    }
    b.connect(&[at_a]);
    let peers = outcomes(&mut [&mut a, &mut b], 4).into_iter();
    let ids = peers.map(|peer| a.peers[peer.unwrap() as usize].identity().id);
    assert_eq!(Vec::from_iter(ids), [2, 2, 2, 1]);
    assert_eq!(outcome(&mut [&mut b, &mut a]), Ok(0));
    assert_eq!((a.peers.len(), b.peers.len()), (2, 1));
}

#[test]
fn a_refusal_at_either_end_reaches_the_connector_and_spares_the_listener() {
    let mut listener = End::new(1);
    let at = listener.listen();
    let mut odd = End::with(2, Sources::none().set("transport_eager_window", "1MiB"), 0);
    odd.connect(&[at]);
    let refused = outcome(&mut [&mut odd, &mut listener]);
    assert_says(refused, &["transport_eager_window must be equal"]);
    assert!(odd.peers.is_empty());

    let mut connector = End::new(3);
    for (own, theirs) in [(Some("not today"), None), (None, Some("not today"))] {
        (connector.refusal, listener.refusal) = (own, theirs);
        connector.connect(&[at]);
        let refused = outcome(&mut [&mut connector, &mut listener]);
        assert_says(refused, &["not today", &at.to_string()]);
        until(|| !listener.poll() && listener.handshakes.acceptor.callers() == 0);
    }
    assert!(listener.peers.is_empty());
}

#[test]
fn a_wrong_token_is_named_and_each_listener_has_its_own() {
    let (mut a, mut b) = (End::new(1), End::new(2));
    let other = Token::new("another token, also long").unwrap();
    let guarded = b.handshakes.listen(&[any_port()], Some(&other)).unwrap();
    let open = b.listen();
    a.connect(&[guarded]);
    let refused = outcome(&mut [&mut a, &mut b]);
    assert_says(refused, &["different tokens", "transport_token_file"]);
    assert!(a.peers.is_empty() && b.peers.is_empty());
    a.connect(&[guarded, open]);
    assert_eq!(outcome(&mut [&mut a, &mut b]), Ok(0));
}

#[test]
fn refusing_and_silent_addresses_are_passed_over_or_named() {
    let (mut a, mut b) = (End::new(1), End::new(2));
    let ((_held, closed), (_mute, silent)) = (closed_port(), plain_listener());
    a.connect(&[]);
    assert_says(outcome(&mut [&mut a]), &["no address"]);
    a.connect(&[closed]);
    assert_says(outcome(&mut [&mut a]), &["refused", "start the listener"]);

    a.connect(&[silent, closed, b.listen()]);
    a.poll();
    a.now += TIMEOUT / 10;
    assert_eq!(outcome(&mut [&mut a, &mut b]), Ok(0));

    let deadline = a.now + TIMEOUT;
    a.connect(&[silent, closed]);
    while a.now < deadline {
        until(|| !a.poll());
        assert!(a.done.is_empty(), "it gave up early");
        a.now += Duration::from_secs(1);
    }
    let lines = [format!("{silent}: no answer"), format!("{closed}: Conn")];
    let words = [&lines[0], &lines[1], "transport_connect_timeout"];
    assert_says(outcome(&mut [&mut a]), &words);
}

#[test]
fn another_program_on_the_port_is_named() {
    for (reply, words) in [
        ("HTTP/1.1 400 Bad Request\r\n\r\n", "something else"),
        ("+", "something else"),
        ("", "hung up"),
        ("mca connect 2\r\n\r\n", "same release"),
    ] {
        let ((listener, at), mut a) = (plain_listener(), End::new(1));
        listener.set_nonblocking(true).unwrap();
        a.connect(&[at]);
        until(|| {
            if let Ok((mut stream, _)) = listener.accept() {
                stream.write_all(reply.as_bytes()).unwrap();
            }
            a.step();
            !a.done.is_empty()
        });
        assert_says(outcome(&mut [&mut a]), &[words]);
        let taken = a.handshakes.listen(&[at, any_port()], Some(&token()));
        assert_says(taken, &["in use", "another port"]);
    }
}

#[test]
fn a_cancelled_connect_has_no_outcome() {
    let (mut a, mut b) = (End::new(1), End::new(2));
    let under_way = a.connect(&[b.listen()]);
    a.poll();
    until(|| b.poll());
    let failed = a.connect(&[]);
    a.handshakes.cancel(under_way);
    a.handshakes.cancel(failed);
    assert!(a.handshakes.is_idle() && a.handshakes.sleep_limit() == Duration::MAX);
    until(|| !b.poll() && b.handshakes.acceptor.callers() == 0);
    a.poll();
    assert!(a.done.is_empty() && b.peers.is_empty());
}
