//! Collectives, against a model that does them one item at a time.

mod failures;
mod growth;
mod model;

use std::sync::Arc;

use fastrand::Rng;
use mca_coll::{Collective, Data, Element, Group, Kind, Reduction};
use mca_core::{Catalog, TransportFramework};
use mca_runtime::{Buffer, Completion, Match, Request};
use mca_sim::{Cluster, Plan};

use self::model::Case;
use crate::{MOMENT, search};

const LISTS: [&str; 4] = ["tree", "ring", "hier", ""];

/// A cluster, and each node's end of one group.
struct World {
    cluster: Arc<Cluster>,
    groups: Vec<Group>,
}

pub(crate) fn catalog() -> Catalog {
    let mut catalog = Catalog::linked();
    let names = Vec::from_iter(catalog.listings().map(|it| it.description.name.clone()));
    names
        .iter()
        .for_each(|name| catalog.remove::<TransportFramework>(name));
    catalog
}

fn with(mut plan: Plan, name: &str, value: impl ToString) -> Plan {
    plan.settings.push((name.into(), value.to_string()));
    plan
}

fn groups(cluster: &Cluster, nodes: usize) -> Vec<Group> {
    let peers = Vec::from_iter(0..nodes as u32);
    let group = |node| {
        cluster.on(node, |it| {
            Group::new(cluster.context(node), it, "world", &peers).unwrap()
        })
    };
    (0..nodes).map(group).collect()
}

impl World {
    fn new(plan: Plan, nodes: usize, seed: u64) -> Self {
        // Each collective under way may have a message waiting.
        let plan = Plan {
            nodes,
            catalog,
            ..plan
        }
        .set("max_announced", 1000);
        let cluster = Cluster::new(&plan, seed);
        let groups = groups(&cluster, nodes);
        Self { cluster, groups }
    }

    /// On a plain network, with each node's host and the list `coll`.
    fn on_hosts(hosts: Vec<usize>, list: &str) -> Self {
        let nodes = hosts.len();
        Self::new(
            with(
                Plan {
                    hosts,
                    ..Plan::plain()
                },
                "coll",
                list,
            ),
            nodes,
            0,
        )
    }

    fn spawn(
        &mut self,
        node: usize,
        it: Collective,
        input: impl Into<Data>,
        output: impl Into<Data>,
    ) -> Request {
        let task = self.groups[node].task(it, input, output).unwrap();
        self.cluster.on(node, |endpoint| endpoint.spawn(task))
    }

    fn start(&mut self, node: usize, case: &Case) -> Request {
        let (input, output) = case.memory(node);
        self.spawn(node, case.collective, input, output)
    }

    fn wait(&self, node: usize, request: Request) -> Completion {
        self.cluster.on(node, |endpoint| endpoint.wait(request))
    }

    /// What each rank gets from an allreduce whose bits depend on how its operands are grouped.
    fn sum_of_floats(&mut self, size: usize) -> Vec<Vec<u8>> {
        let requests = Vec::from_iter((0..size).map(|node| {
            let random = &mut Rng::with_seed(node as u64);
            let items = (0..200).map(|_| (random.f32() - 0.5) * 10f32.powi(random.i32(-4..4)));
            let sum = Collective::allreduce(Reduction::Sum).of::<f32>();
            self.spawn(node, sum, (), Buffer::typed(Vec::from_iter(items)))
        }));
        Vec::from_iter((0..size).map(|node| self.wait(node, requests[node]).buffer.into_vec()))
    }
}

fn bytes(len: usize) -> Buffer {
    vec![0; len].into()
}

