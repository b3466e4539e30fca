//! Everything that a process could open, best first: the ports of its would-be card.

use std::ptr;

use foldhash::HashSet;

use super::candidate::{Candidate, CandidateSet};
use super::narrow::keep_best;
use super::spread::Assignment;
use super::{Host, Scope};
use crate::job::{Claim, PlannedPort, Port, PortRole, Watch};
use crate::machine::{Fabric, Process};

/// How many combinations of transport, fabric and family a card lists for other hosts.
const GROUP_LIMIT: usize = 12;

/// How many networks of one such group it lists.
const NETWORK_LIMIT: usize = 16;

impl Host<'_> {
    /// The lineup of `ranks[me]`, balanced against the others if there are any.
    pub(crate) fn lineup(&self, ranks: &[Process], me: usize) -> Vec<PlannedPort> {
        let mut lineup = Vec::new();
        let mut nearby = self.sieve();
        self.keep_reaching(&mut nearby, Scope::ThisHost);
        for fabric in [Fabric::Memory, Fabric::Loopback] {
            let left = nearby
                .kept
                .iter()
                .copied()
                .filter(|c| c.fabric == fabric)
                .collect();
            self.line_up(left, Scope::ThisHost, ranks, me, &mut lineup);
        }
        // A transport that the choice would not fall to is no way out for the card either.
        if self.field(Scope::OtherHosts, false).is_ok() {
            let mut remote = self.sieve();
            self.keep_reaching(&mut remote, Scope::OtherHosts);
            self.keep_required(&mut remote, Scope::OtherHosts);
            remote.kept.retain(|c| c.fabric != Fabric::Loopback);
            self.line_up(remote.kept, Scope::OtherHosts, ranks, me, &mut lineup);
        }
        lineup
    }

    /// Selects from `left` again and again, each time without the last winners.
    fn line_up<'c>(
        &self,
        mut left: Vec<&'c Candidate<'c>>,
        scope: Scope,
        ranks: &[Process],
        me: usize,
        lineup: &mut Vec<PlannedPort>,
    ) {
        let process = &ranks[me];
        let place = self.layout.place(process, self.layout.gpu(process));
        for round in 0..2 * GROUP_LIMIT {
            // The last places are kept for sockets, the likeliest thing to have in common.
            if round == GROUP_LIMIT {
                left.retain(|c| c.native);
            }
            let mut sieve = CandidateSet::new(left.clone());
            let companions = keep_best(&mut sieve, scope, process.gpu.is_some());
            let group = sieve.kept;
            if group.is_empty() {
                return;
            }
            let seat = match ranks {
                [alone] => self.seat_alone(&group, alone),
                _ => self.seat_together(&group, ranks).swap_remove(me),
            };
            let mut taken = group.clone();
            let mut listed = arrange(&group, &seat, round == 0);
            let companion = self.companion(&companions, &place, seat.lanes.len(), group[0]);
            if let Some(companion) = companion.filter(|_| round == 0) {
                listed.push((companion, PortRole::Companion));
                taken.push(companion);
            }
            lineup.extend(
                listed
                    .into_iter()
                    .map(|(c, standing)| prospect(c, standing)),
            );
            let taken: HashSet<_> = taken.into_iter().map(ptr::from_ref).collect();
            left.retain(|&c| !taken.contains(&ptr::from_ref(c)));
        }
    }
}

/// The lanes, then one port for each further network, the nearest first.
fn arrange<'c>(
    group: &[&'c Candidate<'c>],
    seat: &Assignment,
    chosen: bool,
) -> Vec<(&'c Candidate<'c>, PortRole)> {
    let network = |nic: usize| {
        (
            group[nic].offer.address.map(|address| address.subnet()),
            plane(group[nic]),
        )
    };
    let standing = if chosen {
        PortRole::Chosen
    } else {
        PortRole::Near
    };
    let mut listed: Vec<_> = seat
        .lanes
        .iter()
        .map(|&nic| (group[nic], standing))
        .collect();
    let mut networks: HashSet<_> = seat.lanes.iter().map(|&nic| network(nic)).collect();
    let near = seat.nearest.iter().map(|&nic| (nic, PortRole::Near));
    for (nic, standing) in near.chain((0..group.len()).map(|nic| (nic, PortRole::Far))) {
        if networks.len() < NETWORK_LIMIT && networks.insert(network(nic)) {
            listed.push((group[nic], standing));
        }
    }
    listed
}

/// The subnet prefix of an InfiniBand port.
fn plane(c: &Candidate) -> Option<u64> {
    let gid = c
        .nic?
        .rdma
        .as_ref()?
        .gid_for(None)
        .filter(|_| c.fabric == Fabric::InfiniBand)?;
    Some((gid.value.to_bits() >> 64) as u64)
}

fn prospect(c: &Candidate, standing: PortRole) -> PlannedPort {
    let routes = c.nic.map_or(&[][..], |nic| &nic.routes);
    PlannedPort {
        offer: c.offer.clone(),
        port: Port {
            transport: c.transport.name.clone(),
            driver: c.offer.driver.clone(),
            fabric: c.fabric,
            nic: c.name().to_owned(),
            address: c.offer.address,
            routes: c
                .offer
                .address
                .map(|own| crate::job::needed_routes(own, routes))
                .unwrap_or_default(),
            bandwidth: c.line_rate().and(c.bandwidth()),
            link: Vec::new(),
            watch: Watch::Neither,
            plane: plane(c),
            standing,
            claim: match c.transport.asked_for {
                true => Claim::Asked,
                false if c.is_reserve() => Claim::Reserve,
                false => Claim::Ordinary,
            },
            native: c.native,
            is_virtual: c.is_virtual(),
            remote_memory: c.offer.remote_memory,
            binds_device: c.offer.binds_device,
        },
    }
}
