//! Two processes choose, swap cards and exchange a tagged message: `mpirun -n 2 hello`, or as in
//! `scripts/demo`.

use mca_runtime::{Context, Job, Match};

const GREETING: u64 = 7;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Job {
        rank,
        size,
        mut endpoint,
        ..
    } = Context::new()?.join()?;
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    let text = format!("hello from rank {rank}");
    let sent = endpoint.isend(next, GREETING, text.into_bytes());
    let mut inbox = [0; 64];
    let got = endpoint.recv(Match::new(previous, GREETING), &mut inbox)?;
    endpoint.wait(sent).result?;

    let text = String::from_utf8_lossy(&inbox[..got.len]);
    let way = match endpoint.lanes(previous).first() {
        Some(lane) => format!("over {} on {}", lane.transport, lane.nic),
        None => "from itself".to_owned(),
    };
    println!("rank {rank} got \"{text}\" {way}");
    Ok(endpoint.close()?)
}
