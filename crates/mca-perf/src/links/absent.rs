//! Names the faults that leave nothing to test: a port that is down or missing, and a host that is cut off.

use std::collections::BTreeSet;

use super::cluster::{Cluster, End, Port, State};
use super::diagnosis::{Kind, Problem};
use super::networks::Network;

struct Roll<'a> {
    cluster: &'a Cluster,
    /// Those that several hosts are on, each with its index.
    networks: Vec<(usize, &'a Network)>,
    problems: Vec<Problem>,
}

/// `is_real` says whether a network, by its index, is more than its hosts' private bridges.
pub(super) fn problems(
    cluster: &Cluster,
    networks: &[Network],
    is_real: impl Fn(usize) -> bool,
) -> Vec<Problem> {
    let networks = networks.iter().enumerate();
    let mut roll = Roll {
        cluster,
        networks: networks
            .filter(|&(index, network)| network.is_shared() && is_real(index))
            .collect(),
        problems: Vec::new(),
    };
    roll.missing_ports();
    roll.unusable_ports();
    roll.stranded_hosts();
    roll.problems
}

fn hosts(network: &Network) -> BTreeSet<usize> {
    network.ends.iter().map(|end| end.host).collect()
}

impl Roll<'_> {
    fn add(&mut self, host: usize, nic: &str, why: &str, network: Option<usize>) {
        if !self
            .problems
            .iter()
            .any(|it| it.host == host && it.nic == nic)
        {
            self.problems.push(Problem {
                kind: Kind::Unreachable,
                host,
                nic: nic.to_owned(),
                detail: format!(
                    "{} on {nic} is unreachable: {why}",
                    self.cluster.hosts[host].name
                ),
                network,
            });
        }
    }

    fn network_count(&self, host: usize) -> usize {
        let has_host = |network: &Network| network.ends.iter().any(|end| end.host == host);
        self.networks.iter().filter(|it| has_host(it.1)).count()
    }

    /// A host should be on each network that most hosts are on.
    fn missing_ports(&mut self) {
        let (cluster, all) = (self.cluster, self.cluster.hosts.len());
        let in_use = BTreeSet::from_iter(self.networks.iter().flat_map(|it| &it.1.ends).copied());
        for (index, network) in self.networks.clone() {
            let members = hosts(network);
            if members.len() * 2 <= all {
                continue;
            }
            for host in (0..all).filter(|host| !members.contains(host)) {
                // Three hosts may be cabled to each other in pairs.
                let has_as_many =
                    |&member: &usize| self.network_count(host) >= self.network_count(member);
                let spare = cluster.ends_of(host).filter(|end| !in_use.contains(end));
                let port = meant_for(network, spare.map(|end| &cluster[end]));
                if port.is_none() && members.len() == 2 && members.iter().any(has_as_many) {
                    continue;
                }
                let others = format!("the network that {} of {all} hosts are on", members.len());
                let why = match port.map(|port| &port.state) {
                    Some(State::LeftOut) => continue,
                    Some(State::Unusable(why)) => why.clone(),
                    Some(State::Usable(_)) => {
                        format!(
                            "the port is up, but a job cannot use it for {others}; compare its address, routes and settings with theirs"
                        )
                    }
                    None => format!("the host has no port on {others}; check its card and driver"),
                };
                let nic = port.map_or(network.name(cluster), |port| &port.name);
                self.add(host, nic, &why, Some(index));
            }
        }
    }

    /// A port with an address was meant to work, if another host has one like it. A spare port has none.
    fn unusable_ports(&mut self) {
        let cluster = self.cluster;
        for end in cluster.ends() {
            let port = &cluster[end];
            let State::Unusable(why) = &port.state else {
                continue;
            };
            let is_counterpart = |other: End| {
                let their = &cluster[other];
                let is_alike = their.device == port.device
                    || their
                        .subnets()
                        .any(|subnet| port.subnets().any(|own| own == subnet));
                is_alike
                    && other.host != end.host
                    && !their.addresses.is_empty()
                    && !their.addresses.iter().any(|at| port.addresses.contains(at))
            };
            if !port.is_inner && !port.addresses.is_empty() && cluster.ends().any(is_counterpart) {
                let home = self.networks.iter().find(|it| it.1.has_subnet_of(port));
                self.add(end.host, &port.name, why, home.map(|it| it.0));
            }
        }
    }

    /// Those that no chain of networks joins to the largest, and that nothing has been said of yet.
    fn stranded_hosts(&mut self) {
        let mut groups = Vec::from_iter(self.networks.iter().map(|it| hosts(it.1)));
        groups.sort_by_key(BTreeSet::len);
        let mut joined = groups.pop().unwrap_or_default();
        while let Some(at) = groups.iter().position(|group| !group.is_disjoint(&joined)) {
            joined.extend(groups.swap_remove(at));
        }
        // With no network at all, a port that is down has explained it.
        if joined.is_empty() && !self.problems.is_empty() {
            return;
        }
        for (index, host) in self.cluster.hosts.iter().enumerate() {
            if joined.contains(&index) || self.problems.iter().any(|it| it.host == index) {
                continue;
            }
            let port = host
                .ports
                .iter()
                .min_by_key(|port| (port.is_inner, !port.is_usable()));
            let why = host.trouble.as_deref().unwrap_or(
                "the host shares no network with the others; `mca-info check` on their snapshots says why",
            );
            self.add(index, port.map_or("no port", |port| &port.name), why, None);
        }
    }
}

/// Which of a host's spare ports should have been on `network`.
fn meant_for<'a>(network: &Network, spare: impl Iterator<Item = &'a Port>) -> Option<&'a Port> {
    let signs = |port: &&Port| {
        let has_failed = matches!(port.state, State::Unusable(_)) && !port.addresses.is_empty();
        [
            network.has_subnet_of(port),
            network.has_namesake_of(port),
            has_failed,
        ]
    };
    let likeliest = spare.filter(|port| !port.is_inner).max_by_key(signs);
    likeliest.filter(|port| signs(port).contains(&true))
}
