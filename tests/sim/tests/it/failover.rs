//! Pairs with several lanes: which is used, and what becomes of one that fails.

use std::sync::Arc;
use std::time::Duration;

use mca_runtime::{Atomic, Cause, Endpoint, LaneState, LaneUse, Match, Op, TransferError};
use mca_sim::{Cluster, Kind, Memory, Plan};

use crate::{MOMENT, SECOND, cause_of, pattern};

const PAIR: [usize; 2] = [0, 1];

fn plan(lanes: usize) -> Plan {
    let plan = Plan {
        nodes: 2,
        lanes: vec![Kind::plain(); lanes],
        patience: 4000 * SECOND,
        ..Plan::plain()
    };
    plan.set("base_verbose", -1)
}

fn with_standbys(lanes: usize) -> Plan {
    plan(lanes).set("max_rndv_lanes", 1)
}

/// Sends a message from node 0 to node 1, and says how long it took.
fn carry(cluster: &Cluster, len: usize) -> Duration {
    let (start, bytes) = (cluster.now(), pattern(len, len));
    let send = cluster.on(0, |it| it.isend(1, 0, bytes.to_vec()));
    let (_, got) = cluster
        .on(1, |it| it.recv_vec(Match::new(0, 0), len))
        .unwrap();
    assert!(got == bytes);
    cluster.on(0, |it| it.wait(send)).result.unwrap();
    cluster.now() - start
}

fn chat(cluster: &Cluster, time: Duration) {
    let end = cluster.now() + time;
    while cluster.now() < end {
        carry(cluster, 8);
        cluster.run_for(100 * MOMENT);
    }
}

fn lanes(cluster: &Cluster, node: usize) -> Vec<LaneUse> {
    cluster.on(node, |it| it.lanes(1 - node as u32))
}

fn states(cluster: &Cluster, node: usize) -> Vec<(String, LaneState)> {
    let lanes = lanes(cluster, node).into_iter();
    lanes.map(|lane| (lane.nic, lane.state)).collect()
}

fn lead(cluster: &Cluster, node: usize) -> String {
    lanes(cluster, node).swap_remove(0).nic
}

#[test]
fn a_pair_starts_on_the_best_path_that_answers_and_names_both() {
    let cluster = Cluster::new(&with_standbys(3), 0);
    (0..2).for_each(|lane| cluster.net().set_cable(lane, PAIR, false));
    assert!(carry(&cluster, 8) < 3 * SECOND);
    for node in PAIR {
        assert_eq!(lead(&cluster, node), "sim2");
        let warning = cluster.on(node, |it| it.degraded().unwrap().to_owned());
        assert!(warning.contains("and sim on sim2 is used"), "{warning}");
    }
}

#[test]
fn a_healthy_pair_never_touches_its_standby_and_goes_quiet() {
    let cluster = Cluster::new(&with_standbys(2), 0);
    assert!(carry(&cluster, 8) < MOMENT && carry(&cluster, 100_000) < MOMENT);
    chat(&cluster, 3 * SECOND);
    cluster.run_for(SECOND);
    let sent = cluster.net().frames_sent.clone();
    cluster.run_for(100 * SECOND);
    assert_eq!((sent[1], &cluster.net().frames_sent), (0, &sent));
    assert_eq!(states(&cluster, 0), [("sim0".into(), LaneState::Active)]);
}

#[test]
fn a_peer_that_only_computes_has_no_dead_lane() {
    for reports_death in [true, false] {
        let mut plan = plan(3);
        (plan.lanes.iter_mut()).for_each(|it| it.abilities.reports_death = reports_death);
        let cluster = Cluster::new(&plan, 0);
        let receive = cluster.on(1, |it| it.irecv(Match::any(), vec![0; 100_000]));
        let send = cluster.on(0, |it| it.isend(1, 0, vec![1; 100_000]));
        for node in [1, 0, 1] {
            cluster.on(node, |it| {
                it.progress();
                cluster.run_for(300 * SECOND);
            });
        }
        cluster.on(1, |it| it.wait(receive)).result.unwrap();
        cluster.on(0, |it| it.wait(send)).result.unwrap();
        for node in PAIR {
            assert!(lanes(&cluster, node).iter().all(|it| it.failovers == 0));
        }
    }
}

