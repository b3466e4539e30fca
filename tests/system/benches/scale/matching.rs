//! The cost of one match against the number of receives or messages that wait.

use std::time::Instant;

use mca_runtime::{Endpoint, Match};
use mca_system::{builder, on_loopback};

const DEPTHS: [u64; 5] = [10, 100, 1_000, 10_000, 100_000];
const OPERATIONS: usize = 100_000;
const ROUNDS: usize = 5;

/// A way to name the message whose tag has this number above its low byte.
type Naming = fn(u64) -> Match;

const NAMINGS: [(&str, Naming); 4] = [
    ("exact", |n| Match::new(0, n << 8)),
    ("any source", |n| Match::any_source(n << 8)),
    ("masked", |n| Match::new(0, n << 8 | 1).mask(!0xFF)),
    ("all three", |n| NAMINGS[(n % 3) as usize].1(n)),
];

/// One thread drives both ends, so that the scheduler plays no part.
struct Pair {
    sender: Endpoint,
    receiver: Endpoint,
}

impl Pair {
    fn new() -> Self {
        let roomy = builder(&on_loopback("shm")).set("transport_eager_window", "256m");
        let [sender, receiver] = mca_system::job(&roomy.build().unwrap());
        Self { sender, receiver }
    }

    fn deliver(&mut self, n: u64) {
        let send = self.sender.isend(1, n << 8, Vec::new());
        while self.sender.test(send).is_none() {
            self.sender.progress();
            self.receiver.progress();
        }
        self.sender.progress();
        self.receiver.progress();
    }
}

/// Nanoseconds for a message with `depth` receives posted, of which it takes a random one.
fn posted(naming: Naming, depth: u64) -> f64 {
    let mut pair = Pair::new();
    let post = |pair: &mut Pair, n| pair.receiver.irecv(naming(n), Vec::new());
    let mut receives: Vec<_> = (0..depth).map(|n| post(&mut pair, n)).collect();
    time(depth, |n| {
        pair.deliver(n);
        let done = pair.receiver.wait(receives[n as usize]);
        assert_eq!(done.result.unwrap().tag, n << 8);
        receives[n as usize] = post(&mut pair, n);
    })
}

/// Nanoseconds for a receive with `depth` messages waiting, of which it takes a random one.
fn unexpected(naming: Naming, depth: u64) -> f64 {
    let mut pair = Pair::new();
    (0..depth).for_each(|n| pair.deliver(n));
    time(depth, |n| {
        assert_eq!(pair.receiver.recv(naming(n), &mut []).unwrap().tag, n << 8);
        pair.deliver(n);
    })
}

fn time(depth: u64, mut operation: impl FnMut(u64)) -> f64 {
    let mut random = fastrand::Rng::with_seed(depth);
    let round = |_| {
        let start = Instant::now();
        (0..OPERATIONS / ROUNDS).for_each(|_| operation(random.u64(..depth)));
        start.elapsed().as_nanos() as f64 / (OPERATIONS / ROUNDS) as f64
    };
    crate::median((0..ROUNDS).map(round).collect())
}

pub(crate) fn matching() {
    let depths = DEPTHS.map(|depth| format!("{depth:>8}")).concat();
    println!("  {:<24}{:>10}{depths}", "cost over that at 10", "ns at 10");
    for (queue, measure) in [
        ("posted", posted as fn(_, _) -> _),
        ("unexpected", unexpected),
    ] {
        for (name, naming) in NAMINGS {
            let costs = DEPTHS.map(|depth| measure(naming, depth));
            let ratios = costs.map(|cost| format!("{:>8.2}", cost / costs[0]));
            let label = format!("{queue}, {name}");
            println!("  {label:<24}{:>10.0}{}", costs[0], ratios.concat());
        }
    }
}
