//! Peers and strangers that come and go.

use mca_core::link::Sleep;
use mca_system::{Footprint, heap};

use super::end::{End, identity, until};

fn held() -> [usize; 2] {
    let footprint = Footprint::now();
    [footprint.descriptors.len(), footprint.segments.len()]
}

fn a_death_is_a_hang_up_after_the_last_frame(transport: &str) {
    let (mut a, mut b) = End::pair(transport);
    let abilities = a.link.abilities();
    assert!(abilities.reports_death && abilities.holds_frames == (transport == "tcp"));
    (0..60).for_each(|number| a.send(0, number, &[0; 1000]));
    drop(a);
    assert!(b.await_failure().is_hang_up());
    assert!(b.heard.frames.iter().map(|frame| frame.1).eq(0..60));

    let (mut a, b) = End::pair(transport);
    drop(b);
    a.send(0, 0, b"");
    assert!(a.await_failure().is_hang_up());
}

fn departed_peers_leave_nothing(transport: &str) {
    if !mca_testkit::is_alone() {
        return;
    }
    let mut server = End::new(transport);
    let mut serve = |peers: std::ops::Range<u32>| {
        for peer in peers {
            if peer % 100 == 0 {
                let mut worker = End::new(transport);
                worker.add(0, &server);
                server.add(peer, &worker);
                worker.reach(0, &mut server);
                server.reach(peer, &mut worker);
            } else {
                let address = server.link.address();
                server.link.add_peer(peer, identity(), &address).unwrap();
            }
            assert!(server.link.drain_peer(peer));
            server.link.remove_peer(peer);
        }
        assert_eq!(server.link.arm(), Sleep::UntilReadable);
        (held(), heap())
    };
    let (early, late) = (serve(0..5000), serve(5000..25_000));
    assert_eq!(early.0, late.0);
    assert!(late.1 < early.1 + 20_000, "{early:?} grew to {late:?}");
}

fn strangers_that_send_and_exit_are_heard_and_let_go(transport: &str) {
    if !mca_testkit::is_alone() {
        return;
    }
    let (mut server, mut healthy) = (End::new(transport), End::new(transport));
    healthy.add(0, &server);
    let (before, mut sent) = (held(), Vec::new());
    for serial in 1..=1200 {
        let mut worker = End::new(transport);
        worker.add(0, &server);
        for number in 0..2 {
            worker.send(0, number, &[0; 100]);
            sent.push((worker.identity.id, number));
        }
        // Some are seen alive, and the others only as a crowd that has gone.
        if serial > 100 && serial % 3 == 0 {
            server.poll();
        }
    }
    until(|| {
        server.poll();
        server.heard.early.len() == sent.len() && held() == before
    });
    sent.sort_by_key(|frame| frame.0);
    server.heard.early.sort_by_key(|frame| frame.0);
    assert_eq!(server.heard.early, sent);

    healthy.send(0, 9, b"");
    (0..3).for_each(|_| server.poll());
    assert_eq!(server.link.arm(), Sleep::UntilReadable);
    server.add(0, &healthy);
    until(|| {
        server.poll();
        server.heard.frames == [(0, 9, 0)]
    });
}

fn a_stranger_that_has_gone_fails_as_soon_as_it_is_added(transport: &str) {
    let (mut server, mut worker) = (End::new(transport), End::new(transport));
    worker.add(0, &server);
    worker.send(0, 5, b"");
    let (identity, address) = (worker.identity, worker.link.address());
    drop(worker);
    until(|| {
        server.poll();
        server.heard.early == [(identity.id, 5)] && server.link.arm() == Sleep::UntilReadable
    });
    server.link.add_peer(0, identity, &address).unwrap();
    assert!(!server.link.send(0, [0; 2], b""), "it was lost in silence");
    assert!(server.await_failure().is_hang_up());
}

fn a_removed_peer_that_connects_late_hears_at_once(transport: &str) {
    let (mut late, mut server) = End::pair(transport);
    server.link.remove_peer(0);
    late.send(0, 0, b"");
    until(|| {
        server.poll();
        late.poll();
        !late.heard.failures.is_empty()
    });
    assert!(late.await_failure().is_hang_up());
    let heard = &server.heard;
    assert!(heard.frames.is_empty() && heard.early.is_empty() && heard.failures.is_empty());
}

fn a_poll_takes_a_bounded_share_of_a_flood_and_starves_nobody(transport: &str) {
    let mut hub = End::new(transport);
    let mut crowd: Vec<End> = (0..80).map(|_| End::new(transport)).collect();
    for (peer, end) in (0..).zip(&mut crowd) {
        end.add(0, &hub);
        hub.add(peer, end);
        end.reach(0, &mut hub);
    }
    let mut is_heard = [false; 80];
    for _ in 0..100 {
        for end in &mut crowd {
            end.poll();
            (0..4).for_each(|_| _ = end.link.send(0, [0; 2], &[0; 30_000]));
            end.link.flush();
        }
        hub.heard.frames.clear();
        hub.poll();
        let bytes: usize = hub.heard.frames.iter().map(|frame| frame.2).sum();
        assert!(bytes < 5 << 18, "one poll took {bytes} bytes");
        (hub.heard.frames.iter()).for_each(|frame| is_heard[frame.0 as usize] = true);
        if is_heard == [true; 80] {
            return;
        }
    }
    panic!("some were never heard: {is_heard:?}");
}

crate::on_tcp_and_shm!(
    a_death_is_a_hang_up_after_the_last_frame,
    departed_peers_leave_nothing,
    strangers_that_send_and_exit_are_heard_and_let_go,
    a_stranger_that_has_gone_fails_as_soon_as_it_is_added,
    a_removed_peer_that_connects_late_hears_at_once,
    a_poll_takes_a_bounded_share_of_a_flood_and_starves_nobody
);
