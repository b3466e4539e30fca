//! The one ranking of networks, for the ports of a host and for pairs of ports alike.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::machine::Fabric;
use crate::{Family, Reason};

/// A port up to this many times slower than sockets can still add to them, or come before them.
const SLOWEST_RATIO: u64 = 4;

/// What Ethernet of unknown speed is taken for. It is mostly a hypervisor's, and far from slow.
const ASSUMED_RATE: u64 = 10_000_000_000;

/// How much its owner wants a port's transport, the most first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Claim {
    Asked,
    Ordinary,
    /// Sockets through a library that nobody asked for: slower to start, and no faster.
    Reserve,
}

/// All that ranks a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// How many ports of its host add up with it: of this fabric and family, and a like speed.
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

    /// Its speed, if that is known and it is a wire that plainly leads to other hosts.
    fn socket_rate(self) -> Option<u64> {
        let is_doubtful = self.is_link_local || self.is_inner || self.is_wireless;
        (self.rate).filter(|_| self.fabric == Fabric::Ethernet && !is_doubtful)
    }

    /// Whether these sockets are so fast that `other` gains nothing by being RDMA or physical.
    fn outruns(self, other: Self) -> bool {
        let speeds = self.socket_rate().zip(other.bandwidth());
        (other.fabric.is_rdma() || self.is_virtual && !other.is_virtual)
            && speeds.is_some_and(|(own, slow)| slow < own / SLOWEST_RATIO.max(other.rails.into()))
    }

    /// Whether it is known to deliver more than `other`, rather than winning a tie.
    pub(crate) fn beats(self, other: Self) -> bool {
        let (kept, merit, lose) = (&mut vec![self, other], |it: Self| it, |_, _, _| {});
        let mut both = Contest { kept, merit, lose };
        both.keep_fastest(false);
        let is_measured = self.rate.and(other.rate).is_some();
        if !is_measured {
            both.keep_least(Rule::Fabric, |it| it.fabric.tier(false));
        }
        *both.kept == [self] && (is_measured || self.fabric.is_rdma())
    }
}

/// Whether a speed is too far below another to be its equal.
pub(crate) fn is_slower(own: u64, other: u64) -> bool {
    own < other - other / 3
}

/// What one network loses to another by.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Rule {
    Asked,
    Fabric,
    Rails,
    Speed,
    Priority,
    /// One that these words explain, whichever the ports.
    Plain(Reason, &'static str),
}

/// Ports or pairs being ranked. `lose` is told each loser, a winner and the rule.
struct Contest<'k, T, M, L> {
    kept: &'k mut Vec<T>,
    merit: M,
    lose: L,
}

