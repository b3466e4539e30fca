//! The plan of a host's processes. A [`Choice`] and the ports of a card are views of it.

use std::ptr;
use std::sync::Arc;

use foldhash::HashSet;

use super::candidate::Candidate;
use super::choice::{Choice, NicUse, Rejection};
use super::degraded::{Best, best};
use super::error::{Kind, SelectError};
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
    /// Never empty.
    pub(super) list: Shortlist<'a>,
    pub(super) seats: Vec<Seat>,
    pub(super) sockets: Vec<&'a Candidate<'a>>,
    pub(super) usable: Arc<[NicUse]>,
    pub(super) rejected: Arc<[Rejection]>,
    /// The plan for other hosts, if this is one for peers on this host.
    pub(super) remote: Option<Result<Box<Self>, SelectError>>,
    /// It has no [`GROUP_LIMIT`], so as to list whatever a peer has taken from an introduction.
    is_for_job: bool,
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
        let [near, mut far] = [true, false].map(|this_host| {
            let mut list = Shortlist::quiet(host.candidates.iter().collect());
            list.rejected = Some(host.rejected.clone());
            list.keep_reaching(host.selector, this_host);
            list
        });
        let sockets = far.kept.iter().copied().filter(|c| c.fabric().is_socket());
        let sockets = Shortlist::quiet(sockets.collect());
        // A requirement is a promise about the network, and holds however small the job.
        if let Some(setting) = far.keep_required(host.selector) {
            let message = format!("no transport meets {setting}");
            let rejected = far.rejected.unwrap_or_default();
            return Err(SelectError::new(Kind::Unmet, message, rejected));
        }
        let staying = near.kept.iter().filter(|c| !c.fabric().leaves_host());
        let leaving = far.kept.iter().filter(|c| c.fabric().leaves_host());
        let eligible: Vec<_> = staying.chain(leaving).copied().collect();

        let bans = &host.selector.gpu_bans;
        let with_gpu = bans.rdma.is_none()
            && bans.all.is_none()
            && ranks.iter().any(|rank| rank.gpu.is_some());
        let top = far.clone().narrow(false, with_gpu);
        let best = best(host, &top);
        let sockets = sockets.narrow(false, false).equals().to_vec();
        let decide = |all, top, this_host: bool| {
            let objects = objection.filter(|_| this_host == (peers == Peers::ThisHost));
            let mut list = useful(all, top, objects, |list| list.narrow(this_host, with_gpu));
            let rejected = list.rejected.take().unwrap_or_default();
            if list.kept.is_empty() {
                let message = match this_host {
                    true => "no transport is usable",
                    false => "no transport can reach other hosts",
                };
                return Err(SelectError::new(Kind::Unreachable, message, rejected));
            }
            Ok(Self {
                host,
                ranks,
                eligible: eligible.clone(),
                seats: host.seats(&list, ranks),
                usable: list.equals().iter().map(|c| c.used()).collect(),
                rejected: rejected.into(),
                sockets: sockets.clone(),
                list,
                remote: None,
                is_for_job: objection.is_some(),
                best: best.clone(),
            })
        };
        // The one fallback to this host.
        let local = || decide(near.clone(), near.clone().narrow(true, with_gpu), true);
        let (mut plan, remote) = match (peers, decide(far, top, false)) {
            (Peers::ThisHost, remote) => (local()?, remote),
            (Peers::AnyHost, Err(error)) => (local().map_err(|_| error.clone())?, Err(error)),
            (_, remote) => return remote,
        };
        plan.remote = Some(remote.map(Box::new));
        Ok(plan)
    }

    /// Why other hosts are out of reach, if they are.
    pub fn confinement(&self) -> Option<&SelectError> {
        self.remote.as_ref()?.as_ref().err()
    }

    pub(crate) fn limits(&self, rank: usize) -> LaneLimits {
        self.seats[rank].limits
    }

    /// All that the process could open: what stays on this host, its lanes, and then what each
    /// further narrowing gives.
    pub(crate) fn ports(&self, rank: usize) -> Vec<PlannedPort> {
        let (process, mut left) = (&self.ranks[rank], self.eligible.clone());
        let limit = if self.is_for_job {
            left.len()
        } else {
            GROUP_LIMIT
        };
        let mut listed = arrange(&self.list, &self.seats[rank], PortRole::Chosen);
        let companion = self.seats[rank].companion;
        listed.extend(companion.map(|at| (self.list.companions[at], PortRole::Companion)));
        for round in 1..2 * limit {
            // The last places are kept for sockets, the likeliest thing to have in common.
            let taken: HashSet<_> = listed.iter().map(|&(c, _)| ptr::from_ref(c)).collect();
            left.retain(|&c| !taken.contains(&ptr::from_ref(c)) && (c.native || round < limit));
            let list = Shortlist::quiet(left.clone()).narrow(false, process.gpu.is_some());
            if list.kept.is_empty() {
                break;
            }
            let seat = self.host.seats(&list, self.ranks).swap_remove(rank);
            listed.extend(arrange(&list, &seat, PortRole::Near));
        }
        listed.sort_by_key(|(c, _)| (c.fabric() != Fabric::Memory, c.fabric() != Fabric::Loopback));
        listed.iter().map(|(c, role)| c.planned(*role)).collect()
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
