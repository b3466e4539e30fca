//! Which ports of two cards can talk, and which of those pairs are best.

use std::cmp::Reverse;

use super::card::Card;
use crate::Family;
use crate::machine::{Cidr, Fabric};
use crate::select::port::{Port, PortRole};
use crate::select::rank::{Merit, keep_best};

/// The order that both ends put two cards in, so that they break ties alike.
pub(super) fn in_order<'a>(a: &'a Card, b: &'a Card) -> (&'a Card, &'a Card) {
    if a.0.identity.id <= b.0.identity.id {
        (a, b)
    } else {
        (b, a)
    }
}

/// How directly two ports reach each other, the most direct first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    SameAddress,
    Direct,
    Routed,
}

/// Two ports that can talk.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub(super) index: [usize; 2],
    pub(super) ends: [&'a Port; 2],
    reach: Reach,
    pub(super) merit: Merit,
}

impl Pair<'_> {
    pub(super) fn any(&self, test: impl Fn(&Port) -> bool) -> bool {
        self.ends.into_iter().any(test)
    }

    /// Whether this adds a path to `other`: another NIC at each end, and one that traffic keeps to.
    pub(super) fn is_independent_of(&self, other: &Self) -> bool {
        self.ends.iter().zip(other.ends).all(|(a, b)| {
            let one_subnet = a
                .address
                .zip(b.address)
                .is_some_and(|(a, b)| a.subnet() == b.subnet());
            a.nic != b.nic && (!one_subnet || (a.binds_device && b.binds_device))
        })
    }
}

fn reach((card, port): (&Card, &Port), (peer, their): (&Card, &Port)) -> Option<Reach> {
    if port.kind() != their.kind() {
        return None;
    }
    if port.fabric() == Fabric::Memory {
        return card.shares_memory(peer).then_some(Reach::Direct);
    }
    let addresses = port.address.zip(their.address);
    if addresses.is_some_and(|(own, other)| own.family() != other.family()) {
        return None;
    }
    if card.shares_host(peer) {
        let same = addresses.is_some_and(|(own, other)| own == other);
        return Some(if same {
            Reach::SameAddress
        } else {
            Reach::Direct
        });
    }
    let least = card.0.min_bandwidth.max(peer.0.min_bandwidth);
    if !port.leaves_host()
        || [port, their]
            .iter()
            .any(|end| end.merit.rate.is_some_and(|rate| rate < least))
    {
        return None;
    }
    let Some((own, other)) = addresses.map(|(own, other)| (own.address(), other.address())) else {
        return Some(if port.plane == their.plane {
            Reach::Direct
        } else {
            Reach::Routed
        });
    };
    if own == other || card.holds(other) || peer.holds(own) {
        return None;
    }
    let by_gateway = port.way_to(Cidr::host(other))? | their.way_to(Cidr::host(own))?;
    Some(if by_gateway {
        Reach::Routed
    } else {
        Reach::Direct
    })
}

pub(super) fn pairs<'a>(
    first: &'a Card,
    second: &'a Card,
    ports: impl Fn(&'a Card) -> &'a [Port],
) -> impl Iterator<Item = Pair<'a>> {
    let theirs = ports(second);
    ports(first).iter().enumerate().flat_map(move |(i, a)| {
        theirs.iter().enumerate().filter_map(move |(j, b)| {
            let reach = reach((first, a), (second, b))?;
            Some(Pair {
                index: [i, j],
                ends: [a, b],
                reach,
                merit: a.merit.with(b.merit),
            })
        })
    })
}

pub(super) fn can_talk(a: &Card, b: &Card) -> bool {
    pairs(a, b, Card::lane_ports).any(|pair| !pair.any(|port| port.role == PortRole::Companion))
}

/// Keeps the best pairs, in order, and after them the slower ones that may be further lanes.
pub(super) fn rank(pairs: &mut Vec<Pair>, family: Option<Family>, this_host: bool) {
    // Each card lists its best port first, so the least sum suits both ends best.
    pairs.sort_by_key(|pair| {
        let [i, j] = pair.index;
        (pair.reach, i + j, Reverse(pair.merit.rate), i)
    });
    let family = family.unwrap_or(Family::Ipv4);
    let slower = keep_best(pairs, |pair| pair.merit, family, this_host, |_, _, _| {});
    pairs.extend(slower);
    let reach = pairs.first().map(|best| best.reach);
    pairs.retain(|pair| Some(pair.reach) == reach);
}
