//! One-sided operations in full flow when a process is killed.

use std::time::Duration;

use mca_system::{Order, Process};

use crate::{LENS, installed, local};

const PART: usize = 200_000;

/// Ranks 0 and 1 work on the region of rank 2, for a random while.
fn hammering(transport: &str, seed: u64) -> Vec<Process> {
    let timeout = [("transport_peer_timeout", "2s")];
    let mut ranks = local(transport).with(&timeout).job(3);
    let key: Vec<u8> = ranks[2].ask(Order::Expose(2 * PART));
    for (index, rank) in ranks[..2].iter_mut().enumerate() {
        rank.ask::<()>(Order::Attach(key.clone()));
        rank.tell(&Order::Hammer(index * PART..(index + 1) * PART));
    }
    let pause = fastrand::Rng::with_seed(seed).u64(..30_000);
    std::thread::sleep(Duration::from_micros(pause));
    ranks
}

fn the_owner_is_killed(transport: &str, seed: u64) {
    let mut ranks = hammering(transport, seed);
    ranks[2].kill();
    for rank in &mut ranks[..2] {
        let error = rank.answer::<()>().unwrap_err();
        assert!(error.starts_with("peer 2 "), "seed {seed}: {error}");
    }
    Process::all_to_all(&mut ranks[..2], LENS);
    for rank in &mut ranks[..2] {
        rank.ask::<()>(Order::Close);
    }
}

/// Withdrawing does not wait for the dead origin, and stops the one that lives.
fn an_origin_is_killed(transport: &str, seed: u64) {
    let mut ranks = hammering(transport, seed);
    ranks[1].kill();
    ranks[2].ask::<()>(Order::Withdraw);
    let error = ranks[0].answer::<()>().unwrap_err();
    assert!(error.contains("withdrawn"), "seed {seed}: {error}");
    for rank in [2, 0] {
        ranks[rank].ask::<()>(Order::Close);
    }
}

fn either_end_is_killed(transport: &str, runs: u64) {
    if installed(transport) {
        for seed in 0..runs {
            the_owner_is_killed(transport, seed);
            an_origin_is_killed(transport, seed);
        }
    }
}

#[test]
fn either_end_is_killed_on_shm() {
    either_end_is_killed("shm", 3);
}

#[test]
fn either_end_is_killed_on_tcp() {
    either_end_is_killed("tcp", 3);
}

#[test]
fn either_end_is_killed_on_ucx() {
    either_end_is_killed("ucx", 1);
}

#[test]
fn either_end_is_killed_on_ofi() {
    either_end_is_killed("ofi", 1);
}
