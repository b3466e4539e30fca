//! What is tried in which order, and what is tried again before it counts against a port.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, Link, median};
use super::schedule;

/// A link is slow if its network's usual speed is more than this many times its own.
const SLOW_RATIO: u64 = 2;
/// How many more times a link that seems slow is measured.
const RECHECKS: usize = 3;
/// A link that is twice found this many times too slow needs no third look.
const PLAIN_RATIO: u64 = 10;
/// Suspects are measured one at a time, unless that would take more rounds than this.
const RECHECK_ROUNDS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trial {
    /// Connect, and send a few messages that grow past the MTU.
    Reach,
    /// The same, with more patience.
    ReachAgain,
    /// Send as much as will go.
    Speed,
    SpeedAgain,
}

/// How a link did. A better one is greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Outcome {
    Silent,
    /// Messages of `passed` bytes arrive, and those of `lost` do not.
    Chokes {
        passed: usize,
        lost: usize,
    },
    Reaches,
    /// Bytes per second.
    Carries(u64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Sample {
    pub(super) outcome: Outcome,
    pub(super) transport: Option<String>,
    /// What the transport said, if it gave up before the time was over.
    pub(super) error: Option<String>,
}

impl Sample {
    pub(super) fn rate(&self) -> Option<u64> {
        match self.outcome {
            Outcome::Carries(rate) => Some(rate),
            _ => None,
        }
    }
}

/// What a network's links are held against, in bytes per second.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pace {
    pub(super) median: u64,
    /// The best that a usual link did while the suspects were measured again.
    control: Option<u64>,
}

impl Pace {
    /// If the control has slowed too, the hosts have got busier, and the suspect is not to blame.
    pub(super) fn finds_slow(self, rate: u64) -> bool {
        rate == 0 || rate < self.control.unwrap_or(u64::MAX).min(self.median) / SLOW_RATIO
    }
}

#[derive(Debug, Default)]
pub(super) struct Results {
    pub(super) samples: BTreeMap<Link, Sample>,
    /// By network.
    pub(super) paces: BTreeMap<usize, Pace>,
}

impl Results {
    pub(super) fn of(&self, network: usize) -> impl Iterator<Item = (Link, &Sample)> {
        let all = self.samples.iter().map(|(&link, sample)| (link, sample));
        all.filter(move |(link, _)| link.network == network)
    }

    pub(super) fn is_slow(&self, link: Link) -> bool {
        let judged = self.samples[&link]
            .rate()
            .zip(self.paces.get(&link.network));
        judged.is_some_and(|(rate, pace)| pace.finds_slow(rate))
    }

    /// Noise can only make a link look worse than it is, so its best sample counts.
    fn keep_best(&mut self, samples: Vec<(Link, Sample)>) {
        for (link, new) in samples {
            if self
                .samples
                .get(&link)
                .is_none_or(|old| old.outcome <= new.outcome)
            {
                self.samples.insert(link, new);
            }
        }
    }
}

/// `play` runs a trial's rounds, and gives a sample for each of their links.
pub(super) fn run<E>(
    cluster: &Cluster,
    links: &[Link],
    mut play: impl FnMut(Trial, &[Vec<Link>]) -> Result<Vec<(Link, Sample)>, E>,
) -> Result<Results, E> {
    let mut results = Results::default();
    let those = |results: &Results, test: &dyn Fn(&Sample) -> bool| {
        let passes = |link: &Link| results.samples.get(link).is_some_and(test);
        Vec::from_iter(links.iter().copied().filter(passes))
    };
    // All of a port's partners are tried at once, so its dead paths cost one timeout together.
    results.keep_best(play(Trial::Reach, &schedule::by_port(links))?);
    let failed = those(&results, &|sample| sample.outcome < Outcome::Reaches);
    results.keep_best(play(Trial::ReachAgain, &schedule::by_port(&failed))?);

    let alive = those(&results, &|sample| sample.outcome == Outcome::Reaches);
    results
        .samples
        .extend(play(Trial::Speed, &schedule::disjoint(&alive, usize::MAX))?);
    // A port may have died meanwhile.
    let mut stopped = those(&results, &|sample| sample.rate().is_none());
    stopped.retain(|link| alive.contains(link));
    results.keep_best(play(Trial::ReachAgain, &schedule::by_port(&stopped))?);
    let alive = those(&results, &|sample| sample.outcome >= Outcome::Reaches);

    let mut controls = BTreeMap::new();
    for (network, (median, link)) in usual_links(cluster, &results) {
        let control = None;
        results.paces.insert(network, Pace { median, control });
        controls.insert(network, link);
    }
    let mut control_rates = BTreeMap::<usize, Option<u64>>::new();
    for _ in 0..RECHECKS {
        let is_suspect = |link: &Link| {
            let Some(rate) = results.samples.get(link).and_then(Sample::rate) else {
                return true;
            };
            let control = control_rates.get(&link.network).copied().flatten();
            let median = results.paces.get(&link.network).map(|pace| pace.median);
            let is_plain = Some(rate.saturating_mul(PLAIN_RATIO)) < control.min(median);
            results.is_slow(*link) && !is_plain
        };
        let mut again = Vec::from_iter(alive.iter().copied().filter(is_suspect));
        let doubts = |control: &Link| again.iter().any(|link| link.network == control.network);
        let beside = Vec::from_iter(controls.values().copied().filter(doubts));
        again.extend(&beside);
        let width = again.len().div_ceil(RECHECK_ROUNDS);
        let samples = play(Trial::SpeedAgain, &schedule::disjoint(&again, width))?;
        for (link, sample) in samples.iter().filter(|(link, _)| beside.contains(link)) {
            let best = control_rates.entry(link.network).or_default();
            *best = sample.rate().max(*best);
        }
        results.keep_best(samples);
    }
    for (network, pace) in &mut results.paces {
        pace.control = control_rates.get(network).copied().flatten();
    }
    Ok(results)
}

/// For each network, the link of median speed among those that are not slow, and that speed.
fn usual_links(cluster: &Cluster, results: &Results) -> BTreeMap<usize, (u64, Link)> {
    let mut networks = BTreeMap::<_, Vec<_>>::new();
    for (&link, sample) in &results.samples {
        let measured = sample.rate().map(|rate| (rate, link));
        networks.entry(link.network).or_default().extend(measured);
    }
    let usual = |(network, mut links): (usize, Vec<(u64, Link)>)| {
        // A few hosts with faster cards do not make the others slow.
        let line_rates = |link: Link| [link.from, link.to].map(|end| cluster[end].rate);
        let usual_line = median(links.iter().flat_map(|it| line_rates(it.1)).flatten());
        links.retain(|it| line_rates(it.1).iter().any(|&rate| rate <= usual_line));
        links.sort_unstable();
        // A few bad ports spoil most links, but a good port still has one that is good.
        let ends = links
            .iter()
            .flat_map(|&(rate, link)| [(link.from, rate), (link.to, rate)]);
        let mut bests = Vec::from_iter(BTreeMap::from_iter(ends).into_values());
        bests.sort_unstable();
        let upper_quartile = *bests.get(bests.len() * 3 / 4)?;
        links.retain(|&(rate, _)| rate >= upper_quartile / SLOW_RATIO);
        Some((network, links[links.len() / 2]))
    };
    networks.into_iter().filter_map(usual).collect()
}
