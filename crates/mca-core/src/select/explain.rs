//! Turns a process's seat into a [`Choice`], with the reasons.

use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::choice::{Choice, Lane, Rejection, Role};
use super::degraded::lost_rail;
use super::error::{Kind, SelectError};
use super::near::{Nearness, Place};
use super::plan::Plan;
use super::rank::Rule;
use super::seat::{Seat, shared_subnet};
use super::selector::SOCKETS;
use super::shortlist::{Shortlist, rejection};
use crate::Reason;
use crate::gpu::Bans;
use crate::machine::Process;
use crate::words::{list, sorted};

impl Plan<'_> {
    /// What the process at this position should use.
    ///
    /// # Errors
    /// If it is not placed as a requirement needs.
    pub fn choice(&self, rank: usize) -> Result<Choice, SelectError> {
        let choice = self.unplaced_choice(rank);
        let selector = self.host.selector;
        let (name, nearness) = (&choice.nic().name, choice.nearness());
        let cause = match (&self.remote, self.ranks[rank].gpu) {
            // It is the way to other hosts that a requirement concerns.
            (Some(Ok(remote)), _) if selector.has_requirements() => {
                return remote.choice(rank).and(Ok(choice));
            }
            (None, None) if selector.gpu_direct => "the process has no GPU; name one".to_owned(),
            (None, Some(gpu)) if selector.gpu_direct && nearness != Nearness::Switch => format!(
                "no PCI switch joins GPU {gpu} and its nearest NIC, {name} ({nearness}), so traffic would pass through a CPU; use a GPU beside a NIC"
            ),
            (None, _) if selector.local_nic && !nearness.is_local() => {
                format!("{}; bind the process beside a NIC", choice.notes[0])
            }
            _ => return Ok(choice),
        };
        let required = selector.params.cite("transport_require");
        let message = format!("{required} is not met: {cause}");
        let own = Rejection::unoffered(choice.transport(), Some(name), Reason::Requirement, &cause);
        let rejected = [own].into_iter().chain(choice.rejected().cloned());
        Err(SelectError::new(Kind::Unmet, message, rejected.collect()))
    }

    /// As [`Self::choice`], wherever the process may come to run.
    pub(crate) fn unplaced_choice(&self, rank: usize) -> Choice {
        let (host, process) = (self.host, &self.ranks[rank]);
        let (all, seat) = (&self.list.kept, &self.seats[rank]);
        let place = host.layout.place(process, host.layout.gpu(process));
        let used: Vec<_> = seat.lanes.iter().map(|&nic| all[nic]).collect();
        let first = used[0];
        let slots = seat.limits.slots(used.len(), first.offer.remote_memory);
        let mut lanes = Vec::from_iter(slots.into_iter().map(|(role, nic)| (role, used[nic])));

        let mut companions = self.list.companions.clone();
        if let Some(companion) = seat.companion.map(|at| companions.remove(at)) {
            let is_faster = companion.merit.bandwidth() > first.merit.bandwidth();
            let at = lanes.partition_point(|&(role, _)| !is_faster || role < Role::RmaBw);
            lanes.insert(at, (Role::RmaBw, companion));
        }
        let mut rejected_here = passed_over(&self.list, seat, &place);
        let transport = &first.transport.name;
        let detail = || format!("{transport} comes first, and no lane is left beside it");
        rejected_here.extend(
            companions
                .iter()
                .map(|c| c.rejected(Reason::Priority, detail())),
        );

        let degraded = (self.best.degraded.clone())
            .or_else(|| lost_rail(host, first, &place))
            .filter(|_| self.remote.is_none());
        let mut warnings = host.warnings.clone();
        warnings.extend(degraded.clone());
        let own = host.offers[transport].warnings.iter();
        warnings.extend(own.filter(|own| !host.warnings.contains(own)).cloned());
        warnings.extend(subnet_warning(&used, seat.tangled.map(|nic| all[nic])));

        let mut notes = vec![why(first, process, seat, &place)];
        if process.gpu.is_some() && transport != SOCKETS {
            notes.push(gpu_paths(first, &host.selector.gpu_bans));
        }
        notes.extend(host.notes.iter().cloned());

        let mut sockets = self.sockets.clone();
        sockets.sort_by_key(|c| (c.port() != first.port(), place.distance(c.location)));
        let lane = |(role, c): (Role, &Candidate)| Lane {
            role,
            transport: c.transport.name.clone(),
            nic: c.used(),
        };
        Choice {
            lanes: lanes.into_iter().map(lane).collect(),
            degraded,
            nearness: nearness(first, &place),
            bandwidth: estimate(&used),
            nearest: Vec::from_iter(seat.nearest.iter().map(|&nic| self.usable[nic].clone())),
            usable: self.usable.clone(),
            ip_interfaces: sockets.iter().map(|c| c.used()).collect(),
            rejected_for_all: self.rejected.clone(),
            rejected_here,
            warnings,
            notes,
        }
    }
}

