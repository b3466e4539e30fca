//! Checking every byte, the order and the count of messages in host memory.

use mca_runtime::{Match, Request};

use super::pattern::{Label, Pattern};
use super::rma;
use crate::cli::Cli;
use crate::failure::Failure;
use crate::report::exact;
use crate::world::{World, tag};

/// Receive buffers are this much too long, and the excess must stay as it was.
const GUARD: [u8; 16] = [0xee; 16];
/// A longer message goes between one pair at a time, to keep memory at one buffer per rank.
const HUGE: usize = 64 << 20;
/// How many small messages each rank sends to each other without waiting.
const BURST: u64 = 100;

/// Every small size, and those around each power of two, where protocols change.
fn usual_sizes(to_neighbour: bool) -> Vec<usize> {
    let around = |power: u32| [(1usize << power) - 1, 1 << power, (1 << power) + 1];
    // A header moves the limit of a 64 KiB frame a little to either side.
    let frame_limits = [-64, -32, 32, 64, 65].map(|by| 65536usize.wrapping_add_signed(by));
    let large = if to_neighbour { 17..=22 } else { 18..=18 };
    let sizes = (0..=126).chain((7..=16).chain(large).flat_map(around));
    sizes.chain(frame_limits).collect()
}

struct Checker<'a> {
    world: &'a mut World,
    pattern: Pattern,
    messages: u64,
    bytes: u64,
}

/// How many messages, bytes of those, and one-sided operations this rank has checked.
pub(super) fn run(cli: &Cli, world: &mut World) -> Result<[u64; 3], Failure> {
    let ranks = world.size();
    let mut checker = Checker {
        world,
        pattern: Pattern::new(),
        messages: 0,
        bytes: 0,
    };
    let chosen = cli.chosen_sizes();
    let (huge, ordinary): (Vec<_>, Vec<_>) =
        chosen.iter().flatten().partition(|&&size| size > HUGE);
    // Step 0 is each rank to itself.
    for step in 0..ranks {
        let progress = &mut checker.world.progress;
        progress.show(format_args!("verifying with rank {} of {ranks}", step + 1));
        let sizes = if chosen.is_some() {
            ordinary.clone()
        } else {
            usual_sizes(step == 1)
        };
        checker.exchange(step, &sizes)?;
    }
    for size in huge {
        checker.pass_round(size)?;
    }
    checker.burst()?;
    checker.expect_no_more()?;
    let Checker {
        world,
        pattern,
        messages,
        bytes,
    } = checker;
    let operations = if cli.rma {
        rma::run(world, &pattern)?
    } else {
        0
    };
    Ok([messages, bytes, operations])
}

impl Checker<'_> {
    /// Sends every size under one tag to the rank `step` places on, and takes as much from the one
    /// `step` places back: half into posted receives, and half before their receives exist.
    fn exchange(&mut self, step: u32, sizes: &[usize]) -> Result<(), Failure> {
        let (me, (to, from)) = (self.world.rank(), self.world.ring(step));
        let wanted = Match::new(from, tag::DATA);
        for (half, posted_first) in [(0, true), (1, false)] {
            let numbers = || (half * sizes.len() as u64..).zip(sizes.iter().copied());
            let post = |world: &mut World| -> Vec<Request> {
                let receive = |size| world.endpoint().irecv(wanted, guarded(size));
                sizes.iter().copied().map(receive).collect()
            };
            let mut receives = if posted_first {
                post(self.world)
            } else {
                Vec::new()
            };
            let mut sends = Vec::new();
            for (number, size) in numbers() {
                let message = self.pattern.make(Label::new(me, to, number), size, || {});
                sends.push(self.world.endpoint().isend(to, tag::DATA, message));
            }
            if !posted_first {
                self.world.endpoint().progress();
                receives = post(self.world);
            }
            for (request, (number, size)) in receives.into_iter().zip(numbers()) {
                let completion = self.world.endpoint().wait(request);
                let len = completion.result?.len;
                self.check(
                    Label::new(from, me, number),
                    size,
                    len,
                    completion.buffer.bytes(),
                )?;
            }
            self.finish(sends)?;
        }
        Ok(())
    }

    /// Sends one huge message between every two ranks, one at a time.
    fn pass_round(&mut self, size: usize) -> Result<(), Failure> {
        let (me, ranks) = (self.world.rank(), self.world.size());
        let pairs = (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to)));
        for (from, to) in pairs.filter(|(from, to)| from != to) {
            let progress = &mut self.world.progress;
            progress.show(format_args!(
                "verifying {} from rank {from} to {to}",
                exact(size)
            ));
            let label = Label::new(from, to, size as u64);
            let endpoint = self.world.endpoint();
            if me == from {
                let message = self.pattern.make(label, size, || _ = endpoint.progress());
                endpoint.send(to, tag::DATA, &message)?;
            } else if me == to {
                let mut buffer = guarded(size);
                let status = endpoint.recv(Match::new(from, tag::DATA), &mut buffer)?;
                self.check(label, size, status.len, &buffer)?;
            }
            self.world.barrier()?;
        }
        Ok(())
    }

    /// Everyone sends to everyone at once, and receives from any source.
    fn burst(&mut self) -> Result<(), Failure> {
        let (me, ranks) = (self.world.rank(), self.world.size());
        let size = |number: u64| 8 + number as usize % 41;
        let mut sends = Vec::new();
        for number in 0..BURST {
            for to in 0..ranks {
                let message = self
                    .pattern
                    .make(Label::new(me, to, number), size(number), || {});
                sends.push(self.world.endpoint().isend(to, tag::BURST, message));
            }
        }
        let mut next = vec![0; ranks as usize];
        for _ in 0..BURST * u64::from(ranks) {
            let mut buffer = guarded(64);
            let status = self
                .world
                .endpoint()
                .recv(Match::any_source(tag::BURST), &mut buffer)?;
            let (from, number) = (status.peer, next[status.peer as usize]);
            next[from as usize] += 1;
            self.check(
                Label::new(from, me, number),
                size(number),
                status.len,
                &buffer,
            )?;
        }
        self.finish(sends)
    }

    fn expect_no_more(&mut self) -> Result<(), Failure> {
        self.world.barrier()?;
        for tag in [tag::DATA, tag::BURST] {
            if let Some(status) = self.world.endpoint().probe(Match::any_source(tag))? {
                let (me, from) = (self.world.rank(), status.peer);
                let complaint = format!("rank {me} got more messages than rank {from} sent");
                return Err(Failure::failed(complaint));
            }
        }
        self.world.barrier().map_err(Failure::from)
    }

    fn finish(&mut self, sends: Vec<Request>) -> Result<(), Failure> {
        for request in sends {
            self.world.endpoint().wait(request).result?;
        }
        Ok(())
    }

    fn check(
        &mut self,
        label: Label,
        size: usize,
        len: usize,
        buffer: &[u8],
    ) -> Result<(), Failure> {
        if len != size {
            return Err(Failure::failed(format!(
                "{label} has {len} bytes, not {size}"
            )));
        }
        let endpoint = self.world.endpoint();
        self.pattern
            .check(label, &buffer[..size], || _ = endpoint.progress())?;
        if !buffer.ends_with(&GUARD) {
            return Err(Failure::failed(format!(
                "{label} wrote past its {size} bytes"
            )));
        }
        self.messages += 1;
        self.bytes += size as u64;
        Ok(())
    }
}

fn guarded(size: usize) -> Vec<u8> {
    let mut buffer = vec![0; size + GUARD.len()];
    buffer[size..].copy_from_slice(&GUARD);
    buffer
}
