//! Checking messages, puts and gets to and from GPU memory.

use mca_runtime::{Buffer, Gpu, Match, Op};

use super::exporter;
use super::pattern::{Label, Pattern};
use crate::cli::Cli;
use crate::failure::Failure;
use crate::memory::{contents, filled, refill};
use crate::one_sided::Regions;
use crate::report::exact;
use crate::world::{World, tag};

/// Around the limits of an eager message, a chunk, and a mapping for one use.
const SIZES: [usize; 10] = [
    1,
    7,
    4096,
    32_769,
    65_537,
    300_000,
    1 << 20,
    (1 << 20) + 3,
    (9 << 20) + 5,
    64 << 20,
];
/// Where a put starts, off any alignment, and how much too long each target is.
const MARGIN: usize = 3;
const UNTOUCHED: u8 = 0xee;

struct Checker<'a> {
    world: &'a mut World,
    pattern: &'a Pattern,
    gpu: Gpu,
    number: u64,
    messages: u64,
    bytes: u64,
    operations: u64,
}

/// How many messages, bytes of those, and one-sided operations this rank has checked.
pub(super) fn run(cli: &Cli, world: &mut World, gpu: Gpu) -> Result<[u64; 3], Failure> {
    let pattern = &Pattern::new();
    if world.rank() == 0 {
        exporter::outlive(&world.context, &gpu, pattern, &cli.words)?;
    }
    let (ranks, (number, messages, bytes, operations)) = (world.size(), Default::default());
    let mut checker = Checker {
        world,
        pattern,
        gpu,
        number,
        messages,
        bytes,
        operations,
    };
    for step in 0..ranks {
        let usual = SIZES
            .into_iter()
            .filter(|&size| size < 2 << 20 || step == 1 % ranks);
        checker.exchange(step, &cli.chosen_sizes().unwrap_or(usual.collect()))?;
    }
    checker.expect_no_mappings()?;
    Ok([checker.messages, checker.bytes, checker.operations])
}

impl Checker<'_> {
    /// Each rank moves each size to the one `step` places on, in each direction that has a GPU in it.
    fn exchange(&mut self, step: u32, sizes: &[usize]) -> Result<(), Failure> {
        let gpu = self.gpu.clone();
        for &size in sizes {
            let doing = format_args!("verifying {} of GPU memory, step {}", exact(size), step + 1);
            self.world.progress.show(doing);
            for ends in [[Some(&gpu); 2], [Some(&gpu), None], [None, Some(&gpu)]] {
                // The second round's buffers are likely to get the addresses of the first's.
                let rounds = if ends.iter().any(Option::is_none) {
                    &[1][..]
                } else {
                    &[3, 1]
                };
                for &uses in rounds {
                    self.messages(step, size, ends, uses)?;
                }
                self.put_and_get(step, size, ends)?;
            }
        }
        Ok(())
    }

    /// What this rank sends next, and what it receives.
    fn labels(&mut self, step: u32) -> [Label; 2] {
        self.number += 1;
        let (me, (next, previous), number) =
            (self.world.rank(), self.world.ring(step), self.number);
        [(me, next), (previous, me)].map(|(from, to)| Label { from, to, number })
    }

    /// Sends `uses` messages from one new buffer.
    fn messages(
        &mut self,
        step: u32,
        size: usize,
        [near, far]: [Option<&Gpu>; 2],
        uses: usize,
    ) -> Result<(), Failure> {
        let mut from = filled(near, vec![0; size])?;
        for _ in 0..uses {
            let [out, back] = self.labels(step);
            from = refill(from, &self.pattern.make(out, size, || {}))?;
            let into = filled(far, vec![UNTOUCHED; size + MARGIN])?;
            let endpoint = self.world.endpoint();
            let send = endpoint.isend(out.to, tag::DATA, from);
            let receive = Op::recv(Match::new(back.from, tag::DATA), into);
            let (status, into) = endpoint.run(receive).into_result()?;
            from = endpoint.wait(send).into_result()?.1;
            if status.len != size {
                let len = status.len;
                return Err(Failure::failed(format!(
                    "{back} has {len} bytes, not {size}"
                )));
            }
            self.check(back, into, 0..size)?;
            (self.messages, self.bytes) = (self.messages + 1, self.bytes + size as u64);
        }
        Ok(())
    }

    fn put_and_get(
        &mut self,
        step: u32,
        size: usize,
        [near, far]: [Option<&Gpu>; 2],
    ) -> Result<(), Failure> {
        let [out, back] = self.labels(step);
        let window = filled(far, vec![UNTOUCHED; size + 2 * MARGIN])?;
        let mine = self.world.endpoint().expose_buffer(window)?;
        let mut peers = vec![out.to, back.from];
        peers.dedup();
        let regions = Regions::swap(self.world, mine, peers)?;
        let (endpoint, remote) = (self.world.endpoint(), regions.theirs[0]);
        let from = filled(near, self.pattern.make(out, size, || {}))?;
        endpoint.run(Op::put(remote, MARGIN, from)).result?;
        let get = Op::get(remote, MARGIN, filled(near, vec![UNTOUCHED; size])?);
        let got = endpoint.run(get).into_result()?.1;
        let window = regions.end(self.world)?;
        self.operations += 2;
        self.check(out, got, 0..size)?;
        self.check(back, window, MARGIN..MARGIN + size)
    }

    fn check(
        &self,
        label: Label,
        buffer: Buffer,
        place: std::ops::Range<usize>,
    ) -> Result<(), Failure> {
        let bytes = contents(buffer)?;
        self.pattern.check(label, &bytes[place.clone()], || {})?;
        match bytes[..place.start]
            .iter()
            .chain(&bytes[place.end..])
            .all(|&it| it == UNTOUCHED)
        {
            true => Ok(()),
            false => Err(Failure::failed(format!(
                "{label} wrote outside its {} bytes",
                place.len()
            ))),
        }
    }

    /// Every buffer has been dropped, so every mapping must go.
    fn expect_no_mappings(&mut self) -> Result<(), Failure> {
        // Asking to sleep has an endpoint look at what was dropped. A rank's word of that then passes each pair.
        for _ in 0..2 {
            self.world.endpoint().arm();
            for step in 1..self.world.size() {
                let (to, from) = self.world.ring(step);
                let (endpoint, wanted) = (self.world.endpoint(), Match::new(from, tag::READY));
                endpoint.sendrecv::<u8, u8>(to, tag::READY, &[], wanted, &mut [])?;
            }
        }
        match (self.world.rank(), self.world.endpoint().gpu_use().mappings) {
            (_, 0) => Ok(()),
            (rank, left) => Err(Failure::failed(format!(
                "rank {rank} still maps {left} buffers of its neighbours'"
            ))),
        }
    }
}
