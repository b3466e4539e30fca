//! Names the faults that the traffic has shown.

use std::collections::BTreeSet;
use std::fmt::Write;

use mca_core::words::rate as line_rate;

use super::blame::{Culprit, culprits};
use super::cluster::{Cluster, End, Link, median};
use super::networks::Network;
use super::survey::{Outcome, Results};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Unreachable,
    OneWay,
    Mtu,
    Slow,
}

impl Kind {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::OneWay => "one_way",
            Self::Mtu => "mtu",
            Self::Slow => "slow",
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Problem {
    pub(super) kind: Kind,
    pub(super) host: usize,
    pub(super) nic: String,
    pub(super) detail: String,
    /// The one that the port is on, or should be.
    pub(super) network: Option<usize>,
}

/// Bytes per second, to the two or three digits that a short measurement is good for.
pub(super) fn speed(bytes: u64) -> String {
    let mut units = [(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")].into_iter();
    let (factor, unit) = units
        .find(|it| bytes as f64 >= it.0 * 0.9995)
        .unwrap_or((1.0, "B/s"));
    let value = bytes as f64 / factor;
    format!("{value:.0$} {unit}", usize::from(value < 9.95))
}

/// One network, and what was seen on it.
pub(super) struct Case<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) results: &'a Results,
    pub(super) network: &'a Network,
    pub(super) index: usize,
}

impl Case<'_> {
    fn outcomes(&self) -> impl Iterator<Item = (Link, Outcome)> {
        let samples = self.results.of(self.index);
        samples.map(|(link, sample)| (link, sample.outcome))
    }

    pub(super) fn is_dead(&self) -> bool {
        self.outcomes()
            .all(|(_, outcome)| outcome == Outcome::Silent)
    }

