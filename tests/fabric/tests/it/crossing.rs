//! Two ends that both send first, and so both connect.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use crate::support::{End, Way, alone, identity, remove, this_host, ways};

/// An end that has one frame to send.
struct Sender<'a>(&'a mut End, u32, bool);

impl Sender<'_> {
    /// Sends if the lowest bit is set, and polls by the others. Says whether the other's frame has come.
    fn take_turns(&mut self, turns: u8) -> bool {
        let Self(end, peer, is_sent) = self;
        *is_sent = *is_sent || (turns & 1 != 0 && end.link.send(*peer, [0, 0], b"first"));
        (0..turns >> 1).for_each(|_| end.poll());
        assert_eq!(end.record.errors, []);
        !end.record.frames.is_empty()
    }
}

/// Gives its address, and then takes as many turns as it is told to.
fn work(way: &Way, number: usize, server: &[u8], mut orders: UnixStream) {
    let mut end = way.try_open(&this_host(), number).unwrap();
    end.link.add_peer(0, identity(0), server).unwrap();
    orders.write_all(&end.link.address()).unwrap();
    let (mut sender, mut turns) = (Sender(&mut end, 0, false), [0]);
    while orders.read_exact(&mut turns).is_ok() {
        orders
            .write_all(&[sender.take_turns(turns[0]).into()])
            .unwrap();
    }
}

/// libfabric's tcp takes a request from another process id than a connection last had for a restart, and
/// replaces the connection. So each worker is a process.
#[test]
fn workers_and_their_server_may_all_send_first_in_any_order_of_turns() {
    if !alone() {
        return;
    }
    let mut random = fastrand::Rng::with_seed(1);
    for way in ways("lo").iter().filter(|way| !way.is_ucx()) {
        let mut server = [way.open(0)];
        for worker in 1..=mca_testkit::rounds(30, 100) as usize {
            let (mut address, (mut orders, theirs)) =
                (server[0].link.address(), UnixStream::pair().unwrap());
            // SAFETY: the process runs only this test, and the child never returns from here.
            let child = unsafe { libc::fork() };
            if child == 0 {
                drop(orders);
                let worked = catch_unwind(AssertUnwindSafe(|| work(way, worker, &address, theirs)));
                // SAFETY: as above.
                unsafe { libc::_exit(worked.is_err().into()) };
            }
            drop(theirs);
            orders.read_exact(&mut address).unwrap();
            let peer = worker as u32;
            (server[0].link.add_peer(peer, identity(worker), &address)).unwrap();
            let (mut sender, mut has_heard, began) =
                (Sender(&mut server[0], peer, false), [0], Instant::now());
            while !sender.take_turns(random.u8(..6)) || has_heard == [0] {
                orders.write_all(&[random.u8(..6)]).unwrap();
                orders.read_exact(&mut has_heard).unwrap();
                assert!(began.elapsed().as_secs() < 10, "worker {worker} hangs");
            }
            server[0].record.frames.clear();
            drop(orders);
            // SAFETY: it is our child, and no status is asked for.
            let ended = unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
            assert_eq!(ended, child);
            (0..10).for_each(|_| server[0].poll());
            remove(&mut server, peer);
        }
    }
}
