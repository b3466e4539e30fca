//! Whether the ranks of a job can work together, and if not, why.

use std::fmt;

use foldhash::HashMap;

use super::card::{Card, Trouble};
use super::classes::broken_pairs;
use super::survey::Survey;
use crate::Family;
use crate::machine::{Cidr, Fabric};
use crate::select::Port;
use crate::words::list;

/// What the ranks of a job have settled on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement {
    /// The address format that all have, if there is one. Otherwise each pair takes one it shares.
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
    /// The ranks that it names; none if it came from [`route`](super::route()).
    pub fn ranks(&self) -> &[usize] {
        &self.ranks
    }
}

/// Checks that every pair can talk, and picks the job's address format. `cards` is in rank order.
///
/// # Errors
/// If a rank has failed, the byte order or a job-wide parameter differs, or some pair cannot talk.
pub fn agree(cards: &[Card]) -> Result<Agreement, AgreeError> {
    let party = |rank: usize| (Some(rank), &cards[rank]);
    if let Some(error) = (0..cards.len()).find_map(|rank| failure(party(rank))) {
        return Err(error);
    }
    let mut first_with = HashMap::default();
    let mut ids = HashMap::default();
    for (rank, card) in cards.iter().enumerate() {
        same_byte_order(party(0), party(rank))?;
        for (name, value) in &card.0.job_wide {
            let (first, expected) = *first_with.entry(name).or_insert((rank, value));
            if value != expected {
                return Err(mismatch(
                    name,
                    (party(first), expected),
                    (party(rank), value),
                ));
            }
        }
        // Introductions have no secret, and one context may give several.
        let is_open = card.0.identity.secret != [0; 16];
        if let Some(first) = ids.insert(card.0.identity.id, rank).filter(|_| is_open) {
            let text =
                format!("ranks {first} and {rank} have the same card; each must publish its own");
            return Err(AgreeError {
                ranks: vec![first, rank],
                text,
            });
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

fn failure(party: Party) -> Option<AgreeError> {
    let Some(Trouble::Fatal(cause)) = &party.1.0.trouble else {
        return None;
    };
    let text = format!("{} cannot take part: {cause}", name(party));
    Some(AgreeError {
        ranks: party.0.into_iter().collect(),
        text,
    })
}

/// Neither frames nor the caller's data are converted.
fn same_byte_order(a: Party, b: Party) -> Result<(), AgreeError> {
    let (big, little) = match (a.1.0.is_big_endian, b.1.0.is_big_endian) {
        (true, false) => (a, b),
        (false, true) => (b, a),
        _ => return Ok(()),
    };
    Err(AgreeError {
        ranks: a.0.into_iter().chain(b.0).collect(),
        text: format!(
            "{} is big-endian and {} is little-endian; run a job on hosts of one byte order",
            name(big),
            name(little),
        ),
    })
}

fn mismatch(parameter: &str, (a, first): (Party, &str), (b, second): (Party, &str)) -> AgreeError {
    AgreeError {
        ranks: a.0.into_iter().chain(b.0).collect(),
        text: format!(
            "{parameter} must be equal across a job, but {} has {first:?} and {} has {second:?}; mca_show_params=changed shows where it is set",
            name(a),
            name(b),
        ),
    }
}

/// What [`agree`] asks of every card, for two.
pub(super) fn compatible(a: &Card, b: &Card) -> Result<(), AgreeError> {
    if let Some(error) = failure((None, a)).or_else(|| failure((None, b))) {
        return Err(error);
    }
    same_byte_order((None, a), (None, b))?;
    for (parameter, first) in &a.0.job_wide {
        if let Some((_, second)) =
            b.0.job_wide
                .iter()
                .find(|(name, value)| name == parameter && value != first)
        {
            return Err(mismatch(parameter, ((None, a), first), ((None, b), second)));
        }
    }
    Ok(())
}

/// Says why two cannot talk.
pub(super) fn apart(a: Party, b: Party) -> AgreeError {
    let (first, second) = (a.1, b.1);
    let neighbours = first.shares_host(second);
    let useful = |port: &&Port| neighbours || port.leaves_host();
    let alike = || {
        let ours = first.lane_ports().iter().filter(useful);
        ours.flat_map(|own| {
            second
                .lane_ports()
                .iter()
                .filter(|other| other.kind() == own.kind())
                .map(move |other| (own, other))
        })
    };
    let addresses = || alike().filter_map(|(own, other)| own.address.zip(other.address));
    let both_hold = |at: &Cidr| first.holds(at.address()) && second.holds(at.address());
    let confined = [a, b]
        .into_iter()
        .find_map(|party| match &party.1.0.trouble {
            Some(Trouble::Confined(cause)) if !neighbours => {
                Some(format!("for {}, {cause}", name(party)))
            }
            _ => None,
        });
    let least = first.0.min_bandwidth.max(second.0.min_bandwidth);
    let mut text = format!("{} and {} cannot talk: ", name(a), name(b));
    text += &if let Some(confined) = confined {
        confined
    } else if !neighbours
        && [first, second]
            .iter()
            .any(|card| !card.lane_ports().iter().any(Port::leaves_host))
    {
        "they are on two hosts, and loopback and shared memory reach only one; allow another NIC"
            .to_owned()
    } else if alike().next().is_none() {
        let required = if first.0.requires_rdma || second.0.requires_rdma {
            " that meets transport_require"
        } else {
            ""
        };
        format!("they have no transport in common{required}; allow the same one on both")
    } else if alike().all(|(own, _)| own.fabric() == Fabric::Memory) {
        "they differ in user or /dev/shm, so share no memory; allow a network transport".to_owned()
    } else if addresses().next().is_some()
        && addresses().all(|(own, other)| own.family() != other.family())
    {
        "one has only IPv4 and the other only IPv6; give them a format in common".to_owned()
    } else if alike().all(|(own, other)| {
        [own, other]
            .iter()
            .any(|end| end.merit.rate.is_some_and(|rate| rate < least))
    }) {
        "one has no NIC as fast as the other's transport_min_bandwidth".to_owned()
    } else if let Some(shared) = addresses().flat_map(<[Cidr; 2]>::from).find(both_hold) {
        format!(
            "both hold {}, and no subnet or route joins any other addresses of theirs",
            shared.address()
        )
    } else {
        "no subnet or route joins their addresses; add a route, or include NICs on a common network"
            .to_owned()
    };
    for party in [a, b] {
        text += &format!(
            "\n  {} has {}",
            name(party),
            list(party.1.lane_ports().iter().filter(useful))
        );
    }
    AgreeError {
        ranks: a.0.into_iter().chain(b.0).collect(),
        text,
    }
}
