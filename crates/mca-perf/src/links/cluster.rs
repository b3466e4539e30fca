//! The job's hosts and their ports, as plain data.

use std::collections::{HashMap, HashSet};
use std::ops::Index;

use mca_core::machine::Cidr;
use mca_core::words::natural;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Host {
    pub(super) name: String,
    /// Equal for ranks that share their ports.
    pub(super) id: String,
    /// The rank that tests them.
    #[serde(skip)]
    pub(super) rank: usize,
    pub(super) ports: Vec<Port>,
    /// Why a job could reach no other host from here.
    pub(super) trouble: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Port {
    /// What its transport calls it: `ib0` for sockets, `mlx5_0:1` for RDMA.
    pub(super) name: String,
    /// The same whatever the transport, and while it is down.
    pub(super) device: String,
    /// The one in use comes first.
    pub(super) addresses: Vec<Cidr>,
    /// Its line rate, in bits per second.
    pub(super) rate: Option<u64>,
    pub(super) mtu: Option<u32>,
    /// A bridge with no hardware or gateway, which may lead only to this host's containers.
    pub(super) is_inner: bool,
    pub(super) state: State,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum State {
    /// With the introduction of a process that has only this port.
    Usable(Vec<u8>),
    /// With the cause and the remedy.
    Unusable(String),
    /// The parameters rule it out.
    LeftOut,
}

impl Port {
    pub(super) fn is_usable(&self) -> bool {
        matches!(self.state, State::Usable(_))
    }

    pub(super) fn subnets(&self) -> impl Iterator<Item = Cidr> {
        self.addresses.iter().map(|at| at.subnet())
    }
}

/// A port of a host, by their places in the [`Cluster`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct End {
    pub(super) host: usize,
    pub(super) port: usize,
}

/// One direction between two ports. `from` connects, and sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) network: usize,
    pub(super) from: End,
    pub(super) to: End,
}

#[derive(Debug)]
pub(super) struct Cluster {
    /// In order of name.
    pub(super) hosts: Vec<Host>,
}

impl Cluster {
    /// From what each rank has said, in rank order. A host's first rank speaks for it.
    pub(super) fn new(mut hosts: Vec<Host>) -> Self {
        for (rank, host) in hosts.iter_mut().enumerate() {
            host.rank = rank;
        }
        let mut seen = HashSet::new();
        hosts.retain(|host| seen.insert(host.id.clone()));
        let mut namesakes = HashMap::<_, usize>::new();
        for host in &hosts {
            *namesakes.entry(host.name.clone()).or_default() += 1;
        }
        for host in hosts.iter_mut().filter(|host| namesakes[&host.name] > 1) {
            host.name = format!("{} (rank {})", host.name, host.rank);
        }
        hosts.sort_by(|a, b| natural(&a.name, &b.name));
        Self { hosts }
    }

    pub(super) fn ends_of(&self, host: usize) -> impl Iterator<Item = End> + use<> {
        (0..self.hosts[host].ports.len()).map(move |port| End { host, port })
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = End> {
        (0..self.hosts.len()).flat_map(|host| self.ends_of(host))
    }

    pub(super) fn host_name(&self, end: End) -> &str {
        &self.hosts[end.host].name
    }

    /// The longest packet that both ends would send.
    pub(super) fn mtu(&self, link: Link) -> u32 {
        let known = [link.from, link.to]
            .into_iter()
            .filter_map(|end| self[end].mtu);
        known.min().unwrap_or(1500)
    }
}

impl Index<End> for Cluster {
    type Output = Port;

    fn index(&self, end: End) -> &Port {
        &self.hosts[end.host].ports[end.port]
    }
}

/// The middle one, or the higher of two.
pub(super) fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}
