//! Peers that die, stop or are removed.

use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{
    End, alone, identity, lending_ways, pass, pattern, remove, span, this_host, until, ways,
};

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
    for (way, from) in lending_ways().iter().flat_map(|way| [(way, 0), (way, 2)]) {
        let mut body = vec![1; 32 << 20];
        let mut ends = way.job(3);
        start_transfer(&mut ends, from, &mut body);
        ends.pop();
        until(&mut ends, |ends| ends[0].record.failed == [2]);
        remove(&mut ends, 2);
        pass(&mut ends, 0, 1, b"after");
    }
}

#[test]
fn a_link_may_close_with_frames_half_received() {
    for way in ways("lo") {
        // The sender stops after more and more polls, and so at each stage of its frames.
        for polls in [1, 2, 4, 8] {
            let mut ends = way.job(2);
            let body = pattern(ends[0].link.abilities().max_body);
            pass(&mut ends, 0, 1, b"before");
            (0..2000)
                .take_while(|_| ends[0].link.send(1, [0, 0], &body))
                .count();
            for (end, polls) in [(1, 200), (0, polls), (1, 2000)] {
                (0..polls).for_each(|_| ends[end].poll());
            }
            let End { link, record, .. } = ends.pop().unwrap();
            drop((link, ends));
            assert!(!record.frames.is_empty() && record.failed.is_empty());
        }
    }
}

#[test]
fn a_receiver_that_takes_nothing_holds_up_its_sender_before_the_library_has_queued_much() {
    for way in ways("lo").iter().filter(|way| !way.is_ucx()) {
        let mut ends = way.job(2);
        pass(&mut ends, 0, 1, b"before");
        let mut send = |_: &_| {
            ends[0].poll();
            ends[0].link.send(1, [0, 0], b"")
        };
        assert!((1000..4000).contains(&(0..100_000).filter(&mut send).count()));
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

#[test]
fn a_peer_that_has_gone_is_known_to_have_hung_up() {
    for way in ways("lo") {
        for has_talked in [true, false] {
            let mut ends = way.job(3);
            assert!(!ends[0].link.abilities().reports_death);
            if has_talked {
                pass(&mut ends, 0, 2, b"there");
                pass(&mut ends, 2, 0, b"back");
            }
            ends.pop();
            until(&mut ends, |ends| {
                // Over TCP, UCX hears unasked. A send that fails first reads as a timeout.
                if !(way.is_ucx() && has_talked) {
                    ends[0].link.send(2, [0, 0], b"ping");
                }
                ends[0].record.failed == [2]
            });
            let error = &ends[0].record.errors[0];
            // UCX does not say why a first connection failed, and 1.13 calls every loss a timeout.
            let is_vague = way.is_ucx() && (!has_talked || error.to_string().contains("timeout"));
            assert!(error.is_hang_up() || is_vague, "{error}");
            remove(&mut ends, 2);
            pass(&mut ends, 0, 1, b"after");
        }
    }
}

#[test]
fn a_peer_that_is_only_busy_is_waited_for() {
    for way in ways("lo") {
        let mut ends = way.job(2);
        let (began, mut sent) = (Instant::now(), 0);
        until(&mut ends[..1], |ends| {
            sent += usize::from(ends[0].link.send(1, [0, 0], b"early"));
            began.elapsed().as_millis() > 400
        });
        until(&mut ends, |ends| ends[1].record.frames.len() == sent);
        ends[1].record.frames.clear();
        pass(&mut ends, 0, 1, b"in time");
        assert_eq!(ends[0].record.errors, []);
    }
}

pub(crate) fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn workers_that_come_and_go_leave_nothing_behind() {
    if !alone() {
        return;
    }
    let host = this_host();
    for way in ways("lo") {
        let (mut ends, mut kept) = (vec![way.open(0)], Vec::new());
        for worker in 1..=24 {
            ends.push(way.try_open(&host, worker).unwrap());
            let (peer, addresses) = (worker as u32, [0, 1].map(|at| ends[at].link.address()));
            (ends[0].link.add_peer(peer, identity(worker), &addresses[1])).unwrap();
            (ends[1].link.add_peer(0, identity(0), &addresses[0])).unwrap();
            for (from, to) in [(1, 0), (0, peer)] {
                until(&mut ends, |ends| ends[from].link.send(to, [0, 0], b"hello"));
                until(&mut ends, |ends| {
                    ends[1 - from].record.frames.pop().is_some()
                });
            }
            remove(&mut ends, peer);
            ends.pop();
            let began = Instant::now();
            until(&mut ends, |_| began.elapsed().as_millis() > 20);
            kept.push(descriptors());
        }
        assert!(kept[23] <= kept[3] + 2, "{kept:?}");
        assert_eq!(ends[0].record.errors, []);
    }
}

#[test]
fn a_lack_of_descriptors_is_named_with_its_remedy() {
    if !alone() {
        return;
    }
    let (host, usual) = (this_host(), getrlimit(Resource::Nofile));
    for way in ways("lo") {
        let mut ends = way.job(2);
        let current = Some(256);
        setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        let mut hoard = Vec::from_iter(std::iter::from_fn(|| tempfile::tempfile().ok()));
        until(&mut ends[..1], |ends| {
            ends[0].link.send(1, [0, 0], b"first");
            ends[0].record.failed == [1]
        });
        hoard.pop();
        let unopened = way.try_open(&host, 2).err().unwrap();
        drop(hoard);
        setrlimit(Resource::Nofile, usual).unwrap();
        for error in [&ends[0].record.errors[0], &unopened] {
            assert!(error.to_string().contains("raise `ulimit -n`"), "{error}");
        }
    }
}
