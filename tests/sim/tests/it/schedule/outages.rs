//! Random calls, while lanes stall, break and come back.

use std::time::Duration;

use fastrand::Rng;
use mca_sim::{Cluster, Plan};

use super::{Fault, Gpus, NODES, Run};
use crate::{SECOND, search};

const PAIRS: [[usize; 2]; NODES] = [[0, 1], [0, 2], [1, 2]];

struct Outages {
    plan: Plan,
    /// The lane that is left alone, but for a short stall of all.
    spared: usize,
}

impl Outages {
    fn set_all(&self, cluster: &Cluster, works: bool) {
        for lane in 0..self.plan.lanes.len() {
            (PAIRS.iter()).for_each(|&pair| cluster.net().set_cable(lane, pair, works));
        }
    }

    fn strike(&mut self, cluster: &Cluster, random: &mut Rng) {
        let lanes = self.plan.lanes.len();
        let lane = (self.spared + random.usize(1..lanes)) % lanes;
        let mut pair = PAIRS[random.usize(..NODES)];
        random.shuffle(&mut pair);
        let ([node, peer], time) = (pair, Duration::from_millis(random.u64(..4000)));
        match random.u8(..16) {
            0..4 => cluster.net().set_cable(lane, pair, false),
            4 => cluster.net().block(lane, node, peer),
            5..7 => cluster.net().set_cable(lane, pair, true),
            7..9 => {
                // A link that cannot report a death cannot tell a reset either.
                let is_reset = self.plan.lanes[lane].abilities.reports_death && random.bool();
                cluster.net().break_connection(lane, node, peer, is_reset);
            }
            12 if !self.plan.lanes[0].abilities.reports_death => {
                cluster.on(node, |it| {
                    cluster.net().cut_watch(node, peer);
                    if random.bool() {
                        it.progress();
                    }
                    cluster.run_for(time);
                });
                cluster.run_for(2 * SECOND);
            }
            9..13 => cluster.run_for(time),
            13 => cluster.on(node, |_| cluster.run_for(time)),
            14 => {
                self.set_all(cluster, false);
                cluster.run_for(time / 4);
                self.set_all(cluster, true);
                cluster.run_for(SECOND / 2);
            }
            _ if self.plan.lanes.iter().all(|kind| kind.renews) => {
                self.set_all(cluster, true);
                cluster.run_for(2 * SECOND);
                self.spared = lane;
            }
            _ => {}
        }
    }
}

fn run(seed: u64, has_gpus: bool, has_card_atomics: bool) {
    let mut random = Rng::with_seed(!seed);
    let mut plan = Plan::random(seed);
    if plan.lanes.len() == 1 {
        let mut others = (seed << 8..).map(Plan::random);
        plan = others.find(|plan| plan.lanes.len() > 1).unwrap();
        println!("in place of the seed's own: {plan:?}");
    }
    plan.patience = 1000 * SECOND;
    plan.has_tcp_standby = !plan.lanes[0].abilities.reports_death && seed.is_multiple_of(2);
    for kind in &mut plan.lanes {
        kind.renews = random.u8(..8) > 0;
    }
    if has_card_atomics {
        let lane = random.usize(..plan.lanes.len());
        plan = plan.with_card_atomics(lane);
    }
    let spared = random.usize(..plan.lanes.len());
    let cluster = Cluster::new(&plan.clone().set("base_verbose", -1), seed);
    let mut outages = Outages { plan, spared };
    let mut run = Run::new(
        cluster,
        random,
        Fault::Outages,
        has_gpus.then(|| Gpus::new(seed)),
    );
    for _ in 0..400 {
        if run.random.u8(..12) == 0 {
            outages.strike(&run.cluster, &mut run.random);
        }
        run.act();
    }
    run.finish();
}

#[test]
fn nothing_is_lost_doubled_or_reordered_while_one_lane_is_left() {
    search(40, |seed| run(seed, false, false));
}

#[test]
fn nor_is_any_of_gpu_memory() {
    search(16, |seed| run(seed, true, false));
}

#[test]
fn nor_when_one_card_does_the_atomics() {
    search(8, |seed| run(seed, false, true));
}
