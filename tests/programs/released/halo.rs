//! Heat spreads round a ring of ranks. Each step, a rank puts its two edge cells into its
//! neighbours' halos with a signal, and waits for the counters of its own.

use std::time::Duration;

use mca_runtime::{Context, Job, Key, Match};

const CELLS: usize = 16;
const STEPS: u64 = 1000;
/// Each side has a counter and two cells. Steps take turns with the cells, since a neighbour can
/// be one step ahead.
const SIDE: usize = 24;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Job {
        rank,
        size,
        mut endpoint,
        ..
    } = Context::new()?.join()?;
    let [left, right] = [(rank + size - 1) % size, (rank + 1) % size];

    let halo = endpoint.expose(2 * SIDE)?;
    let mut neighbours = Vec::new();
    for (to, from) in [(right, left), (left, right)] {
        let sent = endpoint.isend(to, 0, halo.key().to_bytes());
        let mut key = [0; 64];
        let len = endpoint.recv(Match::new(from, 0), &mut key)?.len;
        endpoint.wait(sent).result?;
        neighbours.push(endpoint.attach(Key::from_bytes(&key[..len])?)?);
    }

    let mut cells = [if rank == 0 { 100.0f64 } else { 0.0 }; CELLS + 2];
    for step in 1..=STEPS {
        let cell = 8 + 8 * (step as usize % 2);
        // The left neighbour sees this rank on its right side, and the other way round.
        let puts = [(0, SIDE, cells[1]), (1, 0, cells[CELLS])].map(|(to, side, edge)| {
            endpoint.iput_signal(
                neighbours[to],
                side + cell,
                edge.to_le_bytes().to_vec(),
                side,
            )
        });
        for (side, ghost) in [(0, 0), (SIDE, CELLS + 1)] {
            endpoint.wait_counter(&halo, side, step, Duration::from_secs(60))?;
            let mut edge = [0; 8];
            halo.read(side + cell, &mut edge)?;
            cells[ghost] = f64::from_le_bytes(edge);
        }
        for put in puts {
            endpoint.wait(put).result?;
        }
        let old = cells;
        for at in 1..=CELLS {
            cells[at] = (old[at - 1] + 2.0 * old[at] + old[at + 1]) / 4.0;
        }
    }

    println!(
        "rank {rank} holds {:.3}",
        cells[1..=CELLS].iter().sum::<f64>()
    );
    Ok(endpoint.close()?)
}
