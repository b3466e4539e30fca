//! Connections that are not what they should be, all made to the tests' own links.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use mca_core::link::{Identity, Sleep};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{End, pair, round_trip, until};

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

/// Version 1 of the wire format, spelt out so that a change to it shows.
fn hello_and_frame(version: u8, sender: u64, secret: [u8; 16], len: u64) -> Vec<u8> {
    let [sender, earlier, len, first, second] = [sender, 0, len, 5, 6].map(u64::to_le_bytes);
    let parts: [&[u8]; 9] = [
        b"mca-tcp",
        &[version],
        &sender,
        &earlier,
        &secret,
        &len,
        &first,
        &second,
        b"hi",
    ];
    parts.concat()
}

#[test]
fn the_wire_format_is_read_a_byte_at_a_time() {
    let (_a, mut b) = pair(&[]);
    let mut stream = connect(&b, b"");
    stream.set_nodelay(true).unwrap();
    for byte in hello_and_frame(1, 1, b.identity.secret, 2) {
        stream.write_all(&[byte]).unwrap();
        b.poll();
    }
    until(|| {
        b.poll();
        b.heard.frames == [([5, 6], b"hi".to_vec())]
    });
}

#[test]
fn garbage_a_wrong_secret_and_a_newer_version_are_dropped_without_harm() {
    let (mut a, mut b) = pair(&[]);
    let sayings = [
        b"GET / HTTP/1.1\r\n".repeat(10),
        hello_and_frame(1, 1, [9; 16], 2),
        hello_and_frame(2, 1, b.identity.secret, 2),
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
    let _stream = connect(&b, &hello_and_frame(1, 1, b.identity.secret, 1 << 40));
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
    let newer = [&[2], &good[1..]].concat();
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
fn running_out_of_descriptors_neither_spins_nor_loses_the_connection() {
    // The limit belongs to the whole process, so the test runs again in one of its own.
    if std::env::var_os("MCATEST_ALONE").is_none() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env("MCATEST_ALONE", "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("1 passed"), "{said}");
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
