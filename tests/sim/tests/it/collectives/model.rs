//! Random collectives, and what each rank should end with.

use fastrand::Rng;
use mca_coll::{Collective, Data, Element, Kind, Reduction, bf16, f16};

pub(super) struct Case {
    pub(super) collective: Collective,
    kind: Kind,
    element: Element,
    reduction: Reduction,
    root: usize,
    /// What each rank has for each rank. Where it has one block, that is the first.
    blocks: Vec<Vec<Vec<i64>>>,
}

impl Case {
    pub(super) fn random(random: &mut Rng, kind: Kind, size: usize) -> Self {
        let element = *random.choice(Element::ALL).unwrap();
        let is_float = matches!(
            element,
            Element::F16 | Element::Bf16 | Element::F32 | Element::F64
        );
        let suits = |it: &&Reduction| match it {
            Reduction::And | Reduction::Or | Reduction::Xor => !is_float,
            Reduction::Average => is_float,
            _ => true,
        };
        let reduction = *random
            .choice(Vec::from_iter(Reduction::ALL.iter().filter(suits)))
            .unwrap();
        let is_whole = matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Allreduce);
        let most = if kind == Kind::Barrier {
            0
        } else if is_whole {
            150
        } else {
            12
        };
        let count =
            |random: &mut Rng| [0, 1, random.usize(..=most), most][random.usize(..4)].min(most);
        let (even, is_ragged) = (count(random), random.bool());
        let by_rank =
            Vec::from_iter((0..size).map(|_| if is_ragged { count(random) } else { even }));
        // Floats are so small that every order of combining them is exact.
        let value = |random: &mut Rng| match (element, reduction) {
            (Element::Bool, _) => {
                i64::from(random.usize(..size + 1) == 0) ^ i64::from(reduction as u8 % 2)
            }
            (_, Reduction::Product) if is_float => [-1, 1, 1, 2][random.usize(..4)],
            _ if is_float => random.i64(-7..=7),
            _ => wrap(element, random.i64(..)),
        };
        let mut block = |from: usize, to: usize| {
            let count = match kind {
                Kind::Alltoallv => count(random),
                Kind::Gatherv | Kind::Allgather => by_rank[from],
                Kind::Scatterv | Kind::ReduceScatter => by_rank[to],
                _ => even,
            };
            Vec::from_iter((0..count).map(|_| value(random)))
        };
        let blocks = (0..size)
            .map(|from| (0..size).map(|to| block(from, to)).collect())
            .collect();
        let root = random.usize(..size);
        let collective = Collective::new(kind)
            .element(element)
            .reduction(reduction)
            .root(root as u32);
        Self {
            collective,
            kind,
            element,
            reduction,
            root,
            blocks,
        }
    }

    /// The input and output of a rank.
    pub(super) fn memory(&self, rank: usize) -> (Data, Data) {
        let own = &self.blocks[rank];
        let one = || Data::Whole(self.encode(&own[0], 1).into());
        let input = match self.kind {
            Kind::Broadcast | Kind::Reduce | Kind::Allreduce => return (().into(), one()),
            Kind::Gather | Kind::Gatherv | Kind::Allgather => one(),
            _ if rank.is_multiple_of(2) => {
                Data::Blocks(own.iter().map(|it| self.encode(it, 1).into()).collect())
            }
            _ => Data::Counted(
                self.encode(&own.concat(), 1).into(),
                own.iter().map(Vec::len).collect(),
            ),
        };
        let blocks = self.result(rank);
        let room = vec![0xee; blocks.concat().len() * self.element.size()].into();
        match blocks.len() {
            0 | 1 => (input, Data::Whole(room)),
            _ => (
                input,
                Data::Counted(room, blocks.iter().map(Vec::len).collect()),
            ),
        }
    }

    fn result(&self, rank: usize) -> Vec<Vec<i64>> {
        let column = |to: usize| Vec::from_iter(self.blocks.iter().map(|row| row[to].clone()));
        let combined = |to| {
            let pair = |a: Vec<i64>, b: Vec<i64>| {
                a.into_iter()
                    .zip(b)
                    .map(|(a, b)| self.combine(a, b))
                    .collect()
            };
            Vec::from_iter(column(to).into_iter().reduce(pair))
        };
        match self.kind {
            Kind::Broadcast => vec![self.blocks[self.root][0].clone()],
            Kind::Reduce if rank != self.root => vec![self.blocks[rank][0].clone()],
            Kind::Reduce | Kind::Allreduce => combined(0),
            Kind::ReduceScatter => combined(rank),
            Kind::Gather | Kind::Gatherv if rank != self.root => Vec::new(),
            Kind::Gather | Kind::Gatherv | Kind::Allgather => column(0),
            Kind::Scatter | Kind::Scatterv => vec![self.blocks[self.root][rank].clone()],
            _ => column(rank),
        }
    }

    pub(super) fn expected(&self, rank: usize) -> Vec<u8> {
        let is_result = self.kind.reduces() && (self.kind != Kind::Reduce || rank == self.root);
        let is_average = is_result && self.reduction == Reduction::Average;
        self.encode(
            &self.result(rank).concat(),
            if is_average {
                self.blocks.len() as i64
            } else {
                1
            },
        )
    }

    fn combine(&self, a: i64, b: i64) -> i64 {
        let key = |it: &i64| {
            if self.element == Element::U64 {
                i128::from(*it as u64)
            } else {
                i128::from(*it)
            }
        };
        let combined = match self.reduction {
            Reduction::Sum if self.element == Element::Bool => a | b,
            Reduction::Sum | Reduction::Average => a.wrapping_add(b),
            Reduction::Product => a.wrapping_mul(b),
            Reduction::Min => std::cmp::min_by_key(a, b, key),
            Reduction::Max => std::cmp::max_by_key(a, b, key),
            Reduction::And => a & b,
            Reduction::Or => a | b,
            _ => a ^ b,
        };
        wrap(self.element, combined)
    }

    fn encode(&self, values: &[i64], divisor: i64) -> Vec<u8> {
        let one = |&value: &i64| match (self.element, value as f32 / divisor as f32) {
            (Element::F16, real) => f16::from_f32(real).to_le_bytes().to_vec(),
            (Element::Bf16, real) => bf16::from_f32(real).to_le_bytes().to_vec(),
            (Element::F32, real) => real.to_le_bytes().to_vec(),
            (Element::F64, _) => (value as f64 / divisor as f64).to_le_bytes().to_vec(),
            _ => value.to_le_bytes()[..self.element.size()].to_vec(),
        };
        values.iter().flat_map(one).collect()
    }
}

fn wrap(element: Element, value: i64) -> i64 {
    match element {
        Element::U8 => (value as u8).into(),
        Element::I8 => (value as i8).into(),
        Element::U16 => (value as u16).into(),
        Element::I16 => (value as i16).into(),
        Element::U32 => (value as u32).into(),
        Element::I32 => (value as i32).into(),
        _ => value,
    }
}
