//! A transport, a port and an address; and the sieve that records why each one is dropped.

use std::cmp::{Ordering, Reverse};

use super::words::natural;
use super::{NicUse, Rejection, Transport};
use crate::machine::{Cidr, Fabric, Location, Machine, Nic, PciAddress};
use crate::{Family, Offer, Reason};

#[derive(Debug, Clone)]
pub(super) struct Candidate<'a> {
    pub(super) transport: &'a Transport,
    pub(super) offer: &'a Offer,
    pub(super) nic: Option<&'a Nic>,
    /// Its port's, or that of the card that the offer names.
    location: Option<&'a Location>,
    /// The offer's, unless its port or address is loopback.
    pub(super) fabric: Fabric,
    /// It goes through no library.
    pub(super) native: bool,
    /// An include list names it, so it is offered to other hosts whatever its scope.
    pub(super) included: bool,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(
        transport: &'a Transport,
        offer: &'a Offer,
        nic: Option<&'a Nic>,
        machine: &'a Machine,
        library: bool,
    ) -> Self {
        let loopback = nic.is_some_and(|nic| nic.fabric == Fabric::Loopback)
            || offer
                .address
                .is_some_and(|cidr| cidr.address().is_loopback());
        let card = || machine.pci_device(offer.pci?).map(|card| &card.location);
        Self {
            transport,
            offer,
            nic,
            location: nic.map(|nic| &nic.location).or_else(card),
            fabric: if loopback {
                Fabric::Loopback
            } else {
                offer.fabric
            },
            native: !library && offer.driver.is_empty(),
            included: false,
        }
    }

    /// Equal for every use of one port.
    pub(super) fn port(&self) -> &'a str {
        match &*self.offer.nic {
            "" => &self.offer.device,
            port => port,
        }
    }

    pub(super) fn name(&self) -> &'a str {
        let interface = self.nic.and_then(|nic| nic.interface.as_deref());
        interface
            .filter(|_| !self.fabric.is_rdma())
            .unwrap_or(self.port())
    }

    pub(super) fn location(&self) -> Option<&'a Location> {
        self.location
    }

    pub(super) fn pci(&self) -> Option<PciAddress> {
        self.location().and_then(|at| at.pci).or(self.offer.pci)
    }

    pub(super) fn is_virtual(&self) -> bool {
        self.nic.is_some_and(|nic| nic.is_virtual)
    }

    /// A bridge with neither hardware nor a gateway, which is likely to lead only to this host's guests.
    pub(super) fn is_inner_bridge(&self) -> bool {
        self.nic.is_some_and(|nic| {
            nic.is_bridge && nic.is_virtual && !nic.routes.iter().any(|route| route.by_gateway)
        })
    }

    pub(super) fn is_socket(&self) -> bool {
        matches!(self.fabric, Fabric::Ethernet | Fabric::Loopback)
    }

    pub(super) fn is_native_socket(&self) -> bool {
        self.is_socket() && self.native
    }

    /// Sockets through a library, which nobody asked for: slower to start, and no faster.
    pub(super) fn is_reserve(&self) -> bool {
        self.is_socket()
            && !self.native
            && !self.transport.priority_is_set
            && !self.transport.asked_for
    }

    pub(super) fn family(&self) -> Option<Family> {
        self.offer.address.map(Cidr::family)
    }

    pub(super) fn is_link_local(&self) -> bool {
        self.offer.address.is_some_and(Cidr::is_link_local)
    }

    pub(super) fn line_rate(&self) -> Option<u64> {
        let rate = self
            .offer
            .bandwidth
            .or(self.nic.and_then(|nic| nic.bandwidth));
        rate.filter(|&rate| rate > 0)
    }

    pub(super) fn slot_rate(&self) -> Option<u64> {
        self.location()?.slot_bandwidth.filter(|&rate| rate > 0)
    }

    /// The most that it can carry, as far as is known.
    pub(super) fn bandwidth(&self) -> Option<u64> {
        self.line_rate().into_iter().chain(self.slot_rate()).min()
    }

    /// Fastest first, then by name; the rest only keeps enumeration order from mattering.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let rest = |c: &Self| {
            let Offer {
                driver,
                device,
                address,
                ..
            } = c.offer;
            (
                &c.transport.name,
                c.offer.preference,
                driver,
                c.is_link_local(),
                address,
                device,
            )
        };
        Reverse(self.bandwidth())
            .cmp(&Reverse(other.bandwidth()))
            .then_with(|| natural(self.name(), other.name()))
            .then_with(|| rest(self).cmp(&rest(other)))
    }

    pub(super) fn used(&self) -> NicUse {
        NicUse {
            name: self.name().to_owned(),
            pci: self.pci(),
            address: self.offer.address.map(Cidr::address),
            port: self.offer.nic.clone(),
            interface: self.nic.and_then(|nic| nic.interface.clone()),
            fabric: self.fabric,
            bandwidth: self.bandwidth(),
            offer: self.offer.clone(),
            scope_id: self.nic.and_then(|nic| nic.index).unwrap_or(0),
        }
    }

    pub(super) fn rejected(&self, reason: Reason, detail: String) -> Rejection {
        Rejection {
            transport: self.transport.name.clone(),
            nic: (self.fabric != Fabric::Memory).then(|| self.name().to_owned()),
            address: self.offer.address.map(Cidr::address),
            driver: Some(self.offer.driver.clone()).filter(|driver| !driver.is_empty()),
            reason,
            detail,
            fabric: Some(self.fabric),
        }
    }
}

/// The candidates that are left. None leaves without a reason.
pub(super) struct CandidateSet<'a> {
    pub(super) kept: Vec<&'a Candidate<'a>>,
    pub(super) rejected: Vec<Rejection>,
}

impl<'a> CandidateSet<'a> {
    pub(super) fn new(kept: Vec<&'a Candidate<'a>>) -> Self {
        Self {
            kept,
            rejected: Vec::new(),
        }
    }

    /// Drops each candidate for which `why` has words.
    pub(super) fn reject(
        &mut self,
        reason: Reason,
        mut why: impl FnMut(&'a Candidate<'a>) -> Option<String>,
    ) {
        self.kept.retain(|candidate| match why(candidate) {
            Some(detail) => {
                self.rejected.push(candidate.rejected(reason, detail));
                false
            }
            None => true,
        });
    }

    /// Keeps those with the least key. `why` is given a loser and a winner.
    pub(super) fn keep_least<K: Ord>(
        &mut self,
        reason: Reason,
        key: impl Fn(&'a Candidate<'a>) -> K,
        why: impl Fn(&'a Candidate<'a>, &'a Candidate<'a>) -> String,
    ) {
        if let Some(&best) = self.kept.iter().min_by_key(|candidate| key(candidate)) {
            let least = key(best);
            self.reject(reason, |other| {
                (key(other) != least).then(|| why(other, best))
            });
        }
    }
}
