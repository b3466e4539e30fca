//! What makes two hosts alike, and how to say that they are not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use mca_core::Reason;
use mca_core::machine::{Fabric, Nic};
use mca_core::select::Choice;
use mca_topo::Snapshot;

use crate::{select, words};

/// A host without its name and addresses.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Profile<'a> {
    /// `None` if nothing is usable.
    pub(super) way: Option<Way<'a>>,
    ports: BTreeMap<&'a str, Port>,
    /// Each transport's library and its version, or why it has none.
    libraries: BTreeMap<&'a str, Result<&'a str, &'a str>>,
}

/// How a host reaches the others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Way<'a> {
    transport: &'a str,
    /// The transport, its driver and the fabric, in words.
    pub(super) text: String,
    pub(super) ports: Vec<&'a str>,
    is_degraded: bool,
    /// That of its fastest port.
    bandwidth: Option<u64>,
    mtus: BTreeSet<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Port {
    fabric: Fabric,
    trouble: Option<&'static str>,
    bandwidth: Option<u64>,
    /// `None` if the file holds no addresses.
    families: Option<&'static str>,
}

/// One way in which a host is unlike the usual one.
pub(super) struct Difference {
    pub(super) text: String,
    /// Whether a job is the worse for it.
    pub(super) is_fault: bool,
}

impl<'a> Profile<'a> {
    /// Virtual interfaces come and go with containers, so only those in `used_anywhere` count.
    pub(super) fn new(
        host: &'a Snapshot,
        choice: Option<&'a Choice>,
        used_anywhere: &HashSet<&str>,
    ) -> Self {
        let machine = &host.machine;
        let nics = machine
            .nics
            .iter()
            .filter(|nic| !nic.is_virtual || used_anywhere.contains(&*nic.name));
        let libraries = host.offers.iter().filter_map(|(transport, offers)| {
            let missing = offers
                .refusals
                .iter()
                .find(|refusal| refusal.reason == Reason::Library);
            let missing = missing.map(|refusal| Err(&*refusal.detail));
            Some((&**transport, missing.or(offers.library.as_deref().map(Ok))?))
        });
        Self {
            way: choice.map(|choice| Way {
                transport: choice.transport(),
                is_degraded: choice.is_degraded(),
                bandwidth: choice.usable()[0].bandwidth,
                mtus: (choice.usable().iter())
                    .filter_map(|nic| machine.nic(&nic.port)?.mtu)
                    .collect(),
                text: select::way(machine, choice),
                ports: words::in_order(choice.usable().iter().map(|nic| &*nic.port)),
            }),
            ports: nics
                .map(|nic| (&*nic.name, Port::new(nic, machine.addresses_known)))
                .collect(),
            libraries: libraries.collect(),
        }
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.way.as_ref().is_some_and(|way| way.is_degraded)
    }

    /// Greater for the better yardstick. A broken majority is no yardstick, and between groups of
    /// one size the one in worse order is the odd one.
    pub(super) fn standing(&self, hosts: usize) -> impl Ord + use<> {
        let working = || self.ports.values().filter(|port| port.trouble.is_none());
        let bandwidth: u128 = working()
            .filter_map(|port| port.bandwidth)
            .map(u128::from)
            .sum();
        let libraries = self.libraries.values().flatten().count();
        (
            self.way.is_some(),
            !self.is_degraded(),
            hosts,
            working().count(),
            bandwidth,
            libraries,
        )
    }

