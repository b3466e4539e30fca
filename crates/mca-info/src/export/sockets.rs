//! Interfaces for libraries that speak sockets.
//!
//! A live job learns from its peers which networks they share. A library cannot, so what it is given must do
//! whoever they are.

use std::net::IpAddr;

use mca_core::machine::{Cidr, Fabric, Nic};
use mca_core::select::{Choice, NicUse};
use mca_core::words::natural;

use super::own::Own;
use super::picks::Picks;
use super::variables::{Variables, list};
use crate::failure::Failure;

const LANE_COUNTS: [&str; 3] = [
    "transport_max_lanes",
    "transport_max_rndv_lanes",
    "transport_max_rma_lanes",
];

/// Every interface that is as good as the best, this rank's first. There is at least one.
fn best(picks: &Picks, choice: &Choice, library: &str) -> Result<Vec<NicUse>, Failure> {
    let mut all = choice.ip_interfaces().to_vec();
    if all.is_empty() {
        all = picks.interfaces_among(|_| true);
    }
    // With no word of the job's size, several cables are a mesh, and one may lead to the only other host.
    let hosts = picks.hosts().unwrap_or(if all.len() > 1 { 3 } else { 2 });
    let is_too_small = |nic: &Nic| hosts > 1 && is_too_small(nic, hosts);
    if all
        .iter()
        .filter_map(|nic| picks.nic(nic))
        .any(is_too_small)
    {
        let leads_out = |nic: &Nic| !nic.is_bridge || !nic.is_virtual || has_gateway(nic);
        let wider = picks.interfaces_among(|nic| !is_too_small(nic) && leads_out(nic));
        if !wider.is_empty() {
            all = wider;
        }
    }
    all.sort_by_key(|nic| nic.port != choice.nic().port);
    if all.is_empty() {
        return Err(Failure::unusable(format!(
            "no IP interface is usable, so {library} is given none; `{} select --ip` says why",
            picks.params.info_command()
        )));
    }
    Ok(all)
}

/// The interfaces of the whole node, alike on every rank.
pub(super) fn of_node(
    picks: &Picks,
    choice: &Choice,
    library: &str,
) -> Result<Vec<NicUse>, Failure> {
    let mut all = best(picks, choice, library)?;
    all.sort_by(|a, b| natural(&a.name, &b.name));
    Ok(all)
}

/// For a library that takes a list and pairs the networks itself: this rank's own, if any peer can reach that.
pub(super) fn of_rank(
    picks: &Picks,
    choice: &Choice,
    library: &str,
) -> Result<Vec<NicUse>, Failure> {
    let mut all = best(picks, choice, library)?;
    if are_apart(picks, &all) {
        sort_by_network(picks, &mut all);
        // Three hosts or more may be cabled in pairs, so that no one of these joins them all.
        if picks.hosts() == Some(2) {
            all.truncate(1);
        }
    } else {
        let (first, lanes) = (all[0].port.clone(), lanes(picks, choice));
        all.retain(|nic| nic.port == first || lanes.iter().any(|lane| lane.name == nic.name));
    }
    Ok(all)
}

/// For a library that listens on one interface, which every rank must reach.
pub(super) fn shared(picks: &Picks, choice: &Choice, library: &str) -> Result<NicUse, Failure> {
    let mut all = best(picks, choice, library)?;
    if !are_apart(picks, &all) {
        return Ok(all.swap_remove(0));
    }
    sort_by_network(picks, &mut all);
    // From here, rails that every host is on look like cables to one neighbour each. Only a fabric is sure to be switched.
    let is_switched =
        |nic: &Nic| nic.fabric.is_rdma() && !matches!(nic.fabric, Fabric::Roce | Fabric::Iwarp);
    if let Some(known) =
        way_to_master(picks).filter(|_| !picks.nic(&all[0]).is_some_and(is_switched))
    {
        all.splice(..0, picks.interfaces_among(|nic| nic.name == known.name));
    }
    Ok(all.swap_remove(0))
}

/// In the same order on every host, whatever each calls its ports: the way to the master, then by subnet.
fn sort_by_network(picks: &Picks, all: &mut [NicUse]) {
    let known = way_to_master(picks).map(|nic| &nic.name);
    all.sort_by_key(|nic| {
        (
            Some(&nic.port) != known,
            nic.offer.address.map(Cidr::subnet),
        )
    });
}

/// The chosen NIC. The other lanes come too on EFA, where one card is a part of a GPU's bandwidth, or if the user
/// asked for a number of them: a library given two NICs picks between them by rules of its own.
pub(super) fn lanes(picks: &Picks, choice: &Choice) -> Vec<NicUse> {
    let mut lanes = vec![choice.nic().clone()];
    let fabric = choice.nic().fabric;
    if fabric == Fabric::Efa || LANE_COUNTS.iter().any(|name| picks.params.is_set(name)) {
        for lane in choice
            .lanes()
            .iter()
            .filter(|lane| lane.nic.fabric == fabric)
        {
            if !lanes.contains(&lane.nic) {
                lanes.push(lane.nic.clone());
            }
        }
    }
    lanes
}

