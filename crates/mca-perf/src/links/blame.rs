//! From bad links to the fewest ports that explain them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::cluster::{End, Link};

/// A port's links in one direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Side {
    In,
    Out,
}

/// A port, and the bad links that it answers for.
#[derive(Debug)]
pub(super) struct Culprit {
    pub(super) end: End,
    pub(super) inward: Vec<Link>,
    pub(super) outward: Vec<Link>,
    /// The ports that it was tried with.
    pub(super) partners: usize,
    /// Whether it works both ways with one of those.
    pub(super) has_friend: bool,
}

impl Culprit {
    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        self.inward.iter().chain(&self.outward).copied()
    }

    /// The other ends of its bad links.
    pub(super) fn victims(&self) -> BTreeSet<End> {
        let other = |link: Link| {
            if link.to == self.end {
                link.from
            } else {
                link.to
            }
        };
        self.links().map(other).collect()
    }
}

#[derive(Default)]
struct Tally {
    tried: usize,
    bad: usize,
    unexplained: BTreeSet<Link>,
}

fn sides(link: Link) -> [(End, Side); 2] {
    [(link.to, Side::In), (link.from, Side::Out)]
}

/// `links` are those of one network that were tried, each with whether it is bad.
///
/// The side of a port with the largest share of bad links is blamed for them, and so on until none is left.
pub(super) fn culprits(links: impl Iterator<Item = (Link, bool)>) -> Vec<Culprit> {
    let mut tallies = BTreeMap::<_, Tally>::new();
    let mut partners = BTreeMap::<_, BTreeMap<_, bool>>::new();
    for (link, is_bad) in links {
        for (end, other) in [(link.to, link.from), (link.from, link.to)] {
            *partners.entry(end).or_default().entry(other).or_default() |= is_bad;
        }
        for side in sides(link) {
            let tally = tallies.entry(side).or_default();
            tally.tried += 1;
            tally.bad += usize::from(is_bad);
            tally.unexplained.extend(is_bad.then_some(link));
        }
    }
    let mut culprits = BTreeMap::<End, Culprit>::new();
    loop {
        tallies.retain(|_, tally| !tally.unexplained.is_empty());
        let guilt = |&(&(end, side), tally): &(&(End, Side), &Tally)| {
            let share = tally.bad * 1000 / tally.tried;
            // Of equals, a port that is at fault anyway, and then the receiver, since firewalls guard the way in.
            (
                share,
                tally.unexplained.len(),
                culprits.contains_key(&end),
                Reverse(side),
            )
        };
        let Some((&(end, side), tally)) = tallies.iter().max_by_key(guilt) else {
            return culprits.into_values().collect();
        };
        let explained = Vec::from_iter(tally.unexplained.iter().copied());
        for &link in &explained {
            for side in sides(link) {
                tallies.entry(side).or_default().unexplained.remove(&link);
            }
        }
        let culprit = culprits.entry(end).or_insert(Culprit {
            end,
            inward: Vec::new(),
            outward: Vec::new(),
            partners: partners[&end].len(),
            has_friend: partners[&end].values().any(|is_bad| !is_bad),
        });
        match side {
            Side::In => culprit.inward = explained,
            Side::Out => culprit.outward = explained,
        }
    }
}
