//! Whether a port reaches the job's other hosts.
//!
//! A live job learns from its peers which networks they share. A library cannot, so what it is given must do
//! whoever they are.

use std::net::IpAddr;

use mca_core::machine::{Cidr, Fabric, Nic};
use mca_core::select::NicUse;

use super::own::Own;
use super::picks::Picks;

/// Whether the job has other hosts, and a rank on one of these ports could not reach a rank there on another.
pub(super) fn are_apart(picks: &Picks, all: &[NicUse]) -> bool {
    let spans_hosts = match picks.hosts() {
        Some(hosts) => hosts > 1,
        None => picks.context.launch().is_some() || master().is_some(),
    };
    let misses = |own: &NicUse, other: &NicUse| {
        let nic = picks.nic(own)?;
        Some(match own.fabric {
            // InfiniBand finds its way without IP, even in a partition, but only within its plane.
            Fabric::InfiniBand => nic.plane()? != picks.nic(other)?.plane()?,
            _ => {
                let address = own.address.and(other.address)?;
                !networks(nic).any(|network| network.contains(address))
            }
        })
    };
    let is_cut_off = |own| all.iter().any(|other| misses(own, other) == Some(true));
    spans_hosts && all.iter().any(is_cut_off)
}

fn networks(nic: &Nic) -> impl Iterator<Item = Cidr> {
    let routed = nic.routes.iter().map(|route| route.destination);
    nic.addresses.iter().copied().chain(routed)
}

fn has_gateway(nic: &Nic) -> bool {
    nic.routes.iter().any(|route| route.by_gateway)
}

/// Whether it is more than a container engine's bridge.
pub(super) fn leads_out(nic: &Nic) -> bool {
    !nic.is_bridge || !nic.is_virtual || has_gateway(nic)
}

/// Whether nothing that the interface leads to has room for so many hosts, as with a /30 on a cable.
pub(super) fn is_too_small(nic: &Nic, hosts: u32) -> bool {
    let room = |network: Cidr| match network.address() {
        IpAddr::V4(_) => match 32 - network.prefix() {
            bits @ 0..=1 => 1 << bits,
            bits => (1_u64 << bits) - 2,
        },
        IpAddr::V6(_) => 1 << (128 - network.prefix()).min(32),
    };
    let is_routable = |at: &Cidr| !at.is_link_local() && !at.address().is_multicast();
    let most = networks(nic).filter(is_routable).map(room).max();
    let is_full = most.is_some_and(|most| most < hosts.into());
    nic.fabric != Fabric::Loopback && !has_gateway(nic) && is_full
}

/// Where torch's ranks meet, unless that is on this host alone.
fn master() -> Option<String> {
    let is_local =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    Own::variable("MASTER_ADDR").filter(|host| !is_local(host))
}

/// The port that leads to the job's master, as one does on every host. A name is not resolved: the default route stands for it.
pub(super) fn way_to_master<'a>(picks: &Picks<'a>) -> Option<&'a str> {
    let address = master()?.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let leads_there = |to: &Cidr| address.map_or(to.prefix() == 0, |ip| to.contains(ip));
    let fit = |nic: &Nic| networks(nic).filter(leads_there).map(Cidr::prefix).max();
    let best = picks.machine.nics.iter().rev().max_by_key(|nic| fit(nic))?;
    fit(best).and(Some(&best.name))
}
