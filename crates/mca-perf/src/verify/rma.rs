//! Checking puts, gets, atomics and signals between all ranks.

use std::time::Duration;

use mca_runtime::{RemoteRegion, TransferError};

use super::pattern::{Label, Pattern};
use crate::failure::Failure;
use crate::one_sided::Regions;
use crate::world::World;

/// The words at the front of every region.
const TICKETS: usize = 0;
const LAST_WRITER: usize = 8;
const WINNER: usize = 16;
const SIGNALS: usize = 24;
const BROADCASTS: usize = 32;
/// Where transfers go, off any alignment.
const DATA: usize = 67;

const SIZES: [usize; 9] = [0, 1, 7, 8, 63, 4096, 65_537, 300_000, (1 << 20) + 3];
const BROADCAST_SIZE: usize = 5000;
const TICKETS_PER_RANK: u64 = 50;
/// A dead peer fails the wait sooner. This bounds a signal that is lost.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(120);

struct Checker<'a> {
    world: &'a mut World,
    pattern: &'a Pattern,
    regions: Regions,
    operations: u64,
}

/// Returns how many operations this rank checked.
pub(super) fn run(world: &mut World, pattern: &Pattern) -> Result<u64, Failure> {
    let ranks = world.size();
    let len = DATA + SIZES[SIZES.len() - 1].max(ranks as usize * BROADCAST_SIZE);
    let regions = Regions::share(world, len, (0..ranks).collect())?;
    let mut checker = Checker {
        world,
        pattern,
        regions,
        operations: 0,
    };
    for step in 0..ranks {
        let progress = &mut checker.world.progress;
        progress.show(format_args!(
            "verifying remote memory of rank {} of {ranks}",
            step + 1
        ));
        checker.puts_and_gets(step)?;
        checker.signal(step)?;
    }
    checker.broadcast()?;
    checker.atomics()?;
    checker.bounds(len)?;
    checker.regions.end(checker.world)?;
    Ok(checker.operations)
}

impl Checker<'_> {
    fn remote(&self, rank: u32) -> RemoteRegion {
        self.regions.theirs[rank as usize]
    }

    fn check_mine(&self, label: Label, offset: usize, size: usize) -> Result<(), Failure> {
        let mut bytes = vec![0; size];
        self.regions.mine.read(offset, &mut bytes)?;
        self.pattern.check(label, &bytes, || {})
    }

    /// Writes each size to the rank `step` places on, and reads it back.
    fn puts_and_gets(&mut self, step: u32) -> Result<(), Failure> {
        let (me, (to, from)) = (self.world.rank(), self.world.ring(step));
        let remote = self.remote(to);
        for (number, size) in (0..).zip(SIZES) {
            let label = Label::new(me, to, number);
            let endpoint = self.world.endpoint();
            let put = endpoint.iput(remote, DATA, self.pattern.make(label, size, || {}));
            endpoint.wait(put).result?;
            endpoint.flush(to)?;
            let get = endpoint.iget(remote, DATA, vec![0; size]);
            let got = endpoint.wait(get);
            got.result?;
            self.pattern.check(label, got.buffer.bytes(), || {})?;
            self.operations += 2;
        }
        self.world.barrier()?;
        let (number, size) = (SIZES.len() as u64 - 1, SIZES[SIZES.len() - 1]);
        self.check_mine(Label::new(from, me, number), DATA, size)?;
        Ok(self.world.barrier()?)
    }

    /// The data must be there as soon as the counter has risen, with no flush or barrier between.
    fn signal(&mut self, step: u32) -> Result<(), Failure> {
        let (me, (to, from)) = (self.world.rank(), self.world.ring(step));
        let (remote, number, size) = (self.remote(to), 100, 200_000);
        let data = self.pattern.make(Label::new(me, to, number), size, || {});
        let endpoint = self.world.endpoint();
        let put = endpoint.iput_signal(remote, DATA, data, SIGNALS);
        endpoint.wait_counter(
            &self.regions.mine,
            SIGNALS,
            u64::from(step) + 1,
            SIGNAL_TIMEOUT,
        )?;
        self.check_mine(Label::new(from, me, number), DATA, size)?;
        self.world.endpoint().wait(put).result?;
        self.operations += 1;
        Ok(self.world.barrier()?)
    }

    fn broadcast(&mut self) -> Result<(), Failure> {
        let (me, ranks) = (self.world.rank(), self.world.size());
        let label = |from| Label::new(from, from, 200);
        let place = |rank| DATA + rank as usize * BROADCAST_SIZE;
        let data = self.pattern.make(label(me), BROADCAST_SIZE, || {});
        let endpoint = self.world.endpoint();
        let put = endpoint.iput_all(&self.regions.theirs, place(me), data, BROADCASTS);
        endpoint.wait_counter(&self.regions.mine, BROADCASTS, ranks.into(), SIGNAL_TIMEOUT)?;
        for from in 0..ranks {
            self.check_mine(label(from), place(from), BROADCAST_SIZE)?;
        }
        self.world.endpoint().wait(put).result?;
        self.operations += 1;
        Ok(())
    }

    /// All ranks contend for three words of rank 0.
    fn atomics(&mut self) -> Result<(), Failure> {
        let (name, ranks) = (
            u64::from(self.world.rank()) + 1,
            u64::from(self.world.size()),
        );
        let (remote, endpoint) = (self.remote(0), self.world.endpoint());
        let draw = |_| endpoint.fetch_add(remote, TICKETS, 1);
        let tickets: Vec<u64> = (0..TICKETS_PER_RANK).map(draw).collect::<Result<_, _>>()?;
        let previous = endpoint.fetch_swap(remote, LAST_WRITER, name)?;
        let won = endpoint.fetch_compare_swap(remote, WINNER, 0, name)? == 0;
        self.operations += TICKETS_PER_RANK + 2;
        let all = self.world.gather((tickets, previous, won))?;
        if self.world.rank() != 0 {
            return Ok(());
        }
        let is_each_once = |mut values: Vec<u64>, count| {
            values.sort_unstable();
            values.into_iter().eq(0..count)
        };
        let tickets = all.iter().flat_map(|it| it.0.clone()).collect();
        let last_writer = self.regions.mine.load(LAST_WRITER)?;
        let writers = all.iter().map(|it| it.1).chain([last_writer]).collect();
        let winners = (1..).zip(&all).filter(|(_, it)| it.2).map(|(name, _)| name);
        let verdicts = [
            ("fetch-add", is_each_once(tickets, ranks * TICKETS_PER_RANK)),
            ("swap", is_each_once(writers, ranks + 1)),
            (
                "compare-and-swap",
                winners.eq([self.regions.mine.load(WINNER)?]),
            ),
        ];
        match verdicts.iter().find(|(_, held)| !held) {
            Some((name, _)) => Err(Failure::failed(format!("{name} on rank 0 was not atomic"))),
            None => Ok(()),
        }
    }

    fn bounds(&mut self, len: usize) -> Result<(), Failure> {
        let (to, _) = self.world.ring(1);
        let remote = self.remote(to);
        self.operations += 1;
        match self.world.endpoint().put(remote, len - 1, &[0; 2]) {
            Err(TransferError::OutOfRange { .. }) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(()) => Err(Failure::failed(format!(
                "a put past the end of rank {to}'s region was let through"
            ))),
        }
    }
}
