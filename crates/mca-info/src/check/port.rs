//! A port without its addresses, and how it is unlike the same port of another host.

use mca_core::machine::{Cidr, Fabric, Family, Machine, Nic};
use mca_core::select::{Choice, NicUse};

use crate::words::{self, speed};

/// What a check found of one host that has a choice.
#[derive(Clone, Copy)]
pub(super) struct Findings<'a> {
    pub(super) alone: &'a Choice,
    pub(super) among_peers: &'a Choice,
    pub(super) stranded: &'a [Cidr],
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Port {
    fabric: Fabric,
    pub(super) is_virtual: bool,
    pub(super) trouble: Option<&'static str>,
    /// It is among the host's own best, whatever its peers have.
    pub(super) is_usable: bool,
    /// It is usable, but its address joins it to no other host.
    pub(super) is_stranded: bool,
    line_rate: Option<u64>,
    /// Its line rate, within what its card's PCI link carries.
    pub(super) peak: Option<u64>,
    /// The same while the card's other usable ports are busy too.
    pub(super) carries: Option<u64>,
    /// That link, if it holds the port back.
    narrow_link: Option<u64>,
    /// Only of a port that a job would use.
    pub(super) mtu: Option<u32>,
    /// `None` if the file holds no addresses.
    families: Option<&'static str>,
}

impl Port {
    pub(super) fn new(nic: &Nic, machine: &Machine, found: Option<Findings<'_>>) -> Self {
        let usable = found.map_or(&[][..], |it| it.alone.usable());
        let is_this = |used: &&NicUse| used.port == nic.name;
        let own = usable.iter().find(is_this);
        let joined = found.and_then(|it| it.among_peers.usable().iter().find(is_this));
        let subnet = own.and_then(|own| own.offer.address).map(Cidr::subnet);

        let trouble = words::trouble(nic);
        let line_rate = nic.bandwidth.filter(|_| trouble.is_none());
        let link = nic.location.slot_bandwidth.filter(|_| trouble.is_none());
        let card = nic.location.pci.map(|pci| pci.card());
        let shares_card = |used: &&NicUse| card.is_some() && used.pci.map(|pci| pci.card()) == card;
        let sharers = usable.iter().filter(shares_card).count().max(1);
        let share = link.map(|link| link / sharers as u64);
        let carries = line_rate.into_iter().chain(share).min();

        let has = |family| {
            let mut own = nic.addresses.iter().filter(|at| at.family() == family);
            own.any(|at| family == Family::Ipv4 || !at.is_link_local())
        };
        let families = match (has(Family::Ipv4), has(Family::Ipv6)) {
            (true, true) => "IPv4 and IPv6",
            (true, false) => "only IPv4",
            (false, true) => "only IPv6",
            (false, false) => "no address",
        };
        Self {
            fabric: nic.fabric,
            is_virtual: nic.is_virtual,
            trouble,
            is_usable: own.is_some(),
            is_stranded: joined.is_none()
                && (found.zip(subnet)).is_some_and(|(it, own)| it.stranded.contains(&own)),
            line_rate,
            peak: line_rate.into_iter().chain(link).min(),
            carries,
            narrow_link: link.filter(|_| carries != line_rate),
            mtu: joined.and(nic.mtu),
            families: (machine.addresses_known && trouble.is_none()).then_some(families),
        }
    }

    /// Whether it reaches no other host, though the same port of that host does.
    pub(super) fn is_cut_off(&self, other: &Self) -> bool {
        self.is_stranded && other.is_usable && !other.is_stranded
    }

    /// Reports each difference, and whether it is for the worse.
    pub(super) fn compare(&self, usual: &Self, mut report: impl FnMut(bool, String)) {
        if self.trouble != usual.trouble {
            let text = format!("is {}", self.trouble.unwrap_or("up, unlike the others'"));
            report(self.trouble.is_some(), text);
        }
        if self.fabric != usual.fabric {
            report(true, format!("is {}, not {}", self.fabric, usual.fabric));
        }
        if self.line_rate.and(usual.line_rate).is_some() && self.line_rate != usual.line_rate {
            let [own, others] = [self.line_rate, usual.line_rate].map(speed);
            report(
                self.line_rate < usual.line_rate,
                format!("runs at {own}, not {others}"),
            );
        }
        if self.narrow_link.is_some()
            && self.narrow_link != usual.narrow_link
            && self.carries < usual.carries
        {
            let [own, others] = [self.carries, usual.carries].map(speed);
            report(
                true,
                format!("carries {own}, not {others}, because its PCI link is slower"),
            );
        }
        if let Some((own, others)) = self.families.zip(usual.families)
            && own != others
        {
            report(
                !self.is_usable,
                format!("has {own}, where the others have {others}"),
            );
        }
        if self.is_cut_off(usual) {
            report(
                true,
                "reaches no other host; check its address and subnet".to_owned(),
            );
        }
    }
}
