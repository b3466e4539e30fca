//! Handles, with a progress thread.

use std::thread;

use mca_runtime::{Buffer, Key, Match, Op};

use super::Case;
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new("shared::threads", 2, threads),
    Case::new(
        "shared::serves_while_its_caller_computes",
        2,
        serves_while_computing,
    )
    .losing_a_peer(),
];

fn threads(rank: &mut Rank) {
    let (partner, large, rounds) = (rank.partner(), rank.large(), rank.scaled(100));
    let handle = rank.leave().into_threaded().unwrap();
    thread::scope(|scope| {
        for (tag, len) in [(0, 0), (1, 8), (2, 3000), (3, large / 8)] {
            let handle = handle.clone();
            scope.spawn(move || {
                for round in 0..rounds {
                    drop(handle.recv_alloc(Match::new(partner, tag), len));
                    let send = handle.send(partner, tag, pattern(round, len));
                    let received = handle.recv_alloc(Match::new(partner, tag), len).wait();
                    assert!(received.into_result().unwrap().1.bytes() == pattern(round, len));
                    send.wait().result.unwrap();
                }
            });
        }
    });
    rank.meet();
    handle.close().wait().result.unwrap();
}

/// Rank 1 makes no call for longer than the peer timeout.
fn serves_while_computing(rank: &mut Rank) {
    let large = rank.large();
    if rank.index == 1 {
        let handle = rank.leave().into_threaded().unwrap();
        let region = handle
            .expose_buffer(Buffer::shared(pattern(5, large)))
            .unwrap();
        handle.send(0, 0, region.key().to_bytes()).detach();
        handle.send(0, 1, pattern(1, large)).detach();
        rank.meet_idle();
        return handle.send(0, 2, pattern(2, large)).detach();
    }
    let key = Key::from_bytes(&rank.recv_vec(Match::new(1, 0), 100).unwrap().1).unwrap();
    let remote = rank.attach(key).unwrap();
    verify(
        5,
        rank.run(Op::get(remote, 0, vec![0; large])).buffer.bytes(),
    );
    rank.take(1, 1, large);
    let (last, longer) = (
        rank.post(Match::new(1, 2), large),
        rank.peer_timeout().mul_f32(1.3),
    );
    assert!(rank.wait_timeout(last, longer).is_none());
    rank.meet();
    rank.collect(last, 1, 2, large);
}
