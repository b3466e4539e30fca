//! Puts and gets, and what they must not touch.

use mca_runtime::{Key, Match, Peer, Region, RemoteRegion, TransferError};

use super::failures::cause_of;
use super::{Case, Settings};
use crate::pattern::{pattern, verify};
use crate::rank::Rank;

const KEY_TAG: u64 = 0x4B45;
/// Leaves no `rma_bw` lane, so that everything goes in frames.
pub(super) const EMULATED: Settings = &[
    ("transport_rndv_mode", "am"),
    ("transport_remote_memory", "false"),
];

pub(super) const CASES: &[Case] = &[
    Case::new("rma::put_and_get", 2, put_and_get),
    Case::new("rma::put_and_get_emulated", 2, put_and_get).with(EMULATED),
    Case::new("rma::to_self", 1, put_and_get),
    Case::new("rma::flush", 3, flush),
    Case::new("rma::out_of_range", 2, out_of_range),
    Case::new("rma::stale_key", 2, stale_key),
    Case::new("rma::foreign_key", 3, foreign_key).among_strangers(),
    Case::new("rma::damaged_key", 2, damaged_key),
    Case::new("rma::owner_vanishes", 2, owner_vanishes).losing_a_peer(),
    Case::new("rma::owner_closes_first", 2, owner_closes_first),
    Case::new("rma::close_flushes", 2, close_flushes),
];

/// Every rank exposes `len` bytes and attaches all ranks' regions, its own too.
#[track_caller]
pub(super) fn share(rank: &mut Rank, len: usize) -> (Region, Vec<RemoteRegion>) {
    let region = rank.expose(len).unwrap();
    let remotes = (0..rank.size())
        .map(|owner| {
            let key = key_of(rank, owner, &region);
            rank.attach(key).unwrap()
        })
        .collect();
    rank.meet();
    (region, remotes)
}

/// The key of `owner`'s region, which it sends to all.
#[track_caller]
fn key_of(rank: &mut Rank, owner: Peer, mine: &Region) -> Key {
    if rank.index != owner {
        return receive_key(rank, owner);
    }
    for peer in rank.others() {
        rank.send(peer, KEY_TAG, &mine.key().to_bytes()).unwrap();
    }
    mine.key()
}

#[track_caller]
fn receive_key(rank: &mut Rank, from: Peer) -> Key {
    let mut bytes = [0; 256];
    let status = rank.recv(Match::new(from, KEY_TAG), &mut bytes).unwrap();
    Key::from_bytes(&bytes[..status.len]).unwrap()
}

#[track_caller]
pub(super) fn read(region: &Region, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0xEE; len];
    region.read(offset, &mut bytes).unwrap();
    bytes
}

#[track_caller]
fn is_untouched(region: &Region, len: usize) {
    assert!(
        read(region, 0, len) == vec![0; len],
        "the region was written"
    );
}

/// Every rank writes to the next, at odd offsets, and each put changes its own bytes alone.
fn put_and_get(rank: &mut Rank) {
    let large = rank.large();
    let size = large + 100;
    let (mut region, remotes) = share(rank, size);
    let next = (rank.index + 1) % rank.size();
    let remote = remotes[next as usize];
    is_untouched(&region, size);
    let mut model = vec![0; size];
    let places = [
        (0, size),
        (0, 0),
        (size, 0),
        (size - 1, 1),
        (8, 8),
        (3, 7),
        (1, 1_025),
        (4_095, large / 15),
        (37, large),
    ];
    for (seed, (offset, len)) in (0..).zip(places) {
        rank.meet();
        let data = pattern(seed, len);
        model[offset..offset + len].copy_from_slice(&data);
        if seed % 2 == 0 {
            rank.put(remote, offset, &data).unwrap();
        } else {
            let put = rank.iput(remote, offset, data);
            let done = rank.wait(put);
            done.result.unwrap();
            assert_eq!(done.buffer.bytes().len(), len);
        }
        rank.flush(next).unwrap();
        rank.meet();
        assert!(read(&region, 0, size) == model, "put of {len} at {offset}");

        let mut got = vec![0xEE; len + 8];
        rank.get(remote, offset, &mut got[..len]).unwrap();
        verify(seed, &got[..len]);
        assert_eq!(got[len..], [0xEE; 8], "written past {len} bytes");
    }
    rank.meet();
    region.write(5, &pattern(99, large)).unwrap();
    rank.meet();
    let get = rank.iget(remote, 5, vec![0; large]);
    let done = rank.wait(get);
    done.result.unwrap();
    verify(99, done.buffer.bytes());
}

