//! What a job's cards say, taken together, of its hosts and addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};

use super::port::covers;
use super::{Card, Port, needed_routes};
use crate::Family;
use crate::machine::{Cidr, Route};

/// A prefix that some port sends to.
struct Prefix {
    /// The one host that does, or `None` if several do.
    sender: Option<usize>,
    /// Whether it leads to some other host.
    leads_away: bool,
}

pub(crate) struct Survey<'a> {
    cards: &'a [Card],
    /// For each card, the first card of its host.
    pub(super) host_of: Vec<usize>,
    pub(super) host_count: usize,
    /// Addresses that several hosts hold, with the first two.
    contested: HashMap<IpAddr, [usize; 2]>,
    prefixes: HashMap<Cidr, Prefix>,
    /// The lengths that occur among them, the longest first.
    lengths: Vec<u8>,
    /// Some host's addresses are unknown.
    open_ended: bool,
    pub(crate) family: Option<Family>,
}

/// Everywhere that a port sends to. What a wider prefix covers is left out.
fn destinations(own: Cidr, routes: &[Route]) -> impl Iterator<Item = Cidr> {
    let all = move || routes.iter().map(|route| route.destination).chain([own]);
    let is_widest = move |&inner: &Cidr| {
        !all().any(|outer| outer.prefix() < inner.prefix() && covers(outer, inner))
    };
    all().filter(is_widest).map(Cidr::subnet)
}

fn addressed(card: &Card) -> impl Iterator<Item = (&Port, Cidr)> {
    card.lane_ports()
        .iter()
        .filter(|port| port.leaves_host())
        .filter_map(|port| Some((port, port.address?)))
}

impl<'a> Survey<'a> {
    pub(super) fn new(cards: &'a [Card]) -> Self {
        let mut firsts = HashMap::default();
        let host = |(index, card): (usize, &'a Card)| match &*card.0.host_id {
            "" => index,
            id => *firsts.entry(id).or_insert(index),
        };
        let host_of: Vec<_> = cards.iter().enumerate().map(host).collect();
        let is_unaddressed =
            |port: &Port| port.leaves_host() && !port.fabric.is_rdma() && port.address.is_none();
        let mut survey = Self {
            cards,
            host_count: host_of
                .iter()
                .enumerate()
                .filter(|(card, host)| card == *host)
                .count(),
            host_of,
            contested: HashMap::default(),
            prefixes: HashMap::default(),
            lengths: Vec::new(),
            open_ended: cards.iter().flat_map(Card::ports).any(is_unaddressed),
            family: None,
        };
        survey.find_contested();
        survey.find_prefixes();
        survey.family = survey.common_family();
        survey
    }

    fn find_contested(&mut self) {
        let mut holders = HashMap::default();
        for (card, &host) in self.cards.iter().zip(&self.host_of) {
            for address in card
                .0
                .held
                .iter()
                .copied()
                .chain(addressed(card).map(|(_, at)| at.address()))
            {
                let first = *holders.entry(address).or_insert(host);
                if first != host {
                    self.contested.entry(address).or_insert([first, host]);
                }
            }
        }
    }

    fn find_prefixes(&mut self) {
        for (card, &host) in self.cards.iter().zip(&self.host_of) {
            for prefix in addressed(card).flat_map(|(port, own)| destinations(own, &port.routes)) {
                let known = self.prefixes.entry(prefix).or_insert(Prefix {
                    sender: Some(host),
                    leads_away: false,
                });
                known.sender = known.sender.filter(|&sender| sender == host);
            }
        }
        let lengths: BTreeSet<_> = self.prefixes.keys().map(|prefix| prefix.prefix()).collect();
        self.lengths = lengths.into_iter().rev().collect();
        let mut leading = HashSet::default();
        for (card, &host) in self.cards.iter().zip(&self.host_of) {
            for (_, own) in addressed(card) {
                leading.extend(self.senders_to(own.address(), host));
            }
        }
        for (prefix, known) in &mut self.prefixes {
            known.leads_away = leading.contains(prefix);
        }
    }

    /// The known prefixes that contain `address`, the longest first.
    fn around(&self, address: IpAddr) -> impl Iterator<Item = (Cidr, &Prefix)> {
        let prefixes = self
            .lengths
            .iter()
            .filter_map(move |&length| Cidr::new(address, length));
        prefixes
            .map(Cidr::subnet)
            .filter_map(|prefix| Some((prefix, self.prefixes.get(&prefix)?)))
    }

    /// The prefixes by which hosts other than `host` send to `address`.
    fn senders_to(&self, address: IpAddr, host: usize) -> impl Iterator<Item = Cidr> {
        self.around(address)
            .filter(move |(_, known)| known.sender != Some(host))
            .map(|(prefix, _)| prefix)
    }

    /// Where a port's traffic can meet another host.
    pub(super) fn outlets(&self, own: Cidr, routes: &[Route]) -> impl Iterator<Item = Cidr> {
        destinations(own, routes).filter(|prefix| {
            self.prefixes
                .get(prefix)
                .is_some_and(|known| known.leads_away)
        })
    }

    /// Stands for an address: two with the same neighbourhood are reached by the same ports.
    pub(super) fn neighbourhood(&self, address: IpAddr) -> Option<Cidr> {
        self.around(address)
            .find(|(_, known)| known.leads_away)
            .map(|(prefix, _)| prefix)
    }

    pub(super) fn is_contested(&self, address: IpAddr) -> bool {
        self.contested.contains_key(&address)
    }

    /// Why this address of `card` is of no use in the job, if it is not.
    pub(crate) fn objection(&self, card: usize, own: Cidr, routes: &[Route]) -> Option<String> {
        let address = own.address();
        if let Some(holders) = self.contested.get(&address) {
            let [first, second] = holders.map(|host| self.cards[host].host());
            return Some(format!(
                "{first} and {second} both hold {address}, so it joins neither"
            ));
        }
        let is_heard = self
            .senders_to(address, self.host_of[card])
            .next()
            .is_some();
        let is_joined = is_heard
            && self
                .outlets(own, &needed_routes(own, routes))
                .next()
                .is_some();
        (!is_joined && !self.open_ended)
            .then(|| format!("no subnet or route joins {own} to another host"))
    }

    /// IPv4 where all have it, else IPv6: on their best networks if possible, else on any.
    fn common_family(&self) -> Option<Family> {
        const BOTH: [Family; 2] = [Family::Ipv4, Family::Ipv6];
        let (mut on_best, mut on_any, mut voters) = ([true; 2], [true; 2], 0);
        for card in self.cards {
            let counts = |port: &&Port| {
                let useless = |at: Cidr| !port.leaves_host() || self.is_contested(at.address());
                port.address
                    .is_some_and(|at| self.host_count == 1 || !useless(at))
            };
            let class = |port: &Port| (port.fabric.tier(false), port.is_virtual);
            let ports = || card.lane_ports().iter().filter(counts);
            let Some(best) = ports().map(class).min() else {
                continue;
            };
            voters += 1;
            for (i, family) in BOTH.into_iter().enumerate() {
                let own = ports()
                    .filter(|port| port.family() == Some(family))
                    .map(class)
                    .min();
                on_best[i] &= own == Some(best);
                on_any[i] &= own.is_some();
            }
        }
        let common = on_best.into_iter().chain(on_any).position(|all| all);
        common.filter(|_| voters > 0).map(|i| BOTH[i % 2])
    }
}
