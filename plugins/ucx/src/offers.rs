//! Which of a machine's ports UCX drives.

use std::net::IpAddr;

use mca_core::machine::{Cidr, Fabric, Machine, Nic};
use mca_core::{Offer, Offers, Reason, Refusal};

use crate::grammar::VERBS;
use crate::settings::Settings;

/// The [`Offer::driver`] of an RDMA port. UCX picks among rc, dc and ud for each peer.
pub(crate) const RDMA: &str = "ib";
/// The [`Offer::driver`] of a network interface.
pub(crate) const TCP: &str = "tcp";

pub(crate) fn predict(machine: &Machine, settings: &Settings) -> Offers {
    let mut all = Offers::default();
    all.warnings.clone_from(&settings.warnings);
    let mut devices = Vec::new();
    for nic in &machine.nics {
        let verbs = nic.rdma.as_ref().map(|_| (&*nic.name, RDMA, &VERBS[..]));
        let sockets = nic.interface.as_deref().map(|name| (name, TCP, &[TCP][..]));
        for (device, driver, transports) in verbs.into_iter().chain(sockets) {
            devices.push(device);
            let offers = match settings.rules_out(device, transports) {
                Some(setting) => Err((Reason::Excluded, format!("ruled out by {setting}"))),
                None => offers_of(machine, nic, device, driver, settings),
            };
            match offers {
                Ok(offers) => all.offers.extend(offers),
                Err((reason, detail)) => {
                    all.refusals
                        .push(Refusal::new(Some(device), reason, detail))
                }
            }
        }
    }
    check_lists(&mut all, settings, &devices);
    all
}

fn offers_of(
    machine: &Machine,
    nic: &Nic,
    device: &str,
    driver: &str,
    settings: &Settings,
) -> Result<Vec<Offer>, (Reason, String)> {
    let fabric = match (driver, nic.fabric) {
        (TCP, Fabric::Loopback) => Fabric::Loopback,
        (TCP, _) => Fabric::Ethernet,
        (_, Fabric::InfiniBand | Fabric::Roce | Fabric::Unknown) => nic.fabric,
        _ => {
            let detail = "ucx drives InfiniBand and RoCE ports; this one is for ofi";
            return Err((Reason::NoDevice, detail.to_owned()));
        }
    };
    let mut offer = Offer::new(nic, device, fabric);
    offer.driver = driver.to_owned();
    offer.remote_memory = driver == RDMA || settings.tcp_zero_copy;
    offer.needs_registration = driver == RDMA;
    offer.binds_device = driver == RDMA;
    offer.predicted = true;
    if matches!(fabric, Fabric::InfiniBand | Fabric::Unknown) || !machine.addresses_known {
        return Ok(vec![offer]);
    }
    let mut addresses = nic.addresses.clone();
    if driver == TCP {
        addresses = first_of_each_family(&addresses);
    }
    if addresses.is_empty() {
        return Err((
            Reason::NoAddress,
            "it has no IP address that UCX can use".to_owned(),
        ));
    }
    let at = |&address| {
        let mut offer = offer.clone();
        offer.address = Some(address);
        offer
    };
    Ok(addresses.iter().map(at).collect())
}

/// UCX listens on the first address of a family, and passes over link-local ones.
fn first_of_each_family(addresses: &[Cidr]) -> Vec<Cidr> {
    let ipv4 = addresses.iter().find(|cidr| cidr.address().is_ipv4());
    let is_routed =
        |cidr: &&Cidr| matches!(cidr.address(), IpAddr::V6(ip) if !ip.is_unicast_link_local());
    ipv4.into_iter()
        .chain(addresses.iter().find(is_routed))
        .copied()
        .collect()
}

/// Reports the parts of the user's settings that came to nothing.
fn check_lists(all: &mut Offers, settings: &Settings, devices: &[&str]) {
    if let Some(list) = &settings.transports {
        let unknown = list.unknown_transports();
        all.warnings.extend(unknown.map(|name| {
            format!(
                "`{name}` in {} is no UCX transport: `ucx_info -d` lists them",
                list.origin
            )
        }));
        if list.wants_only_unknown_transports() {
            *all = Offers::none(Reason::Misconfigured, all.warnings.join("; "));
            return;
        }
    }
    if let Some(list) = &settings.devices {
        let absent = list.absent_devices(devices);
        if !absent.is_empty() {
            let (names, origin, known) = (absent.join(", "), &list.origin, devices.join(", "));
            let detail = format!("{origin} names {names}, which this host lacks; it has {known}");
            if list.wants_only(&absent) {
                *all = Offers::none(Reason::Misconfigured, detail);
                return;
            }
            all.warnings.push(detail);
        }
    }
    let has_rdma = all.offers.iter().any(|offer| offer.driver == RDMA);
    if settings.switches.infiniband == Some(true) && settings.switches.tcp.is_none() && !has_rdma {
        let warning = "transport_ucx_enable_infiniband is true, but ucx has no InfiniBand or RoCE port \
                       and uses TCP: set transport_ucx_enable_tcp to true to allow that, or false to forbid it";
        all.warnings.push(warning.to_owned());
    }
    if devices.is_empty() {
        all.refusals.push(Refusal::new(
            None,
            Reason::NoDevice,
            "this host has no network port",
        ));
    }
}
