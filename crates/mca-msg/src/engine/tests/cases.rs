//! Particular races and frames.

use std::time::Duration;

use fastrand::Rng;

use super::cluster::{Cluster, PEER_TIMEOUT, Plan};
use super::schedule::pattern;
use crate::engine::Engine;
use crate::engine::liveness::cause;
use crate::wire::{self, LaneKey, Stripe};
use crate::{Cause, Match, Region, TransferError};

const MOMENT: Duration = Duration::from_millis(1);

fn cause_of(cluster: &Cluster, node: usize, peer: u32) -> Option<Cause> {
    cluster.on(node, |e| e.failure(peer)).as_ref().map(cause)
}

#[test]
fn blocking_calls_give_slices_back_and_never_oversleep() {
    for seed in 0..30 {
        let cluster = Cluster::new(&Plan::random(&mut Rng::with_seed(seed)), seed);
        for len in [0, 9, 2000, 100_000] {
            let sent = pattern(len, len).to_vec();
            let receive = cluster.on(1, |e| e.irecv(Match::any(), vec![0; len].into()));
            assert_eq!(cluster.on(0, |e| e.send(1, 7, &sent)), Ok(()));
            assert!(!cluster.net.lock().uses(&sent));
            let buffer = cluster.on(1, |e| e.wait(receive)).buffer;
            cluster.on(1, |e| e.isend(0, 8, buffer));
            let mut echo = vec![0; len];
            let status = cluster.on(0, |e| e.recv(Match::new(1, 8), &mut echo));
            assert!(status.unwrap().len == len && echo == sent);
            assert!(!cluster.net.lock().uses(&echo));
        }
        assert!(cluster.now() < PEER_TIMEOUT / 16, "seed {seed}");
    }
}

#[test]
fn closing_delivers_what_was_started() {
    for seed in 0..30 {
        let cluster = Cluster::new(&Plan::random(&mut Rng::with_seed(seed)), seed);
        let receives = [100_000, 5, 3000, 0].map(|len| {
            cluster.on(0, |e| e.isend(1, 0, pattern(len, len).to_vec().into()));
            cluster.on(1, |e| e.irecv(Match::new(0, 0), vec![0; len].into()))
        });
        assert_eq!(cluster.take(0).close(), Ok(()));
        for receive in receives {
            let done = cluster.on(1, |e| e.wait(receive));
            let len = done.result.unwrap().len;
            assert!(done.buffer.bytes() == pattern(len, len), "seed {seed}");
        }
        let late = cluster.on(1, |e| e.recv(Match::new(0, 0), &mut []));
        assert_eq!(cause(&late.unwrap_err()), Cause::Closed, "seed {seed}");
    }
}

#[test]
fn a_sender_that_never_polls_still_gets_its_credit_back() {
    let mut plan = Plan::plain();
    plan.settings.eager_window = 2000;
    let cluster = Cluster::new(&plan, 0);
    let mut sender = cluster.take(0);
    for tag in 0..100 {
        // The receiver is up to date, so this must not wait for its receive.
        assert_eq!(sender.send(1, tag, &[1; 8]), Ok(()));
        assert!(
            cluster
                .on(1, |e| e.recv(Match::new(0, tag), &mut [0; 8]))
                .is_ok()
        );
    }
}

#[test]
fn a_goodbye_does_not_fail_a_small_send_that_the_link_still_holds() {
    let mut plan = Plan::plain();
    (plan.lanes[0].holds, plan.lanes[0].delay) = (true, 10_000);
    let cluster = Cluster::new(&plan, 0);
    cluster
        .net
        .lock()
        .forge(1, 0, wire::head(wire::BYE, 0, 0), &[]);
    assert_eq!(cluster.on(0, |e| e.send(1, 0, b"last")), Ok(()));
    assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Closed));
}

#[test]
fn a_send_returns_as_soon_as_the_link_has_let_it_go() {
    let mut plan = Plan::plain();
    (plan.lanes[0].holds, plan.lanes[0].delay) = (true, 10_000);
    let cluster = Cluster::new(&plan, 0);
    assert_eq!(cluster.on(0, |e| e.send(1, 0, b"slow")), Ok(()));
    assert!((MOMENT..50 * MOMENT).contains(&cluster.now()));
}

#[test]
fn waiting_for_oneself_is_an_error() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let result = cluster.on(0, |e| e.recv(Match::new(0, 0), &mut []));
    assert_eq!(result, Err(TransferError::NoPeers));
}

