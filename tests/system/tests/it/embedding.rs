//! The library as a guest in someone's process.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::fd::AsFd;
use std::thread;

use mca_runtime::{Buffer, Endpoint, Match};
use mca_system::{Footprint, Order, Process, all, builder, connect, on_loopback, pattern, verify};
use rustix::event::{Timespec, epoll};

use crate::{LENS, local};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Blocking calls, then `N` posted receives, then `N` unexpected messages.
fn small_messages<const N: usize>(
    endpoint: &mut Endpoint,
    peer: u32,
    tag: u64,
    buffers: &mut Vec<Buffer>,
) {
    let meet = |endpoint: &mut Endpoint| {
        endpoint.send(peer, 0, &[0; 8]).unwrap();
        endpoint.recv(Match::new(peer, 0), &mut [0; 8]).unwrap();
    };
    let receives: [_; N] =
        std::array::from_fn(|_| endpoint.irecv(Match::new(peer, tag), buffers.pop().unwrap()));
    // The second of these is sure to pass over the posted receives.
    meet(endpoint);
    meet(endpoint);
    let sends: [_; N] = std::array::from_fn(|_| endpoint.isend(peer, tag, buffers.pop().unwrap()));
    for request in sends.into_iter().chain(receives) {
        let done = endpoint.wait(request);
        assert_eq!(done.result.unwrap().len, 8);
        buffers.push(done.buffer);
    }
    for _ in 0..N {
        endpoint.send(peer, tag, &[0; 8]).unwrap();
    }
    // And this to look past the unexpected messages.
    endpoint.send(peer, 0, &[]).unwrap();
    while endpoint.probe(Match::new(peer, 0)).unwrap().is_none() {
        thread::yield_now();
    }
    endpoint.recv(Match::new(peer, 0), &mut []).unwrap();
    for _ in 0..N {
        endpoint.recv(Match::any_source(tag), &mut [0; 8]).unwrap();
    }
}

fn count_allocations(endpoint: &mut Endpoint, peer: u32) {
    let mut buffers: Vec<Buffer> = (0..512).map(|_| vec![0; 8].into()).collect();
    let cold = ALLOCATIONS.get();
    // Wider than what follows, so that queues reach their full size however the threads are run.
    for tag in 1..30 {
        small_messages::<256>(endpoint, peer, tag, &mut buffers);
    }
    let warm = ALLOCATIONS.get();
    // Enough for credit to be given back.
    for tag in 30..130 {
        small_messages::<64>(endpoint, peer, tag, &mut buffers);
    }
    let steady = ALLOCATIONS.get() - warm;
    assert!(warm > cold, "the allocator does not count");
    assert_eq!(steady, 0);
}

fn small_messages_allocate_nothing(transport: &str) {
    for spin_time in ["1s", "0"] {
        let settings = builder(&on_loopback(transport)).set("transport_spin_time", spin_time);
        let [mut first, mut second] = mca_system::job(&settings.build().unwrap());
        thread::scope(|scope| {
            scope.spawn(|| count_allocations(&mut first, 1));
            count_allocations(&mut second, 0);
        });
    }
}

/// As tokio does it: each descriptor is registered once, edge-triggered, and an endpoint is
/// touched only when an edge has come. One thread drives them all.
fn edge_triggered_event_loop(transport: &str) {
    const ROUNDS: u64 = 100;
    let mut endpoints = mca_system::job::<3>(&builder(&on_loopback(transport)).build().unwrap());
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    for (index, endpoint) in (0..).zip(&endpoints) {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(
            &poller,
            endpoint.as_fd(),
            epoll::EventData::new_u64(index),
            flags,
        )
        .unwrap();
    }
    let len = |tag: u64| LENS[tag as usize % LENS.len()];
    let mut receives = endpoints
        .each_mut()
        .map(|e| e.irecv(Match::any(), vec![0; 2 << 20]));
    let _ = endpoints[0].isend(1, 0, pattern(0, len(0)));
    let mut ready = vec![0, 1, 2];
    loop {
        for index in ready {
            let endpoint = &mut endpoints[index];
            loop {
                endpoint.progress();
                while let Some(done) = endpoint.next_completion() {
                    let status = done.result.unwrap();
                    if done.request != receives[index] {
                        continue;
                    }
                    assert_eq!(status.len, len(status.tag));
                    verify(status.tag, &done.buffer.bytes()[..status.len]);
                    let (next, tag) = ((index as u32 + 1) % 3, status.tag + 1);
                    if tag == ROUNDS {
                        return;
                    }
                    receives[index] = endpoint.irecv(Match::any(), done.buffer);
                    let _ = endpoint.isend(next, tag, pattern(tag, len(tag)));
                }
                if endpoint.arm() {
                    break;
                }
            }
        }
        let mut events = Vec::with_capacity(3);
        let patience = Timespec {
            tv_sec: 20,
            tv_nsec: 0,
        };
        epoll::wait(
            &poller,
            rustix::buffer::spare_capacity(&mut events),
            Some(&patience),
        )
        .unwrap();
        assert!(!events.is_empty(), "a wake-up was lost");
        ready = events
            .iter()
            .map(|event| event.data.u64() as usize)
            .collect();
    }
}

crate::on_tcp_and_shm!(small_messages_allocate_nothing, edge_triggered_event_loop);

#[test]
fn shm_and_tcp_start_no_thread_take_no_signal_and_leave_nothing() {
    for transport in ["shm", "tcp"] {
        let mut ranks = [(); 2].map(|()| local(transport).start());
        let before = all::<Footprint>(&mut ranks, |_| Order::Footprint);
        connect(&mut ranks);
        Process::all_to_all(&mut ranks, LENS);
        ranks[0].ask::<Vec<u8>>(Order::Expose(8));

        let (first, open) = (&before[0], ranks[0].ask::<Footprint>(Order::Footprint));
        assert_eq!((open.threads, &open.signals), (1, &first.signals));
        assert_eq!(open.inheritable, first.inheritable);
        assert!(open.descriptors.len() > first.descriptors.len());
        all::<()>(&mut ranks, |_| Order::Close);
        assert_eq!(all::<Footprint>(&mut ranks, |_| Order::Footprint), before);
    }
}
