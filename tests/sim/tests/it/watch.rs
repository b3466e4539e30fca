//! The connection that reports a death, beside lanes that cannot.

use std::sync::Arc;

use mca_msg::wire;
use mca_runtime::{Cause, Match};
use mca_sim::{Cluster, Kind, Plan};

use crate::liveness::compute_and_look;
use crate::{MOMENT, SECOND, cause, cause_of};

/// Pairs that have talked: with one lane and two, whose watch is a standby lane or no lane.
fn pairs() -> impl Iterator<Item = Arc<Cluster>> {
    let shapes = [(1, false), (2, false), (1, true), (2, true)];
    shapes.into_iter().map(|(lanes, has_tcp_standby)| {
        println!("{lanes} lanes, tcp stands by: {has_tcp_standby}");
        let mut kind = Kind::plain();
        kind.abilities.reports_death = false;
        let plan = Plan {
            nodes: 2,
            lanes: vec![kind; lanes],
            has_tcp_standby,
            patience: 4000 * SECOND,
            ..Plan::plain()
        };
        let cluster = Cluster::new(&plan.set("base_verbose", -1), 0);
        talk(&cluster);
        cluster.run_for(10 * MOMENT);
        cluster
    })
}

fn talk(cluster: &Cluster) {
    assert_eq!(cluster.on(0, |it| it.send(1, 0, b"x")), Ok(()));
    let got = cluster.on(1, |it| it.recv_vec(Match::new(0, 0), 1));
    assert_eq!(got.unwrap().1, b"x");
}

#[track_caller]
fn assert_lost_within(cluster: &Cluster, wanted: Match, seconds: u32) {
    let start = cluster.now();
    let result = cluster.on(0, |it| it.recv(wanted, &mut []));
    assert_eq!(cause(result), Some(Cause::Lost));
    assert!(cluster.now() - start < seconds * SECOND);
}

#[test]
fn a_watch_reports_the_death_that_a_link_cannot() {
    for wanted in [Match::new(1, 0), Match::any()] {
        for cluster in pairs() {
            cluster.on(1, |it| it.send(0, 0, b"last")).unwrap();
            cluster.take(1).abort();
            assert!(cluster.on(0, |it| it.recv(wanted, &mut [0; 4])).is_ok());
            assert_lost_within(&cluster, wanted, 1);
        }
    }
}

#[test]
fn a_death_is_seen_while_the_caller_computes_between_looks() {
    for cluster in pairs() {
        let request = cluster.on(0, |it| it.irecv(Match::new(1, 0), vec![0]));
        cluster.take(1).abort();
        let took = compute_and_look(&cluster, request);
        assert!(took.is_some_and(|took| took < 6 * SECOND), "{took:?}");
    }
}

#[test]
fn resets_fail_no_peer_that_answers_and_its_death_is_still_seen() {
    for cluster in pairs() {
        for _ in 0..10 {
            cluster.net().cut_watch(0, 1);
            cluster.run_for(5 * SECOND);
            talk(&cluster);
        }
        cluster.take(1).abort();
        assert_lost_within(&cluster, Match::new(1, 0), 1);
    }
}

#[test]
fn resets_fail_no_peer_that_computes() {
    for cluster in pairs() {
        for resets in [1, 3, 2] {
            let receive = cluster.on(0, |it| it.irecv(Match::new(1, 1), vec![0]));
            cluster.on(1, |it| {
                for _ in 0..resets {
                    cluster.net().cut_watch(0, 1);
                    // Longer than the peer timeout, which silence alone must not bring into force.
                    cluster.run_for(610 * SECOND);
                }
                assert_eq!(it.send(0, 1, b"y"), Ok(()));
            });
            cluster.on(0, |it| it.wait(receive)).result.unwrap();
            cluster.run_for(5 * SECOND);
            assert_eq!(
                (cause_of(&cluster, 0, 1), cause_of(&cluster, 1, 0)),
                (None, None)
            );
        }
    }
}

#[test]
fn a_peer_that_dies_in_the_computation_after_a_reset_is_lost() {
    for cluster in pairs() {
        let busy = cluster.take(1);
        cluster.net().cut_watch(0, 1);
        cluster.run_for(10 * SECOND);
        assert_eq!(cause_of(&cluster, 0, 1), None);
        busy.abort();
        assert_lost_within(&cluster, Match::new(1, 0), 1);
    }
}

#[test]
fn a_peer_whose_host_does_not_take_the_new_call_is_lost() {
    for cluster in pairs() {
        let busy = cluster.take(1);
        let watch = cluster.net().watch_lane();
        cluster.net().set_cable(watch, [0, 1], false);
        cluster.net().cut_watch(0, 1);
        assert_lost_within(&cluster, Match::new(1, 0), 3);
        busy.abort();
    }
}

#[test]
fn a_close_that_meets_a_reset_still_delivers() {
    for cluster in pairs() {
        let mut closing = cluster.take(0);
        let receive = cluster.on(1, |it| it.irecv(Match::new(0, 1), vec![0; 100_000]));
        let close = cluster.on(1, |_| {
            cluster.net().cut_watch(0, 1);
            let _ = closing.isend(1, 1, vec![7; 100_000]);
            let close = closing.iclose();
            assert!(closing.wait_timeout(close, 3 * SECOND).is_none());
            close
        });
        assert_eq!(closing.wait(close).result.map(drop), Ok(()));
        assert!(cluster.on(1, |it| it.wait(receive)).buffer.bytes() == [7; 100_000]);
        cluster.run_for(SECOND);
        assert_eq!(cause_of(&cluster, 1, 0), Some(Cause::Closed));
    }
}

