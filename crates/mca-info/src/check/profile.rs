//! What makes two hosts alike, and how to say that they are not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use mca_core::Reason;
use mca_topo::Snapshot;

use super::port::{Findings, Port};
use crate::select;
use crate::words::{self, grouped};

/// What a port counts for if no host knows its speed.
const UNKNOWN_RATE: u64 = 10_000_000_000;

/// A host without its name and addresses.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Profile<'a> {
    /// `None` if nothing is usable.
    way: Option<Way<'a>>,
    ports: BTreeMap<&'a str, Port>,
    /// Each transport's library and its version, or why it has none.
    libraries: BTreeMap<&'a str, Result<&'a str, &'a str>>,
}

/// How a host would reach others that lack nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Way<'a> {
    transport: &'a str,
    /// The transport, its driver and the fabric, in words.
    text: String,
    is_degraded: bool,
}

/// One way in which a host is unlike the usual one.
pub(super) struct Difference {
    pub(super) text: String,
    /// Whether a job is the worse for it.
    pub(super) is_fault: bool,
}

impl<'a> Profile<'a> {
    /// Virtual interfaces come and go with containers, so only those in `used_anywhere` count.
    pub(super) fn new(
        host: &'a Snapshot,
        found: Option<Findings<'a>>,
        used_anywhere: &HashSet<&str>,
    ) -> Self {
        let machine = &host.machine;
        let nics = machine
            .nics
            .iter()
            .filter(|nic| !nic.is_virtual || used_anywhere.contains(&*nic.name));
        let libraries = host.offers.iter().filter_map(|(transport, offers)| {
            let missing = offers
                .refusals
                .iter()
                .find(|refusal| refusal.reason == Reason::Library);
            let missing = missing.map(|refusal| Err(&*refusal.detail));
            Some((&**transport, missing.or(offers.library.as_deref().map(Ok))?))
        });
        Self {
            way: found.map(|Findings { alone, .. }| Way {
                transport: alone.transport(),
                text: select::way(machine, alone),
                is_degraded: alone.is_degraded(),
            }),
            ports: BTreeMap::from_iter(
                nics.map(|nic| (&*nic.name, Port::new(nic, machine, found))),
            ),
            libraries: libraries.collect(),
        }
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.way.as_ref().is_some_and(|way| way.is_degraded)
    }

    /// The sum of a measure of its usable ports, as far as that can be held against `other`.
    fn total(&self, other: &Self, measure: fn(&Port) -> Option<u64>) -> u64 {
        let each = |(name, own): (&&str, &Port)| match other.ports.get(name) {
            _ if !own.is_usable => 0,
            // An interface that only one of them has may be a container's or a tunnel.
            None if own.is_virtual && own.peak.is_none() => 0,
            Some(twin) if own.is_cut_off(twin) => 0,
            twin => (measure(own).or(twin.and_then(measure))).unwrap_or(UNKNOWN_RATE),
        };
        self.ports.iter().map(each).fold(0, u64::saturating_add)
    }

