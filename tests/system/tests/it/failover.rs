//! Networks that are dead from the start, or die under a job.

use std::thread;
use std::time::{Duration, Instant};

use mca_system::rig::{Fault, NICS, Rig};
use mca_system::{Order, Outcome, Process, Settings, all, bytes_sent};

use crate::{installed, launcher};

/// Long enough to be under way when the cut comes.
const JOB: (&[usize], u64) = (&[8, 60 << 10, 3 << 20], 4);
const RATES: [&str; 2] = ["100mbit"; 2];

fn warnings(ranks: &mut [Process; 2]) -> [String; 2] {
    let warning = |rank: &mut Process| rank.ask::<Option<String>>(Order::Degraded);
    (ranks.each_mut()).map(|rank| warning(rank).expect("a warning"))
}

fn outlives(settings: Settings<'_>, net: usize, fault: Fault) {
    let Some(rig) = Rig::new(RATES) else { return };
    let mut ranks = rig.job(&launcher().with(settings));
    rig.exchange(&mut ranks, JOB, 1 << 20, || rig.cut(net, fault));
    // On a busy machine, the cut may have come after the job.
    rig.exchange(&mut ranks, (&[2 << 20], 1), 0, || {});
    let (dead, left) = (NICS[net], NICS[1 - net]);
    for warning in warnings(&mut ranks) {
        assert!(
            warning.contains(&format!(" on {dead} has failed")),
            "{warning}"
        );
        assert!(
            warning.contains(&format!(" on {left} is used")),
            "{warning}"
        );
        let blames_the_port = warning.contains(&format!(": {dead} of host elm is down"));
        assert_eq!(blames_the_port, fault == Fault::Carrier, "{warning}");
    }
    rig.mend(net);
    rig.await_recovery(&mut ranks);
    let before = bytes_sent(&rig.hosts[0], dead);
    rig.exchange(&mut ranks, (&[2 << 20], 1), 0, || {});
    assert!(bytes_sent(&rig.hosts[0], dead) > before + (100 << 10));
    all::<()>(&mut ranks, |_| Order::Close);
}

/// The runs mostly wait, so they wait together.
fn outlives_each(settings: Settings<'_>, cases: &[(usize, Fault)]) {
    thread::scope(|scope| {
        for &(net, fault) in cases {
            scope.spawn(move || outlives(settings, net, fault));
        }
    });
}

#[test]
fn tcp_outlives_either_lane_and_both_ends_blame_the_port_that_is_down() {
    let faults = [Fault::Carrier, Fault::Silence];
    outlives_each(
        &[],
        [0, 1].map(|net| faults.map(|it| (net, it))).as_flattened(),
    );
}

#[test]
fn ucx_outlives_either_lane() {
    if installed("ucx") {
        outlives_each(
            &[("transport", "ucx")],
            &[(0, Fault::Silence), (1, Fault::Carrier)],
        );
    }
}

#[test]
fn ofi_outlives_either_lane() {
    let settings = [
        ("transport", "ofi"),
        ("transport_ofi_provider_include", "tcp"),
    ];
    if installed("ofi") {
        outlives_each(&settings, &[(0, Fault::Carrier), (1, Fault::Silence)]);
    }
}

#[test]
fn a_job_falls_to_its_slow_network_which_it_had_never_touched() {
    let Some(rig) = Rig::new(["10gbit", "1gbit"]) else {
        return;
    };
    let mut ranks = rig.job(&launcher());
    rig.exchange(&mut ranks, (&[8, 1 << 20], 2), 0, || {});
    let connections = rig.hosts[0]
        .command("ss")
        .args(["-Htn", "src", "10.61.0.1"])
        .output();
    assert_eq!(connections.unwrap().stdout, b"");
    rig.cut(0, Fault::Silence);
    rig.exchange(&mut ranks, (&[8, 1 << 20], 2), 0, || {});
    for warning in warnings(&mut ranks) {
        assert!(warning.contains("and tcp on eth1 is used"), "{warning}");
    }
}

#[test]
fn a_port_that_goes_down_after_its_lane_fell_silent_is_blamed_then() {
    let Some(rig) = Rig::new(RATES) else { return };
    let mut ranks = rig.job(&launcher());
    rig.exchange(&mut ranks, JOB, 1 << 20, || rig.cut(0, Fault::Silence));
    let blames = |warning: String| warning.contains(": eth0 of host elm is down");
    assert_eq!(warnings(&mut ranks).map(blames), [false; 2]);
    rig.cut(0, Fault::Carrier);
    let start = Instant::now();
    while warnings(&mut ranks).map(blames) != [true; 2] {
        assert!(start.elapsed().as_secs() < 60);
        rig.exchange(&mut ranks, (&[8], 1), 0, || {});
    }
    for (rank, peer) in ranks.iter_mut().zip([1, 0]) {
        assert_eq!(rank.lanes(peer)[1].failovers, 1);
    }
}

#[test]
fn a_job_outlives_outages_that_overlap() {
    let outlives = |fault| {
        let Some(rig) = Rig::new(RATES) else { return };
        // So that the ends give up many connections, and not equally many.
        let mut ranks = rig.job(&launcher().with(&[("transport_tcp_connect_timeout", "1s")]));
        rig.exchange(&mut ranks, (&[8, 3 << 20], 16), 1 << 20, || {
            for (net, seconds) in [(0, 3), (1, 8)] {
                rig.cut(net, fault);
                thread::sleep(Duration::from_secs(seconds));
            }
            rig.mend(0);
        });
    };
    thread::scope(|scope| {
        for fault in [Fault::Carrier, Fault::Silence] {
            scope.spawn(move || outlives(fault));
        }
    });
}

#[test]
fn a_network_that_is_dead_from_the_start_is_passed_over() {
    thread::scope(|scope| {
        for net in 0..2 {
            scope.spawn(move || {
                let Some(rig) = Rig::new(RATES) else { return };
                rig.cut(net, Fault::Silence);
                let mut ranks = rig.job(&launcher());
                rig.exchange(&mut ranks, (&[8, 1 << 20], 2), 0, || {});
                assert_eq!(ranks[0].lanes(1)[0].nic, NICS[1 - net]);
            });
        }
    });
}

#[test]
fn with_no_way_at_all_one_error_lists_what_was_tried() {
    let Some(rig) = Rig::new(["10gbit", "1gbit"]) else {
        return;
    };
    (0..2).for_each(|net| rig.cut(net, Fault::Silence));
    let mut ranks = rig.job(&launcher().with(&[("transport_tcp_connect_timeout", "1s")]));
    let outcome: Outcome = ranks[0].ask(Order::exchange([1], &[8]));
    let text = &outcome.failures[0].text;
    for nic in NICS {
        let line = format!("\n  tcp on {nic}: between {nic} of host ash and {nic} of host elm");
        assert!(text.contains(&line), "{text}");
    }
}

#[test]
fn a_strict_job_keeps_no_standby() {
    let Some(rig) = Rig::new(["10gbit", "1gbit"]) else {
        return;
    };
    rig.cut(0, Fault::Silence);
    let settings = [
        ("mca_strict", "true"),
        ("transport_tcp_connect_timeout", "1s"),
    ];
    let outcome: Outcome = rig.job(&launcher().with(&settings))[0].ask(Order::exchange([1], &[8]));
    assert_eq!(outcome.lost(), [1]);
}
