//! Says why a better fabric than the chosen one went unused.

use super::candidate::Candidate;
use super::usable::port_fault;
use super::words::{list, sorted};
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
        rdma.min_by_key(|&fabric| (fabric.tier(false), fabric as u8))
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
        if !is_worse || matches!(scope, Scope::ThisHost) {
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
            .filter_map(|nic| Some((&*nic.name, port_fault(nic, true)?.1)))
            .collect();
        let mut causes: Vec<(&str, &str)> = faults
            .iter()
            .map(|(name, fault)| (&**fault, *name))
            .collect();
        if ports.is_empty() || faults.len() < ports.len() {
            let to_blame = rejected.iter().filter(|lost| match lost.fabric {
                Some(fabric) => fabric == better && lost.reason != Reason::Down,
                None => lost.reason != Reason::NoAddress,
            });
            causes.extend(to_blame.map(|lost| (&*lost.detail, &*lost.transport)));
        }
        causes.sort_unstable();
        let cause = |alike: &[(&str, &str)]| {
            format!(
                "{}: {}",
                list(sorted(alike.iter().map(|c| c.1))),
                alike[0].0
            )
        };
        let mut causes: Vec<_> = causes
            .chunk_by(|a, b| a.0 == b.0)
            .take(SHOWN)
            .map(cause)
            .collect();
        if causes.is_empty() {
            causes.push("no transport here drives it; add one that does".to_owned());
        }
        let insist = match used.fabric.is_rdma() {
            true => "",
            false => ", or set transport_require=rdma to fail instead",
        };
        Some(format!(
            "degraded: using {} over {} although this host has {better} ({}). Put that right{insist}",
            used.transport.name,
            used.fabric,
            causes.join(". "),
        ))
    }
}