/// Those of the shortlist that got no lane.
fn passed_over(list: &Shortlist, seat: &Seat, place: &Place) -> Vec<Rejection> {
    let first = list.kept[seat.lanes[0]];
    let (name, best) = (first.name(), place.nearness(first.location));
    let unused = (0..list.kept.len()).filter(|nic| !seat.lanes.contains(nic));
    let why = |nic: usize| {
        let (c, is_near) = (list.kept[nic], seat.nearest.binary_search(&nic).is_ok());
        let (reason, detail) = match (place.nearness(c.location), shared_subnet(first, c)) {
            _ if nic >= list.equals().len() => return rejection(c, first, Rule::Speed),
            (own, _) if !is_near && own == best => (Reason::Farther, format!("{name} is nearer")),
            (own, _) if !is_near => (
                Reason::Farther,
                format!("{name} is nearer ({best}, against {own})"),
            ),
            (_, Some(subnet)) if seat.tangled.is_some() => (
                Reason::Spread,
                format!("it shares {subnet} with {name}, so it is no independent lane"),
            ),
            _ => (
                Reason::Spread,
                format!("as near as {name}, and left to other ranks"),
            ),
        };
        c.rejected(reason, detail)
    };
    unused.map(why).collect()
}

fn nearness(c: &Candidate, place: &Place) -> Nearness {
    match c.fabric().leaves_host() {
        true => place.nearness(c.location),
        false => Nearness::Cpus,
    }
}

/// Why `first` is the process's NIC.
fn why(first: &Candidate, process: &Process, seat: &Seat, place: &Place) -> String {
    let (name, nearness) = (first.name(), nearness(first, place));
    if !first.fabric().leaves_host() {
        return format!("{} reaches only processes on this host", first.fabric());
    }
    let origin = match process.gpu {
        Some(gpu) => format!("GPU {gpu}"),
        None if place.cpus.len() == 1 => format!("CPU {}", place.cpus),
        None => format!("CPUs {}", place.cpus),
    };
    let mut why = match nearness {
        Nearness::Unknown if !place.is_bound && !place.cpus.is_empty() => {
            "locality is unknown, as the process is not bound to a part of the machine".to_owned()
        }
        Nearness::Unknown => format!("the locality of {name} is unknown"),
        Nearness::Remote | Nearness::Package => {
            let part = match nearness {
                Nearness::Package => "NUMA node",
                _ => "package",
            };
            let mut beside = first.location.map(|at| at.cpus.clone()).unwrap_or_default();
            if !process.allowed_cpus.is_empty() {
                beside = beside.intersection(&process.allowed_cpus);
            }
            let advice = match beside.is_empty() || process.gpu.is_some() {
                true => String::new(),
                false => format!("; CPUs {beside} are beside it"),
            };
            format!("{name} is remote from {origin} (another {part}), and no NIC is nearer{advice}")
        }
        _ => format!("{name} is nearest to {origin} ({nearness})"),
    };
    if let count @ 2.. = seat.nearest.len() {
        let rule = (seat.rule).map_or(format!("local rank {}", process.local_rank), str::to_owned);
        why += &format!("; {rule} picks {name} of {count} equals");
    }
    why
}

/// How GPU memory would move, and why.
fn gpu_paths(first: &Candidate, bans: &Bans) -> String {
    if let Some(ban) = &bans.all {
        return format!("GPU memory is refused ({ban})");
    }
    let staged = |why: &str| format!("staged through the host ({why})");
    let near = bans.ipc.as_deref().map_or("by IPC".to_owned(), staged);
    let (transport, name) = (&first.transport.name, first.name());
    let far = match &bans.rdma {
        _ if !first.fabric().leaves_host() => return format!("GPU memory goes {near}"),
        _ if !first.offer.gpu_memory => staged(&format!("{transport} on {name} cannot reach it")),
        Some(ban) => staged(ban),
        None => format!("straight through {name}, if its driver registers it"),
    };
    format!("GPU memory goes to neighbours {near}, and to other hosts {far}")
}

fn subnet_warning(used: &[&Candidate], tangled: Option<&Candidate>) -> Option<String> {
    let all: Vec<_> = used.iter().copied().chain(tangled).collect();
    let subnet =
        (1..all.len()).find_map(|i| all[..i].iter().find_map(|c| shared_subnet(c, all[i])))?;
    let is_sharing = |c: &&Candidate| c.offer.address.is_some_and(|at| at.subnet() == subnet);
    let sharing = || all.iter().copied().filter(is_sharing);
    let harm = match tangled {
        Some(_) if sharing().all(|c| c.offer.binds_device) => {
            "either may answer ARP for the other, so they make one lane; set net.ipv4.conf.all.arp_ignore=1, or"
        }
        Some(_) => "traffic cannot be bound to one of them, so they make one lane;",
        None if sharing().all(|c| c.has_arp_flux().is_some()) => return None,
        None => {
            "replies may arrive by the wrong one; check that net.ipv4.conf.all.arp_ignore is 1, or"
        }
    };
    let names = list(sorted(sharing().map(|c| c.name())));
    Some(format!(
        "{names} share the subnet {subnet} and {harm} give each its own subnet"
    ))
}

/// The sum of the ports' rates, each card held to what its slot carries.
fn estimate(used: &[&Candidate]) -> Option<u64> {
    let mut cards = BTreeMap::new();
    for c in used {
        let card = c.pci().map(|pci| pci.card()).ok_or(c.port());
        let sum: &mut u64 = cards.entry(card).or_default();
        *sum = sum
            .saturating_add(c.merit.bandwidth()?)
            .min(c.merit.slot_rate.unwrap_or(u64::MAX));
    }
    cards.into_values().reduce(u64::saturating_add)
}