    pub(super) fn differences(&self, usual: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        let mut add = |is_fault, text| differences.push(Difference { text, is_fault });
        let needed = usual.way.as_ref().map_or(&[][..], |way| &way.ports);
        let has_fewer = self.way.as_ref().map_or(0, |way| way.ports.len()) < needed.len();
        let ways = self.way.as_ref().zip(usual.way.as_ref());
        let is_as_good = ways.is_some_and(|(own, usual)| {
            own.text == usual.text && own.bandwidth >= usual.bandwidth && !own.is_degraded
        });

        // Its trouble may keep even the usual host from using the best that both have.
        let is_worse = self.is_degraded() && !usual.is_degraded();

        let names: BTreeSet<&str> = self
            .ports
            .keys()
            .chain(usual.ports.keys())
            .copied()
            .collect();
        for name in words::in_order(names) {
            let is_needed = is_worse || needed.contains(&name);
            match (self.ports.get(name), usual.ports.get(name)) {
                (Some(own), Some(usual)) => own.compare(usual, |is_loss, text| {
                    // A host may simply be cabled on another port.
                    let is_replaced = own.trouble.is_some() && is_as_good && !has_fewer;
                    add(
                        is_loss && is_needed && !is_replaced,
                        format!("{name} {text}"),
                    );
                }),
                (None, Some(usual)) => {
                    add(
                        is_needed && has_fewer && usual.fabric.is_rdma(),
                        format!("{name} is missing"),
                    );
                }
                (own, None) => {
                    let trouble =
                        words::shown(own.and_then(|own| own.trouble).map(|it| format!(" ({it})")));
                    add(false, format!("has {name}{trouble}, unlike the others"));
                }
            }
        }

        for (&transport, own) in &self.libraries {
            let is_needed = is_worse
                || usual
                    .way
                    .as_ref()
                    .is_some_and(|way| way.transport == transport);
            match (own, usual.libraries.get(transport)) {
                (Err(why), None | Some(Ok(_))) => {
                    add(is_needed, format!("{transport} is unavailable: {why}"))
                }
                (Ok(own), Some(Ok(usual))) if own != usual => {
                    add(false, format!("has {own}, not {usual}"))
                }
                (Ok(own), Some(Err(_))) => add(false, format!("has {own}, unlike the others")),
                _ => {}
            }
        }
        let Some((own, usual)) = ways else {
            return differences;
        };
        let sizes = |way: &Way| Vec::from_iter(way.mtus.iter().map(u32::to_string)).join(" and ");
        if own.text != usual.text {
            add(true, format!("uses {}, not {}", own.text, usual.text));
        } else if own.mtus != usual.mtus && !own.mtus.is_empty() && !usual.mtus.is_empty() {
            let (ports, sizes) = (words::folded(&own.ports), [own, usual].map(sizes));
            add(
                true,
                format!("the MTU of {ports} is {}, not {}", sizes[0], sizes[1]),
            );
        }
        differences
    }
}

impl Port {
    fn new(nic: &Nic, addresses_known: bool) -> Self {
        let addresses = || nic.addresses.iter().map(|address| address.address());
        let ipv4 = addresses().any(|address| address.is_ipv4());
        let ipv6 = addresses().any(|address| {
            matches!(address, std::net::IpAddr::V6(address) if !address.is_unicast_link_local())
        });
        let families = match (ipv4, ipv6) {
            (true, true) => "IPv4 and IPv6",
            (true, false) => "only IPv4",
            (false, true) => "only IPv6",
            (false, false) => "no address",
        };
        let trouble = words::trouble(nic);
        Self {
            fabric: nic.fabric,
            trouble,
            bandwidth: nic.bandwidth.filter(|_| trouble.is_none()),
            families: (addresses_known && trouble.is_none()).then_some(families),
        }
    }

    /// Reports each difference, and whether it is for the worse.
    fn compare(&self, usual: &Self, mut report: impl FnMut(bool, String)) {
        if self.trouble != usual.trouble {
            let text = format!("is {}", self.trouble.unwrap_or("up, unlike the others'"));
            report(self.trouble.is_some(), text);
        }
        if self.fabric != usual.fabric {
            report(true, format!("is {}, not {}", self.fabric, usual.fabric));
        }
        if self
            .bandwidth
            .zip(usual.bandwidth)
            .is_some_and(|(own, usual)| own != usual)
        {
            let (own, others) = (words::speed(self.bandwidth), words::speed(usual.bandwidth));
            report(
                self.bandwidth < usual.bandwidth,
                format!("runs at {own}, not {others}"),
            );
        }
        if let Some((own, usual)) = self
            .families
            .zip(usual.families)
            .filter(|(own, usual)| own != usual)
        {
            report(false, format!("has {own}, where the others have {usual}"));
        }
    }
}
