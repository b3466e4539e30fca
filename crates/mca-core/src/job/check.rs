//! Whether hosts would agree, told from their snapshots without opening anything.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::agree::apart;
use super::card::{Trouble, shortened};
use super::classes::broken_pairs;
use super::{Card, Survey, route};
use crate::link::Identity;
use crate::machine::{Machine, Process};
use crate::select::{Choice, Host, Scope, SelectError, Selector};
use crate::{Family, Offers};

/// How many pairs that cannot talk are reported. Each stands for all pairs like it.
const PAIR_LIMIT: usize = 16;

/// Whether hosts would agree, and on what.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// The address format that all have, if there is one.
    pub family: Option<Family>,
    /// What an unbound process on each host would choose, given the job's addresses and family.
    ///
    /// A host keeps a transport that the others lack, so that it is they who stand out.
    pub hosts: Vec<Result<Choice, SelectError>>,
    /// Why a job on these hosts would fail.
    pub problems: Vec<Problem>,
    /// Hosts that would reach the commonest kind of host by a worse fabric than one of the two has.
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
    let process = Process::default();
    let usable: Vec<_> = hosts
        .iter()
        .map(|(machine, offers)| selector.host(machine, offers))
        .collect();
    let mut check = Check {
        family: None,
        hosts: Vec::new(),
        problems: Vec::new(),
        degraded: Vec::new(),
    };
    let mut cards = Vec::new();
    let mut working: Vec<(usize, &Host)> = Vec::new();
    for (index, host) in usable.iter().enumerate() {
        let choice = host
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|host| host.choose_in(&process, Scope::OtherHosts));
        match (host, &choice) {
            (Ok(host), Ok(choice)) => {
                cards.push(would_be_card(host, index, choice));
                working.push((index, host));
            }
            (_, Err(error)) | (Err(error), _) => {
                let text = format!("{}: {error}", hosts[index].0.name);
                check.problems.push(Problem {
                    hosts: vec![index],
                    text,
                });
            }
        }
        check.hosts.push(choice);
    }

    let survey = Survey::new(&cards);
    check.family = survey.family;
    for (card, &(index, host)) in working.iter().enumerate().filter(|_| survey.host_count > 1) {
        // A host that reaches no other keeps its own choice, and a pair below names it.
        if let Ok(choice) = host.choose_in(
            &process,
            Scope::Job {
                survey: &survey,
                card,
            },
        ) {
            check.hosts[index] = Ok(choice);
        }
    }
    let problem = |pair: [usize; 2], text| Problem {
        hosts: pair.map(|card| working[card].0).into(),
        text,
    };
    for [a, b] in broken_pairs(&cards, &survey, PAIR_LIMIT) {
        check.problems.push(problem(
            [a, b],
            apart((None, &cards[a]), (None, &cards[b])).text,
        ));
    }
    if let Some(usual) = commonest(&cards) {
        for (card, other) in cards.iter().enumerate() {
            let degraded = route(&cards[usual], other, survey.family)
                .ok()
                .and_then(|route| route.degraded);
            check
                .degraded
                .extend(degraded.map(|text| problem([usual, card], text)));
        }
    }
    check
}

fn would_be_card(host: &Host, index: usize, choice: &Choice) -> Card {
    let process = Process::default();
    let ports = host
        .prospects(std::slice::from_ref(&process), 0)
        .into_iter()
        .map(|prospect| prospect.port);
    let trouble = choice
        .degraded()
        .map(|cause| Trouble::Degraded(shortened(cause)));
    let mut card = host.card_with(
        Identity::new(index as u64, [0; 16]),
        &process,
        ports.collect(),
        trouble,
    );
    // Each file is a host of its own, unless it repeats another down to the addresses.
    if !card.0.host_id.is_empty() {
        card.0.host_id += &format!(" {:?}", card.0.held);
    }
    card
}

/// The first of the most cards that lead with the same transport and fabric.
fn commonest(cards: &[Card]) -> Option<usize> {
    let mut kinds = HashMap::default();
    for (index, card) in cards.iter().enumerate() {
        let kind = card
            .ports()
            .iter()
            .find(|port| port.leaves_host())
            .map(|port| port.kind());
        kinds.entry(kind).or_insert((0usize, Reverse(index))).0 += 1;
    }
    kinds.into_values().max().map(|(_, first)| first.0)
}
