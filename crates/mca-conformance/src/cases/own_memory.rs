//! The caller's own memory in messages and regions, and one-sided operations as requests.

use std::sync::Arc;

use mca_runtime::{Atomic, Block, Buffer, Key, Match, Op, Region, RemoteRegion, TransferError};

use super::Case;
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

pub(super) const CASES: &[Case] = &[
    Case::new("own::typed_parts", 2, typed_parts),
    Case::new("own::scope", 2, scope),
    Case::new("own::reused_buffers", 2, reused_buffers),
    Case::new("own::constant", 2, constant).with(REMOTE_MEMORY),
    Case::new("own::shared_region", 2, shared_region).with(REMOTE_MEMORY),
    Case::new("own::handed_over_region", 2, handed_over_region).with(REMOTE_MEMORY),
    Case::new("own::blocks", 2, blocks).with(REMOTE_MEMORY),
    Case::new("own::one_sided_requests", 2, one_sided_requests).with(REMOTE_MEMORY),
    Case::new("own::dropped_region", 2, dropped_region).with(REMOTE_MEMORY),
];

const REMOTE_MEMORY: super::Settings = &[("transport_remote_memory", "true")];

fn partners_key(rank: &mut Rank, region: &Region) -> Key {
    let (partner, mut key) = (rank.partner(), region.key().to_bytes());
    (rank.sendrecv(partner, 0, &key.clone(), Match::new(partner, 0), &mut key)).unwrap();
    Key::from_bytes(&key).unwrap()
}

fn partners_region(rank: &mut Rank, region: &Region) -> RemoteRegion {
    let key = partners_key(rank, region);
    rank.attach(key).unwrap()
}

/// One half of a vector is sent while the other is received into.
fn typed_parts(rank: &mut Rank) {
    let partner = rank.partner();
    for half in [1, rank.large() / 4] {
        let items = vec![rank.index as f32; 2 * half];
        let (place, mut front) = (items.as_ptr(), Buffer::typed(items));
        let back = front.split_off(4 * half).unwrap();
        let (receive, send) = (
            rank.irecv(Match::any(), back),
            rank.isend(partner, 0, front),
        );
        rank.complete([send]);
        let (_, back) = rank.wait(receive).into_result().unwrap();
        let items: Vec<f32> = back.into_owner().unwrap();
        assert_eq!(items.as_ptr(), place, "it was copied");
        assert!(items == [vec![rank.index as f32; half], vec![partner as f32; half]].concat());
    }
    let read_only = rank.irecv(Match::any(), Buffer::shared(vec![0u8; 8]));
    assert!(matches!(
        rank.error_of(read_only, 8),
        TransferError::Denied { .. }
    ));
}

fn scope(rank: &mut Rank) {
    let (partner, large) = (rank.partner(), rank.large());
    let (from, mut into) = (pattern(4, 4 * large), vec![0u8; 4 * large]);
    let result = rank.scope(|scope| {
        for (tag, (from, into)) in (0..).zip(from.chunks(large).zip(into.chunks_mut(large))) {
            scope.isend(partner, tag, from);
            scope.irecv(Match::new(partner, tag), into);
        }
        Ok::<_, TransferError>(())
    });
    result.unwrap();
    verify(4, &into);
}

/// Each message has the bytes that its buffer has now, however long that has been registered.
fn reused_buffers(rank: &mut Rank) {
    const LEN: usize = 1 << 20;
    let mut buffer = Buffer::from(vec![0; LEN]);
    for serial in 0..if rank.is_light() { 10 } else { 1000 } {
        let marks = (0..LEN).step_by(LEN / 16).zip((serial as u8..=255).cycle());
        let op = if rank.index == 0 {
            marks
                .clone()
                .for_each(|(at, mark)| buffer.bytes_mut()[at] = mark);
            Op::send(1, serial, buffer)
        } else {
            Op::recv(Match::new(0, serial), buffer)
        };
        buffer = rank.run(op).into_result().unwrap().1;
        assert!(
            marks
                .into_iter()
                .all(|(at, mark)| buffer.bytes()[at] == mark)
        );
    }
}

/// Pages that cannot be written, which some libraries cannot register.
fn constant(rank: &mut Rank) {
    static CONSTANT: [u8; 200_000] = [7; 200_000];
    let (partner, mut found) = (rank.partner(), vec![0; CONSTANT.len()]);
    let region = rank.expose(2 * CONSTANT.len()).unwrap();
    let remote = partners_region(rank, &region);
    rank.put(remote, 0, &CONSTANT).unwrap();
    let put = Op::put(remote, CONSTANT.len(), Buffer::shared(&CONSTANT[..]));
    rank.run(put).result.unwrap();
    let send = rank.isend(partner, 1, Buffer::shared(&CONSTANT[..]));
    rank.recv(Match::new(partner, 1), &mut found).unwrap();
    rank.complete([send]);
    for offset in [0, CONSTANT.len(), 0] {
        assert!(found == CONSTANT);
        region.read(offset, &mut found).unwrap();
    }
}

