//! An address for a runtime's own sockets, by the same steps as any other choice.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use mca_param::Params;

use super::error::Kind;
use super::lists::List;
use super::settings::Settings;
use super::{Choice, NicUse, Peers, Scope, SelectError, Selector, Transport};
use crate::machine::{Fabric, Machine, Process};
use crate::{ListSubject, Offer, Offers, Reason, Refusal};

/// What the choice and its messages call the runtime's sockets.
const NAME: &str = "sockets";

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

/// Chooses among the machine's IP addresses, by a [`socket_selector`]. With `may_stay_here`, loopback does on a
/// host that has nothing else.
///
/// # Errors
/// If no address is usable.
pub fn choose_ip(
    selector: &Selector,
    machine: &Machine,
    process: &Process,
    may_stay_here: bool,
) -> Result<IpChoice, SelectError> {
    let offers = socket_offers(machine);
    let host = selector.host(machine, &offers)?;
    // A host on a network of the other address format is misconfigured, not offline.
    let is_offline = |error: &SelectError| {
        error.spares_this_host()
            && error
                .rejected()
                .iter()
                .all(|lost| lost.reason != Reason::Family)
    };
    let choice = match host.choose(process, Peers::OtherHosts) {
        Err(error) if may_stay_here && is_offline(&error) => {
            host.choose_in(process, Scope::ThisHost).map_err(|_| error)
        }
        other => other,
    };
    let choice = choice.map_err(|error| match error.kind {
        Kind::Unreachable => {
            let message = "no IP address can reach other hosts";
            SelectError::new(error.kind, message, error.rejected().to_vec())
        }
        _ => error,
    })?;
    let address = choice.nic().socket_addr(0);
    let address = address.expect("each offer has an address");
    Ok(IpChoice { address, choice })
}

/// Selects for a runtime's own sockets, under the framework's lists and the pair `<stem>_include` and `_exclude`
/// if that is declared.
///
/// # Errors
/// If a list is wrong.
pub fn socket_selector(params: &Params, stem: &str) -> Result<Selector, SelectError> {
    let mut settings = Settings::read(params)?;
    // Sockets can never meet these, and they have one lane.
    (settings.rdma, settings.gpu_direct) = (false, false);
    settings.limits.total = 1;
    let is_declared = params.entry(&format!("{stem}_include")).is_some();
    let own = is_declared.then(|| List::read(params, stem.to_owned(), ListSubject::Port));
    Ok(Selector {
        settings,
        rdma_nics: List::read(params, "transport_rdma_nic".to_owned(), ListSubject::Port)?,
        nics: List::read(params, "transport_nic".to_owned(), ListSubject::Port)?,
        transports: vec![Transport {
            name: NAME.to_owned(),
            priority: 0,
            priority_is_set: false,
            included: false,
            asked_for: false,
            lists: own.into_iter().collect::<Result<_, _>>()?,
        }],
        ruled_out: Vec::new(),
        warnings: Vec::new(),
        notes: Vec::new(),
        is_for_sockets: true,
    })
}

/// What such a selector chooses from.
pub fn socket_offers(machine: &Machine) -> BTreeMap<String, Offers> {
    BTreeMap::from([(NAME.to_owned(), offers(machine))])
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
