//! What an algorithm is told, and the steps that it answers with.

use std::collections::BTreeSet;

use mca_runtime::Place;

use crate::collective::{Collective, Kind};

/// A stretch of a collective's memory: of an input, an output or scratch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Piece {
    /// 0 is scratch. The inputs follow, and then the outputs.
    pub(crate) block: usize,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Piece {
    /// Its length in bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// As much of the `len` bytes from `offset` as lies inside it.
    #[must_use]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self {
            block: self.block,
            offset: self.offset + offset,
            len: len.min(self.len - offset),
        }
    }

    /// Its parts of at most `len` bytes. An empty piece has one.
    pub fn segments(self, len: usize) -> impl ExactSizeIterator<Item = Self> + Clone {
        (0..self.len.div_ceil(len).max(1)).map(move |at| self.part(at * len, len))
    }
}

/// One collective, as one rank sees it.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub(crate) collective: Collective,
    pub(crate) rank: u32,
    pub(crate) places: &'a [Place],
    pub(crate) hosts: &'a [u32],
    /// The lengths of its blocks, of which the first `inputs` are only read.
    pub(crate) lens: &'a [usize],
    pub(crate) inputs: usize,
    pub(crate) segment: usize,
    pub(crate) local_segment: usize,
    pub(crate) latency: usize,
}

