//! Each block goes straight to where it belongs, or is reduced.

use super::team::Team;
use crate::schedule::{Call, Piece, Schedule};

pub(super) fn gather(call: &Call<'_>, plan: &mut Schedule) {
    if call.rank() != call.root() {
        return plan.send(call.root(), call.input(0));
    }
    others(call).for_each(|rank| plan.recv(rank, call.output(rank)));
    plan.copy(call.output(call.rank()), call.input(0));
}

pub(super) fn scatter(call: &Call<'_>, plan: &mut Schedule) {
    if call.rank() != call.root() {
        return plan.recv(call.root(), call.output(0));
    }
    others(call).for_each(|rank| plan.send(rank, call.input(rank)));
    plan.copy(call.output(0), call.input(call.rank()));
}

/// In each round, every rank has one sender and one receiver.
pub(super) fn alltoall(call: &Call<'_>, plan: &mut Schedule) {
    let team = Team::all(call);
    for distance in 1..team.size() {
        let (from, to) = (team.before(distance), team.after(distance));
        plan.send(to, call.input(to));
        plan.recv(from, call.output(from));
    }
    plan.copy(call.output(call.rank()), call.input(call.rank()));
    plan.opens_in_a_ring();
}

/// An allreduce through rank 0, or with no data a barrier. Where ranks take turns at a core, each
/// then needs only one turn.
pub(super) fn star(call: &Call<'_>, plan: &mut Schedule, data: Piece) {
    if call.rank() > 0 {
        plan.send(0, data);
        return plan.recv(0, data);
    }
    let mut parts = vec![data];
    for rank in others(call) {
        let part = *parts.push_mut(plan.scratch(data.len()));
        plan.recv(rank, part);
    }
    plan.wait();
    // Operands are grouped as in recursive doubling, so that the bits do not depend on the CPUs.
    let core = 1usize << parts.len().ilog2();
    (core..parts.len()).for_each(|twin| plan.reduce(parts[twin - core], parts[twin]));
    for distance in (0..core.ilog2()).map(|round| 1 << round) {
        let pairs = (0..core).step_by(2 * distance);
        pairs.for_each(|at| plan.reduce(parts[at], parts[at + distance]));
    }
    others(call).for_each(|rank| plan.send(rank, data));
}

fn others(call: &Call<'_>) -> impl Iterator<Item = u32> + use<> {
    let (rank, size) = (call.rank(), call.size());
    (1..size).map(move |distance| (rank + distance) % size)
}
