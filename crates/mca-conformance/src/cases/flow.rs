//! Back-pressure, and sleeping until there is work.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use mca_runtime::{Completion, Match, Request};
use rustix::event::{PollFd, PollFlags, poll};

use super::Case;
use crate::pattern::verify;
use crate::rank::Rank;

const WINDOW: u64 = 128 << 10;

pub(super) const CASES: &[Case] = &[
    Case::new("flow::slow_receiver", 2, slow_receiver).with(&[
        ("transport_eager_window", "128k"),
        ("transport_max_announced", "16"),
    ]),
    Case::new("flow::full_link", 2, full_link),
    Case::new("flow::flood_both_ways", 2, flood_both_ways),
    Case::new("flow::lone_message_is_not_held", 2, lone_message),
    Case::new("sleep::wakes_for_a_message", 2, wakes_for_a_message),
    Case::new("sleep::wakes_for_room", 2, wakes_for_room),
    Case::new("sleep::loses_no_wake_up", 2, loses_no_wake_up),
    Case::new("sleep::in_blocking_calls", 2, in_blocking_calls)
        .with(&[("transport_spin_time", "0")]),
];

/// A receiver that makes progress but receives nothing holds no more than its window.
fn slow_receiver(rank: &mut Rank) {
    const LEN: usize = 1_000;
    const COUNT: u64 = 200;
    if rank.index == 1 {
        rank.meet();
        let beyond = Match::new(0, WINDOW / LEN as u64 + 16 + 1);
        assert!(
            rank.probe(beyond).unwrap().is_none(),
            "the window was overrun"
        );
        (0..COUNT).for_each(|tag| rank.take(0, tag, LEN));
        return;
    }
    let mut sends: Vec<_> = (0..COUNT).map(|tag| rank.offer(1, tag, LEN)).collect();
    rank.complete([sends.remove(0)]);
    rank.linger();
    sends.retain(|&send| rank.test(send).map(|done| done.result.unwrap()).is_none());
    let taken = (COUNT - sends.len() as u64) * LEN as u64;
    assert!(taken <= WINDOW, "{taken} bytes went to a stalled receiver");
    rank.meet();
    rank.complete(sends);
}

/// A receiver that makes no progress at all fills the link, which must then lose nothing.
fn full_link(rank: &mut Rank) {
    let partner = rank.partner();
    rank.converse(partner);
    let len = |tag: u64| (tag * 37 % 1_500) as usize;
    let count = rank.scaled(8_000);
    if rank.index == 0 {
        let sends: Vec<_> = (0..count).map(|tag| rank.offer(1, tag, len(tag))).collect();
        rank.linger();
        rank.meet();
        rank.complete(sends);
        return;
    }
    rank.meet_idle();
    let receives: Vec<_> = (0..count)
        .map(|tag| rank.post(Match::any(), len(tag)))
        .collect();
    for (tag, receive) in (0..).zip(receives) {
        rank.collect(receive, 0, tag, len(tag));
    }
}

fn flood_both_ways(rank: &mut Rank) {
    let partner = rank.partner();
    let len = |tag: u64| (tag * 7_919 % 20_000) as usize;
    let count = rank.scaled(1_000);
    let sends: Vec<_> = (0..count)
        .map(|tag| rank.offer(partner, tag, len(tag)))
        .collect();
    (0..count).for_each(|tag| rank.take(partner, tag, len(tag)));
    rank.complete(sends);
}

/// Once a blocking send has returned, the message arrives even if the sender goes off to compute.
fn lone_message(rank: &mut Rank) {
    let partner = rank.partner();
    rank.converse(partner);
    rank.meet();
    for burst in [1, 5] {
        for tag in 0..burst {
            match rank.index {
                0 => rank.give(1, tag, 8),
                _ => rank.take(0, tag, 8),
            }
        }
        rank.meet_idle();
    }
}

/// Waits as an event loop does, with no timeout to cover for a lost wake-up. Counts the sleeps.
#[track_caller]
fn sleep_for(rank: &mut Rank, request: Request) -> (Completion, u32) {
    let mut sleeps = 0;
    loop {
        rank.progress();
        if let Some(done) = rank.test(request) {
            return (done, sleeps);
        }
        if rank.arm() {
            let descriptor = rank.as_fd();
            let _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None);
            sleeps += 1;
        }
    }
}

/// The first message also has to wake the sleeper for the connection.
fn wakes_for_a_message(rank: &mut Rank) {
    let large = rank.large();
    let mut slept = 0;
    for (tag, len) in (0..).zip([8, 8, 20_000, large]) {
        if rank.index == 0 {
            rank.meet();
            thread::sleep(Duration::from_millis(20));
            rank.give(1, tag, len);
            continue;
        }
        let receive = rank.post(Match::new(0, tag), len);
        rank.meet_idle();
        let (done, sleeps) = sleep_for(rank, receive);
        assert_eq!(done.result.unwrap().len, len);
        verify(tag, done.buffer.bytes());
        slept += sleeps;
    }
    if rank.index == 1 {
        rank.until(|endpoint| endpoint.arm().then_some(()));
        assert!(
            slept < 20_000,
            "woken {slept} times: the descriptor stays readable"
        );
    }
    rank.meet();
}

fn wakes_for_room(rank: &mut Rank) {
    let large = rank.large();
    let count = rank.scaled(1_000);
    let len = |tag: u64| if tag + 1 == count { 4 * large } else { 4_000 };
    if rank.index == 0 {
        let sends: Vec<_> = (0..count).map(|tag| rank.offer(1, tag, len(tag))).collect();
        rank.meet_idle();
        for send in sends {
            sleep_for(rank, send).0.result.unwrap();
        }
        return;
    }
    rank.meet_idle();
    thread::sleep(Duration::from_millis(20));
    (0..count).for_each(|tag| rank.take(0, tag, len(tag)));
}

/// Each reply comes just as its receiver is falling asleep.
fn loses_no_wake_up(rank: &mut Rank) {
    let partner = rank.partner();
    for tag in 0..rank.scaled(1_000) {
        let request = match tag % 2 == u64::from(rank.index) {
            true => rank.offer(partner, tag, 8),
            false => rank.post(Match::new(partner, tag), 8),
        };
        let (done, _) = sleep_for(rank, request);
        done.result.unwrap();
        verify(tag, done.buffer.bytes());
    }
}

fn in_blocking_calls(rank: &mut Rank) {
    let partner = rank.partner();
    for tag in 0..rank.scaled(200) {
        let len = [8, 8, rank.large() / 30, 8, rank.large() / 3][tag as usize % 5];
        match tag % 2 == u64::from(rank.index) {
            true => rank.give(partner, tag, len),
            false => rank.take(partner, tag, len),
        }
    }
}
