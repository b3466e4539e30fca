//! The component `hier`, which combines within each host before it crosses the network.

use mca_runtime::mca_core::{Component, Description, register};

use super::flat::{Flat, PRIORITY};
use super::team::Team;
use super::{ring, tree};
use crate::collective::Kind;
use crate::framework::{Algorithm, CollFramework};
use crate::schedule::{Call, Piece, Schedule};

/// How many segments a host reduces before it passes them on.
const BATCH: usize = 8;

struct Hier;

register!(CollFramework, Hier);

impl Component for Hier {
    fn describe(&self) -> Description {
        let summary =
            "Barrier, broadcast, reduce and allreduce within each host, and then between hosts";
        Description::new("hier", env!("CARGO_PKG_VERSION"), PRIORITY, summary)
    }
}

/// Whether there are several hosts, and several ranks on some.
fn applies(call: &Call<'_>) -> bool {
    let hosts = call.hosts().iter().max().map_or(0, |last| last + 1);
    matches!(
        call.kind(),
        Kind::Barrier | Kind::Broadcast | Kind::Reduce | Kind::Allreduce
    ) && (2..call.size()).contains(&hosts)
}

impl Algorithm for Hier {
    /// A message between hosts costs so many of those within one that it wins wherever it applies.
    fn cost(&self, call: &Call<'_>) -> Option<f64> {
        Some(if applies(call) { 0.0 } else { f64::MAX })
    }

    fn plan(&self, call: &Call<'_>, plan: &mut Schedule) {
        if !applies(call) {
            return Flat::best(call, call.kind(), call.size() as usize, call.bytes())
                .plan(call, plan);
        }
        let (hosts, data) = (Hosts::new(call), call.output(0));
        let (local, leaders) = (&hosts.local, hosts.column(call, 0));
        let stage = |plan: &mut Schedule, kind, team: Option<&Team>, data: Piece| {
            if let Some(team) = team {
                Flat::best(call, kind, team.size(), Some(data.len()))
                    .on(call, kind, team, plan, data);
            }
        };
        match call.kind() {
            Kind::Barrier => {
                local
                    .children()
                    .for_each(|distance| plan.recv(local.after(distance), Piece::default()));
                plan.wait();
                if let Some(parent) = local.parent() {
                    plan.send(parent, Piece::default());
                    plan.recv(parent, Piece::default());
                    plan.wait();
                }
                leaders
                    .iter()
                    .for_each(|leaders| tree::barrier(leaders, plan));
                local
                    .children()
                    .for_each(|distance| plan.send(local.after(distance), Piece::default()));
            }
            Kind::Broadcast => {
                stage(plan, Kind::Broadcast, leaders.as_ref(), data);
                stage(plan, Kind::Broadcast, Some(local), data);
            }
            Kind::Reduce => {
                for own in data.segments(BATCH * call.segment()) {
                    plan.scope(|plan| {
                        let mut sum = own;
                        if leaders.is_some() && call.rank() != call.root() {
                            sum = plan.scratch(own.len());
                            plan.copy(sum, own);
                        }
                        stage(plan, Kind::Reduce, Some(local), sum);
                        stage(plan, Kind::Reduce, leaders.as_ref(), sum);
                    });
                }
            }
            // Each rank takes its share across, and so every NIC is used.
            _ if hosts.are_alike()
                && Flat::best(call, Kind::Allreduce, local.size(), call.bytes()) == Flat::Ring =>
            {
                let shares = ring::shares(call, local, data);
                let (own, column) = (shares[local.me], hosts.column(call, local.me));
                ring::reduce_scatter(call, local, plan, &shares, own);
                stage(plan, Kind::Allreduce, column.as_ref(), own);
                ring::allgather(local, plan, &shares, own, usize::MAX);
            }
            _ => {
                stage(plan, Kind::Reduce, Some(local), data);
                stage(plan, Kind::Allreduce, leaders.as_ref(), data);
                stage(plan, Kind::Broadcast, Some(local), data);
            }
        }
    }
}

/// Each host's ranks. The root is first on its own.
struct Hosts {
    ranks: Vec<Vec<u32>>,
    local: Team,
}

impl Hosts {
    fn new(call: &Call<'_>) -> Self {
        let mut ranks = Vec::new();
        for rank in (call.root()..call.size()).chain(0..call.root()) {
            let host = call.hosts()[rank as usize] as usize;
            ranks.resize(ranks.len().max(host + 1), Vec::new());
            ranks[host].push(rank);
        }
        let own = ranks[call.hosts()[call.rank() as usize] as usize].clone();
        let local = Team::of(call, own).unwrap_or_else(|| Team::all(call));
        Self { ranks, local }
    }

    fn are_alike(&self) -> bool {
        self.ranks
            .iter()
            .all(|ranks| ranks.len() == self.local.size())
    }

    /// Those that have this place on their hosts, if this rank does.
    fn column(&self, call: &Call<'_>, place: usize) -> Option<Team> {
        let column = Team::of(call, self.ranks.iter().map(|ranks| ranks[place]).collect());
        column.map(|team| team.led_by(call.root()))
    }
}
