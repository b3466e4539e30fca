//! The first step: what could be used at all.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::candidate::{Candidate, weigh};
use super::choice::Rejection;
use super::error::{Kind, SelectError};
use super::lists::{List, Scope, interface_subject, offer_subject, port_subject};
use super::near::Layout;
use super::selector::Selector;
use crate::machine::{Fabric, Machine, Nic, PortState};
use crate::words::natural;
use crate::{Family, ListError, Offers, Reason};

/// One machine's usable candidates.
#[derive(Debug)]
pub struct Host<'a> {
    pub(crate) selector: &'a Selector,
    pub(crate) machine: &'a Machine,
    pub(super) offers: &'a BTreeMap<String, Offers>,
    pub(super) layout: Layout<'a>,
    /// Fastest first, then by name. Every later step keeps this order.
    pub(super) candidates: Vec<Candidate<'a>>,
    pub(super) rejected: Vec<Rejection>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
}

impl Selector {
    /// Finds what is usable on `machine`, given each provider's offers under its name.
    ///
    /// # Errors
    /// If an include list matches nothing, or a provider is misconfigured.
    pub fn host<'a>(
        &'a self,
        machine: &'a Machine,
        offers: &'a BTreeMap<String, Offers>,
    ) -> Result<Host<'a>, SelectError> {
        let (all, rejected) = gather(self, machine, offers);
        if let Some(wrong) = rejected
            .iter()
            .find(|lost| lost.reason == Reason::Misconfigured)
        {
            return Err(SelectError::usage(wrong.to_string()));
        }
        let mut host = Host {
            selector: self,
            machine,
            offers,
            layout: Layout::new(machine),
            candidates: Vec::new(),
            rejected,
            warnings: self.warnings.clone(),
            notes: self.notes.clone(),
        };
        // A slip in a provider's own settings may be the very reason that it loses.
        for report in self.transports.iter().flat_map(|t| offers.get(&t.name)) {
            if report.refusals.iter().any(|r| r.reason == Reason::Excluded) {
                host.warnings.extend(report.warnings.iter().cloned());
            }
        }
        let mut lists = self.lists.clone();
        let reviewed = review(&mut host, &mut lists, &all);
        let mut in_force = BTreeMap::new();
        for mut c in all.iter().cloned() {
            let lists = in_force
                .entry((&c.transport.name, c.fabric()))
                .or_insert_with(|| judging(&lists, &c, &all));
            match admit(lists, self.family, machine, &mut c) {
                Ok(()) => host.candidates.push(c),
                Err((reason, detail)) => host.rejected.push(c.rejected(reason, detail)),
            }
        }
        if let Err(error) = reviewed {
            return Err(SelectError::new(
                Kind::Unmet,
                error.to_string(),
                host.rejected,
            ));
        }
        let is_unusable = |name| host.candidates.iter().all(|c| c.transport.name != name);
        let mut asked = self
            .transports
            .iter()
            .filter(|it| it.asked_for)
            .map(|it| &*it.name);
        if let Some(name) = asked.find(|&name| offers.contains_key(name) && is_unusable(name)) {
            let message =
                format!("the transport_{name}_* settings ask for {name}, which cannot be used");
            host.rejected.retain(|lost| lost.transport == name);
            return Err(SelectError::new(Kind::Unmet, message, host.rejected));
        }
        weigh(&mut host.candidates);
        Ok(host)
    }
}

/// Every offer in order, and what was never offered.
fn gather<'a>(
    selector: &'a Selector,
    machine: &'a Machine,
    offers: &'a BTreeMap<String, Offers>,
) -> (Vec<Candidate<'a>>, Vec<Rejection>) {
    let nics: HashMap<_, _> = machine.nics.iter().map(|nic| (&*nic.name, nic)).collect();
    let mut all = Vec::new();
    let mut rejected = selector.ruled_out.clone();
    for transport in &selector.transports {
        let name = &transport.name;
        let has_news = |report: &&Offers| !report.offers.is_empty() || !report.refusals.is_empty();
        let Some(report) = offers.get(name).filter(has_news) else {
            let detail = "it finds no device that it drives";
            rejected.push(Rejection::unoffered(name, None, Reason::NoDevice, detail));
            continue;
        };
        all.extend(report.offers.iter().map(|offer| {
            let nic = nics.get(&*offer.nic).copied();
            Candidate::new(transport, offer, nic, machine, report.library.is_some())
        }));
        let mut refusals: Vec<_> = report.refusals.iter().collect();
        refusals.sort_by(|a, b| {
            let [first, second] =
                [a, b].map(|refusal| refusal.device.as_deref().unwrap_or_default());
            natural(first, second).then_with(|| a.detail.cmp(&b.detail))
        });
        rejected.extend(
            refusals
                .iter()
                .map(|r| Rejection::unoffered(name, r.device.as_deref(), r.reason, &r.detail)),
        );
    }
    // A snapshot may come from a program with more plugins than this one.
    let allowed = selector.transports.iter().map(|transport| &transport.name);
    let known = allowed.chain(selector.ruled_out.iter().map(|lost| &lost.transport));
    let is_known = |name| known.clone().any(|known| known == name);
    let detail = "this program lacks the plugin; add its folder to mca_component_path";
    let strangers = offers.keys().filter(|&name| !is_known(name));
    rejected
        .extend(strangers.map(|name| Rejection::unoffered(name, None, Reason::Library, detail)));
    all.sort_by(Candidate::order);
    (all, rejected)
}

