//! The caller's memory, cut into blocks.

use mca_runtime::Buffer;
use mca_runtime::mca_core::link::Span;
use smallvec::SmallVec;

use crate::collective::{Collective, Kind};

/// The input or the output of a collective. `()` is none, and a [`Buffer`] is [`Self::Whole`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Data {
    /// One block, or an equal one for each rank, in their order.
    Whole(Buffer),
    /// A block of this many items for each rank, one after another.
    Counted(Buffer, Vec<usize>),
    /// A buffer for each rank. These are dropped at the end, so those of an output must have owners that live on.
    Blocks(Vec<Buffer>),
}

impl From<Buffer> for Data {
    fn from(buffer: Buffer) -> Self {
        Self::Whole(buffer)
    }
}

impl From<()> for Data {
    fn from((): ()) -> Self {
        Self::Whole(Buffer::default())
    }
}

#[inline]
pub(crate) fn readable(bytes: &[u8]) -> Span {
    Span::new(bytes.as_ptr().cast_mut(), bytes.len())
}

#[inline]
pub(crate) fn writable(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr(), bytes.len())
}

#[inline]
pub(crate) fn overlap(a: Span, b: Span) -> bool {
    let (from, to) = (a.start().addr(), b.start().addr());
    from.max(to) < (from + a.len()).min(to + b.len())
}

impl Data {
    /// They stay valid when it is moved.
    pub(crate) fn spans(&mut self, span: fn(&mut Buffer) -> Span) -> SmallVec<[Span; 1]> {
        match self {
            Self::Whole(buffer) | Self::Counted(buffer, _) => [span(buffer)].into(),
            Self::Blocks(buffers) => buffers.iter_mut().map(span).collect(),
        }
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        match self {
            Self::Whole(buffer) | Self::Counted(buffer, _) => buffer.is_on_gpu(),
            Self::Blocks(buffers) => buffers.iter().any(Buffer::is_on_gpu),
        }
    }

    pub(crate) fn counts(&self) -> &[usize] {
        match self {
            Self::Counted(_, counts) => counts,
            _ => &[],
        }
    }

    pub(crate) fn take_buffer(&mut self) -> Buffer {
        match self {
            Self::Whole(buffer) | Self::Counted(buffer, _) => std::mem::take(buffer),
            Self::Blocks(_) => Buffer::default(),
        }
    }
}

/// An input or output, with the counts that cut it up, if it has any.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a>(pub(crate) &'a [Span], pub(crate) &'a [usize]);

/// Scratch, then the inputs' blocks, and then the outputs'.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(crate) spans: Vec<Span>,
    pub(crate) inputs: usize,
    /// Whether an output overlaps an input, other than as this rank's own block.
    is_overwritten: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Whatever is given is left alone.
    Unused,
    One,
    Each,
}

impl Blocks {
    /// Replaces them by those of a call.
    ///
    /// # Errors
    /// What is wrong with the memory.
    pub(crate) fn fill(
        &mut self,
        it: Collective,
        rank: u32,
        size: u32,
        input: Side<'_>,
        output: Side<'_>,
    ) -> Result<(), String> {
        use Shape::*;
        let at_root = if rank == it.root { Each } else { Unused };
        let shapes = match it.kind {
            Kind::Barrier => (Unused, Unused),
            Kind::Broadcast | Kind::Reduce | Kind::Allreduce
                if input.0.iter().any(|it| !it.is_empty()) =>
            {
                return Err("it works in place on its output, and takes no input".into());
            }
            Kind::Broadcast | Kind::Reduce | Kind::Allreduce => (Unused, One),
            Kind::Gather | Kind::Gatherv => (One, at_root),
            Kind::Scatter | Kind::Scatterv => (at_root, One),
            Kind::Allgather => (One, Each),
            Kind::ReduceScatter => (Each, One),
            Kind::Alltoall | Kind::Alltoallv => (Each, Each),
        };
        self.is_overwritten = false;
        self.spans.clear();
        self.spans.push(readable(&[]));
        let item = it.element.size();
        (self.add(input, shapes.0, size as usize, item))
            .map_err(|why| format!("its input {why}"))?;
        self.inputs = self.spans.len() - 1;
        (self.add(output, shapes.1, size as usize, item))
            .map_err(|why| format!("its output {why}"))?;
        if shapes.0 != Unused && shapes.1 != Unused {
            self.check(it.kind, rank as usize, output)?;
        }
        Ok(())
    }

