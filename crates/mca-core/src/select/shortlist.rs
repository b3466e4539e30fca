//! From the usable candidates to the ports of one transport on one network, wherever a process runs.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::candidate::Candidate;
use super::choice::Rejection;
use super::rank::{Rule, keep_best};
use super::selector::Selector;
use crate::machine::Fabric;
use crate::words::{rate, speed};
use crate::{Family, Reason};

/// The candidates that are left. None leaves without a reason.
#[derive(Debug, Clone, Default)]
pub(super) struct Shortlist<'a> {
    /// Once it is narrowed: the equals, one for each port, and then those that are `slower`.
    pub(super) kept: Vec<&'a Candidate<'a>>,
    /// How many are fit only to be further lanes.
    pub(super) slower: usize,
    /// Lanes on the same fabric that need no registration, where those kept do.
    pub(super) companions: Vec<&'a Candidate<'a>>,
    /// `None` where nobody will ask.
    pub(super) rejected: Option<Vec<Rejection>>,
}

impl<'a> Shortlist<'a> {
    pub(super) fn quiet(kept: Vec<&'a Candidate<'a>>) -> Self {
        Self {
            kept,
            ..Self::default()
        }
    }

    pub(super) fn equals(&self) -> &[&'a Candidate<'a>] {
        &self.kept[..self.kept.len() - self.slower]
    }

    /// Drops each candidate for which `why` has words.
    pub(super) fn reject<W: Into<String>>(
        &mut self,
        reason: Reason,
        mut why: impl FnMut(&'a Candidate<'a>) -> Option<W>,
    ) {
        self.kept.retain(|c| {
            let Some(detail) = why(c) else { return true };
            if let Some(rejected) = &mut self.rejected {
                rejected.push(c.rejected(reason, detail.into()));
            }
            false
        });
    }

    /// Drops what cannot reach the peers, in any address family that is allowed.
    pub(super) fn keep_reaching(&mut self, selector: &Selector, this_host: bool) {
        self.reject(Reason::Scope, |c| match c.fabric() {
            _ if c.included => None,
            _ if c.merit.is_link_local => Some(
                "a link-local address is used only if an include list names it, or names its port and that has no wider one",
            ),
            _ if c.nic.is_some_and(|nic| nic.is_management) => {
                Some("a management port leads only to a part of this host")
            }
            _ if this_host => None,
            Fabric::Memory => Some("shared memory reaches only processes on this host"),
            Fabric::Loopback => Some("loopback reaches only this host, unless an include list names it"),
            _ => None,
        });
        if let Some(family) = selector.family {
            let setting = selector.params.cite("transport_addr_family");
            self.reject(Reason::Family, |c| {
                let other = c.merit.family.filter(|&other| other != family)?;
                let is_spared = selector.family_spares_rdma && c.fabric().is_rdma();
                (!is_spared).then(|| format!("{other} is ruled out by {setting}"))
            });
        }
    }

    /// Drops what a requirement rules out. If nothing is left, gives the requirement.
    pub(super) fn keep_required(&mut self, selector: &Selector) -> Option<String> {
        if !selector.has_requirements() {
            return None;
        }
        let required = selector.params.cite("transport_require");
        let needs_rdma = selector.rdma || selector.gpu_direct;
        self.reject(Reason::Requirement, |c| {
            (needs_rdma && !c.fabric().is_rdma())
                .then(|| format!("it does not use RDMA, as {required} needs"))
        });
        if self.kept.is_empty() && (needs_rdma || selector.local_nic) {
            return Some(required);
        }
        let least = selector.params.cite("transport_min_bandwidth");
        self.reject(Reason::Requirement, |c| match c.merit.bandwidth() {
            known if known.unwrap_or(0) >= selector.min_bandwidth => None,
            Some(known) => Some(format!("{} is less than {least}", rate(known))),
            None => Some(format!(
                "its speed is unknown, so it cannot be held to {least}"
            )),
        });
        self.kept.is_empty().then_some(least)
    }

