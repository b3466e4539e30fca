//! Turning libfabric's own list into offers of the machine's ports.

use mca_core::machine::{Fabric, Machine, Nic, PortState};
use mca_core::param::Params;
use mca_core::{Log, Offer, Offers, Reason, Refusal, log};

use crate::facts::{EFA_LENDS, Facts, Rma};
use crate::predict;
use crate::sys::{Entry, LIBRARY, Library};

pub(crate) const PROVIDER_INCLUDE: &str = "transport_ofi_provider_include";

/// The variables by which a user narrows libfabric's list.
const NARROWING: [&str; 8] = [
    "FI_PROVIDER",
    "FI_TCP_IFACE",
    "FI_NET_IFACE",
    "FI_VERBS_IFACE",
    "FI_VERBS_DEVICE_NAME",
    "FI_EFA_IFACE",
    "FI_CXI_DEVICE_NAME",
    OPX_SELECT,
];

pub(crate) const OPX_SELECT: &str = "FI_OPX_HFI_SELECT";

/// The card that opx opens whatever its entry names, if the user has fixed one.
pub(crate) fn opx_card() -> Option<String> {
    let text = std::env::var(OPX_SELECT).ok()?;
    let unit: u32 = text.trim_start_matches("fixed:").parse().ok()?;
    Some(format!("hfi1_{unit}"))
}

pub(crate) fn offer(machine: &Machine, params: &Params, log: &Log) -> Offers {
    let listed = Library::load(params.text(LIBRARY).unwrap_or_default())
        .and_then(|library| Ok((library.entries(None, false, false)?, library)));
    let (entries, library) = match listed {
        Ok(listed) => listed,
        Err(problem) => return Offers::none(Reason::Library, mca_sys::note_shortage(problem)),
    };
    let name = library.name();
    let mut all = Offers::default();
    // libfabric lists each device several times, with different capabilities.
    for mut offer in entries.iter().filter_map(|entry| offer_of(&entry, machine)) {
        let (facts, driver) = (Facts::of(&offer.driver), &offer.driver);
        if facts.rma == Rma::AsEfaSays && library.version < EFA_LENDS {
            offer.remote_memory = false;
            all.warnings = vec![format!(
                "{name} cannot use EFA's RDMA safely, so large messages are copied: install 1.21 or later"
            )];
        }
        if facts.aborts_on_connect && !params.is_set(PROVIDER_INCLUDE) {
            let why = format!(
                "{driver} is used only if {PROVIDER_INCLUDE} names it, since it aborts the process when it cannot connect to a peer"
            );
            let refusal = Refusal::new(Some(&offer.device), Reason::Excluded, why);
            if !all.refusals.contains(&refusal) {
                all.refusals.push(refusal);
            }
        } else if !all.offers.contains(&offer) {
            log!(
                log,
                INFO,
                "{name} offers {} over {}",
                offer.device,
                offer.driver
            );
            all.offers.push(offer);
        }
    }
    account_for_the_rest(&mut all, machine, &name);
    all.library = Some(name);
    all
}

/// Says why each port that was predicted is missing from libfabric's list.
fn account_for_the_rest(all: &mut Offers, machine: &Machine, library: &str) {
    let set = NARROWING
        .iter()
        .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
    let narrowing = set.collect::<Vec<_>>().join(" ");
    let predicted = predict::predict(machine, false);
    let listed: Vec<_> = all
        .offers
        .iter()
        .map(|offer| (offer.device.clone(), offer.fabric))
        .collect();
    let unlisted = |refusal: &Refusal| {
        !listed
            .iter()
            .any(|(device, _)| Some(device) == refusal.device.as_ref())
    };
    all.refusals
        .extend(predicted.refusals.into_iter().filter(unlisted));
    for mut offer in predicted.offers {
        let Some(nic) = machine
            .nic(&offer.nic)
            .filter(|_| !listed.contains(&(offer.device.clone(), offer.fabric)))
        else {
            continue;
        };
        let unopenable = nic
            .rdma
            .as_ref()
            .is_some_and(|port| port.unopenable.is_some());
        if matches!(nic.state, PortState::Down | PortState::Initializing)
            || (unopenable && offer.needs_registration)
        {
            // The core words these better.
            offer.predicted = false;
            all.offers.push(offer);
            continue;
        }
        let driver = &offer.driver;
        // rdma_cm finds a peer by an IP address, or else by its bare GID where the provider lists that.
        let lacks_address =
            driver == "verbs;ofi_rxm" && machine.addresses_known && nic.addresses.is_empty();
        let (reason, detail) = if narrowing.is_empty() && lacks_address {
            (
                Reason::NoAddress,
                format!(
                    "{library} does not list it under {driver}: give its IPoIB interface an address"
                ),
            )
        } else if narrowing.is_empty() {
            (
                Reason::CannotOpen,
                format!("{library} does not list it under {driver}: see `fi_info -t FI_EP_RDM`"),
            )
        } else {
            (
                Reason::Excluded,
                format!("{library} does not list it under {narrowing}, from the environment"),
            )
        };
        let refusal = Refusal::new(Some(&offer.device), reason, detail);
        if !all.refusals.contains(&refusal) {
            all.refusals.push(refusal);
        }
    }
}

