//! Threads that make a shared endpoint's progress while they wait.

use std::time::Duration;

use mca_runtime::{
    Buffer, Context, Driver, Handle, Match, Op, Pending, Sources, Status, TransferError,
};

/// Each is the other's peer 0. They never spin, so that every wait sleeps.
fn pair() -> [(Handle, Driver); 2] {
    pair_with(Sources::none())
}

fn pair_with(sources: Sources) -> [(Handle, Driver); 2] {
    let sources = sources.set("transport", "shm");
    let builder = Context::builder().sources(sources.set("transport_spin_time", "0"));
    let context = builder.build().unwrap();
    let ends = [(); 2].map(|()| context.open().unwrap().into_shared().unwrap());
    for (own, other) in [(0, 1), (1, 0)] {
        ends[own].0.add_peer(ends[other].0.card()).unwrap();
    }
    ends
}

fn finish(pending: Pending) -> (Status, Buffer) {
    pending.wait().into_result().unwrap()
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

#[test]
fn a_forfeited_receive_outlasts_its_timeout_and_leaves_its_message_once() {
    let [(sender, _first), (receiver, _second)] =
        pair_with(Sources::none().set("transport_rndv_mode", "am"));
    finish(sender.send(0, 0, Vec::new()));
    finish(receiver.recv_alloc(Match::any(), 0));
    let long = sender.send(0, 1, vec![7; 8 << 20]);
    let op = Op::recv(Match::any(), vec![0; 8 << 20]).timeout(Duration::from_millis(1));
    // Only a wait makes progress, so the RTS must be in before the receive is posted.
    let mut other = receiver.recv_alloc(Match::new(0, 9), 0);
    assert!(other.drive(Duration::from_millis(20), || true).is_none());
    let mut receive = receiver.submit(op);
    receive.forfeit();
    assert!(receive.drive(Duration::from_millis(50), || true).is_none());

    std::thread::scope(|scope| {
        scope.spawn(|| [long, sender.send(0, 2, vec![8])].map(finish));
        assert_eq!(receive.wait().result, Err(TransferError::Cancelled));
        for expected in [vec![7; 8 << 20], vec![8]] {
            assert!(finish(receiver.recv_alloc(Match::any(), 8 << 20)).1.bytes() == expected);
        }
    });
}

#[test]
fn a_lone_wait_that_can_never_end_is_told_so_unless_it_has_a_timeout() {
    let [(handle, _first), _] = pair();
    let own = Match::new(handle.add_peer(handle.card()).unwrap(), 0);
    let outcome = |op| handle.submit(op).drive_alone(|| true).unwrap().result;
    let receive = || Op::recv(own, Vec::new());
    assert_eq!(outcome(receive()), Err(TransferError::NoPeers));
    let timed = receive().timeout(Duration::from_millis(5));
    assert_eq!(outcome(timed), Err(TransferError::TimedOut));
}
