//! An address for a runtime's own sockets, by the same steps as any other choice.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::choice::{Choice, NicUse};
use super::error::{Kind, SelectError};
use super::plan::{Peers, Plan};
use super::selector::{SOCKETS, Selector};
use crate::machine::{Fabric, Machine, Process};
use crate::{Offer, Offers, Reason, Refusal};

/// The IP interface and address that a process should bind, and why no other.
#[derive(Debug, Clone, PartialEq)]
pub struct IpChoice {
    address: SocketAddr,
    choice: Choice,
}

impl IpChoice {
    /// The address as `bind` takes it, which for a link-local IPv6 address is with its scope.
    pub fn socket_addr(&self, port: u16) -> SocketAddr {
        let mut address = self.address;
        address.set_port(port);
        address
    }

    /// The address alone.
    pub fn ip(&self) -> IpAddr {
        self.address.ip()
    }

    /// The interface.
    pub fn nic(&self) -> &NicUse {
        self.choice.nic()
    }

    /// How near it is, which others are as near, and why the rest lost.
    pub fn choice(&self) -> &Choice {
        &self.choice
    }
}

impl From<IpChoice> for Choice {
    fn from(ip: IpChoice) -> Self {
        ip.choice
    }
}

/// Chooses among the machine's IP addresses, by a selector [for sockets](Selector::for_sockets).
///
/// # Errors
/// If no address is usable.
pub fn choose_ip(
    selector: &Selector,
    machine: &Machine,
    process: &Process,
    peers: Peers,
) -> Result<IpChoice, SelectError> {
    let offers = socket_offers(machine);
    let host = selector.host(machine, &offers)?;
    let plan = Plan::new(&host, std::slice::from_ref(process), peers);
    let choice = plan.and_then(|plan| match plan.confinement() {
        // A host on a network of the other address family is misconfigured, not offline.
        Some(error) if (error.rejected().iter()).any(|lost| lost.reason == Reason::Family) => {
            Err(error.clone())
        }
        _ => plan.choice(0),
    });
    let choice = choice.map_err(|mut error| {
        if error.kind == Kind::Unreachable {
            error.message = "no IP address can reach other hosts".to_owned();
        }
        error
    })?;
    let address = choice.nic().socket_addr(0);
    let address = address.expect("each offer has an address");
    Ok(IpChoice { address, choice })
}

/// The best interfaces among the addresses that `keep` allows, this process's first. What is required of a fabric
/// is not required of these sockets beside it.
///
/// # Errors
/// If none of them is usable.
pub fn interfaces_among(
    selector: &Selector,
    machine: &Machine,
    process: &Process,
    peers: Peers,
    keep: impl Fn(&Offer) -> bool,
) -> Result<Vec<NicUse>, SelectError> {
    let (mut selector, mut offers) = (selector.for_sockets(), socket_offers(machine));
    (selector.local_nic, selector.min_bandwidth) = (false, 0);
    offers.values_mut().for_each(|all| all.offers.retain(&keep));
    let choice = selector.host(machine, &offers)?.choose(process, peers)?;
    let mut all = choice.usable().to_vec();
    all.sort_by_key(|nic| nic != choice.nic());
    Ok(all)
}

/// What such a selector chooses from.
pub fn socket_offers(machine: &Machine) -> BTreeMap<String, Offers> {
    BTreeMap::from([(SOCKETS.to_owned(), offers(machine))])
}

fn offers(machine: &Machine) -> Offers {
    if !machine.addresses_known {
        let detail = "an lstopo file holds no addresses; use a snapshot";
        return Offers::none(Reason::NoAddress, detail);
    }
    let mut all = Offers::default();
    for nic in &machine.nics {
        let name = nic.interface.as_deref().unwrap_or(&nic.name);
        if nic.addresses.is_empty() {
            let refusal = Refusal::new(Some(name), Reason::NoAddress, "it has no IP address");
            all.refusals.push(refusal);
        }
        all.offers
            .extend(nic.addresses.iter().map(|&address| Offer {
                address: Some(address),
                ..Offer::new(nic, name, Fabric::Ethernet)
            }));
    }
    all
}
