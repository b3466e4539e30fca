//! From the usable candidates to the NICs of one transport on one fabric, wherever a process runs.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::candidate::{Candidate, CandidateSet};
use super::error::Kind;
use super::words::rate;
use super::{Host, NicUse, Rejection, Scope, SelectError};
use crate::machine::Fabric;
use crate::{Family, Reason};

/// A NIC more than this many times slower than the best is not worth using.
pub(crate) const SLOWEST_RATIO: u64 = 4;

const RESERVE: &str = "on plain Ethernet a native transport wins, unless this one is asked for";

/// What is left to choose between, by where a process runs.
pub(super) struct Shortlist<'a> {
    /// Never empty, and one for each port.
    pub(super) finalists: Vec<&'a Candidate<'a>>,
    /// Lanes on the same fabric that need no registration, where the finalists do.
    pub(super) companions: Vec<&'a Candidate<'a>>,
    pub(super) sockets: Vec<&'a Candidate<'a>>,
    pub(super) usable: Arc<[NicUse]>,
    pub(super) rejected: Arc<[Rejection]>,
    pub(super) degraded: Option<String>,
}

impl Host<'_> {
    pub(super) fn field(&self, scope: Scope, with_gpu: bool) -> Result<Shortlist<'_>, SelectError> {
        let mut sieve = self.sieve();
        self.keep_reaching(&mut sieve, scope);
        if self.has_native_sockets {
            // Or a port kept from the native transport would quietly come back through a library.
            sieve.reject(Reason::Priority, |c| {
                (c.is_reserve() && !c.transport.included).then(|| RESERVE.to_owned())
            });
        }
        let sockets = sieve.kept.iter().copied().filter(|c| c.is_socket());
        let mut sockets = CandidateSet::new(sockets.collect());
        keep_best(&mut sockets, scope, false);

        let unmet = self.keep_required(&mut sieve, scope);
        let companions = keep_best(&mut sieve, scope, with_gpu);
        let rejected = [self.rejected.clone(), sieve.rejected].concat();
        let Some(first) = sieve.kept.first() else {
            let (kind, message) = match (unmet, scope) {
                (Some(setting), _) => (Kind::Unmet, format!("no transport meets {setting}")),
                (_, Scope::ThisHost) => (Kind::Unreachable, "no transport is usable".into()),
                _ => (
                    Kind::Unreachable,
                    "no transport can reach other hosts".into(),
                ),
            };
            return Err(SelectError::new(kind, message, rejected));
        };
        Ok(Shortlist {
            degraded: self.degraded(first, &rejected, scope),
            usable: sieve.kept.iter().map(|finalist| finalist.used()).collect(),
            finalists: sieve.kept,
            companions,
            sockets: sockets.kept,
            rejected: rejected.into(),
        })
    }

    /// Drops what cannot reach the peers, in any address format that is allowed.
    pub(super) fn keep_reaching(&self, sieve: &mut CandidateSet, scope: Scope) {
        let settings = &self.selector.settings;
        sieve.reject(Reason::Scope, |c| {
            let only = match c.fabric {
                _ if c.included => return None,
                _ if c.is_link_local() => {
                    "a link-local address is used only if an include list names it, or names its port and that has no wider one"
                }
                _ if matches!(scope, Scope::ThisHost) => return None,
                Fabric::Memory => "shared memory reaches only processes on this host",
                Fabric::Loopback => {
                    "loopback reaches only this host, unless an include list names it"
                }
                _ => return None,
            };
            Some(only.to_owned())
        });
        if let Some(family) = settings.family {
            let setting = settings.cite("transport_addr_family");
            sieve.reject(Reason::Family, |c| {
                let other = c.family().filter(|&other| other != family)?;
                Some(format!("{other} is ruled out by {setting}"))
            });
        }
        if let Scope::Job { survey, card } = scope {
            sieve.reject(Reason::Unreachable, |c| {
                let routes = c.nic.map_or(&[][..], |nic| &nic.routes);
                survey.objection(card, c.offer.address?, routes)
            });
        }
    }

    /// Drops what a requirement rules out. If nothing is left, gives the requirement.
    pub(super) fn keep_required(&self, sieve: &mut CandidateSet, scope: Scope) -> Option<String> {
        let settings = &self.selector.settings;
        if matches!(scope, Scope::ThisHost) || !settings.requires_anything() {
            return None;
        }
        let required = settings.cite("transport_require");
        if settings.rdma || settings.gpu_direct {
            sieve.reject(Reason::Requirement, |c| {
                (!c.fabric.is_rdma()).then(|| format!("it does not use RDMA, as {required} needs"))
            });
        }
        if sieve.kept.is_empty() && (settings.rdma || settings.gpu_direct || settings.local_nic) {
            return Some(required);
        }
        let least = settings.cite("transport_min_bandwidth");
        sieve.reject(Reason::Requirement, |c| match c.bandwidth() {
            known if known.unwrap_or(0) >= settings.min_bandwidth => None,
            Some(known) => Some(format!("{} is less than {least}", rate(known))),
            None => Some(format!(
                "its speed is unknown, so it cannot be held to {least}"
            )),
        });
        sieve.kept.is_empty().then_some(least)
    }
}

