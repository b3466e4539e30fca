//! The lanes between two cards, derived alike at both ends.

use super::agree::{self, AgreeError};
use super::card::Card;
use super::pairs::{Pair, in_order, pairs, rank};
use super::standby::standbys;
use crate::Family;
use crate::select::Role;
use crate::select::port::{Port, PortRole, Watch};
use crate::words::way;

/// How two processes reach each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The `am` lane first. Both ends have the same pairs in the same order, with the same flags.
    pub lanes: Vec<RouteLane>,
    /// What to use if all of those fail, the best first.
    pub standbys: Vec<RouteLane>,
    /// Where to hear of the peer's death, if the first lane cannot tell. It carries nothing, and is
    /// the same pair at both ends.
    pub watch: Option<RouteLane>,
    /// The cause, if one of the hosts has something faster than what is used.
    pub degraded: Option<String>,
}

/// One port of each card. No port is in two of a route's `lanes` and `standbys`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteLane {
    /// The index of this end's port.
    pub local: usize,
    /// The index of the peer's port.
    pub remote: usize,
    /// Bits per second at the slower end.
    pub bandwidth: Option<u64>,
    /// Whether it carries large messages in pieces.
    pub am_bw: bool,
    /// Whether it carries zero-copy transfers.
    pub rma_bw: bool,
}

/// The lanes from `mine` to `theirs`; none if they are the same card.
///
/// `family` is the job's, from [`agree`](super::agree()), or `None` for a peer added later.
///
/// # Errors
/// If the two cannot talk, or differ in a parameter that must be equal.
pub fn route(mine: &Card, theirs: &Card, family: Option<Family>) -> Result<Route, AgreeError> {
    let (first, second) = in_order(mine, theirs);
    agree::consistent([(None, first), (None, second)].into_iter())?;
    if mine.0.identity.id == theirs.0.identity.id {
        return Ok(Route::default());
    }
    let (_, taken) = lanes(first, second, family, |_| true);
    let Some((am, _)) = taken.first() else {
        return Err(agree::apart((None, first), (None, second)));
    };
    let here = usize::from(!std::ptr::eq(first, mine));
    let lane = |(pair, [am_bw, rma_bw]): (Pair, [bool; 2])| RouteLane {
        local: pair.index[here],
        remote: pair.index[1 - here],
        bandwidth: pair.merit.rate,
        am_bw,
        rma_bw,
    };
    let standbys = standbys(first, second, family, &taken).into_iter();
    Ok(Route {
        standbys: standbys.map(|pair| lane((pair, [false; 2]))).collect(),
        watch: watch(first, second, family, am).map(|pair| lane((pair, [false; 2]))),
        degraded: degraded([first, second], am),
        lanes: taken.into_iter().map(lane).collect(),
    })
}

fn watch<'a>(
    first: &'a Card,
    second: &'a Card,
    family: Option<Family>,
    am: &Pair,
) -> Option<Pair<'a>> {
    if !am.any(|port| port.watch == Watch::Needs) {
        return None;
    }
    let mut pairs: Vec<_> = pairs(first, second, Card::ports)
        .filter(|pair| !pair.any(|port| port.watch != Watch::Gives))
        .collect();
    // The lane's own addresses are known to reach each other.
    let ip = |port: &Port| port.address.map(|at| at.address());
    let unproven = |pair: &Pair| {
        (0..2)
            .filter(|&end| ip(pair.ends[end]) != ip(am.ends[end]))
            .count()
    };
    let fewest = pairs.iter().map(unproven).min();
    pairs.retain(|pair| Some(unproven(pair)) == fewest);
    rank(&mut pairs, family, first.shares_host(second));
    pairs.first().copied()
}

