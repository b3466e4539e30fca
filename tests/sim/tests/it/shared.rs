//! Handles and futures, with a driver that is turned by hand.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use mca_runtime::{Cause, Driver, Event, Match, Op, TransferError, Turn};
use mca_sim::{Cluster, Plan};

use crate::{MOMENT, SCAN, cause, on_any_network, pattern, search};

/// Polls `future` for at most so many turns.
fn drive<T>(
    cluster: &Cluster,
    driver: &Driver,
    future: impl Future<Output = T>,
    turns: usize,
) -> Option<T> {
    let mut future = pin!(future);
    (0..turns).find_map(|_| {
        let _ = driver.turn();
        cluster.step(SCAN / 4);
        match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    })
}

#[test]
fn dropped_receives_lose_and_reorder_nothing() {
    search(20, |seed| {
        let (cluster, mut random) = (
            Cluster::new(&Plan::random(seed), seed),
            fastrand::Rng::with_seed(seed),
        );
        let (handle, driver) = cluster.take(0).into_shared().unwrap();
        let lens = Vec::from_iter((0..20).map(|_| [0, 20, 3000, 100_000][random.usize(..4)]));
        for (serial, &len) in lens.iter().enumerate() {
            let _ = cluster.on(1, |it| {
                it.isend(0, serial as u64, pattern(serial, len).to_vec())
            });
        }
        for (serial, &len) in lens.iter().enumerate() {
            let (status, buffer) = loop {
                // These are never polled, though they may have finished.
                let unpolled = [
                    handle.submit(Op::claim(Match::any())),
                    handle.recv_alloc(Match::any(), 1 << 20),
                ];
                drive(
                    &cluster,
                    &driver,
                    std::future::pending::<()>(),
                    random.usize(..3),
                );
                drop(unpolled);
                let receive = handle.recv(Match::any(), vec![0; len]);
                if let Some(done) = drive(&cluster, &driver, receive, random.usize(..4)) {
                    break done.into_result().unwrap();
                }
            };
            assert!(status.tag == serial as u64 && buffer.bytes() == pattern(serial, len));
        }
        assert_eq!(handle.requests(), 0);
        handle.abort();
    });
}

#[test]
fn a_dropped_send_is_taken_back_and_a_detached_one_outlives_its_handle() {
    on_any_network(10, |cluster| {
        let (handle, driver) = cluster.take(0).into_shared().unwrap();
        assert!(drive(&cluster, &driver, handle.send(1, 1, vec![1; 100_000]), 5).is_none());
        handle.send(1, 2, vec![2; 100_000]).detach();
        drive(&cluster, &driver, std::future::pending::<()>(), 30);
        let receive = cluster.on(1, |it| it.irecv(Match::any(), vec![0; 100_000]));
        drop(handle);
        while driver.turn() != Turn::Ended {
            cluster.step(MOMENT);
        }
        assert_eq!(cluster.on(1, |it| it.wait(receive)).result.unwrap().tag, 2);
    });
}

#[test]
fn a_loss_ends_one_receive_from_any_source_and_is_an_event() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (handle, driver) = cluster.take(0).into_shared().unwrap();
    let [first, second] = [(); 2].map(|()| handle.recv(Match::any(), Vec::new()));
    cluster.take(1).abort();
    assert_eq!(
        cause(drive(&cluster, &driver, first, 9).unwrap().result),
        Some(Cause::Lost)
    );
    cluster.on(2, |it| it.send(0, 0, &[])).unwrap();
    assert!(drive(&cluster, &driver, second, 9).unwrap().result.is_ok());
    let mut events = std::iter::from_fn(|| drive(&cluster, &driver, handle.next_event(), 9));
    assert!(matches!(events.nth(3), Some(Some(Event::Left(1, _)))));
    assert_eq!(events.next(), None, "there is no other");

    let third = handle.recv(Match::any(), Vec::new());
    handle.abort();
    let ended = drive(&cluster, &driver, third, 1).unwrap().result;
    assert!(matches!(ended, Err(TransferError::Ended { .. })));
    assert_eq!(drive(&cluster, &driver, handle.next_event(), 1), Some(None));
}

#[test]
fn a_dropped_receive_that_is_too_short_leaves_its_error_to_the_next() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let (handle, driver) = cluster.take(0).into_shared().unwrap();
    let short = handle.recv(Match::new(1, 0), vec![0; 2]);
    cluster.on(1, |it| it.send(0, 0, b"hello")).unwrap();
    (0..9).for_each(|_| _ = (driver.turn(), cluster.step(MOMENT)));
    drop(short);
    let next = handle.recv(Match::new(1, 0), vec![0; 8]);
    handle.abort();
    let result = next.wait().result;
    assert!(matches!(
        result,
        Err(TransferError::Truncated { len: 5, .. })
    ));
}

#[test]
fn sharing_strands_no_request_and_no_message() {
    let cluster = Cluster::new(&Plan::plain(), 0);
    let mut endpoint = cluster.take(0);
    let _ = (
        endpoint.irecv(Match::any(), vec![0; 8]),
        endpoint.isend(1, 0, vec![1]),
    );
    let (handle, driver) = endpoint.into_shared().unwrap();
    cluster.on(1, |it| it.send(0, 0, b"kept")).unwrap();
    let done = drive(&cluster, &driver, handle.recv_alloc(Match::any(), 8), 9);
    assert_eq!(
        (done.unwrap().buffer.bytes(), handle.requests()),
        (&b"kept"[..], 0)
    );
    handle.abort();
}
