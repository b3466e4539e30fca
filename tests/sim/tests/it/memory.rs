//! Regions.

use std::sync::Arc;

use mca_runtime::{Block, Buffer, Op, Region, TransferError};
use mca_sim::{Cluster, Memory, Plan};

use crate::{MOMENT, on_any_network, pattern};

#[test]
fn a_put_to_all_serves_the_living_and_a_bad_one_touches_nothing() {
    on_any_network(20, |cluster| {
        let regions = [0, 1, 2].map(|node| cluster.on(node, |it| it.expose(100_008)).unwrap());
        let attach = |region: &Region| cluster.on(0, |it| it.attach(region.key())).unwrap();
        let remotes = regions.each_ref().map(attach);
        let put_all = |counter| {
            let op = Op::put_signal(&remotes, 8, pattern(1, 100_000).to_vec(), counter);
            cluster.on(0, |it| it.run(op)).result
        };
        assert!(matches!(
            put_all(4),
            Err(TransferError::Misaligned { offset: 4, .. })
        ));
        cluster.run_for(MOMENT);
        assert!(regions.iter().all(|region| region.load(8) == Ok(0)));

        cluster.net().cut_off(1);
        assert!(matches!(
            put_all(0),
            Err(TransferError::PeerFailed { peer: 1, .. })
        ));
        for region in [&regions[0], &regions[2]] {
            let mut bytes = vec![0; 100_000];
            region.read(8, &mut bytes).unwrap();
            assert!(region.load(0) == Ok(1) && bytes == pattern(1, 100_000));
        }
    });
}

#[test]
fn a_dropped_region_goes_when_no_peer_uses_it() {
    on_any_network(20, |cluster| {
        let bytes: Arc<[u8]> = pattern(1, 100_000).into();
        let region = cluster
            .on(0, |it| it.expose_buffer(Buffer::shared(Arc::clone(&bytes))))
            .unwrap();
        let remote = cluster.on(1, |it| it.attach(region.key())).unwrap();
        let mut reader = cluster.take(1);
        let get = reader.iget(remote, 0, vec![0; 100_000]);
        drop(region);
        cluster.run_for(5 * MOMENT);
        assert_eq!(Arc::strong_count(&bytes), 2);
        assert!(reader.wait(get).into_result().unwrap().1.bytes() == &*bytes);
        reader.wait_next(10 * MOMENT);
        assert!(matches!(
            reader.get(remote, 0, &mut [0]),
            Err(TransferError::BadKey { .. })
        ));
        assert_eq!(
            (Arc::strong_count(&bytes), cluster.net().holdings(0)),
            (1, 0)
        );
    });
}

#[test]
fn many_regions_can_be_attached_at_once_and_given_up() {
    on_any_network(5, |cluster| {
        let regions =
            Vec::from_iter((1..=300).map(|len| cluster.on(0, |it| it.expose(len)).unwrap()));
        cluster.on(1, |endpoint| {
            let attaches = Vec::from_iter(
                regions
                    .iter()
                    .map(|it| endpoint.submit(Op::attach(it.key()))),
            );
            attaches
                .iter()
                .step_by(2)
                .for_each(|&attach| assert!(endpoint.cancel(attach)));
            for (at, attach) in attaches.into_iter().enumerate() {
                let len = endpoint
                    .wait(attach)
                    .output
                    .region()
                    .map(|remote| remote.len());
                assert_eq!(len, (at % 2 == 1).then_some(at + 1));
            }
        });
        (regions.into_iter()).for_each(|region| cluster.on(0, |it| it.withdraw(region)).unwrap());
        assert_eq!([0, 1].map(|node| cluster.net().holdings(node)), [0, 0]);
    });
}

#[test]
fn one_call_copies_a_bounded_amount() {
    let mut plan = Plan::plain().set("remote_memory", true);
    (plan.lanes[0].memory, plan.lanes[0].abilities.copies_on_cpu) = (Memory::Immediate, true);
    let (cluster, len) = (Cluster::new(&plan, 0), 16 << 20);
    let region = cluster.on(0, |it| it.expose(len)).unwrap();
    cluster.on(1, |endpoint| {
        let remote = endpoint.attach(region.key()).unwrap();
        let blocks = (0..len).step_by(1 << 16).map(|at| Block {
            remote: at,
            local: at,
            len: 1 << 16,
        });
        for op in [
            Op::get_blocks(remote, blocks.collect(), vec![1; len]),
            Op::put(remote, 0, vec![1; len]),
        ] {
            let request = endpoint.submit(op);
            let calls = (1..).find(|_| endpoint.test(request).is_some());
            assert!(calls >= Some(7), "{calls:?}");
        }
    });
}
