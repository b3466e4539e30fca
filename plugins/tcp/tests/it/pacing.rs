//! What bulk costs the frames behind it, and its sender.

#![allow(unsafe_code)]

use crate::hosts::{ends, hosts_with};
use crate::support::{End, pair, round_trip, until};

static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

/// Hands over pieces until the link says no, as the engine does. Returns how many bytes that was.
fn fill(end: &mut End) -> usize {
    let piece = &ZEROS[..end.link.abilities().max_bulk];
    // SAFETY: the body is static.
    let pieces = (0..1000).take_while(|_| unsafe { end.send_bulk(1, piece) });
    pieces.count() * piece.len()
}

/// Sends a small frame now. Returns how many bytes arrive ahead of it.
fn overtake(a: &mut End, b: &mut End) -> usize {
    b.heard.frames.clear();
    a.send(2, &[0; 8]);
    until(|| {
        a.poll();
        fill(a);
        b.poll();
        b.numbers().contains(&2)
    });
    let ahead = b.heard.frames.iter().take_while(|(head, _)| head[0] != 2);
    ahead.map(|(_, body)| body.len()).sum()
}

#[test]
fn a_small_frame_waits_for_less_than_30_ms_of_bulk_at_a_gigabit() {
    let Some(hosts) = hosts_with("tc") else {
        return;
    };
    (hosts[0].0).run("tc qdisc add dev fab0 root tbf rate 1gbit burst 256k latency 50ms");
    let (mut a, mut b) = ends(&hosts, 0, &[]);
    round_trip(&mut a, &mut b);
    for _ in 0..3 {
        b.heard.frames.clear();
        until(|| {
            a.poll();
            fill(&mut a);
            b.poll();
            b.heard.frames.len() > 16
        });
        let ahead = overtake(&mut a, &mut b);
        assert!(ahead < 30 * 125_000, "{ahead} bytes came first");
    }
}

#[test]
fn a_small_frame_leaves_the_process_though_bulk_waits_for_a_receiver_that_does_not_read() {
    let (mut a, mut b) = pair(&[("btl_tcp_rcvbuf", "64k")]);
    round_trip(&mut a, &mut b);
    for _ in 0..20 {
        fill(&mut a);
        a.poll();
    }
    assert!(fill(&mut a) == 0 && a.link.holds(0));
    a.send(3, &[0; 8]);
    a.link.flush();
    assert!(!a.link.holds(0));
    for _ in 0..20 {
        a.poll();
        assert_eq!(fill(&mut a), 0, "the small frame made room for more bulk");
    }
    assert!(overtake(&mut a, &mut b) <= 2 << 20);
}

#[test]
fn a_receiver_that_keeps_up_does_not_hold_the_sender() {
    let (mut a, mut b) = pair(&[]);
    round_trip(&mut a, &mut b);
    let mut taken = 0;
    // SAFETY: the body is static.
    while unsafe { a.send_bulk(1, &ZEROS[..1 << 16]) } {
        taken += 1 << 16;
        assert!(taken <= 1 << 20);
        b.poll();
    }
    until(|| {
        a.poll();
        b.poll();
        fill(&mut a) > 0
    });
}
