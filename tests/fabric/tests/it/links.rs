//! The link contract, over loopback.

use std::os::unix::fs::FileExt;

use mca_core::link::{Access, Identity, Outcome, Sleep, Span, Target};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::support::{End, identity, introduce, lending_ways, pass, pattern, span, until, ways};

#[test]
fn frames_of_every_length_come_once_and_in_order() {
    for way in ways("lo") {
        let mut ends = way.job(2);
        let max = ends[0].link.abilities().max_body;
        let bodies: Vec<_> = [0, 1, 8, 32, 33, 1000, max - 1, max].map(pattern).into();
        let mut sent = 0;
        until(&mut ends, |ends| {
            while sent < 3000 && ends[0].link.send(1, [sent as u64, 0], &bodies[sent % 8]) {
                sent += 1;
            }
            sent == 3000 && ends[0].link.settled(1)
        });
        ends.remove(0);
        until(&mut ends, |ends| ends[0].record.frames.len() == 3000);
        for (at, frame) in ends[0].record.frames.iter().enumerate() {
            assert!(
                *frame == (0, [at as u64, 0], bodies[at % 8].clone()),
                "frame {at}"
            );
        }
    }
}

#[test]
fn a_stranger_is_heard_early_and_a_wrong_secret_never() {
    for way in ways("lo") {
        let mut ends = [0, 1, 2].map(|index| way.open(index));
        let (address, wrong) = (
            ends[1].link.address(),
            Identity::new(identity(1).id, [99; 16]),
        );
        ends[2].link.add_peer(1, wrong, &address).unwrap();
        until(&mut ends, |ends| ends[2].link.send(1, [6, 6], b"stray"));
        until(&mut ends, |ends| ends[2].link.settled(1));
        introduce(&mut ends, 0, 1);
        until(&mut ends, |ends| ends[0].link.send(1, [1, 2], b"early"));
        until(&mut ends, |ends| !ends[1].record.early.is_empty());
        introduce(&mut ends, 1, 0);
        pass(&mut ends, 0, 1, b"in time");
        assert_eq!(ends[1].record.early, [(identity(0).id, [1, 2])]);
    }
}

#[test]
fn a_damaged_address_or_key_is_refused() {
    for way in lending_ways() {
        let mut ends = way.job(2);
        let mut address = ends[1].link.address();
        address[3] ^= 1;
        for bad in [&address[..], &address[..5], &[]] {
            assert!(ends[0].link.add_peer(2, identity(2), bad).is_err());
            assert!(
                ends[0]
                    .link
                    .remote_memory()
                    .is_none_or(|memory| memory.import(1, bad).is_err())
            );
        }
    }
}

#[test]
fn bulk_frames_land_in_their_places() {
    for way in lending_ways() {
        let mut ends = way.job(2);
        assert!(ends[0].link.abilities().bulk);
        let mut bodies = [0, 1, 8001, 70_000, 5 << 20].map(pattern);
        ends[1].record.places = bodies.iter().map(|body| vec![0; body.len()]).collect();
        for (at, body) in (0..).zip(&mut bodies) {
            // SAFETY: the bodies outlive the wait below.
            until(&mut ends, |ends| unsafe {
                ends[0].link.send_bulk(1, [at, 0], span(body), at)
            });
        }
        until(&mut ends, |ends| {
            ends[0].record.done.len() == 5 && ends[1].record.placed == 5
        });
        assert!(ends[1].record.places == bodies);
        // SAFETY: it is empty.
        until(&mut ends, |ends| unsafe {
            ends[0].link.send_bulk(1, [99, 0], span(&mut []), 9)
        });
        until(&mut ends, |ends| ends[1].record.failed == [0]);
    }
}

fn finish(ends: &mut [End], outcome: Outcome) {
    assert_eq!(outcome, Outcome::Started);
    until(ends, |ends| !ends[0].record.done.is_empty());
    ends[0].record.done.clear();
}

#[test]
fn puts_and_gets_reach_a_region() {
    for way in lending_ways().iter().filter(|way| way.1.remote_memory) {
        let (mut source, mut copy) = (pattern(2 << 20), vec![0; 2 << 20]);
        let (mut ends, mut key, file) = (way.job(2), Vec::new(), tempfile::tempfile().unwrap());
        file.set_len(3 << 20).unwrap();
        let (access, sharing) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: a new mapping, which is never unmapped.
        let region =
            unsafe { mmap(std::ptr::null_mut(), 3 << 20, access, sharing, &file, 0) }.unwrap();
        let owner = ends[1].link.remote_memory().unwrap();
        let access = Access::Region(std::os::fd::AsFd::as_fd(&file));
        // SAFETY: the region outlives the links.
        let registered =
            unsafe { owner.register(Span::new(region.cast(), 3 << 20), access) }.unwrap();
        owner.export(registered, 0, &mut key).unwrap();
        let key = ends[0]
            .link
            .remote_memory()
            .unwrap()
            .import(1, &key)
            .unwrap();
        let at = |offset| Target::new(1, key, offset);
        // SAFETY: the source outlives the links.
        let put = unsafe {
            ends[0]
                .link
                .remote_memory()
                .unwrap()
                .put(span(&mut source), at(64), 1)
        };
        finish(&mut ends, put);
        file.read_exact_at(&mut copy, 64).unwrap();
        assert!(copy == source);
        copy.fill(0);
        // SAFETY: so does the copy.
        let get = unsafe {
            ends[0]
                .link
                .remote_memory()
                .unwrap()
                .get(span(&mut copy), at(64), 2)
        };
        finish(&mut ends, get);
        assert!(copy == source);
        // SAFETY: as above.
        unsafe {
            ends[0]
                .link
                .remote_memory()
                .unwrap()
                .put(span(&mut source), at(2 << 20), 4)
        };
        until(&mut ends, |ends| ends[0].record.failed == [1]);
    }
}

