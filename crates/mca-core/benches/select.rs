//! How selection grows with devices, and agreement with ranks: `cargo bench -p mca-core`.

// The allocator below only counts, and passes each call on.
#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "../tests/it/world.rs"]
mod world;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mca_core::job::{Card, agree};
use mca_core::machine::Nic;
use mca_core::param::{Registry, Sources};
use world::{Described, Site, eth, ib, machine, mocks, on_cpus};

struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(
            LIVE.fetch_add(layout.size(), Relaxed) + layout.size(),
            Relaxed,
        );
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The best time of five, and the most memory in use beyond what was before.
fn measure<T>(work: impl Fn() -> T) -> (Duration, usize) {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    ((0..5).map(once).min().unwrap(), PEAK.load(Relaxed) - before)
}

fn selection() {
    println!(
        "selection, 5 transports\n{:>8} {:>12} {:>14}",
        "NICs", "time", "per NIC"
    );
    for count in [4, 16, 64, 256, 1024, 4096] {
        let nic = |n: u32| {
            let address = format!("10.{}.{}.1/24", n / 256, n % 256);
            let nic = ib(&format!("rd{n}")).with_interface(&format!("ib{n}"), &address);
            nic.gigabits(200).beside(["0-15", "16-31"][n as usize % 2])
        };
        let site = Site::with(
            machine("ash", (0..count).map(nic)),
            &mocks("shm tcp verbs ucx ofi"),
            &Sources::none(),
        );
        let (time, _) = measure(|| site.choose_for(&on_cpus("3", 1)).unwrap());
        println!("{count:>8} {time:>12.1?} {:>14.1?}", time / count);
    }
}

/// One rank a host, so that every card has addresses of its own.
fn agreement(title: &str, agrees: bool, nics: impl Fn(u32, u32) -> Vec<Nic>) {
    println!(
        "\nagreement: {title}\n{:>8} {:>12} {:>14} {:>14}",
        "cards", "time", "bytes per card", "card size"
    );
    let (providers, params) = (
        mocks("shm tcp verbs"),
        Sources::none().resolve(&Registry::new()).unwrap(),
    );
    let usual = Site::new(machine("", []), "");
    for count in [1_000, 10_000, 100_000] {
        let card = |n: u32| {
            usual
                .on(
                    machine(&format!("node{n}"), nics(n, count)),
                    &providers,
                    &params,
                )
                .card(n.into())
        };
        let cards: Vec<Card> = (0..count).map(card).collect();
        let (time, memory) = measure(|| assert_eq!(agree(&cards).is_ok(), agrees));
        println!(
            "{count:>8} {time:>12.1?} {:>14} {:>14}",
            memory / cards.len(),
            cards[0].to_bytes().len()
        );
    }
}

fn main() {
    selection();
    let v4 = |net: u32, n: u32, prefix: u8| {
        format!(
            "10.{}.{}.{}/{prefix}",
            2 * net + n / 64_000,
            n / 250 % 256,
            n % 250 + 1
        )
    };
    let bridge = || eth("docker0", "172.17.0.1/16");
    agreement(
        "InfiniBand, dual-stack Ethernet and a bridge",
        true,
        |n, _| {
            vec![
                ib("rd0"),
                ib("rd1"),
                eth(
                    "eth0",
                    &format!("{} fd00::{:x}:{:x}/64", v4(0, n, 15), n >> 16, n & 0xffff),
                ),
                bridge(),
            ]
        },
    );
    agreement("a subnet for each host, routed", true, |n, _| {
        vec![
            eth("eth0", &v4(0, n, 32)).routed("0.0.0.0/0"),
            eth("cni0", &v4(1, n, 32)),
            bridge(),
        ]
    });
    agreement(
        "a subnet for each rack, the last host IPv6 only",
        false,
        |n, count| match n + 1 < count {
            true => vec![
                eth("eth0", &v4(0, n, 24)).routed("10.0.0.0/8"),
                eth("eth1", &v4(1, n, 27)),
            ],
            false => vec![eth("eth0", "fd00::1/64")],
        },
    );
}
