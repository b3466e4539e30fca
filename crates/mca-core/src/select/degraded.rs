//! Says why a better fabric than the chosen one went unused.

use foldhash::HashSet;

use super::candidate::Candidate;
use super::usable::port_fault;
use super::words::{list, sorted, way};
use super::{Host, Rejection, Scope};
use crate::Reason;
use crate::machine::Fabric;

/// How many distinct causes the warning gives. The rejections have them all.
const SHOWN: usize = 4;

impl Host<'_> {
    /// The best fabric that the host has, usable or not.
    pub(crate) fn best_fabric(&self) -> Fabric {
        let ports = self.machine.nics.iter().map(|nic| nic.fabric);
        let offered = self.candidates.iter().map(|c| c.fabric);
        let rdma = ports.chain(offered).filter(|fabric| fabric.is_rdma());
        rdma.min_by_key(|&fabric| (fabric.tier(false), fabric))
            .unwrap_or_default()
    }

    pub(super) fn degraded(
        &self,
        used: &Candidate,
        rejected: &[Rejection],
        scope: Scope,
    ) -> Option<String> {
        let better = self.best_fabric();
        let is_worse = better.is_rdma() && better.tier(false) < used.fabric.tier(false);
        if !is_worse || self.selector.is_for_sockets || matches!(scope, Scope::ThisHost) {
            return None;
        }
        let ports: Vec<_> = self
            .machine
            .nics
            .iter()
            .filter(|nic| nic.fabric == better)
            .collect();
        let faults: Vec<_> = ports
            .iter()
            .filter_map(|nic| Some((&*nic.name, port_fault(nic, true)?)))
            .collect();
        let names: HashSet<_> = ports.iter().map(|nic| &*nic.name).collect();
        let faults = faults
            .iter()
            .map(|(name, (reason, fault))| (*reason, &**fault, *name));
        let mut causes: Vec<_> = faults.collect();
        if ports.is_empty() || causes.len() < ports.len() {
            let to_blame = rejected.iter().filter(|lost| match lost.fabric {
                Some(fabric) => fabric == better && lost.reason != Reason::Down,
                None => {
                    !matches!(lost.reason, Reason::NoAddress | Reason::NoDevice)
                        || (lost.nic.as_deref().is_some_and(|name| names.contains(name))
                            && lost.transport != used.transport.name)
                }
            });
            causes.extend(to_blame.map(|lost| (lost.reason, &*lost.detail, &*lost.transport)));
        }
        causes.sort_unstable();
        // That a transport drives other hardware matters only if nothing else is to blame.
        if causes.iter().any(|cause| cause.0 != Reason::NoDevice) {
            causes.retain(|cause| cause.0 != Reason::NoDevice);
        }
        let mut remedies: Vec<_> = causes.iter().map(|cause| remedy(cause.0)).collect();
        remedies.dedup();
        let alike = causes.chunk_by(|a, b| a.1 == b.1).take(SHOWN);
        let mut causes: Vec<_> = alike
            .map(|alike| {
                format!(
                    "{}: {}",
                    list(sorted(alike.iter().map(|c| c.2))),
                    alike[0].1
                )
            })
            .collect();
        if causes.is_empty() {
            causes.push("no transport has found a way to use it".to_owned());
            remedies.push(remedy(Reason::NoDevice));
        }
        let insist = match used.fabric.is_rdma() {
            true => "",
            false => "; to fail instead, set transport_require=rdma",
        };
        Some(format!(
            "degraded: using {} although this host has {better} ({}). To use it, {}{insist}",
            way(&used.transport.name, used.fabric),
            causes.join(". "),
            remedies.join(" or "),
        ))
    }
}

fn remedy(reason: Reason) -> &'static str {
    match reason {
        Reason::Library => "install the library",
        Reason::NoDevice => "add a transport that drives it",
        Reason::CannotOpen => "let this process open the device",
        Reason::Down => "bring the port up",
        Reason::Unreachable => "join the other hosts to it",
        Reason::NoAddress | Reason::Scope => "give the port an address that peers can reach",
        _ => "change that setting",
    }
}