/// Over the ports that `allowed` passes: the best pairs of two cards that are in order, and those
/// that get a lane, each with whether it is `am_bw` and `rma_bw`.
pub(super) fn lanes<'a>(
    first: &'a Card,
    second: &'a Card,
    family: Option<Family>,
    allowed: impl Fn(&Port) -> bool,
) -> (Vec<Pair<'a>>, Vec<(Pair<'a>, [bool; 2])>) {
    let (companions, mut pairs): (Vec<_>, Vec<_>) = pairs(first, second, Card::lane_ports)
        .filter(|pair| pair.ends.into_iter().all(&allowed))
        .partition(|pair| pair.any(|port| port.role == PortRole::Companion));
    rank(&mut pairs, family, first.shares_host(second));
    let Some(&am) = pairs.first() else {
        return Default::default();
    };
    pairs.retain(|pair| pair.ends[0].kind() == am.ends[0].kind());

    let limits = first.0.limits.shared(second.0.limits);
    let has_remote_memory = !am.any(|port| !port.remote_memory);
    let wanted = if am.ends[0].leaves_host() {
        limits.most_nics(has_remote_memory)
    } else {
        1
    };
    let mut taken = vec![am];
    for pair in pairs
        .iter()
        .filter(|pair| !pair.any(|port| port.role == PortRole::Far))
    {
        if taken.len() < wanted && taken.iter().all(|lane| pair.is_independent_of(lane)) {
            taken.push(*pair);
        }
    }

    let slots = limits.slots(taken.len(), has_remote_memory);
    // The `am` lane's link carries both kinds, whether or not a slot was left to say so.
    let carries = |role, nic| match nic {
        0 => role == Role::AmBw || limits.width(role, has_remote_memory) > 0,
        _ => slots.contains(&(role, nic)),
    };
    let roles = |nic| [Role::AmBw, Role::RmaBw].map(|role| carries(role, nic));
    let mut lanes: Vec<_> = taken.iter().copied().zip((0..).map(roles)).collect();
    let beside = companions.into_iter().find(|pair| {
        let is_apart =
            |lane: &Pair| lane.index[0] != pair.index[0] && lane.index[1] != pair.index[1];
        taken.iter().all(is_apart) && pair.merit.fabric == am.merit.fabric
    });
    let beside = beside.filter(|_| limits.has_room_beside(taken.len(), has_remote_memory));
    lanes.extend(beside.map(|pair| (pair, [false, true])));
    (pairs, lanes)
}

fn degraded(cards: [&Card; 2], am: &Pair) -> Option<String> {
    let mut ends = [0, 1].map(|end| (cards[end], am.ends[end]));
    ends.sort_by_key(|(card, _)| (!card.0.best.fabric.is_rdma(), card.host()));
    let (faster, used) = ends
        .into_iter()
        .find(|(card, port)| card.0.best.beats(port.merit))?;
    if cards[0].shares_host(cards[1]) {
        return None;
    }
    let (best, better) = (&faster.0.best, faster.0.best.beside(used.fabric()));
    let (by, insist) = match best.fabric.is_rdma() <= used.fabric().is_rdma() {
        true => (
            format!("{} on {}", used.transport, used.nic),
            "transport_min_bandwidth",
        ),
        false => (
            way(&used.transport, used.fabric()),
            "transport_require=rdma",
        ),
    };
    // Only the host at fault is named, so that all its peers give one warning.
    let lack = |(card, port): (&Card, &Port)| {
        match &card.0.best.degraded {
        Some(cause) => Some(format!("{} is {cause}", card.host())),
        None => (!card.0.best.beats(port.merit)).then(|| {
            format!("{} has no {better} that works; mend it, leave it out, or set {insist} to fail instead", card.host())
        }),
    }
    };
    let cause = ends.into_iter().find_map(lack).unwrap_or_else(|| {
        let [a, b] = ends.map(|(card, _)| card.host());
        format!("{a} and {b} share no transport, address family or subnet on {better}; give them one in common")
    });
    Some(format!(
        "degraded: a peer is reached by {by}, not by {better}, because {cause}"
    ))
}