fn shared_region(rank: &mut Rank) {
    let (own, large) = (rank.index.into(), rank.large());
    let bytes: Arc<[u8]> = pattern(own, large).into();
    let mut region = rank
        .expose_buffer(Buffer::shared(Arc::clone(&bytes)))
        .unwrap();
    let remote = partners_region(rank, &region);
    for len in [8, large] {
        let mut into = vec![0; len];
        rank.get(remote, 0, &mut into).unwrap();
        verify(own ^ 1, &into);
    }
    let errors = [
        rank.put(remote, 0, &[1]).err(),
        rank.fetch_add(remote, 0, 1).err(),
        region.write(0, &[1]).err(),
    ];
    assert!(
        errors
            .iter()
            .all(|it| matches!(it, Some(TransferError::Denied { .. })))
    );
    rank.meet();
    rank.withdraw(region).unwrap();
    assert_eq!(Arc::strong_count(&bytes), 1);
    verify(own, &bytes);
}

fn handed_over_region(rank: &mut Rank) {
    let len = rank.large() / 8 * 8;
    let words = vec![0u64; 2 + len / 8];
    let (place, region) = (
        words.as_ptr(),
        rank.expose_buffer(Buffer::typed(words)).unwrap(),
    );
    let remote = partners_region(rank, &region);
    assert_eq!(rank.fetch_add(remote, 8, 5), Ok(0));
    let put = rank.iput_signal(remote, 16, pattern(3, len), 0);
    let raised = rank.run(Op::counter(&region, 0, 1));
    assert_eq!(raised.output.value(), Some(1));
    rank.complete([put]);
    rank.meet();
    let buffer = rank.reclaim(region).unwrap();
    verify(3, &buffer.bytes()[16..]);
    let words: Vec<u64> = buffer.into_owner().unwrap();
    assert_eq!((words.as_ptr(), &words[..2]), (place, &[1, 5][..]));
}

/// The pages are got in reverse order, and put back the right way round.
fn blocks(rank: &mut Rank) {
    for (count, len) in [
        (rank.scaled(2000) as usize, 100),
        (rank.scaled(50) as usize, 70_001),
    ] {
        let whole = count * len;
        let region = rank.expose_buffer(pattern(8, whole)).unwrap();
        let remote = partners_region(rank, &region);
        let reversed = |at| Block {
            remote: at * len,
            local: whole - (at + 1) * len,
            len,
        };
        let blocks: Vec<_> = (0..count).map(reversed).collect();
        let got = rank.run(Op::get_blocks(remote, blocks.clone(), vec![0; whole]));
        let (status, mut buffer) = got.into_result().unwrap();
        assert_eq!(status.len, whole);
        verify(
            8,
            &Vec::from_iter(buffer.bytes().chunks(len).rev()).concat(),
        );

        buffer
            .bytes_mut()
            .iter_mut()
            .for_each(|byte| *byte = !*byte);
        let buffer = rank
            .run(Op::put_blocks(remote, blocks, buffer))
            .into_result()
            .unwrap()
            .1;
        for (remote_at, local) in [(whole, 0), (0, whole)] {
            let blocks = vec![
                Block {
                    remote: 0,
                    local: 0,
                    len,
                },
                Block {
                    remote: remote_at,
                    local,
                    len: 1,
                },
            ];
            let refused = rank.run(Op::put_blocks(remote, blocks, buffer.bytes().to_vec()));
            assert!(matches!(
                refused.result,
                Err(TransferError::OutOfRange { .. })
            ));
        }
        rank.meet();
        let mut bytes = rank.reclaim(region).unwrap().into_vec();
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
        verify(8, &bytes);
    }
}

/// Nothing that rank 0 starts waits for rank 1, which is away.
fn one_sided_requests(rank: &mut Rank) {
    let region = rank.expose(64).unwrap();
    let key = partners_key(rank, &region);
    if rank.index == 1 {
        rank.attach(key).unwrap();
        rank.meet();
        rank.meet_idle();
        rank.meet();
        return assert_eq!(region.load(0), Ok(10));
    }
    rank.meet();
    rank.linger();
    let [attach, again, cancelled] = [key; 3].map(|key| rank.submit(Op::attach(key)));
    let withdraw = rank.submit(Op::withdraw(region));
    assert!(rank.cancel(cancelled));
    rank.meet();
    let remote = rank.wait(attach).output.region().unwrap();
    assert_eq!(rank.wait(again).output.region(), Some(remote));
    let adds = [1, 2, 3, 4].map(|n| rank.submit(Op::atomic(remote, 0, Atomic::Add(n))));
    rank.run(Op::flush(1)).result.unwrap();
    let mut olds = adds.map(|add| {
        rank.test(add)
            .expect("the flush covers it")
            .output
            .value()
            .unwrap()
    });
    olds.sort_unstable();
    assert!(olds[0] == 0 && olds.is_sorted_by(|a, b| a < b), "{olds:?}");
    rank.complete([withdraw]);
    rank.meet();
}

fn dropped_region(rank: &mut Rank) {
    let bytes: Arc<[u8]> = pattern(1, 100_000).into();
    let region = rank
        .expose_buffer(Buffer::shared(Arc::clone(&bytes)))
        .unwrap();
    let remote = partners_region(rank, &region);
    rank.meet();
    drop(region);
    rank.until(|_| (Arc::strong_count(&bytes) == 1).then_some(()));
    rank.meet();
    assert!(matches!(
        rank.get(remote, 0, &mut [0]),
        Err(TransferError::BadKey { .. })
    ));
}