    /// The same for a call like an earlier one, whose blocks had these lengths.
    #[inline(always)]
    pub(crate) fn refill(&mut self, lens: &[usize], inputs: usize, [input, output]: [Span; 2]) {
        (self.inputs, self.is_overwritten) = (inputs, false);
        self.spans.resize(1 + lens.len(), input);
        let mut next = input.start();
        for (at, (span, &len)) in self.spans[1..].iter_mut().zip(lens).enumerate() {
            let start = if at == inputs { output.start() } else { next };
            (*span, next) = (Span::new(start, len), start.wrapping_add(len));
        }
    }

    /// The inputs that must be copied first.
    #[inline]
    pub(crate) fn overwritten_inputs(&mut self) -> impl Iterator<Item = &mut Span> {
        let count = if self.is_overwritten { self.inputs } else { 0 };
        self.spans[1..][..count]
            .iter_mut()
            .filter(|it| !it.is_empty())
    }

    #[inline(always)]
    fn add(
        &mut self,
        Side(spans, counts): Side<'_>,
        shape: Shape,
        size: usize,
        item: usize,
    ) -> Result<(), String> {
        // The size of an item is a power of two.
        if let Some(odd) = spans
            .iter()
            .find(|it| shape != Shape::Unused && it.len() & (item - 1) != 0)
        {
            return Err(format!(
                "has {} bytes, which are not whole items",
                odd.len()
            ));
        }
        match (shape, spans, counts) {
            (Shape::Unused, ..) => {}
            (Shape::One, &[one], []) => self.spans.push(one),
            (Shape::One, ..) => return Err("must be one buffer, with no counts".into()),
            (_, &[whole], _) => return self.cut(whole, counts, size, item),
            _ if spans.len() == size => self.spans.extend_from_slice(spans),
            _ => return Err(format!("has {} buffers for {size} ranks", spans.len())),
        }
        Ok(())
    }

    fn cut(
        &mut self,
        whole: Span,
        counts: &[usize],
        size: usize,
        item: usize,
    ) -> Result<(), String> {
        let items = whole.len() >> item.trailing_zeros();
        let each = items / size;
        let sum = counts
            .iter()
            .fold(0usize, |sum, &count| sum.saturating_add(count));
        if counts.is_empty() && each * size != items {
            return Err(format!(
                "has {items} items, which {size} ranks cannot share equally"
            ));
        } else if !counts.is_empty() && (counts.len(), sum) != (size, items) {
            let given = counts.len();
            return Err(format!(
                "has {items} items for {size} ranks, but {given} counts that add up to {sum}"
            ));
        }
        let mut offset = 0;
        for rank in 0..size {
            let len = counts.get(rank).map_or(each, |count| *count) * item;
            self.spans.extend(whole.part(offset, len));
            offset += len;
        }
        Ok(())
    }

    fn check(&mut self, kind: Kind, rank: usize, output: Side<'_>) -> Result<(), String> {
        let (inputs, outputs) = self.spans[1..].split_at(self.inputs);
        let own = |blocks: &[Span]| blocks[rank.min(blocks.len() - 1)];
        let (from, into) = (own(inputs), own(outputs));
        let is_even = matches!(kind, Kind::Gather | Kind::Scatter | Kind::Alltoall);
        if from.len() != into.len() {
            let (sent, room) = (from.len(), into.len());
            Err(format!(
                "this rank's own block has {sent} bytes in the input, and {room} in the output"
            ))
        } else if is_even && self.spans[1..].iter().any(|it| it.len() != from.len()) {
            Err(format!("its blocks are not equal; use {}v", kind.name()))
        } else if output.0.len() > 1 && any_overlap(outputs.iter().copied()) {
            Err("two blocks of its output overlap; give each its own memory".into())
        } else {
            let is_in_place = from == into && (inputs.len() == 1 || outputs.len() == 1);
            let own = rank.min(inputs.len() - 1);
            let mut others = (0..inputs.len()).filter(|&at| !(is_in_place && at == own));
            self.is_overwritten =
                others.any(|at| output.0.iter().any(|&it| overlap(inputs[at], it)));
            Ok(())
        }
    }
}

fn any_overlap(spans: impl Iterator<Item = Span>) -> bool {
    let mut spans = Vec::from_iter(spans.filter(|it| !it.is_empty()));
    spans.sort_unstable_by_key(|it| it.start());
    spans.windows(2).any(|pair| overlap(pair[0], pair[1]))
}
