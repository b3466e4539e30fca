//! Finds the pairs of a job that cannot talk, without trying every pair.
//!
//! Cards that no rule could tell apart form a class, and only classes are paired. So the work is
//! linear in ranks, even where every host has its own address and subnet.

use std::net::IpAddr;

use foldhash::HashMap;

use super::card::Card;
use super::pairs::can_talk;
use super::survey::Survey;
use crate::Family;
use crate::machine::{Cidr, Fabric};
use crate::select::port::{Port, PortRole};
use crate::words::grouped;

/// For each two classes, and each class with itself, two cards: ones that lie apart, if any do.
fn representatives<K>(
    classes: Vec<(K, Vec<usize>)>,
    are_apart: impl Fn(usize, usize) -> bool + Copy,
) -> impl Iterator<Item = [usize; 2]> {
    let witnesses = |(_, cards): (K, Vec<usize>)| {
        let other = cards[1..].iter().find(|&&it| are_apart(cards[0], it));
        [cards[0], *other.or(cards.get(1)).unwrap_or(&cards[0])]
    };
    let classes: Vec<_> = classes.into_iter().map(witnesses).collect();
    let count = classes.len();
    let pairs = (0..count).flat_map(move |i| (i..count).map(move |j| (i, j)));
    pairs.filter_map(move |(i, j)| {
        let ([a, other_a], [b, other_b]) = (classes[i], classes[j]);
        let options = [[a, b], [a, other_b], [other_a, b]].into_iter();
        let [a, b] = options
            .filter(|[a, b]| a != b)
            .min_by_key(|&[a, b]| !are_apart(a, b))?;
        Some([a.min(b), a.max(b)])
    })
}

fn ports(card: &Card) -> impl Iterator<Item = &Port> {
    let all = card.lane_ports().iter();
    all.filter(|port| port.role != PortRole::Companion)
}

/// Up to `limit` pairs that cannot talk, each standing for two classes.
pub(super) fn broken_pairs(cards: &[Card], survey: &Survey, limit: usize) -> Vec<[usize; 2]> {
    let on_two_hosts = |a: usize, b: usize| survey.host_of[a] != survey.host_of[b];
    let remote = representatives(remote_classes(cards, survey), on_two_hosts);

    let mut by_host: Vec<_> = (0..cards.len()).collect();
    by_host.sort_by_key(|&card| survey.host_of[card]);
    let hosts = by_host.chunk_by(|&a, &b| !on_two_hosts(a, b));
    let kinds = |card: usize| {
        Vec::from_iter(ports(&cards[card]).map(|port| (port.kind(), port.merit.family)))
    };
    let local = hosts.filter(|host| host.len() > 1).flat_map(|neighbours| {
        let classes = grouped(neighbours.iter().map(|&card| (kinds(card), card)));
        representatives(classes, |a, b| !cards[a].shares_memory(&cards[b]))
    });
    let pairs = remote.filter(|&[a, b]| on_two_hosts(a, b)).chain(local);
    let broken = pairs.filter(|&[a, b]| !can_talk(&cards[a], &cards[b]));
    broken.take(limit).collect()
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
        let is_routed = |own: Cidr| self.outlets.iter().any(|&outlet| outlet.covers(own));
        let is_joined = self.family.is_none() || self.neighbourhood.is_some_and(is_routed);
        is_joined
            && self.contested.is_none()
            && self.bandwidth.is_none_or(|rate| rate >= least_bandwidth)
    }
}

/// The classes for talk between hosts; none where one network plainly joins them all.
fn remote_classes(cards: &[Card], survey: &Survey) -> Vec<(impl Sized, Vec<usize>)> {
    let least = cards
        .iter()
        .map(|card| card.0.min_bandwidth)
        .max()
        .unwrap_or(0);
    let (mut ids, mut holders, mut classes) = (HashMap::default(), Vec::new(), Vec::new());
    for card in cards {
        let mut own = Vec::new();
        for port in ports(card).filter(|port| port.leaves_host()) {
            let address = port.address.map(Cidr::address);
            let signature = Signature {
                kind: port.kind(),
                bandwidth: port.merit.rate.filter(|_| least > 0),
                family: port.merit.family,
                neighbourhood: address.and_then(|address| survey.neighbourhood(address)),
                outlets: survey.outlets(port).collect(),
                contested: address.filter(|&address| survey.is_contested(address)),
            };
            let next = ids.len();
            own.push(*ids.entry(signature).or_insert(next));
        }
        own.sort_unstable();
        own.dedup();
        holders.resize(ids.len(), 0);
        own.iter().for_each(|&id| holders[id] += 1);
        classes.push(own);
    }
    if ids
        .iter()
        .any(|(signature, &id)| holders[id] == cards.len() && signature.reaches_its_like(least))
    {
        return Vec::new();
    }
    let keys = cards.iter().zip(classes).map(|(card, own)| {
        let contested = card.0.held.iter().filter(|&&at| survey.is_contested(at));
        (own, Vec::from_iter(contested), card.0.min_bandwidth)
    });
    grouped(keys.zip(0..))
}
