//! UCX's variables.

use std::net::IpAddr;

use mca_core::machine::Fabric;
use mca_core::select::{Choice, NicUse};

use super::picks::Picks;
use super::ports::Share;
use super::sockets;
use super::variables::{Variables, list};
use crate::failure::Failure;

const NAME: &str = "UCX";
pub(super) const DEVICES: &str = "UCX_NET_DEVICES";
const TRANSPORTS: &str = "UCX_TLS";

pub(super) fn add(picks: &Picks, is_named: bool, out: &mut Variables) -> Result<(), Failure> {
    add_with(picks, Share::of_rank, is_named, out)
}

pub(super) fn add_with(
    picks: &Picks,
    share: fn(&Picks, &Choice) -> Share,
    is_named: bool,
    out: &mut Variables,
) -> Result<(), Failure> {
    let known = picks.ask(NAME)?;
    let choice = picks.choice_for(known.as_ref(), TRANSPORTS)?;
    if let Some(warning) = picks.held_back(NAME, known.as_ref(), &choice) {
        out.warn(warning);
    }
    for (name, value) in known.iter().flat_map(|known| &known.export.settings) {
        value.iter().for_each(|value| _ = out.set(name, value));
    }
    let nic = choice.nic();
    let drives_it = matches!(nic.fabric, Fabric::InfiniBand | Fabric::Roce | Fabric::Efa);
    if nic.fabric.is_rdma() && !drives_it && is_named {
        out.warn(format!(
            "UCX is given TCP, since {} is for libfabric; use that if you can",
            nic.name
        ));
    }
    let ports = drives_it.then(|| share(picks, &choice));
    // UCX drives EFA only since 1.19, and a list of transports that no plugin has weighed may leave only TCP.
    let is_weighed = known.is_some_and(|known| known.provider == choice.transport());
    let may_need_tcp =
        nic.fabric == Fabric::Efa || picks.own.get(TRANSPORTS).is_some() && !is_weighed;
    let interfaces = match &ports {
        None => sockets::of_rank(picks, &choice, NAME)?,
        Some(_) if may_need_tcp => sockets::of_rank(picks, &choice, NAME).unwrap_or_default(),
        Some(_) => Vec::new(),
    };
    if sockets::names(picks, &interfaces, NAME, out)?.is_none() {
        return Ok(());
    }
    let devices = ports
        .iter()
        .flat_map(Share::names)
        .chain(interfaces.iter().map(sockets::name));
    if out.set(DEVICES, list(devices)?) {
        tune_sockets(picks, &interfaces, out);
        ports.inspect(|ports| tune_ports(picks, ports, out));
    }
    Ok(())
}

/// Left alone, UCX skips bridges and prefers IPv4.
fn tune_sockets(picks: &Picks, interfaces: &[NicUse], out: &mut Variables) {
    if interfaces
        .iter()
        .filter_map(|nic| picks.nic(nic))
        .any(|nic| nic.is_bridge)
    {
        out.set("UCX_TCP_BRIDGE_ENABLE", "y");
    }
    if let Some(IpAddr::V6(_)) = interfaces.first().and_then(|nic| nic.address) {
        out.set("UCX_TCP_AF_PRIO", "inet6");
    }
}

fn tune_ports(picks: &Picks, ports: &Share, out: &mut Variables) {
    if let Some(index) = ports.gid_index(picks) {
        out.set_unless("UCX_IB_GID_INDEX", index, &["UCX_IB_ROCE_SUBNETS"]);
    }
    if let Some(key) = ports.partition_key(picks) {
        out.set("UCX_IB_PKEY", format!("{key:#x}"));
    }
}
