//! Turns a process's seat into a [`Choice`], with the reasons.

use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::error::Kind;
use super::narrow::Shortlist;
use super::near::Place;
use super::spread::{Assignment, Rule, shared_subnet};
use super::words::list;
use super::{Choice, Host, Lane, Nearness, Rejection, Role, SelectError};
use crate::Reason;
use crate::machine::{Fabric, Process};

impl Host<'_> {
    pub(super) fn explain(
        &self,
        field: &Shortlist,
        process: &Process,
        seat: &Assignment,
    ) -> Choice {
        let place = self.layout.place(process, self.layout.gpu(process));
        let used: Vec<_> = seat.lanes.iter().map(|&nic| field.finalists[nic]).collect();
        let first = used[0];
        let limits = self.selector.settings.limits;
        let slots = limits.slots(used.len(), first.offer.remote_memory);
        let mut lanes: Vec<_> = slots
            .into_iter()
            .map(|(role, nic)| (role, used[nic]))
            .collect();

        let mut rejected_here = self.passed_over(field, seat, &place);
        let companion = self.companion(&field.companions, &place, used.len(), first);
        if let Some(companion) = companion {
            let faster = companion.bandwidth() > first.bandwidth();
            let before = lanes
                .iter()
                .position(|&(role, _)| role == Role::RmaBw)
                .filter(|_| faster);
            lanes.insert(before.unwrap_or(lanes.len()), (Role::RmaBw, companion));
        }
        let spare = field
            .companions
            .iter()
            .filter(|&&c| !companion.is_some_and(|kept| std::ptr::eq(kept, c)));
        let detail = format!(
            "{} comes first, and no lane is left beside it",
            first.transport.name
        );
        rejected_here.extend(spare.map(|c| c.rejected(Reason::Priority, detail.clone())));

        let mut warnings = self.warnings.clone();
        warnings.extend(field.degraded.clone());
        let own = self.offers[&first.transport.name].warnings.iter();
        warnings.extend(own.filter(|own| !self.warnings.contains(own)).cloned());
        warnings.extend(subnet_warning(
            &used,
            seat.tangled.map(|nic| field.finalists[nic]),
        ));

        let nearness = match first.fabric {
            Fabric::Memory | Fabric::Loopback => Nearness::Cpus,
            _ => place.nearness(first.location()),
        };
        let mut notes = vec![self.why(first, process, seat, &place, nearness)];
        if process.gpu.is_some() && !first.offer.gpu_memory {
            let transport = &first.transport.name;
            notes.push(format!(
                "GPU memory is preferred, but {transport} on {} cannot use it",
                first.name()
            ));
        }
        notes.extend(self.notes.iter().cloned());

        let mut sockets = field.sockets.clone();
        sockets.sort_by_key(|c| (c.port() != first.port(), place.distance(c.location())));
        let lane = |(role, c): (Role, &Candidate)| Lane {
            role,
            transport: c.transport.name.clone(),
            nic: c.used(),
        };
        Choice {
            lanes: lanes.into_iter().map(lane).collect(),
            degraded: field.degraded.clone(),
            nearness,
            bandwidth: estimate(&used),
            nearest: seat
                .nearest
                .iter()
                .map(|&nic| field.usable[nic].clone())
                .collect(),
            usable: field.usable.clone(),
            ip_interfaces: sockets.iter().map(|c| c.used()).collect(),
            rejected_for_all: field.rejected.clone(),
            rejected_here,
            warnings,
            notes,
        }
    }

    /// The best lane that needs no registration, if there are `rma_bw` lanes and a slot is left.
    pub(super) fn companion<'c>(
        &self,
        companions: &[&'c Candidate<'c>],
        place: &Place,
        nics: usize,
        first: &Candidate,
    ) -> Option<&'c Candidate<'c>> {
        let limits = self.selector.settings.limits;
        let room = limits.has_room_beside(nics, first.offer.remote_memory);
        companions
            .iter()
            .copied()
            .min_by_key(|c| place.distance(c.location()))
            .filter(|_| room)
    }

    /// The finalists that got no lane.
    fn passed_over(&self, field: &Shortlist, seat: &Assignment, place: &Place) -> Vec<Rejection> {
        let first = field.finalists[seat.lanes[0]];
        let unused = field
            .finalists
            .iter()
            .enumerate()
            .filter(|(nic, _)| !seat.lanes.contains(nic));
        let rejection = |(nic, c): (usize, &&Candidate)| {
            let name = first.name();
            if seat.nearest.binary_search(&nic).is_err() {
                let (own, best) = (
                    place.nearness(c.location()),
                    place.nearness(first.location()),
                );
                let detail = match own == best {
                    true => format!("{name} is nearer"),
                    false => format!("{name} is nearer ({best}, against {own})"),
                };
                c.rejected(Reason::Farther, detail)
            } else if let Some(subnet) = shared_subnet(first, c).filter(|_| seat.tangled.is_some())
            {
                c.rejected(
                    Reason::Spread,
                    format!("it shares {subnet} with {name}, so it is no independent lane"),
                )
            } else {
                c.rejected(
                    Reason::Spread,
                    format!("as near as {name}, and left to other ranks"),
                )
            }
        };
        unused.map(rejection).collect()
    }

    fn why(
        &self,
        first: &Candidate,
        process: &Process,
        seat: &Assignment,
        place: &Place,
        nearness: Nearness,
    ) -> String {
        if matches!(first.fabric, Fabric::Memory | Fabric::Loopback) {
            return format!("{} reaches only processes on this host", first.fabric);
        }
        let origin = match process.gpu {
            Some(gpu) => format!("GPU {gpu}"),
            None if place.cpus.len() == 1 => format!("CPU {}", place.cpus),
            None => format!("CPUs {}", place.cpus),
        };
        let mut why = match nearness {
            Nearness::Unknown if !place.is_bound && !place.cpus.is_empty() => {
                "locality is unknown, as the process is not bound to a part of the machine"
                    .to_owned()
            }
            Nearness::Unknown => format!("the locality of {} is unknown", first.name()),
            Nearness::Remote | Nearness::Package => {
                let beside = first.location().map(|at| &at.cpus);
                let allowed = &process.allowed_cpus;
                let better = beside.map(|cpus| {
                    if allowed.is_empty() {
                        cpus.clone()
                    } else {
                        cpus.intersection(allowed)
                    }
                });
                let advice = better.filter(|cpus| !cpus.is_empty() && process.gpu.is_none());
                let advice = advice
                    .map(|cpus| format!("; CPUs {cpus} are beside it"))
                    .unwrap_or_default();
                format!(
                    "{} is remote from {origin} ({}), and no NIC is nearer{advice}",
                    first.name(),
                    match nearness {
                        Nearness::Package => "another NUMA node",
                        _ => "another package",
                    }
                )
            }
            _ => format!("{} is nearest to {origin} ({nearness})", first.name()),
        };
        if let count @ 2.. = seat.nearest.len() {
            let rule = match seat.rule {
                Rule::LocalRank => format!("local rank {}", process.local_rank),
                Rule::GpuPosition => "the GPU's PCI address".to_owned(),
                Rule::Balance => "balancing the node's ranks".to_owned(),
            };
            why += &format!("; {rule} picks {} of {count} equals", first.name());
        }
        why
    }

    /// Holds a choice to the requirements that depend on where the process runs.
    pub(super) fn require_path(
        &self,
        process: &Process,
        choice: &Choice,
    ) -> Result<(), SelectError> {
        let settings = &self.selector.settings;
        let (name, nearness) = (&choice.nic().name, choice.nearness());
        let cause = match process.gpu {
            None if settings.gpu_direct => "the process has no GPU; name one".to_owned(),
            Some(gpu) if settings.gpu_direct && nearness != Nearness::Switch => format!(
                "no PCI switch joins GPU {gpu} and its nearest NIC, {name} ({nearness}), so traffic would pass through a CPU; use a GPU beside a NIC"
            ),
            _ if settings.local_nic && !nearness.is_local() => {
                format!("{}; bind the process beside a NIC", choice.notes[0])
            }
            _ => return Ok(()),
        };
        let message = format!("{} is not met: {cause}", settings.cite("transport_require"));
        let mut rejected = vec![Rejection::unoffered(
            choice.transport(),
            Some(name),
            Reason::Requirement,
            &cause,
        )];
        rejected.extend(choice.rejected().cloned());
        Err(SelectError::new(Kind::Unmet, message, rejected))
    }
}

