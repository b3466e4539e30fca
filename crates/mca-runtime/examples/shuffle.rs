//! Rounds of an all-to-all with parts of unknown size, which goes on without ranks that die:
//! `mpirun --runtime-options recoverable -n 4 shuffle`.
//!
//! Survivors may disagree on the round in which a rank died.

use std::collections::BTreeSet;
use std::time::Duration;

use mca_runtime::{Context, Job, Match, Op, Peer, TransferError};

const ROUNDS: u64 = 300;
const LONGEST: usize = 200_000;
/// The cookie that tells receives from sends.
const RECEIVE: u64 = 1;

/// What `from` has for `to`.
fn part(round: u64, from: Peer, to: Peer) -> Vec<u8> {
    let number = round as usize * 7919 + from as usize * 104_729 + to as usize * 1_299_709;
    vec![number as u8; number % LONGEST]
}

fn main() -> Result<(), mca_runtime::Error> {
    let Job {
        rank,
        size,
        mut endpoint,
        ..
    } = Context::new()?.join()?;
    let mut alive = BTreeSet::from_iter(0..size);
    for round in 0..ROUNDS {
        for &peer in &alive {
            let receive = Op::recv_alloc(Match::new(peer, round), LONGEST).cookie(RECEIVE);
            let _ = endpoint.submit(receive);
            let _ = endpoint.isend(peer, round, part(round, rank, peer));
        }
        let mut bytes = 0;
        while endpoint.requests() > 0 {
            let Some(done) = endpoint.wait_next(Duration::MAX) else {
                continue;
            };
            match done.result {
                Ok(status) if done.cookie == RECEIVE => {
                    assert!(done.buffer.bytes() == part(round, status.peer, rank));
                    bytes += status.len;
                }
                Ok(_) => {}
                Err(error @ TransferError::PeerFailed { peer, .. }) => {
                    if alive.remove(&peer) {
                        println!("rank {rank} goes on, though {error}");
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        println!(
            "rank {rank} got {bytes} bytes from {} ranks in round {round}",
            alive.len()
        );
    }
    Ok(endpoint.close()?)
}
