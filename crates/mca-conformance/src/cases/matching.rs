//! Which receive gets which message.

use mca_runtime::{Match, TransferError};

use super::Case;
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new(
        "matching::order_across_protocols",
        2,
        order_across_protocols,
    ),
    Case::new("matching::oldest_receive_wins", 2, oldest_receive_wins),
    Case::new("matching::any_source", 4, any_source),
    Case::new("matching::one_source_among_many", 3, one_source_among_many),
    Case::new("matching::masks", 2, masks),
    Case::new("matching::probe", 2, probe),
    Case::new("matching::cancel", 2, cancel),
    Case::new("matching::cancel_races_with_arrival", 2, cancel_races),
    Case::new("matching::to_self", 1, to_self),
];

/// Mostly short, and now and then long enough for any protocol.
fn mixed_len(large: usize, serial: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(serial);
    match random.u32(..20) {
        0 => large,
        1..4 => random.usize(..large / 10),
        _ => random.usize(..200),
    }
}

fn order_across_protocols(rank: &mut Rank) {
    let large = rank.large();
    let count = rank.scaled(300);
    if rank.index == 0 {
        for _ in 0..2 {
            let sends: Vec<_> = (0..count)
                .map(|serial| rank.isend(1, 5, pattern(serial, mixed_len(large, serial))))
                .collect();
            rank.complete(sends);
            rank.meet();
        }
        return;
    }
    let mut buffer = vec![0; large];
    for serial in 0..count {
        let len = rank.recv(Match::new(0, 5), &mut buffer).unwrap().len;
        assert_eq!(len, mixed_len(large, serial), "message {serial}");
        verify(serial, &buffer[..len]);
    }
    let receives: Vec<_> = (0..count)
        .map(|serial| rank.post(Match::new(0, 5), mixed_len(large, serial)))
        .collect();
    rank.meet();
    for (serial, receive) in (0..).zip(receives) {
        let done = rank.wait(receive);
        assert_eq!(done.result.unwrap().len, mixed_len(large, serial));
        verify(serial, done.buffer.bytes());
    }
    rank.meet();
}

/// However exactly each receive names the message.
fn oldest_receive_wins(rank: &mut Rank) {
    let kinds = [
        Match::any(),
        Match::new(0, 0x35),
        Match::any_source(0x30).mask(0xF0),
        Match::any_source(0x35),
        Match::new(0, 0x05).mask(0x0F),
    ];
    for first in 0..kinds.len() {
        if rank.index == 0 {
            rank.meet();
            (0..kinds.len()).for_each(|len| rank.give(1, 0x35, len));
            continue;
        }
        let receives: Vec<_> = (0..kinds.len())
            .map(|n| rank.post(kinds[(first + n) % kinds.len()], 8))
            .collect();
        rank.meet();
        for (len, receive) in receives.into_iter().enumerate() {
            rank.collect(receive, 0, 0x35, len);
        }
    }
}

fn any_source(rank: &mut Rank) {
    let large = rank.large();
    let count = rank.scaled(100);
    let seed = |peer: u32, serial: u64| u64::from(peer) * 1_000 + serial;
    if rank.index != 0 {
        for serial in 0..count {
            let seed = seed(rank.index, serial);
            rank.send(0, 9, &pattern(seed, mixed_len(large, seed)))
                .unwrap();
        }
        return;
    }
    let mut heard = [0; 4];
    let mut buffer = vec![0; large];
    for _ in 0..3 * count {
        let status = rank.recv(Match::any_source(9), &mut buffer).unwrap();
        let seed = seed(status.peer, heard[status.peer as usize]);
        assert_eq!((status.tag, status.len), (9, mixed_len(large, seed)));
        verify(seed, &buffer[..status.len]);
        heard[status.peer as usize] += 1;
    }
    assert_eq!(heard, [0, count, count, count]);
}

fn one_source_among_many(rank: &mut Rank) {
    if rank.index == 1 {
        rank.give(0, 4, 11);
    } else if rank.index == 0 {
        rank.until(|endpoint| endpoint.probe(Match::new(1, 4)).unwrap());
    }
    rank.meet();
    if rank.index == 2 {
        rank.give(0, 4, 22);
    } else if rank.index == 0 {
        rank.take(2, 4, 22);
        rank.take(1, 4, 11);
    }
}

