//! What must hold for a program that does the obvious thing.

use std::time::Duration;

use mca_runtime::{Cause, Match, TransferError};

use super::Case;
use super::failures::cause_of;
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new(
        "default::a_collected_send_has_left",
        2,
        a_collected_send_has_left,
    ),
    Case::new("default::drop_lets_sends_leave", 2, drop_lets_sends_leave),
    Case::new(
        "default::drop_right_after_short_sends",
        2,
        drop_after_short_sends,
    ),
    Case::new(
        "default::a_cycle_of_sends_is_an_error",
        3,
        a_cycle_is_an_error,
    ),
    Case::new("default::a_bound_is_named", 2, a_bound_is_named).with(&[
        ("transport_eager_window", "4k"),
        ("transport_max_announced", "16"),
    ]),
    Case::new(
        "default::any_source_hears_of_a_loss",
        3,
        any_source_hears_of_a_loss,
    )
    .losing_a_peer(),
    Case::new("default::a_close_is_reported", 2, a_close_is_reported),
    Case::new(
        "default::arm_sees_what_has_finished",
        2,
        arm_sees_what_has_finished,
    ),
];

/// The sender goes on to a barrier of another library's, as its first act.
fn a_collected_send_has_left(rank: &mut Rank) {
    if rank.index == 0 {
        let sends: Vec<_> = (0..20).map(|tag| rank.offer(1, tag, 50)).collect();
        rank.complete(sends);
    } else {
        (0..20).for_each(|tag| rank.take(0, tag, 50));
    }
    rank.meet_idle();
}

fn drop_lets_sends_leave(rank: &mut Rank) {
    let lens = [vec![rank.large()], vec![1000; rank.scaled(2000) as usize]].concat();
    if rank.index == 0 {
        (0..)
            .zip(lens)
            .for_each(|(tag, len)| _ = rank.offer(1, tag, len));
        drop(rank.leave());
    } else {
        rank.linger();
        (0..)
            .zip(lens)
            .for_each(|(tag, len)| rank.take(0, tag, len));
    }
}

fn drop_after_short_sends(rank: &mut Rank) {
    rank.converse(rank.partner());
    if rank.index == 0 {
        (0..20).for_each(|tag| _ = rank.offer(1, tag, 7000));
        drop(rank.leave());
    } else {
        rank.linger();
        (0..2).for_each(|tag| _ = rank.offer(0, tag, 1));
        (0..20).for_each(|tag| rank.take(0, tag, 7000));
    }
}

fn a_cycle_is_an_error(rank: &mut Rank) {
    let (next, large) = ((rank.index + 1) % 3, rank.large());
    let error = rank.send(next, 1, &vec![0; large]).unwrap_err();
    assert!(
        matches!(error, TransferError::Deadlock { peer, .. } if peer == next),
        "{error}"
    );
    rank.meet();
    assert_eq!(rank.probe(Match::any()), Ok(None));
    rank.meet();
    rank.others().for_each(|peer| rank.converse(peer));
}

fn a_bound_is_named(rank: &mut Rank) {
    if rank.index == 0 {
        let sends: Vec<_> = (0..=100).map(|tag| rank.offer(1, tag, 8)).collect();
        return rank.complete(sends);
    }
    let error = rank.recv(Match::new(0, 100), &mut [0; 8]).unwrap_err();
    assert!(
        error.to_string().contains("transport_max_announced"),
        "{error}"
    );
    (0..=100).for_each(|tag| rank.take(0, tag, 8));
}

/// The loss has ended a send, which the caller has yet to collect.
fn any_source_hears_of_a_loss(rank: &mut Rank) {
    rank.others().for_each(|peer| rank.converse(peer));
    let large = rank.large();
    let send = (rank.index == 0).then(|| rank.offer(1, 7, large));
    rank.meet();
    if let Some(send) = send {
        cause_of(&rank.recv(Match::any_source(7), &mut []).unwrap_err(), 1);
        cause_of(&rank.error_of(send, large), 1);
    } else if rank.index == 1 {
        rank.vanish();
    }
}

fn a_close_is_reported(rank: &mut Rank) {
    rank.converse(rank.partner());
    if rank.index == 1 {
        return rank.leave().close().unwrap();
    }
    let region = rank.expose(8).unwrap();
    let failure = rank.until(|endpoint| endpoint.next_failure());
    assert_eq!(cause_of(&failure, 1), Cause::Closed);
    assert_eq!(
        rank.wait_counter(&region, 0, 1, Duration::MAX),
        Err(failure)
    );
}

fn arm_sees_what_has_finished(rank: &mut Rank) {
    let partner = rank.partner();
    rank.give(partner, 1, 5);
    rank.until(|endpoint| endpoint.probe(Match::any()).unwrap());
    let posted = rank.post(Match::new(partner, 2), 0);
    rank.until(|endpoint| endpoint.arm().then_some(()));
    let receive = rank.post(Match::any_source(1), 5);
    assert!(!rank.arm(), "a receive has finished");
    rank.collect(receive, partner, 1, 5);
    rank.until(|endpoint| endpoint.arm().then_some(()));
    assert!(
        rank.cancel(posted) && !rank.arm(),
        "a cancellation has finished"
    );
}
