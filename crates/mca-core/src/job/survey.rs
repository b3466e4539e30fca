//! What a job's cards say, taken together, of its hosts and addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};

use super::card::Card;
use crate::Family;
use crate::machine::Cidr;
use crate::select::port::Port;
use crate::select::rank::keep_best;

#[derive(Default)]
pub(super) struct Survey {
    /// For each card, the first card of its host.
    pub(super) host_of: Vec<usize>,
    /// Addresses that several hosts hold.
    contested: HashSet<IpAddr>,
    /// Those by which some host sends to an address of another.
    prefixes: HashSet<Cidr>,
    /// Of all prefixes that are sent to.
    lengths: BTreeSet<u8>,
    pub(super) family: Option<Family>,
}

/// Everywhere that a port sends to. What a wider prefix covers is left out.
fn destinations(port: &Port) -> impl Iterator<Item = Cidr> {
    let all = || {
        port.routes
            .iter()
            .map(|route| route.destination)
            .chain(port.address)
    };
    let is_widest = move |&inner: &Cidr| {
        !all().any(|outer| outer.prefix() < inner.prefix() && outer.covers(inner))
    };
    all().filter(is_widest).map(Cidr::subnet)
}

fn addressed(card: &Card) -> impl Iterator<Item = (&Port, IpAddr)> {
    let ports = card.lane_ports().iter().filter(|port| port.leaves_host());
    ports.filter_map(|port| Some((port, port.address?.address())))
}

/// The prefixes of these lengths that contain `address`, the longest first.
fn around(lengths: &BTreeSet<u8>, address: IpAddr) -> impl Iterator<Item = Cidr> {
    let longest_first = lengths.iter().rev();
    longest_first.filter_map(move |&length| Cidr::new(address, length).map(Cidr::subnet))
}

impl Survey {
    pub(super) fn new(cards: &[Card]) -> Self {
        let (mut survey, mut firsts) = (Self::default(), HashMap::default());
        // The first host that holds each address, and the one that sends to each prefix if only one does.
        let (mut holders, mut senders) = (HashMap::default(), HashMap::default());
        for (index, card) in cards.iter().enumerate() {
            let host = match &*card.0.host_id {
                "" => index,
                id => *firsts.entry(id).or_insert(index),
            };
            survey.host_of.push(host);
            let unlisted = addressed(card)
                .map(|(_, at)| at)
                .filter(|&at| !card.holds(at));
            let held = card.0.held.iter().copied().chain(unlisted);
            survey
                .contested
                .extend(held.filter(|&at| *holders.entry(at).or_insert(host) != host));
            for prefix in addressed(card).flat_map(|(port, _)| destinations(port)) {
                let sender = senders.entry(prefix).or_insert(Some(host));
                *sender = sender.filter(|&only| only == host);
            }
        }
        survey
            .lengths
            .extend(senders.keys().map(|prefix| prefix.prefix()));
        for (card, &host) in cards.iter().zip(&survey.host_of) {
            let leads_here =
                |prefix: &Cidr| senders.get(prefix).is_some_and(|&it| it != Some(host));
            let prefixes = addressed(card).flat_map(|(_, at)| around(&survey.lengths, at));
            survey.prefixes.extend(prefixes.filter(leads_here));
        }
        survey.family = survey.common_family(cards);
        survey
    }

    /// Where a port's traffic can meet another host.
    pub(super) fn outlets(&self, port: &Port) -> impl Iterator<Item = Cidr> {
        destinations(port).filter(|prefix| self.prefixes.contains(prefix))
    }

    /// Stands for an address: two with the same neighbourhood are reached by the same ports.
    pub(super) fn neighbourhood(&self, address: IpAddr) -> Option<Cidr> {
        around(&self.lengths, address).find(|prefix| self.prefixes.contains(prefix))
    }

    /// The subnets on which a card's addresses are of no use to any other host.
    pub(super) fn stranded(&self, card: &Card) -> Vec<Cidr> {
        let is_stranded =
            |&(port, at): &_| self.is_contested(at) || self.outlets(port).next().is_none();
        let ports = addressed(card).filter(is_stranded);
        ports
            .filter_map(|(port, _)| port.address.map(Cidr::subnet))
            .collect()
    }

    pub(super) fn is_contested(&self, address: IpAddr) -> bool {
        self.contested.contains(&address)
    }

    /// IPv4 where all have it, else IPv6: on their best networks if possible, else on any.
    fn common_family(&self, cards: &[Card]) -> Option<Family> {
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
        let kinds: HashSet<_> = cards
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
