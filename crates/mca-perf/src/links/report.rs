//! The verdict, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use mca_core::words::rate as line_rate;
use serde_json::{Value, json};

use super::absent;
use super::cluster::{Cluster, End, Link};
use super::diagnosis::{Case, Kind, Problem, speed};
use super::networks::Network;
use super::schedule::MOST_FOR_ALL_PAIRS;
use super::survey::{Outcome, Results, Sample};

/// How many hosts a line names before it counts the rest.
const NAMED: usize = 8;

pub(super) struct Report<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) results: &'a Results,
    /// The networks that lead anywhere.
    pub(super) cases: Vec<Case<'a>>,
    pub(super) problems: Vec<Problem>,
    /// Ports that are up, and that nothing shows to be meant for other hosts.
    untested: Vec<End>,
}

impl<'a> Report<'a> {
    pub(super) fn new(cluster: &'a Cluster, networks: &'a [Network], results: &'a Results) -> Self {
        let case = |(index, network)| Case {
            cluster,
            results,
            network,
            index,
        };
        // Container engines may give each host's own bridge another address of one subnet.
        let is_real = |case: &Case| {
            case.network.is_shared() && !(case.network.is_inner(cluster) && case.is_dead())
        };
        let (cases, rest): (Vec<_>, Vec<_>) =
            networks.iter().enumerate().map(case).partition(is_real);
        let mut problems = absent::problems(cluster, networks, |index| {
            cases.iter().any(|case| case.index == index)
        });
        problems.extend(cases.iter().flat_map(Case::problems));
        problems.sort_by_key(|problem| (problem.kind, problem.network, problem.host));
        let is_named = |end: &End| {
            problems
                .iter()
                .any(|it| it.host == end.host && it.nic == cluster[*end].name)
        };
        let untested = rest.iter().flat_map(|case| &case.network.ends).copied();
        let untested = untested.filter(|end| !is_named(end)).collect();
        Self {
            cluster,
            results,
            cases,
            problems,
            untested,
        }
    }

    /// What is wrong with a link, whichever end is to blame.
    pub(super) fn fault(&self, link: Link, sample: &Sample) -> Option<Kind> {
        match sample.outcome {
            Outcome::Silent => Some(Kind::Unreachable),
            Outcome::Chokes { .. } => Some(Kind::Mtu),
            _ => self.results.is_slow(link).then_some(Kind::Slow),
        }
    }

    fn links(&self) -> impl Iterator<Item = (Link, &Sample)> {
        self.cases
            .iter()
            .flat_map(|case| self.results.of(case.index))
    }

    pub(super) fn median(&self, case: &Case) -> Option<u64> {
        self.results.paces.get(&case.index).map(|pace| pace.median)
    }

    /// `eth1 (10.2.0.0/24, tcp, 10 Gb/s)`.
    pub(super) fn title(&self, case: &Case) -> String {
        let samples = self.results.of(case.index);
        let transports = BTreeSet::from_iter(samples.filter_map(|it| it.1.transport.clone()));
        let subnet = case
            .network
            .subnet(self.cluster)
            .map(|subnet| subnet.to_string());
        let facts = subnet
            .into_iter()
            .chain(transports)
            .chain(case.network.rate(self.cluster).map(line_rate));
        match Vec::from_iter(facts).join(", ") {
            facts if facts.is_empty() => case.network.name(self.cluster).to_owned(),
            facts => format!("{} ({facts})", case.network.name(self.cluster)),
        }
    }

    /// `5 ports, 20 links, median 1.1 GB/s`.
    pub(super) fn figures(&self, case: &Case) -> String {
        let (ports, links) = (case.network.ends.len(), self.results.of(case.index).count());
        let sampled = if ports > MOST_FOR_ALL_PAIRS {
            " sampled"
        } else {
            ""
        };
        let median = self
            .median(case)
            .map(|rate| format!(", median {}", speed(rate)));
        format!(
            "{ports} ports, {links} links{sampled}{}",
            median.unwrap_or_default()
        )
    }