/// Whether the job has other hosts, and a rank on one of these ports could not reach a rank there on another.
pub(super) fn are_apart(picks: &Picks, all: &[NicUse]) -> bool {
    let spans_hosts = match picks.hosts() {
        Some(hosts) => hosts > 1,
        None => picks.launch().is_some() || master().is_some(),
    };
    let is_cut_off = |own: &NicUse| {
        // InfiniBand finds its way without IP, even in a partition.
        let Some(nic) = picks
            .nic(own)
            .filter(|_| own.address.is_some() && own.fabric != Fabric::InfiniBand)
        else {
            return false;
        };
        let mut others = all.iter().filter_map(|other| other.address);
        others.any(|address| !networks(nic).any(|network| network.contains(address)))
    };
    spans_hosts && all.iter().any(is_cut_off)
}

fn networks(nic: &Nic) -> impl Iterator<Item = Cidr> {
    let routed = nic.routes.iter().map(|route| route.destination);
    nic.addresses.iter().copied().chain(routed)
}

fn has_gateway(nic: &Nic) -> bool {
    nic.routes.iter().any(|route| route.by_gateway)
}

/// Whether nothing that the interface leads to has room for so many hosts, as with a /30 on a cable.
fn is_too_small(nic: &Nic, hosts: u32) -> bool {
    let room = |network: Cidr| match network.address() {
        IpAddr::V4(_) => match 32 - network.prefix() {
            bits @ 0..=1 => 1 << bits,
            bits => (1_u64 << bits) - 2,
        },
        IpAddr::V6(_) => 1 << (128 - network.prefix()).min(32),
    };
    let routable = networks(nic).filter(|network| !network.is_link_local());
    let most = routable
        .filter(|network| !network.address().is_multicast())
        .map(room)
        .max();
    nic.fabric != Fabric::Loopback
        && !has_gateway(nic)
        && most.is_some_and(|most| most < hosts.into())
}

/// Where torch's ranks meet, unless that is on this host alone.
fn master() -> Option<String> {
    let is_local =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    Own::variable("MASTER_ADDR").filter(|host| !is_local(host))
}

/// The port that leads to the job's master, as one does on every host. A name is not resolved: the default route stands for it.
fn way_to_master<'a>(picks: &Picks<'a>) -> Option<&'a Nic> {
    let address = master()?.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let leads_there =
        |network: &Cidr| address.map_or(network.prefix() == 0, |ip| network.contains(ip));
    let fit = |nic: &'a Nic| {
        Some((
            networks(nic).filter(leads_there).map(Cidr::prefix).max()?,
            nic,
        ))
    };
    let fits = picks.machine.nics.iter().rev().filter_map(fit);
    fits.max_by_key(|&(prefix, _)| prefix).map(|(_, nic)| nic)
}

/// The terms of the include lists in force.
pub(super) fn included(picks: &Picks) -> Vec<String> {
    let lists = picks.params.iter();
    let lists = lists
        .filter(|entry| entry.framework() == "transport" && entry.name().ends_with("_include"));
    lists
        .flat_map(|entry| entry.get::<Vec<String>>())
        .flatten()
        .collect()
}

/// Whether an include list asks for `address` by its subnet.
pub(super) fn is_asked_for(picks: &Picks, address: IpAddr) -> bool {
    let holds = |term: &String| {
        term.parse() == Ok(address)
            || term
                .parse()
                .is_ok_and(|subnet: Cidr| subnet.contains(address))
    };
    included(picks).iter().any(holds)
}

/// Whether the chosen address is the one that a library finds if it is given the interface's name.
pub(super) fn is_first_address(picks: &Picks, nic: &NicUse) -> bool {
    let (Some(port), Some(chosen)) = (picks.nic(nic), nic.offer.address) else {
        return true;
    };
    let mut alike = port
        .addresses
        .iter()
        .filter(|own| own.family() == chosen.family());
    alike.find(|own| own.is_link_local() == chosen.is_link_local()) == Some(&chosen)
}

pub(super) fn name(nic: &NicUse) -> &str {
    nic.interface.as_ref().unwrap_or(&nic.name)
}

/// A list for a library that takes interfaces' names only, and so their first addresses.
///
/// `None` for a routable address on loopback, where the name would keep the library to this host.
pub(super) fn names(
    picks: &Picks,
    nics: &[NicUse],
    library: &str,
    out: &mut Variables,
) -> Result<Option<String>, Failure> {
    for nic in nics {
        if let Some(address) = nic.address.filter(|address| !address.is_loopback())
            && picks
                .nic(nic)
                .is_some_and(|port| port.fabric == Fabric::Loopback)
        {
            out.warn(format!(
                "{library} is given no interface, since it would take {} for a loopback address and not {address}; \
                 move that to a dummy interface",
                name(nic)
            ));
            return Ok(None);
        }
    }
    for nic in nics.iter().filter(|nic| !is_first_address(picks, nic)) {
        if let Some(address) = nic.address.filter(|&address| is_asked_for(picks, address)) {
            out.warn(format!(
                "{library} takes no subnet, and may use another address of {} than {address}; \
                 make that the first, or give it an interface of its own",
                name(nic)
            ));
        }
    }
    list(nics.iter().map(name)).map(Some)
}
