//! A cluster whose links do as its planted faults say.

use std::collections::BTreeMap;
use std::convert::Infallible;

use crate::links::cluster::{Cluster, End, Host, Link, Port, State};
use crate::links::report::Report;
use crate::links::survey::{self, Outcome, Sample, Trial};
use crate::links::{networks, schedule, svg};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Dead,
    /// A firewall lets no connection in.
    Walled,
    Narrow,
    SlowIn,
    SlowOut,
    SlowBothWays,
}

/// Each with the kind of problem that it is.
pub(super) const FAULTS: [(Fault, &str); 6] = [
    (Fault::Dead, "unreachable"),
    (Fault::Walled, "one_way"),
    (Fault::Narrow, "mtu"),
    (Fault::SlowIn, "slow"),
    (Fault::SlowOut, "slow"),
    (Fault::SlowBothWays, "slow"),
];

pub(super) struct Model {
    pub(super) cluster: Cluster,
    pub(super) faults: BTreeMap<End, Fault>,
    /// Whether ports reach beyond their subnets.
    pub(super) is_routed: bool,
    /// Of the noise. 0 is none.
    pub(super) seed: u64,
    /// How many times slower busy hosts make a measurement.
    pub(super) load: fn(Trial, Link) -> u64,
}

pub(super) struct Seen {
    /// Each problem as `kind host nic`, in order.
    pub(super) named: Vec<String>,
    pub(super) rounds: usize,
    pub(super) text: String,
    pub(super) picture: String,
}

pub(super) fn port(name: &str, address: &str, gigabits: u64) -> Port {
    Port {
        name: name.to_owned(),
        device: name.to_owned(),
        addresses: vec![address.parse().unwrap()],
        rate: Some(gigabits * 1_000_000_000),
        mtu: Some(9000),
        is_inner: false,
        state: State::Usable(Vec::new()),
    }
}

impl Model {
    /// Hosts `n0`, `n1`..., whose `eth0` has a tenth of the speed of their other ports.
    pub(super) fn new(hosts: usize, networks: usize) -> Self {
        let host = |number: usize| {
            let plugged = |network| {
                let address = format!("10.{network}.{}.{}/16", number / 200, number % 200 + 1);
                let mut port = port(&format!("eth{network}"), &address, 8);
                port.rate = port
                    .rate
                    .map(|rate| if network == 0 { rate / 10 } else { rate });
                port
            };
            Host {
                name: format!("n{number}"),
                id: number.to_string(),
                ports: (0..networks).map(plugged).collect(),
                ..Host::default()
            }
        };
        Self {
            cluster: Cluster::new((0..hosts).map(host).collect()),
            faults: BTreeMap::new(),
            is_routed: false,
            seed: 0,
            load: |_, _| 1,
        }
    }

    pub(super) fn port(&mut self, host: usize, port: usize) -> &mut Port {
        &mut self.cluster.hosts[host].ports[port]
    }

    pub(super) fn talks(&self, a: End, b: End) -> bool {
        let [a, b] = [a, b].map(|end| self.cluster[end].addresses[0]);
        a != b && (self.is_routed || a.subnet() == b.subnet())
    }

    fn outcome(&self, trial: Trial, link: Link, random: &mut fastrand::Rng) -> Outcome {
        let (from, to) = (self.faults.get(&link.from), self.faults.get(&link.to));
        let has = |fault| [from, to].contains(&Some(&fault));
        // Any link may miss its first try.
        let stumbles =
            self.seed != 0 && matches!(trial, Trial::Reach | Trial::Speed) && random.u8(..20) == 0;
        if has(Fault::Dead) || to == Some(&Fault::Walled) || stumbles && random.bool() {
            return Outcome::Silent;
        } else if has(Fault::Narrow) {
            return Outcome::Chokes {
                passed: 1000,
                lost: 8800,
            };
        } else if matches!(trial, Trial::Reach | Trial::ReachAgain) {
            return Outcome::Reaches;
        }
        let is_slow =
            has(Fault::SlowBothWays) || from == Some(&Fault::SlowOut) || to == Some(&Fault::SlowIn);
        let line = self.cluster[link.from]
            .rate
            .min(self.cluster[link.to].rate)
            .unwrap_or(10_000_000_000)
            / 8;
        let percent = match () {
            () if is_slow => 10,
            () if stumbles => 30,
            () if self.seed != 0 => random.u64(70..=100),
            () => 100,
        };
        Outcome::Carries(line * percent / 100 / (self.load)(trial, link))
    }

    pub(super) fn run(&self) -> Seen {
        let talks = |a, b| self.talks(a, b);
        let networks = networks::group(&self.cluster, &talks);
        let (mut random, mut count) = (fastrand::Rng::with_seed(self.seed), 0);
        let links = schedule::links(&networks, &talks);
        let Ok(results) = survey::run::<Infallible>(&self.cluster, &links, |trial, rounds| {
            count += rounds.len();
            let sample = |&link| {
                let outcome = self.outcome(trial, link, &mut random);
                (
                    link,
                    Sample {
                        outcome,
                        transport: None,
                        error: None,
                    },
                )
            };
            Ok(rounds.iter().flatten().map(sample).collect())
        });
        let report = Report::new(&self.cluster, &networks, &results);
        let mut named = Vec::from_iter(report.problems.iter().map(|it| {
            format!(
                "{} {} {}",
                it.kind.word(),
                self.cluster.hosts[it.host].name,
                it.nic
            )
        }));
        named.sort();
        Seen {
            named,
            rounds: count,
            text: report.text(),
            picture: svg::draw(&report),
        }
    }
}
