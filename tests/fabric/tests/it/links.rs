//! The link contract, over loopback.

use std::os::unix::fs::FileExt;

use mca_core::link::{Access, Identity, Outcome, RemoteMemory, Sleep, Span, Target};
use mca_testkit::Namespace;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::support::{
    End, Way, again, identity, introduce, is_inside, lending_ways, pass, pattern, span, this_host,
    until, ways,
};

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
    for way in ways("lo").into_iter().chain(lending_ways()) {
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
fn gpu_memory_is_taken_neither_by_ucx_nor_by_ofi_over_tcp() {
    let (gpu, mut host) = (crate::mock_gpu::MockGpu::new(4096), this_host());
    host.gpus.push(Default::default());
    for way in ways("lo").into_iter().chain(lending_ways()) {
        let mut end = way.try_open(&host, 0).unwrap();
        if let Some(memory) = end.link.remote_memory() {
            // SAFETY: it outlives the link.
            let made = unsafe { memory.register_gpu(gpu.memory, Access::Local, &gpu) };
            let error = made.unwrap_err().to_string();
            assert!(way.is_ucx() && error.contains("verbs or ofi"), "{error}");
        }
    }
}

#[test]
fn bulk_frames_land_in_their_places() {
    send_bulk_frames(lending_ways());
}

pub(crate) fn send_bulk_frames(ways: Vec<Way>) {
    for way in ways {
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
    for way in lending_ways() {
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
        let key = memory(&mut ends).import(1, &key).unwrap();
        let at = |offset| Target::new(1, key, offset);
        // SAFETY: the source outlives the links.
        let put = unsafe { memory(&mut ends).put(span(&mut source), at(64), 1) };
        finish(&mut ends, put);
        file.read_exact_at(&mut copy, 64).unwrap();
        assert!(copy == source);
        copy.fill(0);
        // SAFETY: so does the copy.
        let get = unsafe { memory(&mut ends).get(span(&mut copy), at(64), 2) };
        finish(&mut ends, get);
        assert!(copy == source);
        // SAFETY: as above.
        unsafe { memory(&mut ends).put(span(&mut source), at(2 << 20), 4) };
        until(&mut ends, |ends| ends[0].record.failed == [1]);
    }
}

#[test]
fn a_sleeper_wakes_for_a_frame() {
    for way in ways("lo") {
        let mut ends = way.job(2);
        pass(&mut ends, 0, 1, b"connect");
        // Its descriptor is never quiet.
        if way.1.driver == "net" {
            assert!(matches!(ends[1].link.arm(), Sleep::AtMost(_)));
            continue;
        }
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

#[test]
fn the_callers_own_memory_is_reached_again_and_again() {
    for way in lending_ways() {
        for access in [Access::Read, Access::ReadWrite] {
            let (mut owned, mut copy) = (pattern(1 << 20), vec![0; 70_000]);
            let (mut ends, mut key) = (way.job(2), Vec::new());
            let owner = ends[1].link.remote_memory().unwrap();
            // SAFETY: the memory outlives the links.
            let registered = unsafe { owner.register(span(&mut owned[3..]), access) }.unwrap();
            owner.export(registered, 0, &mut key).unwrap();
            let key = memory(&mut ends).import(1, &key).unwrap();
            for offset in [0, 500_000, 900_001] {
                let at = Target::new(1, key, offset as u64);
                // SAFETY: so does the copy.
                let get = unsafe { memory(&mut ends).get(span(&mut copy), at, 1) };
                finish(&mut ends, get);
                assert!(copy == pattern(1 << 20)[3 + offset..][..70_000]);
                if matches!(access, Access::ReadWrite) {
                    copy.reverse();
                    // SAFETY: as above.
                    let put = unsafe { memory(&mut ends).put(span(&mut copy), at, 2) };
                    finish(&mut ends, put);
                    assert!(copy == owned[3 + offset..][..70_000]);
                }
            }
        }
    }
}

fn memory(ends: &mut [End]) -> &mut dyn RemoteMemory {
    ends[0].link.remote_memory().unwrap()
}

#[test]
fn frames_that_a_link_does_not_hold_arrive_with_no_more_polls_of_their_sender() {
    if !is_inside() {
        let Some(host) = Namespace::new() else { return };
        // With loopback's own, the sockets would have room for all that ofi lets a peer leave unread.
        host.run("ip link set lo mtu 1500");
        let unstaged =
            ["FI_TCP_STAGING_SBUF_SIZE", "FI_NET_STAGING_SBUF_SIZE"].map(|name| (name, "0"));
        return drop(again(&host, |command| command.envs(unstaged)));
    }
    for (way, len) in ways("lo").iter().flat_map(|way| [(way, 0), (way, 8000)]) {
        let (mut ends, body) = (way.job(2), pattern(len));
        pass(&mut ends, 0, 1, b"there");
        pass(&mut ends, 1, 0, b"back");
        until(&mut ends, |ends| ends[0].link.settled(1));
        let mut has_left = |_: &_| {
            let is_taken = ends[0].link.send(1, [0, 0], &body);
            (0..10).for_each(|_| ends[0].poll());
            is_taken && !ends[0].link.holds(1)
        };
        let gone = (0..4000).take_while(&mut has_left).count();
        assert!(gone > 0 && ends[0].link.holds(1), "no socket has filled");
        until(&mut ends[1..], |ends| ends[0].record.frames.len() >= gone);
    }
}
