//! The fewest messages: each collective takes about log2(ranks) rounds.

use super::team::Team;
use crate::schedule::{Call, Piece, Schedule};

/// Dissemination.
pub(super) fn barrier(team: &Team, plan: &mut Schedule) {
    for distance in team.distances() {
        plan.send(team.after(distance), Piece::default());
        plan.recv(team.before(distance), Piece::default());
        plan.wait();
    }
}

/// A binomial tree from place 0.
pub(super) fn broadcast(team: &Team, plan: &mut Schedule, data: Piece) {
    if let Some(parent) = team.parent() {
        plan.recv(parent, data);
    }
    for distance in team.children().rev() {
        plan.send(team.after(distance), data);
    }
}

/// A binomial tree to place 0, whose data alone is changed.
pub(super) fn reduce(call: &Call<'_>, team: &Team, plan: &mut Schedule, data: Piece) {
    for own in data.segments(call.segment()) {
        plan.scope(|plan| {
            let (mut sum, next) = (own, plan.scratch(own.len()));
            for distance in team.children() {
                if team.me > 0 && distance == 1 {
                    sum = plan.scratch(own.len());
                    plan.recv(team.after(distance), sum);
                    plan.reduce(sum, own);
                } else {
                    plan.recv(team.after(distance), next);
                    plan.reduce(sum, next);
                }
            }
            if let Some(parent) = team.parent() {
                plan.send(parent, sum);
            }
        });
    }
}

/// Recursive doubling. Ranks beyond a power of two leave their part to another.
pub(super) fn allreduce(call: &Call<'_>, team: &Team, plan: &mut Schedule, data: Piece) {
    let (me, core) = (team.me, 1 << team.size().ilog2());
    let twin = Some(me ^ core).filter(|&place| place < team.size());
    let twin = twin.map(|place| team.rank(place));
    for own in data.segments(call.segment()) {
        plan.scope(|plan| {
            let theirs = plan.scratch(own.len());
            if let Some(twin) = twin {
                if me >= core {
                    plan.send(twin, own);
                    return plan.recv(twin, own);
                }
                plan.recv(twin, theirs);
                plan.reduce(own, theirs);
            }
            for distance in team.distances().filter(|&distance| distance < core) {
                plan.send(team.rank(me ^ distance), own);
                plan.recv(team.rank(me ^ distance), theirs);
                plan.reduce(own, theirs);
            }
            twin.into_iter().for_each(|twin| plan.send(twin, own));
        });
    }
}

/// Scratch with every rank's block: this rank's first, and then those before it.
struct Row {
    whole: Piece,
    starts: Vec<usize>,
}

impl Row {
    fn new(team: &Team, plan: &mut Schedule, block: impl Fn(u32) -> Piece) -> Self {
        let mut starts = vec![0];
        for at in 0..team.size() {
            starts.push(starts[at] + block(team.before(at)).len());
        }
        let whole = plan.scratch(starts[team.size()]);
        Self { whole, starts }
    }

    fn blocks(&self, first: usize, count: usize) -> Piece {
        let start = self.starts[first];
        self.whole.part(start, self.starts[first + count] - start)
    }
}

/// Bruck's: what a rank has doubles in each round.
pub(super) fn allgather(call: &Call<'_>, team: &Team, plan: &mut Schedule) {
    let row = Row::new(team, plan, |rank| call.output(rank));
    plan.copy(row.blocks(0, 1), call.input(0));
    for distance in team.distances() {
        let count = distance.min(team.size() - distance);
        plan.recv(team.before(distance), row.blocks(distance, count));
        plan.send(team.after(distance), row.blocks(0, count));
    }
    for at in 0..team.size() {
        plan.copy(call.output(team.before(at)), row.blocks(at, 1));
    }
}

/// [`allgather`] backwards.
pub(super) fn reduce_scatter(call: &Call<'_>, team: &Team, plan: &mut Schedule) {
    let row = Row::new(team, plan, |rank| call.input(rank));
    let theirs = plan.scratch(row.whole.len());
    for at in 0..team.size() {
        plan.copy(row.blocks(at, 1), call.input(team.before(at)));
    }
    for distance in team.distances().rev() {
        let count = distance.min(team.size() - distance);
        let (own, theirs) = (
            row.blocks(0, count),
            theirs.part(0, row.blocks(0, count).len()),
        );
        plan.send(team.before(distance), row.blocks(distance, count));
        plan.recv(team.after(distance), theirs);
        plan.reduce(own, theirs);
    }
    plan.copy(call.output(0), row.blocks(0, 1));
}

/// Equal blocks, up a binomial tree.
pub(super) fn gather(call: &Call<'_>, team: &Team, plan: &mut Schedule) {
    let len = call.input(0).len();
    let row = plan.scratch(team.subtree() * len);
    plan.copy(row.part(0, len), call.input(0));
    for distance in team.children() {
        plan.recv(
            team.after(distance),
            row.part(distance * len, distance * len),
        );
    }
    if let Some(parent) = team.parent() {
        return plan.send(parent, row);
    }
    (0..team.size()).for_each(|at| plan.copy(call.output(team.rank(at)), row.part(at * len, len)));
}

/// Equal blocks, down a binomial tree.
pub(super) fn scatter(call: &Call<'_>, team: &Team, plan: &mut Schedule) {
    let len = call.output(0).len();
    let row = plan.scratch(team.subtree() * len);
    match team.parent() {
        Some(parent) => plan.recv(parent, row),
        None => (0..team.size())
            .for_each(|at| plan.copy(row.part(at * len, len), call.input(team.rank(at)))),
    }
    for distance in team.children().rev() {
        plan.send(
            team.after(distance),
            row.part(distance * len, distance * len),
        );
    }
    plan.copy(call.output(0), row.part(0, len));
}

/// Bruck's, for equal blocks: each goes its way in hops of the powers of two that make up its distance.
pub(super) fn alltoall(call: &Call<'_>, team: &Team, plan: &mut Schedule) {
    let len = call.input(0).len();
    // The output that a block of this distance ends in holds it between hops too.
    let held = |way: usize| call.output(team.before(way));
    let [out, back] = [(); 2].map(|()| plan.scratch(team.size() / 2 * len));
    plan.copy(held(0), call.input(call.rank()));
    for hop in team.distances() {
        let ways = Vec::from_iter((1..team.size()).filter(|way| way & hop != 0));
        for (at, &way) in ways.iter().enumerate() {
            let has_moved = way & (hop - 1) != 0;
            let block = if has_moved {
                held(way)
            } else {
                call.input(team.after(way))
            };
            plan.copy(out.part(at * len, len), block);
        }
        plan.recv(team.before(hop), back.part(0, ways.len() * len));
        plan.send(team.after(hop), out.part(0, ways.len() * len));
        for (at, &way) in ways.iter().enumerate() {
            plan.copy(held(way), back.part(at * len, len));
        }
    }
}