/// Leaves one candidate for each port of the best fabric, all of one transport, driver and family.
///
/// Returns the companions, which are neither kept nor rejected.
pub(super) fn keep_best<'a>(
    sieve: &mut CandidateSet<'a>,
    scope: Scope,
    with_gpu: bool,
) -> Vec<&'a Candidate<'a>> {
    if let Some(asked) = sieve.kept.iter().find(|c| c.transport.asked_for) {
        let detail = format!("the settings ask for {}", asked.transport.name);
        sieve.reject(Reason::Priority, |c| {
            (!c.transport.asked_for && c.fabric != Fabric::Memory).then(|| detail.clone())
        });
    }
    if sieve.kept.iter().any(|c| c.is_native_socket()) {
        sieve.reject(Reason::Priority, |c| {
            c.is_reserve().then(|| RESERVE.to_owned())
        });
    }
    keep_one_family(sieve, scope);
    keep_one_fabric(sieve, matches!(scope, Scope::ThisHost));
    keep_fast(sieve);

    let standing = |c: &'a Candidate<'a>| {
        (
            c.is_reserve(),
            with_gpu && c.fabric.is_rdma() && !c.offer.gpu_memory,
            Reverse(c.transport.priority),
            &c.transport.name,
        )
    };
    let ports = count_ports(&sieve.kept, |c| (&c.transport.name, &c.offer.driver));
    let driver = |c: &'a Candidate<'a>| {
        let ports = ports[&(&c.transport.name, &c.offer.driver)];
        (c.offer.preference, Reverse(ports), &c.offer.driver)
    };
    let Some(&best) = sieve.kept.iter().min_by_key(|c| (standing(c), driver(c))) else {
        return Vec::new();
    };
    let is_best = |c: &Candidate| {
        c.transport.name == best.transport.name && c.offer.driver == best.offer.driver
    };
    // A companion never costs the loading of another library.
    let accompanies = |c: &mut &Candidate| {
        let at_hand = c.native || c.transport.name == best.transport.name;
        let unregistered = c.offer.remote_memory && !c.offer.needs_registration;
        best.offer.needs_registration && unregistered && at_hand && !is_best(c)
    };
    let companions = sieve.kept.extract_if(.., accompanies).collect();

    let winner = &best.transport.name;
    sieve.reject(Reason::Priority, |c| {
        let (lost, won) = (standing(c), standing(best));
        Some(if is_best(c) {
            return None;
        } else if c.transport.name == *winner {
            format!("{winner} prefers its driver {}", best.offer.driver)
        } else if lost.0 != won.0 {
            format!("transport_{winner}_priority is set, and its own is not")
        } else if lost.1 != won.1 {
            format!("the process has a GPU, and {winner} can use GPU memory")
        } else if lost.2 != won.2 {
            format!("priority {} is below {winner}'s {}", lost.2.0, won.2.0)
        } else {
            format!("{winner} has the same priority and comes first by name")
        })
    });
    let mut seen = HashSet::default();
    sieve.reject(Reason::Spread, |c| {
        (!seen.insert(c.port())).then(|| "another address of this port comes first".to_owned())
    });
    companions
}

