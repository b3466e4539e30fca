//! shm between ranks that compute, and on a full node.

use std::time::Duration;

use mca_core::link::Sleep;
use mca_runtime::{Endpoint, Match};
use mca_system::{builder, job, on_loopback, pattern, status_number, verify};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::links::{End, until};

fn pair() -> [Endpoint; 2] {
    let [mut a, mut b] = job(&builder(&on_loopback("shm")).build().unwrap());
    a.send(1, 0, &[]).unwrap();
    b.recv(Match::any(), &mut []).unwrap();
    [a, b]
}

#[test]
fn a_receive_of_any_length_needs_nothing_of_a_sender_that_computes() {
    for len in [
        8,
        32 << 10,
        33 << 10,
        128 << 10,
        256 << 10,
        300_000,
        3 << 20,
    ] {
        let [mut sender, mut receiver] = pair();
        // More than the ring holds, where they are long.
        let sends = [(); 8].map(|()| sender.isend(1, 1, pattern(len as u64, len)));
        for _ in sends {
            let receive = receiver.irecv(Match::new(0, 1), vec![0; len]);
            let done = receiver.wait_timeout(receive, Duration::from_secs(30));
            verify(len as u64, done.unwrap().into_result().unwrap().1.bytes());
        }
        sends
            .into_iter()
            .for_each(|send| assert!(sender.wait(send).result.is_ok()));
    }
}

#[test]
fn long_messages_that_cross_arrive_whole_by_every_way() {
    let mut ends = pair();
    for len in [1025, 32 << 10, 33_000, 200_001, 1 << 20, (1 << 20) + 77] {
        // Each way has a turn among the first few of a size.
        for seed in 0..12 {
            let mut requests = Vec::from_iter([0, 1].into_iter().flat_map(|rank| {
                let (end, other) = (&mut ends[rank], 1 - rank as u32);
                let send = end.isend(other, 1, pattern(seed, len));
                [send, end.irecv(Match::new(other, 1), vec![0; len])].map(|it| (rank, it))
            }));
            until(|| {
                requests.retain(|&(rank, request)| {
                    ends[rank].progress();
                    let done = ends[rank].test(request).map(|it| it.into_result().unwrap());
                    done.map(|(_, buffer)| verify(seed, buffer.bytes()))
                        .is_none()
                });
                requests.is_empty()
            });
        }
    }
}

#[test]
fn a_send_of_up_to_a_mebibyte_ends_while_its_receiver_computes() {
    let [mut sender, mut receiver] = pair();
    for is_posted_first in [true, true, true, true, false, false, false, false] {
        let start = |receiver: &mut Endpoint| receiver.irecv(Match::new(0, 1), vec![0; 1 << 20]);
        let early = is_posted_first.then(|| start(&mut receiver));
        let send = sender.isend(1, 1, pattern(1, 1 << 20));
        receiver.progress();
        let receive = early.unwrap_or_else(|| start(&mut receiver));
        assert!(sender.wait_timeout(send, Duration::from_secs(30)).is_some());
        verify(1, receiver.wait(receive).into_result().unwrap().1.bytes());
    }
}

#[test]
fn a_long_message_leaves_room_for_short_ones_while_its_receiver_computes() {
    let [mut sender, mut receiver] = pair();
    let send = sender.isend(1, 1, pattern(1, 8 << 20));
    let receive = receiver.irecv(Match::new(0, 1), vec![0; 8 << 20]);
    receiver.progress();
    (0..100).for_each(|_| _ = sender.progress());
    assert!(sender.try_send(1, 2, &[0; 32 << 10]));
    until(|| {
        sender.progress();
        (receiver.test(receive)).is_some_and(|done| done.result.is_ok())
    });
    assert!(sender.wait(send).result.is_ok());
}

/// A hub, and so many ends that have each reached it.
fn star(count: u32) -> (End, Vec<End>) {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut hub = End::new("shm");
    let spoke = |peer| {
        let mut end = End::new("shm");
        end.add(0, &hub);
        hub.add(peer, &end);
        end.reach(0, &mut hub);
        end
    };
    let spokes = (0..count).map(spoke).collect();
    (hub, spokes)
}

#[test]
fn a_neighbour_that_has_long_been_idle_is_heard_by_the_next_poll() {
    let (mut hub, mut spokes) = star(150);
    for (peer, spoke) in (0..).zip(&mut spokes) {
        for _ in 0..4 {
            hub.now += Duration::from_millis(10);
            hub.poll();
        }
        assert!(peer % 2 == 0 || hub.link.arm() != Sleep::No);
        hub.heard.frames.clear();
        assert!(spoke.link.send(0, [9; 2], b"now"));
        hub.link.poll(&mut hub.heard);
        assert_eq!(hub.heard.frames, [(peer, 9, 3)]);
    }
}

#[test]
fn rings_keep_to_the_budget_as_neighbours_come_one_by_one() {
    if !mca_testkit::is_alone() {
        return;
    }
    let (mut hub, mut spokes) = star(0);
    for peer in 0..200 {
        let spoke = spokes.push_mut(End::new("shm"));
        spoke.add(0, &hub);
        hub.add(peer, spoke);
        // The spoke begins before the hub has told it a share.
        for _ in 0..4 {
            while spoke.link.send(0, [0; 2], &[1; 32 << 10]) {}
            while hub.link.send(peer, [0; 2], &[1; 32 << 10]) {}
            until(|| {
                [&mut hub, spoke].into_iter().all(|end| {
                    end.heard.frames.clear();
                    end.poll();
                    end.heard.frames.is_empty()
                })
            });
        }
    }
    for _ in 0..3 {
        spokes.iter_mut().chain([&mut hub]).for_each(End::poll);
    }
    // Each page is mapped at both its ends.
    let mebibytes = status_number("self", "RssShmem") / 2 / 1024;
    assert!((4..13).contains(&mebibytes), "{mebibytes} MiB");
}