#[test]
fn either_lane_can_die_under_a_message_and_is_used_again_when_it_is_back() {
    for (lane, len) in [(0, 8), (0, 140_000), (1, 140_000)] {
        let cluster = Cluster::new(&plan(2), 0);
        carry(&cluster, len);
        cluster.net().set_cable(lane, PAIR, false);
        assert!(carry(&cluster, len) < 4 * SECOND);
        assert!(carry(&cluster, len) < MOMENT);
        chat(&cluster, 10 * SECOND);
        for node in PAIR {
            let failed = &lanes(&cluster, node)[1];
            assert_eq!(failed.nic, format!("sim{lane}"));
            assert_eq!((failed.state, failed.failovers), (LaneState::Failed, 1));
        }
        cluster.net().set_cable(lane, PAIR, true);
        chat(&cluster, 7 * SECOND);
        let all = ["sim0", "sim1"].map(|nic| (nic.to_owned(), LaneState::Active));
        for node in PAIR {
            assert_eq!(states(&cluster, node), all);
            assert!(cluster.on(node, |it| it.degraded().is_none()));
        }
    }
}

#[test]
fn a_lane_that_keeps_failing_is_left_alone_for_ever_longer() {
    let cluster = Cluster::new(&plan(2), 0);
    for _ in 0..40 {
        for works in [false, true] {
            cluster.net().set_cable(0, PAIR, works);
            chat(&cluster, 3 * SECOND);
        }
    }
    let failovers: u64 = lanes(&cluster, 0).iter().map(|it| it.failovers).sum();
    assert!((1..=3).contains(&failovers), "{failovers}");
}

#[test]
fn when_no_path_works_one_error_lists_them() {
    let cluster = Cluster::new(&with_standbys(2), 0);
    carry(&cluster, 8);
    (0..2).for_each(|lane| cluster.net().break_connection(lane, 0, 1, false));
    cluster.run_for(MOMENT);
    let error = cluster.on(0, |it| it.failure(1)).unwrap().to_string();
    for nic in ["sim0", "sim1"] {
        let line = format!("\n  sim on {nic}: between {nic} of host node0 and {nic} of host node1");
        assert!(error.contains(&line), "{error}");
    }
}

#[test]
fn a_death_is_heard_though_the_standby_is_dead_too_and_is_no_failover() {
    for (standby_works, within) in [(true, MOMENT), (false, 3 * SECOND)] {
        let cluster = Cluster::new(&with_standbys(2), 0);
        carry(&cluster, 8);
        cluster.net().set_cable(1, PAIR, standby_works);
        cluster.take(1).abort();
        cluster.run_for(within);
        assert_eq!(cause_of(&cluster, 0, 1), Some(Cause::Lost));
        assert!(cluster.on(0, |it| it.degraded().is_none()));
    }
}

#[test]
fn a_reset_does_not_fail_a_peer_that_computes() {
    let cluster = Cluster::new(&with_standbys(2), 0);
    carry(&cluster, 8);
    cluster.net().break_connection(0, 0, 1, true);
    cluster.on(1, |_| cluster.run_for(100 * SECOND));
    assert!(carry(&cluster, 8) < SECOND);
}