    /// Each kind is judged on the links that have no worse fault.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let mut problems = self.connections();
        problems.extend(self.packets());
        let measured = self
            .outcomes()
            .filter(|it| matches!(it.1, Outcome::Carries(_)));
        let slow = culprits(measured.map(|(link, _)| (link, self.results.is_slow(link))));
        problems.extend(slow.iter().map(|culprit| self.slow(culprit)));
        problems
    }

    fn problem(&self, kind: Kind, end: End, detail: String) -> Problem {
        let (host, nic, network) = (end.host, self.cluster[end].name.clone(), Some(self.index));
        Problem {
            kind,
            host,
            nic,
            detail,
            network,
        }
    }

    /// Where no link is good, no port is cleared, and so all are named.
    fn all_of(&self, links: &[Link], kind: Kind, what: &str, advice: &str) -> Vec<Problem> {
        let ends = BTreeSet::from_iter(links.iter().flat_map(|link| [link.from, link.to]));
        let blame = match ends.len() {
            2 => "either end may be at fault, and a third host would tell which",
            _ => "the whole network is at fault",
        };
        let name = self.network.name(self.cluster);
        let detail = format!(
            "on {name}, {what}: {blame}. {advice}{}",
            self.said(links.iter().copied())
        );
        ends.into_iter()
            .map(|end| self.problem(kind, end, detail.clone()))
            .collect()
    }

    fn connections(&self) -> Vec<Problem> {
        if self.is_dead() {
            let links = Vec::from_iter(self.outcomes().map(|it| it.0));
            let advice =
                "Check switches, VLANs and firewalls, or leave it out with transport_nic_exclude";
            return self.all_of(
                &links,
                Kind::Unreachable,
                "no host can connect to another",
                advice,
            );
        }
        let links = self.outcomes();
        let culprits = culprits(links.map(|(link, outcome)| (link, outcome == Outcome::Silent)));
        let blamed = BTreeSet::from_iter(culprits.iter().map(|culprit| culprit.end));
        // An error between two bad ports may be the other's doing.
        let is_telling = |link: &Link| !(blamed.contains(&link.from) && blamed.contains(&link.to));
        let name = |culprit: &Culprit| {
            let (kind, what, advice) = match (&culprit.inward[..], &culprit.outward[..]) {
                (_, []) => (
                    Kind::OneWay,
                    "only connects outwards: it cannot be reached from",
                    "its firewall",
                ),
                ([], _) => (
                    Kind::OneWay,
                    "only takes connections: it cannot connect to",
                    "its firewall's outgoing rules",
                ),
                _ => (
                    Kind::Unreachable,
                    "is unreachable from",
                    "its cable, switch port and firewall",
                ),
            };
            let detail = format!(
                "{} {what} {}{}. Check {advice}{}{}",
                self.port(culprit.end),
                self.victims(culprit),
                self.elsewhere(culprit.end),
                self.doubt(culprit),
                self.said(culprit.links().filter(is_telling)),
            );
            self.problem(kind, culprit.end, detail)
        };
        culprits.iter().map(name).collect()
    }

    fn packets(&self) -> Vec<Problem> {
        let connected = self.outcomes().filter(|it| it.1 != Outcome::Silent);
        let links =
            Vec::from_iter(connected.map(|(link, outcome)| (link, outcome < Outcome::Reaches)));
        let sizes = |link: Link| match self.results.samples[&link].outcome {
            Outcome::Chokes { passed, lost } => {
                let mtu = self.cluster.mtu(link);
                format!(
                    "messages of {passed} bytes pass and those of {lost} do not, with an MTU of {mtu}"
                )
            }
            _ => String::new(),
        };
        if let Some(&(first, _)) = links.first().filter(|_| links.iter().all(|it| it.1)) {
            let links = Vec::from_iter(links.iter().map(|it| it.0));
            return self.all_of(
                &links,
                Kind::Mtu,
                &sizes(first),
                "Check the MTU of the switches",
            );
        }
        let name = |culprit: &Culprit| {
            let detail = format!(
                "{}: {}, for {}. Check the MTU of its switch port{}",
                self.port(culprit.end),
                culprit.links().next().map(sizes).unwrap_or_default(),
                self.victims(culprit),
                self.doubt(culprit),
            );
            self.problem(Kind::Mtu, culprit.end, detail)
        };
        culprits(links.into_iter()).iter().map(name).collect()
    }

    fn slow(&self, culprit: &Culprit) -> Problem {
        let figure = |links: &[Link]| {
            median(
                links
                    .iter()
                    .filter_map(|link| self.results.samples[link].rate()),
            )
            .map(speed)
        };
        let port = self.port(culprit.end);
        let mut detail = match (figure(&culprit.inward), figure(&culprit.outward)) {
            (Some(inward), Some(outward)) => {
                format!("into {port}: {inward}, and out of it: {outward}")
            }
            (Some(inward), None) => format!("into {port}: {inward}"),
            (None, outward) => format!("out of {port}: {}", outward.unwrap_or_default()),
        };
        let usual = self
            .results
            .paces
            .get(&self.index)
            .map_or(0, |pace| pace.median);
        let _ = write!(
            detail,
            ", against a median of {}, for {}. ",
            speed(usual),
            self.victims(culprit)
        );
        let _ = match self.cluster[culprit.end]
            .rate
            .zip(self.network.rate(self.cluster))
        {
            Some((own, usual)) if own < usual => {
                write!(
                    detail,
                    "The port runs at {}, not {}; check its cable and settings",
                    line_rate(own),
                    line_rate(usual)
                )
            }
            _ => write!(
                detail,
                "Check its cable, its switch port and the host's load"
            ),
        };
        self.problem(Kind::Slow, culprit.end, detail + &self.doubt(culprit))
    }

    fn port(&self, end: End) -> String {
        format!(
            "{} on {}",
            self.cluster.host_name(end),
            self.cluster[end].name
        )
    }

    /// `4 of 4 hosts`, with their names if some others are fine.
    fn victims(&self, culprit: &Culprit) -> String {
        let victims = culprit.victims();
        let names = Vec::from_iter(victims.iter().map(|&end| self.cluster.host_name(end)));
        match (names.len(), culprit.partners) {
            (_, 1) => names.concat(),
            (count, all) if count == all => format!("{count} of {all} hosts"),
            (count, all) => format!("{count} of {all} hosts ({})", names.join(", ")),
        }
    }

    /// One pair alone cannot say which end is at fault.
    fn doubt(&self, culprit: &Culprit) -> String {
        match Vec::from_iter(culprit.victims())[..] {
            [other] => format!(
                "; the fault may also lie at {}, or between the two",
                self.port(other)
            ),
            _ if culprit.has_friend => {
                "; since it works with other hosts, the fault may also lie between their switches"
                    .into()
            }
            _ => String::new(),
        }
    }

    /// The ports on which the same host does take connections.
    fn elsewhere(&self, end: End) -> String {
        let samples = self.results.samples.iter();
        let open = samples.filter(|(link, sample)| {
            link.to.host == end.host && link.to != end && sample.outcome != Outcome::Silent
        });
        let names = BTreeSet::from_iter(open.map(|(link, _)| &*self.cluster[link.to].name));
        match names.is_empty() {
            true => String::new(),
            false => format!(
                "; the host is reachable on {}",
                Vec::from_iter(names).join(", ")
            ),
        }
    }

    /// The first error that a transport gave, if one did not just wait.
    fn said(&self, mut links: impl Iterator<Item = Link>) -> String {
        let error = |link: Link| Some((link.from, self.results.samples[&link].error.as_ref()?));
        links.find_map(error).map_or(String::new(), |(end, error)| {
            format!(". {} was told: {error}", self.cluster.host_name(end))
        })
    }
}
