//! A transport, a port and an address.

use std::cmp::{Ordering, Reverse};

use foldhash::{HashMap, HashSet};

use super::choice::{NicUse, Rejection};
use super::port::{PlannedPort, Port, PortRole, Watch, needed_routes};
use super::rank::{Claim, Merit, is_slower};
use super::selector::Transport;
use crate::machine::{Cidr, Fabric, Location, Machine, Nic, PciAddress};
use crate::words::natural;
use crate::{Family, Offer, Reason};

#[derive(Debug, Clone)]
pub(super) struct Candidate<'a> {
    pub(super) transport: &'a Transport,
    pub(super) offer: &'a Offer,
    pub(super) nic: Option<&'a Nic>,
    /// The interface that has its address: its port's own, or a partition's on that.
    holder: Option<&'a Nic>,
    /// What carries its address, if its own interface does not.
    uplinks: Vec<&'a Nic>,
    /// Its port's, or that of the card that the offer names.
    pub(super) location: Option<&'a Location>,
    pub(super) merit: Merit,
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
        let native = !library && offer.driver.is_empty();
        let held = nic
            .zip(offer.address)
            .filter(|_| native && !offer.fabric.is_rdma());
        let uplinks = held.map_or(Vec::new(), |(nic, at)| machine.uplinks(nic, at));
        // Uplinks with addresses of their own are candidates themselves, and likelier ones.
        let is_unnumbered = |nic: &&Nic| !nic.addresses.iter().any(|at| at.is_routable());
        let uplink = uplinks
            .iter()
            .copied()
            .filter(is_unnumbered)
            .max_by_key(|nic| nic.bandwidth);
        let wire = uplink.or(nic);
        let is_loopback = nic.is_some_and(|nic| nic.fabric == Fabric::Loopback)
            || offer.address.is_some_and(|at| at.address().is_loopback());
        let fabric = match is_loopback {
            true if uplinks.is_empty() => Fabric::Loopback,
            true => Fabric::Ethernet,
            false => offer.fabric,
        };
        let card = || machine.pci_device(offer.pci?).map(|card| &card.location);
        let location = nic.map(|nic| &nic.location).or_else(card);
        let slot_rate = location
            .and_then(|at| at.slot_bandwidth)
            .filter(|&rate| rate > 0);
        let rate = offer.bandwidth.or(wire.and_then(|nic| nic.bandwidth));
        let is_spare = fabric.is_socket() && !native;
        let is_inner = |nic: &Nic| {
            (nic.is_bridge || !uplinks.is_empty())
                && nic.is_virtual
                && !nic.routes.iter().any(|it| it.by_gateway)
        };
        let merit = Merit {
            claim: match transport.asked_for {
                true => Claim::Asked,
                false if is_spare && !transport.priority_is_set => Claim::Reserve,
                false => Claim::Ordinary,
            },
            fabric,
            family: offer.address.map(Cidr::family),
            is_virtual: wire.is_some_and(|nic| nic.is_virtual),
            is_link_local: offer.address.is_some_and(Cidr::is_link_local),
            is_inner: uplink.is_none() && nic.is_some_and(is_inner),
            is_wireless: wire.is_some_and(|nic| nic.is_wireless),
            rate: (rate.filter(|&rate| rate > 0)).map(|rate| rate.min(slot_rate.unwrap_or(rate))),
            slot_rate,
            rails: 1,
            priority: transport.priority,
        };
        let holds = |nic: &&Nic| offer.address.is_none_or(|at| nic.addresses.contains(&at));
        Self {
            holder: nic
                .and_then(|own| [own].into_iter().chain(&machine.nics).find(holds))
                .or(nic),
            transport,
            offer,
            nic,
            uplinks,
            location,
            merit,
            native,
            included: false,
        }
    }

    pub(super) fn fabric(&self) -> Fabric {
        self.merit.fabric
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
            .filter(|_| !self.fabric().is_rdma())
            .unwrap_or(self.port())
    }

    pub(super) fn pci(&self) -> Option<PciAddress> {
        self.location.and_then(|at| at.pci).or(self.offer.pci)
    }

    /// Whether another port of the host may answer ARP for its address. `None` if that is not known.
    pub(super) fn has_arp_flux(&self) -> Option<bool> {
        match self.merit.family {
            Some(Family::Ipv4) => Some(!self.holder?.arp_ignore?),
            _ => Some(false),
        }
    }

    /// Whether traffic keeps to it, in both directions, beside another port on its subnet.
    pub(super) fn binds_device(&self) -> bool {
        self.offer.binds_device && self.has_arp_flux() != Some(true)
    }

    /// Equal for those that add nothing to each other: the VLANs of one PCI function, or the ports
    /// of a card whose link cannot carry two. `None` if it is not known to add anything.
    fn rail(&self) -> Option<Result<PciAddress, &'a str>> {
        let (merit, is_rdma) = (self.merit, self.fabric().is_rdma());
        let pci = match merit.slot_rate.zip(merit.bandwidth()) {
            Some((slot, own)) if slot / 2 < own => self.pci().map(PciAddress::card),
            _ => self.pci().filter(|_| !is_rdma),
        };
        let is_wire = merit.rate.is_some() && !merit.is_virtual && !merit.is_wireless;
        (is_rdma || is_wire).then(|| pci.ok_or(self.nic.map_or(self.port(), |nic| &nic.name)))
    }

    /// Its subnet, or the subnet prefix of an InfiniBand port.
    pub(super) fn network(&self) -> (Option<Cidr>, Option<u64>) {
        let port = self.nic.filter(|_| self.fabric() == Fabric::InfiniBand);
        (
            self.offer.address.map(Cidr::subnet),
            port.and_then(Nic::plane),
        )
    }

    /// Fastest first, then by name, and a port's own address before any that floats.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let rest = |c: &Self| {
            let (offer, held) = (c.offer, c.nic.map_or(&[][..], |nic| &nic.addresses));
            let alike = held.iter().filter(|at| Some(at.family()) == c.merit.family);
            let place = alike.take_while(|&&at| Some(at) != offer.address).count();
            let address = (c.merit.is_link_local, c.merit.family, place, offer.address);
            (
                &c.transport.name,
                offer.preference,
                &offer.driver,
                address,
                &offer.device,
            )
        };
        Reverse(self.merit.bandwidth())
            .cmp(&Reverse(other.merit.bandwidth()))
            .then_with(|| natural(self.name(), other.name()))
            .then_with(|| rest(self).cmp(&rest(other)))
    }

    pub(super) fn planned(&self, role: PortRole) -> PlannedPort {
        let (offer, carriers) = (self.offer, self.holder.iter().chain(&self.uplinks));
        let routes = |own| needed_routes(own, carriers.flat_map(|nic| &nic.routes));
        let port = Port {
            transport: self.transport.name.clone(),
            driver: offer.driver.clone(),
            nic: self.name().to_owned(),
            address: offer.address,
            routes: offer.address.map(routes).unwrap_or_default(),
            link: Vec::new(),
            watch: Watch::Neither,
            plane: self.network().1,
            role,
            merit: self.merit,
            native: self.native,
            remote_memory: offer.remote_memory,
            binds_device: self.binds_device(),
        };
        PlannedPort {
            offer: offer.clone(),
            port,
        }
    }

    pub(super) fn used(&self) -> NicUse {
        NicUse {
            name: self.name().to_owned(),
            pci: self.pci(),
            address: self.offer.address.map(Cidr::address),
            port: self.offer.nic.clone(),
            interface: self.holder.and_then(|nic| nic.interface.clone()),
            fabric: self.fabric(),
            bandwidth: self.merit.bandwidth(),
            offer: self.offer.clone(),
            scope_id: self.holder.and_then(|nic| nic.index).unwrap_or(0),
        }
    }

    pub(super) fn rejected(&self, reason: Reason, detail: String) -> Rejection {
        Rejection {
            transport: self.transport.name.clone(),
            nic: (self.fabric() != Fabric::Memory).then(|| self.name().to_owned()),
            address: self.offer.address.map(Cidr::address),
            driver: Some(self.offer.driver.clone()).filter(|driver| !driver.is_empty()),
            reason,
            detail,
            fabric: Some(self.fabric()),
        }
    }
}

/// Fills in the merit that each has from the others, which must be in order.
pub(super) fn weigh(all: &mut [Candidate]) {
    let (mut paces, mut priorities) = (HashMap::default(), HashMap::default());
    let mut rails: HashMap<_, HashSet<_>> = HashMap::default();
    let class = |c: &Candidate| {
        let network = (c.fabric(), c.merit.family, c.merit.is_link_local);
        let own = c.merit.bandwidth().unwrap_or(0);
        let pace = paces.entry(network).or_insert(own);
        if is_slower(own, *pace) {
            *pace = own;
        }
        (network, *pace)
    };
    let classes: Vec<_> = all.iter().map(class).collect();
    for (c, class) in all.iter().zip(&classes) {
        let highest = priorities.entry(c.fabric()).or_insert(i32::MIN);
        *highest = c.transport.priority.max(*highest);
        rails.entry(class).or_default().extend(c.rail());
    }
    for (c, class) in all.iter_mut().zip(&classes) {
        c.merit.rails = rails[class].len().max(1).try_into().unwrap_or(u16::MAX);
        c.merit.priority = priorities[&c.fabric()];
    }
}
