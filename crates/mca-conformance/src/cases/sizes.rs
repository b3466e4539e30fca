//! Every length, by every protocol.

use mca_runtime::{Match, TransferError};

use super::{Case, Settings};
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

/// Leaves only the link's longest frame as a limit on eager messages.
const FULL_FRAMES: Settings = &[("transport_eager_limit", "1m")];

macro_rules! rendezvous {
    ($mode:literal) => {
        Case::new(concat!("rendezvous::", $mode), 2, rendezvous).with(&[
            ("transport_rndv_mode", $mode),
            ("transport_eager_limit", "1000"),
        ])
    };
}

pub(super) const CASES: &[Case] = &[
    Case::new("sizes::carried_by_the_transport", 2, carried),
    Case::new("sizes::blocking", 2, blocking),
    Case::new("sizes::posted_first", 2, posted_first),
    Case::new("sizes::unexpected", 2, unexpected),
    Case::new("sizes::longest_frames", 2, posted_first).with(FULL_FRAMES),
    Case::new("sizes::truncated", 2, truncated),
    Case::new("sizes::buffers_come_back", 2, buffers_come_back),
    rendezvous!("auto"),
    rendezvous!("am"),
    rendezvous!("get"),
    rendezvous!("put"),
    rendezvous!("rkey_ptr"),
];

/// Each power of two up to `2^top`, and its neighbours.
fn around_powers(top: u32) -> Vec<usize> {
    let around = |power: u32| [(1 << power) - 1, 1 << power, (1 << power) + 1];
    (0..=top).flat_map(around).collect()
}

/// A link's limits are its own affair, but each is a power of two give or take a header. So this is
/// every short length, and each length that a header of whole words could put at a limit.
fn around_thresholds(rank: &Rank) -> Vec<usize> {
    if rank.is_light() {
        return around_powers(16);
    }
    let mut sizes: Vec<usize> = (0..300).chain(around_powers(22)).collect();
    for power in 9..=16 {
        for limit in ((1 << power) - 64..=(1 << power) + 64).step_by(8) {
            sizes.extend([limit - 1, limit, limit + 1]);
        }
    }
    sizes
}

fn carried(rank: &mut Rank) {
    let large = rank.large();
    let partner = rank.partner();
    rank.converse(partner);
    rank.meet();
    let lanes = rank.lanes(partner);
    let moved: u64 = lanes.iter().map(|l| l.bytes_sent + l.bytes_received).sum();
    assert!(moved >= large as u64, "the lanes were idle: {lanes:?}");
}

fn blocking(rank: &mut Rank) {
    for (tag, len) in (0..).zip(around_thresholds(rank)) {
        if rank.index == 0 {
            rank.give(1, tag, len);
        } else {
            rank.take(0, tag, len);
        }
    }
    for (tag, len) in (0..).zip(around_powers(if rank.is_light() { 10 } else { 17 })) {
        if rank.index == 0 {
            rank.take(1, tag, len);
            rank.give(1, tag, len);
        } else {
            rank.give(0, tag, len);
            rank.take(0, tag, len);
        }
    }
}

/// Both ranks send all of `sizes` at once, into receives that fit exactly.
fn exchange_posted(rank: &mut Rank, sizes: &[usize]) {
    let partner = rank.partner();
    let messages = || (0..).zip(sizes.iter().copied());
    let receives: Vec<_> = messages()
        .map(|(tag, len)| rank.post(Match::new(partner, tag), len))
        .collect();
    rank.meet();
    let sends: Vec<_> = messages()
        .map(|(tag, len)| rank.offer(partner, tag, len))
        .collect();
    for (receive, (tag, len)) in receives.into_iter().zip(messages()) {
        rank.collect(receive, partner, tag, len);
    }
    rank.complete(sends);
}

/// Both ranks send all of `sizes` at once, and receive them last first.
fn exchange_unexpected(rank: &mut Rank, sizes: &[usize]) {
    let partner = rank.partner();
    let sends: Vec<_> = (0..)
        .zip(sizes)
        .map(|(tag, &len)| rank.offer(partner, tag, len))
        .collect();
    for (tag, &len) in sizes.iter().enumerate().rev() {
        rank.take(partner, tag as u64, len);
    }
    rank.complete(sends);
}

fn posted_first(rank: &mut Rank) {
    exchange_posted(rank, &around_thresholds(rank));
}

fn unexpected(rank: &mut Rank) {
    exchange_unexpected(rank, &around_powers(if rank.is_light() { 15 } else { 21 }));
}

fn rendezvous(rank: &mut Rank) {
    let large = rank.large();
    let mut sizes = vec![999, 1_000, 1_001, 4_096, large];
    if !rank.is_light() {
        sizes.extend([65_535, 65_537, 9 * large]);
    }
    sizes.extend((0..rank.scaled(40) as usize).map(|n| 1_001 + 997 * n));
    exchange_posted(rank, &sizes);
    exchange_unexpected(rank, &sizes);
    truncated(rank);
}

fn truncated(rank: &mut Rank) {
    let large = rank.large();
    for len in [1, 900, large / 10, large] {
        for room in [0, len / 2, len - 1] {
            truncate(rank, len, room, true);
            truncate(rank, len, room, false);
        }
    }
}

/// The receive fails, the send does not, and the next message with that tag is unharmed.
fn truncate(rank: &mut Rank, len: usize, room: usize, posted_first: bool) {
    const TAG: u64 = 7;
    if rank.index == 0 {
        rank.take(1, 0, 0);
        rank.give(1, TAG, len);
        rank.give(1, TAG, 5);
        return;
    }
    let wanted = Match::new(0, TAG);
    let error = if posted_first {
        let receive = rank.post(wanted, room);
        rank.give(0, 0, 0);
        rank.error_of(receive, room)
    } else {
        rank.give(0, 0, 0);
        rank.until(|endpoint| endpoint.probe(wanted).unwrap());
        let mut buffer = vec![0xEE; len];
        let result = rank.recv(wanted, &mut buffer[..room]);
        assert!(
            buffer[room..] == vec![0xEE; len - room],
            "written past {room} bytes"
        );
        result.unwrap_err()
    };
    assert!(
        matches!(error, TransferError::Truncated { .. }),
        "{len} bytes into {room}: {error:?}"
    );
    rank.take(0, TAG, 5);
}

/// Every request completes once, and hands back the very allocation that it took.
fn buffers_come_back(rank: &mut Rank) {
    let large = rank.large();
    let partner = rank.partner();
    let mut lent = Vec::new();
    for (tag, len) in (0..).zip([1, 2_000, large / 15, large]) {
        let (outgoing, incoming) = (pattern(tag, len), vec![0; len]);
        let (from, into) = (outgoing.as_ptr(), incoming.as_ptr());
        lent.push((rank.isend(partner, tag, outgoing), from, tag, len));
        lent.push((
            rank.irecv(Match::new(partner, tag), incoming),
            into,
            tag,
            len,
        ));
    }
    while !lent.is_empty() {
        let done = rank.until(|endpoint| endpoint.next_completion());
        let at = lent.iter().position(|entry| entry.0 == done.request);
        let (_, address, tag, len) = lent.swap_remove(at.expect("a request completed twice"));
        assert_eq!(done.result.unwrap().len, len);
        let bytes = done.buffer.into_vec();
        assert_eq!((bytes.as_ptr(), bytes.len()), (address, len));
        verify(tag, &bytes);
    }
    rank.linger();
    assert!(rank.next_completion().is_none());
}
