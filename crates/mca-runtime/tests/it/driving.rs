//! Threads that make a shared endpoint's progress while they wait.

use std::time::Duration;

use mca_runtime::{Buffer, Context, Driver, Handle, Match, Pending, Sources, Status};

/// Each is the other's peer 0. They never spin, so that every wait sleeps.
fn pair() -> [(Handle, Driver); 2] {
    let sources = Sources::none().set("transport", "shm");
    let builder = Context::builder().sources(sources.set("transport_spin_time", "0"));
    let context = builder.build().unwrap();
    let ends = [(); 2].map(|()| context.open().unwrap().into_shared().unwrap());
    for (own, other) in [(0, 1), (1, 0)] {
        ends[own].0.add_peer(ends[other].0.card()).unwrap();
    }
    ends
}

fn finish(mut pending: Pending) -> (Status, Buffer) {
    let done = pending.drive(Duration::MAX, || true);
    done.unwrap().into_result().unwrap()
}

#[test]
fn several_threads_wait_at_once_with_no_driver_turning() {
    let [(asker, _first), (echoer, _second)] = pair();
    std::thread::scope(|scope| {
        for (tag, len) in [(0, 8), (1, 8), (2, 300_000)] {
            let (asker, echoer) = (&asker, &echoer);
            scope.spawn(move || {
                for _ in 0..200 {
                    let (_, bytes) = finish(echoer.recv_alloc(Match::new(0, tag), len));
                    finish(echoer.send(0, tag, bytes));
                }
            });
            scope.spawn(move || {
                for round in 0..200 {
                    finish(asker.send(0, tag, vec![round; len]));
                    let (_, bytes) = finish(asker.recv_alloc(Match::new(0, tag), len));
                    assert!(bytes.bytes() == vec![round; len]);
                }
            });
        }
    });
}

#[test]
fn a_wait_that_is_given_up_leaves_its_request_under_way() {
    let [(sender, _first), (receiver, _second)] = pair();
    let mut receive = receiver.recv_alloc(Match::any(), 8);
    assert!(receive.test().is_none());
    assert!(receive.drive(Duration::from_millis(5), || true).is_none());
    assert!(receive.drive(Duration::MAX, || false).is_none());
    finish(sender.send(0, 3, vec![1]));
    assert_eq!(finish(receive).0.tag, 3);
}
