//! Checking each kind of collective, short and long, against what one rank can work out alone.

use bytemuck::{cast_slice, cast_slice_mut};
use mca_coll::{Collective, Kind};

use crate::failure::Failure;
use crate::world::World;

/// About how many items there are over all blocks: few enough for a tree, and several segments for a ring.
const TOTALS: [u32; 2] = [1, 300_000];

/// Gives how many it has checked.
pub(super) fn run(world: &mut World) -> Result<u64, Failure> {
    let (mut group, mut checked) = (world.new_group()?, 0);
    let (me, ranks) = (group.rank(), group.size());
    for (&kind, total) in Kind::ALL
        .iter()
        .flat_map(|kind| TOTALS.map(|total| (kind, total)))
    {
        world
            .progress
            .show(format_args!("verifying {}", kind.name()));
        let root = checked as u32 % ranks;
        let [input, mut output, expected] = sides(kind, me, ranks, root, total);
        let collective = Collective::new(kind).of::<u32>().root(root);
        group.run(
            world.endpoint(),
            collective,
            (cast_slice(&input.items), &input.counts),
            (cast_slice_mut(&mut output.items), &output.counts),
        )?;
        let mut pairs = output.items.iter().zip(&expected.items);
        if let Some(at) = pairs.position(|(found, expected)| found != expected) {
            let len = expected.items.len();
            return Err(Failure::failed(format!(
                "{collective} is wrong at item {at} of {len}, on rank {me}"
            )));
        }
        checked += 1;
    }
    Ok(checked)
}

#[derive(Clone, Default)]
struct Side {
    items: Vec<u32>,
    counts: Vec<usize>,
}

impl Side {
    fn whole(items: Vec<u32>) -> Self {
        let counts = Vec::new();
        Self { items, counts }
    }

    fn blocks(ranks: u32, block: impl Fn(u32) -> Vec<u32>) -> Self {
        let blocks = Vec::from_iter((0..ranks).map(block));
        let counts = blocks.iter().map(Vec::len).collect();
        let items = blocks.concat();
        Self { items, counts }
    }
}

/// This rank's input, its output before, and its output after.
fn sides(kind: Kind, me: u32, ranks: u32, root: u32, total: u32) -> [Side; 3] {
    use Kind::*;
    let is_ragged = matches!(
        kind,
        Gatherv | Allgather | Scatterv | ReduceScatter | Alltoallv
    );
    let len = |turn: u32| total.div_ceil(ranks) * if is_ragged { turn % 3 } else { 1 };
    // Items are multiples of their sender's weight, so those of a sum are multiples of the sum of the weights.
    let items = |weight: u32, to: u32, len: u32| {
        let item = |at: u32| (at ^ to << 19).wrapping_add(1).wrapping_mul(0x9e37_79b1);
        Vec::from_iter((0..len).map(|at| item(at).wrapping_mul(weight)))
    };
    let all = (1..=ranks).fold(0, u32::wrapping_add);
    let vector = |weight| Side::whole(items(weight, 0, total));
    let from = |rank: u32| items(rank + 1, 0, len(rank));
    let to = |weight, rank: u32| items(weight, rank, len(rank));
    let between = |from: u32, to| items(from + 1, to, len(from + 2 * to));
    let at_root = |side| if me == root { side } else { Side::default() };
    let (input, after) = match kind {
        Broadcast => return [Side::default(), vector(me + 1), vector(root + 1)],
        Reduce if me != root => return [Side::default(), vector(me + 1), vector(me + 1)],
        Reduce | Allreduce => return [Side::default(), vector(me + 1), vector(all)],
        Gather | Gatherv => (Side::whole(from(me)), at_root(Side::blocks(ranks, from))),
        Allgather => (Side::whole(from(me)), Side::blocks(ranks, from)),
        Scatter | Scatterv => (
            at_root(Side::blocks(ranks, |rank| to(root + 1, rank))),
            Side::whole(to(root + 1, me)),
        ),
        ReduceScatter => (
            Side::blocks(ranks, |rank| to(me + 1, rank)),
            Side::whole(to(all, me)),
        ),
        Alltoall | Alltoallv => (
            Side::blocks(ranks, |rank| between(me, rank)),
            Side::blocks(ranks, |rank| between(rank, me)),
        ),
        _ => Default::default(),
    };
    let mut before = after.clone();
    before.items.fill(0);
    [input, before, after]
}
