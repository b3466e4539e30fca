//! A caller's own memory, reached over shm.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use mca_core::link::{Access, LinkError, Outcome, RemoteMemory, Sleep, Span, Target};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{self, PTracer, Signal, WaitOptions};

use super::end::{End, identity, until};
use super::process::Child;

fn memory(end: &mut End) -> &mut dyn RemoteMemory {
    end.link.remote_memory().unwrap()
}

fn span(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr(), bytes.len())
}

/// Opens `bytes`, which must outlive the link, to peer 0. Returns the key.
fn export(owner: &mut End, bytes: Span, access: Access<'_>) -> Result<Vec<u8>, LinkError> {
    // SAFETY: every test declares its memory before its links.
    let registered = unsafe { memory(owner).register(bytes, access) }?;
    let mut key = Vec::new();
    memory(owner).export(registered, 0, &mut key).map(|()| key)
}

fn put(end: &mut End, bytes: &mut [u8], key: u64, offset: u64) -> Outcome {
    // SAFETY: shm has finished with the bytes when it returns.
    unsafe { memory(end).put(span(bytes), Target::new(0, key, offset), 0) }
}

fn get<const N: usize>(end: &mut End, key: u64, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: as for `put`.
    let outcome = unsafe { memory(end).get(span(&mut bytes), Target::new(0, key, offset), 0) };
    (outcome == Outcome::Done(0)).then_some(bytes)
}

#[test]
fn a_peer_reads_and_writes_as_it_was_allowed_while_the_owner_makes_no_call() {
    let (mut open, mut shared) = (*b"0123456789", *b"read only");
    let (mut owner, mut peer) = End::pair("shm");
    let keys = [
        export(&mut owner, span(&mut open), Access::ReadWrite),
        export(&mut owner, span(&mut shared), Access::Read),
    ];
    let [writable, readable] = keys.map(|key| memory(&mut peer).import(0, &key.unwrap()).unwrap());
    assert_eq!(
        put(&mut peer, &mut [b'x'; 2], writable, 3),
        Outcome::Done(0)
    );
    assert_eq!(get(&mut peer, writable, 2), Some(*b"2xx5"));
    assert_eq!(get(&mut peer, readable, 5), Some(*b"only"));
    assert_eq!(put(&mut peer, &mut [0], readable, 0), Outcome::Started);
    assert!(!peer.await_failure().is_hang_up());
    assert_eq!((&open, &shared), (b"012xx56789", b"read only"));
}

/// Two ends, with a get of `from` into `into` under way. Only `lent` bytes of `from` are registered.
fn long_get(from: &mut [u8], lent: usize, into: &mut [u8]) -> (End, End) {
    let (mut owner, mut peer) = End::pair("shm");
    peer.reach(0, &mut owner);
    let key = export(&mut owner, span(&mut from[..lent]), Access::Read).unwrap();
    let key = memory(&mut peer).import(0, &key).unwrap();
    // SAFETY: every test declares its memory before its links.
    let outcome = unsafe { memory(&mut peer).get(span(into), Target::new(0, key, 0), 7) };
    assert_eq!(outcome, Outcome::Started);
    (owner, peer)
}

#[test]
fn a_long_get_is_finished_by_either_end_or_by_both() {
    const LEN: usize = (9 << 20) + 13;
    let mut from = vec![0; LEN];
    fastrand::Rng::with_seed(1).fill(&mut from);
    let mut into = vec![0; LEN];
    let (mut owner, mut peer) = long_get(&mut from, LEN, &mut into);
    let key = export(&mut owner, span(&mut from), Access::Read).unwrap();
    let key = memory(&mut peer).import(0, &key).unwrap();
    // The first gets go through the ring and through the kernel in turn.
    for owners_polls in [0, 1, 0, 1, 3, 20, 3, 20] {
        let mut polls = 0;
        while peer.heard.done.pop().is_none() {
            (0..owners_polls).for_each(|_| owner.poll());
            assert_eq!(peer.link.arm(), Sleep::No);
            peer.poll();
            polls += 1;
        }
        assert!(polls <= 10 && (owners_polls > 0 || polls >= 7), "{polls}");
        owner.poll();
        peer.poll();
        until(|| owner.link.arm() != Sleep::No);
        assert!(peer.link.arm() != Sleep::No);
        assert!(std::hint::black_box(&into) == &from);
        into.fill(0);
        // SAFETY: the memory is declared before the links.
        unsafe { memory(&mut peer).get(span(&mut into), Target::new(0, key, 0), 7) };
    }
}

#[test]
fn an_owner_helps_only_with_what_it_has_lent_and_only_until_it_is_cut_off() {
    const LEN: usize = 4 << 20;
    for is_cut_off in [false, true] {
        let (mut from, mut into) = (vec![1; LEN], vec![0; LEN]);
        let lent = if is_cut_off { LEN } else { 1000 };
        let (mut owner, mut peer) = long_get(&mut from, lent, &mut into);
        assert!(!is_cut_off || peer.link.drain_peer(0));
        assert_eq!(owner.await_failure().is_hang_up(), is_cut_off);
        assert!(!std::hint::black_box(&into).contains(&1));
    }
}