#[test]
fn a_reset_does_not_fail_the_peer_of_a_caller_that_computes() {
    // A blocking call polls before it reads the clock, and a caller may look only now and then.
    for (reports_death, blocks) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut plan = with_standbys(2);
        for kind in &mut plan.lanes {
            (kind.abilities.reports_death, kind.abilities.holds_frames) = (reports_death, true);
        }
        let cluster = Cluster::new(&plan, 0);
        carry(&cluster, 8);
        cluster.on(0, |it| {
            let compute = |it: &mut Endpoint| {
                cluster.run_for(3 * SECOND);
                it.progress();
            };
            compute(it);
            // The watch comes after the lanes.
            let lane = if reports_death { 0 } else { plan.lanes.len() };
            cluster.net().break_connection(lane, 0, 1, true);
            if blocks {
                cluster.run_for(3 * SECOND);
                let op = Op::recv(Match::new(1, 7), vec![0]).timeout(SECOND);
                let receive = it.submit(op);
                assert_eq!(it.wait(receive).result, Err(TransferError::TimedOut));
            }
            (0..5).for_each(|_| compute(it));
            assert_eq!(it.failure(1), None, "{reports_death}, {blocks}");
        });
        carry(&cluster, 8);
    }
}

#[test]
fn a_drop_waits_until_its_last_message_has_found_a_way() {
    for reports_death in [true, false] {
        let mut plan = with_standbys(2);
        (plan.lanes.iter_mut()).for_each(|it| it.abilities.reports_death = reports_death);
        let cluster = Cluster::new(&plan, 0);
        cluster.net().set_cable(0, PAIR, false);
        cluster.on(0, |it| it.send(1, 0, b"last")).unwrap();
        drop(cluster.take(0));
        let got = cluster.on(1, |it| it.recv_vec(Match::any(), 4)).unwrap();
        assert_eq!(got.1, b"last");
    }
}

#[test]
fn a_goodbye_finds_its_way_round_a_lane_that_died_unseen() {
    let cluster = like_tcp(with_standbys(2));
    carry(&cluster, 8);
    cluster.run_for(SECOND);
    cluster.net().set_cable(0, PAIR, false);
    assert_eq!(cluster.take(0).close(), Ok(()));
    let ended = cluster.on(1, |it| it.recv_vec(Match::new(0, 0), 8));
    assert_eq!(ended.unwrap_err().cause(), Some(Cause::Closed));
}

fn like_tcp(mut plan: Plan) -> Arc<Cluster> {
    (plan.lanes.iter_mut()).for_each(|it| it.abilities.reports_death = true);
    Cluster::new(&plan, 0)
}

#[test]
fn a_lane_that_was_cut_unheard_takes_over_from_a_lead_that_stays_dead() {
    for attempts in 1..6 {
        let cluster = like_tcp(with_standbys(2));
        carry(&cluster, 8);
        (0..2).for_each(|lane| cluster.net().set_cable(lane, PAIR, false));
        cluster.on(0, |it| it.send(1, 1, b"held")).unwrap();
        for _ in 0..attempts {
            cluster.run_for(3 * SECOND);
            cluster.net().break_connection(1, 0, 1, false);
        }
        cluster.net().set_cable(1, PAIR, true);
        let start = cluster.now();
        let got = cluster.on(1, |it| it.recv_vec(Match::new(0, 1), 4));
        assert_eq!(got.unwrap().1, b"held");
        carry(&cluster, 100_000);
        assert!(cluster.now() - start < 15 * SECOND, "{attempts}");
    }
}

#[test]
fn a_link_that_cannot_refuse_is_not_used_before_the_peer_has_renewed_it() {
    let mut plan = plan(2);
    (plan.lanes.iter_mut()).for_each(|it| it.abilities.reports_death = false);
    let cluster = Cluster::new(&plan, 0);
    carry(&cluster, 8);
    cluster.net().set_cable(0, PAIR, false);
    cluster.net().break_connection(1, 0, 1, false);
    cluster.run_for(3 * SECOND);
    cluster.net().set_cable(0, PAIR, true);
    chat(&cluster, 7 * SECOND);
    let states = states(&cluster, 0);
    assert!(
        states.iter().all(|it| it.1 == LaneState::Active),
        "{states:?}"
    );
}

