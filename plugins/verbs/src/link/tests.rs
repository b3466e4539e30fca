//! What the conformance suite cannot reach. These need the devices of `scripts/guest`, which runs them.

#![allow(unsafe_code)]

mod gpu;
mod outages;

use std::os::fd::AsRawFd;
use std::time::Instant;

use mca_core::Offer;
use mca_core::link::testing::Recording;
use mca_core::link::{Access, Atomic, Imported, Outcome, Registered, Span, Target};
use mca_core::machine::{Fabric, Gid, GidKind, Machine, Nic};
use mca_core::param::{Registry, Sources};

use super::*;

struct End {
    link: VerbsLink,
    heard: Recording,
    identity: Identity,
    opened: Instant,
}

impl End {
    fn open(node: u8, settings: &[(&str, &str)]) -> Self {
        let mut nic = Nic::rdma(&format!("rxe{node}"), 1, Fabric::Roce);
        let gid = format!("::ffff:10.77.0.{}", node + 1).parse().unwrap();
        nic.rdma.as_mut().unwrap().gids = vec![Gid::new(1, gid, GidKind::V2)];
        let offer = Offer::new(&nic, &nic.name, nic.fabric);
        let mut machine = Machine::default();
        machine.nics.push(nic);
        let mut registry = Registry::new();
        registry.add("transport", Some("verbs"), crate::settings::params());
        let set = |sources: Sources, (name, value): &(&str, &str)| {
            sources.set(format!("transport_verbs_{name}"), value)
        };
        let params = settings
            .iter()
            .fold(Sources::none(), set)
            .resolve(&registry)
            .unwrap();
        let identity = Identity::new(node.into(), [node; 16]);
        let link = VerbsLink::open(&Opening::new(&offer, &machine, &params, identity)).unwrap();
        Self {
            link,
            heard: Recording::default(),
            identity,
            opened: Instant::now(),
        }
    }

    fn meet(&mut self, peer: PeerIndex, other: &Self) {
        self.link
            .add_peer(peer, other.identity, &other.link.address())
            .unwrap();
    }

    fn poll(&mut self) {
        self.link.tick(self.opened.elapsed());
        self.link.poll(&mut self.heard);
    }

    fn is_readable_within(&self, milliseconds: i32) -> bool {
        let mut wanted = libc::pollfd {
            fd: self.link.descriptor().unwrap().as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: one valid entry.
        unsafe { libc::poll(&mut wanted, 1, milliseconds) == 1 }
    }
}

#[track_caller]
fn until(mut ready: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !ready() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::yield_now();
    }
}

/// Sends one frame from `a` to `b`, which know each other as `peer`.
fn connect(peer: PeerIndex, a: &mut End, b: &mut End) {
    a.meet(peer, b);
    b.meet(peer, a);
    until(|| {
        a.poll();
        b.poll();
        a.link.send(peer, [1, 2], b"hello")
    });
    until(|| {
        a.poll();
        b.poll();
        a.link.settled(peer)
            && b.heard
                .frames
                .last()
                .is_some_and(|frame| frame.1 == [1, 2] && frame.2 == b"hello")
    });
    b.heard.frames.clear();
}

/// One end on each device.
fn pair(settings: &[(&str, &str)]) -> (End, End) {
    let (mut a, mut b) = (End::open(0, settings), End::open(1, settings));
    connect(0, &mut a, &mut b);
    (a, b)
}

/// Opens `memory` of `owner` to `user`. It must outlive the owner.
fn share(owner: &mut End, memory: Span, user: &mut End) -> (Registered, Imported) {
    share_as(owner, memory, Access::ReadWrite, user)
}

fn share_as(
    owner: &mut End,
    memory: Span,
    access: Access<'_>,
    user: &mut End,
) -> (Registered, Imported) {
    let mut key = Vec::new();
    // SAFETY: as the caller promises.
    let registered = unsafe { owner.link.register(memory, access) }.unwrap();
    owner.link.export(registered, 0, &mut key).unwrap();
    (registered, user.link.import(0, &key).unwrap())
}