fn keep_one_family(sieve: &mut CandidateSet, scope: Scope) {
    let (wanted, of_job) = match scope {
        Scope::Job { survey, .. } => (
            survey.family.unwrap_or(Family::Ipv4),
            survey.family.is_some(),
        ),
        _ => (Family::Ipv4, false),
    };
    // An address on a container bridge must not decide the family of the real network.
    let this_host = matches!(scope, Scope::ThisHost);
    let key = |c: &Candidate| {
        let minor = !of_job && c.is_virtual();
        (
            c.fabric.tier(this_host),
            minor,
            c.is_link_local(),
            c.family() != Some(wanted),
        )
    };
    let addressed = sieve.kept.iter().filter(|c| c.family().is_some());
    let Some(family) = addressed.min_by_key(|c| key(c)).and_then(|c| c.family()) else {
        return;
    };
    sieve.reject(Reason::Family, |c| {
        let other = c.family().filter(|&other| other != family)?;
        Some(match (family == wanted, of_job) {
            (true, true) => format!("the job uses {family}"),
            (true, false) => format!("{family} comes before {other}, unless a peer lacks it"),
            (false, _) => format!("the best network has only {family}"),
        })
    });
}

fn keep_one_fabric(sieve: &mut CandidateSet, this_host: bool) {
    sieve.keep_least(
        Reason::Fabric,
        |c| c.fabric.tier(this_host),
        |c, best| match c.nic.filter(|nic| nic.fabric == best.fabric) {
            Some(_) => format!("it would use {} only through sockets", best.fabric),
            None => format!("{} is better than {}", best.fabric, c.fabric),
        },
    );
    sieve.keep_least(
        Reason::Fabric,
        |c| c.is_virtual(),
        |_, best| format!("it is virtual, and {} is physical", best.name()),
    );
    sieve.keep_least(
        Reason::Scope,
        |c| c.is_link_local(),
        |_, _| "an address of wider scope comes before a link-local one".to_owned(),
    );
    sieve.keep_least(
        Reason::Fabric,
        |c| c.is_inner_bridge() && !c.included,
        |_, best| {
            format!(
                "it is a bridge with no hardware or gateway, and {} is not",
                best.name()
            )
        },
    );
    // Nothing is known of a plugin's own fabric, so its transport's priority gives it its place.
    if sieve
        .kept
        .iter()
        .any(|c| matches!(c.fabric, Fabric::Other(_)))
    {
        let mut highest = HashMap::default();
        for c in &sieve.kept {
            let priority = highest.entry(c.fabric).or_insert(i32::MIN);
            *priority = c.transport.priority.max(*priority);
        }
        sieve.keep_least(
            Reason::Priority,
            |c| Reverse(highest[&c.fabric]),
            |c, best| {
                let (own, top) = (highest[&c.fabric], highest[&best.fabric]);
                format!(
                    "{} has a transport of priority {top}, and {} at best {own}",
                    best.fabric, c.fabric
                )
            },
        );
    }
    let ports = count_ports(&sieve.kept, |c| c.fabric);
    let first = sieve.kept.iter().min_by_key(|c| Reverse(ports[&c.fabric]));
    if let Some(fabric) = first.map(|c| c.fabric) {
        sieve.reject(Reason::Fabric, |c| {
            let (own, most) = (ports[&c.fabric], ports[&fabric]);
            (c.fabric != fabric).then(|| {
                format!(
                    "one fabric is used: {fabric} has {most} usable ports, {} has {own}",
                    c.fabric
                )
            })
        });
    }
}

fn keep_fast(sieve: &mut CandidateSet) {
    // A wide PCI link says little of a line rate, so it is the yardstick only for want of any.
    let measured = sieve.kept.iter().find(|c| c.line_rate().is_some());
    let Some(&best) = measured.or(sieve.kept.first()) else {
        return;
    };
    let fastest = best.bandwidth().unwrap_or(0);
    sieve.reject(Reason::Slower, |c| {
        let own = c
            .bandwidth()
            .filter(|own| own.saturating_mul(SLOWEST_RATIO) < fastest)?;
        Some(format!(
            "{} is over {SLOWEST_RATIO} times slower than {} at {}",
            rate(own),
            best.name(),
            rate(fastest)
        ))
    });
}

/// How many distinct ports each group has.
fn count_ports<'a, K: Hash + Eq + Copy>(
    candidates: &[&'a Candidate<'a>],
    group: impl Fn(&'a Candidate<'a>) -> K,
) -> HashMap<K, usize> {
    let distinct: HashSet<_> = candidates.iter().map(|c| (group(c), c.port())).collect();
    let mut counts = HashMap::default();
    for (group, _) in distinct {
        *counts.entry(group).or_default() += 1;
    }
    counts
}
