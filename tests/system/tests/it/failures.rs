//! One of three processes dies or stops. The other two are told in time, and keep talking.

use std::time::{Duration, Instant};

use mca_system::{Order, Outcome, Process, all};

use crate::{LENS, local};

const TIMEOUT: Duration = Duration::from_secs(2);
/// For a busy machine to schedule the survivors.
const SLACK: Duration = Duration::from_secs(2);

fn three(transport: &str) -> Vec<Process> {
    let timeout = [("transport_peer_timeout", "2s")];
    local(transport).with(&timeout).job(3)
}

/// Starts traffic between rank 2 and the others that cannot finish without it.
fn wait_on_the_third(ranks: &mut [Process]) {
    for rank in &mut ranks[..2] {
        rank.tell(&Order::exchange([2], &[8, 16 << 20]));
    }
}

#[track_caller]
fn the_third_fails(ranks: &mut [Process], cause: &str, within: Duration) {
    let start = Instant::now();
    for rank in &mut ranks[..2] {
        let outcome: Outcome = rank.answer().unwrap();
        assert_eq!(outcome.lost(), [2]);
        let failure = &outcome.failures[0];
        assert_eq!(failure.cause, cause, "{}", failure.text);
        assert!(failure.text.contains("peer 2"), "{}", failure.text);
    }
    assert!(start.elapsed() < within, "told after {:?}", start.elapsed());
    Process::all_to_all(&mut ranks[..2], LENS);
    all::<()>(&mut ranks[..2], |_| Order::Close);
}

fn killed_in_the_handshake(transport: &str) {
    let mut ranks = three(transport);
    // The kernel takes the connections, and the process never answers them.
    ranks[2].suspend();
    wait_on_the_third(&mut ranks);
    std::thread::sleep(Duration::from_millis(100));
    ranks[2].kill();
    the_third_fails(&mut ranks, "Lost", TIMEOUT);
}

fn killed_in_a_send(transport: &str) {
    let mut ranks = three(transport);
    Process::all_to_all(&mut ranks, &[8]);
    for (rank, peer) in [(0, 2), (1, 2)] {
        let (len, count) = (1 << 20, 8);
        ranks[rank].ask::<()>(Order::Offer { peer, len, count });
    }
    for rank in &mut ranks[..2] {
        rank.tell(&Order::Exchange {
            to: vec![],
            from: vec![2],
            lens: vec![4 << 20],
            rounds: 300,
        });
    }
    ranks[2].tell(&Order::Exchange {
        to: vec![0, 1],
        from: vec![],
        lens: vec![4 << 20],
        rounds: 299,
    });
    std::thread::sleep(Duration::from_millis(100));
    ranks[2].kill();
    the_third_fails(&mut ranks, "Lost", TIMEOUT);
}

fn suspended(transport: &str) {
    let mut ranks = three(transport);
    Process::all_to_all(&mut ranks, &[8]);
    ranks[2].suspend();
    wait_on_the_third(&mut ranks);
    the_third_fails(&mut ranks, "Silent", TIMEOUT + SLACK);
    // Once awake it must learn that it was given up, and not wait in turn.
    ranks[2].resume();
    let outcome: Outcome = ranks[2].ask(Order::exchange([0, 1], &[8, 16 << 20]));
    assert_eq!(outcome.lost(), [0, 1]);
}

crate::on_tcp_and_shm!(killed_in_the_handshake, killed_in_a_send, suspended);

/// As when a batch system suspends a whole job, and resumes it later than the timeout.
#[test]
fn a_job_that_was_suspended_as_a_whole_goes_on() {
    let timeout = [("transport_peer_timeout", "1s")];
    let mut ranks = local("tcp").with(&timeout).job(2);
    Process::all_to_all(&mut ranks, &[8]);
    ranks[1].suspend();
    ranks[0].tell(&Order::exchange([1], LENS));
    std::thread::sleep(Duration::from_millis(50));
    ranks[0].suspend();
    std::thread::sleep(Duration::from_millis(1_500));
    ranks[0].resume();
    std::thread::sleep(Duration::from_millis(20));
    ranks[1].resume();
    assert_eq!(
        ranks[1].ask::<Outcome>(Order::exchange([0], LENS)).failures,
        []
    );
    assert_eq!(ranks[0].answer::<Outcome>().unwrap().failures, []);
}
