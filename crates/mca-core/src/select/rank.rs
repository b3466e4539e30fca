//! The one ranking of networks, for the ports of a host and for pairs of ports alike.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::Family;
use crate::machine::Fabric;

/// Sockets on a port that is up to this many times slower still add to a large message.
const SLOWEST_RATIO: u64 = 4;

/// What Ethernet of unknown speed is taken for. It is mostly a hypervisor's, and far from slow.
const ASSUMED_RATE: u64 = 10_000_000_000;

/// How much its owner wants a port's transport, the most first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Claim {
    Asked,
    Ordinary,
    /// Sockets through a library that nobody asked for: slower to start, and no faster.
    Reserve,
}

/// All that ranks a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Merit {
    pub(crate) claim: Claim,
    pub(crate) fabric: Fabric,
    pub(crate) family: Option<Family>,
    pub(crate) is_virtual: bool,
    pub(crate) is_link_local: bool,
    /// It has neither hardware nor a gateway, so it likely leads only to this host's guests.
    pub(crate) is_inner: bool,
    pub(crate) is_wireless: bool,
    /// Its line rate, within what its PCI link carries.
    pub(crate) rate: Option<u64>,
    pub(crate) slot_rate: Option<u64>,
    /// How many RDMA ports of its host have this fabric and family, and a like speed.
    pub(crate) rails: u16,
    /// The highest among its host's transports on this fabric.
    pub(crate) priority: i32,
}

impl Merit {
    /// That of a pair of ports of one kind, which is as good as its worse end.
    pub(crate) fn with(self, other: Self) -> Self {
        let least = |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b);
        Self {
            claim: match self.claim.min(other.claim) {
                Claim::Asked => Claim::Asked,
                _ => self.claim.max(other.claim),
            },
            fabric: self.fabric,
            family: self.family.or(other.family),
            is_virtual: self.is_virtual | other.is_virtual,
            is_link_local: self.is_link_local | other.is_link_local,
            is_inner: self.is_inner | other.is_inner,
            is_wireless: self.is_wireless | other.is_wireless,
            rate: least(self.rate, other.rate),
            slot_rate: least(self.slot_rate, other.slot_rate),
            rails: self.rails.min(other.rails),
            priority: self.priority.min(other.priority),
        }
    }

    /// The most that it can carry, as far as is known.
    pub(crate) fn bandwidth(self) -> Option<u64> {
        self.rate.or(self.slot_rate)
    }
}

/// Whether a speed is too far below another to be its equal.
pub(crate) fn is_slower(own: u64, other: u64) -> bool {
    own < other - other / 3
}

/// What one network loses to another by, in the order in which they are applied.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Rule {
    Claim,
    Fabric,
    Virtual,
    LinkLocal,
    Inner,
    Wireless,
    Rails,
    Speed,
    Priority,
    Family,
}

/// Ports or pairs being ranked. `lose` is told each loser, a winner and the rule.
struct Contest<'k, T, M, L> {
    kept: &'k mut Vec<T>,
    merit: M,
    lose: L,
}

impl<T: Copy, M: Fn(T) -> Merit, L: FnMut(T, T, Rule)> Contest<'_, T, M, L> {
    /// Drops those whose key `loses` to the least.
    fn sift<K: Ord>(
        &mut self,
        rule: Rule,
        key: impl Fn(Merit) -> K,
        loses: impl Fn(&K, &K) -> bool,
    ) {
        let key = |item| key((self.merit)(item));
        if let Some(&best) = self.kept.iter().min_by_key(|&&item| key(item)) {
            let least = key(best);
            let losers = self.kept.extract_if(.., |item| loses(&key(*item), &least));
            losers.for_each(|loser| (self.lose)(loser, best, rule));
        }
    }

    fn keep_least<K: Ord>(&mut self, rule: Rule, key: impl Fn(Merit) -> K) {
        self.sift(rule, key, K::ne);
    }

    /// What each is taken to deliver. A wide PCI link says little of a line rate, so it sets the
    /// pace only for want of any.
    fn speeds(&self) -> Option<impl Fn(Merit) -> u64 + use<T, M, L>> {
        let merits = || self.kept.iter().map(|&item| (self.merit)(item));
        let measured = merits().filter_map(|merit| merit.rate).max();
        let fastest = measured.or_else(|| merits().filter_map(|merit| merit.slot_rate).max())?;
        Some(move |merit: Merit| {
            let is_assumed = measured.is_some() && merit.fabric == Fabric::Ethernet;
            let most = if is_assumed { ASSUMED_RATE } else { fastest };
            (merit.rate).unwrap_or(merit.slot_rate.map_or(most, |slot| slot.min(most)))
        })
    }
}

/// Keeps the equals of the best network, in their order. Returns the slower ones that may still be
/// further lanes beside them.
pub(crate) fn keep_best<T: Copy>(
    kept: &mut Vec<T>,
    merit: impl Fn(T) -> Merit + Copy,
    family: Family,
    this_host: bool,
    lose: impl FnMut(T, T, Rule),
) -> Vec<T> {
    let mut all = Contest { kept, merit, lose };
    let tier = |merit: Merit| merit.fabric.tier(this_host);
    all.keep_least(Rule::Fabric, |it| it.fabric != Fabric::Memory);
    all.keep_least(Rule::Claim, |it| it.claim);
    all.keep_least(Rule::Fabric, |it| (!it.fabric.is_rdma()).then(|| tier(it)));
    all.keep_least(Rule::Virtual, |it| it.is_virtual);
    all.keep_least(Rule::LinkLocal, |it| it.is_link_local);
    all.keep_least(Rule::Inner, |it| it.is_inner);
    all.keep_least(Rule::Wireless, |it| it.is_wireless);
    let mut slower = Vec::new();
    if let Some(speed) = all.speeds() {
        // One fast card for storage must not displace a rail for each GPU.
        let total = |it| Reverse(speed(it).saturating_mul(it.rails.into()));
        all.sift(Rule::Rails, total, |own, most| own.0 < most.0 / 2);
        let fastest = all.kept.iter().map(|&item| speed(merit(item))).max();
        let is_spare = |item: &mut T| {
            let (own, fastest) = (speed(merit(*item)), fastest.unwrap_or(0));
            !merit(*item).fabric.is_rdma()
                && is_slower(own, fastest)
                && own >= fastest / SLOWEST_RATIO
        };
        slower.extend(all.kept.extract_if(.., is_spare));
        let speed = |it| Reverse(speed(it));
        all.sift(Rule::Speed, speed, |own, most| is_slower(own.0, most.0));
    }
    all.keep_least(Rule::Fabric, tier);
    // Nothing is known of a plugin's own fabric, so its transport's priority gives it its place.
    if (all.kept.iter()).any(|&item| matches!(merit(item).fabric, Fabric::Other(_))) {
        all.keep_least(Rule::Priority, |it| Reverse(it.priority));
    }
    all.keep_least(Rule::Rails, |it| Reverse(it.rails));
    all.keep_least(Rule::Family, |it| {
        it.family.is_some_and(|own| own != family)
    });
    all.keep_least(Rule::Fabric, |it| it.fabric);
    if let Some(&best) = all.kept.first() {
        let network = |item| (merit(item).fabric, merit(item).family);
        let unlike = slower.extract_if(.., |item| network(*item) != network(best));
        unlike.for_each(|loser| (all.lose)(loser, best, Rule::Speed));
    }
    slower
}