#[test]
fn a_peer_may_compute_again_once_a_watch_that_timed_out_is_back() {
    for cluster in pairs() {
        let watch = cluster.net().watch_lane();
        let _ = cluster.on(0, |it| it.irecv(Match::new(1, 1), vec![0]));
        cluster.on(1, |_| {
            cluster.net().break_connection(watch, 0, 1, false);
            cluster.run_for(700 * SECOND);
        });
        assert_eq!(cause_of(&cluster, 0, 1), None);
    }
}

#[test]
fn a_close_does_not_wait_for_a_dead_peer_that_it_owes_nothing() {
    // With several lanes, the ping that asks after it is itself owed, until the peer counts as lost.
    for (cluster, limit) in pairs().zip([100 * MOMENT, SECOND, SECOND, SECOND]) {
        cluster.take(1).abort();
        cluster.run_for(10 * MOMENT);
        let start = cluster.now();
        assert_eq!(cluster.take(0).close(), Ok(()));
        assert!(cluster.now() - start < limit);
    }
}

#[test]
fn a_close_after_a_reset_still_gives_the_peer_time_to_read() {
    for polls in [0, 300] {
        for cluster in pairs() {
            let (mut closing, busy) = (cluster.take(0), cluster.take(1));
            closing.send(1, 1, b"last").unwrap();
            cluster.run_for(10 * MOMENT);
            cluster.net().cut_watch(0, 1);
            for _ in 0..polls {
                closing.progress();
            }
            let start = cluster.now();
            assert_eq!(closing.close(), Ok(()));
            assert!(cluster.now() - start >= SECOND / 2, "after {polls} polls");
            busy.abort();
        }
    }
}

/// Pulls the watch's cable, and has each call that `nodes` make on it time out.
fn time_out(cluster: &Cluster, nodes: &[usize], seconds: u32) {
    let watch = cluster.net().watch_lane();
    cluster.net().set_cable(watch, [0, 1], false);
    for _ in 0..seconds {
        for &node in nodes {
            cluster.net().break_connection(watch, node, 1 - node, false);
        }
        cluster.run_for(SECOND);
    }
}

fn mend(cluster: &Cluster) {
    let watch = cluster.net().watch_lane();
    cluster.net().set_cable(watch, [0, 1], true);
}

fn outage(cluster: &Cluster, nodes: &[usize]) {
    time_out(cluster, nodes, 60);
    mend(cluster);
    cluster.run_for(60 * SECOND);
}

#[test]
fn a_watch_comes_back_after_an_outage() {
    for cluster in pairs() {
        outage(&cluster, &[0, 1]);
        let _ = cluster.on(0, |it| it.irecv(Match::new(1, 1), vec![0]));
        cluster.on(1, |_| cluster.run_for(700 * SECOND));
        assert_eq!(cause_of(&cluster, 0, 1), None);
        cluster.take(1).abort();
        assert_lost_within(&cluster, Match::new(1, 0), 1);
    }
}

#[test]
fn both_ends_watch_again_after_an_outage_that_one_computed_through() {
    for (waiting, busy) in [(0, 1), (1, 0)] {
        for cluster in pairs() {
            let _ = cluster.on(waiting, |it| it.irecv(Match::new(busy as _, 1), vec![0]));
            cluster.on(busy, |_| {
                outage(&cluster, &[waiting]);
                cluster.run_for(700 * SECOND);
            });
            assert_eq!(cause_of(&cluster, waiting, busy as _), None);
            cluster.run_for(3 * SECOND);
            cluster.take(1).abort();
            assert_lost_within(&cluster, Match::new(1, 0), 3);
        }
    }
}

#[test]
fn a_firewall_that_goes_on_refusing_the_watch_fails_no_peer_that_computes() {
    for cluster in pairs() {
        let watch = cluster.net().watch_lane();
        let refuse_for_a_minute = || {
            for _ in 0..600 {
                cluster.net().cut_watch(0, 1);
                cluster.run_for(SECOND / 10);
            }
        };
        let _ = cluster.on(0, |it| it.irecv(Match::new(1, 1), vec![0]));
        cluster.net().set_cable(watch, [0, 1], false);
        refuse_for_a_minute();
        let calls = cluster.net().frames_sent[watch];
        cluster.on(1, |_| refuse_for_a_minute());
        assert_eq!(cause_of(&cluster, 0, 1), None);
        let calls = cluster.net().frames_sent[watch] - calls;
        assert!((1..30).contains(&calls), "{calls}");
    }
}

#[test]
fn a_caller_that_is_behind_in_salts_is_told_which_to_use() {
    let cluster = pairs().next().unwrap();
    cluster.on(0, |_| time_out(&cluster, &[1], 500));
    time_out(&cluster, &[0, 1], 5);
    mend(&cluster);
    // A real host takes a call on a spent salt until its process polls, so the caller says this.
    let (redialled, cuts) = (1 << 6, 5 << 8);
    let ping = wire::head(wire::PING, redialled | cuts, 0);
    cluster.net().forge(0, 1, ping, &[]);
    cluster.run_for(100 * MOMENT);
    cluster.take(1).abort();
    assert_lost_within(&cluster, Match::new(1, 0), 1);
}

#[test]
fn an_end_that_slept_through_an_outage_does_not_wait_for_ever_on_a_dead_peer() {
    for cluster in pairs() {
        let _ = cluster.on(1, |it| it.irecv(Match::new(0, 1), vec![0]));
        cluster.on(0, |_| time_out(&cluster, &[1], 60));
        mend(&cluster);
        cluster.on(1, |_| cluster.run_for(SECOND / 10));
        cluster.take(1).abort();
        let result = cluster.on(0, |it| it.recv(Match::new(1, 0), &mut []));
        assert!(matches!(cause(result), Some(Cause::Lost | Cause::Silent)));
    }
}