impl Call<'_> {
    /// Which collective.
    pub fn kind(&self) -> Kind {
        self.collective.kind
    }

    /// This process's place in the group.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks the group has.
    pub fn size(&self) -> u32 {
        self.hosts.len() as u32
    }

    /// Its root, or 0.
    pub fn root(&self) -> u32 {
        self.collective.root
    }

    /// Each rank's host. Hosts are numbered from 0, in the order of their first ranks.
    pub fn hosts(&self) -> &[u32] {
        self.hosts
    }

    /// Whether the ranks are on one host, and outnumber the CPUs that they may run on.
    pub(crate) fn is_crowded(&self) -> bool {
        let sets = BTreeSet::from_iter(self.places.iter().map(|place| place.cpus));
        let cpus: u32 = sets.iter().map(|&(_, count)| count).sum();
        let is_known = sets.iter().all(|&(_, count)| count > 0);
        is_known && cpus < self.size() && self.hosts.iter().all(|&host| host == 0)
    }

    /// The length of an item. What is reduced must be whole items.
    pub fn item_size(&self) -> usize {
        self.collective.element.size()
    }

    /// `coll_segment_size`, in whole items.
    pub fn segment(&self) -> usize {
        self.segment
    }

    /// Likewise `coll_local_segment_size`, and no more than [`Self::segment`].
    pub fn local_segment(&self) -> usize {
        self.local_segment.min(self.segment)
    }

    /// A block of the input: that of a rank, or 0 where there is only one.
    pub fn input(&self, block: u32) -> Piece {
        self.piece(block as usize)
    }

    /// Likewise, of the output.
    pub fn output(&self, block: u32) -> Piece {
        self.piece(self.inputs + block as usize)
    }

    fn piece(&self, at: usize) -> Piece {
        Piece {
            block: at + 1,
            offset: 0,
            len: self.lens.get(at).copied().unwrap_or(0),
        }
    }

    /// The lengths that every rank knows alike.
    pub(crate) fn agreed_lens(&self) -> &[usize] {
        let (inputs, outputs) = self.lens.split_at(self.inputs);
        match self.kind() {
            Kind::Gatherv | Kind::Scatterv | Kind::Alltoallv => &[],
            Kind::Gather | Kind::ReduceScatter => inputs,
            _ => outputs,
        }
    }

    /// The length of the whole: the vector that is broadcast or reduced, or all the blocks of the side that has
    /// one for each rank. `None` where no rank but the root knows it, or ranks differ in it.
    pub fn bytes(&self) -> Option<usize> {
        let sum: usize = self.agreed_lens().iter().sum();
        match self.kind() {
            Kind::Gatherv | Kind::Scatterv | Kind::Alltoallv => None,
            Kind::Gather | Kind::Scatter => Some(sum.saturating_mul(self.hosts.len())),
            _ => Some(sum),
        }
    }

    /// The time of this many messages one after another, and of moving this many bytes, counted in bytes.
    pub fn cost(&self, messages: f64, bytes: f64) -> f64 {
        messages * self.latency as f64 + bytes
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Step {
    Send(u32, Piece),
    Recv(u32, Piece),
    /// Into the first, from the second.
    Copy(Piece, Piece),
    Reduce(Piece, Piece),
    Divide(Piece),
    Wait,
}

/// One rank's steps. They start in order, and each waits only for earlier sends and receives that use its memory.
/// Messages between two ranks match in order, and must be of equal length.
#[derive(Debug)]
pub struct Schedule {
    pub(crate) steps: Vec<Step>,
    /// The scratch that is in use, and the most that has been.
    taken: usize,
    pub(crate) scratch: usize,
    pub(crate) opens_in_a_ring: bool,
    /// Whether that holds of the root and the rank after it, at least.
    pub(crate) root_sends_next: bool,
}

/// Longer work is cut up, so that other requests get their turn.
const LONGEST_WORK: usize = 256 << 10;

impl Schedule {
    pub(crate) fn new() -> Self {
        Self {
            steps: Vec::new(),
            taken: 0,
            scratch: 0,
            opens_in_a_ring: false,
            root_sends_next: false,
        }
    }

    /// Starts a send.
    pub fn send(&mut self, to: u32, from: Piece) {
        self.steps.push(Step::Send(to, from));
    }

    /// Starts a receive.
    pub fn recv(&mut self, from: u32, into: Piece) {
        self.steps.push(Step::Recv(from, into));
    }

    /// Copies between pieces of equal length.
    pub fn copy(&mut self, into: Piece, from: Piece) {
        self.work(Step::Copy, into, from);
    }

    /// Combines `from` into `into`. Every rank must end with the same bits, so all must group their operands
    /// alike; their order does not matter. An average is divided for it, at the end.
    pub fn reduce(&mut self, into: Piece, from: Piece) {
        self.work(Step::Reduce, into, from);
    }

    pub(crate) fn divide(&mut self, sums: Piece) {
        self.work(|part, _| Step::Divide(part), sums, sums);
    }

    fn work(&mut self, step: fn(Piece, Piece) -> Step, into: Piece, from: Piece) {
        for at in (0..into.len.max(from.len)).step_by(LONGEST_WORK) {
            self.steps.push(step(
                into.part(at, LONGEST_WORK),
                from.part(at, LONGEST_WORK),
            ));
        }
    }

    /// Waits for all sends and receives so far.
    pub fn wait(&mut self) {
        self.steps.push(Step::Wait);
    }

    /// Memory for partial results, until the end of the enclosing [`Self::scope`].
    pub fn scratch(&mut self, len: usize) -> Piece {
        let offset = self.taken;
        self.taken += len.next_multiple_of(64);
        self.scratch = self.scratch.max(self.taken);
        Piece {
            block: 0,
            offset,
            len,
        }
    }

    /// Lets later steps use again the scratch that `plan` takes.
    pub fn scope(&mut self, plan: impl FnOnce(&mut Self)) {
        let taken = self.taken;
        plan(self);
        self.taken = taken;
    }

    /// Says that every rank, before it waits for anything, sends to the next rank and receives from the one
    /// before. Else an empty message is added for that, so that ranks which disagree find out.
    pub fn opens_in_a_ring(&mut self) {
        self.opens_in_a_ring = true;
    }

    /// Whether each step keeps to the group and to memory that it may use.
    pub(crate) fn is_sound(&self, call: &Call<'_>) -> bool {
        let len_of = |block: usize| match block {
            0 => Some(self.scratch),
            _ => call.lens.get(block - 1).copied(),
        };
        let reads = |it: Piece| len_of(it.block).is_some_and(|len| it.offset + it.len <= len);
        let writes = |it: Piece| reads(it) && (it.block == 0 || it.block > call.inputs);
        self.steps.iter().all(|&step| match step {
            Step::Send(to, from) => to < call.size() && reads(from),
            Step::Recv(from, into) => from < call.size() && writes(into),
            Step::Reduce(into, _) if !into.len.is_multiple_of(call.item_size()) => false,
            Step::Copy(into, from) | Step::Reduce(into, from) => {
                writes(into) && reads(from) && into.len == from.len
            }
            Step::Divide(sums) => writes(sums),
            Step::Wait => true,
        })
    }
}
