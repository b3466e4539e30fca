//! NCCL's variables. It pairs GPUs with NICs itself, and needs every rank of a node to see the same ones.

use std::net::IpAddr;

use mca_core::machine::{Cidr, Fabric};
use mca_core::select::NicUse;

use super::libfabric;
use super::picks::Picks;
use super::ports::{self, Share};
use super::sockets;
use super::variables::{Variables, list};
use crate::failure::Failure;

const NAME: &str = "NCCL";
const HCA: &str = "NCCL_IB_HCA";
const GID_INDEX: &str = "NCCL_IB_GID_INDEX";
/// NCCL drops the rest of a longer list without a word.
const INTERFACE_LIMIT: usize = 16;
const HCA_LIMIT: usize = 32;

pub(super) fn add(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Failure> {
    let choice = picks.choice()?;
    let (fabric, ports) = (choice.nic().fabric, Share::of_node(choice));
    let is_hca = |fabric| {
        matches!(
            fabric,
            Fabric::InfiniBand | Fabric::Roce | Fabric::Iwarp | Fabric::OmniPath
        )
    };
    if matches!(fabric, Fabric::InfiniBand | Fabric::Roce) {
        over_verbs(picks, &ports, out)?;
    } else if picks.machine.nics.iter().any(|nic| is_hca(nic.fabric)) {
        out.set_unless("NCCL_IB_DISABLE", 1, &[HCA]);
    }
    // Its plugin for these goes through libfabric, whose list would otherwise be this rank's alone.
    if matches!(fabric, Fabric::Efa | Fabric::Slingshot)
        && (is_named || !picks.machine.gpus.is_empty())
    {
        libfabric::device_list(picks, &ports, out)?;
        if is_named {
            out.set(libfabric::PROVIDER, libfabric::providers(fabric)[0]);
        }
    }

    let mut interfaces = sockets::of_node(picks, choice, NAME)?;
    // Beside RDMA the sockets only bring the ranks together, and the first interface does all of that.
    if fabric.is_rdma() && sockets::are_apart(picks, &interfaces) {
        interfaces = vec![sockets::shared(picks, choice, NAME)?];
    }
    interfaces.truncate(INTERFACE_LIMIT);
    if let Some(names) = sockets::names(picks, &interfaces, NAME, out)?
        && out.set("NCCL_SOCKET_IFNAME", format!("={names}"))
        && let Some(address) = interfaces[0].address
    {
        out.set("NCCL_SOCKET_FAMILY", family(address));
    }
    Ok(())
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() {
        "AF_INET"
    } else {
        "AF_INET6"
    }
}

fn over_verbs(picks: &Picks, ports: &Share, out: &mut Variables) -> Result<(), Failure> {
    if !out.set(HCA, format!("={}", list(ports.names())?)) {
        return Ok(());
    }
    if ports.nics.len() > HCA_LIMIT {
        out.warn(format!(
            "NCCL reads only the first {HCA_LIMIT} ports of {HCA}; choose which with transport_nic_include"
        ));
    }
    if let Some(key) = ports.partition_key(picks) {
        out.set_unless("NCCL_IB_PKEY_VALUE", format!("{key:#x}"), &["NCCL_IB_PKEY"]);
    }
    // NCCL finds each port's GID by itself, so it is told which addresses to look for and never a slot.
    let on_roce = ports.nics.iter().filter(|nic| nic.fabric == Fabric::Roce);
    let chosen: Vec<_> = on_roce.filter_map(|nic| nic.offer.address).collect();
    let Some(&first) = chosen.first() else {
        return Ok(());
    };
    if first.address().is_ipv6() {
        out.set_unless("NCCL_IB_ADDR_FAMILY", family(first.address()), &[GID_INDEX]);
    }
    let others: Vec<_> = ports
        .nics
        .iter()
        .flat_map(|nic| other_addresses(picks, nic))
        .collect();
    if others.is_empty() {
        return Ok(());
    }
    let mut ranges = (0..=first.prefix())
        .rev()
        .filter_map(|prefix| Cidr::new(first.address(), prefix));
    let range = ranges.find(|range| chosen.iter().all(|own| range.contains(own.address())));
    match range.filter(|range| !others.iter().any(|&other| range.contains(other))) {
        Some(range) => _ = out.set_unless("NCCL_IB_ADDR_RANGE", range.subnet(), &[GID_INDEX]),
        None if sockets::is_asked_for(picks, first.address()) => out.warn(format!(
            "no one subnet holds just the chosen RoCE addresses, so NCCL may use others, such as {}; \
             set {GID_INDEX} on each host to prevent that",
            others[0]
        )),
        None => {}
    }
    Ok(())
}

/// The port's addresses that NCCL could take in place of the chosen one, those of its VLANs too.
fn other_addresses(picks: &Picks, nic: &NicUse) -> Vec<IpAddr> {
    let gids = ports::verbs(picks, nic)
        .into_iter()
        .flat_map(|port| &port.gids);
    let routable = gids.filter(|gid| !gid.value.is_unicast_link_local());
    let is_other = |address: &IpAddr| {
        nic.offer.address.is_some_and(|own| {
            own.address().is_ipv4() == address.is_ipv4() && !own.contains(*address)
        })
    };
    routable
        .map(|gid| gid.value.to_canonical())
        .filter(is_other)
        .collect()
}
