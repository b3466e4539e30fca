//! Timing, between ranks 0 and 1 or among all.

use std::time::{Duration, Instant};

use mca_runtime::{Error, Match};

use crate::cli::{Cli, Test};
use crate::collective::Repeated;
use crate::exercise::Exercise;
use crate::failure::Failure;
use crate::report::{Figure, Findings, exact};
use crate::world::{World, tag};
use crate::{one_sided, two_sided};

const SMALL: usize = 8;
const LARGE: usize = 1 << 20;
const WINDOW: usize = 64;
/// The window narrows for large messages, so that its buffers take no more than this.
const WINDOW_BYTES: usize = 64 << 20;
/// How many batches a measurement's time is cut into, and how few will do when they are slow.
const BATCHES: u32 = 9;
const FEWEST_BATCHES: usize = 3;

struct Bench<'a> {
    world: &'a mut World,
    /// How many take part.
    ranks: u32,
    time: Duration,
    rma: bool,
}

pub(crate) fn run(cli: &Cli, world: &mut World) -> Result<Findings, Failure> {
    let usual_time = Duration::from_millis(if cli.sweep { 100 } else { 500 });
    let (time, rma) = (cli.time.unwrap_or(usual_time), cli.rma);
    let ranks = cli.test.collective().map_or(2, |_| world.size());
    let mut bench = Bench {
        world,
        ranks,
        time,
        rma,
    };
    if cli.test == Test::Summary {
        // The rank that the launcher started last is the one that has not waited for it.
        let start_ups = bench.world.gather(bench.world.start_up)?;
        return Ok(Findings::Summary {
            init_ms: start_ups
                .into_iter()
                .min()
                .unwrap_or_default()
                .as_secs_f64()
                * 1e3,
            latency_us: bench.latency_us(SMALL)?,
            messages_per_s: bench.messages_per_s(SMALL, WINDOW)?,
            bytes_per_s: bench.messages_per_s(LARGE, WINDOW)? * LARGE as f64,
        });
    }
    let usual_size = if cli.test == Test::Bandwidth {
        LARGE
    } else {
        SMALL
    };
    let mut results = Vec::new();
    for size in cli.chosen_sizes().unwrap_or(vec![usual_size]) {
        results.push(if let Some(kind) = cli.test.collective() {
            let mut repeated = Repeated::new(bench.world, kind, size)?;
            let doing = format!("{} of {}", kind.name(), exact(size));
            let latency_us = bench.seconds(&doing, &mut repeated)? * 1e6;
            Figure::Latency { size, latency_us }
        } else if cli.test == Test::Latency {
            let latency_us = bench.latency_us(size)?;
            Figure::Latency { size, latency_us }
        } else {
            let usual_window = (WINDOW_BYTES / size.max(1)).clamp(1, WINDOW);
            let window = cli.window.map_or(usual_window, |window| window as usize);
            let messages_per_s = bench.messages_per_s(size, window)?;
            let bytes_per_s = messages_per_s * size as f64;
            Figure::Throughput {
                size,
                window,
                messages_per_s,
                bytes_per_s,
                memcpy_bytes_per_s: bench.memcpy_rates(size, window)?,
            }
        });
    }
    Ok(Findings::Figures { rma, results })
}

impl Bench<'_> {
    fn latency_us(&mut self, size: usize) -> Result<f64, Failure> {
        let (rank, doing) = (self.world.rank(), format!("latency of {}", exact(size)));
        let seconds = match (rank, self.rma) {
            (2.., _) => return Ok(0.0),
            (_, false) => self.seconds(&doing, &mut two_sided::PingPong::new(rank, size))?,
            (_, true) => {
                let mut puts = one_sided::PingPong::new(self.world, size)?;
                let seconds = self.seconds(&doing, &mut puts)?;
                puts.regions.end(self.world)?;
                seconds
            }
        };
        Ok(seconds / 2.0 * 1e6)
    }

    fn messages_per_s(&mut self, size: usize, window: usize) -> Result<f64, Failure> {
        let (rank, doing) = (self.world.rank(), format!("throughput of {}", exact(size)));
        let seconds = match (rank, self.rma) {
            (2.., _) => return Ok(0.0),
            (_, false) => {
                let window = two_sided::Window::new(self.world, size, window)?;
                self.seconds(&doing, &mut two_sided::Stream::new(rank, window))?
            }
            (_, true) => {
                let mut puts = one_sided::Stream::new(self.world, size, window)?;
                let seconds = self.seconds(&doing, &mut puts)?;
                puts.regions.end(self.world)?;
                seconds
            }
        };
        Ok(window as f64 / seconds)
    }

    fn memcpy_rates(&self, size: usize, window: usize) -> Result<Option<[f64; 2]>, Failure> {
        let gpu = (self.world.gpu.as_ref()).filter(|_| self.world.rank() == 0 && size > 0);
        let rates = gpu.map(|gpu| crate::memcpy::rates(gpu.driver(), size, window));
        rates.transpose().map_err(Failure::failed)
    }

    /// At rank 0, how long one repetition takes in the median batch, after a warm-up.
    fn seconds(&mut self, doing: &str, exercise: &mut dyn Exercise) -> Result<f64, Error> {
        if self.world.rank() > 0 {
            loop {
                let (endpoint, mut count) = (self.world.endpoint(), [0; 8]);
                endpoint.recv(Match::new(0, tag::CONTROL), &mut count)?;
                match u64::from_le_bytes(count) {
                    0 => return Ok(0.0),
                    count => exercise.repeat(endpoint, count)?,
                }
            }
        }
        let time = self.time;
        let mut batch = |count: u64| -> Result<f64, Error> {
            self.world.progress.show(format_args!("{doing}"));
            self.announce(count)?;
            let start = Instant::now();
            exercise.repeat(self.world.endpoint(), count)?;
            Ok(start.elapsed().as_secs_f64() / count as f64)
        };
        let batch_time = (time / BATCHES).min(Duration::from_secs(1)).as_secs_f64();
        // The first repetition may connect or register memory, so it tells nothing.
        batch(1)?;
        let (mut count, mut each) = (1, batch(1)?);
        while each * (count as f64) < batch_time / 4.0 {
            count *= 2;
            each = batch(count)?;
        }
        let count = ((batch_time / each) as u64).max(1);
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < FEWEST_BATCHES || start.elapsed() < time {
            samples.push(batch(count)?);
        }
        self.announce(0)?;
        samples.sort_by(f64::total_cmp);
        Ok(samples[samples.len() / 2])
    }

    /// Tells the others how many repetitions follow.
    fn announce(&mut self, count: u64) -> Result<(), Error> {
        for rank in 1..self.ranks {
            self.world
                .endpoint()
                .send(rank, tag::CONTROL, &count.to_le_bytes())?;
        }
        Ok(())
    }
}
