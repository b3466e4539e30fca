//! Which of a host's offers a process opens, and the card that it then publishes.

use foldhash::HashMap;

use super::card::{Contents, HELD_LIMIT, PORT_LIMIT, Trouble, shortened};
use super::route::lanes;
use super::{Card, Claim, Port, PortRole};
use crate::link::Identity;
use crate::machine::{Fabric, Process};
use crate::select::{Host, Peers, SelectError};
use crate::{Family, Offer};

/// How many alternates of one transport and address format a process opens while its peers are unknown.
const ALTERNATE_LIMIT: usize = 8;

/// An offer to open, and the port that it becomes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PlannedPort {
    /// What to give its provider.
    pub offer: Offer,
    /// What goes on the card, once [`Port::link`] is filled in.
    pub port: Port,
}

impl PlannedPort {
    /// Whether it is part of the process's own choice, rather than an alternate.
    pub fn is_chosen(&self) -> bool {
        self.port.standing == PortRole::Chosen
    }
}

impl Host<'_> {
    /// The card of a process that has opened these ports.
    pub fn card(&self, identity: Identity, process: &Process, ports: Vec<Port>) -> Card {
        let trouble = match self.choose(process, Peers::OtherHosts) {
            Ok(choice) => choice
                .degraded()
                .map(|cause| Trouble::Degraded(shortened(cause))),
            Err(error) if error.spares_this_host() => {
                Some(Trouble::Confined(shortened(&error.to_string())))
            }
            Err(error) => Some(Trouble::Fatal(shortened(&error.to_string()))),
        };
        self.card_with(identity, process, ports, trouble)
    }

    pub(super) fn card_with(
        &self,
        identity: Identity,
        process: &Process,
        ports: Vec<Port>,
        trouble: Option<Trouble>,
    ) -> Card {
        let (machine, settings) = (self.machine, &self.selector.settings);
        let addresses = machine.nics.iter().flat_map(|nic| &nic.addresses);
        let addresses = addresses.filter(|at| !at.is_link_local() && !at.address().is_loopback());
        let mut held: Vec<_> = addresses.map(|at| at.address()).collect();
        held.sort_unstable();
        held.dedup();
        held.truncate(HELD_LIMIT);
        Card(Box::new(Contents {
            is_big_endian: cfg!(target_endian = "big"),
            identity,
            host: machine.name.clone(),
            host_id: machine.host_id.clone(),
            memory_id: machine.memory_id.clone(),
            process: process.clone(),
            job_wide: settings.job_wide.clone(),
            requires_rdma: settings.rdma,
            min_bandwidth: settings.min_bandwidth,
            limits: settings.limits,
            fabric: self.best_fabric(),
            held,
            ports,
            trouble,
        }))
    }

    /// A card with every port that the process could open, and no secret. `id` tells it from others.
    pub fn introduction(&self, id: u64, process: &Process) -> Card {
        let ports = self
            .prospects(std::slice::from_ref(process), 0)
            .into_iter()
            .map(|prospect| prospect.port);
        self.card(Identity::new(id, [0; 16]), process, ports.collect())
    }

    pub(super) fn prospects(&self, ranks: &[Process], me: usize) -> Vec<PlannedPort> {
        let mut lineup = self.lineup(ranks, me);
        // Native ports are the last to go: they are what a stranger most likely has too.
        while lineup.len() > PORT_LIMIT {
            let spare = lineup
                .iter()
                .rposition(|prospect| !prospect.port.native && !prospect.is_chosen());
            lineup.remove(spare.unwrap_or(lineup.len() - 1));
        }
        lineup
    }

    /// What to open for peers that are not known yet.
    ///
    /// That is shared memory, the chosen lanes, and a few alternates that cost no further library:
    /// other subnets and address formats, a native transport, and loopback.
    ///
    /// # Errors
    /// If a requirement is not met, or nothing at all is usable.
    pub fn to_open_alone(&self, process: &Process) -> Result<Vec<PlannedPort>, SelectError> {
        let choice = match self.choose(process, Peers::OtherHosts) {
            Err(error) if error.spares_this_host() => {
                self.choose(process, Peers::ThisHost).map_err(|_| error)?
            }
            other => other?,
        };
        let mut lineup = self.prospects(std::slice::from_ref(process), 0);
        let has_native_loopback = lineup
            .iter()
            .any(|p| p.port.fabric == Fabric::Loopback && p.port.native);
        let mut counts: HashMap<_, usize> = HashMap::default();
        lineup.retain(|PlannedPort { port, .. }| {
            let is_like_chosen =
                port.transport == choice.transport() && port.driver == choice.nic().offer.driver;
            let mut is_within = |limit| {
                let count = counts
                    .entry((
                        port.transport.clone(),
                        port.leaves_host().then(|| port.family()),
                    ))
                    .or_default();
                *count += 1;
                *count <= limit
            };
            match port.fabric {
                Fabric::Memory => port.standing == PortRole::Chosen,
                Fabric::Loopback if port.claim == Claim::Reserve && has_native_loopback => false,
                Fabric::Loopback => (port.native || is_like_chosen) && is_within(1),
                _ if matches!(port.standing, PortRole::Chosen | PortRole::Companion) => true,
                _ => (port.native || is_like_chosen) && is_within(ALTERNATE_LIMIT),
            }
        });
        Ok(lineup)
    }

    /// What to open in a job, given every rank's introduction and their agreed `family`.
    ///
    /// The process is balanced against its neighbours as in a plan, and opens only what some peer
    /// needs. Both ends of a pair work that out from the same two introductions, so they meet.
    pub fn to_open_among(
        &self,
        introductions: &[Card],
        rank: usize,
        family: Option<Family>,
    ) -> Vec<PlannedPort> {
        let Some(published) = introductions.get(rank) else {
            return Vec::new();
        };
        let is_neighbour =
            |&other: &usize| other == rank || published.shares_host(&introductions[other]);
        let mut neighbours: Vec<_> = (0..introductions.len()).filter(is_neighbour).collect();
        neighbours.sort_by_key(|&other| introductions[other].process().local_rank);
        let me = neighbours
            .iter()
            .position(|&other| other == rank)
            .unwrap_or(0);
        let ranks: Vec<_> = neighbours
            .iter()
            .map(|&other| introductions[other].process().clone())
            .collect();

        // What has failed to open since the introduction is made up for by what the peers may fall to.
        let current = self.introduction(published.identity().id, published.process());
        let changed = Some(&current).filter(|current| current.ports() != published.ports());
        let cards = [published].into_iter().chain(changed);
        let needs: Vec<_> = cards
            .map(|own| needed_ports(own, introductions, rank, family))
            .collect();
        let mut lineup = self.prospects(&ranks, me);
        // Balancing may have pushed out the only port that serves some peer.
        for mut prospect in self.prospects(std::slice::from_ref(published.process()), 0) {
            let is_unmet = |need: &Need| !lineup.iter().any(|listed| need.is_met_by(&listed.port));
            let is_vital = |need: &Need| need.is_met_by(&prospect.port) && is_unmet(need);
            if needs.iter().flatten().any(is_vital) {
                prospect.port.standing = PortRole::Near;
                lineup.push(prospect);
            }
        }
        let mut unmet = needs.clone();
        lineup.retain(|prospect| {
            let port = &prospect.port;
            let mut is_needed = false;
            for needs in &mut unmet {
                let fitting = (0..needs.len()).filter(|&need| needs[need].is_met_by(port));
                let met = fitting.max_by_key(|&need| needs[need].is_exact);
                is_needed |= met.map(|met| needs.swap_remove(met)).is_some();
            }
            // The balanced lanes may lie on other planes than the introduction's.
            let is_alike = |need: &Need| {
                need.port.kind() == port.kind() && need.port.family() == port.family()
            };
            is_needed
                || (prospect.is_chosen()
                    && port.leaves_host()
                    && needs.iter().flatten().any(is_alike))
        });
        lineup.truncate(PORT_LIMIT);
        lineup
    }
}

