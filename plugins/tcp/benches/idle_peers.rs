//! What connected but idle peers cost a link: `cargo bench -p mca-transport-tcp`.

#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "../tests/it/support.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use mca_core::link::Sleep;
use rustix::process::{Resource, getrlimit, setrlimit};

use support::{End, pair, round_trip, until};

const IDLE: u32 = 1000;

struct Counting;

static HEAP: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn nanoseconds(mut step: impl FnMut()) -> f64 {
    const STEPS: u32 = 5000;
    let start = Instant::now();
    (0..STEPS).for_each(|_| step());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(STEPS)
}

/// The time of a frame from `busy` to `hub`, and of a poll that finds nothing.
fn costs(hub: &mut End, busy: &mut End) -> [f64; 2] {
    let frame = nanoseconds(|| {
        busy.send(0, b"");
        busy.link.flush();
        hub.heard.frames.clear();
        while hub.heard.frames.is_empty() {
            hub.link.poll(&mut hub.heard);
        }
    });
    [frame, nanoseconds(|| hub.link.poll(&mut hub.heard))]
}

fn main() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).expect("the soft limit may rise to the hard one");

    let mut pairs = [pair(&[]), pair(&[])];
    pairs
        .iter_mut()
        .for_each(|(hub, busy)| round_trip(hub, busy));
    let crowded = &mut pairs[1].0;
    let idle: Vec<_> = (1..=IDLE)
        .map(|peer| End::new(u64::from(peer) + 2, &[]))
        .collect();
    let idle: Vec<_> = (1..)
        .zip(idle)
        .map(|(peer, mut end)| {
            end.meet(crowded);
            end.send(0, b"");
            (peer, end)
        })
        .collect();

    crowded.heard.frames = Vec::with_capacity(idle.len());
    let before = HEAP.load(Relaxed);
    for (peer, end) in &idle {
        crowded
            .link
            .add_peer(*peer, end.identity, &end.link.address())
            .unwrap();
    }
    until(|| {
        crowded.poll();
        crowded.heard.frames.len() == idle.len() && crowded.link.arm() == Sleep::UntilReadable
    });
    let each = (HEAP.load(Relaxed) - before) / idle.len();
    println!("heap per connected idle peer: {each} bytes");

    let rounds: Vec<_> = (0..15)
        .map(|_| pairs.each_mut().map(|(hub, busy)| costs(hub, busy)))
        .collect();
    for (cost, name) in ["a frame from a busy peer", "an empty poll"]
        .into_iter()
        .enumerate()
    {
        let [alone, crowded] = [0, 1].map(|which| {
            let mut times: Vec<_> = rounds.iter().map(|round| round[which][cost]).collect();
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        let ratio = crowded / alone;
        println!(
            "{name}: {alone:.0} ns alone, {crowded:.0} ns with {IDLE} idle peers ({ratio:.2}x)"
        );
    }
}
