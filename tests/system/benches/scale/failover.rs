//! What a dead or slow lane costs.

use std::thread;
use std::time::Duration;

use mca_system::rig::{Fault, NICS, Rig};
use mca_system::{Order, shaper};

use crate::launcher;

const FAULTS: [Fault; 2] = [Fault::Carrier, Fault::Silence];

/// A job that loses one of two lanes early on, beside one that only ever had the other.
pub(crate) fn failover() {
    let job: (&[usize], u64) = (&[8, 60 << 10, 32 << 20], 4);
    let Some(rig) = Rig::new(["300mbit"; 2]) else {
        return;
    };
    let alone = launcher().with(&[("transport_nic_include", NICS[0])]);
    let one = rig.exchange(&mut rig.job(&alone), job, 0, || {});
    let two = rig.exchange(&mut rig.job(&launcher()), job, 0, || {});
    println!("  on one lane of 300 Mb/s the job takes {one:.1?}, and on two {two:.1?}");
    for (net, fault) in [0, 1].map(|net| FAULTS.map(|it| (net, it))).concat() {
        let mut ranks = rig.job(&launcher());
        let took = rig.exchange(&mut ranks, job, 4 << 20, || rig.cut(net, fault));
        let more = took.as_secs_f64() - one.as_secs_f64();
        println!(
            "  {} lost by {fault:?}: {more:+.1} s against one lane",
            NICS[net]
        );
        rig.mend(net);
    }
}

/// Both lanes state 700 Mb/s, and a switch holds one to 50.
pub(crate) fn throttled() {
    for (net, len) in [(0, 1 << 20), (1, 1 << 20), (1, 32 << 20)] {
        let Some(rig) = Rig::new(["700mbit"; 2]) else {
            return;
        };
        rig.switches[net].run(&format!("tc qdisc add dev port1 root {}", shaper("50mbit")));
        let rate = |nics: &str| {
            let mut ranks = rig.job(&launcher().with(&[("transport_nic_include", nics)]));
            let total: u64 = if nics == NICS[net] {
                32 << 20
            } else {
                512 << 20
            };
            let count = total / len as u64;
            let start = std::time::Instant::now();
            ranks[0].tell(&Order::Offer {
                peer: 1,
                len,
                count,
            });
            ranks[1].ask::<()>(Order::Drain(len, count));
            total as f64 / start.elapsed().as_secs_f64() / 1e6
        };
        let (sum, both) = (rate(NICS[0]) + rate(NICS[1]), rate("eth*"));
        println!(
            "  {} throttled, messages of {} MiB: {both:.0} MB/s, {:.2} of the sum of the two alone",
            NICS[net],
            len >> 20,
            both / sum
        );
    }
}

/// Cuts a lane under traffic, over and over. `SOAK_CUTS` says how often.
pub(crate) fn soak() {
    const AT_ONCE: u64 = 10;
    let cuts = std::env::var("SOAK_CUTS").map_or(200, |cuts| cuts.parse::<u64>().unwrap());
    let run = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(["50mbit"; 2])?;
        let mut ranks = rig.job(&launcher().with(&[("transport_base_verbose", "-1")]));
        let mut failovers = 0;
        for cut in (seed..cuts).step_by(AT_ONCE as usize) {
            let (net, fault) = (random.usize(..2), FAULTS[random.usize(..2)]);
            // Some are mended before, or just as, they are noticed.
            let flap = (random.u8(..4) == 0).then(|| Duration::from_millis(random.u64(..4000)));
            let lens = [8, random.usize(..100_000), random.usize(1 << 20..2 << 20)];
            rig.exchange(&mut ranks, (&lens, 3), random.u64(..1 << 20), || {
                rig.cut(net, fault);
                if let Some(time) = flap {
                    thread::sleep(time);
                    rig.mend(net);
                }
            });
            rig.mend(net);
            rig.await_recovery(&mut ranks);
            // A lane that keeps failing is left alone for ever longer, which would only slow this down.
            if cut / AT_ONCE % 4 == 3 || cut + AT_ONCE >= cuts {
                failovers += ranks[0].lanes(1).iter().map(|it| it.failovers).sum::<u64>();
                ranks = rig.job(&launcher().with(&[("transport_base_verbose", "-1")]));
            }
        }
        Some(failovers)
    };
    let failovers: Option<u64> = thread::scope(|scope| {
        let runs = Vec::from_iter((0..AT_ONCE).map(|seed| scope.spawn(move || run(seed))));
        runs.into_iter().map(|run| run.join().unwrap()).sum()
    });
    failovers.inspect(|it| println!("  {cuts} cuts, {it} failovers, and every byte right"));
}
