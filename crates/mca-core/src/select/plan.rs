//! The plan of a host's processes. A [`Choice`] and the ports of a card are views of it.

use std::ptr;

use foldhash::HashSet;

use super::candidate::Candidate;
use super::choice::Choice;
use super::degraded::{Best, best};
use super::error::{Kind, SelectError};
use super::explain::Verdict;
use super::host::Host;
use super::lanes::LaneLimits;
use super::port::{PlannedPort, Port, PortRole};
use super::seat::Seat;
use super::shortlist::Shortlist;
use crate::Reason;
use crate::machine::{Fabric, Process};

/// How many combinations of transport, fabric and family are listed besides the native ones.
const GROUP_LIMIT: usize = 16;

/// How many networks of one such group are.
const NETWORK_LIMIT: usize = 16;

/// Where the processes to be reached are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peers {
    /// On other hosts.
    OtherHosts,
    /// On other hosts, unless nothing reaches those.
    AnyHost,
    /// All on this host.
    ThisHost,
}

/// Says why a port is of no use to a job's peers, if it is not.
pub(crate) type Objection<'o> = &'o dyn Fn(&Port) -> Option<String>;

/// The ranked ports and lanes of a host's processes, and why each other candidate lost.
#[derive(Debug)]
pub struct Plan<'a> {
    pub(crate) host: &'a Host<'a>,
    pub(crate) ranks: &'a [Process],
    /// What may be used within the host, and between hosts.
    eligible: Vec<&'a Candidate<'a>>,
    verdict: Verdict<'a>,
    /// The verdict for other hosts, if that is not the one in force.
    remote: Option<Result<Verdict<'a>, SelectError>>,
    pub(crate) best: Best,
}

impl Host<'_> {
    /// The choice of a process that knows nothing of its neighbours.
    ///
    /// # Errors
    /// If nothing is usable, or a requirement is not met.
    pub fn choose(&self, process: &Process, peers: Peers) -> Result<Choice, SelectError> {
        Plan::new(self, std::slice::from_ref(process), peers)?.choice(0)
    }
}

impl<'a> Plan<'a> {
    /// Plans for these processes of a host, in order of local rank.
    ///
    /// # Errors
    /// If nothing is usable, or the host cannot meet a requirement.
    pub fn new(
        host: &'a Host<'a>,
        ranks: &'a [Process],
        peers: Peers,
    ) -> Result<Self, SelectError> {
        Self::for_job(host, ranks, peers, None)
    }

    pub(crate) fn for_job(
        host: &'a Host<'a>,
        ranks: &'a [Process],
        peers: Peers,
        objection: Option<Objection>,
    ) -> Result<Self, SelectError> {
        let settings = &host.selector.settings;
        let [near, mut far] = [true, false].map(|this_host| {
            let mut list = Shortlist::quiet(host.candidates.iter().collect());
            list.rejected = Some(host.rejected.clone());
            list.keep_reaching(settings, this_host);
            list
        });
        let sockets =
            Shortlist::quiet(far.kept.iter().copied().filter(|c| c.is_socket()).collect());
        // A requirement is a promise about the network, and holds however small the job.
        if let Some(setting) = far.keep_required(settings) {
            let message = format!("no transport meets {setting}");
            return Err(SelectError::new(
                Kind::Unmet,
                message,
                far.rejected.unwrap_or_default(),
            ));
        }
        let stays = |c: &&Candidate| matches!(c.fabric(), Fabric::Memory | Fabric::Loopback);
        let leaving = far.kept.iter().copied().filter(|c| !stays(c));
        let eligible = near
            .kept
            .iter()
            .copied()
            .filter(stays)
            .chain(leaving)
            .collect();

        let with_gpu = ranks.iter().any(|rank| rank.gpu.is_some());
        let top = far.clone().narrow(false, with_gpu);
        let best = best(host, &top);
        let sockets = sockets.narrow(false, false).equals().to_vec();
        let decide = |all, top, this_host: bool| {
            let objection = objection.filter(|_| this_host == (peers == Peers::ThisHost));
            let mut list = useful(all, top, objection, |list| list.narrow(this_host, with_gpu));
            let rejected = list.rejected.take().unwrap_or_default();
            if list.kept.is_empty() {
                let message = if this_host {
                    "no transport is usable"
                } else {
                    "no transport can reach other hosts"
                };
                return Err(SelectError::new(Kind::Unreachable, message, rejected));
            }
            Ok(Verdict {
                seats: host.seats(&list, ranks),
                usable: list.equals().iter().map(|c| c.used()).collect(),
                rejected: rejected.into(),
                degraded: best.degraded.clone().filter(|_| !this_host),
                sockets: sockets.clone(),
                list,
            })
        };
        let local = || decide(near.clone(), near.clone().narrow(true, with_gpu), true);
        // The one fallback to this host.
        let (verdict, remote) = match (peers, decide(far, top, false)) {
            (Peers::ThisHost, remote) => (local()?, Some(remote)),
            (Peers::AnyHost, Err(error)) => (local().map_err(|_| error.clone())?, Some(Err(error))),
            (_, remote) => (remote?, None),
        };
        Ok(Self {
            host,
            ranks,
            eligible,
            verdict,
            remote,
            best,
        })
    }

