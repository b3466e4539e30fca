//! What closing, dropping and aborting deliver, and for how long they wait.

use mca_runtime::{Cause, Endpoint, Match, Op, TransferError};
use mca_sim::{Cluster, Plan};

use crate::{MOMENT, SCAN, SECOND, cause, on_any_network, pattern};

#[test]
fn closing_and_dropping_deliver_what_was_started() {
    let ends: [fn(Endpoint); 2] = [|it| it.close().unwrap(), drop];
    for end in ends {
        on_any_network(20, |cluster| {
            let receives = [100_000, 5, 3000, 0].map(|len| {
                let _ = cluster.on(0, |it| it.isend(1, 0, pattern(len, len).to_vec()));
                cluster.on(1, |it| it.irecv(Match::new(0, 0), vec![0; len]))
            });
            end(cluster.take(0));
            for receive in receives {
                let (status, buffer) = cluster.on(1, |it| it.wait(receive)).into_result().unwrap();
                assert!(buffer.bytes() == pattern(status.len, status.len));
            }
            assert!(cause(cluster.on(1, |it| it.recv(Match::new(0, 0), &mut []))).is_some());
        });
    }
}

#[test]
fn dropping_waits_for_no_reply_and_aborting_for_nothing() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let region = cluster.on(2, |it| it.expose(8)).unwrap();
    let remote = cluster.on(0, |it| it.attach(region.key())).unwrap();
    let _ = cluster.on(2, |it| it.isend(0, 0, vec![0; 5000]));
    let _stopped = cluster.take(2);
    let (mut dropped, mut aborted) = (cluster.take(0), cluster.take(1));
    let _ = (
        dropped.iget(remote, 0, vec![0; 8]),
        dropped.irecv(Match::any(), vec![0; 5000]),
    );
    dropped.send(2, 0, b"small").unwrap();
    drop(dropped);
    let _ = aborted.isend(2, 0, vec![0; 5000]);
    aborted.abort();
    assert!(cluster.now() < MOMENT);
}

#[test]
fn a_send_that_is_never_received_holds_a_close_until_its_deadline() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let _ = cluster.on(0, |it| it.isend(1, 0, vec![0; 5000]));
    let closed = cluster.take(0).close();
    assert!(matches!(
        closed,
        Err(TransferError::CloseTimeout { peer: 1, .. })
    ));
    assert!((30 * SECOND..31 * SECOND).contains(&cluster.now()));
}

#[test]
fn two_that_close_do_not_wait_for_each_other_to_receive() {
    on_any_network(10, |cluster| {
        let results = cluster.run_all(|node, endpoint| {
            let send = endpoint.isend((node as u32 + 1) % 3, 0, vec![0; 100_000]);
            let close = endpoint.iclose();
            (
                endpoint.wait(close).result.map(drop),
                cause(endpoint.wait(send).result),
            )
        });
        assert!(
            results.iter().all(|it| it.0.is_ok() && it.1.is_some()),
            "{results:?}"
        );
        assert!(cluster.now() < 4 * SCAN);
    });
}

#[test]
fn the_close_deadline_outlasts_a_suspension_and_a_slow_transfer() {
    let mut plan = Plan::plain().set("close_timeout", "1s");
    (plan.lanes[0].room, plan.lanes[0].delay) = (1, 100_000);
    let cluster = Cluster::new(&plan, 0);
    cluster.run_all(|node, endpoint| match node {
        0 => {
            let _ = endpoint.isend(1, 0, vec![7; 100_000]);
            let close = endpoint.iclose();
            assert!(endpoint.wait(close).result.is_ok());
        }
        1 => {
            cluster.run_for(SECOND / 2);
            cluster.net().now += 8 * SECOND;
            cluster.run_for(MOMENT);
            assert_eq!(
                endpoint.recv_vec(Match::any(), 1 << 20).unwrap().1,
                [7; 100_000]
            );
            let _ = endpoint.wait_next(SECOND);
        }
        _ => {}
    });
    assert!(cluster.now() > 11 * SECOND);
}

#[test]
fn a_closing_endpoint_starts_nothing() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    cluster.on(0, |endpoint| {
        endpoint.send(1, 0, b"first").unwrap();
        let (posted, close) = (endpoint.irecv(Match::any(), vec![0; 3]), endpoint.iclose());
        let errors = [
            endpoint.wait(posted).result.err(),
            endpoint.send(1, 0, b"late").err(),
            endpoint.recv(Match::any(), &mut []).err(),
            endpoint.expose(8).err(),
        ];
        assert!(
            errors
                .iter()
                .all(|it| matches!(it, Some(TransferError::Ended { .. })))
        );
        assert!(endpoint.wait(close).result.is_ok());
    });
}

#[test]
fn a_send_that_was_given_up_does_not_hold_a_drop() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let frozen = cluster.take(1);
    let sent = cluster.on(0, |it| {
        it.run(Op::send(1, 0, vec![1; 5000]).timeout(SECOND))
    });
    assert_eq!(sent.result, Err(TransferError::TimedOut));
    drop(cluster.take(0));
    frozen.abort();
    assert!(cluster.now() < 3 * SECOND, "{:?}", cluster.now());
}

#[test]
fn beside_a_watch_a_drop_gives_its_peer_a_moment_to_read() {
    let mut plan = Plan::plain();
    (plan.lanes[0].abilities.reports_death, plan.lanes[0].delay) = (false, 20_000);
    for is_away in [false, true] {
        let cluster = Cluster::new(&plan, 0);
        let _away = is_away.then(|| cluster.take(1));
        cluster.on(0, |it| it.send(1, 0, b"last")).unwrap();
        drop(cluster.take(0));
        assert!(is_away || crate::cause_of(&cluster, 1, 0) == Some(Cause::Closed));
        assert!(cluster.now() < if is_away { SECOND } else { SCAN });
    }
}
