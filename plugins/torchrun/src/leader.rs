//! The part of rank 0.

mod door;
mod listener;
mod notice;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::Duration;

use mca_core::{Patience, missing_ranks};
use mca_sys::wait_for_input;

use self::door::Door;
use crate::protocol::{Connection, Entry, Job, Verdict};

pub(crate) fn gather(
    job: &Job,
    peers: &mut Vec<Connection>,
    mine: &[u8],
    patience: &mut Patience,
) -> Verdict {
    let mut cards = BTreeMap::from([(0, mine.to_vec())]);
    let outcome = match peers.is_empty() {
        true => admit(job, peers, &mut cards, patience),
        false => hear(job, peers, &mut cards, patience),
    };
    let verdict = outcome.map(|()| cards.into_values().collect());
    let timeout = if verdict.is_ok() {
        patience.timeout()
    } else {
        Duration::ZERO
    };
    tell(peers, &verdict, timeout);
    verdict
}

/// A rank that cannot be told is missed in the next round, or by the transports.
fn tell(peers: &mut [Connection], verdict: &Verdict, timeout: Duration) {
    let message = postcard::to_stdvec(verdict).unwrap_or_default();
    let mut patience = Patience::new(timeout);
    for peer in peers {
        let _ = peer.send(&message, &mut patience);
    }
}

/// The first round. The port is free again before any rank goes on, since torch may want it next.
fn admit(
    job: &Job,
    peers: &mut Vec<Connection>,
    cards: &mut BTreeMap<u32, Vec<u8>>,
    patience: &mut Patience,
) -> Result<(), String> {
    let mut door = Door::open(job, patience)?;
    let mut admitted: BTreeMap<u32, Connection> = BTreeMap::new();
    let mut admit_all = || {
        while cards.len() < job.size as usize {
            let Some((peer, entry)) = door.next(job.size as usize - cards.len(), patience)? else {
                let at = door.listener.address();
                let mut why = timed_out(job, cards, patience);
                why += &format!(", each with a rank of its own, and can reach {at}");
                if door.has_refused_a_token {
                    why += ". A caller was refused for having another token (transport_token_file)";
                }
                return Err(why);
            };
            if entry.job != job.name {
                let why = format!(
                    "another job's rank 0 is at {}: its job is named {:?}, and this one {:?}. Give each \
                     job a port of its own or, if they are one, all ranks the same bootstrap_job",
                    job.master(),
                    job.name,
                    entry.job
                );
                tell(&mut [peer], &Err(why), Duration::ZERO);
                continue;
            }
            // A rank that has died meanwhile may be started again.
            let is_taken = admitted
                .get_mut(&entry.rank)
                .is_some_and(Connection::is_waiting);
            if let Err(why) = check(job, &entry, is_taken) {
                peers.push(peer);
                return Err(why);
            }
            admitted.insert(entry.rank, peer);
            cards.insert(entry.rank, entry.data);
            if cards.len() == job.size as usize {
                admitted.retain(|_, peer| peer.is_waiting());
                cards.retain(|rank, _| *rank == 0 || admitted.contains_key(rank));
            }
        }
        Ok(())
    };
    let outcome = admit_all();
    peers.extend(admitted.into_values());
    outcome
}

fn check(job: &Job, entry: &Entry, is_taken: bool) -> Result<(), String> {
    let Entry { rank, size, .. } = *entry;
    if size != job.size {
        Err(format!(
            "rank 0 was told that the job has {} ranks, and rank {rank} that it has {size}; give all the \
             same WORLD_SIZE, and each job its own MASTER_PORT",
            job.size
        ))
    } else if is_taken || !(1..size).contains(&rank) {
        Err(format!(
            "two processes claim rank {rank} at {}; give each its own RANK, and each job its own port",
            job.master()
        ))
    } else {
        Ok(())
    }
}

/// A later round.
fn hear(
    job: &Job,
    peers: &mut [Connection],
    cards: &mut BTreeMap<u32, Vec<u8>>,
    patience: &mut Patience,
) -> Result<(), String> {
    let mut awaited: Vec<_> = (1..).zip(peers).collect();
    loop {
        for (rank, peer) in &mut awaited {
            let lost =
                |error| format!("rank 0 lost rank {rank} while the job was starting: {error}");
            if let Some(entry) = peer.try_entry().map_err(lost)? {
                cards.insert(*rank, entry.data);
            }
        }
        awaited.retain(|(rank, _)| !cards.contains_key(rank));
        if awaited.is_empty() {
            return Ok(());
        }
        let sockets = awaited.iter().map(|(_, peer)| peer.as_fd());
        wait_for_input(sockets, patience).map_err(|_| timed_out(job, cards, patience))?;
    }
}

fn timed_out(job: &Job, cards: &BTreeMap<u32, Vec<u8>>, patience: &Patience) -> String {
    format!(
        "rank 0 waited {:?} (bootstrap_timeout) for {}. Check that all {} ranks are running",
        patience.timeout(),
        missing_ranks(cards.keys().copied().collect(), job.size).unwrap_or_default(),
        job.size,
    )
}