/// Runs one operation to its end, and returns what it found.
fn finish(end: &mut End, outcome: Outcome) -> u64 {
    assert_eq!(outcome, Outcome::Started);
    until(|| {
        end.poll();
        assert_eq!(end.heard.failures, []);
        !end.heard.done.is_empty()
    });
    end.heard.done.pop().unwrap().1
}

fn span(bytes: &mut [u8]) -> Span {
    Span::new(bytes.as_mut_ptr(), bytes.len())
}

fn put_and_get(prepare: impl FnOnce(&mut End)) -> End {
    let mut sent: Vec<u8> = (0..40_001u32).map(|at| (at % 251) as u8).collect();
    let (mut region, mut back) = (vec![0; sent.len() + 2], vec![0; sent.len()]);
    let (mut a, mut b) = pair(&[]);
    let target = Target::new(0, share(&mut b, span(&mut region), &mut a).1, 1);
    prepare(&mut a);
    // SAFETY: each operation finishes before its bytes are touched.
    let put = unsafe { a.link.put(span(&mut sent), target, 0) };
    finish(&mut a, put);
    assert!(region == [&[0][..], &sent, &[0]].concat());
    // SAFETY: as above.
    let get = unsafe { a.link.get(span(&mut back), target, 0) };
    finish(&mut a, get);
    assert!(back == sent);
    a
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_transfer_longer_than_the_port_allows_goes_in_steps() {
    assert!(
        !put_and_get(|end| end.link.port.max_transfer = 15_000)
            .link
            .warned_of_copying
    );
}

/// The guest runs this without the capability that lifts the limit.
#[test]
#[ignore = "needs scripts/guest"]
fn memory_that_cannot_be_locked_is_copied() {
    let limit = |rlim_cur| {
        let limit = libc::rlimit {
            rlim_cur,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: a valid limit.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    };
    let end = put_and_get(|_| limit(4096));
    limit(libc::RLIM_INFINITY);
    assert!(end.link.warned_of_copying);
}

#[test]
#[ignore = "needs scripts/guest"]
fn device_atomics_are_off_unless_safe_or_asked_for() {
    assert!(!End::open(0, &[]).link.abilities().atomics);
    let mut word = 5u64;
    let (mut a, mut b) = pair(&[("atomics", "true")]);
    assert!(a.link.abilities().card_atomics && !a.link.abilities().atomics);
    let target = Target::new(
        0,
        share(&mut b, Span::new((&raw mut word).cast(), 8), &mut a).1,
        0,
    );
    let swap_if = |expected, new| Atomic::CompareSwap { expected, new };
    let found = [
        Atomic::Add(2),
        Atomic::Swap(40),
        swap_if(1, 9),
        swap_if(40, 41),
        Atomic::Add(0),
    ]
    .map(|operation| {
        let started = a.link.atomic(operation, target, 0);
        finish(&mut a, started)
    });
    assert_eq!(found, [5, 7, 40, 40, 41]);
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_key_is_worthless_once_its_registration_has_ended() {
    let (mut region, mut bytes) = ([0; 64], [7; 64]);
    let (mut a, mut b) = pair(&[]);
    let (registered, key) = share(&mut b, span(&mut region), &mut a);
    b.link.deregister(registered);
    // SAFETY: the bytes outlive the link.
    unsafe { a.link.put(span(&mut bytes), Target::new(0, key, 0), 0) };
    until(|| {
        a.poll();
        !a.heard.failures.is_empty()
    });
    assert!(
        a.heard.failures[0].1.to_string().contains("refused access"),
        "{:?}",
        a.heard.failures
    );
    assert_eq!(region, [0; 64]);
}

#[test]
#[ignore = "needs scripts/guest"]
fn memory_that_is_shared_read_only_can_be_read_again_and_not_written() {
    let (mut shared, mut copy) = (vec![3; 1 << 16], [0; 64]);
    let (mut a, mut b) = pair(&[]);
    let key = share_as(&mut b, span(&mut shared), Access::Read, &mut a).1;
    for offset in [0, 60_000] {
        copy.fill(0);
        // SAFETY: the bytes outlive the link.
        let get = unsafe { a.link.get(span(&mut copy), Target::new(0, key, offset), 0) };
        finish(&mut a, get);
        assert_eq!(copy, [3; 64]);
    }
    copy.fill(4);
    // SAFETY: as above.
    unsafe { a.link.put(span(&mut copy), Target::new(0, key, 0), 0) };
    until(|| {
        a.poll();
        !a.heard.failures.is_empty()
    });
    assert!(!shared.contains(&4));
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_receiver_with_no_buffers_stalls_its_sender_and_loses_nothing() {
    let (mut a, mut b) = pair(&[("receive_buffers", "8"), ("send_buffers", "16")]);
    let mut sent = 0;
    for _ in 0..50 {
        sent += u64::from(a.link.send(0, [sent, 0], b"x"));
        a.poll();
    }
    assert!(sent <= 8 + 16);
    until(|| {
        a.poll();
        b.poll();
        b.heard.frames.len() as u64 == sent
    });
    assert!(b.heard.frames.iter().map(|frame| frame.1[0]).eq(0..sent));
}

#[test]
#[ignore = "needs scripts/guest"]
fn many_senders_at_once_all_find_buffers() {
    let few = [("receive_buffers", "8")];
    let (mut a, mut b) = pair(&few);
    for peer in 1..12 {
        a.identity.id += 2;
        b.identity.id += 2;
        (a.link.identity.id, b.link.identity.id) = (a.identity.id, b.identity.id);
        connect(peer, &mut a, &mut b);
    }
    (0..24).for_each(|frame| assert!(a.link.send(frame / 2, [0, 0], b"x")));
    until(|| {
        a.poll();
        (0..12).all(|peer| a.link.settled(peer))
    });
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_peer_in_another_partition_is_refused_with_both_keys() {
    let (mut a, b) = (End::open(0, &[]), End::open(1, &[]));
    let pkey = 0x8012;
    let address = Address {
        pkey,
        ..b.link.address
    }
    .to_bytes();
    let error = a.link.add_peer(0, b.identity, &address).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("0x8012 and this port's is 0xffff")
    );
}

#[test]
#[ignore = "needs scripts/guest"]
fn removing_peers_gives_every_buffer_back() {
    let few = [("receive_buffers", "8"), ("send_buffers", "8")];
    let (mut a, mut b) = pair(&few);
    for peer in 0..4 {
        while a.link.send(peer, [0, 0], b"unread") {}
        b.link.remove_peer(peer);
        a.link.remove_peer(peer);
        until(|| {
            a.poll();
            b.poll();
            a.link.next_timer().or(b.link.next_timer()).is_none()
        });
        assert!(b.heard.frames.is_empty() && a.heard.failures.is_empty());
        assert!(a.link.peers.is_empty() && a.link.by_id.is_empty() && a.link.by_queue.is_empty());
        connect(peer + 1, &mut a, &mut b);
    }
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_caller_with_the_wrong_secret_gets_no_connection() {
    let (mut a, mut b) = (End::open(0, &[]), End::open(1, &[]));
    a.link
        .add_peer(0, Identity::new(1, [9; 16]), &b.link.address())
        .unwrap();
    b.meet(0, &a);
    assert_eq!(b.link.arm(), Sleep::UntilReadable);
    assert!(!b.is_readable_within(0));
    assert!(!a.link.send(0, [0, 0], b""));
    assert!(b.is_readable_within(10_000));
    b.poll();
    assert!(b.link.connection(0).is_none());
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_send_to_a_peer_that_has_gone_fails_it_and_wakes_a_sleeper() {
    let (mut a, b) = pair(&[("retry_timeout", "100ms")]);
    drop(b);
    assert!(a.link.send(0, [0, 0], b""));
    until(|| {
        assert!(a.link.arm() != Sleep::UntilReadable || a.is_readable_within(20_000));
        a.poll();
        !a.heard.failures.is_empty()
    });
    assert!(
        a.heard.failures[0]
            .1
            .to_string()
            .contains("the peer has gone"),
        "{:?}",
        a.heard.failures
    );
}
