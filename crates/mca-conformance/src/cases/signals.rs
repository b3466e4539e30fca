//! Atomics, and puts that raise a counter.

use std::time::Duration;

use mca_runtime::{Match, TransferError};

use super::Case;
use super::one_sided::{EMULATED, read, share};
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

/// Longer than the watchdog waits.
const FOR_EVER: Duration = Duration::from_secs(3_600);

pub(super) const CASES: &[Case] = &[
    Case::new("atomics::return_the_old_value", 2, old_values),
    Case::new("atomics::concurrent_adds", 4, concurrent_adds),
    Case::new("atomics::make_a_lock", 3, make_a_lock),
    Case::new("signal::never_before_the_data", 2, never_before_the_data),
    Case::new(
        "signal::never_before_emulated_data",
        2,
        never_before_the_data,
    )
    .with(EMULATED),
    Case::new("signal::wait_has_a_deadline", 1, wait_has_a_deadline),
    Case::new("signal::put_to_all", 4, put_to_all),
    Case::new("signal::put_to_all_returns_at_once", 3, returns_at_once),
];

fn old_values(rank: &mut Rank) {
    let (region, remotes) = share(rank, 32);
    // One word is changed by the partner, and the next by its owner.
    for (owner, at) in [(rank.partner(), 8), (rank.index, 16)] {
        let remote = remotes[owner as usize];
        assert_eq!(rank.fetch_add(remote, at, 5).unwrap(), 0);
        assert_eq!(rank.fetch_swap(remote, at, u64::MAX).unwrap(), 5);
        assert_eq!(rank.fetch_add(remote, at, 3).unwrap(), u64::MAX);
        assert_eq!(rank.fetch_compare_swap(remote, at, 1, 7).unwrap(), 2);
        assert_eq!(rank.fetch_compare_swap(remote, at, 2, 1 << 40).unwrap(), 2);
    }
    rank.meet();
    let words = [0, 8, 16, 24].map(|offset| region.load(offset).unwrap());
    assert_eq!(words, [0, 1 << 40, 1 << 40, 0]);
}

/// The owner adds too. No old value is seen twice.
fn concurrent_adds(rank: &mut Rank) {
    let each = rank.scaled(300);
    let (region, remotes) = share(rank, 8);
    let mut olds = Vec::new();
    for _ in 0..each {
        olds.extend(rank.fetch_add(remotes[0], 0, 1).unwrap().to_le_bytes());
        rank.progress();
    }
    if rank.index != 0 {
        return rank.send(0, 1, &olds).unwrap();
    }
    for peer in rank.others() {
        let mut theirs = vec![0; 8 * each as usize];
        rank.recv(Match::new(peer, 1), &mut theirs).unwrap();
        olds.extend(theirs);
    }
    let mut olds: Vec<u64> = olds
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word))
        .collect();
    olds.sort_unstable();
    assert!(olds.into_iter().eq(0..4 * each), "an add was lost");
    assert_eq!(region.load(0).unwrap(), 4 * each);
}

/// A lock made of compare-and-swap guards a plain get and put.
fn make_a_lock(rank: &mut Rank) {
    let each = rank.scaled(30);
    let (region, remotes) = share(rank, 16);
    let (home, me) = (remotes[0], u64::from(rank.index) + 1);
    for _ in 0..each {
        rank.until(|endpoint| {
            (endpoint.fetch_compare_swap(home, 0, 0, me).unwrap() == 0).then_some(())
        });
        let mut word = [0; 8];
        rank.get(home, 8, &mut word).unwrap();
        let raised = u64::from_ne_bytes(word) + 1;
        rank.put(home, 8, &raised.to_ne_bytes()).unwrap();
        rank.flush(0).unwrap();
        assert_eq!(rank.fetch_swap(home, 0, 0).unwrap(), me);
    }
    rank.meet();
    if rank.index == 0 {
        assert_eq!(region.load(8).unwrap(), 3 * each);
    }
}

/// Each of several slots has its own counter, and the target looks the moment that one rises.
fn never_before_the_data(rank: &mut Rank) {
    let large = rank.large();
    let lens = [large, 8, large / 15, 0, 1_000];
    let slot = |index: usize| 64 + index * large;
    let (region, remotes) = share(rank, slot(lens.len()));
    for round in 1..=rank.scaled(50) {
        let seed = |index: usize| round * 8 + index as u64;
        if rank.index == 0 {
            let mut puts = Vec::new();
            for (index, len) in lens.into_iter().enumerate() {
                let (data, counter) = (pattern(seed(index), len), 8 * index);
                puts.push(rank.iput_signal(remotes[1], slot(index), data, counter));
            }
            rank.complete(puts);
            rank.take(1, round, 0);
            continue;
        }
        let mut awaited: Vec<usize> = (0..lens.len()).collect();
        while !awaited.is_empty() {
            rank.progress();
            awaited.retain(|&index| {
                let count = region.load(8 * index).unwrap();
                if count != round - 1 {
                    assert_eq!(count, round);
                    verify(seed(index), &read(&region, slot(index), lens[index]));
                }
                count != round
            });
            std::thread::yield_now();
        }
        rank.give(0, round, 0);
    }
}

fn wait_has_a_deadline(rank: &mut Rank) {
    let (region, remotes) = share(rank, 8);
    rank.fetch_add(remotes[0], 0, 2).unwrap();
    rank.wait_counter(&region, 0, 2, Duration::ZERO).unwrap();
    let brief = Duration::from_millis(10);
    let error = rank.wait_counter(&region, 0, 3, brief).unwrap_err();
    assert!(
        matches!(error, TransferError::CounterTimeout { value: 2, .. }),
        "{error:?}"
    );
    rank.wait_counter(&region, 8, 0, FOR_EVER).unwrap_err();
}

/// An all-gather, in which each rank spoils its source as soon as it has it back.
fn put_to_all(rank: &mut Rank) {
    let large = rank.large();
    let slot = |origin: u32| 8 + origin as usize * large;
    let (region, remotes) = share(rank, slot(4));
    for (round, len) in (1..).zip([8, large, 0, 3_000]) {
        let seed = |origin: u32| round * 4 + u64::from(origin);
        let me = rank.index;
        let put = rank.iput_all(&remotes, slot(me), pattern(seed(me), len), 0);
        let mut done = rank.wait(put);
        done.result.unwrap();
        done.buffer.bytes_mut().fill(0xEE);
        rank.wait_counter(&region, 0, 4 * round, FOR_EVER).unwrap();
        (0..4).for_each(|origin| verify(seed(origin), &read(&region, slot(origin), len)));
        assert_eq!(region.load(0).unwrap(), 4 * round);
        rank.meet();
    }
}

/// It waits for no target, and one that sleeps on its counter is woken.
fn returns_at_once(rank: &mut Rank) {
    let large = rank.large();
    let (region, remotes) = share(rank, 8 + large);
    let put = (rank.index == 0).then(|| rank.iput_all(&remotes, 8, pattern(2, large), 0));
    rank.meet_idle();
    if let Some(put) = put {
        rank.complete([put]);
        std::thread::sleep(Duration::from_millis(30));
        let again = rank.iput_all(&remotes, 8, Vec::new(), 0);
        rank.complete([again]);
    }
    rank.wait_counter(&region, 0, 2, FOR_EVER).unwrap();
    verify(2, &read(&region, 8, large));
}
