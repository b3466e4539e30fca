//! Finds what a host has that is faster than what it uses, and says why that went unused.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::choice::Rejection;
use super::host::{Host, port_fault};
use super::rank::{Merit, is_slower};
use super::selector::SOCKETS;
use super::shortlist::Shortlist;
use crate::Reason;
use crate::machine::{Fabric, Nic, PortState};
use crate::words::{list, rate, shortened, sorted, way};

/// How many distinct causes the warning gives. The rejections have them all.
const SHOWN: usize = 4;

/// The best way to other hosts that a host has, usable or not.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Best {
    pub(crate) fabric: Fabric,
    pub(crate) rate: Option<u64>,
    /// Why it is not used, and the remedy.
    pub(crate) degraded: Option<String>,
}

impl Best {
    pub(crate) fn beats(&self, used: Merit) -> bool {
        match (
            self.fabric.is_rdma(),
            used.fabric.is_rdma(),
            used.rate.zip(self.rate),
        ) {
            (own, other, _) if own != other => own,
            (_, _, Some((used, own))) => is_slower(used, own),
            (is_rdma, ..) => is_rdma && self.fabric.tier(false) < used.fabric.tier(false),
        }
    }

    /// How it differs from `used`: as `InfiniBand`, or as `Ethernet at 100 Gb/s`.
    pub(crate) fn beside(&self, used: Fabric) -> String {
        match self
            .rate
            .filter(|_| self.fabric.is_rdma() == used.is_rdma())
        {
            Some(own) => format!("{} at {}", self.fabric, rate(own)),
            None => self.fabric.to_string(),
        }
    }
}

/// What a port would give, unless it is a spare that nobody has set up.
fn promise(nic: &Nic, used: &Candidate) -> Option<Best> {
    let is_rdma = nic.fabric.is_rdma();
    let (is_down, slot) = (nic.state == PortState::Down, nic.location.slot_bandwidth);
    let rate = match nic.bandwidth.filter(|&rate| rate > 0) {
        // An RDMA port with no link reports its lowest rate.
        _ if is_down && is_rdma => slot.or(nic.bandwidth),
        rate => rate.map(|rate| rate.min(slot.unwrap_or(rate))),
    };
    let is_meant = !is_down || nic.addresses.iter().any(|at| at.is_routable());
    let is_rival = match is_rdma && !used.fabric().is_rdma() {
        true => {
            is_down
                || !rate
                    .zip(used.merit.rate)
                    .is_some_and(|(own, used)| is_slower(own, used))
        }
        false => is_meant && nic.is_virtual <= used.merit.is_virtual && !nic.is_wireless,
    };
    (is_rival && !nic.is_management).then_some(Best {
        fabric: if is_rdma {
            nic.fabric
        } else {
            Fabric::Ethernet
        },
        rate,
        degraded: None,
    })
}

/// Holds the host's ports against the best that are usable.
pub(super) fn best(host: &Host, top: &Shortlist) -> Best {
    let Some(used) = top.kept.first() else {
        return Best::default();
    };
    let (nics, merit) = (&host.machine.nics, used.merit);
    // A cloud's accelerated function is the slave of an interface that holds the addresses.
    let masters = nics
        .iter()
        .filter(|nic| nic.rdma.is_none() && !nic.addresses.is_empty());
    let masters: HashSet<_> = masters.filter_map(|nic| nic.location.pci).collect();
    let is_slave = |nic: &Nic| {
        nic.fabric != Fabric::InfiniBand
            && nic.addresses.is_empty()
            && nic.location.pci.is_some_and(|pci| masters.contains(&pci))
    };
    // A runtime's own sockets are what it wants.
    let rivals = nics
        .iter()
        .filter(|nic| !is_slave(nic) && used.transport.name != SOCKETS);
    let rivals = rivals.filter_map(|nic| Some((nic, promise(nic, used)?)));
    let mut faster: Vec<_> = rivals.filter(|(_, own)| own.beats(merit)).collect();
    let total = faster
        .iter()
        .map(|(_, own)| own.rate.unwrap_or(u64::MAX))
        .fold(0, u64::saturating_add);
    let has_more = total >= merit.rate.unwrap_or(0).saturating_mul(merit.rails.into()) / 2;
    let order = |own: &Best| {
        (
            !own.fabric.is_rdma(),
            std::cmp::Reverse(own.rate),
            own.fabric,
        )
    };
    let better = faster
        .iter()
        .map(|(_, own)| own)
        .min_by_key(|own| order(own));
    let Some(better) = better.filter(|_| has_more).cloned() else {
        return Best {
            fabric: merit.fabric,
            rate: merit.rate,
            degraded: None,
        };
    };
    faster.retain(|(_, own)| own.fabric == better.fabric);
    let ports: Vec<_> = faster.into_iter().map(|(nic, _)| nic).collect();
    let rejected = top.rejected.as_deref().unwrap_or_default();
    let mut using = way(&used.transport.name, merit.fabric);
    let insist = match merit.rate {
        _ if better.fabric.is_rdma() != merit.fabric.is_rdma() => {
            "; to fail instead, set transport_require=rdma"
        }
        None => "",
        Some(own) => {
            using = format!(
                "{} on {} at {}",
                used.transport.name,
                used.name(),
                rate(own)
            );
            "; to fail instead, set transport_min_bandwidth"
        }
    };
    let (causes, remedies) = blame(&ports, better.fabric.is_rdma(), used, rejected);
    let text = format!(
        "degraded: using {using} although this host has {} ({causes}). To use it, {remedies}{insist}",
        better.beside(merit.fabric)
    );
    Best {
        degraded: Some(shortened(&text)),
        ..better
    }
}

/// What keeps these ports from being used, and the remedies.
fn blame(
    ports: &[&Nic],
    is_rdma: bool,
    used: &Candidate,
    rejected: &[Rejection],
) -> (String, String) {
    let faults: Vec<_> = ports
        .iter()
        .filter_map(|nic| Some((&*nic.name, port_fault(nic, is_rdma)?)))
        .collect();
    let mut causes: Vec<_> = faults
        .iter()
        .map(|(name, (reason, fault))| (*reason, &**fault, *name))
        .collect();
    if causes.len() < ports.len() {
        let names: HashSet<_> = ports
            .iter()
            .flat_map(|nic| nic.interface.iter().chain([&nic.name]))
            .collect();
        for lost in rejected.iter().filter(|lost| lost.reason != Reason::Down) {
            let port = lost.nic.as_ref().filter(|name| names.contains(name));
            let is_own = lost.transport == used.transport.name;
            let culprit = match lost.fabric {
                _ if !is_rdma => port.filter(|_| is_own),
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
        let port = ports.iter().map(|nic| &*nic.name).min().unwrap_or_default();
        causes.push((
            Reason::NoDevice,
            "no transport has found a way to use it",
            port,
        ));
    }
    let mut remedies: Vec<_> = causes.iter().map(|cause| remedy(cause.0)).collect();
    remedies.dedup();
    let alike = causes.chunk_by(|a, b| a.1 == b.1).take(SHOWN);
    let causes = alike.map(|alike| {
        format!(
            "{}: {}",
            list(sorted(alike.iter().map(|c| c.2))),
            alike[0].1
        )
    });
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
