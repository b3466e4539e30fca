//! Peers that are removed and met anew.

use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Command;

use mca_core::link::{Access, Outcome, Span, Target};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::parting::descriptors;
use crate::support::{End, alone, identity, lending_ways, pass, span, until, ways};

/// Has ends 0 and 1 renew each other, each as soon as it is drained.
#[track_caller]
fn renew(ends: &mut [End], round: u64) {
    let mut left = vec![(0, 1), (1, 0)];
    until(ends, |ends| {
        left.retain(|&(own, other)| {
            let (peer, address) = (other as u32, ends[other].link.address());
            let End { link, record, .. } = &mut ends[own];
            let is_drained = link.drain_peer(peer);
            if is_drained {
                link.remove_peer(peer);
                assert!(link.renew_peer(peer, identity(other), &address, (round + 1) << 32));
                record.failed.retain(|&failed| failed != peer);
                record.frames.clear();
                record.done.clear();
                record.placed = 0;
            }
            !is_drained
        });
        left.is_empty()
    });
}

#[track_caller]
fn talk(ends: &mut [End]) {
    for (from, to) in [(0, 1), (1, 0), (0, 2)] {
        until(ends, |ends| {
            ends[from].link.send(to as u32, [7, 7], b"fresh")
        });
        until(ends, |ends| {
            for End { record, .. } in &*ends {
                assert!(record.failed.is_empty(), "{:?}", record.errors.last());
            }
            !ends[to].record.frames.is_empty()
        });
        assert_eq!(ends[to].record.frames.pop().unwrap().2, b"fresh");
    }
    for End { record, .. } in ends {
        assert!(record.frames.is_empty() && record.early.is_empty());
        assert!(record.done.is_empty() && record.placed == 0);
    }
}

#[test]
fn hundreds_of_renewals_hear_nothing_stale_and_leave_nothing_behind() {
    if !alone() {
        return;
    }
    for way in ways("lo").into_iter().chain(lending_ways()) {
        let (mut ends, mut kept) = (way.job(3), Vec::new());
        for round in 0..200 {
            // One end often connects more times than the other.
            for (own, other) in [(0, 1), (1, 0)].into_iter().take(round % 3) {
                (0..5).for_each(|_| _ = ends[own].link.send(other, [0, 0], b"stale"));
            }
            renew(&mut ends, round as u64);
            if round % 4 != 0 {
                talk(&mut ends);
                kept.push(descriptors());
            }
        }
        let [early, late] = [&kept[50..100], &kept[100..]].map(|part| part.iter().max().unwrap());
        assert!(*late <= early + 8, "{kept:?}");
    }
}

#[test]
fn a_region_is_reached_by_the_key_from_before_a_renewal() {
    let (file, access) = (
        tempfile::tempfile().unwrap(),
        ProtFlags::READ | ProtFlags::WRITE,
    );
    file.set_len(4096).unwrap();
    // SAFETY: a new mapping, which is never unmapped.
    let start = unsafe {
        mmap(
            std::ptr::null_mut(),
            4096,
            access,
            MapFlags::SHARED,
            &file,
            0,
        )
    };
    let region = Span::new(start.unwrap().cast(), 4096);
    for way in lending_ways() {
        let (mut bytes, mut key) = ([0; 8], Vec::new());
        let mut ends = way.job(3);
        let owner = ends[1].link.remote_memory().unwrap();
        // SAFETY: the mapping outlives the links.
        let registered = unsafe { owner.register(region, Access::Region(file.as_fd())) }.unwrap();
        owner.export(registered, 0, &mut key).unwrap();
        for round in 1..4 {
            pass(&mut ends, 0, 1, b"before");
            renew(&mut ends, round);
            talk(&mut ends);
            bytes.copy_from_slice(&round.to_le_bytes());
            let user = ends[0].link.remote_memory().unwrap();
            let target = Target::new(1, user.import(1, &key).unwrap(), 0);
            // SAFETY: the bytes outlive the links, and are left alone until the put has ended.
            let put = unsafe { user.put(span(&mut bytes), target, 5) };
            assert_eq!(put, Outcome::Started);
            until(&mut ends, |ends| ends[0].record.done == [(5, 0)]);
            let mut found = [0; 8];
            file.read_exact_at(&mut found, 0).unwrap();
            assert_eq!(found, bytes);
        }
    }
}

#[test]
fn a_network_that_was_dead_for_several_renewals_is_used_again() {
    if mca_testkit::program("nft").is_none() || !alone() {
        return;
    }
    let nft = |rules| assert!(Command::new("nft").arg(rules).status().unwrap().success());
    for way in ways("lo") {
        let mut ends = way.job(3);
        talk(&mut ends);
        nft(
            "add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }",
        );
        for round in 0..5 {
            let mut tries = 0..50;
            until(&mut ends, |ends| {
                ends[0].link.send(1, [0, 0], b"probe");
                ends[1].link.send(0, [0, 0], b"probe");
                tries.next().is_none()
            });
            renew(&mut ends, round);
        }
        nft("delete table inet cut");
        talk(&mut ends);
    }
}