/// After a flush the data is there, though neither end makes progress again.
fn flush(rank: &mut Rank) {
    let (count, len) = (rank.scaled(200) as usize, 3_001);
    let (region, remotes) = share(rank, count * len);
    for all_at_once in [false, true] {
        let seed = |slot: usize| (slot * 2 + usize::from(all_at_once)) as u64;
        let mut puts = Vec::new();
        if rank.index == 0 {
            for slot in 0..count {
                for &remote in &remotes[1..] {
                    puts.push(rank.iput(remote, slot * len, pattern(seed(slot), len)));
                }
            }
            match all_at_once {
                true => rank.flush_all().unwrap(),
                false => [1, 2]
                    .into_iter()
                    .for_each(|peer| rank.flush(peer).unwrap()),
            }
            rank.meet_idle();
        } else {
            rank.meet();
            (0..count).for_each(|slot| verify(seed(slot), &read(&region, slot * len, len)));
        }
        rank.meet_idle();
        for put in puts {
            rank.test(put)
                .expect("unfinished after a flush")
                .result
                .unwrap();
        }
    }
}

fn out_of_range(rank: &mut Rank) {
    const SIZE: usize = 1_000;
    let (mut region, remotes) = share(rank, SIZE);
    let remote = remotes[rank.partner() as usize];
    let mut errors = Vec::new();
    for (offset, len) in [
        (SIZE, 1),
        (SIZE - 1, 2),
        (0, 1_001),
        (SIZE + 1, 0),
        (usize::MAX, 2),
    ] {
        let mut bytes = vec![0xEE; len];
        errors.push(rank.put(remote, offset, &bytes).unwrap_err());
        errors.push(rank.get(remote, offset, &mut bytes).unwrap_err());
        assert_eq!(bytes, vec![0xEE; len]);
        for request in [
            rank.iput(remote, offset, bytes.clone()),
            rank.iget(remote, offset, bytes.clone()),
            rank.iput_signal(remote, offset, bytes.clone(), 0),
            rank.iput_all(&remotes, offset, bytes, 0),
        ] {
            errors.push(rank.error_of(request, len));
        }
    }
    for offset in [SIZE, usize::MAX - 7] {
        errors.push(rank.fetch_add(remote, offset, 1).unwrap_err());
        let signal = rank.iput_signal(remote, 0, vec![0xEE; 8], offset);
        errors.push(rank.error_of(signal, 8));
    }
    for error in errors {
        assert!(
            matches!(error, TransferError::OutOfRange { .. }),
            "{error:?}"
        );
    }
    let error = rank.fetch_add(remote, 4, 1).unwrap_err();
    assert!(
        matches!(error, TransferError::Misaligned { .. }),
        "{error:?}"
    );
    region.write(SIZE - 1, &[1, 1]).unwrap_err();

    rank.flush_all().unwrap();
    rank.meet();
    is_untouched(&region, SIZE);
    rank.meet();
    assert_eq!(rank.fetch_add(remote, SIZE - 8, 1).unwrap(), 0);
}

#[track_caller]
fn is_bad_key(error: &TransferError) {
    assert!(matches!(error, TransferError::BadKey { .. }), "{error:?}");
}

