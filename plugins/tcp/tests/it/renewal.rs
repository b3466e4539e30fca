//! Lanes that die and are met anew.

use std::time::Duration;

use crate::hosts::{CUT, ends, hosts_with};
use crate::support::{End, pair, round_trip, until};

const REJECT: &str = "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; }; \
                      add rule inet cut in meta l4proto tcp reject with icmp type port-unreachable'";

fn renew_one(end: &mut End, other: &End, salt: u64) {
    assert!(end.link.drain_peer(0));
    end.link.remove_peer(0);
    assert!((end.link).renew_peer(0, other.identity, &other.link.address(), salt));
    end.heard.failure = None;
    end.heard.frames.clear();
}

fn renew(a: &mut End, b: &mut End, salt: u64) {
    renew_one(a, b, salt);
    renew_one(b, a, salt);
}

#[test]
fn calls_left_in_the_accept_queue_are_not_heard() {
    let (mut a, mut b) = pair(&[]);
    // Salts 1 to 3 also change which id is the lower, and give each end the other's.
    for salt in 1..200 {
        for end in [&mut a, &mut b] {
            end.send(99, b"stale");
        }
        renew(&mut a, &mut b, salt);
        if salt % 3 != 0 {
            continue;
        }
        a.send(1, b"");
        b.send(2, b"");
        until(|| {
            a.poll();
            b.poll();
            !a.heard.frames.is_empty() && !b.heard.frames.is_empty()
        });
        round_trip(&mut a, &mut b);
        assert_eq!((a.numbers(), b.numbers()), (vec![2, 7], vec![1, 7]));
    }
}

#[test]
fn of_two_ends_that_have_renewed_unequally_often_only_the_one_behind_is_refused() {
    let (mut ahead, mut behind) = pair(&[]);
    (1..=3).for_each(|salt| renew_one(&mut ahead, &behind, salt << 40));
    ahead.send(1, b"");
    for salt in 1..3 {
        renew_one(&mut behind, &ahead, salt << 40);
        behind.send(99, b"stale");
        until(|| {
            ahead.poll();
            behind.link.poll(&mut behind.heard);
            behind.heard.failure.is_some()
        });
        assert!(behind.heard.is_hang_up);
    }
    renew_one(&mut behind, &ahead, 3 << 40);
    until(|| {
        ahead.poll();
        behind.poll();
        !behind.heard.frames.is_empty()
    });
    assert_eq!((ahead.numbers(), behind.numbers()), (vec![], vec![1]));
}

#[test]
fn a_cut_lane_is_never_settled_and_works_again_once_mended() {
    let Some(hosts) = hosts_with("nft") else {
        return;
    };
    let (mut a, mut b) = ends(&hosts, 0, &[("transport_tcp_link_timeout", "1s")]);
    round_trip(&mut a, &mut b);
    until(|| a.link.settled(0));
    hosts[1].0.run(CUT);
    a.send(99, b"stale");
    until(|| {
        assert!(!a.link.settled(0));
        a.poll();
        a.heard.failure.is_some()
    });
    // The other end is idle, and learns by its keepalive.
    b.await_failure();
    assert!(!a.heard.is_hang_up && !b.heard.is_hang_up);

    renew(&mut a, &mut b, 1 << 40);
    a.send(99, b"stale");
    for seconds in [1000, 1011] {
        assert!(!a.link.settled(0));
        a.link.tick(Duration::from_secs(seconds));
        a.link.poll(&mut a.heard);
    }
    assert!(a.heard.failure.is_some() && !a.heard.is_hang_up);

    renew(&mut a, &mut b, 2 << 40);
    hosts[1].0.run("nft delete table inet cut");
    round_trip(&mut a, &mut b);
    assert_eq!(b.numbers(), [7]);
}

#[test]
fn a_firewall_that_rejects_is_no_hang_up_and_a_closed_port_is() {
    let Some(hosts) = hosts_with("nft") else {
        return;
    };
    let (mut calling, _b) = ends(&hosts, 0, &[]);
    let (mut late, _) = ends(&hosts, 0, &[]);
    late.send(0, b"");
    assert!(late.await_failure().contains("refused") && late.heard.is_hang_up);

    let (mut idle, mut d) = ends(&hosts, 0, &[("transport_tcp_link_timeout", "1s")]);
    round_trip(&mut idle, &mut d);
    hosts[1].0.run(REJECT);
    calling.send(0, b"");
    assert!(calling.await_failure().contains("refused") && !calling.heard.is_hang_up);
    let failure = idle.await_failure();
    assert!(!idle.heard.is_hang_up, "{failure}");
}

#[test]
fn an_end_that_has_removed_its_peer_hangs_up_on_a_renewal() {
    for calls_first in [true, false] {
        let (mut caller, mut callee) = pair(&[]);
        renew_one(&mut caller, &callee, 1 << 40);
        if calls_first {
            caller.send(1, b"");
            until(|| {
                caller.poll();
                caller.link.settled(0)
            });
            (0..1000).for_each(|_| callee.poll());
            caller.poll();
        }
        callee.link.remove_peer(0);
        callee.link.tick(Duration::ZERO);
        caller.send(2, b"");
        until(|| {
            callee.poll();
            caller.link.poll(&mut caller.heard);
            caller.heard.failure.is_some()
        });
        assert!(caller.heard.is_hang_up && callee.heard.frames.is_empty());
    }
}
