//! A ring allreduce of `f32`, in place, as a library would write it: `mpirun -n 4 allreduce`.

use mca_runtime::{CommId, Context, Job, Match, TransferError};

/// No receive of the application's can take these messages, whatever its tag or mask.
const COMM: CommId = CommId::named("allreduce");

/// Leaves the sum of all ranks' `items` in each rank's.
fn allreduce(job: &mut Job, items: &mut [f32]) -> Result<(), TransferError> {
    let (rank, size, len) = (job.rank as usize, job.size as usize, items.len());
    let next = (job.rank + 1) % job.size;
    let previous = Match::new((job.rank + job.size - 1) % job.size, 0).comm(COMM);
    // The chunk that is so many places behind this rank's own.
    let chunk = |back: usize| {
        let index = (rank + size - back % size) % size;
        index * len / size..(index + 1) * len / size
    };

    let mut scratch = vec![0f32; len.div_ceil(size)];
    for step in 0..size - 1 {
        (job.endpoint).sendrecv(next, 0, &items[chunk(step)], previous, &mut scratch)?;
        for (item, theirs) in items[chunk(step + 1)].iter_mut().zip(&scratch) {
            *item += theirs;
        }
    }
    for step in size - 1..2 * (size - 1) {
        let chunks = items.get_disjoint_mut([chunk(step), chunk(step + 1)]);
        let [summed, into] = chunks.expect("chunks do not overlap");
        job.endpoint.sendrecv(next, 0, summed, previous, into)?;
    }
    Ok(())
}

fn main() -> Result<(), mca_runtime::Error> {
    let mut job = Context::new()?.join()?;
    let weights: f32 = (1..=job.size).sum::<u32>() as f32;
    for len in [1, 1000, 1 << 20] {
        let weighted = |weight| (0..len).map(move |at| weight * (at % 100 + 1) as f32);
        let mut items: Vec<f32> = weighted(job.rank as f32 + 1.0).collect();
        allreduce(&mut job, &mut items)?;
        assert!(items.into_iter().eq(weighted(weights)));
        println!("rank {} has the sum of {len} items", job.rank);
    }
    Ok(job.endpoint.close()?)
}