impl<T: Copy, M: Fn(T) -> Merit, L: FnMut(T, T, Rule)> Contest<'_, T, M, L> {
    /// Drops each that `loses` to the one with the least key.
    fn sift<K: Ord>(
        &mut self,
        rule: Rule,
        key: impl Fn(Merit) -> K,
        loses: impl Fn(Merit, Merit) -> bool,
    ) {
        let merit = &self.merit;
        if let Some(&best) = self.kept.iter().min_by_key(|&&item| key(merit(item))) {
            let losers = self
                .kept
                .extract_if(.., |it| loses(merit(*it), merit(best)));
            losers.for_each(|loser| (self.lose)(loser, best, rule));
        }
    }

    fn keep_least<K: Ord>(&mut self, rule: Rule, key: impl Fn(Merit) -> K) {
        self.sift(rule, &key, |own, best| key(own) != key(best));
    }

    fn most(&self, measure: impl Fn(Merit) -> Option<u64>) -> Option<u64> {
        let merits = self.kept.iter().map(|&item| (self.merit)(item));
        merits.filter_map(measure).max()
    }

    /// Keeps those that deliver the most. Returns the slower sockets that could still be lanes.
    fn keep_fastest(&mut self, this_host: bool) -> Vec<T> {
        self.keep_least(Rule::Fabric, |it| it.fabric != Fabric::Memory);
        self.keep_least(Rule::Asked, |it| it.claim != Claim::Asked);
        let is_outrun = |own, best: Merit| !this_host && best.outruns(own);
        self.sift(Rule::Speed, |it| Reverse(it.socket_rate()), is_outrun);
        let why = "on plain Ethernet a native transport wins, or one whose priority is set";
        self.keep_least(Rule::Plain(Reason::Priority, why), |it| it.claim);
        let sockets = |it: Merit| (!it.fabric.is_rdma()).then(|| it.fabric.tier(this_host));
        self.keep_least(Rule::Fabric, sockets);
        let why = "it is virtual, and a physical port comes first";
        self.keep_least(Rule::Plain(Reason::Fabric, why), |it| it.is_virtual);
        let why = "an address of wider scope comes before a link-local one";
        self.keep_least(Rule::Plain(Reason::Scope, why), |it| it.is_link_local);
        let why = "it has no hardware or gateway, and a port with either comes first";
        self.keep_least(Rule::Plain(Reason::Fabric, why), |it| it.is_inner);
        let why = "it is wireless, and a wire comes first";
        self.keep_least(Rule::Plain(Reason::Fabric, why), |it| it.is_wireless);

        // A wide PCI link says little of a line rate, so it sets the pace only for want of any.
        let measured = self.most(|it| it.rate);
        let Some(pace) = measured.or(self.most(|it| it.slot_rate)) else {
            return Vec::new();
        };
        let speed = |it: Merit| {
            let is_assumed = measured.is_some() && it.fabric == Fabric::Ethernet;
            let most = if is_assumed { ASSUMED_RATE } else { pace };
            (it.rate).unwrap_or(it.slot_rate.map_or(most, |slot| slot.min(most)))
        };
        // Cards for storage must not displace a rail for each GPU, nor slow sockets one fast port.
        let total = |it: Merit| match it.fabric.is_rdma() || speed(it) >= pace / 2 {
            true => speed(it).saturating_mul(it.rails.into()),
            false => speed(it),
        };
        let has_less = |own: Merit, best: Merit| {
            let is_preferred = own.priority > best.priority && [own, best].iter().any(is_foreign);
            is_slower(total(own), total(best))
                && !is_slower(speed(own), speed(best))
                && !is_preferred
        };
        self.sift(Rule::Rails, |it| Reverse(total(it)), has_less);

        let fastest = self.most(|it| Some(speed(it))).unwrap_or(0);
        let lags = |it| is_slower(speed(it), fastest);
        let adds =
            |it: Merit| lags(it) && !it.fabric.is_rdma() && speed(it) >= fastest / SLOWEST_RATIO;
        let slower = Vec::from_iter(self.kept.extract_if(.., |it| adds((self.merit)(*it))));
        self.sift(Rule::Speed, |it| Reverse(speed(it)), |own, _| lags(own));
        slower
    }
}

/// Nothing is known of a plugin's own fabric, so its transport's priority gives it its place.
fn is_foreign(merit: &Merit) -> bool {
    matches!(merit.fabric, Fabric::Other(_))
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
    let mut slower = all.keep_fastest(this_host);
    all.keep_least(Rule::Fabric, |it| it.fabric.tier(this_host));
    if all.kept.iter().any(|&item| is_foreign(&merit(item))) {
        all.keep_least(Rule::Priority, |it| Reverse(it.priority));
    }
    all.keep_least(Rule::Rails, |it| {
        it.fabric.is_rdma().then_some(Reverse(it.rails))
    });
    let is_other = |it: Merit| it.family.is_some_and(|own| own != family);
    let why = "IPv4 comes before IPv6, unless a peer lacks it";
    all.keep_least(Rule::Plain(Reason::Family, why), is_other);
    all.keep_least(Rule::Fabric, |it| it.fabric);
    if let Some(&best) = all.kept.first() {
        let network = |item| (merit(item).fabric, merit(item).family);
        let unlike = slower.extract_if(.., |item| network(*item) != network(best));
        unlike.for_each(|loser| (all.lose)(loser, best, Rule::Speed));
    }
    slower
}
