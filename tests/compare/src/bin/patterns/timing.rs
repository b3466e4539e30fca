//! Timing in batches, as `c/timing.h` does it.

use std::time::Instant;

use crate::Result;

const BATCHES: f64 = 9.0;
const FEWEST_BATCHES: usize = 3;

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// At rank 0, how long one repetition takes in the median batch, after a warm-up. By `agree`, that
/// tells the others how many follow.
pub(crate) fn seconds<T>(
    rank: u32,
    time: f64,
    state: &mut T,
    agree: impl Fn(&mut T, u64) -> Result<u64>,
    mut repeat: impl FnMut(&mut T, u64) -> Result,
) -> Result<f64> {
    if rank > 0 {
        while let count @ 1.. = agree(state, 0)? {
            repeat(state, count)?;
        }
        return Ok(1.0);
    }
    let mut batch = |count: u64| -> Result<f64> {
        agree(state, count)?;
        let start = Instant::now();
        repeat(state, count)?;
        Ok(start.elapsed().as_secs_f64() / count as f64)
    };
    let batch_time = time / BATCHES;
    batch(1)?;
    let (mut count, mut each) = (1, batch(1)?);
    while each * (count as f64) < batch_time / 4.0 {
        count *= 2;
        each = batch(count)?;
    }
    let count = ((batch_time / each) as u64).max(1);
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < FEWEST_BATCHES || start.elapsed().as_secs_f64() < time {
        samples.push(batch(count)?);
    }
    agree(state, 0)?;
    Ok(median(samples))
}
