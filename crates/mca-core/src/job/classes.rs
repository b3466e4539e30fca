//! Finds the pairs of a job that cannot talk, without trying every pair.
//!
//! Cards that no rule could tell apart form a class, and only classes are paired. So the work is
//! linear in ranks, even where every host has its own address and subnet.

use std::hash::Hash;
use std::net::IpAddr;

use foldhash::HashMap;

use super::card::Card;
use super::pairs::can_talk;
use super::survey::Survey;
use crate::Family;
use crate::machine::{Cidr, Fabric};
use crate::select::port::{PortRole, covers};

/// The first card of a class, and the first that lies apart from it.
type Witnesses = (usize, Option<usize>);

/// Sorts cards into classes, in order of their first members.
struct Classes<K> {
    index: HashMap<K, usize>,
    witnesses: Vec<Witnesses>,
}

impl<K: Hash + Eq> Classes<K> {
    fn new() -> Self {
        Self {
            index: HashMap::default(),
            witnesses: Vec::new(),
        }
    }

    fn add(&mut self, key: K, card: usize, are_apart: impl Fn(usize, usize) -> bool) {
        let class = *self.index.entry(key).or_insert(self.witnesses.len());
        match self.witnesses.get_mut(class) {
            None => self.witnesses.push((card, None)),
            Some((first, other @ None)) if are_apart(*first, card) => *other = Some(card),
            Some(_) => {}
        }
    }
}

/// For each two classes, and each class with itself, two cards that lie apart, if there are any.
fn representatives(
    classes: &[Witnesses],
    are_apart: impl Fn(usize, usize) -> bool + Copy,
) -> impl Iterator<Item = [usize; 2]> {
    let pairs = (0..classes.len())
        .flat_map(move |i| classes[i..].iter().map(move |second| (classes[i], *second)));
    pairs.filter_map(move |((a, other_a), (b, other_b))| {
        let options = [
            Some([a, b]),
            other_b.map(|b| [a, b]),
            other_a.map(|a| [a, b]),
        ];
        let [a, b] = options
            .into_iter()
            .flatten()
            .find(|&[a, b]| a != b && are_apart(a, b))?;
        Some([a.min(b), a.max(b)])
    })
}

/// Up to `limit` pairs that cannot talk, each standing for two classes.
pub(super) fn broken_pairs(cards: &[Card], survey: &Survey, limit: usize) -> Vec<[usize; 2]> {
    let on_two_hosts = |a: usize, b: usize| survey.host_of[a] != survey.host_of[b];
    let without_shared_memory = |a: usize, b: usize| !cards[a].shares_memory(&cards[b]);
    let is_broken = |&[a, b]: &[usize; 2]| !can_talk(&cards[a], &cards[b]);

    let remote = remote_classes(cards, survey);
    let mut broken: Vec<_> = representatives(&remote, on_two_hosts)
        .filter(is_broken)
        .take(limit)
        .collect();

    let mut by_host: Vec<_> = (0..cards.len()).collect();
    by_host.sort_by_key(|&card| survey.host_of[card]);
    for neighbours in by_host
        .chunk_by(|&a, &b| !on_two_hosts(a, b))
        .filter(|host| host.len() > 1)
    {
        // Classes are paired once by any two members, and once by two that share no memory.
        let (mut any, mut divided) = (Classes::new(), Classes::new());
        for &card in neighbours {
            let ports = cards[card]
                .lane_ports()
                .iter()
                .filter(|port| port.role != PortRole::Companion);
            let mut kinds: Vec<_> = ports.map(|port| (port.kind(), port.merit.family)).collect();
            kinds.dedup();
            any.add(kinds.clone(), card, |_, _| true);
            divided.add(kinds, card, without_shared_memory);
        }
        let pairs = representatives(&any.witnesses, |_, _| true);
        let pairs = pairs.chain(representatives(&divided.witnesses, without_shared_memory));
        broken.extend(pairs.filter(is_broken).take(limit - broken.len()));
    }
    broken.dedup();
    broken
}

/// All that decides which ports of other hosts a port can talk to.
#[derive(PartialEq, Eq, Hash)]
struct Signature<'a> {
    kind: (Fabric, &'a str, &'a str),
    /// Set only where some card has a least bandwidth.
    bandwidth: Option<u64>,
    family: Option<Family>,
    neighbourhood: Option<Cidr>,
    outlets: Vec<Cidr>,
    contested: Option<IpAddr>,
}

impl Signature<'_> {
    /// Whether any two such ports can talk.
    fn reaches_its_like(&self, least_bandwidth: u64) -> bool {
        let is_routed = |own: Cidr| self.outlets.iter().any(|&outlet| covers(outlet, own));
        let is_joined = self.family.is_none() || self.neighbourhood.is_some_and(is_routed);
        is_joined
            && self.contested.is_none()
            && self.bandwidth.is_none_or(|rate| rate >= least_bandwidth)
    }
}

/// The classes for talk between hosts; none where one network plainly joins them all.
fn remote_classes(cards: &[Card], survey: &Survey) -> Vec<Witnesses> {
    let least_bandwidth = cards
        .iter()
        .map(|card| card.0.min_bandwidth)
        .max()
        .unwrap_or(0);
    let mut signatures: HashMap<Signature, usize> = HashMap::default();
    let mut classes = Classes::new();
    let mut holders = Vec::new();
    for (index, card) in cards.iter().enumerate() {
        let mut own = Vec::new();
        for port in card
            .lane_ports()
            .iter()
            .filter(|port| port.leaves_host() && port.role != PortRole::Companion)
        {
            let address = port.address.map(Cidr::address);
            let signature = Signature {
                kind: port.kind(),
                bandwidth: port.merit.rate.filter(|_| least_bandwidth > 0),
                family: port.merit.family,
                neighbourhood: address.and_then(|address| survey.neighbourhood(address)),
                outlets: port
                    .address
                    .map(|at| survey.outlets(at, &port.routes).collect())
                    .unwrap_or_default(),
                contested: address.filter(|&address| survey.is_contested(address)),
            };
            let next = signatures.len();
            own.push(*signatures.entry(signature).or_insert(next));
        }
        own.sort_unstable();
        own.dedup();
        holders.resize(signatures.len(), 0);
        own.iter().for_each(|&signature| holders[signature] += 1);
        let contested: Vec<_> = card
            .0
            .held
            .iter()
            .filter(|&&address| survey.is_contested(address))
            .collect();
        classes.add((own, contested, card.0.min_bandwidth), index, |a, b| {
            survey.host_of[a] != survey.host_of[b]
        });
    }
    let joins_all = |(signature, &id): (&Signature, &usize)| {
        holders[id] == cards.len() && signature.reaches_its_like(least_bandwidth)
    };
    if signatures.iter().any(joins_all) {
        Vec::new()
    } else {
        classes.witnesses
    }
}
