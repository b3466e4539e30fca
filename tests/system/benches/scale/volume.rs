//! More data, or more ranks, than the machine has room for.

use std::thread;
use std::time::{Duration, Instant};

use mca_system::{Order, Outcome, Process, builder, on_loopback, status_number};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::local;

/// What the receiver keeps for a message that is only announced, at most.
const ANNOUNCEMENT: u64 = 256;

fn one_way(to: &[u32], from: &[u32], lens: &[usize], rounds: u64) -> Order {
    Order::Exchange {
        to: to.to_vec(),
        from: from.to_vec(),
        lens: lens.to_vec(),
        rounds,
    }
}

/// The receiver makes progress and posts nothing while 10 GB wait for it. Then it takes them all.
pub(crate) fn stalled_receiver() {
    const SHORT_THEN_LONG: [(usize, u64); 2] = [(1_000, 200_000), (1_000_000, 9_800)];
    for transport in ["shm", "tcp"] {
        let context = builder(&on_loopback(transport)).build().unwrap();
        let setting = |name| context.params().get::<u64>(name).unwrap();
        let announced = setting("transport_max_announced") * ANNOUNCEMENT;
        let bound = setting("transport_eager_window") + announced;

        let mut ranks = local(transport).job(2);
        Process::all_to_all(&mut ranks, &[8]);
        let receiver = ranks[1].id();
        let before = status_number(receiver, "VmRSS");
        for (len, count) in SHORT_THEN_LONG {
            ranks[0].ask::<()>(Order::Offer {
                peer: 1,
                len,
                count,
            });
        }
        thread::sleep(Duration::from_secs(2));
        let grown = (status_number(receiver, "VmHWM") - before) << 10;
        for (len, count) in SHORT_THEN_LONG {
            ranks[1].ask::<()>(Order::Drain(len, count));
        }
        println!(
            "  {transport}: offered 10 GB, the receiver grew by {} KiB, which is {:.2} of its bound \
             of {} KiB, and lost nothing",
            grown >> 10,
            grown as f64 / bound as f64,
            bound >> 10,
        );
        assert!(grown <= bound, "the bound does not hold");
    }
}

pub(crate) fn huge_message() {
    const LEN: usize = (4 << 30) + 12_345;
    for (transport, mode) in [("shm", "auto"), ("shm", "am"), ("tcp", "auto")] {
        let mut ranks = local(transport)
            .with(&[("transport_rndv_mode", mode)])
            .job(2);
        ranks[0].tell(&one_way(&[1], &[], &[LEN], 1));
        let outcome: Outcome = ranks[1].ask(one_way(&[], &[0], &[LEN], 1));
        assert_eq!((outcome.received, outcome.lost()), (1, vec![]));
        assert_eq!(ranks[0].answer::<Outcome>().unwrap().failures, []);
        println!("  {transport}, rendezvous mode {mode}: all {LEN} bytes of one message are right");
    }
}

/// Pairs of ranks do equal work on two cores. If one starved, it would finish long after the rest.
pub(crate) fn oversubscribed() {
    const ROUNDS: u64 = 20_000;
    let allowed = sched_getaffinity(None).unwrap();
    let mut two = CpuSet::new();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    cpus.take(2).for_each(|cpu| two.set(cpu));
    sched_setaffinity(None, &two).unwrap();
    for transport in ["shm", "tcp"] {
        let finishes = |size: u32| {
            let mut ranks = local(transport).job(size as usize);
            Process::all_to_all(&mut ranks, &[8]);
            let start = Instant::now();
            for (index, rank) in (0..).zip(&mut ranks) {
                rank.tell(&one_way(&[index ^ 1], &[index ^ 1], &[8], ROUNDS));
            }
            let finish = |rank: &mut Process| {
                assert_eq!(rank.answer::<Outcome>().unwrap().received, ROUNDS);
                start.elapsed().as_secs_f64()
            };
            thread::scope(|scope| {
                let waits: Vec<_> = ranks
                    .iter_mut()
                    .map(|rank| scope.spawn(move || finish(rank)))
                    .collect();
                let mut times: Vec<f64> =
                    waits.into_iter().map(|wait| wait.join().unwrap()).collect();
                times.sort_by(f64::total_cmp);
                times
            })
        };
        let (alone, crowded) = (finishes(2), finishes(16));
        println!(
            "  {transport}: 16 ranks on 2 cores move {:.2} times the messages a second of 2 ranks; \
             the last takes {:.2} times as long as the median",
            8.0 * alone[1] / crowded[15],
            crowded[15] / crowded[8],
        );
    }
    sched_setaffinity(None, &allowed).unwrap();
}

pub(crate) fn overtaking() {
    const LEN: usize = 64 << 20;
    let Some(hosts) = mca_system::shaped_pair("1gbit") else {
        return;
    };
    let launcher = crate::launcher();
    let mut ranks = hosts
        .each_ref()
        .map(|host| launcher.clone().on(host).start());
    mca_system::connect(&mut ranks);
    let round = |_| {
        ranks[1].tell(&Order::Overtaken(0, LEN));
        ranks[0].ask::<()>(Order::Overtake(1, LEN));
        ranks[1].answer::<(u64, usize)>().unwrap().0 as f64 / 1000.0
    };
    let delays: Vec<f64> = (0..9).map(round).collect();
    let worst = delays.iter().copied().fold(0.0, f64::max);
    println!(
        "  tcp at 1 Gb/s: 8 bytes behind four 64 MiB messages take {:.1} ms, at worst {worst:.1}, \
         of the {:.0} ms that those need",
        crate::median(delays),
        (4 * LEN * 8) as f64 / 1e6,
    );
}
