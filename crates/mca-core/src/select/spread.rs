//! Which of the finalists each process takes.

use std::cmp::Reverse;

use super::Host;
use super::balance::balance;
use super::candidate::Candidate;
use crate::machine::{Cidr, Location, Process};

/// One process's share of the finalists, as indices into them.
#[derive(Debug, Clone)]
pub(super) struct Assignment {
    pub(super) nearest: Vec<usize>,
    /// The NICs of its lanes, the `am` lane's first.
    pub(super) lanes: Vec<usize>,
    /// A NIC that would have had a lane, but for sharing a subnet with one that has.
    pub(super) tangled: Option<usize>,
    pub(super) rule: Rule,
}

/// What picked one of several equally near NICs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Rule {
    LocalRank,
    GpuPosition,
    Balance,
}

impl Host<'_> {
    fn nearest(
        &self,
        finalists: &[&Candidate],
        process: &Process,
        gpu: Option<&Location>,
    ) -> Vec<usize> {
        fn least<K: Ord>(keys: Vec<K>) -> Vec<usize> {
            let least = keys.iter().min();
            (0..keys.len())
                .filter(|&nic| Some(&keys[nic]) == least)
                .collect()
        }
        let locations = finalists.iter().map(|finalist| finalist.location());
        if self.selector.settings.modulo {
            let place = self.layout.place(process, None);
            least(locations.map(|at| !place.overlaps(at)).collect())
        } else {
            let place = self.layout.place(process, gpu);
            least(locations.map(|at| place.distance(at)).collect())
        }
    }

    pub(super) fn seat_alone(&self, finalists: &[&Candidate], process: &Process) -> Assignment {
        let gpu = self.layout.gpu(process);
        let nearest = self.nearest(finalists, process, gpu);
        let (turn, rule) =
            if gpu.is_some() && process.rank_unknown && !self.selector.settings.modulo {
                // Processes that each see one GPU all call it 0, but its place on the bus differs.
                let gpus = self.machine.gpus.iter().map(|gpu| &gpu.location);
                let sharing: Vec<_> = gpus
                    .filter(|at| self.nearest(finalists, process, Some(at)) == nearest)
                    .collect();
                let earlier = sharing.iter().filter(|at| at.pci < process.gpu).count();
                (
                    earlier * (nearest.len() / sharing.len()).max(1),
                    Rule::GpuPosition,
                )
            } else {
                (process.local_rank as usize, Rule::LocalRank)
            };
        let first = nearest[turn % nearest.len()];
        self.seat(
            finalists,
            nearest,
            first,
            rule,
            &mut vec![0; finalists.len()],
        )
    }

    pub(super) fn seat_together(
        &self,
        finalists: &[&Candidate],
        ranks: &[Process],
    ) -> Vec<Assignment> {
        if self.selector.settings.modulo {
            return ranks
                .iter()
                .map(|rank| self.seat_alone(finalists, rank))
                .collect();
        }
        let nearest = |rank| self.nearest(finalists, rank, self.layout.gpu(rank));
        let nearest: Vec<_> = ranks.iter().map(nearest).collect();
        let firsts = balance(&nearest, finalists.len());
        let mut load = vec![0; finalists.len()];
        firsts.iter().for_each(|&nic| load[nic] += 1);
        let seat =
            |(nearest, first)| self.seat(finalists, nearest, first, Rule::Balance, &mut load);
        nearest.into_iter().zip(firsts).map(seat).collect()
    }

    /// Adds further lanes to the first, and counts them in `load`.
    fn seat(
        &self,
        finalists: &[&Candidate],
        nearest: Vec<usize>,
        first: usize,
        rule: Rule,
        load: &mut [usize],
    ) -> Assignment {
        let wanted = self
            .selector
            .settings
            .limits
            .most_nics(finalists[first].offer.remote_memory);
        let card = |nic: usize| finalists[nic].pci().map(|pci| pci.card());
        let (mut lanes, mut tangled) = (vec![first], None);
        while lanes.len() < wanted {
            let free = nearest.iter().copied().filter(|nic| !lanes.contains(nic));
            let is_tangled = |nic: usize| {
                lanes
                    .iter()
                    .any(|&lane| entangled(finalists[lane], finalists[nic]))
            };
            let next = free.min_by_key(|&nic| {
                let on_card = lanes
                    .iter()
                    .filter(|&&lane| card(nic).is_some() && card(lane) == card(nic));
                let speed = Reverse(finalists[nic].bandwidth());
                (
                    is_tangled(nic),
                    on_card.count(),
                    load[nic],
                    speed,
                    nic < first,
                )
            });
            match next {
                Some(next) if !is_tangled(next) => {
                    load[next] += 1;
                    lanes.push(next);
                }
                _ => {
                    tangled = next;
                    break;
                }
            }
        }
        Assignment {
            nearest,
            lanes,
            tangled,
            rule,
        }
    }
}

/// The subnet that two candidates are both on.
pub(super) fn shared_subnet(a: &Candidate, b: &Candidate) -> Option<Cidr> {
    let subnet = a.offer.address?.subnet();
    (subnet == b.offer.address?.subnet()).then_some(subnet)
}

/// Whether the kernel would send the traffic of both through one of them.
fn entangled(a: &Candidate, b: &Candidate) -> bool {
    shared_subnet(a, b).is_some() && !(a.offer.binds_device && b.offer.binds_device)
}
