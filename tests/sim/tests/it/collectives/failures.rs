//! Ranks that die, disagree or give up.

use fastrand::Rng;
use mca_coll::{Collective, Group, Kind, Reduction};
use mca_runtime::{Buffer, Cause, TransferError};
use mca_sim::Plan;

use super::model::Case;
use super::{LISTS, World, bytes, groups, with};
use crate::{MOMENT, SECOND, search};

fn any_world(random: &mut Rng, seed: u64, size: usize) -> World {
    let plan = Plan {
        hosts: (0..size).map(|node| node / 2).collect(),
        ..Plan::random(seed)
    };
    let plan = with(
        with(plan, "coll", LISTS[random.usize(..4)]),
        "coll_segment_size",
        256,
    );
    World::new(plan, size, seed)
}

#[test]
fn after_a_death_each_survivor_gets_the_right_result_or_the_dead_rank() {
    search(48, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (size, kind) = (
            random.usize(2..=9),
            Kind::ALL[seed as usize % Kind::ALL.len()],
        );
        let (mut world, dead) = (any_world(random, seed, size), random.usize(..size));
        let case = Case::random(random, kind, size);
        let has_begun = random.bool();
        let mut requests = Vec::from_iter(
            (0..size).map(|node| (node != dead || has_begun).then(|| world.start(node, &case))),
        );
        (0..random.usize(..4)).for_each(|_| world.cluster.step(MOMENT));
        world.cluster.take(dead).abort();
        world.cluster.net().cut_off(dead);
        requests[dead] = None;

        let names_it = |error: TransferError| {
            let is_named = error
                .to_string()
                .contains(&format!("rank {dead} of group \"world\""));
            assert!(
                is_named
                    && matches!(error, TransferError::PeerFailed { peer, .. } if peer as usize == dead),
                "{error}"
            );
        };
        let survivors = Vec::from_iter((0..size).filter(|&node| node != dead));
        let mut hopeful = Vec::new();
        for &node in &survivors {
            match world.wait(node, requests[node].unwrap()).into_result() {
                Ok((_, output)) => {
                    assert!(output.bytes() == case.expected(node));
                    hopeful.push(node);
                }
                Err(error) => names_it(error),
            }
        }
        // Those that have failed make no more calls, and must not be waited for.
        let barriers = Vec::from_iter(hopeful.iter().map(|&node| {
            (
                node,
                world.spawn(node, Collective::new(Kind::Barrier), (), ()),
            )
        }));
        barriers
            .into_iter()
            .for_each(|(node, it)| names_it(world.wait(node, it).result.unwrap_err()));

        let peers = Vec::from_iter(survivors.iter().map(|&node| node as u32));
        let counts = Vec::from_iter(survivors.iter().map(|&node| {
            let made = world.cluster.on(node, |it| {
                Group::new(world.cluster.context(node), it, "world", &peers)
            });
            world.groups[node] = made.unwrap();
            (
                node,
                world.spawn(
                    node,
                    Collective::allreduce(Reduction::Sum),
                    (),
                    Buffer::from(vec![1]),
                ),
            )
        }));
        for (node, request) in counts {
            assert_eq!(
                world.wait(node, request).into_result().unwrap().1.bytes(),
                [size as u8 - 1]
            );
        }
    });
}

#[test]
fn survivors_that_leave_at_once_are_not_blamed() {
    let mut world = World::new(with(Plan::plain(), "coll", "ring"), 8, 0);
    drop(world.cluster.take(0));
    let sum = Collective::allreduce(Reduction::Sum);
    let requests =
        Vec::from_iter((1..8).map(|node| (node, world.spawn(node, sum, (), bytes(100_000)))));
    for (node, request) in requests {
        let error = world.wait(node, request).result.unwrap_err();
        assert!(
            matches!(error, TransferError::PeerFailed { peer: 0, .. }),
            "{error}"
        );
        world.cluster.take(node).abort();
    }
}

