//! What we must reach, and whether we did.

use crate::Group::{self, Lanes, Ofi, Put, Shm, Tcp, Ucx};
use crate::contenders::*;
use crate::samples::Metric::{self, Bandwidth, Latency, Rate, StartUp};
use crate::samples::Samples;

/// At no size of the sweep may we be more than 10% behind.
const SWEEP_TARGET: f64 = 0.9;
pub(crate) const SWEPT: [(Group, &str); 2] = [(Shm, SHM), (Tcp, TCP)];

/// A collective has that target too, but for a long allreduce.
pub(crate) fn at_size(metric: Metric, size: u64) -> f64 {
    match (metric, size) {
        (Metric::Allreduce, 0x10_0000..) => 1.3,
        _ => SWEEP_TARGET,
    }
}

/// The group, our contender, the metric, and how many times better than the best peer it must be.
const TARGETS: [(Group, &str, Metric, f64); 16] = [
    (Shm, SHM, Latency, 1.15),
    (Shm, SHM, Rate, 2.0),
    (Shm, SHM, Bandwidth, 1.3),
    (Tcp, TCP, Latency, 1.15),
    (Tcp, TCP, Rate, 10.0),
    (Tcp, TCP, Bandwidth, 1.1),
    (Shm, SHM, StartUp, 2.0),
    (Shm, SHM_UNDER_MPIRUN, StartUp, 2.0),
    (Ucx, UCX, Latency, 1.0 / 1.15),
    (Ucx, UCX, Bandwidth, 0.9),
    (Ofi, OFI, Latency, 1.0 / 1.15),
    (Ofi, OFI, Bandwidth, 0.9),
    (Put, PUT, Latency, 1.0 / 1.1),
    (Put, PUT, Bandwidth, 0.9),
    (Lanes, EVEN_LINKS, Bandwidth, 1.8),
    (Lanes, UNEVEN_LINKS, Bandwidth, 1.35),
];

#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) name: String,
    pub(crate) metric: Metric,
    pub(crate) ours: f64,
    pub(crate) rival: (&'static str, f64),
    pub(crate) floor: Option<f64>,
    pub(crate) advantage: f64,
    pub(crate) target: f64,
}

pub(crate) fn judge(samples: &Samples, groups: &[Group]) -> Vec<Verdict> {
    let verdict = |(group, who, metric, target): (Group, &'static str, Metric, f64)| {
        let what = (metric, None);
        let ours = samples.median(who, what)?;
        let one_link = (group == Lanes).then_some(ONE_LINK);
        let rival = samples.best(peers(group).chain(one_link), what)?;
        let floor = match group {
            Shm => samples.median(MEMORY, what),
            Tcp => samples.median(SOCKET, what),
            _ => None,
        };
        Some(Verdict {
            name: format!(
                "{}: {}",
                who.trim_start_matches("mca "),
                metric.describe().1
            ),
            advantage: metric.advantage(ours, rival.1),
            metric,
            ours,
            rival,
            floor,
            target,
        })
    };
    let wanted = TARGETS
        .into_iter()
        .filter(|target| groups.contains(&target.0));
    wanted.filter_map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_metric_is_judged_by_medians_against_its_own_best_peer() {
        let mut samples = Samples::default();
        let mut add = |who, latency, rate| {
            samples.add(who, vec![((Latency, None), latency), ((Rate, None), rate)]);
        };
        for (latency, rate) in [(9.0, 1.0), (2.0, 60.0), (1.0, 70.0)] {
            add(TCP, latency, rate);
        }
        add("Open MPI ob1/tcp", 3.0, 5.0);
        add("Open MPI ucx/tcp", 4.0, 10.0);
        add("Open MPI ob1/sm", 0.1, 100.0);
        add(SOCKET, 1.0, 100.0);
        let verdicts = judge(&samples, &[Tcp]);
        let found: Vec<_> = verdicts
            .iter()
            .map(|it| (it.rival.0, it.advantage))
            .collect();
        assert_eq!(
            found,
            [("Open MPI ob1/tcp", 1.5), ("Open MPI ucx/tcp", 6.0)]
        );
    }
}
