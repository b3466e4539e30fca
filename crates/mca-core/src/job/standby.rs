//! The paths that a pair keeps for when its lanes fail.

use super::card::Card;
use super::pairs::{Pair, pairs, rank};
use crate::Family;
use crate::select::port::Port;

/// Plain sockets, which cost next to nothing while they are unused.
pub(super) fn is_plain(port: &Port) -> bool {
    port.native && !port.fabric().is_rdma()
}

/// The best plain pairs beside `lanes`, of two cards that are in order.
///
/// Each kind of network gets one before any gets a second, since its ports may all fail together.
pub(super) fn standbys<'a>(
    first: &'a Card,
    second: &'a Card,
    family: Option<Family>,
    lanes: &[(Pair<'a>, [bool; 2])],
) -> Vec<Pair<'a>> {
    let this_host = first.shares_host(second);
    let mut most = usize::from(first.0.limits.shared(second.0.limits).standby);
    if this_host {
        // Only RDMA needs a port to be up there, and sockets never fail.
        let needs_port = lanes.iter().any(|(lane, _)| lane.merit.fabric.is_rdma());
        most = most.min(needs_port.into());
    }
    let is_apart = |own: &Pair, other: &Pair| {
        let shares_a_port = own.index[0] == other.index[0] || own.index[1] == other.index[1];
        !shares_a_port && (other.any(|port| !is_plain(port)) || own.is_independent_of(other))
    };
    let mut left: Vec<_> = pairs(first, second, Card::lane_ports)
        .filter(|pair| pair.ends.into_iter().all(is_plain))
        .filter(|pair| lanes.iter().all(|(lane, _)| is_apart(pair, lane)))
        .collect();
    // With each, its place among its equals, and how many kinds of network are better.
    let mut ranked = Vec::new();
    while !left.is_empty() && ranked.iter().filter(|&&(place, _, _)| place == 0).count() < most {
        let mut equals = left.clone();
        rank(&mut equals, family, this_host);
        left.retain(|pair| equals.iter().all(|it| it.index != pair.index));
        let (better, mut place) = (ranked.len(), 0);
        for pair in equals {
            if ranked.iter().all(|(_, _, other)| is_apart(&pair, other)) {
                ranked.push((place, better, pair));
                place += 1;
            }
        }
    }
    ranked.sort_by_key(|&(place, better, _)| (place, better));
    ranked.truncate(most);
    ranked.sort_by_key(|&(place, better, _)| (better, place));
    ranked.into_iter().map(|(_, _, pair)| pair).collect()
}