fn masks(rank: &mut Rank) {
    const TOP: u64 = 1 << 63;
    let tags = [0xA1, 0xB2, 0xA3, TOP | 0xB2, u64::MAX, 0];
    if rank.index == 0 {
        tags.into_iter().for_each(|tag| rank.give(1, tag, 16));
        return;
    }
    for (wanted, tag) in [
        (Match::new(0, 0), 0),
        (Match::new(0, TOP | 0xB2), TOP | 0xB2),
        (Match::any_source(TOP).mask(TOP), u64::MAX),
        // The bits of the wanted tag outside the mask do not count.
        (Match::new(0, 0xFFAF).mask(0xF0), 0xA1),
        (Match::any_source(0xA0).mask(0xF0), 0xA3),
        (Match::new(0, 77).mask(0), 0xB2),
    ] {
        let receive = rank.post(wanted, 16);
        rank.collect(receive, 0, tag, 16);
    }
}

fn probe(rank: &mut Rank) {
    let large = rank.large();
    assert!(rank.probe(Match::any()).unwrap().is_none());
    rank.meet();
    let messages = [(1, 0), (2, 300), (3, large)];
    if rank.index == 0 {
        let sends = messages.map(|(tag, len)| rank.offer(1, tag, len));
        rank.complete(sends);
        return;
    }
    rank.until(|endpoint| endpoint.probe(Match::any_source(3)).unwrap());
    assert!(rank.probe(Match::new(0, 4)).unwrap().is_none());
    for (tag, len) in messages {
        for wanted in [Match::any(), Match::new(0, tag)] {
            let status = rank
                .probe(wanted)
                .unwrap()
                .expect("a probe took the message");
            assert_eq!((status.peer, status.tag, status.len), (0, tag, len));
        }
        rank.take(0, tag, len);
    }
    assert!(rank.probe(Match::any()).unwrap().is_none());
}

fn cancel(rank: &mut Rank) {
    if rank.index == 0 {
        rank.meet();
        rank.give(1, 1, 40);
        rank.give(1, 2, 0);
        return;
    }
    let doomed = [Match::new(0, 1), Match::any()].map(|wanted| rank.post(wanted, 64));
    let kept = rank.post(Match::new(0, 1), 64);
    for receive in doomed {
        assert!(rank.test(receive).is_none());
        assert!(rank.cancel(receive));
        let error = rank.error_of(receive, 64);
        assert!(matches!(error, TransferError::Cancelled), "{error:?}");
        assert!(!rank.cancel(receive), "cancelled twice");
    }
    rank.meet();
    rank.take(0, 2, 0);
    assert!(!rank.cancel(kept), "cancelled after its message came");
    rank.collect(kept, 0, 1, 40);
}

/// Either the receive is cancelled and the message stays, or it gets the whole message.
fn cancel_races(rank: &mut Rank) {
    let large = rank.large();
    for tag in 0..rank.scaled(100) {
        let len = mixed_len(large, tag);
        if rank.index == 0 {
            rank.take(1, tag, 0);
            rank.give(1, tag, len);
            continue;
        }
        let receive = rank.post(Match::new(0, tag), len);
        rank.give(0, tag, 0);
        for _ in 0..tag % 10 {
            std::thread::yield_now();
            rank.progress();
        }
        if rank.cancel(receive) {
            let error = rank.error_of(receive, len);
            assert!(matches!(error, TransferError::Cancelled), "{error:?}");
            rank.take(0, tag, len);
        } else {
            rank.collect(receive, 0, tag, len);
        }
    }
}

fn to_self(rank: &mut Rank) {
    let large = rank.large();
    for len in [0, 8, large / 15, large] {
        let receive = rank.post(Match::any(), len);
        rank.give(0, 1, len);
        rank.collect(receive, 0, 1, len);

        let sends = [2, 3].map(|tag| rank.offer(0, tag, len));
        let status = rank.until(|endpoint| endpoint.probe(Match::any()).unwrap());
        assert_eq!((status.peer, status.tag, status.len), (0, 2, len));
        rank.take(0, 3, len);
        rank.take(0, 2, len);
        rank.complete(sends);

        let send = rank.offer(0, 4, len + 1);
        let error = rank.recv(Match::new(0, 4), &mut vec![0; len]).unwrap_err();
        assert!(
            matches!(error, TransferError::Truncated { .. }),
            "{error:?}"
        );
        rank.complete([send]);
    }
}