    pub(super) fn verdict(&self) -> String {
        let (hosts, links) = (self.cluster.hosts.len(), self.links().count());
        match self.problems.len() {
            0 => format!("No problem in {links} links between {hosts} hosts"),
            1 => format!("1 problem in {links} links between {hosts} hosts"),
            count => format!("{count} problems in {links} links between {hosts} hosts"),
        }
    }

    /// The problems, with one line for all the ports of a network that has failed as a whole.
    pub(super) fn findings(&self) -> Vec<(Kind, String)> {
        let alike = self.problems.chunk_by(|a, b| a.detail == b.detail);
        let finding = |alike: &[Problem]| match alike {
            [only] => (only.kind, only.detail.clone()),
            _ => {
                let hosts = self.names(alike.iter().map(|problem| problem.host).collect());
                (alike[0].kind, format!("{hosts} {}", alike[0].detail))
            }
        };
        alike.map(finding).collect()
    }

    fn names(&self, hosts: Vec<usize>) -> String {
        let names = hosts
            .iter()
            .take(NAMED)
            .map(|&host| &*self.cluster.hosts[host].name);
        let names = Vec::from_iter(names).join(", ");
        match hosts.len().saturating_sub(NAMED) {
            0 => names,
            rest => format!("{names} and {rest} more"),
        }
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        let mut line = |label: &str, value: String| {
            let _ = writeln!(text, "{label:<12} {value}");
        };
        line("hosts", self.names((0..self.cluster.hosts.len()).collect()));
        for case in &self.cases {
            line(
                "network",
                format!("{}: {}", self.title(case), self.figures(case)),
            );
        }
        let mut untested = BTreeMap::<_, Vec<_>>::new();
        for &end in &self.untested {
            untested
                .entry(&self.cluster[end].name)
                .or_default()
                .push(end.host);
        }
        for (nic, hosts) in untested {
            line(
                "left out",
                format!("{nic} on {}: it leads to no other host", self.names(hosts)),
            );
        }
        for (kind, finding) in self.findings() {
            line(kind.word(), finding);
        }
        format!("{text}{}\n", self.verdict())
    }

    pub(super) fn json(&self) -> String {
        let cluster = self.cluster;
        let link = |(link, sample): (Link, &Sample)| {
            json!({
                "from": cluster.host_name(link.from),
                "from_nic": cluster[link.from].name,
                "to": cluster.host_name(link.to),
                "to_nic": cluster[link.to].name,
                "network": self.cases.iter().position(|case| case.index == link.network),
                "transport": sample.transport,
                "state": self.fault(link, sample).map_or("ok", Kind::word),
                "bytes_per_s": sample.rate(),
                "error": sample.error,
            })
        };
        let network = |case: &Case| {
            json!({
                "nic": case.network.name(cluster),
                "subnet": case.network.subnet(cluster),
                "ports": case.network.ends.len(),
                "sampled": case.network.ends.len() > MOST_FOR_ALL_PAIRS,
                "median_bytes_per_s": self.median(case),
            })
        };
        let problem = |it: &Problem| json!({"kind": it.kind.word(), "host": cluster.hosts[it.host].name, "nic": it.nic, "detail": it.detail});
        let port = |&end: &End| json!({"host": cluster.host_name(end), "nic": cluster[end].name});
        let all = json!({
            "ok": self.problems.is_empty(),
            "hosts": Value::from_iter(cluster.hosts.iter().map(|host| &*host.name)),
            "networks": Value::from_iter(self.cases.iter().map(network)),
            "links": Value::from_iter(self.links().map(link)),
            "problems": Value::from_iter(self.problems.iter().map(problem)),
            "left_out": Value::from_iter(self.untested.iter().map(port)),
        });
        format!("{all:#}\n")
    }
}
