//! ofi's bulk frames over sockets, which pass through bounce buffers, when an end stops at any stage.

use std::time::{Duration, Instant};

use crate::links::send_bulk_frames;
use crate::support::{End, bouncing_ways, pass, pattern, span, until};

/// How many times each end is polled before one stops: from before the read until its bytes are on their way.
const TURNS: [usize; 5] = [0, 1, 2, 3, 5];
/// Far more than the sockets hold.
const LONG: usize = 96 << 20;

/// Sends `body` from end 0 to the first place of another.
fn offer(ends: &mut [End], to: usize, body: &mut [u8]) {
    pass(ends, 0, to, b"before");
    ends[to].record.places = vec![vec![0; body.len()]];
    // SAFETY: callers keep the body until it is done or the peer is removed.
    until(ends, |ends| unsafe {
        ends[0].link.send_bulk(to as u32, [0, 0], span(body), 7)
    });
}

fn take_turns(ends: &mut [End], turns: usize) {
    (0..turns).for_each(|_| ends.iter_mut().for_each(End::poll));
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn bulk_frames_land_in_their_places() {
    send_bulk_frames(bouncing_ways());
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn a_receiver_that_wakes_after_its_removal_is_not_given_the_bytes_of_another() {
    let (mut first, mut second) = (vec![1; LONG], vec![2; LONG]);
    for way in bouncing_ways() {
        for turns in TURNS {
            let mut ends = way.job(3);
            offer(&mut ends, 2, &mut first);
            take_turns(&mut ends, turns);
            assert!(ends[0].link.drain_peer(2), "the body is still lent");
            ends[0].link.remove_peer(2);

            offer(&mut ends[..2], 1, &mut second);
            until(&mut ends[..2], |ends| ends[0].record.done == [(7, 0)]);
            assert!(ends[1].record.places[0] == second);

            until(&mut ends, |ends| {
                ends[2].record.placed + ends[2].record.failed.len() > 0
            });
            assert_eq!(
                (ends[2].record.placed, &ends[2].record.failed),
                (0, &vec![0])
            );
            let error = ends[2].record.errors[0].to_string();
            assert!(error.contains("given up on this end"), "{error}");
            assert!(!ends[2].record.places[0].contains(&2));
            pass(&mut ends, 0, 1, b"after");
            assert!(ends[0].record.failed.is_empty() && ends[0].record.done.len() == 1);
        }
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn a_sender_that_wakes_after_its_removal_writes_nothing() {
    let mut body = vec![1; LONG];
    for way in bouncing_ways() {
        for turns in TURNS {
            let mut ends = way.job(3);
            offer(&mut ends, 1, &mut body);
            take_turns(&mut ends, turns);
            assert!(ends[1].link.drain_peer(0), "the place is still lent");
            ends[1].link.remove_peer(0);
            take_turns(&mut ends, 2000);
            pass(&mut ends, 2, 1, b"after");
            let record = &ends[1].record;
            assert!(record.placed == 0 && record.failed.is_empty());
            assert!(!record.places[0].contains(&1) && ends[0].record.done.is_empty());
        }
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn either_end_may_close_in_a_transfer() {
    let mut body = vec![1; LONG];
    for way in bouncing_ways() {
        for (turns, goes) in TURNS.into_iter().flat_map(|turns| [(turns, 0), (turns, 1)]) {
            let mut ends = way.job(3);
            offer(&mut ends, 1, &mut body);
            take_turns(&mut ends, turns);
            let record = std::mem::replace(&mut ends[goes], way.open(3)).record;
            let (stays, gone) = (1 - goes, goes as u32);
            until(&mut ends, |ends| {
                ends[stays].link.send(gone, [0, 0], b"ping");
                ends[stays].record.failed == [gone]
            });
            ends[stays].link.remove_peer(gone);
            pass(&mut ends, stays, 2, b"after");
            for record in [&record, &ends[stays].record] {
                assert!(record.placed == 0 && record.done.is_empty());
            }
        }
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn a_receiver_that_fetches_nothing_is_offered_little_and_neither_end_holds_a_frame() {
    let cases = |way| [(way, 512 << 10, 4), (way, 50_000, 8)];
    for (way, len, most) in bouncing_ways().iter().flat_map(cases) {
        let (mut ends, mut body) = (way.job(2), pattern(len));
        offer(&mut ends, 1, &mut body);
        let mut send = |_: &_| {
            ends[0].poll();
            // SAFETY: the body outlives the links.
            unsafe { ends[0].link.send_bulk(1, [0, 0], span(&mut body), 7) }
        };
        assert_eq!((0..1000).filter(&mut send).count(), most - 1);
        assert!(!ends[0].link.holds(1) && !ends[0].link.settled(1));
        // Nor does the receiver hold anything while it waits for the sender.
        (0..1000).for_each(|_| ends[1].poll());
        assert!(!ends[1].link.holds(0));
        until(&mut ends, |ends| ends[0].link.settled(1));
        assert_eq!(ends[0].record.done.len(), most);
        assert_eq!(ends[1].record.placed, most);
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn a_short_frame_behind_a_body_that_is_being_read_is_held() {
    let mut body = vec![1; LONG];
    for way in bouncing_ways() {
        let mut ends = way.job(2);
        offer(&mut ends, 1, &mut body);
        for end in [1, 0] {
            (0..1000).for_each(|_| ends[end].poll());
        }
        assert!(ends[0].link.send(1, [0, 0], b"short"));
        ends[0].poll();
        assert!(ends[0].link.holds(1));
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn a_receiver_that_seldom_polls_tells_the_sender_of_all_that_it_reports() {
    let mut body = pattern(50_000);
    for way in bouncing_ways() {
        let mut ends = way.job(2);
        for count in 2..=4 {
            (ends[1].record.placed, ends[0].record.done) = (0, Vec::new());
            ends[1].record.places = vec![vec![0; body.len()]];
            for _ in 0..count {
                // SAFETY: the body outlives the links.
                until(&mut ends, |ends| unsafe {
                    ends[0].link.send_bulk(1, [0, 0], span(&mut body), 7)
                });
            }
            let began = Instant::now();
            while ends[1].record.placed < count {
                assert!(began.elapsed().as_secs() < 20, "no progress");
                (0..50).for_each(|_| ends[0].poll());
                // After so long, a send reads first.
                std::thread::sleep(Duration::from_millis(70));
                ends[1].poll();
            }
            until(&mut ends[..1], |ends| ends[0].record.done.len() == count);
        }
    }
}

#[test]
#[ignore = "needs libfabric 1.18, on which scripts/test-fabrics runs it"]
fn a_peer_with_no_room_is_not_copied_for() {
    for way in bouncing_ways() {
        let mut ends = way.job(2);
        let len = ends[0].link.abilities().max_bulk;
        pass(&mut ends, 0, 1, b"before");
        assert!(ends[0].link.prefers_bulk(1, len));
        while ends[0].link.send(1, [0, 0], b"") {
            ends[0].poll();
        }
        assert!(!ends[0].link.prefers_bulk(1, len));
        until(&mut ends, |ends| ends[0].link.prefers_bulk(1, len));
    }
}
