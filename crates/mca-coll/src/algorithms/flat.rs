//! The components `tree` and `ring`, which treat all ranks alike.

use mca_runtime::mca_core::{Component, Description, register};

use super::team::Team;
use super::{direct, ring, tree};
use crate::collective::Kind;
use crate::framework::{Algorithm, CollFramework};
use crate::schedule::{Call, Piece, Schedule};

/// The bundled components have one priority, so that cost decides.
pub(super) const PRIORITY: i32 = 50;
/// What reducing or copying a byte costs, beside sending it.
const LOCAL: f64 = 0.5;
/// The most segments that a tree packs into scratch. Beyond that, blocks go as `ring` sends them.
const MOST_PACKED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flat {
    Tree,
    Ring,
}

register!(CollFramework, Flat::Tree);
register!(CollFramework, Flat::Ring);

impl Component for Flat {
    fn describe(&self) -> Description {
        let (name, summary) = match self {
            Self::Tree => (
                "tree",
                "Short collectives in few rounds: recursive doubling, binomial trees and Bruck's",
            ),
            Self::Ring => (
                "ring",
                "Long collectives with the fewest bytes: rings, chains and direct sends",
            ),
        };
        Description::new(name, env!("CARGO_PKG_VERSION"), PRIORITY, summary)
    }
}

impl Flat {
    /// The better one for this much among this many.
    pub(super) fn best(call: &Call<'_>, kind: Kind, ranks: usize, bytes: Option<usize>) -> Self {
        let cost = |flat: Self| flat.estimate(call, kind, ranks, bytes);
        if cost(Self::Tree) < cost(Self::Ring) {
            Self::Tree
        } else {
            Self::Ring
        }
    }

    fn estimate(self, call: &Call<'_>, kind: Kind, ranks: usize, bytes: Option<usize>) -> f64 {
        let (rounds, others) = (
            f64::from(ranks.next_power_of_two().ilog2()),
            ranks as f64 - 1.0,
        );
        let is_tree = self.is_tree(call, kind, bytes);
        let (whole, segment) = (bytes.unwrap_or(0) as f64, call.segment() as f64);
        let (theirs, segments) = (
            whole * others / ranks as f64,
            (whole / segment).ceil().max(1.0),
        );
        // A chain is full once the first segment has reached its end.
        let (links, chained) = (
            others + segments - 1.0,
            whole + (others - 1.0) * whole.min(segment),
        );
        let (messages, bytes) = match (kind, is_tree) {
            (Kind::Barrier, _) => (rounds, 0.0),
            (Kind::Broadcast, true) => (rounds, rounds * whole),
            (Kind::Broadcast, false) => (links, chained),
            (Kind::Reduce, true) => (rounds * segments, rounds * whole * (1.0 + LOCAL)),
            (Kind::Reduce, false) => (links, chained * (1.0 + LOCAL)),
            (Kind::Allreduce, true) => {
                let rounds = rounds + f64::from(!ranks.is_power_of_two());
                (rounds * segments, rounds * whole * (1.0 + LOCAL))
            }
            (Kind::Allreduce, false) => (2.0 * others, theirs * (2.0 + LOCAL)),
            (Kind::Alltoall, true) => (rounds, rounds * whole * (0.5 + LOCAL)),
            (_, true) => (rounds, theirs + whole * LOCAL),
            // These do not wait for one another.
            (Kind::Gather | Kind::Scatter | Kind::Alltoall, false) => {
                (1.0 + (others - 1.0) / 4.0, theirs)
            }
            (_, false) => (others, theirs),
        };
        call.cost(messages, bytes)
    }

    fn is_tree(self, call: &Call<'_>, kind: Kind, bytes: Option<usize>) -> bool {
        let is_whole = matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Allreduce);
        self == Self::Tree
            && (is_whole || bytes.is_some_and(|it| it <= MOST_PACKED * call.segment()))
    }

    /// A broadcast from place 0, a reduce to it, or an allreduce.
    pub(super) fn on(
        self,
        call: &Call<'_>,
        kind: Kind,
        team: &Team,
        plan: &mut Schedule,
        data: Piece,
    ) {
        match (kind, self) {
            (Kind::Broadcast, Self::Tree) => tree::broadcast(team, plan, data),
            (Kind::Broadcast, Self::Ring) => ring::broadcast(call, team, plan, data),
            (Kind::Reduce, Self::Tree) => tree::reduce(call, team, plan, data),
            (Kind::Reduce, Self::Ring) => ring::reduce(call, team, plan, data),
            (_, Self::Tree) => tree::allreduce(call, team, plan, data),
            (_, Self::Ring) => ring::allreduce(call, team, plan, data),
        }
    }
}

impl Algorithm for Flat {
    fn cost(&self, call: &Call<'_>) -> Option<f64> {
        Some(self.estimate(call, call.kind(), call.size() as usize, call.bytes()))
    }

    fn plan(&self, call: &Call<'_>, plan: &mut Schedule) {
        let (kind, team) = (call.kind(), Team::all(call).led_by(call.root()));
        let is_tree = self.is_tree(call, kind, call.bytes());
        let each = |block: &dyn Fn(u32) -> Piece| Vec::from_iter((0..call.size()).map(block));
        let data = call.output(0);
        if team.size() > 2 && call.is_crowded() {
            let fits = data.len().next_multiple_of(64) * team.size() <= call.segment();
            match kind {
                Kind::Barrier => return direct::star(call, plan, Piece::default()),
                Kind::Allreduce if is_tree && fits => return direct::star(call, plan, data),
                _ => {}
            }
        }
        match (kind, is_tree) {
            (Kind::Barrier, _) => tree::barrier(&team, plan),
            (Kind::Broadcast | Kind::Reduce | Kind::Allreduce, _) => {
                self.on(call, kind, &team, plan, data)
            }
            (Kind::Gather, true) => tree::gather(call, &team, plan),
            (Kind::Gather | Kind::Gatherv, _) => direct::gather(call, plan),
            (Kind::Scatter, true) => tree::scatter(call, &team, plan),
            (Kind::Scatter | Kind::Scatterv, _) => direct::scatter(call, plan),
            (Kind::Alltoall, true) => tree::alltoall(call, &team, plan),
            (Kind::Alltoall | Kind::Alltoallv, _) => direct::alltoall(call, plan),
            (Kind::Allgather, true) => tree::allgather(call, &team, plan),
            (Kind::Allgather, false) => {
                ring::allgather(
                    &team,
                    plan,
                    &each(&|rank| call.output(rank)),
                    call.input(0),
                    usize::MAX,
                );
                plan.copy(call.output(call.rank()), call.input(0));
            }
            (Kind::ReduceScatter, true) => tree::reduce_scatter(call, &team, plan),
            (Kind::ReduceScatter, false) => {
                ring::reduce_scatter(
                    call,
                    &team,
                    plan,
                    &each(&|rank| call.input(rank)),
                    call.output(0),
                );
            }
        }
        plan.root_sends_next = kind == Kind::Broadcast;
        let pairs_off =
            is_tree && matches!(kind, Kind::Allreduce | Kind::ReduceScatter) && team.size() > 2;
        if !kind.is_rooted() && !pairs_off {
            plan.opens_in_a_ring();
        }
    }
}