#[test]
fn every_collective_and_algorithm_gives_what_the_model_does() {
    // One for each size and list.
    search(68, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (size, list) = (seed as usize % 17 + 1, LISTS[seed as usize % 4]);
        let (hosts, is_even) = (random.usize(1..=4), random.bool());
        let mut plan = Plan::random(seed);
        plan.is_bound = true;
        plan.hosts = (0..size)
            .map(|node| {
                if is_even {
                    node % hosts
                } else {
                    random.usize(..hosts)
                }
            })
            .collect();
        plan = with(
            plan,
            "coll_segment_size",
            [8, 64, 1000, 1 << 18][random.usize(..4)],
        );
        plan = with(
            plan,
            "coll_latency_size",
            [0, 100, 1 << 14][random.usize(..3)],
        );
        let mut world = World::new(with(plan, "coll", list), size, seed);

        let cases = Vec::from_iter(
            Kind::ALL
                .iter()
                .map(|&kind| Case::random(random, kind, size)),
        );
        let mut requests = vec![Vec::new(); size];
        // All are under way at once, and the ranks come in any order.
        let mut turns = Vec::from_iter((0..size).cycle().take(size * cases.len()));
        random.shuffle(&mut turns);
        for node in turns {
            let case = &cases[requests[node].len()];
            requests[node].push(world.start(node, case));
            if random.u8(..8) == 0 {
                world.cluster.step(MOMENT);
            }
        }
        for (node, requests) in requests.into_iter().enumerate() {
            for (case, request) in cases.iter().zip(requests).rev() {
                let (_, output) = world.wait(node, request).into_result().unwrap();
                assert!(
                    output.bytes() == case.expected(node),
                    "{list} at {node} of {size}: {:?}",
                    case.collective
                );
            }
        }
    });
}

#[test]
fn every_rank_and_every_run_gets_the_same_bits() {
    for (list, size) in LISTS.into_iter().flat_map(|list| [(list, 6), (list, 7)]) {
        let sums = [1, 2].map(|seed| {
            let mut plan = with(with(Plan::plain(), "coll", list), "coll_segment_size", 64);
            (plan.lanes[0].delay, plan.hosts) = (200, (0..size).map(|node| node / 2).collect());
            World::new(plan, size, seed).sum_of_floats(size)
        });
        assert!(
            sums.iter()
                .flatten()
                .all(|sum| *sum == sums[0][0] && sum.len() == 800),
            "{list}"
        );
    }
}

#[test]
fn ranks_that_share_a_cpu_meet_at_one_and_get_the_bits_that_others_would() {
    for size in [3, 6, 8, 13] {
        let [(free, _), (bound, partners)] = [false, true].map(|is_bound| {
            let plan = Plan {
                is_bound,
                is_one_host: true,
                ..Plan::plain()
            };
            let mut world = World::new(plan, size, 0);
            let sums = world.sum_of_floats(size);
            let barriers = Vec::from_iter(
                (0..size).map(|node| world.spawn(node, Collective::new(Kind::Barrier), (), ())),
            );
            (0..size).for_each(|node| assert!(world.wait(node, barriers[node]).result.is_ok()));
            let is_partner = |&peer: &u32| {
                let lanes = world.cluster.on(size - 1, |it| it.lanes(peer));
                lanes.iter().any(|lane| lane.messages_sent > 0)
            };
            (sums, Vec::from_iter((0..size as u32).filter(is_partner)))
        });
        assert!(free == bound && partners == [0], "{size}: {partners:?}");
    }
}

#[test]
fn a_barrier_holds_all_until_the_last_has_come() {
    for (list, late) in LISTS
        .into_iter()
        .flat_map(|list| (0..14).map(move |late| (list, late)))
    {
        let hosts = [[0, 1, 0, 0, 2, 1, 0], [0; 7]][late / 7].to_vec();
        let late = late % 7;
        let plan = Plan {
            hosts,
            is_bound: true,
            ..Plan::plain()
        };
        let mut world = World::new(with(plan, "coll", list), 7, 0);
        let mut enter = |node| {
            (
                node,
                world.spawn(node, Collective::new(Kind::Barrier), (), ()),
            )
        };
        let mut requests = Vec::from_iter((0..7).filter(|&node| node != late).map(&mut enter));
        (0..20).for_each(|_| world.cluster.step(MOMENT));
        assert!((0..7).all(|node| world.cluster.on(node, |it| it.next_completion().is_none())));
        requests.push((
            late,
            world.spawn(late, Collective::new(Kind::Barrier), (), ()),
        ));
        for (node, request) in requests {
            let done = world.cluster.on(node, |it| {
                it.wait_next(crate::SECOND)
                    .or_else(|| it.wait_next(crate::SECOND))
            });
            assert!(done.is_some_and(|done| done.request == request && done.result.is_ok()));
        }
    }
}

