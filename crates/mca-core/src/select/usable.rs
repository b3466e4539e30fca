//! The first step: what could be used at all.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::candidate::Candidate;
use super::error::Kind;
use super::lists::{List, port_subject, subject};
use super::near::Layout;
use super::words::natural;
use super::{Host, Rejection, SelectError, Selector, Transport};
use crate::list::Subject;
use crate::machine::{Fabric, Machine, Nic, PortState};
use crate::{Family, ListSubject, Offers, Reason};

pub(super) fn host<'a>(
    selector: &'a Selector,
    machine: &'a Machine,
    offers: &'a BTreeMap<String, Offers>,
) -> Result<Host<'a>, SelectError> {
    let nics: HashMap<_, _> = machine.nics.iter().map(|nic| (&*nic.name, nic)).collect();
    let mut all = Vec::new();
    let mut rejected = selector.ruled_out.clone();
    for transport in &selector.transports {
        let name = &transport.name;
        let Some(report) = offers
            .get(name)
            .filter(|r| !r.offers.is_empty() || !r.refusals.is_empty())
        else {
            rejected.push(Rejection::unoffered(
                name,
                None,
                Reason::NoDevice,
                "it finds no device that it drives",
            ));
            continue;
        };
        let has_library = report.library.is_some();
        all.extend(report.offers.iter().map(|offer| {
            Candidate::new(
                transport,
                offer,
                nics.get(&*offer.nic).copied(),
                machine,
                has_library,
            )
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
    let is_known = |name: &String| {
        selector
            .transports
            .iter()
            .any(|transport| transport.name == *name)
            || selector
                .ruled_out
                .iter()
                .any(|lost| lost.transport == *name)
    };
    let detail = "this program lacks the plugin; add its folder to mca_component_path";
    let strangers = offers.keys().filter(|name| !is_known(name));
    rejected
        .extend(strangers.map(|name| Rejection::unoffered(name, None, Reason::Library, detail)));
    if let Some(wrong) = rejected
        .iter()
        .find(|lost| lost.reason == Reason::Misconfigured)
    {
        return Err(SelectError::usage(wrong.to_string()));
    }
    all.sort_by(Candidate::order);

    let mut host = Host {
        selector,
        machine,
        offers,
        layout: Layout::new(machine),
        has_native_sockets: all.iter().any(Candidate::is_native_socket),
        candidates: Vec::new(),
        rejected,
        warnings: selector.warnings.clone(),
        notes: selector.notes.clone(),
    };
    // A slip in a provider's own settings may be the very reason that it loses.
    for report in selector.transports.iter().flat_map(|t| offers.get(&t.name)) {
        if report.refusals.iter().any(|r| r.reason == Reason::Excluded) {
            host.warnings.extend(report.warnings.iter().cloned());
        }
    }
    let ports = ports(machine, &all);
    let in_force = |transport: &'a Transport| (&*transport.name, lists(selector, transport, &all));
    let lists: BTreeMap<_, _> = selector.transports.iter().map(in_force).collect();
    let reviewed = review(&mut host, &lists, &ports, &all);
    let rdma_nics = rdma_list(&mut host, &all);
    for mut candidate in all {
        let lists = &lists[&*candidate.transport.name];
        let lists = lists
            .iter()
            .chain(candidate.fabric.is_rdma().then_some(&rdma_nics));
        match admit(lists, selector.settings.family, machine, &candidate) {
            Ok(included) => {
                candidate.included = included;
                host.candidates.push(candidate);
            }
            Err((reason, detail)) => host.rejected.push(candidate.rejected(reason, detail)),
        }
    }
    if let Err(error) = reviewed {
        return Err(SelectError::new(
            Kind::Unmet,
            error.to_string(),
            host.rejected,
        ));
    }
    for asked in selector
        .transports
        .iter()
        .filter(|transport| transport.asked_for && offers.contains_key(&transport.name))
    {
        let name = &asked.name;
        if !host.candidates.iter().any(|c| c.transport.name == *name) {
            let message =
                format!("the transport_{name}_* settings ask for {name}, which cannot be used");
            host.rejected.retain(|lost| lost.transport == *name);
            return Err(SelectError::new(Kind::Unmet, message, host.rejected));
        }
    }
    Ok(host)
}

/// All that a list of ports could name.
fn ports(machine: &Machine, all: &[Candidate]) -> Vec<Subject> {
    let unlisted = all
        .iter()
        .filter(|c| c.nic.is_none() && c.fabric != Fabric::Memory);
    let listed = machine.nics.iter().map(port_subject);
    listed
        .chain(unlisted.map(|c| subject(c, ListSubject::Port)))
        .collect()
}

fn offered(transport: &Transport, all: &[Candidate], kind: ListSubject) -> Vec<Subject> {
    let own = all.iter().filter(|c| c.transport.name == transport.name);
    own.map(|c| subject(c, kind)).collect()
}

/// The lists in force for one transport: the framework's, then its own.
fn lists(selector: &Selector, transport: &Transport, all: &[Candidate]) -> Vec<List> {
    let given: Vec<_> = [&selector.nics]
        .into_iter()
        .chain(&transport.lists)
        .collect();
    let in_force = |list: &&List| list.yielding(&given, &offered(transport, all, list.subject));
    given.iter().map(in_force).collect()
}

/// Holds each list against all that it could have named.
fn review(
    host: &mut Host,
    lists: &BTreeMap<&str, Vec<List>>,
    ports: &[Subject],
    all: &[Candidate],
) -> Result<(), crate::ListError> {
    let Selector {
        nics, transports, ..
    } = host.selector;
    // A default that one transport's list replaces is no reason to fail.
    let own = transports.iter().flat_map(|transport| &transport.lists);
    let given: Vec<_> = own.chain([nics]).collect();
    let mut reviews = vec![nics.yielding(&given, ports).review(host.machine, ports)?];
    for transport in transports {
        for list in &lists[&*transport.name][1..] {
            reviews.push(match list.subject {
                ListSubject::Port => list.review(host.machine, ports)?,
                ListSubject::Driver => match offered(transport, all, list.subject) {
                    // Its own refusal says why there is nothing to match.
                    drivers if drivers.is_empty() => continue,
                    drivers => list.review(host.machine, &drivers)?,
                },
            });
        }
    }
    for review in reviews {
        host.warnings.extend(review.warnings);
        host.notes.extend(review.notes);
    }
    Ok(())
}

/// The lists of ports for RDMA. An include list that leaves none is passed over, since Open MPI would still run.
fn rdma_list(host: &mut Host, all: &[Candidate]) -> List {
    let list = &host.selector.rdma_nics;
    let offered = all.iter().filter(|c| c.fabric.is_rdma());
    let ports: Vec<_> = offered.map(|c| subject(c, ListSubject::Port)).collect();
    match list.review(host.machine, &ports) {
        _ if ports.is_empty() => {}
        Ok(review) => host.warnings.extend(review.warnings),
        Err(error) => {
            host.warnings
                .push(format!("an include list is ignored: {error}"));
            return list.without_include();
        }
    }
    list.clone()
}

/// Whether an include list names the candidate, or why it is not usable.
fn admit<'a>(
    lists: impl Iterator<Item = &'a List>,
    family: Option<Family>,
    machine: &Machine,
    candidate: &Candidate,
) -> Result<bool, (Reason, String)> {
    let applies =
        |list: &&List| list.subject != ListSubject::Port || candidate.fabric != Fabric::Memory;
    let mut included = false;
    for list in lists.filter(applies) {
        included |= list
            .judge(machine, family, candidate)
            .map_err(|why| (Reason::Excluded, why))?;
    }
    if let Some(fault) = candidate
        .nic
        .and_then(|nic| port_fault(nic, candidate.fabric.is_rdma()))
    {
        return Err(fault);
    }
    if candidate.fabric == Fabric::Unknown {
        return Err((Reason::NoDevice, "its link layer is unknown".to_owned()));
    }
    Ok(included)
}

/// What keeps any transport off this port, or off its RDMA device.
pub(super) fn port_fault(nic: &Nic, for_rdma: bool) -> Option<(Reason, String)> {
    let down = |detail: &str| Some((Reason::Down, detail.to_owned()));
    match nic.state {
        PortState::Down => down("the port is down; check its cable, switch port and `ip link`"),
        PortState::Initializing => {
            down("the port has a link but is not active; start a subnet manager")
        }
        PortState::Up | PortState::Unknown => {
            let cause = nic.rdma.as_ref()?.unopenable.clone().filter(|_| for_rdma)?;
            Some((Reason::CannotOpen, cause))
        }
    }
}
