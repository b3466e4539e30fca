//! A rank that has children.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mca_runtime::{Cause, Match, TransferError};
use mca_system::{Order, builder, on_loopback};
use mca_testkit::is_alone;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::{converse, local, with_partner};

/// Gives a forked child its copy of `inherited`, which it then drops, and waits until it has passed.
#[allow(unsafe_code)]
fn in_a_child<T>(inherited: T, test: impl FnOnce(T)) -> T {
    // SAFETY: the child takes no lock but `malloc`'s, which is kept safe across a fork.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        let has_failed = catch_unwind(AssertUnwindSafe(|| test(inherited))).is_err();
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(has_failed.into()) }
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    inherited
}

fn a_child_is_refused_and_disturbs_nothing(transport: &str) {
    if !is_alone() {
        return;
    }
    let (mut endpoint, mut partner) =
        with_partner(builder(&on_loopback(transport)), &local(transport));
    converse(&mut endpoint, &mut partner, 8);
    let region = endpoint.expose(8).unwrap();
    let remote = endpoint.attach(region.key()).unwrap();
    partner.ask::<()>(Order::Offer {
        peer: 0,
        len: 1 << 20,
        count: 1,
    });
    let (posted, finished) = (
        endpoint.irecv(Match::new(1, 9), vec![0]),
        endpoint.isend(0, 9, vec![1]),
    );

    let endpoint = in_a_child(endpoint, drop);
    let inherited = (endpoint, region, vec![7; 1 << 20]);
    let (mut endpoint, region, mut bytes) =
        in_a_child(inherited, |(mut endpoint, mut region, mut bytes)| {
            let errors = [
                endpoint.recv(Match::new(1, 0), &mut bytes).err(),
                endpoint.send(1, 0, &bytes).err(),
                endpoint.send(1, 0, &[]).err(),
                endpoint.wait(posted).result.err(),
                endpoint.wait(finished).result.err(),
                endpoint.probe(Match::any()).err(),
                endpoint.put(remote, 0, &[1]).err(),
                endpoint.expose(8).err(),
                region.write(0, &[1]).err(),
                endpoint.next_failure(),
                endpoint.close().err(),
            ];
            assert!(
                errors.iter().all(|it| *it == Some(TransferError::Forked)),
                "{errors:?}"
            );
            assert!(TransferError::Forked.to_string().contains("fork"));
        });
    assert!(bytes == [7; 1 << 20] && region.load(0) == Ok(0));
    endpoint.recv(Match::new(1, 0), &mut bytes).unwrap();
    assert!(bytes == [0; 1 << 20]);
    converse(&mut endpoint, &mut partner, 1 << 20);

    let handle = endpoint.into_threaded().unwrap();
    let inherited = (handle.recv_alloc(Match::new(1, 0), 8), handle);
    let (received, handle) = in_a_child(inherited, |(received, handle)| {
        assert_eq!(received.wait().result, Err(TransferError::Forked));
        assert_eq!(
            handle.send(1, 0, vec![0]).wait().result,
            Err(TransferError::Forked)
        );
    });
    partner.ask::<()>(Order::Offer {
        peer: 0,
        len: 8,
        count: 1,
    });
    assert!(received.wait().result.is_ok() && handle.failure(1).is_none());
}

/// No timeout is set, so only a link or its watch can end these waits.
fn a_death_is_heard_whatever_lives_on(transport: &str) {
    for (has_talked, execs) in [
        (false, None),
        (true, None),
        (true, Some(false)),
        (true, Some(true)),
    ] {
        let (mut endpoint, mut partner) =
            with_partner(builder(&on_loopback(transport)), &local(transport));
        if has_talked {
            converse(&mut endpoint, &mut partner, 8);
        }
        let child = execs.map(|execs| partner.ask::<i32>(Order::Spawn { execs }));
        partner.kill();
        let request = match has_talked {
            true => endpoint.irecv(Match::new(1, 0), Vec::new()),
            false => endpoint.isend(1, 0, vec![0; 1 << 20]),
        };
        let done = endpoint.wait_timeout(request, std::time::Duration::from_secs(30));
        if let Some(child) = child.and_then(Pid::from_raw) {
            kill_process(child, Signal::KILL).unwrap();
        }
        let cause = done.and_then(|done| done.result.err()?.cause());
        assert_eq!(
            cause,
            Some(Cause::Lost),
            "talked: {has_talked}, exec: {execs:?}"
        );
    }
}

crate::on_every_transport!(
    a_child_is_refused_and_disturbs_nothing,
    a_death_is_heard_whatever_lives_on
);
