//! Who counts as dead, when, and who is told.

use std::time::Duration;

use mca_runtime::{Cause, Event, Match, Op, TransferError};
use mca_sim::{Cluster, Plan};

use crate::{MOMENT, SCAN, SECOND, cause, cause_of};

const HOUR: Duration = Duration::from_secs(3600);

fn kill(cluster: &Cluster, node: usize) {
    cluster.take(node).abort();
}

#[test]
fn a_rank_that_computes_for_an_hour_is_not_dead() {
    let plan = Plan {
        patience: 2 * HOUR,
        nodes: 2,
        ..Plan::plain()
    };
    let cluster = Cluster::new(&plan.set("base_verbose", -1), 0);
    let mut busy = cluster.take(1);
    let receive = cluster.on(0, |it| it.irecv(Match::new(1, 0), vec![0; 4]));
    cluster.run_for(HOUR);
    busy.send(0, 0, b"done").unwrap();
    assert!(cluster.on(0, |it| it.wait(receive)).result.is_ok());
}

#[test]
fn a_timeout_that_is_set_fails_a_frozen_peer_and_never_early() {
    for before in [0, 400, 1500, 9000].map(Duration::from_millis) {
        let cluster = Cluster::new(&Plan::plain().set("peer_timeout", "4s"), 0);
        let _frozen = cluster.take(2);
        let _ = cluster.on(0, |it| it.irecv(Match::new(1, 0), Vec::new()));
        cluster.net().now += before;
        let error = cluster.on(0, |it| it.recv(Match::any_source(1), &mut []));
        assert!(matches!(
            error,
            Err(TransferError::PeerFailed {
                peer: 2,
                cause: Cause::Silent,
                ..
            })
        ));
        assert!((4 * SECOND..5 * SECOND).contains(&(cluster.now() - before)));
        cluster.run_for(12 * SECOND);
        assert_eq!(cause_of(&cluster, 0, 1), None, "an idle peer answers");
    }
}

#[test]
fn a_suspension_of_the_whole_job_ends_no_deadline() {
    let cluster = Cluster::new(&Plan::plain().set("peer_timeout", "4s"), 0);
    cluster.run_all(|node, endpoint| match node {
        0 => {
            let receive = endpoint.irecv(Match::new(1, 0), vec![0; 4]);
            endpoint.set_timeout(receive, 4 * SECOND);
            assert!(
                endpoint
                    .wait_timeout(receive, 4 * SECOND)
                    .unwrap()
                    .result
                    .is_ok()
            );
        }
        1 => {
            cluster.run_for(3 * SECOND);
            cluster.net().now += 40 * SECOND;
            cluster.run_for(SECOND / 2);
            endpoint.send(0, 0, b"late").unwrap();
        }
        _ => {}
    });
}

#[test]
fn a_caller_that_probes_and_sleeps_learns_of_a_frozen_peer() {
    let cluster = Cluster::new(&Plan::plain().set("peer_timeout", "4s"), 0);
    let (mut endpoint, _frozen) = (cluster.take(0), cluster.take(1));
    while endpoint.probe(Match::new(1, 0)).is_ok() {
        cluster.net().now += SCAN;
        endpoint.arm();
        assert!(cluster.now() < 6 * SECOND);
    }
}

#[test]
fn a_receive_from_any_source_hears_of_a_death_that_only_failed_a_request() {
    for is_sent_first in [true, false] {
        let cluster = Cluster::new(&Plan::plain(), 0);
        let send = || cluster.on(0, |it| it.isend(1, 7, vec![0; 5000]));
        let early = is_sent_first.then(send);
        kill(&cluster, 1);
        cluster.run_for(MOMENT);
        let send = early.unwrap_or_else(send);
        let result = cluster.on(0, |it| it.recv(Match::any_source(7), &mut []));
        assert!(matches!(
            result,
            Err(TransferError::PeerFailed { peer: 1, .. })
        ));
        assert_eq!(
            cause(cluster.on(0, |it| it.wait(send)).result),
            Some(Cause::Lost)
        );
        assert_eq!(cluster.on(0, |it| it.next_failure()), None);
    }
}

#[test]
fn a_peer_that_closes_is_reported_and_interrupts_no_receive() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let receive = cluster.on(0, |it| it.irecv(Match::any_source(1), vec![0; 2]));
    cluster.on(1, |it| it.send(0, 0, b"hi")).unwrap();
    cluster.take(1).close().unwrap();
    assert!(
        cluster
            .on(0, |it| it.wait_timeout(receive, SECOND))
            .is_none()
    );
    let failure = cluster.on(0, |it| it.next_failure()).unwrap();
    assert_eq!(failure.cause(), Some(Cause::Closed));
    let events = cluster.on(0, |it| {
        Vec::from_iter(std::iter::from_fn(|| it.next_event()))
    });
    let joined = [0, 1, 2].map(Event::Joined);
    assert_eq!(events, [&joined[..], &[Event::Left(1, failure)]].concat());
}

