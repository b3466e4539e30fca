//! A short message that is sent while long ones are moving.

use std::time::Duration;

use mca_runtime::{Endpoint, Match, TransferError};
use rustix::time::{ClockId, clock_gettime};

const LONG: u64 = 1;
const SHORT: u64 = 2;

/// In microseconds, the same in every process.
fn now() -> u64 {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic));
    now.unwrap().as_micros() as u64
}

pub(crate) fn send(endpoint: &mut Endpoint, peer: u32, len: usize) -> Result<(), TransferError> {
    endpoint.recv(Match::new(peer, SHORT), &mut [])?;
    let sends = [(); 4].map(|()| endpoint.isend(peer, LONG, vec![0; len]));
    // Until the first has come, so that the rest fill every queue on the way.
    let (_, _first) = endpoint.wait(sends[0]).into_result()?;
    endpoint.send(peer, SHORT, &now().to_le_bytes())?;
    (sends[1..].iter()).try_for_each(|&send| endpoint.wait(send).result.map(drop))
}

pub(crate) fn receive(
    endpoint: &mut Endpoint,
    peer: u32,
    len: usize,
) -> Result<(u64, usize), TransferError> {
    let receives = [(); 4].map(|()| endpoint.irecv(Match::new(peer, LONG), vec![0; len]));
    let short = endpoint.irecv(Match::new(peer, SHORT), vec![0; 8]);
    endpoint.send(peer, SHORT, &[])?;
    let (mut outcome, mut buffers) = ((0, 0), Vec::new());
    for place in 0..=receives.len() {
        let done = endpoint.wait_next(Duration::MAX).expect("no peer leaves");
        done.result?;
        if done.request == short {
            outcome = (
                now() - u64::from_le_bytes(done.buffer.bytes().try_into().unwrap()),
                place,
            );
        }
        // Freeing one takes long enough to show.
        buffers.push(done.buffer);
    }
    Ok(outcome)
}