#[test]
fn a_close_delivers_round_a_dead_lane_to_a_peer_that_computes() {
    let cluster = like_tcp(with_standbys(2));
    carry(&cluster, 8);
    cluster.net().set_cable(0, PAIR, false);
    let mut receiver = cluster.take(1);
    cluster.on(0, |it| it.send(1, 0, b"last")).unwrap();
    assert_eq!(cluster.take(0).close(), Ok(()));
    assert_eq!(receiver.recv_vec(Match::any(), 4).unwrap().1, b"last");
}

#[test]
fn a_peer_that_dies_gets_no_lane_blamed() {
    let cluster = like_tcp(plan(2));
    carry(&cluster, 100_000);
    cluster.net().cut_off(1);
    cluster.take(1).abort();
    cluster.run_for(3 * SECOND);
    assert!(cluster.on(0, |it| it.failure(1).is_some()));
    assert!(
        lanes(&cluster, 0)
            .iter()
            .all(|it| it.state == LaneState::Active)
    );
}

fn with_a_card() -> Arc<Cluster> {
    let mut plan = with_standbys(2).set("max_rma_lanes", 1);
    (plan.lanes[0].memory, plan.lanes[0].abilities.atomics) = (Memory::Delayed, true);
    Cluster::new(&plan, 0)
}

#[test]
fn a_put_that_was_done_again_does_not_land_late() {
    let cluster = with_a_card();
    let region = cluster.on(1, |it| it.expose(8)).unwrap();
    let remote = cluster.on(0, |it| it.attach(region.key())).unwrap();
    cluster.net().set_cable(0, PAIR, false);
    for word in [1u64, 2] {
        cluster
            .on(0, |it| it.put(remote, 0, &word.to_ne_bytes()))
            .unwrap();
    }
    cluster.net().set_cable(0, PAIR, true);
    chat(&cluster, 4 * SECOND);
    assert_eq!(region.load(0), Ok(2));
    // The card has the region again, so its owner need not poll.
    cluster.on(1, |_| {
        cluster.on(0, |it| it.put(remote, 0, &[0; 8])).unwrap()
    });
}

#[test]
fn an_atomic_whose_answer_is_lost_fails_and_is_not_repeated() {
    let cluster = with_a_card();
    let region = cluster.on(1, |it| it.expose(8)).unwrap();
    let remote = cluster.on(0, |it| it.attach(region.key())).unwrap();
    cluster.net().block(0, 1, 0);
    let add = cluster.on(0, |it| it.submit(Op::atomic(remote, 0, Atomic::Add(1))));
    let result = cluster.on(0, |it| it.wait(add)).result;
    assert!(matches!(result, Err(TransferError::InDoubt { .. })));
    assert_eq!(cluster.on(0, |it| it.fetch_add(remote, 0, 1)), Ok(1));
}

#[test]
fn a_throttled_lane_adds_what_it_can_whichever_it_is() {
    const LEN: usize = 8 << 20;
    for rates in [[87_500_000, 6_250_000], [6_250_000, 87_500_000]] {
        let mut plan = plan(2);
        for (kind, rate) in plan.lanes.iter_mut().zip(rates) {
            (kind.rate, kind.abilities.bulk) = (Some(rate), true);
            kind.abilities.max_bulk = 512 << 10;
        }
        let cluster = Cluster::new(&plan, 0);
        let carry = |_| {
            let start = cluster.now();
            let send = cluster.on(0, |it| it.isend(1, 0, vec![0; LEN]));
            let receive = cluster.on(1, |it| it.irecv(Match::any(), vec![0; LEN]));
            while cluster.on(1, |it| it.test(receive)).is_none() {
                cluster.step(MOMENT / 2);
            }
            cluster.on(0, |it| it.release(send));
            LEN as f64 / (cluster.now() - start).as_secs_f64()
        };
        let reached = [0, 1, 2, 3].map(carry)[3] / 93_750_000.0;
        assert!(reached > 0.9, "{reached} of the sum of {rates:?}");
    }
}