/// Whether opening `entry` gives `offer`.
pub(crate) fn serves(entry: &Entry<'_>, offer: &Offer, machine: &Machine) -> bool {
    offer_of(entry, machine).is_some_and(|own| {
        (&own.driver, &own.device, own.address) == (&offer.driver, &offer.device, offer.address)
    })
}

/// `None` for an entry on no port of this machine, such as shared memory.
fn offer_of(entry: &Entry<'_>, machine: &Machine) -> Option<Offer> {
    let nic = port_of(entry, machine)?;
    let has_fabric =
        nic.rdma.is_some() || !matches!(nic.fabric, Fabric::Ethernet | Fabric::Loopback);
    // psm3 runs over sockets as well as verbs, and tells which by its name for the device.
    let on_interface =
        entry.driver.starts_with("psm3") && nic.interface.as_ref() == Some(&entry.domain);
    let mut offer = if Facts::of(&entry.driver).over_sockets || on_interface || !has_fabric {
        Offer::new(nic, nic.interface.as_ref()?, predict::socket_fabric(nic))
    } else {
        predict::native_offer(machine, nic)?
    };
    // rdma_cm takes a bare GID only on InfiniBand, though the provider lists one for every port.
    if entry.driver == "verbs;ofi_rxm" && nic.fabric != Fabric::InfiniBand {
        entry.address?;
    }
    if let Some(address) = entry.address {
        offer.address = Some(
            *nic.addresses
                .iter()
                .find(|cidr| cidr.address() == address)?,
        );
    }
    predict::put_under(&mut offer, machine, nic, &entry.driver);
    Some(offer)
}

/// Providers name a port in their own ways: `eth0`, `mlx5_0`, `rdmap16s27-rdm`, `cxi0`.
fn port_of<'a>(entry: &Entry<'_>, machine: &'a Machine) -> Option<&'a Nic> {
    if entry.driver == "opx"
        && let Some(card) = opx_card()
    {
        let is_on_card = |nic: &&Nic| nic.rdma.as_ref().is_some_and(|port| port.device == card);
        return machine.nics.iter().find(is_on_card);
    }
    let stem = entry
        .domain
        .trim_end_matches("-rdm")
        .trim_end_matches("-dgram");
    // opx calls the card `hfi1_1` by that name from 2.6, `ib1` before, and any card `hfi1` in 1.17.
    let stem = match (&*entry.driver, stem.strip_prefix("ib")) {
        ("opx", Some(unit)) => &format!("hfi1_{unit}"),
        ("opx", None) if stem == "hfi1" => "hfi1_0",
        _ => stem,
    };
    let is_named = |nic: &&Nic| {
        let verbs = nic.rdma.as_ref().map(|port| &*port.device);
        [verbs, nic.interface.as_deref(), nic.cxi.as_deref()]
            .into_iter()
            .flatten()
            .any(|name| name == stem || name == entry.device)
    };
    let has_address = |nic: &&Nic| {
        entry
            .address
            .is_none_or(|address| nic.addresses.iter().any(|cidr| cidr.address() == address))
    };
    let in_slot = |nic: &&Nic| entry.pci.is_some() && nic.location.pci == entry.pci;
    let ports = machine.nics.iter().filter(has_address);
    // With no address, the ports of one device look alike, and a provider takes the first that is up.
    let named = ports
        .clone()
        .filter(is_named)
        .min_by_key(|nic| nic.state == PortState::Down);
    named
        .or_else(|| ports.clone().find(in_slot))
        .or_else(|| ports.clone().find(|_| entry.address.is_some()))
}
