//! Seeded runs in which a rank is killed or a link is cut at a random moment.
//!
//! The ranks check every byte that they receive, and a rank that hangs fails the test.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use mca_system::{Footprint, Launcher, Order, Outcome, Process, Switch};
use mca_system::{all, connect, with_private_memory};
use mca_testkit::rounds;

use crate::{LENS, installed, launcher, local};

const MODES: [&str; 5] = ["auto", "am", "get", "put", "rkey_ptr"];

/// A job in full flow.
struct Run {
    ranks: Vec<Process>,
    before: Vec<Footprint>,
    seed: u64,
}

impl Run {
    /// Returns at a random moment, which for some seeds is before the first connection.
    /// The `deserter` drops its endpoint soon after.
    fn start(launchers: &[Launcher], seed: u64, deserter: Option<u32>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = [
            ("transport_peer_timeout", "2s"),
            ("transport_rndv_mode", MODES[random.usize(..MODES.len())]),
        ];
        let start = |launcher: &Launcher| launcher.clone().with(&settings).start();
        let mut ranks: Vec<Process> = launchers.iter().map(start).collect();
        let before = all(&mut ranks, |_| Order::Footprint);
        connect(&mut ranks);
        // UCX 1.13 aborts if a peer dies just as its TCP connection is made.
        if ranks[0].lanes(1)[0].transport == "ucx" {
            Process::all_to_all(&mut ranks, &[8]);
        }
        let size = ranks.len() as u32;
        for (index, rank) in (0..).zip(&mut ranks) {
            let peers = (0..size).filter(|&peer| peer != index).collect();
            let rounds = 1 + seed % 19;
            rank.tell(&match deserter == Some(index) {
                true => Order::Desert {
                    peers,
                    seed,
                    rounds,
                },
                false => Order::Churn { peers, seed },
            });
        }
        let longest = [500, 5_000, 40_000][random.usize(..3)];
        thread::sleep(Duration::from_micros(random.u64(..longest)));
        Self {
            ranks,
            before,
            seed,
        }
    }

    /// Checks that `group` lost exactly the others, and still works: how many messages it got.
    fn survive(&mut self, group: &[u32]) -> u64 {
        let seed = self.seed;
        let size = self.ranks.len() as u32;
        let lost: Vec<u32> = (0..size).filter(|rank| !group.contains(rank)).collect();
        let answer = |&rank: &u32| self.ranks[rank as usize].answer().unwrap();
        let outcomes: Vec<Outcome> = group.iter().map(answer).collect();
        let lost_those = |outcome: &Outcome| outcome.lost() == lost;
        assert!(
            outcomes.iter().all(lost_those),
            "seed {seed}: {outcomes:#?}"
        );
        let received = outcomes.iter().map(|outcome| outcome.received).sum();
        for &rank in group {
            let peers = group.iter().copied().filter(|&peer| peer != rank);
            self.ranks[rank as usize].tell(&Order::exchange(peers, LENS));
        }
        for &rank in group {
            let outcome: Outcome = self.ranks[rank as usize].answer().unwrap();
            assert_eq!(outcome.failures, [], "seed {seed}, rank {rank}");
        }
        for &rank in group {
            self.ranks[rank as usize].ask::<()>(Order::Close);
        }
        received
    }

    fn left_nothing(&mut self, group: &[u32]) {
        for &rank in group {
            let after: Footprint = self.ranks[rank as usize].ask(Order::Footprint);
            assert_eq!(after, self.before[rank as usize], "seed {}", self.seed);
        }
    }
}

/// Under odd seeds the rank is not killed, but drops its endpoint and lives on.
///
/// `ours_alone` is false where a library keeps a thread and descriptors for the process's life.
fn kill_runs(launchers: &[Launcher], seeds: Range<u64>, ours_alone: bool) {
    with_private_memory(|| {
        let mut received = 0;
        for seed in seeds {
            eprintln!("seed {seed}");
            let size = launchers.len() as u32;
            let (victim, deserts) = (seed as u32 % size, seed % 2 == 1);
            let mut run = Run::start(launchers, seed, deserts.then_some(victim));
            match deserts {
                true => run.ranks[victim as usize].answer::<()>().unwrap(),
                false => run.ranks[victim as usize].kill(),
            }
            let survivors: Vec<u32> = (0..size).filter(|&rank| rank != victim).collect();
            received += run.survive(&survivors);
            if ours_alone {
                run.left_nothing(&survivors);
            }
        }
        assert!(received > 0, "no run had any traffic");
    });
}

#[test]
fn a_rank_is_killed_on_shm() {
    kill_runs(&vec![local("shm"); 3], 0..40, true);
}

#[test]
fn a_rank_is_killed_on_tcp() {
    kill_runs(&vec![local("tcp"); 3], 40..80, true);
}

#[test]
fn a_rank_is_killed_in_a_job_that_uses_both() {
    let both = launcher().with(&[("transport", "shm,tcp"), ("transport_tcp_if_include", "lo")]);
    kill_runs(&[both.clone(), both, local("tcp")], 80..100, true);
}

#[test]
fn a_rank_is_killed_on_ucx() {
    if installed("ucx") {
        kill_runs(&vec![local("ucx"); 3], 100..100 + rounds(4, 100), false);
    }
}

#[test]
fn a_rank_is_killed_on_ofi() {
    if installed("ofi") {
        kill_runs(&vec![local("ofi"); 3], 200..200 + rounds(4, 100), false);
    }
}

/// Two hosts with two ranks each are parted by a firewall that says nothing.
fn cut_run(transports: &str, seed: u64) {
    let Some(switch) = Switch::new() else { return };
    let hosts = ["10.20.0.1/24", "10.20.0.2/24"].map(|address| switch.host(&[address]));
    let settings = [
        ("transport", transports),
        ("transport_ofi_provider_include", "tcp"),
    ];
    let launchers = [0, 0, 1, 1].map(|host| launcher().with(&settings).on(&hosts[host]));
    let mut run = Run::start(&launchers, seed, None);
    switch.cut();
    run.survive(&[0, 1]);
    run.survive(&[2, 3]);
    if transports == "shm,tcp" {
        run.left_nothing(&[0, 1, 2, 3]);
    }
}

/// The runs mostly wait for a timeout, so they wait together.
fn cut_runs(runs: &[(&str, u64)]) {
    if mca_testkit::program("nft").is_none() {
        return;
    }
    with_private_memory(|| {
        thread::scope(|scope| {
            for &(transports, seed) in runs {
                scope.spawn(move || cut_run(transports, seed));
                thread::sleep(Duration::from_millis(300));
            }
        });
    });
}

#[test]
fn a_link_is_cut_under_tcp() {
    cut_runs(&[0, 1, 2, 3, 4].map(|seed| ("shm,tcp", seed)));
}

#[test]
fn a_link_is_cut_under_ucx() {
    if installed("ucx") {
        cut_runs(&[("shm,ucx", 5)]);
    }
}

#[test]
fn a_link_is_cut_under_ofi() {
    if installed("ofi") {
        cut_runs(&[("shm,ofi", 6)]);
    }
}
