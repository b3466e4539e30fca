//! Whether hosts would agree, told from their snapshots without opening anything.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::agree::apart;
use super::card::Card;
use super::classes::broken_pairs;
use super::lineup::{Lineup, Needs};
use super::route::route;
use super::survey::Survey;
use crate::link::Identity;
use crate::machine::{Cidr, Machine, Process};
use crate::select::{Choice, Peers, Plan, SelectError, Selector};
use crate::words::grouped;
use crate::{Family, Offers};

/// Each host is planned against this many before and after it, and one of each kind.
const SAMPLE: usize = 2;

/// How many pairs that cannot talk are reported. Each stands for all pairs like it.
const PAIR_LIMIT: usize = 16;

/// Whether hosts would agree, and on what.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// The address family that all have, if there is one.
    pub family: Option<Family>,
    /// What an unbound process on each host would choose, given its peers.
    pub hosts: Vec<Result<Choice, SelectError>>,
    /// What it would choose by itself, which no other host's fault can spoil.
    pub alone: Vec<Option<Choice>>,
    /// The subnets on which each host reaches no other.
    pub stranded: Vec<Vec<Cidr>>,
    /// Why a job on these hosts would fail.
    pub problems: Vec<Problem>,
    /// Hosts that would reach the commonest kind of host by something slower than one of the two has.
    pub degraded: Vec<Problem>,
}

/// Something wrong with one host or a pair.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Their positions among the hosts.
    pub hosts: Vec<usize>,
    /// What is wrong, naming hosts by [`Machine::name`].
    pub text: String,
}

/// Would a job with a process on each of these hosts run?
///
/// `local_nic` and `gpu_direct` depend on where a process is placed, and are not judged here.
pub fn check(selector: &Selector, hosts: &[(&Machine, &BTreeMap<String, Offers>)]) -> Check {
    let process = [Process {
        local_size: Some(1),
        ..Process::default()
    }];
    let usable = Vec::from_iter(hosts.iter().map(|host| selector.host(host.0, host.1)));
    let (mut choices, mut problems) = (Vec::new(), Vec::new());
    let (mut cards, mut working) = (Vec::new(), Vec::new());
    for (index, host) in usable.iter().enumerate() {
        let choice = host.as_ref().map_err(Clone::clone).and_then(|host| {
            let lineup = Lineup::unplaced(&Plan::new(host, &process, Peers::OtherHosts)?);
            let mut card = lineup.card(Identity::new(index as u64, [0; 16]));
            // Each file is a host of its own, unless it repeats another down to the addresses.
            if !card.0.host_id.is_empty() {
                card.0.host_id += &format!(" {:?}", card.0.held);
            }
            cards.push(card);
            working.push((index, host));
            Ok(lineup.choice)
        });
        problems.extend(choice.as_ref().err().map(|error| Problem {
            hosts: vec![index],
            text: format!("{}: {error}", hosts[index].0.name),
        }));
        choices.push(choice);
    }

    let (survey, kinds) = (Survey::new(&cards), kinds(&cards));
    let alone = choices.iter().map(|it| it.as_ref().ok().cloned()).collect();
    let mut stranded = vec![Vec::new(); hosts.len()];
    for (card, &(index, host)) in working.iter().enumerate() {
        stranded[index] = survey.stranded(&cards[card]);
        let around = card.saturating_sub(SAMPLE)..cards.len().min(card + SAMPLE + 1);
        let far = kinds.iter().copied().filter(|peer| !around.contains(peer));
        let mut peers: Vec<_> = far.chain(around.clone()).collect();
        peers.retain(|&peer| survey.host_of[peer] != survey.host_of[card]);
        let needs = Needs::new(
            &cards[card],
            peers.iter().map(|&peer| &cards[peer]),
            survey.family,
        );
        // A host that reaches no other keeps its own choice, and a pair below names it.
        if !peers.is_empty()
            && let Ok(plan) = needs.plan(host, &process)
        {
            choices[index] = Ok(plan.unplaced_choice(0));
        }
    }
    let problem = |pair: [usize; 2], text| Problem {
        hosts: pair.map(|card| working[card].0).into(),
        text,
    };
    for [a, b] in broken_pairs(&cards, &survey, PAIR_LIMIT) {
        let error = apart((None, &cards[a]), (None, &cards[b]));
        problems.push(problem([a, b], error.text));
    }
    let degraded = (0..cards.len()).filter_map(|card| {
        let route = route(&cards[kinds[0]], &cards[card], survey.family).ok()?;
        Some(problem([kinds[0], card], route.degraded?))
    });
    Check {
        family: survey.family,
        degraded: degraded.collect(),
        hosts: choices,
        alone,
        stranded,
        problems,
    }
}

/// The first card of those that lead with each transport, fabric and speed, the commonest first.
fn kinds(cards: &[Card]) -> Vec<usize> {
    let leads = cards
        .iter()
        .map(|card| card.ports().iter().find(|port| port.leaves_host()));
    let mut kinds = grouped(
        leads
            .map(|lead| lead.map(|port| (port.kind(), port.merit.rate)))
            .zip(0..),
    );
    kinds.sort_by_key(|(_, cards)| Reverse(cards.len()));
    kinds
        .iter()
        .take(PAIR_LIMIT)
        .map(|kind| kind.1[0])
        .collect()
}