fn subnet_warning(used: &[&Candidate], tangled: Option<&Candidate>) -> Option<String> {
    let all: Vec<_> = used.iter().copied().chain(tangled).collect();
    let subnet =
        (1..all.len()).find_map(|i| all[..i].iter().find_map(|c| shared_subnet(c, all[i])))?;
    let sharing = all
        .iter()
        .filter(|c| c.offer.address.is_some_and(|at| at.subnet() == subnet));
    let names = list(super::words::sorted(sharing.map(|c| c.name())));
    Some(match tangled {
        Some(_) => format!(
            "{names} share the subnet {subnet} and traffic cannot be bound to one of them, so they make one lane; give each its own subnet"
        ),
        None => format!(
            "{names} share the subnet {subnet}, so replies may arrive by the wrong one; give each its own subnet, or set arp_ignore=1 and arp_announce=2"
        ),
    })
}

/// The sum of the ports' rates, each card held to what its slot carries.
fn estimate(used: &[&Candidate]) -> Option<u64> {
    let mut cards = BTreeMap::new();
    for c in used {
        let card = c.pci().map(|pci| pci.card()).ok_or(c.port());
        let sum: &mut u64 = cards.entry(card).or_default();
        *sum = sum
            .saturating_add(c.bandwidth()?)
            .min(c.slot_rate().unwrap_or(u64::MAX));
    }
    cards.into_values().reduce(u64::saturating_add)
}
