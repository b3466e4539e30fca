//! Ports and queue pairs that fail, and peers that are renewed.

use std::process::Command;

use super::*;
use crate::sys::AddressHandle;

/// Changes the guest's network, and nobody else's.
fn ip(words: &str) {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert!(
        host == "guest\n" && std::fs::exists("/run/command").unwrap(),
        "run this through scripts/guest"
    );
    assert!(
        Command::new("ip")
            .args(words.split(' '))
            .status()
            .unwrap()
            .success()
    );
}

fn renew(a: &mut End, b: &mut End, salt: u64) {
    let cards = [&*b, &*a].map(|end| (end.identity, end.link.address()));
    for (end, (identity, address)) in [a, b].into_iter().zip(cards) {
        end.link.remove_peer(0);
        assert!(end.link.renew_peer(0, identity, &address, salt << 32));
        end.heard = Recording::default();
    }
}

/// Sends a frame from `a` to `b`, and sees that nothing else comes.
#[track_caller]
fn talk(a: &mut End, b: &mut End) {
    let mut is_sent = false;
    until(|| {
        is_sent = is_sent || a.link.send(0, [1, 2], b"fresh");
        a.poll();
        b.poll();
        assert_eq!([&a.heard.failures[..], &b.heard.failures].concat(), []);
        !b.heard.frames.is_empty() && a.link.settled(0)
    });
    assert_eq!(
        std::mem::take(&mut b.heard.frames),
        [(0, [1, 2], b"fresh".to_vec())]
    );
}

fn await_failure(end: &mut End) -> String {
    until(|| {
        end.poll();
        !end.heard.failures.is_empty()
    });
    end.heard.failures.remove(0).1.to_string()
}

fn await_port(end: &mut End) {
    until(|| {
        end.poll();
        matches!(end.link.health, Health::Good)
    });
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_port_that_goes_down_wakes_a_sleeper_and_is_used_again_when_it_is_back() {
    let (mut region, mut bytes) = ([0; 64], [7; 64]);
    let (mut a, mut b) = pair(&[]);
    let (mut key, registered) = (Vec::new(), share(&mut b, span(&mut region), &mut a).0);
    b.link.export(registered, 0, &mut key).unwrap();
    until(|| {
        a.poll();
        a.link.arm() == Sleep::UntilReadable && !a.is_readable_within(0)
    });
    ip("link set net0 down");
    let has_woken = a.is_readable_within(20_000);
    let first = await_failure(&mut a);
    renew(&mut a, &mut b, 1);
    a.link.send(0, [0, 0], b"probe");
    let second = await_failure(&mut a);
    ip("link set net0 up");
    assert!(has_woken);
    for failure in [first, second] {
        assert!(failure.starts_with("rxe0:1: the port is down"), "{failure}");
    }

    await_port(&mut a);
    // Soft-RoCE calls its port active before the interface has a carrier.
    until(|| AddressHandle::new(&a.link.device, a.link.path(&b.link.address)).is_ok());
    until(|| AddressHandle::new(&b.link.device, b.link.path(&a.link.address)).is_ok());
    renew(&mut a, &mut b, 2);
    talk(&mut a, &mut b);
    let target = Target::new(0, a.link.import(0, &key).unwrap(), 0);
    // SAFETY: the bytes outlive the link.
    let put = unsafe { a.link.put(span(&mut bytes), target, 0) };
    finish(&mut a, put);
    assert_eq!(region, bytes);
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_gid_that_comes_back_in_another_slot_is_found() {
    let (mut a, mut b) = pair(&[]);
    let (device, gid) = (Arc::clone(&a.link.device), a.link.address.gid);
    ip("address del 10.77.0.1/24 dev net0");
    let failure = await_failure(&mut a);
    renew(&mut a, &mut b, 1);
    ip("address add 10.78.0.1/24 dev net0");
    ip("address add 10.77.0.1/24 dev net0");
    await_port(&mut a);
    let slot = a.link.gid_slot;
    talk(&mut a, &mut b);

    // Other tests expect it in slot 1, which stays taken while a connection uses it.
    drop((a, b));
    until(|| {
        ip("-4 address flush dev net0");
        ip("address add 10.77.0.1/24 dev net0");
        device.gid(1, 1) == Ok(gid)
    });
    assert!(
        failure.starts_with("rxe0:1: the port has lost its GID"),
        "{failure}"
    );
    assert_ne!(slot, 1);
}

#[test]
#[ignore = "needs scripts/guest"]
fn renewals_hear_nothing_stale_and_give_every_buffer_back() {
    let (mut a, mut b) = pair(&[("receive_buffers", "8"), ("send_buffers", "8")]);
    for salt in 1..30 {
        // Frames on an open connection, or hellos on a new one.
        while a.link.send(0, [0, 0], b"stale") {}
        b.link.send(0, [0, 0], b"stale");
        renew(&mut a, &mut b, salt);
        if salt % 3 != 0 {
            talk(&mut a, &mut b);
            talk(&mut b, &mut a);
        }
    }
    until(|| {
        a.poll();
        b.poll();
        a.link.next_timer().or(b.link.next_timer()).is_none()
    });
    for End { link, .. } in [&mut a, &mut b] {
        assert_eq!((link.by_id.len(), link.by_queue.len()), (1, 1));
        assert_eq!(
            std::iter::from_fn(|| link.slots.take(0, Task::Frame)).count(),
            8
        );
    }
}

#[test]
#[ignore = "needs scripts/guest"]
fn a_datagram_queue_that_has_stopped_is_restarted() {
    let (mut a, mut b) = pair(&[]);
    for salt in 1..4 {
        a.link.datagrams.halt().unwrap();
        renew(&mut a, &mut b, salt);
        talk(&mut a, &mut b);
    }
    assert!(a.link.restarts >= 3);
}

/// Soft-RoCE cannot be made to give these events, so they are made up.
#[test]
#[ignore = "needs scripts/guest"]
fn events_fail_a_peer_destroy_its_queue_pair_and_end_the_link() {
    let (mut a, b) = pair(&[]);
    let queue = a.link.connection(0).unwrap().queue.number();
    a.link.news.push(Event::Broken(queue));
    assert_eq!(a.link.arm(), Sleep::No);
    a.link.poll(&mut a.heard);
    assert_eq!((a.heard.failures.len(), a.link.halted.len()), (1, 1));
    a.link.news.push(Event::Drained(queue));
    a.link.poll(&mut a.heard);
    assert!(a.link.halted.is_empty());

    a.link.remove_peer(0);
    assert!(a.link.renew_peer(0, b.identity, &b.link.address(), 1 << 32));
    a.link.news.push(Event::Fatal);
    a.link.poll(&mut a.heard);
    assert_eq!(
        a.heard.failures[1].1.to_string(),
        "rxe0:1: the device has failed"
    );
    a.link.remove_peer(0);
    assert!(!a.link.renew_peer(0, b.identity, &b.link.address(), 2 << 32));
}