/// The lists in force for candidates of this one's transport and fabric.
fn judging(lists: &[List], like: &Candidate, all: &[Candidate]) -> Vec<List> {
    let name = &like.transport.name;
    let given: Vec<_> = lists
        .iter()
        .filter(|list| list.judges(name, like.fabric()))
        .collect();
    let in_force = |list: &&List| {
        let own = all.iter().filter(|c| c.transport.name == *name);
        list.yielding(&given, own.map(|c| list.subject(c.offer, c.nic)))
    };
    given.iter().map(in_force).collect()
}

/// Holds each list against all that it could have named.
fn review(host: &mut Host, lists: &mut [List], all: &[Candidate]) -> Result<(), ListError> {
    let (machine, given) = (host.machine, Vec::from_iter(&host.selector.lists));
    let unlisted = all
        .iter()
        .filter(|c| c.nic.is_none() && c.fabric() != Fabric::Memory);
    let listed = machine.nics.iter().map(port_subject);
    let unlisted = unlisted.map(|c| offer_subject(c.offer, None));
    let ports = LazyCell::new(|| Vec::from_iter(listed.chain(unlisted.clone())));
    let interfaces = machine.nics.iter().filter_map(interface_subject);
    let interfaces = LazyCell::new(|| Vec::from_iter(interfaces.chain(unlisted.clone())));
    let rdma = machine.nics.iter().filter(|nic| nic.rdma.is_some());
    for list in lists {
        let judged = all
            .iter()
            .filter(|c| list.judges(&c.transport.name, c.fabric()));
        // A port that is down or will not open has no offer, and naming it does not ask for the others.
        let unoffered = rdma.clone().filter(|_| list.scope == Scope::RdmaPorts);
        let subjects = match list.scope {
            Scope::Ports | Scope::Own(..) if list.names_ports() => &*ports,
            // A provider's own refusal says why there is nothing to match.
            _ if judged.clone().next().is_none() => continue,
            Scope::Sockets => &*interfaces,
            _ => {
                let offered = judged.map(|c| list.subject(c.offer, c.nic));
                &Vec::from_iter(offered.chain(unoffered.map(port_subject)))
            }
        };
        // A default that another list replaces is no reason to fail.
        match list
            .yielding(&given, subjects.iter())
            .review(machine, subjects)
        {
            Ok(review) => {
                host.warnings.extend(review.warnings);
                host.notes.extend(review.notes);
            }
            // Open MPI would still run.
            Err(error) if list.filter.is_openibs() => {
                host.warnings
                    .push(format!("an include list is ignored: {error}"));
                list.drop_include();
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Notes whether an include list names the candidate, or says why it is not usable.
fn admit(
    lists: &[List],
    family: Option<Family>,
    machine: &Machine,
    c: &mut Candidate,
) -> Result<(), (Reason, String)> {
    for list in lists {
        let verdict = list.judge(machine, family, c.offer, c.nic);
        c.included |= verdict.map_err(|why| (Reason::Excluded, why))?;
    }
    c.merit.is_inner &= !c.included;
    match c.nic.and_then(|nic| port_fault(nic, c.fabric().is_rdma())) {
        Some((reason, detail)) => Err((reason, detail.to_owned())),
        None if c.fabric() == Fabric::Unknown => {
            Err((Reason::NoDevice, "its link layer is unknown".to_owned()))
        }
        None => Ok(()),
    }
}

/// What keeps any transport off this port, or off its RDMA device.
pub(super) fn port_fault(nic: &Nic, for_rdma: bool) -> Option<(Reason, &str)> {
    let detail = match nic.state {
        PortState::Down => "the port is down; check its cable, switch port and `ip link`",
        PortState::Initializing => "the port has a link but is not active; start a subnet manager",
        _ if !for_rdma => return None,
        _ => return Some((Reason::CannotOpen, nic.rdma.as_ref()?.unopenable.as_ref()?)),
    };
    Some((Reason::Down, detail))
}