#[test]
fn a_counter_is_not_waited_for_when_its_peers_have_gone() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let region = cluster.on(0, |it| it.expose(8)).unwrap();
    let wait = || cluster.on(0, |it| it.wait_counter(&region, 0, 1, SECOND));
    assert!(matches!(
        wait(),
        Err(TransferError::CounterTimeout { value: 0, .. })
    ));
    kill(&cluster, 1);
    assert_eq!(cause(wait()), Some(Cause::Lost));
    cluster.on(2, |it| it.attach(region.key())).unwrap();
    cluster.take(2).close().unwrap();
    assert_eq!(cause(wait()), Some(Cause::Closed));
    assert!(cluster.now() < SECOND + SCAN);
}

#[test]
fn a_link_that_is_slow_to_let_go_keeps_the_buffer_and_holds_up_no_call() {
    let mut plan = Plan::plain();
    plan.lanes[0].drain = 5 * SECOND;
    let cluster = Cluster::new(&plan, 0);
    cluster.on(0, |endpoint| {
        let (send, receive) = (
            endpoint.isend(1, 0, vec![0; 5000]),
            endpoint.irecv(Match::new(1, 0), vec![]),
        );
        endpoint.remove_peer(1);
        assert_eq!(cause(endpoint.wait(receive).result), Some(Cause::Removed));
        assert!(endpoint.test(send).is_none() && endpoint.send(2, 0, b"on").is_ok());
        assert!(cluster.now() < MOMENT);
        assert_eq!(endpoint.wait(send).buffer.len(), 5000);
    });
    assert!((5 * SECOND..5 * SECOND + SCAN).contains(&cluster.now()));
}

/// A few milliseconds in the endpoint, then a second of work.
pub(crate) fn compute_and_look(
    cluster: &Cluster,
    request: mca_runtime::Request,
) -> Option<Duration> {
    let (start, mut endpoint) = (cluster.now(), cluster.take(0));
    let ended = (0..40).find_map(|_| {
        cluster.net().now += SECOND;
        endpoint.wait_timeout(request, 5 * MOMENT)
    });
    endpoint.abort();
    ended.map(|_| cluster.now() - start)
}

#[test]
fn a_timeout_passes_while_the_caller_computes_between_looks() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let op = Op::recv(Match::new(1, 0), vec![0]).timeout(2 * SECOND);
    let request = cluster.on(0, |it| it.submit(op));
    assert!(compute_and_look(&cluster, request).is_some_and(|took| took < 5 * SECOND));
}

#[test]
fn wait_next_does_not_sleep_on_an_event_that_came_with_a_completion() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    cluster.on(0, |it| while it.next_event().is_some() {});
    let _ = cluster.on(0, |it| it.irecv(Match::new(1, 0), vec![0]));
    cluster.take(1).abort();
    cluster.on(0, |endpoint| {
        while endpoint.wait_next(20 * SECOND).is_some() {}
        assert!(matches!(endpoint.next_event(), Some(Event::Left(1, _))));
    });
    assert!(cluster.now() < SECOND, "{:?}", cluster.now());
}

#[test]
fn a_departed_peers_announcements_do_not_fail_later_receives() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    (0..100).for_each(|_| _ = cluster.on(1, |it| it.isend(0, 0, vec![0; 5000])));
    cluster.run_for(10 * MOMENT);
    cluster.take(1).abort();
    cluster.run_for(SECOND);
    assert!(cluster.on(0, |it| it.next_failure()).is_some());
    cluster.on(2, |it| it.send(0, 0, b"alive")).unwrap();
    let errors = (0..200)
        .take_while(|_| cluster.on(0, |it| it.recv(Match::any(), &mut [0; 5000]).is_err()))
        .count();
    assert_eq!(errors, 0);
}

#[test]
fn a_lost_message_is_not_skipped_for_one_that_came_whole() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    for (tag, len) in [(0, 5000), (1, 5), (2, 5000)] {
        _ = cluster.on(1, |it| it.isend(0, tag, vec![0; len]));
    }
    cluster.run_for(10 * MOMENT);
    kill(&cluster, 1);
    cluster.run_for(SECOND);
    let next = || cluster.on(0, |it| it.recv(Match::new(1, 0).mask(0), &mut [0; 5000]));
    assert_eq!(cause(next()), Some(Cause::Lost));
    assert_eq!(next().unwrap().tag, 1);
    assert_eq!(cluster.on(0, |it| it.probe(Match::any())), Ok(None));
}

#[test]
fn a_timed_wait_leaves_a_receive_for_peers_to_come() {
    let plan = Plan::plain();
    let cluster = Cluster::new(&Plan { nodes: 1, ..plan }, 0);
    cluster.on(0, |endpoint| {
        let receive = endpoint.irecv(Match::any(), vec![0]);
        let done = endpoint.wait_timeout(receive, MOMENT);
        assert!(done.is_none(), "{done:?}");
    });
}
