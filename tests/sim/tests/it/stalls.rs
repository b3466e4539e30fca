//! Waits that could never end.

use mca_runtime::{Match, Op, TransferError};
use mca_sim::{Cluster, Memory, Plan};

use crate::{MOMENT, SECOND, search};

#[test]
fn every_member_of_a_cycle_of_blocked_sends_is_told() {
    search(24, |seed| {
        let cycle = 2 + seed as usize % 6;
        let cluster = Cluster::new(
            &Plan {
                nodes: cycle + 1,
                ..Plan::random(seed)
            },
            seed,
        );
        cluster.run_all(|node, endpoint| {
            // The last is not in the cycle, and only waits for one that is.
            if node == cycle {
                return endpoint.send(0, 9, &[0; 100_000]).unwrap();
            }
            let (next, before) = ((node + 1) % cycle, (node + cycle - 1) % cycle);
            cluster.run_for(SECOND * node as u32);
            let sent = endpoint.send(next as u32, 0, &[1; 100_000]);
            assert!(
                matches!(sent, Err(TransferError::Deadlock { peer, .. }) if peer == next as u32)
            );
            if node == 0 {
                endpoint
                    .recv(Match::any_source(9), &mut [0; 100_000])
                    .unwrap();
            }
            let mut into = [0u8; 100_000];
            (endpoint.sendrecv(
                next as u32,
                0,
                &[2u8; 100_000],
                Match::new(before as u32, 0),
                &mut into,
            ))
            .unwrap();
            assert_eq!(into, [2; 100_000], "the first message was taken back");
            let _ = endpoint.wait_next(SECOND / 10);
        });
        assert!(cluster.now() < SECOND * (cycle as u32 + 1));
    });
}

#[test]
fn small_sends_past_the_window_and_past_the_count_are_a_cycle_too() {
    for started in [0, 5] {
        let plan = Plan::plain()
            .set("eager_window", 2000)
            .set("max_announced", 5);
        let cluster = Cluster::new(&Plan { nodes: 2, ..plan }, 0);
        let errors = cluster.run_all(|node, endpoint| {
            let other = 1 - node as u32;
            (0..started).for_each(|_| _ = endpoint.isend(other, 0, vec![0; 5000]));
            (0..100).find_map(|_| endpoint.send(other, 0, &[0; 8]).err())
        });
        assert!(
            errors
                .iter()
                .all(|it| matches!(it, Some(TransferError::Deadlock { .. })))
        );
    }
}

#[test]
fn a_chain_behind_a_slow_receiver_is_no_cycle() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    cluster.run_all(|node, endpoint| {
        let before = Match::new((node as u32 + 2) % 3, 0);
        if node == 2 {
            // Its own send waits too, but not in a call.
            let send = endpoint.isend(0, 0, vec![0; 5000]);
            assert!(endpoint.wait_timeout(send, 20 * SECOND).is_none());
            endpoint.recv(before, &mut [0; 5000]).unwrap();
            endpoint.wait(send).result.unwrap();
        } else {
            endpoint.send(node as u32 + 1, 0, &[0; 5000]).unwrap();
            endpoint.recv(before, &mut [0; 5000]).unwrap();
        }
    });
}

#[test]
fn a_send_is_refused_whose_receiver_waits_for_a_later_message() {
    search(12, |seed| {
        let plan = Plan::random(seed);
        let cluster = Cluster::new(&Plan { nodes: 2, ..plan }, seed);
        cluster.run_all(|node, endpoint| {
            if node == 0 {
                let sent = endpoint.send(1, 1, &[1; 100_000]);
                assert!(matches!(sent, Err(TransferError::Deadlock { peer: 1, .. })));
                return endpoint.send(1, 2, &[2; 100_000]).unwrap();
            }
            endpoint.recv(Match::new(0, 2), &mut [0; 100_000]).unwrap();
            let left = endpoint.probe(Match::any());
            assert!(!matches!(left, Ok(Some(_))), "{left:?}");
        });
    });
}

#[test]
fn a_send_is_kept_whose_receiver_waits_for_another_peer() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    cluster.run_all(|node, endpoint| match node {
        0 => endpoint.send(1, 1, &[1; 100_000]).unwrap(),
        1 => {
            endpoint.recv(Match::any_source(2), &mut []).unwrap();
            endpoint.recv(Match::new(0, 1), &mut [0; 100_000]).unwrap();
        }
        _ => {
            let idle = endpoint.irecv(Match::new(1, 0), Vec::new());
            assert!(endpoint.wait_timeout(idle, 10 * SECOND).is_none());
            endpoint.send(1, 2, &[]).unwrap();
        }
    });
}