#[test]
fn a_frozen_peer_fails_by_the_deadline_and_an_idle_one_does_not() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let _frozen = cluster.take(2);
    cluster.on(0, |e| e.irecv(Match::new(1, 0), Vec::new().into()));
    let error = cluster
        .on(0, |e| e.recv(Match::any_source(1), &mut []))
        .unwrap_err();
    assert!(matches!(
        error,
        TransferError::PeerFailed {
            peer: 2,
            cause: Cause::Silent,
            ..
        }
    ));
    assert!((PEER_TIMEOUT / 2..=PEER_TIMEOUT).contains(&cluster.now()));
    cluster.run_for(3 * PEER_TIMEOUT);
    assert_eq!(cause_of(&cluster, 0, 1), None);
}

#[test]
fn a_caller_that_probes_and_sleeps_learns_of_a_frozen_peer() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (mut engine, _frozen) = (cluster.take(0), cluster.take(1));
    while engine.probe(Match::new(1, 0)).is_ok() {
        cluster.net.lock().now += PEER_TIMEOUT / 16;
        let nap = engine.arm().unwrap_or_default();
        assert!(nap < PEER_TIMEOUT && cluster.now() < 3 * PEER_TIMEOUT);
    }
}

#[test]
fn a_put_to_all_serves_the_living_and_a_bad_one_touches_nothing() {
    for seed in 0..20 {
        let cluster = Cluster::new(&Plan::random(&mut Rng::with_seed(seed)), seed);
        let regions = [0, 1, 2].map(|node| cluster.on(node, |e| e.expose(100_008)).unwrap());
        let attach = |region: &Region| cluster.on(0, |e| e.attach(region.key())).unwrap();
        let remotes = regions.each_ref().map(attach);
        let put_all = |counter| {
            let buffer = pattern(1, 100_000).to_vec().into();
            cluster.on(0, |engine| {
                let request = engine.iput(&remotes, 8, buffer, Some(counter));
                engine.wait(request).result
            })
        };
        assert_eq!(put_all(4), Err(TransferError::Misaligned { offset: 4 }));
        cluster.run_for(MOMENT);
        assert!(regions.iter().all(|region| region.load(8) == Ok(0)));

        cluster.net.lock().cut_off(1);
        let error = put_all(0).unwrap_err();
        assert!(matches!(error, TransferError::PeerFailed { peer: 1, .. }));
        for region in [&regions[0], &regions[2]] {
            let mut bytes = vec![0; 100_000];
            region.read(8, &mut bytes).unwrap();
            assert!(region.load(0) == Ok(1) && bytes == pattern(1, 100_000));
        }
    }
}

/// Has node 0 announce 5000 bytes to a stopped node 1, and returns the name of the send.
fn announce(cluster: &Cluster) -> (Engine, u64) {
    cluster.on(0, |e| e.isend(1, 0, vec![0; 5000].into()));
    let head = cluster.net.lock().last_head(0, 1).unwrap();
    (cluster.take(1), wire::split(head).1)
}

#[test]
fn a_receipt_cannot_overflow_the_counters() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (_stopped, name) = announce(&cluster);
    (cluster.net.lock()).forge(1, 0, wire::head(wire::FIN, name, 0), &[0xff; 8]);
    cluster.run_for(MOMENT);
    assert_eq!(cluster.on(0, |e| e.send(1, 0, b"x")), Ok(()));
    assert_eq!(cluster.on(0, |e| e.lanes(1)), [(0, 5001, 0)]);
}

#[test]
fn a_message_cannot_be_asked_for_byte_by_byte() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (_stopped, name) = announce(&cluster);
    for offset in 0..2 {
        let by = LaneKey { lane: 0, key: &[] };
        let share = Stripe { offset, len: 1, by }.write();
        (cluster.net.lock()).forge(1, 0, wire::head(wire::CTS, name, 0), &share);
    }
    cluster.run_for(MOMENT);
    assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Protocol));
}

#[test]
fn floods_from_a_peer_that_does_not_read_are_refused() {
    let mut plan = Plan::plain();
    (plan.lanes[0].room, plan.settings.eager_window) = (1, 5000);
    for kind in [wire::EAGER, wire::RTS, wire::ATTACH, wire::GET] {
        let cluster = Cluster::new(&plan, 0);
        let _stopped = cluster.take(1);
        let region = cluster.on(0, |e| e.expose(8)).unwrap().key().region;
        let head = wire::head(kind, if kind == wire::EAGER { 0 } else { region }, 0);
        (0..2000).for_each(|_| cluster.net.lock().forge(1, 0, head, &8u64.to_le_bytes()));
        cluster.run_for(20 * MOMENT);
        assert_eq!(
            cause_of(&cluster, 0, 1),
            Some(Cause::Protocol),
            "kind {kind}"
        );
    }
}
