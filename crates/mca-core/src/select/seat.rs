//! Which ports of a shortlist each process takes.

use std::cmp::Reverse;

use super::balance::balance;
use super::candidate::Candidate;
use super::host::Host;
use super::lanes::LaneLimits;
use super::shortlist::Shortlist;
use crate::machine::{Cidr, Location, Process};

/// One process's share of a shortlist, as indices into it.
#[derive(Debug, Clone)]
pub(super) struct Seat {
    pub(super) nearest: Vec<usize>,
    /// The NICs of its lanes, the `am` lane's first.
    pub(super) lanes: Vec<usize>,
    /// A NIC that would have had a lane, but for sharing a subnet with one that has.
    pub(super) tangled: Option<usize>,
    /// Among the shortlist's companions, the one that has a lane beside those.
    pub(super) companion: Option<usize>,
    pub(super) limits: LaneLimits,
    /// What picked one of several equally near NICs, unless the local rank did.
    pub(super) rule: Option<&'static str>,
}

impl Host<'_> {
    fn nearest(&self, list: &Shortlist, process: &Process, gpu: Option<&Location>) -> Vec<usize> {
        let modulo = self.selector.modulo;
        let place = self.layout.place(process, gpu.filter(|_| !modulo));
        let key = |c: &&Candidate| match modulo {
            true => (!place.overlaps(c.location), None),
            false => (false, Some(place.distance(c.location))),
        };
        let keys: Vec<_> = list.equals().iter().map(key).collect();
        let least = keys.iter().min();
        (0..keys.len())
            .filter(|&nic| Some(&keys[nic]) == least)
            .collect()
    }

    /// Gives each a nearest NIC, with loads as even as that allows.
    pub(super) fn seats(&self, list: &Shortlist, ranks: &[Process]) -> Vec<Seat> {
        if ranks.len() == 1 || self.selector.modulo {
            return Vec::from_iter(ranks.iter().map(|rank| self.seat_alone(list, rank)));
        }
        let nearest = |rank| self.nearest(list, rank, self.layout.gpu(rank));
        let nearest: Vec<_> = ranks.iter().map(nearest).collect();
        let firsts = balance(&nearest, list.kept.len());
        let (mut load, mut demand) = (vec![0; list.kept.len()], vec![0; list.kept.len()]);
        firsts.iter().for_each(|&nic| load[nic] += 1);
        nearest.iter().flatten().for_each(|&nic| demand[nic] += 1);
        let seat = |((rank, nearest), first): ((_, Vec<usize>), _)| {
            let rivals = nearest.iter().map(|&nic| demand[nic]).max();
            let share = nearest.len() / rivals.unwrap_or(1);
            Seat {
                rule: Some("balancing the node's ranks"),
                ..self.seat(list, rank, nearest, (first, share), &mut load)
            }
        };
        ranks.iter().zip(nearest).zip(firsts).map(seat).collect()
    }

    /// For a process that knows where no neighbour runs.
    fn seat_alone(&self, list: &Shortlist, process: &Process) -> Seat {
        let gpu = self.layout.gpu(process);
        let nearest = self.nearest(list, process, gpu);
        let (mut turn, mut rule) = (process.local_rank as usize, None);
        let mut share = process
            .local_size
            .map_or(0, |ranks| list.equals().len() / ranks.max(1) as usize);
        if gpu.is_some() && !self.selector.modulo {
            let gpus = self.machine.gpus.iter().map(|gpu| &gpu.location);
            let rivals: Vec<_> = gpus
                .filter(|at| self.nearest(list, process, Some(at)) == nearest)
                .collect();
            share = nearest.len() / rivals.len();
            if process.rank_unknown {
                // Processes that each see one GPU all call it 0, but its place on the bus differs.
                turn = rivals.iter().filter(|at| at.pci < process.gpu).count();
                rule = Some("the GPU's PCI address");
            }
        }
        // Its neighbours take the NICs between its own.
        let (count, mut load) = (nearest.len(), vec![1; list.kept.len()]);
        let stride = count / share.clamp(1, count);
        (turn % stride..count)
            .step_by(stride)
            .for_each(|own| load[nearest[own]] = 0);
        let first = nearest[turn % count];
        Seat {
            rule,
            ..self.seat(list, process, nearest, (first, share), &mut load)
        }
    }

    /// Adds further lanes to the first, and counts them in `load`.
    fn seat(
        &self,
        list: &Shortlist,
        process: &Process,
        nearest: Vec<usize>,
        (first, share): (usize, usize),
        load: &mut [usize],
    ) -> Seat {
        let (all, equals, mut limits) = (&list.kept, list.equals().len(), self.selector.limits);
        if self.selector.takes_share {
            let share = share.min(nearest.len()).min(limits.total.into()) as u8;
            (limits.rendezvous, limits.one_sided) =
                (limits.rendezvous.max(share), limits.one_sided.max(share));
        }
        let place = self.layout.place(process, self.layout.gpu(process));
        let distance = |nic: usize| place.distance(all[nic].location);
        let slower = (equals..all.len()).filter(|&nic| distance(nic) <= distance(first));
        let options: Vec<_> = nearest.iter().copied().chain(slower).collect();
        let card = |nic: usize| all[nic].pci().map(|pci| pci.card());
        let (mut lanes, mut tangled) = (vec![first], None);
        let has_remote_memory = all[first].offer.remote_memory;
        while lanes.len() < limits.most_nics(has_remote_memory) {
            let is_tangled = |nic: usize| lanes.iter().any(|&lane| entangled(all[lane], all[nic]));
            let free = options.iter().copied().filter(|nic| !lanes.contains(nic));
            let next = free.min_by_key(|&nic| {
                let on_card = lanes
                    .iter()
                    .filter(|&&lane| card(nic).is_some() && card(lane) == card(nic));
                let speed = Reverse(all[nic].merit.bandwidth());
                (
                    is_tangled(nic),
                    nic >= equals,
                    on_card.count(),
                    load[nic],
                    speed,
                    nic < first,
                )
            });
            let Some(next) = next.filter(|&next| !is_tangled(next)) else {
                tangled = next;
                break;
            };
            load[next] += 1;
            lanes.push(next);
        }
        let has_room = limits.has_room_beside(lanes.len(), has_remote_memory);
        let companions = (0..list.companions.len()).filter(|_| has_room);
        Seat {
            companion: companions.min_by_key(|&at| place.distance(list.companions[at].location)),
            nearest,
            lanes,
            tangled,
            limits,
            rule: None,
        }
    }
}

/// The subnet that two candidates are both on.
pub(super) fn shared_subnet(a: &Candidate, b: &Candidate) -> Option<Cidr> {
    let subnet = a.offer.address?.subnet();
    (subnet == b.offer.address?.subnet()).then_some(subnet)
}

/// Whether the traffic of both could pass through one of them.
fn entangled(a: &Candidate, b: &Candidate) -> bool {
    shared_subnet(a, b).is_some() && !(a.binds_device() && b.binds_device())
}
