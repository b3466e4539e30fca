//! What a listener gives away, and what it spends, on callers without the token.

use std::fs::File;

use mca_testkit::is_alone;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::super::acceptor::STRANGER_LIMIT;
use super::super::session::{GREETING, KEY};
use super::*;

/// Connects through a relay, and gives what went to the listener and what came back.
fn relayed(connector: &mut End, listener: &mut End, at: SocketAddr) -> [Vec<u8>; 2] {
    let (relay, address) = plain_listener();
    connector.connect(&[address]);
    connector.poll();
    let mut streams = [relay.accept().unwrap().0, TcpStream::connect(at).unwrap()];
    let mut record = [Vec::new(), Vec::new()];
    until(|| {
        for side in 0..2 {
            let (bytes, _) = drain(&mut streams[side]);
            streams[1 - side].write_all(&bytes).unwrap();
            record[side].extend(bytes);
        }
        connector.poll();
        listener.poll();
        !connector.done.is_empty()
    });
    assert_eq!(outcome(&mut [connector]), Ok(0));
    record
}

fn call(at: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(at).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// All that the listener says before it hangs up.
fn heard(stream: &mut TcpStream, listener: &mut End) -> Vec<u8> {
    let mut all = Vec::new();
    until(|| {
        listener.poll();
        let (bytes, has_ended) = drain(stream);
        all.extend(bytes);
        has_ended
    });
    all
}

fn allow_descriptors(count: u64) -> bool {
    let limit = Rlimit {
        current: Some(count),
        ..getrlimit(Resource::Nofile)
    };
    setrlimit(Resource::Nofile, limit).is_ok()
}

#[test]
fn a_relay_sees_no_card_secret_or_token_and_its_replay_earns_none() {
    let (mut a, mut b) = (End::new(1), End::new(2));
    let at = b.listen();
    let record = relayed(&mut a, &mut b, at);
    let cards = [a.card.to_bytes(), b.card.to_bytes()];
    assert!(cards[0].windows(16).any(|part| part == SECRET));
    for (seen, card) in record.iter().zip(&cards) {
        assert!(seen.len() > card.len());
        for secret in [&cards[0][..], &cards[1], TOKEN, token().key()] {
            let is_seen = |part| seen.windows(6).any(|other| other == part);
            assert!(!secret.windows(6).any(is_seen));
        }
    }

    b.peers.clear();
    let answer = heard(&mut call(at, &record[0]), &mut b);
    assert_eq!(answer.len(), GREETING.len() + KEY);
    assert!(b.peers.is_empty());

    // Nor does a recording of the listener earn the connector's card.
    let (impostor, address) = plain_listener();
    a.connect(&[address]);
    a.poll();
    let mut stream = impostor.accept().unwrap().0;
    stream.write_all(&record[1]).unwrap();
    assert_says(outcome(&mut [&mut a]), &["different tokens"]);
    assert_eq!(heard(&mut stream, &mut a).len(), GREETING.len() + KEY);
}

#[test]
fn garbage_is_dropped_at_once_and_an_endless_handshake_in_time() {
    let mut listener = End::new(1);
    let at = listener.listen();
    assert_eq!(heard(&mut call(at, b"GET /"), &mut listener), GREETING);
    let answer = heard(
        &mut call(at, &[GREETING, &[9; 999]].concat()),
        &mut listener,
    );
    assert_eq!(answer, [GREETING, &[0; KEY]].concat());

    let mut slow = call(at, GREETING);
    until(|| listener.poll());
    for _ in 0..5 {
        listener.now += TIMEOUT / 6;
        slow.write_all(b"x").unwrap();
        listener.poll();
        assert_eq!(listener.handshakes.acceptor.callers(), 1);
    }
    listener.now += TIMEOUT / 6;
    assert_eq!(heard(&mut slow, &mut listener), GREETING);
    assert_eq!(listener.handshakes.sleep_limit(), Duration::MAX);
}

#[test]
fn neither_silent_nor_replaying_strangers_keep_a_connector_out() {
    if !is_alone() {
        return;
    }
    let (mut a, mut b) = (End::new(1), End::new(2));
    let at = b.listen();
    let [recorded, _] = relayed(&mut a, &mut b, at);
    for opening in [&[][..], &recorded[..GREETING.len() + KEY]] {
        // It is slow to go on, so the crowd turns it out and it has to call again.
        a.connect(&[at]);
        a.poll();
        until(|| b.poll());
        b.now += Duration::from_secs(1);
        let mut crowd = Vec::new();
        for _ in 0..3 * STRANGER_LIMIT {
            crowd.push(call(at, opening));
            b.poll();
            assert!(b.handshakes.acceptor.callers() <= STRANGER_LIMIT);
        }
        a.connect(&[at]);
        assert_eq!(outcomes(&mut [&mut a, &mut b], 2), [Ok(0), Ok(0)]);
        assert!(b.now < TIMEOUT, "only the timeout made room");
        drop(crowd);
        until(|| !b.step() && b.handshakes.acceptor.callers() == 0);
    }
}

#[test]
fn a_burst_of_a_thousand_all_get_in() {
    if !is_alone() {
        return;
    }
    if !allow_descriptors(2048) {
        return mca_testkit::missing("a limit of 2048 descriptors");
    }
    let (mut workers, mut listener) = (End::new(1), End::new(2));
    let at = listener.listen();
    for _ in 0..1000 {
        workers.connect(&[at]);
    }
    until(|| !workers.poll());
    until(|| !listener.poll());
    assert_eq!(listener.handshakes.acceptor.callers(), STRANGER_LIMIT);
    let all = outcomes(&mut [&mut workers, &mut listener], 1000);
    assert_eq!(all, vec![Ok(0); 1000]);
}

#[test]
fn a_lack_of_descriptors_is_named_and_waited_out() {
    if !is_alone() {
        return;
    }
    let [mut a, mut b, mut late] = [1, 2, 3].map(End::new);
    let at = b.listen();
    a.connect(&[at]);
    a.poll();
    assert!(allow_descriptors(64));
    let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

    until(|| b.poll());
    assert!(!b.is_readable() && !b.poll(), "it would spin");
    assert!((Duration::from_millis(1)..TIMEOUT).contains(&b.handshakes.sleep_limit()));
    for end in [&mut a, &mut late] {
        end.connect(&[at]);
        assert_says(outcome(&mut [end]), &["ulimit -n"]);
        let listening = end.handshakes.listen(&[any_port()], Some(&token()));
        assert_says(listening, &["ulimit -n"]);
    }
    drop(hoard);
    assert_eq!(outcome(&mut [&mut a, &mut b]), Ok(0));
}
