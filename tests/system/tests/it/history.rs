//! What a long-lived endpoint lets go of.

use std::time::Duration;

use mca_runtime::{Cause, Context, Endpoint, Match, TransferError};
use mca_system::{Footprint, builder, heap, on_loopback};
use mca_testkit::is_alone;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn descriptors() -> usize {
    Footprint::now().descriptors.len()
}

/// Makes progress until `holds`, for at most ten seconds.
#[track_caller]
fn settle(endpoint: &mut Endpoint, holds: impl Fn() -> bool) {
    let has_settled = (0..1000).any(|_| {
        endpoint.wait_next(Duration::from_millis(10));
        holds()
    });
    assert!(has_settled);
}

/// A worker sends to the server, and ends. Returns its number, if the server added it.
fn visit(server: &mut Endpoint, context: &Context, is_added: bool) -> Option<u32> {
    let mut worker = context.open().unwrap();
    worker.add_peer(server.card()).unwrap();
    let peer = is_added.then(|| server.add_peer(worker.card()).unwrap());
    let (_, close) = (worker.isend(0, 0, vec![0; 100]), worker.iclose());
    while worker.test(close).is_none() {
        server.progress();
    }
    peer.inspect(|&peer| assert!(server.recv(Match::new(peer, 0), &mut [0; 100]).is_ok()))
}

fn workers_that_come_and_go_leave_nothing(transport: &str) {
    if !is_alone() {
        return;
    }
    let context = builder(&on_loopback(transport)).build().unwrap();
    let mut server = context.open().unwrap();
    let before = descriptors();
    (0..300).for_each(|_| _ = visit(&mut server, &context, false));
    settle(&mut server, || descriptors() == before);

    // The first crowd fills the records of the latest peers.
    let [first, second] = [4500, 1500].map(|workers| {
        (0..workers).for_each(|_| _ = visit(&mut server, &context, true));
        settle(&mut server, || descriptors() == before);
        heap()
    });
    assert!(
        second < first + 1500 * 16,
        "it grew from {first} to {second}"
    );
    let causes = [0, 5999].map(|peer| server.failure(peer).and_then(|it| it.cause()));
    assert_eq!(causes, [Some(Cause::Removed), Some(Cause::Closed)]);
}

crate::on_tcp_and_shm!(workers_that_come_and_go_leave_nothing);

#[test]
fn the_memory_of_finished_requests_and_received_messages_is_given_back() {
    if !is_alone() {
        return;
    }
    let [mut endpoint] = mca_system::job(&builder(&on_loopback("shm")).build().unwrap());
    let before = heap();
    let sends = Vec::from_iter((0..100_000).map(|tag| endpoint.isend(0, tag, vec![0; 8])));
    assert!(heap() > before + (10 << 20));
    for (tag, send) in sends.into_iter().enumerate().rev() {
        endpoint
            .recv(Match::new(0, tag as u64), &mut [0; 8])
            .unwrap();
        endpoint.wait(send).result.unwrap();
    }
    settle(&mut endpoint, || heap() < before + (200 << 10));
}

#[test]
fn regions_hold_no_descriptor_for_nothing_and_name_the_limit() {
    if !is_alone() {
        return;
    }
    let open = |transport| {
        builder(&on_loopback(transport))
            .build()
            .unwrap()
            .open()
            .unwrap()
    };
    let (mut on_tcp, mut on_shm) = (open("tcp"), open("shm"));
    let current = Some(descriptors() as u64 + 20);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current,
            ..getrlimit(Resource::Nofile)
        },
    )
    .unwrap();
    let keep_many = |it: &mut Endpoint| (0..200).map(|_| it.expose(4096)).collect();
    let kept: Result<Vec<_>, TransferError> = keep_many(&mut on_tcp);
    assert!(kept.is_ok());
    (0..200).for_each(|_| drop(on_shm.expose(4096).unwrap()));
    let error = keep_many(&mut on_shm).unwrap_err();
    assert!(error.to_string().contains("ulimit -n"), "{error}");
}