/// A port of an introduction that carries a lane to some peer.
#[derive(Clone, Copy)]
struct Need<'a> {
    port: &'a Port,
    /// Otherwise any port of the same network will do, so the balanced one stands in.
    is_exact: bool,
}

impl Need<'_> {
    fn is_met_by(&self, port: &Port) -> bool {
        match self.is_exact {
            true => self.port.is_same(port),
            false => self.port.is_on_network_of(port),
        }
    }
}

fn needed_ports<'a>(
    own: &'a Card,
    introductions: &[Card],
    rank: usize,
    family: Option<Family>,
) -> Vec<Need<'a>> {
    let mut needs: Vec<Option<Need>> = vec![None; own.ports().len()];
    for (_, peer) in introductions
        .iter()
        .enumerate()
        .filter(|&(other, _)| other != rank)
    {
        let mut used = lanes(own, peer, family, |_| true);
        // A library or a device can still fail to open at either end, so one plain lane stands by.
        let is_plain = |port: &Port| port.native && !port.fabric.is_rdma();
        if used
            .first()
            .is_some_and(|am| !is_plain(&own.ports()[am.local]))
        {
            used.extend(lanes(own, peer, family, is_plain).first());
        }
        for lane in used {
            let (port, theirs) = (&own.ports()[lane.local], &peer.ports()[lane.remote]);
            // Only within one subnet, with no address that both hold, is one address as good as another.
            let is_exact = port.address.zip(theirs.address).is_some_and(|(at, their)| {
                let is_clash = |&held: &_| at.contains(held) && peer.holds(held);
                !own.shares_host(peer)
                    && (at.subnet() != their.subnet() || own.0.held.iter().any(is_clash))
            });
            needs[lane.local]
                .get_or_insert(Need { port, is_exact })
                .is_exact |= is_exact;
        }
    }
    needs.into_iter().flatten().collect()
}
