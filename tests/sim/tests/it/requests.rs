//! Sends and receives: when they count as finished, and what becomes of those that are given up.

use std::sync::Arc;
use std::time::Duration;

use mca_runtime::{Buffer, Match, Op, TransferError};
use mca_sim::{Cluster, Plan};

use crate::{MOMENT, SCAN, SECOND, on_any_network, pattern, search};

#[test]
fn blocking_calls_give_slices_back_and_never_oversleep() {
    on_any_network(30, |cluster| {
        for len in [0, 9, 2000, 100_000] {
            let sent = pattern(len, len).to_vec();
            let receive = cluster.on(1, |it| it.irecv(Match::any(), vec![0; len]));
            assert_eq!(cluster.on(0, |it| it.send(1, 7, &sent)), Ok(()));
            assert!(!cluster.net().uses(&sent));
            let buffer = cluster.on(1, |it| it.wait(receive)).buffer;
            let _ = cluster.on(1, |it| it.isend(0, 8, buffer));
            let mut echo = vec![0; len];
            let status = cluster.on(0, |it| it.recv(Match::new(1, 8), &mut echo));
            assert!(status.unwrap().len == len && echo == sent);
            assert!(!cluster.net().uses(&echo));
        }
        assert!(cluster.now() < SCAN);
    });
}

#[test]
fn a_scope_outlasts_the_links_use_of_its_slices_even_when_it_fails() {
    on_any_network(20, |cluster| {
        let (from, mut into) = (vec![1u8; 100_000], vec![0u8; 100_000]);
        let _ = cluster.on(1, |it| it.isend(0, 0, vec![2; 100_000]));
        cluster.run_for(MOMENT);
        let result = cluster.on(0, |endpoint| {
            endpoint.scope(|scope| {
                scope.irecv(Match::any(), &mut into);
                scope.isend(1, 0, &from);
                Err::<(), _>(TransferError::NoPeers)
            })
        });
        assert_eq!(result, Err(TransferError::NoPeers));
        assert!(!cluster.net().uses(&from) && !cluster.net().uses(&into));
        assert_eq!(
            (cluster.on(0, |it| it.requests()), into),
            (0, vec![2; 100_000])
        );
        assert_eq!(cluster.on(1, |it| it.probe(Match::any())), Ok(None));
    });
}

