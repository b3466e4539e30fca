//! Which links are tested, and which of them at the same time.

use std::collections::{BTreeSet, HashMap};

use super::cluster::{End, Link};
use super::networks::Network;

/// A network of more ports than this is sampled.
pub(super) const MOST_FOR_ALL_PAIRS: usize = 16;
/// How many partners a port then has: enough to tell its own fault from theirs.
pub(super) const PARTNERS: usize = 6;

/// Both directions of each pair to test, in an order that packs into few rounds.
pub(super) fn links(networks: &[Network], talks: &impl Fn(End, End) -> bool) -> Vec<Link> {
    let mut links = Vec::new();
    for (network, Network { ends, .. }) in networks.iter().enumerate() {
        let can_pair = |&(a, b): &(End, End)| a.host != b.host && talks(a, b);
        let round = |turn| tournament(ends.len(), turn).map(|(a, b)| (ends[a], ends[b]));
        let rounds = turns(ends.len()).into_iter();
        let mut rounds =
            Vec::from_iter(rounds.map(|turn| Vec::from_iter(round(turn).filter(can_pair))));
        // Routes may keep a port from all the partners that the sample gave it.
        let mut paired = BTreeSet::from_iter(rounds.iter().flatten().flat_map(|&(a, b)| [a, b]));
        for &end in ends {
            if paired.insert(end) {
                let pairs = ends.iter().map(|&other| (end, other)).filter(can_pair);
                let pairs = Vec::from_iter(pairs.take(PARTNERS));
                paired.extend(pairs.iter().map(|pair| pair.1));
                rounds.push(pairs);
            }
        }
        for round in rounds {
            let link = |from, to| Link { network, from, to };
            links.extend(round.iter().map(|&(a, b)| link(a, b)));
            links.extend(round.iter().map(|&(a, b)| link(b, a)));
        }
    }
    links
}

/// How many turns it takes for each of `count` players to meet every other.
fn all_turns(count: usize) -> usize {
    count.saturating_sub(1) | 1
}

/// A sample's turns are unevenly spaced, so a port's partners are in different racks.
fn turns(count: usize) -> Vec<usize> {
    let all = all_turns(count);
    match count {
        ..=MOST_FOR_ALL_PAIRS => (0..all).collect(),
        _ => (0..PARTNERS)
            .map(|k| k + k * k * all / (PARTNERS * PARTNERS))
            .collect(),
    }
}

/// One turn of a round-robin tournament, by the circle method.
fn tournament(count: usize, turn: usize) -> impl Iterator<Item = (usize, usize)> {
    let ring = all_turns(count);
    let across =
        (1..=ring / 2).map(move |step| ((turn + step) % ring, (turn + ring - step) % ring));
    across.chain((ring < count).then_some((turn, ring)))
}

/// Rounds in which a host uses one port, for any number of partners.
pub(super) fn by_port(links: &[Link]) -> Vec<Vec<Link>> {
    pack(links, usize::MAX, |busy, wanted| busy == wanted)
}

/// Rounds of at most `width` links, in which a host has one partner.
pub(super) fn disjoint(links: &[Link], width: usize) -> Vec<Vec<Link>> {
    pack(links, width, |_, _| false)
}

/// Puts each link in the first round where both its hosts are free, or busy with a port that `suits`.
fn pack(links: &[Link], width: usize, suits: impl Fn(usize, usize) -> bool) -> Vec<Vec<Link>> {
    let mut rounds: Vec<(Vec<Link>, HashMap<usize, usize>)> = Vec::new();
    for &link in links {
        let ends = [link.from, link.to];
        let fits = |(round, busy): &(Vec<Link>, HashMap<usize, usize>)| {
            let is_free = |end: &End| {
                busy.get(&end.host)
                    .is_none_or(|&port| suits(port, end.port))
            };
            round.len() < width && ends.iter().all(is_free)
        };
        let (round, busy) = match rounds.iter().position(fits) {
            Some(at) => &mut rounds[at],
            None => rounds.push_mut(Default::default()),
        };
        round.push(link);
        busy.extend(ends.map(|end| (end.host, end.port)));
    }
    rounds.into_iter().map(|(round, _)| round).collect()
}
