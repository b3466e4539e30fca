//! What each rank sends, as groups grow.

use mca_coll::{Collective, Kind};

use super::{World, bytes};

const PER_HOST: usize = 4;

/// Messages and bytes.
type Sent = (usize, usize);

/// What each rank sends in one collective: in all, and to other hosts.
fn count(world: &mut World, kind: Kind, input: usize, output: usize) -> Vec<[Sent; 2]> {
    let size = world.groups.len();
    let so_far = |world: &World, node: usize| {
        let mut sent = [(0, 0); 2];
        for peer in 0..size {
            for lane in world.cluster.on(node, |it| it.lanes(peer as u32)) {
                for sum in &mut sent[..1 + usize::from(peer / PER_HOST != node / PER_HOST)] {
                    *sum = (
                        sum.0 + lane.messages_sent as usize,
                        sum.1 + lane.bytes_sent as usize,
                    );
                }
            }
        }
        sent
    };
    let before = Vec::from_iter((0..size).map(|node| so_far(world, node)));
    let requests = Vec::from_iter(
        (0..size).map(|node| world.spawn(node, Collective::new(kind), bytes(input), bytes(output))),
    );
    (0..size).for_each(|node| assert!(world.wait(node, requests[node]).result.is_ok()));
    let since = |node: usize| {
        let (now, then) = (so_far(world, node), before[node]);
        [0, 1].map(|at| (now[at].0 - then[at].0, now[at].1 - then[at].1))
    };
    (0..size).map(since).collect()
}

#[test]
fn messages_and_bytes_grow_as_the_algorithms_promise() {
    let most = std::env::var("SIMULATION_RANKS").map_or(32, |it| it.parse().unwrap());
    for size in std::iter::successors(Some(most), |size| Some(size / 2))
        .take_while(|&size: &usize| size >= 8)
    {
        let (log, others, whole) = (size.ilog2() as usize, size - 1, 8 * size);
        let world = |list| World::on_hosts((0..size).map(|node| node / PER_HOST).collect(), list);
        // The most of any rank. Some have one message more, with which ranks check that they agree.
        let check = |world: &mut World, kind, (input, output), scope: usize, expected: Sent| {
            let sent = count(world, kind, input, output);
            let most =
                |pick: fn(Sent) -> usize| sent.iter().map(|it| pick(it[scope])).max().unwrap();
            let (messages, bytes) = (most(|it| it.0), most(|it| it.1));
            println!(
                "{size:5} ranks, {kind:?} of {whole} bytes: {messages} messages, {bytes} bytes"
            );
            assert!(
                (expected.0..=expected.0 + 1).contains(&messages) && bytes == expected.1,
                "{expected:?}"
            );
        };
        let mut tree = world("tree");
        for (kind, lens, expected) in [
            (Kind::Barrier, (0, 0), (log, 0)),
            (Kind::Broadcast, (0, whole), (log, log * whole)),
            (Kind::Reduce, (0, whole), (1, whole)),
            (Kind::Allreduce, (0, whole), (log, log * whole)),
            (Kind::Gather, (8, whole), (1, whole / 2)),
            (Kind::Scatter, (whole, 8), (log, 8 * others)),
            (Kind::Allgather, (8, whole), (log, 8 * others)),
            (Kind::ReduceScatter, (whole, 8), (log, 8 * others)),
            (Kind::Alltoall, (whole, whole), (log, log * whole / 2)),
        ] {
            check(&mut tree, kind, lens, 0, expected);
        }
        drop(tree);
        let mut ring = world("ring");
        for (kind, lens, expected) in [
            (Kind::Broadcast, (0, whole), (1, whole)),
            (Kind::Reduce, (0, whole), (1, whole)),
            (Kind::Allreduce, (0, whole), (2 * others, 16 * others)),
            (Kind::Gather, (8, whole), (1, 8)),
            (Kind::Scatter, (whole, 8), (others, 8 * others)),
            (Kind::Allgather, (8, whole), (others, 8 * others)),
            (Kind::ReduceScatter, (whole, 8), (others, 8 * others)),
            (Kind::Alltoall, (whole, whole), (others, 8 * others)),
        ] {
            check(&mut ring, kind, lens, 0, expected);
        }
        drop(ring);
        // By default, only one rank of each host crosses the network with a short one.
        let (mut chosen, rounds) = (world(""), (size / PER_HOST).ilog2() as usize);
        check(&mut chosen, Kind::Barrier, (0, 0), 1, (rounds, 0));
        check(
            &mut chosen,
            Kind::Allreduce,
            (0, 8),
            1,
            (rounds, 8 * rounds),
        );
        let crossing = count(&mut chosen, Kind::Allreduce, 0, 8);
        assert_eq!(
            crossing.iter().filter(|sent| sent[1].1 > 0).count(),
            size / PER_HOST
        );
    }
}