#[test]
fn a_panic_in_a_scope_ends_the_endpoint_before_its_slices_go() {
    on_any_network(5, |cluster| {
        let (mut endpoint, from) = (cluster.take(0), vec![1u8; 100_000]);
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            endpoint.scope(|scope| -> Result<(), TransferError> {
                scope.isend(1, 0, &from);
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(panicked.is_err() && !cluster.net().uses(&from));
        assert!(matches!(
            endpoint.send(1, 0, &[]),
            Err(TransferError::Ended { .. })
        ));
    });
}

#[test]
fn a_sender_that_never_polls_still_gets_its_credit_back() {
    let cluster = Cluster::new(&Plan::plain().set("eager_window", 2000), 0);
    let mut sender = cluster.take(0);
    for tag in 0..100 {
        // The receiver is up to date, so this must not wait for its receive.
        assert_eq!(sender.send(1, tag, &[1; 8]), Ok(()));
        assert!(
            cluster
                .on(1, |it| it.recv(Match::new(0, tag), &mut [0; 8]))
                .is_ok()
        );
    }
}

#[test]
fn a_send_that_has_been_collected_needs_its_sender_no_more() {
    let mut plan = Plan::plain();
    (plan.lanes[0].abilities.holds_frames, plan.lanes[0].delay) = (true, 10_000);
    for way in 0..4 {
        let cluster = Cluster::new(&plan, 0);
        let mut sender = cluster.take(0);
        for tag in 0..3 {
            let send = (way > 0).then(|| sender.isend(1, tag, vec![1]));
            match (way, send) {
                (1, Some(send)) => drop(sender.wait(send)),
                (2, Some(send)) => while sender.test(send).is_none() {},
                (3, Some(_)) => while sender.next_completion().is_none() {},
                _ => sender.send(1, tag, &[1]).unwrap(),
            }
            assert!(
                cluster
                    .on(1, |it| it.recv(Match::new(0, tag), &mut [0]))
                    .is_ok()
            );
        }
        assert!((MOMENT..SCAN).contains(&cluster.now()));
    }
}

#[test]
fn a_node_whose_calls_have_returned_holds_up_no_other() {
    on_any_network(30, |cluster| {
        cluster.run_all(|node, endpoint| match node {
            0 => (1..3).for_each(|peer| endpoint.send(peer, 0, &[0; 100_000]).unwrap()),
            _ => _ = endpoint.recv(Match::any(), &mut [0; 100_000]).unwrap(),
        });
    });
}

#[test]
fn receives_that_keep_running_out_of_time_lose_and_reorder_nothing() {
    search(20, |seed| {
        let (cluster, mut random) = (
            Cluster::new(&Plan::random(seed), seed),
            fastrand::Rng::with_seed(seed),
        );
        let lens = Vec::from_iter((0..20).map(|_| [0, 20, 3000, 100_000][random.usize(..4)]));
        for (serial, &len) in lens.iter().enumerate() {
            let _ = cluster.on(1, |it| {
                it.isend(0, serial as u64, pattern(serial, len).to_vec())
            });
        }
        for (serial, &len) in lens.iter().enumerate() {
            let (status, buffer) = loop {
                let op = match random.u8(..3) {
                    0 => Op::recv_alloc(Match::any(), len),
                    1 => Op::recv(Match::any(), Buffer::typed(vec![0u8; len])),
                    _ => Op::recv(Match::any(), vec![0; len + 5]),
                };
                let op = op.timeout(Duration::from_micros(random.u64(..30)));
                match cluster.on(0, |it| it.run(op)).into_result() {
                    Err(TransferError::TimedOut) => cluster.step(MOMENT),
                    result => break result.unwrap(),
                }
            };
            assert!(status.tag == serial as u64 && buffer.bytes()[..len] == *pattern(serial, len));
        }
        assert_eq!(cluster.on(0, |it| it.requests()), 0);
    });
}

#[test]
fn a_timeout_is_neither_early_nor_late_and_hands_back_an_unused_buffer() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    for timeout in [0, 3, 700, 5000].map(Duration::from_millis) {
        let op = Op::recv(Match::new(1, 0), vec![0; 9])
            .timeout(timeout)
            .cookie(5);
        let (start, done) = (cluster.now(), cluster.on(0, |it| it.run(op)));
        assert_eq!(
            (done.result, done.buffer.len(), done.cookie),
            (Err(TransferError::TimedOut), 9, 5)
        );
        assert!((timeout..timeout + 3 * MOMENT).contains(&(cluster.now() - start)));
    }
}

#[test]
fn a_send_is_taken_back_until_its_receive_has_begun() {
    on_any_network(20, |cluster| {
        for is_posted in [false, true] {
            let receive =
                is_posted.then(|| cluster.on(1, |it| it.irecv(Match::any(), vec![0; 100_000])));
            let send = cluster.on(0, |it| it.isend(1, 0, vec![1; 100_000]));
            cluster.run_for(MOMENT / 4);
            cluster.on(0, |it| it.retract(send));
            let done = cluster.on(0, |it| it.wait(send));
            assert!(done.buffer.len() == 100_000 && !cluster.net().uses(done.buffer.bytes()));
            assert_eq!(
                done.result.err(),
                (!is_posted).then_some(TransferError::Cancelled)
            );
            assert!(
                receive.is_none_or(|receive| cluster.on(1, |it| it.wait(receive)).result.is_ok())
            );
            assert_eq!(cluster.on(1, |it| it.probe(Match::any())), Ok(None));
        }
    });
}

#[test]
fn a_released_request_runs_on_and_lets_go_of_its_owner() {
    on_any_network(10, |cluster| {
        let bytes: Arc<[u8]> = pattern(1, 100_000).into();
        let send = cluster.on(0, |it| it.isend(1, 0, Buffer::shared(Arc::clone(&bytes))));
        cluster.on(0, |it| it.release(send));
        assert_eq!(
            cluster.on(0, |it| it.wait(send)).result,
            Err(TransferError::UnknownRequest)
        );
        assert_eq!(Arc::strong_count(&bytes), 2);
        assert!(
            cluster
                .on(1, |it| it.recv_vec(Match::any(), 1 << 20))
                .unwrap()
                .1
                == *bytes
        );
        cluster.run_for(5 * MOMENT);
        assert_eq!(
            (Arc::strong_count(&bytes), cluster.on(0, |it| it.requests())),
            (1, 0)
        );
    });
}

#[test]
fn arm_refuses_once_anything_has_finished() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    cluster.on(1, |it| it.send(0, 1, b"hello")).unwrap();
    cluster.on(0, |endpoint| {
        for way in 0..3 {
            let posted = endpoint.irecv(Match::new(1, 2), Vec::new());
            while !endpoint.arm() {}
            match way {
                0 => drop(endpoint.irecv(Match::new(1, 1), vec![0; 5])),
                1 => assert!(endpoint.cancel(posted)),
                _ => drop(endpoint.isend(1, 0, vec![0])),
            }
            assert!(!endpoint.arm() && endpoint.next_completion().is_some());
        }
    });
}

#[test]
fn a_wait_for_any_gives_the_one_that_finished() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let receives = [1, 2].map(|peer| cluster.on(0, |it| it.irecv(Match::new(peer, 0), vec![0])));
    assert!(cluster.on(0, |it| it.wait_any(&receives, SECOND)).is_none());
    assert!((SECOND..SECOND + MOMENT).contains(&cluster.now()));
    for node in [2, 1] {
        cluster.on(node, |it| it.send(0, 0, &[1])).unwrap();
        let done = cluster.on(0, |it| it.wait_any(&receives[..node], Duration::MAX));
        assert_eq!(done.unwrap().request, receives[node - 1]);
    }
    assert!(
        cluster
            .on(0, |it| it.wait_any(&[], Duration::MAX))
            .is_none()
    );
}

