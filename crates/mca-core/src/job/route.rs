//! The lanes between two cards, derived alike at both ends.

use std::cmp::Reverse;

use super::agree::{self, AgreeError};
use super::card::Trouble;
use super::{Card, Claim, Port, PortRole, Watch};
use crate::Family;
use crate::machine::Fabric;
use crate::select::Role;
use crate::select::narrow::SLOWEST_RATIO;
use crate::select::words::way;

/// How two processes reach each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The `am` lane first. Both ends have the same pairs in the same order, with the same flags.
    pub lanes: Vec<RouteLane>,
    /// Where to hear of the peer's death, if the first lane cannot tell. It carries nothing, and is
    /// the same pair at both ends.
    pub watch: Option<RouteLane>,
    /// The cause, if one of the hosts has a better fabric than the one used.
    pub degraded: Option<String>,
}

/// One port of each card. No port is in two of a route's `lanes`.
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
    agree::compatible(first, second)?;
    if mine.0.identity.id == theirs.0.identity.id {
        return Ok(Route::default());
    }
    let lanes = lanes(mine, theirs, family, |_| true);
    let Some(am) = lanes.first() else {
        return Err(agree::apart((None, first), (None, second)));
    };
    let degraded = degraded(first, second, &mine.0.ports[am.local]);
    Ok(Route {
        watch: watch(mine, theirs, family, am),
        lanes,
        degraded,
    })
}

fn watch(mine: &Card, theirs: &Card, family: Option<Family>, am: &RouteLane) -> Option<RouteLane> {
    let (first, second) = in_order(mine, theirs);
    let here = usize::from(!std::ptr::eq(first, mine));
    let mut watched = [&mine.0.ports[am.local], &theirs.0.ports[am.remote]];
    watched.rotate_left(here);
    if watched.iter().all(|port| port.watch != Watch::Needs) {
        return None;
    }
    let mut pairs: Vec<_> = pairs(first, second, Card::ports)
        .filter(|pair| !pair.any(|port| port.watch != Watch::Gives))
        .collect();
    // The lane's own addresses are known to reach each other.
    keep_least(&mut pairs, |pair| {
        let ends = pair.ends.iter().zip(watched);
        let ip = |port: &Port| port.address.map(|at| at.address());
        ends.filter(|(end, own)| ip(end) != ip(own)).count()
    });
    keep_best(&mut pairs, family, first.shares_host(second));
    Some(pairs.first()?.lane(here, false, false))
}

/// The order that both ends put two cards in, so that they break ties alike.
fn in_order<'a>(a: &'a Card, b: &'a Card) -> (&'a Card, &'a Card) {
    if a.0.identity.id <= b.0.identity.id {
        (a, b)
    } else {
        (b, a)
    }
}

/// How directly two ports reach each other, the most direct first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    SameAddress,
    Direct,
    Routed,
}

/// Two ports that can talk.
#[derive(Clone, Copy)]
struct Pair<'a> {
    index: [usize; 2],
    ends: [&'a Port; 2],
    reach: Reach,
}

impl Pair<'_> {
    fn bandwidth(&self) -> Option<u64> {
        self.ends.iter().filter_map(|port| port.bandwidth).min()
    }

    fn family(&self) -> Option<Family> {
        self.ends.iter().find_map(|port| port.family())
    }

    /// As the end at `here` sees it.
    fn lane(&self, here: usize, am_bw: bool, rma_bw: bool) -> RouteLane {
        RouteLane {
            local: self.index[here],
            remote: self.index[1 - here],
            bandwidth: self.bandwidth(),
            am_bw,
            rma_bw,
        }
    }

    fn any(&self, test: impl Fn(&Port) -> bool) -> bool {
        self.ends.into_iter().any(test)
    }

    /// Whether this adds a path to `other`: another NIC at each end, and one that traffic keeps to.
    fn is_independent_of(&self, other: &Self) -> bool {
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
    if port.fabric == Fabric::Memory {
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
            .any(|end| end.bandwidth.is_some_and(|rate| rate < least))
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
    let by_gateway = port.way_to(other)? | their.way_to(own)?;
    Some(if by_gateway {
        Reach::Routed
    } else {
        Reach::Direct
    })
}

fn pairs<'a>(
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
            })
        })
    })
}

pub(super) fn can_talk(a: &Card, b: &Card) -> bool {
    pairs(a, b, Card::lane_ports).any(|pair| !pair.any(|port| port.standing == PortRole::Companion))
}

fn keep_least<'a, K: Ord>(pairs: &mut Vec<Pair<'a>>, key: impl Fn(&Pair<'a>) -> K) {
    if let Some(least) = pairs.iter().map(&key).min() {
        pairs.retain(|pair| key(pair) == least);
    }
}