#[test]
fn split_groups_work_side_by_side_and_beside_plain_messages() {
    let World { cluster, groups } = World::new(Plan::plain(), 7, 0);
    let groups = Vec::from_iter(groups.into_iter().map(std::sync::Mutex::new));
    cluster.run_all(|node, endpoint| {
        let (world, node) = (&mut *groups[node].lock().unwrap(), node as u32);
        let anything = endpoint.irecv(Match::any(), vec![0; 1]);
        let mut half = world
            .split(endpoint, i64::from(node % 2), -i64::from(node))
            .unwrap();
        let expected = Vec::from_iter((0..7).rev().filter(|other| other % 2 == node % 2));
        assert_eq!(
            (half.peers(), expected[half.rank() as usize]),
            (&expected[..], node)
        );

        // Ranks start the two in either order, and wait in the one that others have not begun with.
        let mut all = || {
            world.task(
                Collective::allreduce(Reduction::Max).of::<u32>(),
                (),
                Buffer::typed(vec![node]),
            )
        };
        let early = (node % 3 == 0).then(|| endpoint.spawn(all().unwrap()));
        let mut gathered = vec![0; expected.len()];
        half.allgather(endpoint, &[node], &mut gathered).unwrap();
        let request = early.unwrap_or_else(|| endpoint.spawn(all().unwrap()));
        assert_eq!(
            (gathered, endpoint.wait(request).buffer.as_slice()),
            (expected, Some(&[6u32][..]))
        );
        assert!(endpoint.cancel(anything));
    });
}

#[test]
fn a_wrong_call_is_named_and_the_group_goes_on() {
    let mut world = World::new(Plan::plain(), 3, 0);
    let mut refusal = |it, input: Data, output: Data| {
        world.groups[1..].iter_mut().for_each(Group::count_refusal);
        world.groups[0]
            .task(it, input, output)
            .unwrap_err()
            .to_string()
    };
    let (gather, xor) = (
        Collective::new(Kind::Gather),
        Collective::allreduce(Reduction::Xor),
    );
    let counted = |counts: &[usize]| Data::Counted(bytes(6), counts.to_vec());
    for (error, why) in [
        (
            refusal(xor.element(Element::F32), ().into(), bytes(4).into()),
            "no such reduction",
        ),
        (
            refusal(xor.of::<u32>(), ().into(), bytes(6).into()),
            "not whole items",
        ),
        (
            refusal(xor, bytes(1).into(), bytes(1).into()),
            "takes no input",
        ),
        (
            refusal(gather.root(3), bytes(1).into(), ().into()),
            "its root is 3",
        ),
        (
            refusal(gather, bytes(1).into(), bytes(4).into()),
            "cannot share equally",
        ),
        (
            refusal(gather, bytes(1).into(), bytes(6).into()),
            "own block",
        ),
        (
            refusal(gather, bytes(1).into(), counted(&[1, 2, 3])),
            "use gatherv",
        ),
        (
            refusal(gather, bytes(1).into(), counted(&[1, usize::MAX, 6])),
            "add up to",
        ),
        (
            refusal(gather, bytes(1).into(), Data::Blocks(vec![])),
            "0 buffers for 3 ranks",
        ),
    ] {
        assert!(
            error.contains(why) && error.contains("group \"world\""),
            "{error}"
        );
    }
    let requests = [0, 1, 2].map(|node| world.spawn(node, xor, (), Buffer::from(vec![1 << node])));
    assert_eq!(world.wait(1, requests[1]).buffer.bytes(), [7]);

    for (peers, why) in [
        (&[0, 9][..], "no peer 9"),
        (&[0, 1, 1], "twice"),
        (&[1, 2], "lacks the endpoint"),
    ] {
        let made = world.cluster.on(0, |it| {
            Group::new(world.cluster.context(0), it, "odd", peers)
        });
        assert!(made.unwrap_err().to_string().contains(why));
    }
}
