//! The engine on the simulated network. `SIMULATION_SEEDS` asks for a longer search, or for
//! a range such as `70..71`. `SIMULATION_RANKS` is the largest group whose traffic is counted.

mod atomics;
mod closing;
mod collectives;
mod failover;
mod forged;
mod gpus;
mod liveness;
mod memory;
mod registration;
mod requests;
mod schedule;
mod shared;
mod stalls;
mod watch;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mca_runtime::{Cause, TransferError};
use mca_sim::{Cluster, Plan};

const LONGEST: usize = 140_000;
const MOMENT: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// The time between scans, which is what a lost wake-up costs.
const SCAN: Duration = Duration::from_millis(250);

/// Bytes that differ for each `serial`.
fn pattern(serial: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; LONGEST + 4096];
        fastrand::Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[serial % 4096..][..len]
}

fn cause_of(cluster: &Cluster, node: usize, peer: u32) -> Option<Cause> {
    cause(cluster.on(node, |it| it.failure(peer)).map_or(Ok(()), Err))
}

fn cause<T>(result: Result<T, TransferError>) -> Option<Cause> {
    result.err()?.cause()
}

/// Runs `test` for so many seeds, and names the one that fails.
fn search(seeds: u64, test: impl Fn(u64)) {
    for seed in self::seeds(seeds) {
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(seed))).is_ok();
        assert!(passed, "seed {seed}, {:?}", Plan::random(seed));
    }
}

/// [`search`], on a random network.
fn on_any_network(seeds: u64, test: impl Fn(Arc<Cluster>)) {
    search(seeds, |seed| test(Cluster::new(&Plan::random(seed), seed)));
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let asked = std::env::var("SIMULATION_SEEDS").unwrap_or(usual.to_string());
    let (start, end) = asked.split_once("..").unwrap_or(("0", &asked));
    start.parse().unwrap()..end.parse().unwrap()
}
