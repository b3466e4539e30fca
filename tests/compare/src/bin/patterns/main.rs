//! What programs do, through the public API. `c/mpi.c` is the same through MPI.
//!
//! `patterns [driven|tokio|threaded] ORDERS` runs under a launcher. Each rank reads orders from that
//! pipe, and rank 0 answers each with a figure. So rivals can take turns of a few milliseconds.

mod plain;
mod shared;
mod timing;

use std::fs::File;
use std::io::Read;
use std::time::Instant;

use mca_coll::{Group, Reduction};
use mca_runtime::{Buffer, Context};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Measure = Box<dyn FnMut(&Order) -> Result<f64>>;

const DATA: u64 = 1;
const READY: u64 = 2;
const CONTROL: u64 = 3;
/// The length of an order. The pipe has a copy for each rank.
const ORDER: usize = 64;

struct Order {
    pattern: String,
    size: usize,
    seconds: f64,
}

impl Order {
    /// A window narrows so that its buffers take at most 64 MiB.
    fn window(&self) -> Vec<Buffer> {
        Vec::from_iter((0..((64 << 20) / self.size).clamp(1, 64)).map(|_| self.buffer()))
    }

    fn buffer(&self) -> Buffer {
        aligned(self.size)
    }
}

/// Bytes whose pages really exist. `c/timing.h` says why they start a cache line.
fn aligned(len: usize) -> Buffer {
    let bytes = vec![0x5a; len + 63];
    let start = bytes.as_ptr().addr().wrapping_neg() % 64;
    (Buffer::from(bytes).slice(start..start + len)).unwrap_or_default()
}

fn main() -> Result {
    let start = Instant::now();
    let context = Context::builder().build()?;
    let mut job = context.join()?;
    let mut group = Group::of_job(&context, &mut job, "world")?;
    group.barrier(&mut job.endpoint)?;
    // The rank that was started last is the one that has not waited for the launcher.
    let mut start_up = [start.elapsed().as_secs_f64()];
    group.allreduce(&mut job.endpoint, &mut start_up, Reduction::Min)?;

    let mut arguments = std::env::args().skip(1).rev();
    let mut orders = File::open(arguments.next().ok_or("no pipe of orders is named")?)?;
    let rank = job.rank;
    let mut measure: Measure = match arguments.next() {
        Some(style) => {
            let shared = shared::Rank::new(job, &style)?;
            Box::new(move |order| shared.measure(order))
        }
        None => {
            let mut plain = plain::Rank::new(context, job, group);
            Box::new(move |order| plain.measure(order))
        }
    };
    let answer = |figure: f64| (rank == 0).then(|| println!("= {figure}"));
    answer(start_up[0]);
    let mut order = [0; ORDER];
    while orders.read_exact(&mut order).is_ok() {
        let words = Vec::from_iter(str::from_utf8(&order)?.split_whitespace());
        let [pattern, size, seconds] = words[..] else {
            return Err(format!("{words:?} is no order").into());
        };
        answer(measure(&Order {
            pattern: pattern.into(),
            size: size.parse()?,
            seconds: seconds.parse()?,
        })?);
    }
    Ok(())
}
