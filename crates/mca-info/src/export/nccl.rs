//! NCCL's variables. It pairs GPUs with NICs itself, and needs every rank of a node to see the same ones.

use std::net::IpAddr;

use mca_core::machine::{Cidr, Fabric, Nic};
use mca_core::select::NicUse;

use super::picks::Picks;
use super::ports::{self, Share};
use super::sockets::{self, FamilySetting, Sockets};
use super::stop::Stop;
use super::variables::{Variables, list};
use super::{libfabric, reach};

const NAME: &str = "NCCL";
const HCA: &str = "NCCL_IB_HCA";
const GID_INDEX: &str = "NCCL_IB_GID_INDEX";
const FAMILY: FamilySetting = ["NCCL_SOCKET_FAMILY", "AF_INET", "AF_INET6"];
/// NCCL drops the rest of a longer list without a word.
const INTERFACE_LIMIT: usize = 16;
const HCA_LIMIT: usize = 32;

pub(super) fn add(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Stop> {
    let choice = picks.choice()?;
    let (fabric, ports) = (choice.nic().fabric, Share::of_node(choice));
    match fabric {
        Fabric::InfiniBand | Fabric::Roce => over_verbs(picks, &ports, out)?,
        _ => keep_off_barred(picks, out)?,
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

    let sockets = Sockets::new(picks, choice, NAME, Some(FAMILY))?;
    let mut interfaces = sockets.clone().of_node();
    // Beside RDMA the sockets only bring the ranks together, and the first interface does all of that.
    if fabric.is_rdma() && reach::are_apart(picks, &interfaces) {
        interfaces = vec![sockets.shared()];
    }
    interfaces.truncate(INTERFACE_LIMIT);
    if let Some(names) = sockets::names(picks, &interfaces, NAME, out)?
        && out.set("NCCL_SOCKET_IFNAME", format!("={names}"))
        && let Some(address) = interfaces[0].address
    {
        out.set(FAMILY[0], FAMILY[if address.is_ipv4() { 1 } else { 2 }]);
    }
    Ok(())
}

/// Where the choice is not of its fabrics, NCCL keeps the verbs ports that it is not barred from.
fn keep_off_barred(picks: &Picks, out: &mut Variables) -> Result<(), Stop> {
    let is_hca = |nic: &&Nic| !matches!(nic.fabric, Fabric::Efa | Fabric::Slingshot);
    let (mut barred, mut open) = ports::barred(picks);
    barred.retain(is_hca);
    open.retain(is_hca);
    let network = picks.own.get("NCCL_NET").unwrap_or_default();
    let insists = network.eq_ignore_ascii_case("IB");
    if !barred.is_empty() && open.is_empty() {
        let rival = if insists { "NCCL_NET" } else { HCA };
        out.set_unless("NCCL_IB_DISABLE", 1, &[rival]);
    } else if !barred.is_empty() {
        out.set(HCA, format!("={}", list(open.iter().map(|nic| &nic.name))?));
    }
    Ok(())
}

fn over_verbs(picks: &Picks, ports: &Share, out: &mut Variables) -> Result<(), Stop> {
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
        out.set_unless("NCCL_IB_ADDR_FAMILY", FAMILY[2], &[GID_INDEX]);
    }
    let others = Vec::from_iter(ports.nics.iter().flat_map(|nic| rivals(picks, nic)));
    if others.is_empty() {
        return Ok(());
    }
    let prefixes = (0..=first.prefix()).rev();
    let mut ranges = prefixes.filter_map(|prefix| Cidr::new(first.address(), prefix));
    let range = ranges.find(|range| chosen.iter().all(|own| range.contains(own.address())));
    match range.filter(|range| !others.iter().any(|&other| range.contains(other))) {
        Some(range) => _ = out.set_unless("NCCL_IB_ADDR_RANGE", range.subnet(), &[GID_INDEX]),
        None if picks.term_for(&ports.nics[0]).is_some() => out.warn(format!(
            "no one subnet holds just the chosen RoCE addresses, so NCCL may use others, such as {}; \
             set {GID_INDEX} on each host to prevent that",
            others[0]
        )),
        None => {}
    }
    Ok(())
}

/// The port's addresses that NCCL could take in place of the chosen one.
fn rivals(picks: &Picks, nic: &NicUse) -> Vec<IpAddr> {
    let is_rival = |gid: &IpAddr| {
        let is_alike = |own: Cidr| own.address().is_ipv4() == gid.is_ipv4() && !own.contains(*gid);
        !Cidr::host(*gid).is_link_local() && nic.offer.address.is_some_and(is_alike)
    };
    Vec::from_iter(ports::gids(picks, nic).into_iter().filter(is_rival))
}