    /// Why other hosts are out of reach, if they are.
    pub fn confinement(&self) -> Option<&SelectError> {
        self.remote.as_ref()?.as_ref().err()
    }

    /// What the process at this position should use.
    ///
    /// # Errors
    /// If it is not placed as a requirement needs.
    pub fn choice(&self, rank: usize) -> Result<Choice, SelectError> {
        let (process, choose) = (&self.ranks[rank], |verdict: &Verdict| {
            verdict.choice(self.host, &self.ranks[rank], rank)
        });
        let choice = choose(&self.verdict);
        match &self.remote {
            None => self.host.require_path(process, &choice)?,
            Some(Ok(remote)) if self.host.selector.has_requirements() => {
                self.host.require_path(process, &choose(remote))?
            }
            Some(_) => {}
        }
        Ok(choice)
    }

    /// As [`Self::choice`], wherever the process may come to run.
    pub(crate) fn unplaced_choice(&self, rank: usize) -> Choice {
        self.verdict.choice(self.host, &self.ranks[rank], rank)
    }

    pub(crate) fn limits(&self, rank: usize) -> LaneLimits {
        self.verdict.seats[rank].limits
    }

    /// All that the process could open: what stays on this host, its lanes, and then what each
    /// further narrowing gives.
    pub(crate) fn ports(&self, rank: usize) -> Vec<PlannedPort> {
        let (process, mut left) = (&self.ranks[rank], self.eligible.clone());
        let (mut list, mut seat) = (self.verdict.list.clone(), self.verdict.seats[rank].clone());
        let companion = self.verdict.companion(self.host, process, rank);
        let mut listed = arrange(&list, &seat, PortRole::Chosen);
        listed.extend(companion.map(|c| (c, PortRole::Companion)));
        for round in 1..2 * GROUP_LIMIT {
            // The last places are kept for sockets, the likeliest thing to have in common.
            let taken: HashSet<_> = listed.iter().map(|&(c, _)| ptr::from_ref(c)).collect();
            left.retain(|&c| {
                !taken.contains(&ptr::from_ref(c)) && (c.native || round < GROUP_LIMIT)
            });
            list = Shortlist::quiet(left.clone()).narrow(false, process.gpu.is_some());
            if list.kept.is_empty() {
                break;
            }
            seat = self.host.seats(&list, self.ranks).swap_remove(rank);
            listed.extend(arrange(&list, &seat, PortRole::Near));
        }
        listed.sort_by_key(|(c, _)| (c.fabric() != Fabric::Memory, c.fabric() != Fabric::Loopback));
        listed
            .into_iter()
            .map(|(c, role)| c.planned(role))
            .collect()
    }
}

/// Narrows `all` again and again, from its `top`, until there are ports that no peer objects to.
fn useful<'a>(
    mut all: Shortlist<'a>,
    mut top: Shortlist<'a>,
    objection: Option<Objection>,
    narrow: impl Fn(Shortlist<'a>) -> Shortlist<'a>,
) -> Shortlist<'a> {
    let Some(objection) = objection else {
        return top;
    };
    let why = |c: &Candidate| objection(&c.planned(PortRole::Far).port);
    for round in 0.. {
        let useless = top.kept.iter().filter(|c| why(c).is_some());
        let useless: HashSet<_> = useless.map(|&c| ptr::from_ref(c)).collect();
        if useless.is_empty() {
            break;
        }
        // One that would have lost anyway keeps the more telling reason, while that is cheap.
        let is_due = |c| round >= GROUP_LIMIT || useless.contains(&ptr::from_ref(c));
        all.reject(Reason::Unreachable, |c| is_due(c).then(|| why(c))?);
        top = narrow(all.clone());
    }
    top
}

/// The lanes, then one port for each further network, the nearest first, and then the rest.
fn arrange<'a>(
    list: &Shortlist<'a>,
    seat: &Seat,
    role: PortRole,
) -> Vec<(&'a Candidate<'a>, PortRole)> {
    let lanes = seat.lanes.iter().map(|&nic| (nic, role));
    let near = seat.nearest.iter().map(|&nic| (nic, PortRole::Near));
    let far = (0..list.kept.len()).map(|nic| (nic, PortRole::Far));
    let (mut seen, mut networks) = (HashSet::default(), HashSet::default());
    let all = lanes
        .chain(near)
        .chain(far)
        .filter(|&(nic, _)| seen.insert(nic));
    let mut listed: Vec<_> = all.map(|(nic, role)| (list.kept[nic], role)).collect();
    for (at, (c, role)) in listed.iter_mut().enumerate() {
        let is_new = networks.len() < NETWORK_LIMIT && networks.insert(c.network());
        if !is_new && at >= seat.lanes.len() {
            *role = PortRole::Spare;
        }
    }
    listed
}
