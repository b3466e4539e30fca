//! Which ports of its plan a process opens, and the card that it then publishes.

use foldhash::HashMap;

use super::card::{Card, PORT_LIMIT};
use super::pairs::in_order;
use super::route::lanes;
use super::standby::{is_plain, standbys};
use crate::Family;
use crate::link::Identity;
use crate::machine::{Fabric, Process};
use crate::select::port::{PlannedPort, Port, PortRole};
use crate::select::rank::Claim;
use crate::select::{Choice, Host, Peers, Plan, SelectError};

/// How many alternates of one transport and address family a process opens while its peers are unknown.
const ALTERNATE_LIMIT: usize = 8;

/// One process's view of a [`Plan`].
#[derive(Debug, Clone)]
pub struct Lineup {
    /// What it has chosen, and why.
    pub choice: Choice,
    /// What it opens.
    pub ports: Vec<PlannedPort>,
    blank: Card,
}

impl Lineup {
    fn new(plan: &Plan, rank: usize, choice: Choice, mut ports: Vec<PlannedPort>) -> Self {
        ports.retain(|it| it.port.role != PortRole::Spare);
        // Native ports are the last to go: they are what a stranger most likely has too.
        while ports.len() > PORT_LIMIT {
            let spare = ports
                .iter()
                .rposition(|it| !it.port.native && !it.port.is_chosen());
            ports.remove(spare.unwrap_or(ports.len() - 1));
        }
        Self {
            choice,
            ports,
            blank: Card::blank(plan, rank),
        }
    }

    /// A port for each network that the process could use, as its introduction lists them.
    ///
    /// # Errors
    /// If a requirement is not met, or nothing is usable.
    pub fn of_all(host: &Host, process: &Process, peers: Peers) -> Result<Self, SelectError> {
        let plan = Plan::new(host, std::slice::from_ref(process), peers)?;
        Ok(Self::new(&plan, 0, plan.choice(0)?, plan.ports(0)))
    }

    /// As [`Self::of_all`], wherever the process may come to run.
    pub(super) fn unplaced(plan: &Plan) -> Self {
        Self::new(plan, 0, plan.unplaced_choice(0), plan.ports(0))
    }

    /// What to open for peers that are not known yet: shared memory, the chosen lanes, and a few
    /// alternates that cost no further library.
    ///
    /// # Errors
    /// As for [`Self::of_all`].
    pub fn alone(host: &Host, process: &Process, peers: Peers) -> Result<Self, SelectError> {
        let mut lineup = Self::of_all(host, process, peers)?;
        let chosen = lineup.choice.lanes()[0].clone();
        let has_plain_loopback =
            (lineup.ports.iter()).any(|it| it.port.fabric() == Fabric::Loopback && it.port.native);
        let mut counts: HashMap<_, usize> = HashMap::default();
        lineup.ports.retain(|PlannedPort { port, .. }| {
            let is_at_hand = port.native
                || (&port.transport, &port.driver) == (&chosen.transport, &chosen.nic.offer.driver);
            let (transport, limit) = match port.fabric() {
                Fabric::Memory => (String::new(), 1),
                Fabric::Loopback if port.merit.claim == Claim::Reserve && has_plain_loopback => {
                    return false;
                }
                Fabric::Loopback if is_at_hand => (port.transport.clone(), 1),
                _ if matches!(port.role, PortRole::Chosen | PortRole::Companion) => return true,
                _ if is_at_hand => (port.transport.clone(), ALTERNATE_LIMIT),
                _ => return false,
            };
            let count = counts
                .entry((transport, port.leaves_host().then_some(port.merit.family)))
                .or_default();
            *count += 1;
            *count <= limit
        });
        Ok(lineup)
    }

    /// What to open in a job, given every rank's introduction and their agreed `family`.
    ///
    /// The process is balanced against its neighbours, and opens only what some peer needs. Both ends
    /// of a pair work that out from the same two introductions, so they meet.
    ///
    /// # Errors
    /// As for [`Self::of_all`].
    ///
    /// # Panics
    /// If `rank` has no introduction.
    pub fn among(
        host: &Host,
        introductions: &[Card],
        rank: usize,
        family: Option<Family>,
    ) -> Result<Self, SelectError> {
        let own = &introductions[rank];
        let is_neighbour = |&other: &usize| other == rank || own.shares_host(&introductions[other]);
        let mut neighbours: Vec<_> = (0..introductions.len()).filter(is_neighbour).collect();
        neighbours.sort_by_key(|&other| introductions[other].process().local_rank);
        let me = neighbours
            .iter()
            .take_while(|&&other| other != rank)
            .count();
        let ranks = Vec::from_iter(neighbours.iter().map(|&other| Process {
            local_size: neighbours.len().try_into().ok(),
            ..introductions[other].process().clone()
        }));
        let others = introductions[..rank]
            .iter()
            .chain(&introductions[rank + 1..]);
        let needs = Needs::new(own, others, family);
        let plan = needs.plan(host, &ranks)?;

        let mut ports = plan.ports(me);
        let mut is_open: Vec<_> = ports
            .iter()
            .map(|it| it.port.is_chosen() && introductions.len() > 1)
            .collect();
        // A balanced port stands in for one of the introduction's, where any of its network will do.
        let mut is_taken = vec![false; ports.len()];
        for is_exact in [true, false] {
            for need in needs
                .all
                .iter()
                .filter(|need| need.has_lane && need.is_exact == is_exact)
            {
                if let Some(at) =
                    (0..ports.len()).find(|&at| !is_taken[at] && need.is_met_by(&ports[at].port))
                {
                    (is_taken[at], is_open[at]) = (true, true);
                    if ports[at].port.role == PortRole::Spare {
                        ports[at].port.role = need.port.role.max(PortRole::Near);
                    }
                }
            }
        }
        let mut is_open = is_open.into_iter();
        ports.retain(|_| is_open.next() == Some(true));
        Ok(Self::new(&plan, me, plan.choice(me)?, ports))
    }

