//! Frames that no endpoint would send.

use mca_msg::wire;
use mca_runtime::{Cause, Endpoint, Op};
use mca_sim::{Cluster, Plan};

use crate::{MOMENT, cause_of};

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Has node 0 announce 5000 bytes to a stopped node 1, and returns the name of the send.
fn announce(cluster: &Cluster) -> (Endpoint, u64) {
    let _ = cluster.on(0, |it| it.isend(1, 0, vec![0; 5000]));
    let head = cluster.net().last_head(0, 1).unwrap();
    (cluster.take(1), wire::split(head).1)
}

#[test]
fn a_receipt_cannot_overflow_the_counters() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (_stopped, name) = announce(&cluster);
    (cluster.net()).forge(1, 0, wire::head(wire::FIN, name, 0), &[0xff; 8]);
    cluster.run_for(MOMENT);
    assert_eq!(cluster.on(0, |it| it.send(1, 0, b"x")), Ok(()));
    assert_eq!(cluster.on(0, |it| it.lanes(1))[0].bytes_sent, 5001);
}

#[test]
fn a_message_cannot_be_asked_for_byte_by_byte() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (_stopped, name) = announce(&cluster);
    for offset in 0..2 {
        assert_eq!(cause_of(&cluster, 0, 1), None);
        let stripe = [words(&[offset, 1]), vec![0; 3]].concat();
        (cluster.net()).forge(1, 0, wire::head(wire::CTS, name, 0), &stripe);
        cluster.run_for(MOMENT);
    }
    assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Protocol));
}

#[test]
fn a_send_cannot_be_given_back_unasked() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (_stopped, name) = announce(&cluster);
    (cluster.net()).forge(1, 0, wire::head(wire::REFUSED, name, 0), &[]);
    cluster.run_for(MOMENT);
    assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Protocol));
}

#[test]
fn floods_from_a_peer_that_does_not_read_are_refused() {
    let mut plan = Plan::plain()
        .set("eager_window", 5000)
        .set("max_announced", 1000);
    plan.lanes[0].room = 1;
    let floods: [&[u8]; 5] = [
        &[wire::EAGER],
        &[wire::RTS],
        &[wire::ATTACH],
        &[wire::GET],
        &[wire::RTS, wire::RETRACT],
    ];
    for kinds in floods {
        let cluster = Cluster::new(&plan, 0);
        let region = cluster.on(0, |it| it.expose(8)).unwrap();
        cluster.on(1, |it| it.attach(region.key())).unwrap();
        let _stopped = cluster.take(1);
        let name = u64::from_le_bytes(region.key().to_bytes()[..8].try_into().unwrap()) >> 8;
        for (count, expected) in [(20, None), (2000, Some(Cause::Protocol))] {
            for &kind in kinds.repeat(count).iter() {
                let head = wire::head(kind, if kind == wire::EAGER { 0 } else { name }, 0);
                cluster.net().forge(1, 0, head, &words(&[8, 0]));
            }
            cluster.run_for(50 * MOMENT);
            assert_eq!(cause_of(&cluster, 0, 1), expected, "kinds {kinds:?}");
        }
    }
}

#[test]
fn a_goodbye_does_not_fail_a_small_send_that_the_link_still_holds() {
    let mut plan = Plan::plain();
    (plan.lanes[0].abilities.holds_frames, plan.lanes[0].delay) = (true, 10_000);
    let cluster = Cluster::new(&plan, 0);
    cluster.net().forge(1, 0, wire::head(wire::BYE, 0, 0), &[]);
    assert_eq!(cluster.on(0, |it| it.send(1, 0, b"last")), Ok(()));
    assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Closed));
}

#[test]
fn two_bad_grants_in_one_poll_do_not_panic() {
    for seed in 0..10 {
        let cluster = Cluster::new(&Plan::plain(), seed);
        let region = cluster.on(1, |it| it.expose(8)).unwrap();
        let stopped = cluster.take(1);
        let _ = cluster.on(0, |it| it.submit(Op::attach(region.key())));
        let name = u64::from_le_bytes(region.key().to_bytes()[..8].try_into().unwrap()) >> 8;
        for _ in 0..2 {
            (cluster.net()).forge(1, 0, wire::head(wire::ATTACHED, name, 8), &[]);
        }
        cluster.run_for(MOMENT);
        assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Protocol));
        stopped.abort();
    }
}