/// The key of a withdrawn region does not open the one that takes its place.
fn stale_key(rank: &mut Rank) {
    const SIZE: usize = 4_096;
    let partner = rank.partner();
    let (old, remotes) = share(rank, SIZE);
    let keys = [0, 1].map(|owner| key_of(rank, owner, &old));
    let stale = remotes[partner as usize];
    rank.put(stale, 0, &[1; 8]).unwrap();
    rank.flush(partner).unwrap();
    rank.meet();
    rank.withdraw(old).unwrap();
    let (new, remotes) = share(rank, SIZE);

    let mut bytes = [0xEE; 8];
    is_bad_key(&rank.put(stale, 0, &bytes).unwrap_err());
    is_bad_key(&rank.get(stale, 0, &mut bytes).unwrap_err());
    is_bad_key(&rank.fetch_add(stale, 0, 1).unwrap_err());
    let signal = rank.iput_signal(stale, 8, bytes.to_vec(), 0);
    is_bad_key(&rank.error_of(signal, 8));
    for key in keys {
        is_bad_key(&rank.attach(key).unwrap_err());
    }
    assert_eq!(bytes, [0xEE; 8]);

    let detached = remotes[partner as usize];
    assert_eq!(rank.fetch_add(detached, 0, 0).unwrap(), 0);
    rank.detach(detached);
    is_bad_key(&rank.put(detached, 0, &bytes).unwrap_err());
    rank.flush_all().unwrap();
    rank.meet();
    is_untouched(&new, SIZE);
    rank.converse(partner);
}

/// Rank 1 passes rank 0 the key of rank 2, which rank 0 does not know.
fn foreign_key(rank: &mut Rank) {
    let region = rank.expose(64).unwrap();
    match rank.index {
        0 => {
            let go_between = rank.befriend(1);
            let key = receive_key(rank, go_between);
            is_bad_key(&rank.attach(key).unwrap_err());
        }
        1 => {
            let [first, third] = [0, 2].map(|index| rank.befriend(index));
            let key = receive_key(rank, third);
            rank.send(first, KEY_TAG, &key.to_bytes()).unwrap();
        }
        _ => {
            let go_between = rank.befriend(1);
            rank.send(go_between, KEY_TAG, &region.key().to_bytes())
                .unwrap();
        }
    }
    rank.meet();
    is_untouched(&region, 64);
}

/// A key with a wrong bit is refused, wherever the bit is.
fn damaged_key(rank: &mut Rank) {
    let region = rank.expose(64).unwrap();
    let bytes = key_of(rank, 1, &region).to_bytes();
    if rank.index == 0 {
        for at in 0..bytes.len() {
            assert!(Key::from_bytes(&bytes[..at]).is_err());
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            if let Ok(key) = Key::from_bytes(&damaged) {
                is_bad_key(&rank.attach(key).unwrap_err());
            }
        }
        rank.attach(Key::from_bytes(&bytes).unwrap()).unwrap();
    }
    rank.meet();
    is_untouched(&region, 64);
}

/// Operations end in an error that names the owner, and closing then neither fails nor hangs.
fn owner_vanishes(rank: &mut Rank) {
    let large = rank.large();
    let (_region, remotes) = share(rank, large);
    if rank.index == 1 {
        rank.vanish();
        return;
    }
    let put = rank.iput(remotes[1], 0, pattern(1, large));
    // Memory that is mapped here outlives its owner, so only a receive is sure to find out.
    cause_of(&rank.recv(Match::new(1, 0), &mut []).unwrap_err(), 1);
    let done = rank.wait(put);
    verify(1, done.buffer.bytes());
    cause_of(&rank.put(remotes[1], 0, &[1]).unwrap_err(), 1);
    cause_of(&rank.fetch_add(remotes[1], 0, 1).unwrap_err(), 1);
    rank.leave().close().unwrap();
}

/// The origin, with the region still attached, has not even heard that the owner has gone.
fn owner_closes_first(rank: &mut Rank) {
    let (_region, remotes) = share(rank, 64);
    let partner = rank.partner();
    rank.put(remotes[partner as usize], 0, &[1; 64]).unwrap();
    rank.flush(partner).unwrap();
    rank.linger();
    rank.meet();
    for turn in [1, 0] {
        if rank.index == turn {
            rank.leave().close().unwrap();
        }
        rank.meet_idle();
    }
}

fn close_flushes(rank: &mut Rank) {
    let large = rank.large();
    let (region, remotes) = share(rank, large);
    if rank.index == 0 {
        let _ = rank.iput(remotes[1], 0, pattern(6, large));
        rank.leave().close().unwrap();
    }
    rank.meet();
    if rank.index == 1 {
        verify(6, &read(&region, 0, large));
    }
}