#[test]
fn requests_outlive_the_shrinking_of_their_table() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let kept = cluster.on(0, |it| it.irecv(Match::new(1, 0), vec![0]));
    let post = |tag| cluster.on(0, |it| it.irecv(Match::new(0, tag), Vec::new()));
    let stale = Vec::from_iter((0..5000).map(post));
    for (tag, &receive) in stale.iter().enumerate().rev() {
        cluster
            .on(0, |it| {
                it.send(0, tag as u64, &[]).and(it.wait(receive).result)
            })
            .unwrap();
    }
    cluster.run_for(3 * SECOND);
    let fresh = Vec::from_iter((0..5000).map(post));
    assert!(stale.iter().all(|&old| !cluster.on(0, |it| it.cancel(old))));
    assert!(fresh.iter().all(|&new| cluster.on(0, |it| it.cancel(new))));
    cluster.on(1, |it| it.send(0, 0, &[9])).unwrap();
    assert_eq!(cluster.on(0, |it| it.wait(kept)).buffer.bytes(), [9]);
}

#[test]
fn a_send_that_timed_out_is_not_given_to_a_later_receive() {
    for has_read_its_rts in [false, true] {
        let cluster = Cluster::new(&Plan::plain(), 1);
        let mut computing = cluster.take(1);
        let send = cluster.on(0, |it| {
            it.submit(Op::send(1, 0, vec![1; 5000]).timeout(SECOND))
        });
        assert!(!has_read_its_rts || computing.probe(Match::any()).unwrap().is_some());
        assert_eq!(
            cluster.on(0, |it| it.wait(send)).result,
            Err(TransferError::TimedOut)
        );
        let _ = cluster.on(0, |it| it.isend(1, 0, vec![2; 5000]));
        assert_eq!(
            computing.recv_vec(Match::new(0, 0), 5000).unwrap().1,
            [2; 5000]
        );
    }
}

#[test]
fn a_peer_that_a_recall_removes_leaves_the_messages_that_had_arrived() {
    let cluster = Cluster::new(&Plan::plain(), 1);
    cluster.on(2, |it| it.send(1, 0, b"whole")).unwrap();
    cluster.run_for(SECOND);
    let computing = cluster.take(2);
    let send = cluster.on(1, |it| it.isend(2, 0, vec![0; 100_000]));
    cluster.on(1, |it| it.recall(send));
    let error = cluster.on(1, |it| it.wait(send)).result.unwrap_err();
    assert!(error.to_string().contains("did not let go"), "{error}");
    let (_, bytes) = cluster
        .on(1, |it| it.recv_vec(Match::new(2, 0), 9))
        .unwrap();
    assert_eq!(bytes, b"whole");
    computing.abort();
}

#[test]
fn recalling_a_receive_that_waits_for_an_abandoned_ones_message_removes_no_peer() {
    let cluster = Cluster::new(&Plan::plain(), 1);
    let (mut computing, wanted) = (cluster.take(2), Match::new(2, 0));
    let send = computing.isend(1, 0, pattern(1, 100_000).to_vec());
    let first = Op::recv(wanted, vec![0; 100_000]).timeout(SECOND);
    let result = cluster.on(1, |it| it.run(first)).result;
    assert_eq!(result, Err(TransferError::TimedOut));

    let heir = cluster.on(1, |it| it.irecv(wanted, vec![0; 100_000]));
    cluster.on(1, |it| it.recall(heir));
    let done = cluster.on(1, |it| it.wait_timeout(heir, 5 * SECOND));
    assert_eq!(cluster.on(1, |it| it.next_failure()), None);
    assert_eq!(done.unwrap().result, Err(TransferError::Cancelled));

    assert!(computing.wait(send).result.is_ok());
    let (_, bytes) = cluster.on(1, |it| it.recv_vec(wanted, 100_000)).unwrap();
    assert!(bytes == pattern(1, 100_000));
}

#[test]
fn a_send_can_be_retracted_though_a_claim_was_dropped() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let send = cluster.on(0, |it| it.isend(1, 0, vec![0; 5000]));
    drop(cluster.on(1, |it| it.run(Op::claim(Match::any()))));
    cluster.run_for(SECOND);
    cluster.on(0, |it| it.retract(send));
    assert!(
        cluster
            .on(0, |it| it.wait_timeout(send, 10 * SECOND))
            .is_some()
    );
}

#[test]
fn a_scope_ends_when_a_later_request_has_failed() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    cluster.take(2).abort();
    cluster.run_for(SECOND);
    let mut halo = [0u8];
    let result = cluster.on(0, |it| {
        it.scope(|scope| {
            scope.irecv(Match::new(1, 0), &mut halo);
            scope.isend(2, 0, &[0u8]);
            Ok::<_, TransferError>(())
        })
    });
    assert!(result.is_err());
}
