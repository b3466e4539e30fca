//! Receives of unknown size, claims, tag spaces, and requests that are given up.

use std::time::Duration;

use mca_runtime::{CommId, Match, Op, TransferError};

use super::Case;
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new("request::unknown_size", 2, unknown_size),
    Case::new("request::claim", 2, claim),
    Case::new("request::tag_spaces", 2, tag_spaces),
    Case::new("request::sendrecv_in_a_ring", 3, sendrecv_in_a_ring),
    Case::new("request::wait_for_any", 3, wait_for_any),
    Case::new("request::retract", 2, retract),
    Case::new("request::release", 2, release),
    Case::new("request::timeouts_lose_nothing", 2, timeouts_lose_nothing),
];

fn unknown_size(rank: &mut Rank) {
    let (partner, lens) = (rank.partner(), [0, 1, 5000, rank.large()]);
    for is_posted_first in [true, false] {
        let post = |rank: &mut Rank, max_len| rank.submit(Op::recv_alloc(Match::any(), max_len));
        let early = is_posted_first.then(|| lens.map(|len| post(rank, len)));
        rank.meet();
        let sends = lens.map(|len| rank.offer(partner, len as u64, len));
        rank.linger();
        let receives = early.unwrap_or_else(|| lens.map(|_| post(rank, usize::MAX)));
        for (receive, len) in receives.into_iter().zip(lens) {
            assert!(rank.wait(receive).buffer.into_vec() == pattern(len as u64, len));
        }
        rank.complete(sends);
    }
    for len in [9, rank.large()] {
        let send = rank.offer(partner, 1, len);
        let error = rank.recv_vec(Match::any(), len - 1).unwrap_err();
        assert!(matches!(error, TransferError::TooLong { len: told, .. } if told == len));
        rank.complete([send]);
    }
    rank.converse(partner);
}

fn claim(rank: &mut Rank) {
    let partner = rank.partner();
    for len in [8, rank.large()] {
        let sends = [1, 2].map(|tag| rank.offer(partner, tag, len));
        let first = rank
            .run(Op::claim(Match::any()))
            .output
            .into_message()
            .unwrap();
        let second = rank.until(|endpoint| endpoint.claim(Match::any()).unwrap());
        assert_eq!(
            (first.status().tag, second.status().tag, second.status().len),
            (1, 2, len)
        );
        assert_eq!(rank.probe(Match::any()), Ok(None));
        let receive = rank.submit(Op::recv_claimed(second, vec![0; len]));
        rank.collect(receive, partner, 2, len);
        drop(first);
        rank.take(partner, 1, len);
        rank.complete(sends);
        rank.meet();
    }
}

fn tag_spaces(rank: &mut Rank) {
    let (partner, library) = (rank.partner(), CommId::named("library"));
    for len in [8, rank.large()] {
        let anything = rank.post(Match::any(), len);
        rank.meet();
        let theirs = rank.submit(Op::send(partner, 7, pattern(99, len)).comm(library));
        rank.give(partner, 7, len);
        rank.collect(anything, partner, 7, len);
        assert_eq!(rank.probe(Match::any().comm(CommId::new(1))), Ok(None));
        let (status, bytes) = rank.recv_vec(Match::any().comm(library), len).unwrap();
        assert_eq!((status.comm, status.tag, status.len), (library, 7, len));
        verify(99, &bytes);
        rank.complete([theirs]);
    }
}

fn sendrecv_in_a_ring(rank: &mut Rank) {
    let (next, before) = ((rank.index + 1) % 3, (rank.index + 2) % 3);
    for len in [1, rank.large() / 4] {
        let (from, mut into) = (vec![rank.index as f32; len], vec![-1f32; len]);
        let status = rank.sendrecv(next, 3, &from, Match::new(before, 3), &mut into);
        assert!(status.unwrap().len == 4 * len && into == vec![before as f32; len]);
    }
}

fn wait_for_any(rank: &mut Rank) {
    if rank.index > 0 {
        rank.take(0, 0, 0);
        return rank.give(0, 1, 8);
    }
    let post = |peer| rank.submit(Op::recv(Match::new(peer, 1), vec![0; 8]).cookie(peer.into()));
    let receives = [1, 2].map(post);
    assert!(rank.wait_any(&receives, Duration::from_millis(5)).is_none());
    rank.give(2, 0, 0);
    assert_eq!(rank.wait_any(&receives, Duration::MAX).unwrap().cookie, 2);
    rank.give(1, 0, 0);
    assert_eq!(rank.wait_next(Duration::MAX).unwrap().cookie, 1);
}

fn retract(rank: &mut Rank) {
    let (partner, large) = (rank.partner(), rank.large());
    let send = rank.offer(partner, 1, large);
    rank.until(|endpoint| endpoint.probe(Match::any()).unwrap());
    rank.meet();
    rank.retract(send);
    assert_eq!(rank.error_of(send, large), TransferError::Cancelled);
    rank.meet();
    assert_eq!(rank.probe(Match::any()), Ok(None));

    let receive = rank.post(Match::any(), large);
    rank.meet();
    let send = rank.offer(partner, 2, large);
    rank.retract(send);
    if let Err(error) = rank.wait(send).result {
        // It had not left the queue.
        assert_eq!(error, TransferError::Cancelled);
        rank.give(partner, 2, large);
    }
    rank.collect(receive, partner, 2, large);
}

fn release(rank: &mut Rank) {
    let partner = rank.partner();
    for len in [8, rank.large()] {
        let requests = [
            rank.offer(partner, 1, len),
            rank.post(Match::any(), len),
            rank.offer(partner, 2, len),
        ];
        requests
            .into_iter()
            .for_each(|request| rank.release(request));
        rank.take(partner, 2, len);
        rank.until(|endpoint| (endpoint.requests() == 0).then_some(()));
        assert!(rank.next_completion().is_none());
        rank.meet();
    }
}

fn timeouts_lose_nothing(rank: &mut Rank) {
    let large = rank.large();
    if rank.index == 1 {
        rank.meet();
        return (0..4).for_each(|tag| rank.give(0, tag, 4 * large));
    }
    let brief = |len| Op::recv(Match::any(), vec![0; len]).timeout(Duration::ZERO);
    let early = rank.submit(brief(5));
    assert_eq!(rank.error_of(early, 5), TransferError::TimedOut);
    rank.meet();
    for tag in 0..4 {
        rank.until(|endpoint| endpoint.probe(Match::any()).unwrap());
        match rank.run(brief(4 * large)).into_result() {
            Ok((_, buffer)) => verify(tag, buffer.bytes()),
            Err(error) => {
                assert_eq!(error, TransferError::TimedOut);
                let again = rank.post(Match::any(), 4 * large);
                rank.collect(again, 1, tag, 4 * large);
            }
        }
    }
}