#[test]
fn a_receive_behind_the_bound_names_it() {
    let plan = Plan::plain()
        .set("eager_window", 2000)
        .set("max_announced", 50);
    let cluster = Cluster::new(&plan.set("base_verbose", -1), 0);
    for tag in [0; 100].into_iter().chain([1]) {
        let _ = cluster.on(1, |it| it.isend(0, tag, vec![0; 8]));
    }
    cluster.on(0, |endpoint| {
        let error = endpoint.recv(Match::new(1, 1), &mut [0; 8]).unwrap_err();
        assert!(
            error.to_string().contains("transport_max_announced"),
            "{error}"
        );
        for tag in [0; 100].into_iter().chain([1]) {
            assert_eq!(endpoint.recv(Match::any(), &mut [0; 8]).unwrap().tag, tag);
        }
    });
    assert!(cluster.now() < 3 * SECOND);
}

#[test]
fn sends_to_oneself_are_bounded_and_never_hang() {
    let cluster = Cluster::new(&Plan::plain().set("eager_window", 2000), 0);
    cluster.on(0, |endpoint| {
        assert_eq!(
            endpoint.recv(Match::new(0, 0), &mut []),
            Err(TransferError::NoPeers)
        );
        assert_eq!(endpoint.send(0, 0, &[0; 5000]), Ok(()));
        assert_eq!(endpoint.send(0, 0, &[1; 100_000]), Ok(()));
        assert!(matches!(
            endpoint.send(0, 0, &[2]),
            Err(TransferError::Deadlock { .. })
        ));
        let (cancelled, later) = (endpoint.isend(0, 0, vec![3]), endpoint.isend(0, 0, vec![4]));
        assert!(endpoint.test(later).is_none() && endpoint.cancel(cancelled));
        for expected in [vec![0; 5000], vec![1; 100_000], vec![4]] {
            assert_eq!(
                endpoint.recv_vec(Match::any(), 1 << 20).unwrap().1,
                expected
            );
        }
        assert!(endpoint.wait(later).result.is_ok());
    });
}

#[test]
fn a_cycle_is_found_though_a_claim_was_dropped() {
    let plan = Plan::plain();
    let cluster = Cluster::new(&Plan { nodes: 2, ..plan }, 0);
    cluster.run_all(|node, endpoint| {
        if node == 1 {
            drop(endpoint.run(Op::claim(Match::any())));
        }
        let sent = endpoint.send(1 - node as u32, 0, &[0; 5000]);
        assert!(matches!(sent, Err(TransferError::Deadlock { .. })));
    });
}

/// Node 1 is starved when the search passes, and has credit again when the refusal comes.
#[test]
fn a_send_that_ended_in_deadlock_is_never_seen() {
    credit_overtakes_the_refusal(Memory::Absent);
}

#[test]
fn a_send_that_ended_in_deadlock_is_never_read() {
    credit_overtakes_the_refusal(Memory::Immediate);
}

fn credit_overtakes_the_refusal(memory: Memory) {
    for seed in crate::seeds(120) {
        let mut plan = Plan::plain()
            .set("max_announced", 1)
            .set("base_verbose", -1);
        (plan.lanes[0].delay, plan.lanes[0].memory) = (50_000, memory);
        let plan = plan.set("remote_memory", true).set("rndv_mode", "get");
        let cluster = Cluster::new(&plan, seed);
        let sent = cluster.run_all(|node, endpoint| {
            if node == 1 {
                let timeout = MOMENT * (200 + 10 * (seed as u32 % 30));
                let _ = endpoint.submit(Op::send(2, 9, vec![0; 5000]).timeout(timeout));
            }
            let sent = endpoint.send((node as u32 + 1) % 3, 0, &[0; 5000]);
            let idle = endpoint.irecv(Match::new((node as u32 + 1) % 3, 77), Vec::new());
            let _ = endpoint.wait_timeout(idle, SECOND);
            let seen = endpoint.probe(Match::any_source(0)).unwrap().is_some();
            let received = seen.then(|| endpoint.recv(Match::any_source(0), &mut [0; 5000]));
            let _ = endpoint.wait_timeout(idle, SECOND);
            (sent, received)
        });
        assert!(
            sent[1].0.is_ok() || sent[2].1.is_none(),
            "seed {seed}: {sent:?}"
        );
    }
}