#[test]
fn a_sleeper_wakes_for_a_frame() {
    for way in ways("lo") {
        let mut ends = way.job(2);
        pass(&mut ends, 0, 1, b"connect");
        until(&mut ends, |ends| ends[0].link.settled(1));
        until(&mut ends, |ends| ends[1].link.arm() == Sleep::UntilReadable);
        assert!(ends[0].link.send(1, [0, 0], b"wake"));
        let mut watched = [PollFd::from_borrowed_fd(
            ends[1].link.descriptor().unwrap(),
            PollFlags::IN,
        )];
        assert_eq!(
            poll(
                &mut watched,
                Some(&Timespec {
                    tv_sec: 20,
                    tv_nsec: 0
                })
            ),
            Ok(1)
        );
    }
}

/// Starts a transfer from end 2 to end 0 or back, too long for the sockets to hold.
fn start_transfer(ends: &mut [End], from: usize, body: &mut [u8]) {
    let to = 2 - from;
    pass(ends, 0, 1, b"before");
    ends[to].record.places = vec![vec![0; body.len()]];
    // SAFETY: callers keep the body for longer than the links.
    until(ends, |ends| unsafe {
        ends[from].link.send_bulk(to as u32, [0, 0], span(body), 0)
    });
    until(ends, |ends| ends[to].record.places[0][4096] != 0);
}

#[test]
fn a_peer_that_dies_in_a_transfer_fails_alone() {
    // A link with no remote memory is one that leaks its endpoint when dropped, and so cannot play dead.
    for (way, from) in lending_ways()
        .iter()
        .filter(|way| way.1.remote_memory)
        .flat_map(|way| [(way, 0), (way, 2)])
    {
        let mut body = vec![1; 32 << 20];
        let mut ends = way.job(3);
        start_transfer(&mut ends, from, &mut body);
        ends.pop();
        // rxm tells a sender nothing, and leaves it to the deadline above.
        if way.1.driver.ends_with("rxm") && from == 0 {
            ends[0].link.remove_peer(2);
        } else {
            until(&mut ends, |ends| ends[0].record.failed == [2]);
        }
        pass(&mut ends, 0, 1, b"after");
    }
}

#[test]
fn a_peer_removed_in_a_transfer_touches_nothing_more() {
    for (way, from) in ways("lo")
        .iter()
        .filter(|way| way.0.describe().name == "ofi")
        .flat_map(|way| [(way, 0), (way, 2)])
    {
        let mut body = vec![1; 32 << 20];
        let mut ends = way.job(3);
        start_transfer(&mut ends, from, &mut body);
        ends[0].link.remove_peer(2);
        // What end 0 had lent is now its own again.
        if from == 0 {
            body.fill(2)
        } else {
            ends[0].record.places[0].fill(0)
        }
        let mut polls = 0..2000;
        until(&mut ends, |_| polls.next().is_none());
        let (place, stale) = (
            &ends[2 - from].record.places[0],
            if from == 0 { 2 } else { 1 },
        );
        assert!(!place.contains(&stale));
        assert_eq!((ends[0].record.placed, ends[0].record.done.len()), (0, 0));
        // The other peer goes on, or is told that the endpoint had to close.
        if ends[0].record.failed != [1] {
            pass(&mut ends, 0, 1, b"after");
        }
    }
}

#[test]
fn a_peer_removed_with_its_socket_full_may_close_later() {
    for way in ways("lo") {
        let mut ends = way.job(3);
        pass(&mut ends, 0, 2, b"there");
        pass(&mut ends, 2, 0, b"back");
        let body = pattern(ends[0].link.abilities().max_body);
        while ends[0].link.send(2, [0, 0], &body) {
            ends[0].poll();
        }
        ends[0].link.remove_peer(2);
        ends[2].link.remove_peer(0);
        pass(&mut ends, 0, 1, b"meanwhile");
        ends.pop();
        (0..100).for_each(|_| pass(&mut ends, 0, 1, b"after"));
        assert!(ends[0].record.failed.is_empty());
    }
}
