//! UCX's variables.

use std::net::IpAddr;

use mca_core::machine::Fabric;
use mca_core::select::{Choice, NicUse};

use super::picks::Picks;
use super::ports::{self, Share};
use super::sockets::{self, FamilySetting, Sockets};
use super::stop::Stop;
use super::variables::{Variables, list};

const NAME: &str = "UCX";
pub(super) const DEVICES: &str = "UCX_NET_DEVICES";
const TRANSPORTS: &str = "UCX_TLS";
const FAMILY: FamilySetting = ["UCX_TCP_AF_PRIO", "inet", "inet6"];

pub(super) fn add(
    picks: &Picks,
    share: fn(&Picks, &Choice) -> Share,
    is_named: bool,
    out: &mut Variables,
) -> Result<(), Stop> {
    let (known, choice) = picks.for_library([NAME, TRANSPORTS], out)?;
    for (name, value) in &known.export.settings {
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
    let is_weighed = known.provider == choice.transport();
    let may_need_tcp =
        nic.fabric == Fabric::Efa || picks.own.get(TRANSPORTS).is_some() && !is_weighed;
    let interfaces =
        || Sockets::new(picks, &choice, NAME, Some(FAMILY)).map(|it| it.of_rank(&choice));
    let interfaces = match &ports {
        None => interfaces()?,
        Some(_) if may_need_tcp => interfaces().unwrap_or_default(),
        Some(_) => Vec::new(),
    };
    if sockets::names(picks, &interfaces, NAME, out)?.is_none() {
        return Ok(());
    }
    let devices = ports.iter().flat_map(Share::names);
    let devices = devices.chain(interfaces.iter().map(sockets::name));
    if out.set(DEVICES, list(devices)?) {
        tune_sockets(picks, &interfaces, out);
        ports.inspect(|ports| tune_ports(picks, ports, out));
    }
    Ok(())
}

/// Left alone, UCX skips bridges and prefers IPv4.
fn tune_sockets(picks: &Picks, interfaces: &[NicUse], out: &mut Variables) {
    let mut ports = interfaces.iter().filter_map(|nic| picks.nic(nic));
    if ports.any(|nic| nic.is_bridge) {
        out.set("UCX_TCP_BRIDGE_ENABLE", "y");
    }
    if let Some(IpAddr::V6(_)) = interfaces.first().and_then(|nic| nic.address) {
        out.set(FAMILY[0], FAMILY[2]);
    }
}

fn tune_ports(picks: &Picks, ports: &Share, out: &mut Variables) {
    // UCX takes a port's first IPv4 GID, else its first of any. A slot may differ on the hosts that inherit it.
    let has_rival = |nic: &NicUse| {
        let is_rival = |gid: IpAddr, own: IpAddr| gid != own && (gid.is_ipv4() || own.is_ipv6());
        let mut gids = ports::gids(picks, nic).into_iter();
        gids.any(|gid| nic.address.is_some_and(|own| is_rival(gid, own)))
    };
    if let (Some(index), true) = (ports.gid_index(picks), ports.nics.iter().any(has_rival)) {
        let rivals = ["UCX_GID_INDEX", "UCX_IB_ROCE_SUBNETS"];
        out.set_unless("UCX_IB_GID_INDEX", index, &rivals);
    }
    if let Some(key) = ports.partition_key(picks) {
        out.set("UCX_IB_PKEY", format!("{key:#x}"));
    }
}
