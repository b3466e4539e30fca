//! Peers that come and go.

use mca_runtime::{Cause, Match, TransferError};

use super::Case;
use super::failures::cause_of;
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new(
        "peers::simultaneous_first_sends",
        5,
        simultaneous_first_sends,
    ),
    Case::new("peers::added_late", 3, added_late).among_strangers(),
    Case::new("peers::added_by_one_side_first", 2, one_side_first).among_strangers(),
    Case::new("peers::unknown", 2, unknown),
    Case::new("peers::removed", 3, removed).losing_a_peer(),
    Case::new("close::flushes", 2, close_flushes),
    Case::new("close::keeps_what_was_sent", 2, close_keeps_what_was_sent),
    Case::new("close::with_idle_peers", 3, close_with_idle_peers),
];

fn simultaneous_first_sends(rank: &mut Rank) {
    let messages = [(1, 8), (2, rank.large() / 5), (3, 8)];
    rank.meet_idle();
    let mut sends = Vec::new();
    for peer in rank.others() {
        sends.extend(messages.map(|(tag, len)| rank.offer(peer, tag, len)));
    }
    for peer in rank.others() {
        for (tag, len) in messages {
            let receive = rank.post(Match::new(peer, 0).mask(0), len);
            rank.collect(receive, peer, tag, len);
        }
    }
    rank.complete(sends);
}

/// A third joins while two have a transfer under way. Each numbers its peers its own way.
fn added_late(rank: &mut Rank) {
    let large = rank.large();
    if rank.index == 2 {
        rank.meet();
        for peer in [1, 0].map(|index| rank.befriend(index)) {
            rank.converse(peer);
        }
        return;
    }
    let first = rank.befriend(rank.partner());
    rank.converse(first);
    let send = rank.offer(first, 1, large);
    rank.meet();
    let late = rank.befriend(2);
    assert_eq!((first, late), (0, 1));
    rank.converse(late);
    rank.take(first, 1, large);
    rank.complete([send]);
}

/// What is sent to an endpoint that does not know the sender yet waits there, unheard.
fn one_side_first(rank: &mut Rank) {
    let large = rank.large();
    let messages = [(1, 8), (2, large), (3, 0), (4, 5_000)];
    if rank.index == 0 {
        let peer = rank.befriend(1);
        let sends = messages.map(|(tag, len)| rank.offer(peer, tag, len));
        rank.linger();
        rank.meet();
        rank.complete(sends);
        rank.converse(peer);
        return;
    }
    let first = rank.post(Match::any(), 8);
    rank.meet();
    assert!(rank.test(first).is_none(), "heard from a stranger");
    let peer = rank.befriend(0);
    rank.collect(first, peer, 1, 8);
    for (tag, len) in messages.into_iter().skip(1) {
        let receive = rank.post(Match::any(), len);
        rank.collect(receive, peer, tag, len);
    }
    rank.converse(peer);
}

fn unknown(rank: &mut Rank) {
    for stranger in [2, u32::MAX - 1] {
        let send = rank.offer(stranger, 1, 16);
        let receive = rank.post(Match::new(stranger, 1), 16);
        for error in [
            rank.send(stranger, 1, b"x").unwrap_err(),
            rank.recv(Match::new(stranger, 1), &mut []).unwrap_err(),
            rank.error_of(send, 16),
            rank.error_of(receive, 16),
        ] {
            assert!(
                matches!(error, TransferError::UnknownPeer { .. }),
                "{error:?}"
            );
        }
    }
    let partner = rank.partner();
    rank.converse(partner);
}

fn removed(rank: &mut Rank) {
    let large = rank.large();
    rank.others().for_each(|peer| rank.converse(peer));
    rank.meet();
    match rank.index {
        0 => {
            let send = rank.offer(2, 1, large);
            let receive = rank.post(Match::new(2, 2), 64);
            rank.linger();
            rank.remove_peer(2);
            assert_eq!(cause_of(&rank.error_of(send, large), 2), Cause::Removed);
            assert_eq!(cause_of(&rank.error_of(receive, 64), 2), Cause::Removed);
            assert_eq!(
                cause_of(&rank.send(2, 3, b"x").unwrap_err(), 2),
                Cause::Removed
            );
            rank.converse(1);
        }
        1 => {
            rank.converse(0);
            rank.converse(2);
        }
        _ => {
            cause_of(&rank.recv(Match::new(0, 3), &mut [0]).unwrap_err(), 0);
            rank.converse(1);
        }
    }
}

/// The sender closes without waiting for one send, and before it has even connected.
fn close_flushes(rank: &mut Rank) {
    let large = rank.large();
    let count = rank.scaled(500);
    let len = |tag: u64| if tag % 200 == 20 { large } else { 900 };
    if rank.index == 0 {
        for tag in 0..count {
            let _ = rank.offer(1, tag, len(tag));
        }
        rank.leave().close().unwrap();
        return;
    }
    (0..count).for_each(|tag| rank.take(0, tag, len(tag)));
    let error = rank.recv(Match::new(0, count), &mut []).unwrap_err();
    assert_eq!(cause_of(&error, 0), Cause::Closed);
}

/// Messages can be received after their sender has closed.
fn close_keeps_what_was_sent(rank: &mut Rank) {
    if rank.index == 0 {
        (0..20).for_each(|tag| rank.give(1, tag, 100));
        rank.leave().close().unwrap();
        return;
    }
    let error = rank.until(|endpoint| endpoint.failure(0));
    assert_eq!(cause_of(&error, 0), Cause::Closed);
    (0..20).rev().for_each(|tag| rank.take(0, tag, 100));
}

/// Nothing is outstanding, so closing needs nothing of peers that are busy elsewhere.
fn close_with_idle_peers(rank: &mut Rank) {
    if rank.index < 2 {
        let partner = rank.partner();
        rank.converse(partner);
    }
    rank.linger();
    rank.meet();
    if rank.index == 0 {
        rank.leave().close().unwrap();
    }
    rank.meet_idle();
}