    /// Leaves one candidate for each port of the best network, all of one transport and driver.
    pub(super) fn narrow(mut self, this_host: bool, with_gpu: bool) -> Self {
        let lose = |c: &Candidate, best: &Candidate, rule| {
            if let Some(rejected) = &mut self.rejected {
                rejected.push(rejection(c, best, rule));
            }
        };
        let slower = keep_best(&mut self.kept, |c| c.merit, Family::Ipv4, this_host, lose);

        let driver = |c: &'a Candidate<'a>| (&c.transport.name, &c.offer.driver);
        let mut ports: HashMap<_, HashSet<_>> = HashMap::default();
        for c in &self.kept {
            ports.entry(driver(c)).or_default().insert(c.port());
        }
        let lacks_gpu = |c: &Candidate| with_gpu && c.fabric().is_rdma() && !c.offer.gpu_memory;
        let Some(&best) = self.kept.iter().min_by_key(|&&c| {
            let transport = (
                lacks_gpu(c),
                Reverse(c.transport.priority),
                &c.transport.name,
            );
            (
                transport,
                c.offer.preference,
                Reverse(ports[&driver(c)].len()),
                &c.offer.driver,
            )
        }) else {
            return self;
        };
        // A companion never costs the loading of another library.
        let accompanies = |c: &mut &'a Candidate<'a>| {
            let at_hand = c.native || c.transport.name == best.transport.name;
            let unregistered = c.offer.remote_memory && !c.offer.needs_registration;
            best.offer.needs_registration && unregistered && at_hand && driver(c) != driver(best)
        };
        self.companions = self.kept.extract_if(.., accompanies).collect();
        self.kept.extend(&slower);

        let (winner, top) = (&best.transport.name, best.transport.priority);
        self.reject(Reason::Priority, |c| {
            Some(match c.transport.priority {
                _ if driver(c) == driver(best) => return None,
                _ if c.transport.name == *winner => {
                    format!("{winner} prefers its driver {}", best.offer.driver)
                }
                _ if lacks_gpu(c) != lacks_gpu(best) => {
                    format!("the process has a GPU, and {winner} can use GPU memory")
                }
                own if own < top => format!("priority {own} is below {winner}'s {top}"),
                _ => format!("{winner} has the same priority and comes first by name"),
            })
        });
        let mut seen = HashSet::default();
        self.reject(Reason::Spread, |c| {
            (!seen.insert(c.port())).then_some("another address of this port comes first")
        });
        let slower: HashSet<_> = slower.iter().map(|c| c.port()).collect();
        self.slower = self.kept[1..]
            .iter()
            .filter(|c| slower.contains(c.port()))
            .count();
        self
    }
}

pub(super) fn rejection(c: &Candidate, best: &Candidate, rule: Rule) -> Rejection {
    let (own, top, name) = (c.merit, best.merit, best.name());
    let (reason, detail) = match rule {
        Rule::Plain(reason, words) => (reason, words.to_owned()),
        Rule::Asked => (
            Reason::Priority,
            format!("the settings ask for {}", best.transport.name),
        ),
        Rule::Fabric if c.nic.is_some_and(|nic| nic.fabric == top.fabric) => (
            Reason::Fabric,
            format!("it would use {} only through sockets", top.fabric),
        ),
        Rule::Fabric => (
            Reason::Fabric,
            format!("{} is better than {}", top.fabric, own.fabric),
        ),
        Rule::Rails => {
            let (most, own) = (top.rails, own.rails);
            let detail =
                format!("one network is used: that of {name} has {most} ports, and its own {own}");
            (Reason::Fabric, detail)
        }
        Rule::Speed => {
            let [own, top] = [own, top].map(|it| speed(it.bandwidth()));
            (
                Reason::Slower,
                format!("at {own} it is slower than {name}, at {top}"),
            )
        }
        Rule::Priority => (
            Reason::Priority,
            format!(
                "{} has a transport of priority {}, and {} at best {}",
                top.fabric, top.priority, own.fabric, own.priority
            ),
        ),
    };
    c.rejected(reason, detail)
}
