//! Whether the ranks of a job can work together, and if not, why.

use std::fmt;

use foldhash::HashMap;

use super::card::{Card, Trouble};
use super::classes::broken_pairs;
use super::survey::Survey;
use crate::Family;
use crate::machine::Fabric;
use crate::select::Port;
use crate::words::list;

/// What the ranks of a job have settled on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement {
    /// The address family that all have, if there is one. Otherwise each pair takes one it shares.
    pub family: Option<Family>,
}

/// Why processes cannot work together. Every rank derives the same one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct AgreeError {
    ranks: Vec<usize>,
    pub(super) text: String,
}

impl AgreeError {
    fn of(parties: &[Party], text: String) -> Self {
        let ranks = parties.iter().filter_map(|party| party.0).collect();
        Self { ranks, text }
    }

    /// The ranks that it names; none if it came from [`route`](super::route()).
    pub fn ranks(&self) -> &[usize] {
        &self.ranks
    }
}

/// Checks that every pair can talk, and picks the job's address family. `cards` is in rank order.
///
/// # Errors
/// If a rank has failed, the byte order or a job-wide parameter differs, or some pair cannot talk.
pub fn agree(cards: &[Card]) -> Result<Agreement, AgreeError> {
    let party = |rank: usize| (Some(rank), &cards[rank]);
    consistent((0..cards.len()).map(party))?;
    let mut ids = HashMap::default();
    for (rank, card) in cards.iter().enumerate() {
        // Introductions have no secret, and one context may give several.
        let is_open = card.0.identity.secret != [0; 16];
        if is_open && let Some(first) = ids.insert(card.0.identity.id, rank) {
            let text =
                format!("ranks {first} and {rank} have the same card; each must publish its own");
            return Err(AgreeError::of(&[party(first), party(rank)], text));
        }
    }
    let survey = Survey::new(cards);
    match broken_pairs(cards, &survey, 1).first() {
        Some(&[a, b]) => Err(apart(party(a), party(b))),
        None => Ok(Agreement {
            family: survey.family,
        }),
    }
}

/// A card, and its rank if it has one.
pub(super) type Party<'a> = (Option<usize>, &'a Card);

fn name((rank, card): Party) -> impl fmt::Display {
    fmt::from_fn(move |f| match rank {
        Some(rank) => write!(f, "rank {rank} on {}", card.host()),
        None => f.write_str(card.host()),
    })
}

/// Checks that none has failed, and that all have one byte order and equal job-wide parameters.
pub(super) fn consistent<'a>(
    all: impl Iterator<Item = Party<'a>> + Clone,
) -> Result<(), AgreeError> {
    for party in all.clone() {
        if let Some(Trouble::Fatal(cause)) = &party.1.0.trouble {
            let text = format!("{} cannot take part: {cause}", name(party));
            return Err(AgreeError::of(&[party], text));
        }
    }
    let (mut first, mut first_with) = (None, HashMap::default());
    for b in all {
        let a = *first.get_or_insert(b);
        // Neither frames nor the caller's data are converted.
        if a.1.0.is_big_endian != b.1.0.is_big_endian {
            let [big, little] = if a.1.0.is_big_endian { [a, b] } else { [b, a] }.map(name);
            let text = format!(
                "{big} is big-endian and {little} is little-endian; run a job on hosts of one byte order"
            );
            return Err(AgreeError::of(&[a, b], text));
        }
        for (parameter, value) in &b.1.0.job_wide {
            let (a, expected) = *first_with.entry(parameter).or_insert((b, value));
            if value != expected {
                let [one, other] = [a, b].map(name);
                let text = format!(
                    "{parameter} must be equal across a job, but {one} has {expected:?} and {other} has {value:?}; mca_show_params=changed shows where it is set"
                );
                return Err(AgreeError::of(&[a, b], text));
            }
        }
    }
    Ok(())
}

/// Says why two cannot talk.
pub(super) fn apart(a: Party, b: Party) -> AgreeError {
    let (first, second) = (a.1, b.1);
    let neighbours = first.shares_host(second);
    let [ours, theirs] = [first, second].map(|card| {
        let ports = card.lane_ports().iter();
        Vec::from_iter(ports.filter(|port| neighbours || port.leaves_host()))
    });
    let all = ours
        .iter()
        .flat_map(|&own| theirs.iter().map(move |&other| (own, other)));
    let alike: Vec<_> = all
        .filter(|(own, other)| own.kind() == other.kind())
        .collect();
    let addresses = Vec::from_iter(
        alike
            .iter()
            .filter_map(|(own, other)| own.address.zip(other.address)),
    );
    let mut held = addresses
        .iter()
        .flat_map(|(own, other)| [own.address(), other.address()]);
    let confined = |party: Party| match &party.1.0.trouble {
        Some(Trouble::Confined(cause)) if !neighbours => {
            Some(format!("for {}, {cause}", name(party)))
        }
        _ => None,
    };
    let least = first.0.min_bandwidth.max(second.0.min_bandwidth);
    let is_slow = |port: &Port| port.merit.rate.is_some_and(|rate| rate < least);
    let cause = if let Some(confined) = confined(a).or(confined(b)) {
        &confined.clone()
    } else if !neighbours && (ours.is_empty() || theirs.is_empty()) {
        "they are on two hosts, and loopback and shared memory reach only one; allow another NIC"
    } else if alike.is_empty() && (first.0.requires_rdma || second.0.requires_rdma) {
        "they have no transport in common that meets transport_require; allow the same one on both"
    } else if alike.is_empty() {
        "they have no transport in common; allow the same one on both"
    } else if alike.iter().all(|(own, _)| own.fabric() == Fabric::Memory) {
        "they differ in user or /dev/shm, so share no memory; allow a network transport"
    } else if !addresses.is_empty() && addresses.iter().all(|(a, b)| a.family() != b.family()) {
        "one has only IPv4 and the other only IPv6; give them an address family in common"
    } else if alike.iter().all(|(a, b)| is_slow(a) || is_slow(b)) {
        "one has no NIC as fast as the other's transport_min_bandwidth"
    } else if let Some(shared) = held.find(|&at| first.holds(at) && second.holds(at)) {
        &format!("both hold {shared}, and no subnet or route joins any other addresses of theirs")
    } else {
        "no subnet or route joins their addresses; add a route, or include NICs on a common network"
    };
    let ([one, other], [ours, theirs]) = ([a, b].map(name), [&ours, &theirs].map(list));
    let text = format!(
        "{one} and {other} cannot talk: {cause}\n  {one} has {ours}\n  {other} has {theirs}"
    );
    AgreeError::of(&[a, b], text)
}