/// The lanes between two cards over the ports that `allowed` passes; none if they cannot talk.
pub(super) fn lanes(
    mine: &Card,
    theirs: &Card,
    family: Option<Family>,
    allowed: impl Fn(&Port) -> bool,
) -> Vec<RouteLane> {
    let (first, second) = in_order(mine, theirs);
    let mut pairs: Vec<_> = pairs(first, second, Card::lane_ports)
        .filter(|pair| pair.ends.into_iter().all(&allowed))
        .collect();
    let companions: Vec<_> = pairs
        .extract_if(.., |pair| {
            pair.any(|port| port.standing == PortRole::Companion)
        })
        .collect();
    keep_best(&mut pairs, family, first.shares_host(second));
    let Some(&am) = pairs.first() else {
        return Vec::new();
    };

    let limits = first.0.limits.shared(second.0.limits);
    let has_remote_memory = !am.any(|port| !port.remote_memory);
    let wanted = if am.ends[0].leaves_host() {
        limits.most_nics(has_remote_memory)
    } else {
        1
    };
    let mut taken = vec![am];
    for pair in &pairs[1..] {
        let is_near = !pair.any(|port| port.standing == PortRole::Far);
        let is_alike = pair.ends[0].kind() == am.ends[0].kind();
        if taken.len() < wanted
            && is_near
            && is_alike
            && taken.iter().all(|lane| pair.is_independent_of(lane))
        {
            taken.push(*pair);
        }
    }

    let slots = limits.slots(taken.len(), has_remote_memory);
    let here = usize::from(!std::ptr::eq(first, mine));
    // The `am` lane's link carries both kinds, whether or not a slot was left to say so.
    let carries = |role, nic| match nic {
        0 => role == Role::AmBw || limits.width(role, has_remote_memory) > 0,
        _ => slots.contains(&(role, nic)),
    };
    let lanes = taken.iter().enumerate();
    let mut lanes: Vec<_> = lanes
        .map(|(nic, pair)| pair.lane(here, carries(Role::AmBw, nic), carries(Role::RmaBw, nic)))
        .collect();
    let beside = companions.iter().find(|pair| {
        let is_new = taken
            .iter()
            .all(|lane| lane.index[0] != pair.index[0] && lane.index[1] != pair.index[1]);
        is_new && pair.ends[0].fabric == am.ends[0].fabric
    });
    lanes.extend(
        beside
            .filter(|_| limits.has_room_beside(taken.len(), has_remote_memory))
            .map(|pair| pair.lane(here, false, true)),
    );
    lanes
}

/// Applies the rules of selection to pairs, and puts what is left in order.
fn keep_best(pairs: &mut Vec<Pair>, family: Option<Family>, this_host: bool) {
    let family = family.unwrap_or(Family::Ipv4);
    keep_least(pairs, |pair| {
        let fabric = pair.ends[0].fabric;
        (
            fabric != Fabric::Memory,
            !pair.any(|port| port.claim == Claim::Asked),
            pair.any(|port| port.claim == Claim::Reserve),
            fabric.tier(this_host),
            pair.any(|port| port.is_virtual),
            pair.any(|port| port.address.is_some_and(|at| at.is_link_local())),
            pair.family().is_some_and(|own| own != family),
        )
    });
    let fastest = pairs.iter().filter_map(Pair::bandwidth).max().unwrap_or(0);
    pairs.retain(|pair| {
        pair.bandwidth()
            .is_none_or(|own| own.saturating_mul(SLOWEST_RATIO) >= fastest)
    });
    keep_least(pairs, |pair| pair.reach);
    // Each card lists its best port first, so the least sum suits both ends best.
    pairs.sort_by_key(|pair| {
        let [i, j] = pair.index;
        (i + j, Reverse(pair.bandwidth()), i)
    });
}

fn degraded(first: &Card, second: &Card, used: &Port) -> Option<String> {
    let better = [first, second]
        .map(|card| card.0.fabric)
        .into_iter()
        .min_by_key(|fabric| fabric.tier(false))?;
    if first.shares_host(second)
        || !better.is_rdma()
        || better.tier(false) >= used.fabric.tier(false)
    {
        return None;
    }
    // Only the host at fault is named, so that all its peers give one warning.
    let lack = |card: &Card| match &card.0.trouble {
        Some(Trouble::Degraded(cause)) => Some(format!("{} is {cause}", card.host())),
        _ => (card.0.fabric != better).then(|| {
            format!(
                "{} has no {better}; leave it out, or set transport_require=rdma to fail instead",
                card.host()
            )
        }),
    };
    let mut hosts = [first, second];
    hosts.sort_by_key(|card| card.host());
    let cause = hosts.into_iter().find_map(lack).unwrap_or_else(|| {
        let [a, b] = hosts.map(Card::host);
        format!("{a} and {b} share no transport, address format or subnet on {better}; give them one in common")
    });
    Some(format!(
        "degraded: a peer is reached by {}, not by {better}, because {cause}",
        way(&used.transport, used.fabric)
    ))
}
