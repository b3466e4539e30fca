//! What a job's cards say, taken together, of its hosts and addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};

use super::card::Card;
use crate::Family;
use crate::machine::{Cidr, Route};
use crate::select::port::{Port, covers};
use crate::select::rank::keep_best;

/// A prefix that some port sends to.
struct Prefix {
    /// The one host that does, or `None` if several do.
    sender: Option<usize>,
    /// Whether it leads to some other host.
    leads_away: bool,
}

pub(super) struct Survey<'a> {
    cards: &'a [Card],
    /// For each card, the first card of its host.
    pub(super) host_of: Vec<usize>,
    /// Addresses that several hosts hold.
    contested: HashSet<IpAddr>,
    prefixes: HashMap<Cidr, Prefix>,
    /// The lengths that occur among them, the longest first.
    lengths: Vec<u8>,
    pub(super) family: Option<Family>,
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
        let mut survey = Self {
            cards,
            host_of,
            contested: HashSet::default(),
            prefixes: HashMap::default(),
            lengths: Vec::new(),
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
                    self.contested.insert(address);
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
        self.contested.contains(&address)
    }

    /// IPv4 where all have it, else IPv6: on their best networks if possible, else on any.
    fn common_family(&self) -> Option<Family> {
        let is_one_host = self.host_of.iter().all(|&host| host == 0);
        let is_useful =
            |port: &Port, at: Cidr| port.leaves_host() && !self.is_contested(at.address());
        let counts = |port: &&Port| {
            port.address
                .is_some_and(|at| is_one_host || is_useful(port, at))
        };
        let merits = |card: &Card| {
            Vec::from_iter(
                card.lane_ports()
                    .iter()
                    .filter(counts)
                    .map(|port| port.merit),
            )
        };
        let kinds: HashSet<_> = self
            .cards
            .iter()
            .map(merits)
            .filter(|all| !all.is_empty())
            .collect();
        let all_have = |&(family, on_best): &(Family, bool)| {
            kinds.iter().cloned().all(|mut merits| {
                if on_best {
                    keep_best(&mut merits, |it| it, family, is_one_host, |_, _, _| {});
                }
                merits.iter().any(|it| it.family == Some(family))
            })
        };
        let tries = [true, false].map(|on_best| [(Family::Ipv4, on_best), (Family::Ipv6, on_best)]);
        let (family, _) = tries.into_iter().flatten().find(all_have)?;
        (!kinds.is_empty()).then_some(family)
    }
}
