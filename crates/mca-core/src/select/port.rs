//! One open offer, as a peer sees it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::rank::{Claim, Merit};
use crate::Offer;
use crate::machine::{Cidr, Fabric, Route};

/// The most routes that a port lists.
pub(crate) const ROUTE_LIMIT: usize = 32;

/// One open offer, as a peer sees it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// The provider's name.
    pub transport: String,
    /// The library's driver, if there is one.
    pub driver: String,
    /// The interface's name for sockets, else the port's.
    pub nic: String,
    /// The address, where peers are reached by IP.
    pub address: Option<Cidr>,
    /// The routes that leave by it, besides its own subnet.
    pub routes: Vec<Route>,
    /// Its [`Link::address`](crate::link::Link::address). Empty until it is opened.
    pub link: Vec<u8>,
    /// Its part in hearing of deaths, once it is opened.
    pub watch: Watch,
    /// The subnet prefix of an InfiniBand port.
    pub(crate) plane: Option<u64>,
    pub(crate) role: PortRole,
    pub(crate) merit: Merit,
    pub(crate) native: bool,
    pub(crate) remote_memory: bool,
    pub(crate) binds_device: bool,
}

/// An offer to open, and the port that it becomes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PlannedPort {
    /// What to give its provider.
    pub offer: Offer,
    /// What goes on the card, once [`Port::link`] is filled in.
    pub port: Port,
}

/// What a port is to its owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum PortRole {
    /// A lane of its own choice.
    Chosen,
    /// Among the nearest of its kind, so fit to be a further lane.
    Near,
    /// There only for a peer that nothing nearer reaches.
    Far,
    /// One more on a network that an earlier port serves. It is on no introduction.
    Spare,
    /// A lane that needs no registration, beside the chosen ones.
    Companion,
    /// There only to hear of deaths. Such ports come last on a card.
    Watch,
}

/// A port's part in hearing of a peer's death.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watch {
    /// None: its link reports deaths, or its owner wants no watch.
    Neither,
    /// Its link cannot report one.
    Needs,
    /// A connection on it can tell of one, on behalf of another link.
    Gives,
}

impl Port {
    /// The port that watches beside this one: a socket offer on its address, or on loopback.
    pub fn watcher(&self, transport: &str, offer: &Offer) -> PlannedPort {
        let port = Self {
            transport: transport.to_owned(),
            driver: offer.driver.clone(),
            nic: offer.device.clone(),
            address: offer.address,
            link: Vec::new(),
            watch: Watch::Gives,
            plane: None,
            role: PortRole::Watch,
            merit: Merit {
                claim: Claim::Ordinary,
                fabric: offer.fabric,
                family: offer.address.map(Cidr::family),
                rails: 1,
                ..self.merit
            },
            native: true,
            remote_memory: false,
            binds_device: offer.binds_device,
            routes: self.routes.clone(),
        };
        PlannedPort {
            offer: offer.clone(),
            port,
        }
    }

    /// The network, as this transport uses it.
    pub fn fabric(&self) -> Fabric {
        self.merit.fabric
    }

    /// Whether it is part of the process's own choice, rather than an alternate.
    pub fn is_chosen(&self) -> bool {
        self.role == PortRole::Chosen
    }

    /// Whether it can reach another host at all.
    pub fn leaves_host(&self) -> bool {
        self.fabric().leaves_host()
    }

    /// Two ends must have this in common.
    pub(crate) fn kind(&self) -> (Fabric, &str, &str) {
        (self.fabric(), &self.transport, &self.driver)
    }

    /// Whether two ports of one process are the same offer.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (self.kind(), &self.nic, self.address) == (other.kind(), &other.nic, other.address)
    }

    /// Whether two ports of one process serve the same peers equally well.
    pub(crate) fn is_on_network_of(&self, other: &Self) -> bool {
        let network = |port: &Self| (port.address.map(Cidr::subnet), port.plane, port.merit);
        (self.kind(), network(self), &self.routes) == (other.kind(), network(other), &other.routes)
    }

    /// Whether a route through this port leads to all of `to`, and if so whether by a gateway.
    pub(crate) fn way_to(&self, to: Cidr) -> Option<bool> {
        if self.address?.covers(to) {
            return Some(false);
        }
        let ways = self
            .routes
            .iter()
            .filter(|route| route.destination.covers(to));
        ways.map(|route| route.by_gateway).min()
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Port({self})")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.transport)?;
        if !self.driver.is_empty() {
            write!(f, " ({})", self.driver)?;
        }
        if self.fabric() != Fabric::Memory {
            write!(f, " on {}", self.nic)?;
        }
        self.address
            .map_or(Ok(()), |address| write!(f, " {address}"))
    }
}

/// The routes of `own`'s family that no wider one makes needless.
pub(super) fn needed_routes<'a>(own: Cidr, routes: impl Iterator<Item = &'a Route>) -> Vec<Route> {
    let mut all: Vec<_> = routes
        .filter(|route| route.destination.family() == own.family())
        .collect();
    all.sort_by_key(|route| {
        (
            route.destination.prefix(),
            route.destination,
            route.by_gateway,
        )
    });
    let mut needed: Vec<Route> = Vec::new();
    for &route in all {
        let subsumes = |wider: &Route| {
            wider.destination.covers(route.destination) && wider.by_gateway <= route.by_gateway
        };
        if own.covers(route.destination) || needed.iter().any(subsumes) {
            continue;
        }
        if needed.len() == ROUTE_LIMIT {
            // With so many, better to try a peer than to refuse one that a route left out would reach.
            let everywhere = Cidr::new(own.address(), 0).map(|all| Route::new(all.subnet(), true));
            return everywhere.into_iter().collect();
        }
        needed.push(route);
    }
    needed
}
