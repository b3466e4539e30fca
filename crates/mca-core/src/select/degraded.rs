//! Finds what a host has that is faster than what it uses, and says why that went unused.

use std::cmp::Reverse;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::candidate::{Candidate, weigh};
use super::choice::Rejection;
use super::host::{Host, port_fault};
use super::near::{Nearness, Place};
use super::rank::{Merit, is_slower, keep_best};
use super::selector::SOCKETS;
use super::shortlist::Shortlist;
use crate::machine::{Fabric, Machine, Nic, PortState};
use crate::words::{grouped, list, rate, shortened, sorted, speed, way};
use crate::{Family, Reason};

/// How many distinct causes the warning gives. The rejections have them all.
const SHOWN: usize = 4;

/// The best way to other hosts that a host has, usable or not.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Best {
    pub(crate) fabric: Fabric,
    rate: Option<u64>,
    rails: u16,
    /// Why it is not used, and the remedy.
    pub(crate) degraded: Option<String>,
}

impl Best {
    pub(crate) fn beats(&self, used: Merit) -> bool {
        let mut own = used;
        (own.fabric, own.rate, own.rails) = (self.fabric, self.rate, self.rails);
        own.beats(used)
    }

    /// How it differs from `used`: as `InfiniBand`, or as `Ethernet at 2 x 100 Gb/s`.
    pub(crate) fn beside(&self, used: Fabric) -> String {
        let fabric = self.fabric;
        match (self.rate.map(rate), self.rails) {
            _ if fabric.is_rdma() && !used.is_rdma() => fabric.to_string(),
            (Some(rate), 1) => format!("{fabric} at {rate}"),
            (Some(rate), rails) => format!("{fabric} at {rails} x {rate}"),
            (None, 1) => fabric.to_string(),
            (None, rails) => format!("{fabric} on {rails} ports"),
        }
    }
}

/// Whether nobody has set the port up: it has no link and no address, and is not of an RDMA network
/// that is mostly down, unless its card has another port that is up.
fn is_spare(machine: &Machine, nic: &Nic) -> bool {
    let is_down = |nic: &Nic| nic.state == PortState::Down;
    let card = |nic: &Nic| nic.location.pci.map(|pci| pci.card());
    let has_twin = |it: &Nic| !is_down(it) && card(nic).is_some() && card(it) == card(nic);
    let alike = || machine.nics.iter().filter(|it| it.fabric == nic.fabric);
    let is_outage = || alike().filter(|it| is_down(it)).count() > alike().count() / 2;
    is_down(nic)
        && !nic.addresses.iter().any(|at| at.is_routable())
        && (!nic.fabric.is_rdma() || machine.nics.iter().any(has_twin) || !is_outage())
}

/// The port as a candidate in place of `used`, if it is better, or would add to a network but for an outage.
fn rival<'a>(host: &Host, nic: &'a Nic, used: &Candidate<'a>) -> Option<Candidate<'a>> {
    let (mut own, usual, is_down) = (used.merit, used.merit, nic.state == PortState::Down);
    let is_rdma = nic.fabric.is_rdma();
    own.fabric = if is_rdma {
        nic.fabric
    } else {
        Fabric::Ethernet
    };
    own.slot_rate = nic.location.slot_bandwidth.filter(|&rate| rate > 0);
    own.rate = match (nic.bandwidth.filter(|&rate| rate > 0), own.slot_rate) {
        // An RDMA port with no link reports its lowest rate.
        (_, Some(_)) if is_down && is_rdma => None,
        (rate, slot) => rate.map(|rate| rate.min(slot.unwrap_or(rate))),
    };
    let is_rival = match (
        is_rdma && !usual.fabric.is_rdma(),
        own.bandwidth().zip(usual.rate),
    ) {
        // RDMA comes unasked with many Ethernet cards, so a slower one is not missed.
        (true, Some((speed, usual))) => {
            !is_slower(speed, usual) || is_down && own.fabric.tier(false) == 1
        }
        (true, None) => true,
        (false, _) => nic.is_virtual <= usual.is_virtual && !nic.is_wireless,
    };
    let mut lists = host.selector.lists.iter();
    let is_out = (is_down || nic.state == PortState::Initializing)
        && !lists.any(|list| list.rules_out(&used.transport.name, own.fabric, nic));
    let is_missed = is_rival && (is_out || own.beats(usual)) && !nic.is_management;
    (is_missed && !host.machine.is_slave(nic) && !is_spare(host.machine, nic)).then(|| {
        let mut rival = used.clone();
        (rival.nic, rival.location, rival.merit) = (Some(nic), Some(&nic.location), own);
        rival
    })
}