    /// The usable ports with hardware beneath them that reach no other host.
    pub(super) fn stranded(&self) -> impl Iterator<Item = &'a str> {
        let ports = self.ports.iter();
        ports.filter_map(|(&name, port)| (port.is_stranded && !port.is_virtual).then_some(name))
    }

    /// Each way in which it is unlike the yardstick. It is at fault if its usable ports carry less, or
    /// if it alone is degraded; what differs in a port only explains that.
    pub(super) fn differences(&self, usual: &Self) -> Vec<Difference> {
        let both = |measure| [self.total(usual, measure), usual.total(self, measure)];
        let (totals, peaks) = (both(|port| port.carries), both(|port| port.peak));
        let is_degraded = self.is_degraded() && !usual.is_degraded();
        let is_worse = is_degraded || totals[0] < totals[1] || peaks[0] < peaks[1];
        let mut differences = Vec::new();
        let mut add = |is_fault, text| differences.push(Difference { text, is_fault });

        let names = self.ports.keys().chain(usual.ports.keys()).copied();
        for name in words::in_order(names) {
            // What degrades it may keep even the yardstick from the best that both have.
            let explains = |port: &Port| is_degraded || is_worse && port.is_usable;
            match (self.ports.get(name), usual.ports.get(name)) {
                (Some(own), Some(usual)) => own.compare(usual, |is_loss, text| {
                    add(is_loss && explains(usual), format!("{name} {text}"));
                }),
                (None, Some(usual)) => {
                    add(is_worse && usual.is_usable, format!("{name} is missing"))
                }
                (own, None) => {
                    let trouble = own.and_then(|own| own.trouble).map(|it| format!(" ({it})"));
                    add(
                        false,
                        format!("has {name}{}, unlike the others", words::shown(trouble)),
                    );
                }
            }
        }

        for (&transport, own) in &self.libraries {
            let is_used = (usual.way.as_ref()).is_some_and(|way| way.transport == transport);
            match (own, usual.libraries.get(transport)) {
                (Err(why), None | Some(Ok(_))) => add(
                    is_degraded || is_used,
                    format!("{transport} is unavailable: {why}"),
                ),
                (Ok(own), Some(Ok(usual))) if own != usual => {
                    add(false, format!("has {own}, not {usual}"))
                }
                (Ok(own), Some(Err(_))) => add(false, format!("has {own}, unlike the others")),
                _ => {}
            }
        }
        let Some((own, others)) = self.way.as_ref().zip(usual.way.as_ref()) else {
            return differences;
        };
        if own.text != others.text {
            add(
                true,
                format!("would use {}, and the others {}", own.text, others.text),
            );
        }
        if is_worse && !differences.iter().any(|it| it.is_fault) {
            let less = if peaks[0] < peaks[1] { peaks } else { totals };
            let [own, others] = less.map(words::rate);
            let text = match is_degraded {
                true => "is degraded, unlike the others".to_owned(),
                false => format!("its ports carry {own} together, not {others}"),
            };
            differences.push(Difference {
                text,
                is_fault: true,
            });
        }
        differences.extend(self.odd_mtus(usual, is_worse || own.text != others.text));
        differences
    }

    /// Holds each port in use against its twin, or against the ports that it stands in for.
    fn odd_mtus(
        &self,
        usual: &Self,
        is_on_other_network: bool,
    ) -> impl Iterator<Item = Difference> {
        let sizes: BTreeSet<_> = usual.ports.values().filter_map(|port| port.mtu).collect();
        let only = (sizes.first().copied()).filter(|_| sizes.len() == 1 && !is_on_other_network);
        let odd = self.ports.iter().filter_map(|(&name, port)| {
            let expected = usual.ports.get(name).and_then(|twin| twin.mtu).or(only)?;
            Some(((port.mtu.filter(|&own| own != expected)?, expected), name))
        });
        grouped(odd).into_iter().map(|((own, expected), names)| {
            let ports = words::folded(&words::in_order(names));
            let text = format!("the MTU of {ports} is {own}, not {expected}");
            Difference {
                text,
                is_fault: true,
            }
        })
    }
}

/// Puts first the yardstick: the largest group that is in working order. Between groups of one size,
/// the one in worse order is the odd one.
pub(super) fn rank(groups: &mut [(Profile<'_>, Vec<usize>)]) {
    let way = |profile: &Profile<'_>| profile.way.as_ref().map(|way| way.text.clone());
    // The most that a host carries which uses each port.
    let mut most = HashMap::new();
    for (profile, _) in &*groups {
        let total = profile.total(profile, |port| port.peak);
        for (&name, _) in profile.ports.iter().filter(|(_, port)| port.is_usable) {
            let most = most.entry((way(profile), name)).or_insert(0);
            *most = total.max(*most);
        }
    }
    groups.sort_by_cached_key(|(profile, hosts)| {
        let (total, ports) = (profile.total(profile, |port| port.peak), || {
            profile.ports.values()
        });
        let is_lost = |(&name, port): (&&str, &Port)| {
            !port.is_usable && most.get(&(way(profile), name)) > Some(&total)
        };
        let is_whole = !profile.ports.iter().any(is_lost);
        let order = (
            (total, profile.total(profile, |port| port.carries)),
            Reverse(profile.stranded().count()),
            ports().filter(|port| port.trouble.is_none()).count(),
            profile.libraries.values().flatten().count(),
            // Large frames are set on purpose, so it is the default that was overlooked.
            ports()
                .filter_map(|port| port.mtu)
                .map(u64::from)
                .sum::<u64>(),
        );
        let health = (profile.way.is_some(), !profile.is_degraded(), is_whole);
        Reverse((health, hosts.len(), order))
    });
}