    /// The card of the process, with its ports as they now stand.
    pub fn card(&self, identity: Identity) -> Card {
        let mut card = self.blank.clone();
        card.0.identity = identity;
        card.0.ports = self.ports.iter().map(|it| it.port.clone()).collect();
        card
    }
}

/// A port of an introduction, and what its peers want of it.
struct Need<'a> {
    port: &'a Port,
    /// It is among the best for some peer.
    is_useful: bool,
    has_lane: bool,
    /// Another address of its subnet would not do as well.
    is_exact: bool,
}

impl Need<'_> {
    fn is_met_by(&self, port: &Port) -> bool {
        self.port.is_same(port) || !self.is_exact && self.port.is_on_network_of(port)
    }
}

/// What a process's peers want of its introduction.
pub(super) struct Needs<'a> {
    own: &'a Card,
    all: Vec<Need<'a>>,
    /// Peers on other hosts.
    remote: Vec<&'a Card>,
}

impl<'a> Needs<'a> {
    pub(super) fn new(
        own: &'a Card,
        peers: impl Iterator<Item = &'a Card>,
        family: Option<Family>,
    ) -> Self {
        let need = |port| Need {
            port,
            is_useful: false,
            has_lane: false,
            is_exact: false,
        };
        let (mut all, mut remote) = (Vec::from_iter(own.ports().iter().map(need)), Vec::new());
        for peer in peers {
            let is_remote = !own.shares_host(peer);
            remote.extend(is_remote.then_some(peer));
            let (first, second) = in_order(own, peer);
            let here = usize::from(!std::ptr::eq(first, own));
            let (mut best, mut taken) = lanes(first, second, family, |_| true);
            let standbys = standbys(first, second, family, &taken);
            // A library or a device can still fail to open at either end, so one plain lane stands by.
            if best.first().is_some_and(|am| !is_plain(am.ends[here])) {
                taken.extend(lanes(first, second, family, is_plain).1.first());
            }
            best.extend(taken.iter().map(|&(pair, _)| pair));
            (best.iter()).for_each(|pair| all[pair.index[here]].is_useful = true);
            for pair in taken.iter().map(|(pair, _)| pair).chain(&standbys) {
                all[pair.index[here]].has_lane = true;
            }
            for pair in best.into_iter().chain(standbys) {
                let need = &mut all[pair.index[here]];
                need.is_exact |= is_remote
                    && need.port.address.is_some_and(|at| {
                        let is_clash = |&held: &_| at.contains(held) && peer.holds(held);
                        pair.ends[1 - here].way_to(at).is_none() || own.0.held.iter().any(is_clash)
                    });
            }
        }
        all.retain(|need| need.is_useful || need.has_lane);
        Self { own, all, remote }
    }

    /// The plan that passes over what these peers have no use for.
    pub(super) fn plan<'h>(
        &self,
        host: &'h Host<'h>,
        ranks: &'h [Process],
    ) -> Result<Plan<'h>, SelectError> {
        let objection = |port: &Port| {
            if self.all.is_empty() || (self.all.iter()).any(|it| it.is_useful && it.is_met_by(port))
            {
                return None;
            }
            let address = port.address.map(|at| at.address());
            let clash =
                address.and_then(|at| Some((at, self.remote.iter().find(|peer| peer.holds(at))?)));
            Some(clash.map_or(
                "no peer of this job is best reached by it".to_owned(),
                |(address, peer)| {
                    format!(
                        "{} and {} both hold {address}, so it joins neither",
                        self.own.host(),
                        peer.host()
                    )
                },
            ))
        };
        let peers = if self.remote.is_empty() {
            Peers::ThisHost
        } else {
            Peers::OtherHosts
        };
        Plan::for_job(host, ranks, peers, Some(&objection))
    }
}
