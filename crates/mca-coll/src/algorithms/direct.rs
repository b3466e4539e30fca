//! Each block goes straight to where it belongs, with no scratch.

use super::team::Team;
use crate::schedule::{Call, Schedule};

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
        plan.recv(from, call.output(from));
        plan.send(to, call.input(to));
    }
    plan.copy(call.output(call.rank()), call.input(call.rank()));
    plan.opens_in_a_ring();
}

fn others(call: &Call<'_>) -> impl Iterator<Item = u32> + use<> {
    let (rank, size) = (call.rank(), call.size());
    (1..size).map(move |distance| (rank + distance) % size)
}
