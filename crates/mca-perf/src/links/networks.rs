//! Sorts the usable ports into networks, within which they are paired and compared.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use mca_core::machine::Cidr;

use super::cluster::{Cluster, End, Port, median};

/// Ports that reach each other: a subnet, or one rail of a routed or InfiniBand fabric.
#[derive(Debug, Default)]
pub(super) struct Network {
    /// In order of host. A port that reaches no other is a network by itself.
    pub(super) ends: Vec<End>,
    subnets: BTreeSet<Cidr>,
    devices: BTreeSet<String>,
    rates: BTreeSet<Option<u64>>,
}

impl Network {
    fn add(&mut self, end: End, port: &Port) {
        self.ends.push(end);
        self.subnets.extend(port.subnets());
        self.devices.insert(port.device.clone());
        self.rates.insert(port.rate);
    }

    pub(super) fn is_shared(&self) -> bool {
        self.ends.len() > 1
    }

    pub(super) fn has_subnet_of(&self, port: &Port) -> bool {
        port.subnets().any(|subnet| self.subnets.contains(&subnet))
    }

    pub(super) fn has_namesake_of(&self, port: &Port) -> bool {
        self.devices.contains(&port.device)
    }

    /// Routes may let a port reach several networks. It belongs to the one that it is most like.
    fn likeness(&self, port: &Port) -> [bool; 3] {
        let has_rate = self.rates.contains(&port.rate);
        [
            self.has_subnet_of(port),
            has_rate,
            self.has_namesake_of(port),
        ]
    }

    /// A few members stand for all, and more than one, as any may be set up wrongly.
    fn admits(&self, end: End, talks: impl Fn(End, End) -> bool) -> bool {
        let mut asked = self.ends.iter().step_by(self.ends.len().div_ceil(3).max(1));
        asked.any(|&member| member.host != end.host && talks(member, end))
    }

    /// What most of its hosts call their port.
    pub(super) fn name<'a>(&self, cluster: &'a Cluster) -> &'a str {
        let mut counts = BTreeMap::<_, usize>::new();
        for &end in &self.ends {
            *counts.entry(&*cluster[end].name).or_default() += 1;
        }
        let commonest = counts.into_iter().min_by_key(|&(_, count)| Reverse(count));
        commonest.map_or("", |(name, _)| name)
    }

    /// Its subnet, if it is only one.
    pub(super) fn subnet(&self, cluster: &Cluster) -> Option<Cidr> {
        let is_everywhere = |&subnet: &Cidr| {
            let mut ports = self.ends.iter().map(|&end| &cluster[end]);
            ports.all(|port| port.subnets().any(|own| own == subnet))
        };
        cluster[*self.ends.first()?].subnets().find(is_everywhere)
    }

    /// The line rate of a usual port, if most state theirs.
    pub(super) fn rate(&self, cluster: &Cluster) -> Option<u64> {
        let rates = self.ends.iter().filter_map(|&end| cluster[end].rate);
        median(rates.clone()).filter(|_| 2 * rates.count() > self.ends.len())
    }

    pub(super) fn is_inner(&self, cluster: &Cluster) -> bool {
        self.ends.iter().all(|&end| cluster[end].is_inner)
    }
}

/// `talks` says whether two ports can reach each other on paper.
pub(super) fn group(cluster: &Cluster, talks: &impl Fn(End, End) -> bool) -> Vec<Network> {
    let mut networks: Vec<Network> = Vec::new();
    for host in 0..cluster.hosts.len() {
        let usable = cluster
            .ends_of(host)
            .filter(|&end| cluster[end].is_usable());
        let mut left = BTreeSet::from_iter(usable);
        let mut bids = Vec::new();
        for (at, network) in networks.iter().enumerate() {
            let bid = |&end: &End| (Reverse(network.likeness(&cluster[end])), at, end);
            bids.extend(left.iter().map(bid));
        }
        bids.sort_unstable();
        for (_, at, end) in bids {
            let network = &mut networks[at];
            let is_open = network.ends.last().is_none_or(|last| last.host != host);
            if is_open && left.contains(&end) && network.admits(end, talks) {
                left.remove(&end);
                network.add(end, &cluster[end]);
            }
        }
        for end in left {
            networks
                .push_mut(Network::default())
                .add(end, &cluster[end]);
        }
    }
    adopt_extras(cluster, &mut networks, talks);
    networks
}

/// One host may have more ports on a subnet or fabric than any other. They are tested too.
fn adopt_extras(cluster: &Cluster, networks: &mut Vec<Network>, talks: &impl Fn(End, End) -> bool) {
    let alone = Vec::from_iter(networks.extract_if(.., |network| !network.is_shared()));
    let shared = networks.len();
    for lone in alone {
        let (end, port) = (lone.ends[0], &cluster[lone.ends[0]]);
        let is_near = |network: &Network| port.addresses.is_empty() || network.has_subnet_of(port);
        let mut homes = networks[..shared].iter_mut();
        match homes.find(|network| is_near(network) && network.admits(end, talks)) {
            Some(home) => {
                home.add(end, port);
                home.ends.sort_unstable();
            }
            None => networks.push(lone),
        }
    }
}
