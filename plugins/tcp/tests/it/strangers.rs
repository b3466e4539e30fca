//! Connections that are not what they should be, all made to the tests' own links.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use mca_core::link::{Identity, Sleep};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{End, pair, round_trip, until};

const VERSION: u8 = 3;

fn connect(to: &End, says: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(to.loopback_address()).unwrap();
    stream.write_all(says).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

fn is_closed(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0; 64]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

/// A call from endpoint 1, spelt out so that a change to the wire format shows.
fn hello_and_frame(version: u8, to: &End, secret: [u8; 16], len: u64) -> Vec<u8> {
    let words = |words: [u64; 3]| words.map(u64::to_le_bytes).concat();
    let signed = [
        b"mca-tcp",
        &[version][..],
        &words([0, 1, 0]),
        &[version; 16],
    ]
    .concat();
    let context = [&to.identity.id.to_le_bytes()[..], &to.link.address()].concat();
    let mac = hmac_sha256::HMAC::mac([&signed[..], &context].concat(), secret);
    [&signed[..], &mac, &words([len, 5, 6]), b"hi"].concat()
}

#[test]
fn the_wire_format_is_read_a_byte_at_a_time() {
    let (_a, mut b) = pair(&[]);
    let mut stream = connect(&b, b"");
    stream.set_nodelay(true).unwrap();
    for byte in hello_and_frame(VERSION, &b, b.identity.secret, 2) {
        stream.write_all(&[byte]).unwrap();
        b.poll();
    }
    until(|| {
        b.poll();
        b.heard.frames == [([5, 6], b"hi".to_vec())]
    });
    assert!(b.heard.arrivals > 0, "part of a frame is a sign of life");
}

#[test]
fn garbage_a_wrong_secret_and_a_newer_version_are_dropped_without_harm() {
    let (mut a, mut b) = pair(&[]);
    let sayings = [
        b"GET / HTTP/1.1\r\n".repeat(10),
        hello_and_frame(VERSION, &b, [9; 16], 2),
        hello_and_frame(VERSION + 1, &b, b.identity.secret, 2),
    ];
    let streams = sayings.map(|saying| connect(&b, &saying));
    until(|| {
        b.poll();
        streams.iter().all(is_closed)
    });
    assert!(b.heard.frames.is_empty());
    round_trip(&mut a, &mut b);
}

#[test]
fn a_sender_with_a_stale_card_is_told() {
    let (mut a, mut b) = (End::new(1, &[]), End::new(2, &[]));
    let stale = Identity::new(2, [0; 16]);
    a.link.add_peer(0, stale, &b.link.address()).unwrap();
    b.meet(&a);
    a.send(0, b"");
    until(|| {
        a.poll();
        b.poll();
        a.heard.failure.is_some()
    });
    assert!(a.await_failure().contains("card is out of date"));
    assert!(b.heard.frames.is_empty() && b.heard.failure.is_none());
}

#[test]
fn an_oversized_frame_fails_its_sender() {
    let (_a, mut b) = pair(&[]);
    let _stream = connect(
        &b,
        &hello_and_frame(VERSION, &b, b.identity.secret, 1 << 40),
    );
    assert!(
        b.await_failure()
            .contains("longer than the protocol allows")
    );
}

#[test]
fn a_silent_connection_is_dropped_at_the_deadline() {
    let mut end = End::new(1, &[("transport_tcp_hello_timeout", "50ms")]);
    let stream = connect(&end, b"mca");
    until(|| {
        end.poll();
        is_closed(&stream)
    });
}

#[test]
fn many_silent_connections_are_capped_and_keep_no_peer_out() {
    let (mut a, mut b) = pair(&[("transport_tcp_hello_timeout", "0")]);
    let streams: Vec<_> = (0..120).map(|_| connect(&b, b"")).collect();
    round_trip(&mut a, &mut b);
    until(|| streams.iter().filter(|stream| !is_closed(stream)).count() <= 64);
}

#[test]
fn damaged_addresses_are_refused() {
    let mut end = End::new(1, &[]);
    let (good, identity) = (end.link.address(), Identity::new(2, [0; 16]));
    let newer = [&[VERSION + 1], &good[1..]].concat();
    let unspecified = [&good[..3], &[0; 4]].concat();
    let other_family = [&good[..3], &std::net::Ipv6Addr::LOCALHOST.octets()].concat();
    for address in [&[], &good[..6], &newer, &unspecified, &other_family] {
        assert!(
            end.link.add_peer(0, identity, address).is_err(),
            "{address:?}"
        );
    }
}

#[test]
fn a_listener_that_cannot_accept_at_all_neither_spins_nor_loses_the_connection() {
    if !mca_testkit::is_alone() {
        return;
    }
    let (mut a, mut b) = pair(&[]);
    a.send(0, b"");
    until(|| a.link.settled(0));
    let usual = getrlimit(Resource::Nofile);
    let current = Some(3);
    setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
    b.poll();
    assert!(matches!(b.link.arm(), Sleep::AtMost(_)));
    assert!(!b.wakes_within(0) && b.heard.frames.is_empty());
    setrlimit(Resource::Nofile, usual).unwrap();
    until(|| {
        b.poll();
        b.numbers() == [0]
    });
}

/// Has `a` take `listener` for the link of `b`, and returns all that it says there.
fn first_words(a: &mut End, b: &End, listener: &TcpListener) -> (TcpStream, Vec<u8>) {
    let mut address = b.link.address();
    address[1..3].copy_from_slice(&listener.local_addr().unwrap().port().to_le_bytes());
    a.link.add_peer(0, b.identity, &address).unwrap();
    a.send(0, b"payload");
    until(|| {
        a.poll();
        a.link.settled(0)
    });
    let (mut stream, mut words) = (listener.accept().unwrap().0, vec![0; 1000]);
    let len = stream.read(&mut words).unwrap();
    words.truncate(len);
    (stream, words)
}

#[test]
fn whoever_has_taken_a_peers_port_learns_no_secret_and_can_use_nothing_that_it_hears() {
    let (mut a, mut b) = (End::new(0xA1, &[]), End::new(0xB2, &[]));
    b.meet(&a);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut stream, words) = first_words(&mut a, &b, &listener);
    assert!(words.ends_with(b"payload"), "a frame waited for an answer");
    for secret in [a.identity.secret, b.identity.secret] {
        assert!(words.windows(6).all(|part| part != &secret[..6]));
    }
    let streams = [connect(&a, &words), connect(&b, &words)];
    until(|| {
        a.poll();
        b.poll();
        streams.iter().all(is_closed)
    });
    stream.write_all(&words).unwrap();
    assert!(a.await_failure().contains("did not prove"));
    assert!(a.heard.frames.is_empty() && b.heard.frames.is_empty());
}

#[test]
fn a_hello_is_good_once() {
    let (a, mut b) = (End::new(1, &[]), End::new(2, &[]));
    let words = hello_and_frame(VERSION, &b, b.identity.secret, 2);
    let is_refused = |b: &mut End| {
        let again = connect(b, &words);
        until(|| {
            b.poll();
            is_closed(&again)
        });
    };
    let _first = connect(&b, &words);
    b.poll();
    is_refused(&mut b);
    b.meet(&a);
    is_refused(&mut b);
    b.link.remove_peer(0);
    is_refused(&mut b);
    b.link.add_peer(1, a.identity, &a.link.address()).unwrap();
    is_refused(&mut b);
    assert_eq!((b.numbers(), b.heard.failure), (vec![5], None));
}