/// Ranks the host's ports, usable or not, against the best that are usable.
pub(super) fn best(host: &Host, top: &Shortlist) -> Best {
    let Some(&used) = top.kept.first() else {
        return Best::default();
    };
    // A runtime's own sockets are what it wants.
    let nics = host
        .machine
        .nics
        .iter()
        .filter(|_| used.transport.name != SOCKETS);
    let rivals: Vec<_> = nics.filter_map(|nic| rival(host, nic, used)).collect();
    let mut all = Vec::from_iter(rivals.iter().chain(top.equals().iter().copied()).cloned());
    all.sort_by_key(|c| (Reverse(c.merit.bandwidth()), c.merit.rate));
    weigh(&mut all);
    let mut better = Vec::from_iter(
        all.iter()
            .map(|c| c.merit)
            .filter(|it| it.beats(used.merit)),
    );
    keep_best(&mut better, |it| it, Family::Ipv4, false, |_, _, _| {});
    let merit = *better.first().unwrap_or(&used.merit);
    let mut best = Best {
        fabric: merit.fabric,
        rate: merit.rate,
        rails: merit.rails,
        degraded: None,
    };
    if better.is_empty() {
        return best;
    }
    let (transport, own) = (&used.transport.name, used.merit.bandwidth());
    let at = format!("{transport} on {} at {}", used.name(), speed(own));
    let (using, insist) = match merit.fabric.is_rdma() && !used.fabric().is_rdma() {
        true => (way(transport, used.fabric()), "transport_require=rdma"),
        false if merit.rate > own => (at, "transport_min_bandwidth"),
        false => (at, "mca_strict=true"),
    };
    let missed = rivals.iter().filter(|c| c.fabric() == merit.fabric);
    let ports: Vec<_> = missed.filter_map(|c| c.nic).collect();
    let rejected = top.rejected.as_deref().unwrap_or_default();
    let (causes, remedies) = blame(&ports, merit.fabric.is_rdma(), used, rejected);
    best.degraded = Some(shortened(&format!(
        "degraded: using {using} although this host has {} ({causes}). To use it, {remedies}; to fail instead, set {insist}",
        best.beside(used.fabric())
    )));
    best
}

/// The warning for a process whose GPU shares a PCI switch with a port that is down or slow, and not with `used`.
pub(super) fn lost_rail(host: &Host, used: &Candidate, place: &Place) -> Option<String> {
    let (transport, fabric) = (&used.transport.name, used.fabric());
    if host.selector.modulo
        || !fabric.is_rdma()
        || place.nearness(used.location) == Nearness::Switch
    {
        return None;
    }
    let lists = &host.selector.lists;
    let mut rails = host.machine.nics.iter().filter(|nic| {
        nic.fabric == fabric
            && place.nearness(Some(&nic.location)) == Nearness::Switch
            && !nic.is_management
            && (host.machine.rdma_port(nic)).is_none_or(|port| port.name == nic.name)
            && !lists
                .iter()
                .any(|list| list.rules_out(transport, fabric, nic))
    });
    rails.find_map(|nic| {
        let rates = [nic.bandwidth, nic.location.slot_bandwidth].into_iter();
        let own = rates.flatten().filter(|&rate| rate > 0).min();
        let why = match port_fault(nic, true) {
            Some((_, why)) => why.to_owned(),
            None if is_slower(own?, used.merit.bandwidth()?) => format!("it runs at only {}", speed(own)),
            None => return None,
        };
        Some(format!(
            "degraded: using {transport} on {} although {} is on the GPU's own PCI switch ({why}). Repair that port or exclude it; to fail instead, set transport_require=gpu_direct",
            used.name(),
            nic.name
        ))
    })
}

/// What keeps these ports from being used, and the remedies.
fn blame<'a>(
    ports: &[&'a Nic],
    is_rdma: bool,
    used: &Candidate,
    rejected: &'a [Rejection],
) -> (String, String) {
    let fault =
        |nic: &&'a Nic| port_fault(nic, is_rdma).map(|(reason, why)| (reason, why, &*nic.name));
    let mut causes: Vec<_> = ports.iter().filter_map(fault).collect();
    if causes.len() < ports.len() {
        let names: HashSet<_> = ports
            .iter()
            .flat_map(|nic| nic.interface.iter().chain([&nic.name]))
            .collect();
        for lost in rejected.iter().filter(|lost| lost.reason != Reason::Down) {
            let port = lost.nic.as_ref().filter(|name| names.contains(name));
            let is_own = lost.transport == used.transport.name;
            let culprit = match lost.fabric {
                _ if !is_rdma => port.filter(|_| is_own || used.fabric().is_rdma()),
                Some(fabric) => port.filter(|_| fabric.is_rdma()).and(Some(&lost.transport)),
                None if matches!(lost.reason, Reason::NoAddress | Reason::NoDevice) => port
                    .filter(|_| !is_own || used.fabric().is_rdma())
                    .and(Some(&lost.transport)),
                None => Some(&lost.transport),
            };
            causes.extend(culprit.map(|culprit| (lost.reason, &*lost.detail, &**culprit)));
        }
    }
    causes.sort_unstable();
    // That a transport drives other hardware matters only if nothing else is to blame.
    if causes.iter().any(|cause| cause.0 != Reason::NoDevice) {
        causes.retain(|cause| cause.0 != Reason::NoDevice);
    }
    if causes.is_empty() {
        let why = "no transport has found a way to use it";
        causes.extend(ports.iter().map(|nic| (Reason::NoDevice, why, &*nic.name)));
    }
    let mut remedies: Vec<_> = causes.iter().map(|cause| remedy(cause.0)).collect();
    remedies.dedup();
    let alike = grouped(causes.into_iter().map(|(_, why, culprit)| (why, culprit))).into_iter();
    let causes = alike
        .take(SHOWN)
        .map(|(why, culprits)| format!("{}: {why}", list(sorted(culprits))));
    (Vec::from_iter(causes).join(". "), remedies.join(" or "))
}

fn remedy(reason: Reason) -> &'static str {
    match reason {
        Reason::Library => "install the library",
        Reason::NoDevice => "add a transport that drives it",
        Reason::CannotOpen => "let this process open the device",
        Reason::Down => "bring the port up",
        Reason::NoAddress | Reason::Scope => "give the port an address that peers can reach",
        _ => "change that setting",
    }
}
