//! Peers that vanish or fall silent.

use std::time::Instant;

use mca_runtime::{Cause, Match, Peer, TransferError};

use super::Case;
use crate::pattern::verify;
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new("failure::vanished", 3, vanished).losing_a_peer(),
    Case::new("failure::vanished_in_a_transfer", 2, vanished_in_a_transfer).losing_a_peer(),
    Case::new("failure::gone_before_first_contact", 3, gone_before_contact).losing_a_peer(),
    Case::new("failure::silent", 3, silent).losing_a_peer(),
    Case::new("failure::frozen_in_a_transfer", 3, frozen_in_a_transfer).losing_a_peer(),
    Case::new("failure::close_has_a_deadline", 2, close_has_a_deadline)
        .with(&[("transport_close_timeout", "200ms")]),
];

/// The cause in an error that must be the failure of `expected`.
#[track_caller]
pub(super) fn cause_of(error: &TransferError, expected: Peer) -> Cause {
    match error {
        TransferError::PeerFailed { peer, cause, .. } if *peer == expected => *cause,
        _ => panic!("expected the failure of peer {expected}: {error:?}"),
    }
}

/// Ranks 0 and 1 each lose a send and a receive to rank 2, in good time, and go on together.
#[track_caller]
fn outlive_the_third(rank: &mut Rank) -> Cause {
    let large = rank.large();
    let start = Instant::now();
    let send = rank.offer(2, 1, large);
    let receive = rank.post(Match::new(2, 2), 64);
    let from_anyone = rank.post(Match::any_source(3), 8);
    let partner = rank.partner();
    rank.converse(partner);

    let cause = cause_of(&rank.error_of(send, large), 2);
    let took = start.elapsed();
    assert!(took < 3 * rank.peer_timeout(), "told only after {took:?}");
    assert_eq!(cause_of(&rank.error_of(receive, 64), 2), cause);
    assert_eq!(cause_of(&rank.failure(2).unwrap(), 2), cause);
    assert_eq!(cause_of(&rank.send(2, 1, b"x").unwrap_err(), 2), cause);

    rank.give(partner, 3, 8);
    rank.collect(from_anyone, partner, 3, 8);
    assert!(rank.failure(partner).is_none());
    cause
}

fn vanished(rank: &mut Rank) {
    rank.others().for_each(|peer| rank.converse(peer));
    rank.meet();
    if rank.index == 2 {
        rank.vanish();
    } else {
        outlive_the_third(rank);
    }
}

/// A receive that was under way either fails or has every byte.
fn vanished_in_a_transfer(rank: &mut Rank) {
    let large = rank.large();
    let partner = rank.partner();
    rank.converse(partner);
    let len = if rank.is_light() { 2 } else { 8 } * large;
    let receives: Vec<_> = (0..4)
        .map(|tag| rank.post(Match::new(partner, tag), len))
        .collect();
    rank.meet();
    let sends: Vec<_> = (0..4).map(|tag| rank.offer(partner, tag, len)).collect();
    if rank.index == 1 {
        rank.collect(receives[0], 0, 0, len);
        rank.vanish();
        return;
    }
    for (tag, request) in (0..4).cycle().zip(receives.into_iter().chain(sends)) {
        let done = rank.wait(request);
        assert_eq!(done.buffer.bytes().len(), len);
        match done.result {
            Ok(_) => verify(tag, done.buffer.bytes()),
            Err(error) => _ = cause_of(&error, 1),
        }
    }
    cause_of(&rank.recv(Match::new(1, 9), &mut []).unwrap_err(), 1);
}

fn gone_before_contact(rank: &mut Rank) {
    if rank.index == 2 {
        rank.vanish();
        rank.meet();
    } else {
        rank.meet();
        outlive_the_third(rank);
    }
}

/// Rank 2 stops making progress. The others wait on each other for as long, and are not given up.
fn silent(rank: &mut Rank) {
    rank.others().for_each(|peer| rank.converse(peer));
    rank.meet();
    if rank.index == 2 {
        rank.meet_idle();
        rank.vanish();
        return;
    }
    let partner = rank.partner();
    let patient = rank.post(Match::new(partner, 4), 8);
    let start = Instant::now();
    assert_eq!(outlive_the_third(rank), Cause::Silent);
    let took = start.elapsed();
    assert!(took >= rank.peer_timeout(), "given up after {took:?}");
    rank.linger();
    rank.give(partner, 4, 8);
    rank.collect(patient, partner, 4, 8);
    rank.meet();
}

/// Rank 2 stops, is removed, and wakes when rank 0 has used its buffers again. Rank 1 is not held up.
fn frozen_in_a_transfer(rank: &mut Rank) {
    let len = if rank.is_light() { 2 } else { 8 } * rank.large();
    rank.others().for_each(|peer| rank.converse(peer));
    rank.meet();
    if rank.index == 1 {
        rank.meet();
        rank.take(0, 3, len);
        rank.meet();
        return rank.meet();
    }
    let other = 2 - rank.index;
    let (receive, send) = (
        rank.post(Match::new(other, 1), len),
        rank.offer(other, 1, len),
    );
    // This comes behind the announcement, so the transfers have begun.
    rank.converse(other);
    if rank.index == 2 {
        rank.meet_idle();
        rank.meet_idle();
        let done = rank.wait(receive);
        done.result
            .iter()
            .for_each(|_| verify(1, done.buffer.bytes()));
        rank.wait(send);
        return rank.meet();
    }
    rank.meet_idle();
    rank.remove_peer(2);
    rank.give(1, 3, len);
    let mut back = [receive, send].map(|request| rank.wait(request).buffer);
    back.iter_mut().for_each(|it| it.bytes_mut().fill(0xEE));
    rank.meet();
    rank.meet();
    assert!(back[0].bytes() == vec![0xEE; len], "it was written later");
    assert!(rank.failure(1).is_none());
}

/// A send that nobody receives makes closing fail, not hang.
fn close_has_a_deadline(rank: &mut Rank) {
    let large = rank.large();
    if rank.index == 0 {
        let _ = rank.offer(1, 1, large);
        let error = rank.leave().close().unwrap_err();
        assert!(
            matches!(error, TransferError::CloseTimeout { peer: 1, .. }),
            "{error:?}"
        );
    }
}
