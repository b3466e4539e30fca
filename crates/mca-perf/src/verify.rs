//! `verify`: checks what moves between all ranks, and counts it.

mod collectives;
mod exporter;
mod gpu;
mod host;
mod pattern;
mod rma;

use crate::cli::Cli;
use crate::failure::Failure;
use crate::report::Findings;
use crate::world::World;
pub(crate) use exporter::export;

pub(crate) fn run(cli: &Cli, world: &mut World) -> Result<Findings, Failure> {
    let (counts, collectives) = match world.gpu.clone() {
        Some(gpu) => (gpu::run(cli, world, gpu)?, 0),
        None => (host::run(cli, world)?, collectives::run(world)?),
    };
    let counts = world.gather(counts)?;
    let total = |which: usize| counts.iter().map(|counts| counts[which]).sum();
    Ok(Findings::Verified {
        ok: true,
        messages: total(0),
        bytes: total(1),
        collectives,
        rma_operations: total(2),
    })
}