#[test]
fn ranks_that_disagree_are_told_so_and_none_hangs_or_is_misled() {
    search(60, |seed| {
        let random = &mut Rng::with_seed(seed);
        let size = random.usize(2..=7);
        let mut world = any_world(random, seed, size);
        let kinds = [(); 2].map(|()| *random.choice(Kind::ALL).unwrap());
        let cases =
            [kinds[0], kinds[seed as usize % 2]].map(|kind| Case::random(random, kind, size));
        if cases[0].collective == cases[1].collective {
            return;
        }
        let mut sides =
            Vec::from_iter((0..size).map(|node| if node < 2 { node } else { random.usize(..2) }));
        random.shuffle(&mut sides);
        let requests = Vec::from_iter((0..size).map(|node| world.start(node, &cases[sides[node]])));
        let mut told = 0;
        for node in 0..size {
            match world.wait(node, requests[node]).into_result() {
                Ok((_, output)) => assert!(output.bytes() == cases[sides[node]].expected(node)),
                Err(error @ TransferError::Mismatch { .. }) => {
                    told += usize::from(error.to_string().contains("called"))
                }
                Err(error) => panic!("{error}"),
            }
        }
        assert!(told > 0);
    });
}

#[test]
fn a_disagreement_says_what_each_called() {
    let (sum, broadcast) = (
        Collective::allreduce(Reduction::Sum).of::<f32>(),
        Collective::new(Kind::Broadcast),
    );
    for (calls, says) in [
        (
            [(sum, 8), (sum.of::<i32>(), 8)],
            "rank 0 called allreduce (sum) of f32 with an output of 2 items, and rank 1 called allreduce (sum) of i32",
        ),
        (
            [(sum, 8), (sum.reduction(Reduction::Max), 8)],
            "rank 1 called allreduce (max) of f32",
        ),
        ([(sum, 8), (sum, 1 << 20)], "another count"),
        // Both only send, and then both only receive.
        ([(broadcast, 8), (broadcast.root(1), 8)], "or root"),
        ([(broadcast.root(1), 8), (broadcast, 8)], "or root"),
    ] {
        let mut world = World::new(Plan::plain(), 2, 0);
        let requests =
            [0, 1].map(|node| world.spawn(node, calls[node].0, (), bytes(calls[node].1)));
        let error = world.wait(0, requests[0]).result.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
    let mut world = World::new(Plan::plain(), 2, 0);
    let gather = Collective::new(Kind::Gatherv);
    let requests = [
        world.spawn(0, gather, bytes(4), bytes(8)),
        world.spawn(1, gather, bytes(3), ()),
    ];
    let error = world.wait(0, requests[0]).result.unwrap_err().to_string();
    assert!(
        error.contains("rank 1 sent 3 bytes where this count has 4"),
        "{error}"
    );
}

#[test]
fn a_rank_that_gives_up_gets_its_memory_back_and_frees_the_others() {
    for is_attentive in [true, false] {
        let mut world = World::new(Plan::plain(), 3, 0);
        let away = (!is_attentive).then(|| world.cluster.take(1));
        let sum = Collective::allreduce(Reduction::Sum);
        let requests = [0, 2].map(|node| world.spawn(node, sum, (), bytes(1 << 20)));
        world.cluster.run_for(SECOND);
        world.cluster.on(0, |it| it.recall(requests[0]));
        let done = world.wait(0, requests[0]);
        assert_eq!(
            (done.result, done.buffer.len()),
            (Err(TransferError::Cancelled), 1 << 20)
        );
        assert!(!world.cluster.net().uses(done.buffer.bytes()));
        assert_eq!(
            crate::cause_of(&world.cluster, 0, 1),
            (!is_attentive).then_some(Cause::Removed)
        );
        let later = world.spawn(0, sum, (), bytes(1));
        for error in
            [world.wait(2, requests[1]), world.wait(0, later)].map(|it| it.result.unwrap_err())
        {
            assert!(error.to_string().contains("rank 0 gave up"), "{error}");
        }
        away.into_iter().for_each(mca_runtime::Endpoint::abort);
    }
}

#[test]
fn a_survivor_that_computes_while_a_collective_fails_stays_a_peer() {
    let mut world = World::new(with(Plan::plain(), "coll_base_verbose", -1), 3, 0);
    let mut computing = world.cluster.take(1);
    let request = world.spawn(0, Collective::allreduce(Reduction::Sum), (), bytes(1 << 20));
    world.cluster.run_for(SECOND);
    world.cluster.take(2).abort();
    world.cluster.run_for(10 * SECOND);
    assert_eq!(crate::cause_of(&world.cluster, 0, 1), None);

    let idle = computing.irecv(mca_runtime::Match::new(0, 0), Vec::new());
    assert!(computing.wait_timeout(idle, SECOND).is_none());
    let error = world.wait(0, request).result.unwrap_err();
    assert!(matches!(error, TransferError::PeerFailed { peer: 2, .. }));
    assert_eq!(crate::cause_of(&world.cluster, 0, 1), None);
}

#[test]
fn a_timeout_ends_a_collective_and_leaves_no_request() {
    let mut world = World::new(Plan::plain(), 3, 0);
    let request = world.spawn(0, Collective::allreduce(Reduction::Sum), (), bytes(1 << 20));
    world.cluster.on(0, |it| it.set_timeout(request, SECOND));
    assert_eq!(world.wait(0, request).result, Err(TransferError::TimedOut));
    world.cluster.run_for(SECOND);
    assert_eq!(world.cluster.on(0, |it| it.requests()), 0);
}

#[test]
fn a_revoked_group_leaves_nothing_for_the_next_of_its_name_or_in_a_window() {
    let (sum, mut world) = (
        Collective::allreduce(Reduction::Sum),
        World::new(Plan::plain().set("eager_window", 64 << 10), 2, 0),
    );
    let stale = world.spawn(0, sum, (), Buffer::from(vec![100; 400]));
    world.cluster.on(0, |it| it.retract(stale));
    assert!(world.wait(0, stale).result.is_err());
    let mut other = std::mem::replace(&mut world.groups, groups(&world.cluster, 2)).remove(1);

    let requests = [0, 1].map(|node| world.spawn(node, sum, (), Buffer::from(vec![1])));
    for (node, request) in requests.into_iter().enumerate() {
        assert_eq!(world.wait(node, request).buffer.bytes(), [2]);
    }
    // The other rank comes late, and sends what nobody will receive.
    let late = [(); 200].map(|()| other.task(sum, (), bytes(400)).unwrap());
    let late = late.map(|task| world.cluster.on(1, |it| it.spawn(task)));
    assert!(late.map(|it| world.wait(1, it).result.is_err())[199]);
    world.cluster.run_for(SECOND);
    let short = world.cluster.on(1, |it| it.isend(0, 0, bytes(400)));
    world.cluster.run_for(SECOND);
    assert!(world.cluster.on(1, |it| it.test(short)).is_some());
    assert_eq!(world.cluster.on(0, |it| it.requests()), 0);
}

#[test]
fn a_call_that_one_rank_drops_or_has_refused_is_not_met_by_its_next() {
    for len in [4, 3] {
        let (sum, mut world) = (
            Collective::allreduce(Reduction::Sum),
            World::new(Plan::plain(), 2, 0),
        );
        drop(world.groups[0].task(sum.of::<f32>(), (), bytes(len)));
        let requests = [0, 1].map(|node| world.spawn(node, sum.of::<f32>(), (), bytes(4)));
        for (node, request) in requests.into_iter().enumerate() {
            let error = world.wait(node, request).result.unwrap_err().to_string();
            assert!(
                error.contains(if len == 4 {
                    "make a new group"
                } else {
                    "refused"
                }),
                "{error}"
            );
        }
    }
}