#[test]
fn a_reader_that_sleeps_often_needs_no_second_look() {
    let (mut writer, mut reader) = End::pair("shm");
    writer.reach(0, &mut reader);
    for (frames, needs_look) in [(100, true), (1, false), (5, false), (100, true)] {
        (0..frames).for_each(|_| writer.reach(0, &mut reader));
        assert_eq!(reader.link.arm() != Sleep::UntilReadable, needs_look);
    }
}

#[test]
fn without_single_copy_either_end_declines_and_nobody_fails() {
    let mut bytes = [0; 8];
    let mut plain = End::called("shm", identity(), &[("transport_shm_single_copy", "false")]);
    let mut other = End::new("shm");
    plain.add(0, &other);
    other.add(0, &plain);
    for access in [Access::Read, Access::ReadWrite] {
        assert!(export(&mut plain, span(&mut bytes), access).is_err());
        let key = export(&mut other, span(&mut bytes), access).unwrap();
        assert!(memory(&mut plain).import(0, &key).is_err());
    }
    plain.reach(0, &mut other);
    assert!(plain.heard.failures.is_empty() && other.heard.failures.is_empty());
}

#[test]
fn a_removed_peer_neither_reads_nor_writes() {
    for writes in [true, false] {
        let mut bytes = [1; 8];
        let (mut owner, mut peer) = End::pair("shm");
        let key = export(&mut owner, span(&mut bytes), Access::ReadWrite).unwrap();
        let key = memory(&mut peer).import(0, &key).unwrap();
        assert!(owner.link.drain_peer(0));
        match writes {
            true => assert_eq!(put(&mut peer, &mut [2; 8], key, 0), Outcome::Started),
            false => assert_eq!(get::<8>(&mut peer, key, 0), None),
        }
        assert!(peer.await_failure().is_hang_up());
        assert_eq!(bytes, [1; 8]);
    }
}

#[test]
fn keys_that_are_never_used_spoil_no_later_one() {
    let (mut owner, mut peer) = End::pair("shm");
    for serial in 0..300u64 {
        let file = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC);
        let file = file.unwrap();
        rustix::io::write(&file, &serial.to_le_bytes()).unwrap();
        fs::fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
        let (mut key, region) = (Vec::new(), Access::Region(file.as_fd()));
        // SAFETY: shm reaches a region through its file alone.
        let registered = unsafe { memory(&mut owner).register(span(&mut [0; 8]), region) };
        let registered = registered.unwrap();
        memory(&mut owner).export(registered, 0, &mut key).unwrap();
        peer.poll();
        if serial >= 290 {
            let key = memory(&mut peer).import(0, &key).unwrap();
            assert_eq!(get(&mut peer, key, 0), Some(serial.to_le_bytes()));
        }
        memory(&mut owner).deregister(registered);
    }
}

/// Cuts off a peer that is stopped while it writes. Says whether it was caught inside a write.
fn cut_off_a_stopped_writer() -> bool {
    let mut bytes = vec![0u8; 4 << 20];
    let (mut owner, writer) = (End::new("shm"), identity());
    let (address, owner_identity) = (owner.link.address(), owner.identity);
    let (mut keys_out, mut keys_in) = std::io::pipe().unwrap();
    let (mut steps_out, mut steps_in) = std::io::pipe().unwrap();
    let child = Child::fork(|| {
        let (mut end, mut key) = (End::called("shm", writer, &[]), [0; 9]);
        end.link.add_peer(0, owner_identity, &address).unwrap();
        steps_in.write_all(&[0]).unwrap();
        keys_out.read_exact(&mut key).unwrap();
        let (key, mut ones) = (memory(&mut end).import(0, &key).unwrap(), vec![1; 4 << 20]);
        steps_in.write_all(&[0]).unwrap();
        while put(&mut end, &mut ones, key, 0) == Outcome::Done(0) {}
        steps_in.write_all(&[0]).unwrap();
    });
    drop(steps_in);
    // This fails where there is no Yama to ask.
    let _ = process::set_ptracer(PTracer::ProcessID(child.0));
    let mut await_step = || steps_out.read_exact(&mut [0]).unwrap();
    await_step();
    owner.link.add_peer(0, writer, &address).unwrap();
    let lent = span(&mut bytes);
    let key = export(&mut owner, lent, Access::ReadWrite).unwrap();
    keys_in.write_all(&key).unwrap();
    await_step();
    // SAFETY: it is the first of `bytes`.
    until(|| unsafe { lent.start().read_volatile() } == 1);
    process::kill_process(child.0, Signal::STOP).unwrap();
    process::waitpid(Some(child.0), WaitOptions::UNTRACED).unwrap();

    let was_writing = !owner.link.drain_peer(0);
    for (millis, is_drained) in [(60_000, !was_writing), (900, !was_writing), (200, true)] {
        owner.now += Duration::from_millis(millis);
        owner.poll();
        assert_eq!(owner.link.drain_peer(0), is_drained);
    }
    owner.link.remove_peer(0);
    bytes.fill(0);
    process::kill_process(child.0, Signal::CONT).unwrap();
    await_step();
    assert!(!std::hint::black_box(bytes).contains(&1));
    was_writing
}

#[test]
fn a_stopped_writer_is_drained_without_blocking_and_writes_nothing_when_it_wakes() {
    if mca_testkit::is_alone() {
        assert!((0..20).any(|_| cut_off_a_stopped_writer()));
    }
}
