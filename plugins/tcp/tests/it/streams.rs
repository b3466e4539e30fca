//! Order, gathering, crossed connections and the end of a peer.

#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::time::Duration;

use mca_core::link::Sleep;

use crate::support::{End, pair, round_trip, until};

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
});

/// The frames that one end is to send, and whether each goes as bulk.
fn script(random: &mut fastrand::Rng, max_body: usize) -> Vec<(&'static [u8], bool)> {
    let frame = |_| {
        let bulk = random.u8(..4) == 0;
        let longest = if bulk { 600_000 } else { max_body };
        let len = [0, random.usize(..100), random.usize(..5000), longest][random.usize(..4)];
        (&NOISE[random.usize(..1000)..][..len], bulk)
    };
    (0..40).map(frame).collect()
}

#[test]
fn frames_keep_their_order_under_random_schedules() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let buffer = ["0", "32k"][random.usize(..2)];
        let (a, b) = pair(&[("btl_tcp_sndbuf", buffer)]);
        let max_body = a.link.abilities().max_body;
        let scripts = [script(&mut random, max_body), script(&mut random, max_body)];
        let (mut ends, mut sent) = ([a, b], [0, 0]);
        until(|| {
            for _ in 0..20 {
                let side = random.usize(..2);
                let (end, number) = (&mut ends[side], sent[side] as u64);
                match scripts[side].get(sent[side]).filter(|_| random.u8(..3) > 0) {
                    Some((body, true)) => {
                        // SAFETY: the body is static.
                        sent[side] += usize::from(unsafe { end.send_bulk(number, body) })
                    }
                    Some((body, false)) => {
                        sent[side] += usize::from(end.link.send(0, [number, !number], body))
                    }
                    None if random.bool() => end.link.poll(&mut end.heard),
                    None => end.poll(),
                }
                assert_eq!(end.heard.failure, None, "seed {seed}");
            }
            ends.iter().all(|end| end.heard.frames.len() == 40)
        });
        for side in 0..2 {
            ends[side].poll();
            let numbered = || (0u64..).zip(&scripts[side]);
            let frames = numbered().map(|(n, (body, _))| ([n, !n], body.to_vec()));
            assert!(
                frames.eq(ends[1 - side].heard.frames.clone()),
                "seed {seed}"
            );
            let bulks = numbered().filter(|(_, (_, bulk))| *bulk).map(|(n, _)| n);
            assert_eq!(ends[side].heard.done, bulks.collect::<Vec<_>>());
        }
    }
}

#[test]
fn crossed_connections_end_as_one_socket() {
    let (mut a, mut b) = pair(&[]);
    a.send(0, b"");
    b.send(0, b"");
    let ports = [a.port(), b.port()].map(|port| format!(":{port:04X}"));
    let established = || {
        let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
        let rows = table
            .lines()
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        let ours = |row: &Vec<&str>| ports.iter().any(|port| row[1] == format!("0100007F{port}"));
        rows.filter(ours).filter(|row| row[3] == "01").count()
    };
    until(|| established() == 2);
    until(|| {
        a.poll();
        b.poll();
        established() == 1 && a.numbers() == [0] && b.numbers() == [0]
    });
    round_trip(&mut a, &mut b);
    round_trip(&mut b, &mut a);
}

#[test]
fn the_first_send_leaves_at_once_and_the_rest_at_the_flush() {
    let (mut a, mut b) = pair(&[]);
    round_trip(&mut a, &mut b);
    a.send(0, b"first");
    assert!(!a.link.holds(0));
    a.send(1, b"second");
    assert!(a.link.holds(0));
    a.link.flush();
    assert!(!a.link.holds(0));
    until(|| {
        b.poll();
        b.numbers() == [7, 0, 1]
    });
}

#[test]
fn frames_wait_for_their_sender_to_become_a_peer() {
    let (mut a, mut b) = (End::new(1, &[]), End::new(2, &[]));
    a.meet(&b);
    a.send(0, b"early");
    until(|| {
        a.poll();
        b.poll();
        a.link.settled(0)
    });
    b.poll();
    assert!(b.heard.frames.is_empty());
    assert_eq!(b.link.arm(), Sleep::UntilReadable);
    b.meet(&a);
    drop(a);
    b.await_failure();
    assert_eq!(b.numbers(), [0]);
}

#[test]
fn what_a_peer_sent_before_it_died_comes_before_its_failure() {
    for (survivor, dying) in [(1, 2), (2, 1)] {
        for writes_before_the_death in [false, true] {
            let (mut a, mut b) = (End::new(survivor, &[]), End::new(dying, &[]));
            a.meet(&b);
            b.meet(&a);
            (0..5).for_each(|number| b.send(number, &NOISE[..3000]));
            b.link.flush();
            until(|| b.link.settled(0));
            if writes_before_the_death {
                a.send(0, b"unread");
            }
            drop(b);
            a.send(1, b"too late");
            a.await_failure();
            assert_eq!(a.numbers(), [0, 1, 2, 3, 4]);
        }
    }
}

#[test]
fn a_stalled_receiver_bounds_the_sender_and_is_not_taken_for_a_cut_link() {
    let (mut a, mut b) = pair(&[("transport_tcp_link_timeout", "300ms")]);
    let mut sent = 0;
    for _ in 0..40 {
        while a.link.send(0, [sent, 0], &NOISE[..60_000]) {
            sent += 1;
            assert!(sent < 2000, "the sender is never told to wait");
        }
        a.poll();
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(a.link.holds(0) && !a.link.settled(0));
    until(|| {
        a.poll();
        b.poll();
        assert_eq!(a.heard.failure, None);
        b.heard.frames.len() as u64 == sent
    });
}

#[test]
fn a_hot_peer_still_wakes_a_sleeper() {
    let (mut a, mut b) = pair(&[]);
    for number in 0..100 {
        a.send(number, b"");
        until(|| {
            a.link.poll(&mut a.heard);
            b.link.poll(&mut b.heard);
            b.heard.frames.len() as u64 > number
        });
    }
    assert_ne!(b.link.arm(), Sleep::No);
    assert!(!b.wakes_within(0));
    a.send(100, b"");
    assert!(b.wakes_within(10));
}

#[test]
fn bulk_that_was_not_asked_for_fails_the_peer() {
    let (mut a, mut b) = pair(&[]);
    b.heard.refuses_bulk = true;
    // SAFETY: the body is static.
    assert!(unsafe { a.send_bulk(0, &NOISE[..100]) });
    assert!(b.await_failure().contains("not asked for"));
}

#[test]
fn a_removed_peer_is_not_heard_and_learns_of_it() {
    let (mut a, mut b) = pair(&[]);
    b.link.remove_peer(0);
    a.send(0, b"");
    until(|| {
        a.poll();
        b.poll();
        a.heard.failure.is_some()
    });
    assert!(b.heard.frames.is_empty() && b.heard.failure.is_none());
}
