//! What only the inside of a link shows, on rxm over loopback.

use std::net::Ipv4Addr;
use std::time::Instant;

use mca_core::link::testing::Recording;
use mca_core::param::{Registry, Sources};

use super::*;
use crate::endpoint::port;
use crate::sys::Library;

const DRIVER: &str = "tcp;ofi_rxm";

fn identity(id: u32) -> Identity {
    Identity::new(id.into(), [id as u8; 16])
}

/// A link that, if it `never_closes`, is treated as one on an old rxm over verbs.
fn open(id: u32, never_closes: bool) -> Option<OfiLink> {
    let library = Library::load("libfabric.so.1");
    let library = library.map_err(|why| mca_testkit::missing(&why)).ok()?;
    let entries = library.entries(Some(DRIVER), false, false).unwrap();
    let loopback = Some(Ipv4Addr::LOCALHOST.into());
    let entry = entries.iter().find(|it| it.address == loopback).unwrap();
    let spare = never_closes.then(|| Spare::take(&port(&library, &entry)));
    let new = || Spare::new(Endpoint::open(library.clone(), &entry).unwrap());
    let mut spare = spare.flatten().unwrap_or_else(new);
    spare.endpoint.limits.never_closes = never_closes;
    let params = Sources::none().resolve(&Registry::new()).unwrap();
    let settings = Settings {
        caches: false,
        min_registration: 0,
        no_gpu: None,
        log: crate::log(&params),
    };
    Some(OfiLink::new(spare, identity(id), DRIVER, settings).unwrap())
}

/// Sends a frame, and gives all that its receiver has heard once that is anything.
fn pass(from: &mut OfiLink, peer: PeerIndex, to: &mut OfiLink, body: &[u8]) -> Vec<Vec<u8>> {
    let (began, mut heard, mut is_sent) = (Instant::now(), Recording::default(), false);
    while heard.frames.is_empty() {
        assert!(began.elapsed().as_secs() < 20, "no progress");
        is_sent = is_sent || from.send(peer, [0, 0], body);
        from.poll(&mut Recording::default());
        to.poll(&mut heard);
    }
    assert!(heard.early.is_empty() && heard.failures.is_empty());
    heard.frames.into_iter().map(|frame| frame.2).collect()
}

#[test]
fn an_endpoint_that_cannot_close_serves_the_next_link_unless_it_may_be_broken() {
    let Some(mut server) = open(0, false) else {
        return;
    };
    let mut first = None;
    for id in 1..6 {
        let mut link = open(id, true).unwrap();
        let shape = (link.address(), link.tasks.iter().count());
        assert_eq!(*first.get_or_insert(shape.clone()), shape);
        server.add_peer(id, identity(id), &shape.0).unwrap();
        link.add_peer(0, identity(0), &server.address()).unwrap();
        assert_eq!(pass(&mut server, id, &mut link, b"there"), [b"there"]);
        assert_eq!(pass(&mut link, 0, &mut server, b"back"), [b"back"]);
        if id == 5 {
            link.fail_with(0, libc::EIO);
        }
        drop(link);
        assert!(server.send(id, [0, 0], b"too late"));
        server.remove_peer(id);
    }
    assert_ne!(open(6, true).unwrap().address(), first.unwrap().0);
}

#[test]
fn the_entries_of_removed_peers_are_used_again() {
    let Some(mut link) = open(0, false) else {
        return;
    };
    let (mut name, mut entries) = (link.endpoint.name().unwrap(), Vec::new());
    for peer in 1..1000 {
        // Another port each time, to which nothing is sent.
        name[2..4].copy_from_slice(&(peer as u16).to_be_bytes());
        let address = seal(&link.address_format, &[&name[..], &[0]].concat());
        link.add_peer(peer, identity(peer), &address).unwrap();
        entries.push(link.peers.get(peer).unwrap().own.address);
        link.remove_peer(peer);
    }
    assert!(entries.iter().all(|&entry| entry == entries[0]));
}

#[test]
fn an_entry_that_a_last_message_uses_is_freed_when_that_has_left() {
    let (Some(mut a), Some(mut b)) = (open(0, false), open(1, false)) else {
        return;
    };
    a.add_peer(1, identity(1), &b.address()).unwrap();
    b.add_peer(0, identity(0), &a.address()).unwrap();
    pass(&mut a, 1, &mut b, b"first");
    let entry = a.peers.get(1).unwrap().own.address;
    assert!(a.send(1, [0, 0], b"last"));
    a.remove_peer(1);
    let began = Instant::now();
    while a.tasks.iter().any(|it| it.operation.remote().is_some()) {
        assert!(began.elapsed().as_secs() < 20, "no progress");
        a.poll(&mut Recording::default());
        b.poll(&mut Recording::default());
    }
    a.tick(Duration::ZERO);
    a.add_peer(2, identity(2), &a.address()).unwrap();
    assert_eq!(a.peers.get(2).unwrap().own.address, entry);
}

#[test]
fn a_peer_that_is_refused_again_is_stalled_again() {
    let (Some(mut a), Some(mut b)) = (open(0, false), open(1, false)) else {
        return;
    };
    a.add_peer(1, identity(1), &b.address()).unwrap();
    b.add_peer(0, identity(0), &a.address()).unwrap();
    for _ in 0..2 {
        a.stall(1);
        assert!(a.is_stalled(1));
        pass(&mut a, 1, &mut b, b"taken");
        assert!(!a.is_stalled(1));
    }
}

#[test]
fn first_messages_are_kept_until_a_receipt_covers_them_and_more_than_can_be_kept_wait() {
    let (Some(mut a), Some(mut b)) = (open(0, false), open(1, false)) else {
        return;
    };
    a.endpoint.facts.loses_openings = true;
    a.add_peer(1, identity(1), &b.address()).unwrap();
    b.add_peer(0, identity(0), &a.address()).unwrap();
    pass(&mut a, 1, &mut b, b"first");
    a.confirm(1);
    let (body, mut sent) = ([0; 4096], 0);
    while !a.is_opening_full(1) {
        sent += usize::from(a.send(1, [0, 0], &body));
        // The provider goes on, but no receipt is heeded.
        a.progress(None);
        b.poll(&mut Recording::default());
        assert!(sent <= 256);
    }
    assert!(!a.send(1, [0, 0], &body) && !a.settled(1));
    while a.peers.get(1).unwrap().own.flush.is_some() {
        a.poll(&mut Recording::default());
        b.poll(&mut Recording::default());
    }
    assert!(
        a.openings.get(1).is_some(),
        "the receipt covered only the first"
    );
    while !a.settled(1) {
        a.poll(&mut Recording::default());
        b.poll(&mut Recording::default());
    }
    assert!(a.openings.is_empty());
}

#[test]
fn a_read_that_is_lost_with_a_first_connection_is_made_again() {
    let (Some(mut a), Some(mut b)) = (open(0, false), open(1, false)) else {
        return;
    };
    // No connection ends here, so any release will do.
    (a.abilities.bulk, b.endpoint.facts.loses_openings) = (true, true);
    a.add_peer(1, identity(1), &b.address()).unwrap();
    b.add_peer(0, identity(0), &a.address()).unwrap();
    pass(&mut b, 0, &mut a, b"first");
    let (mut body, mut place) = ([7; 1000], [0; 1000]);
    let span = |bytes: &mut [u8]| Span::new(bytes.as_mut_ptr(), bytes.len());
    let (mut sender, mut receiver) = (Recording::default(), Recording::default());
    // SAFETY: the body outlives the wait below.
    assert!(unsafe { a.send_bulk(1, [0, 0], span(&mut body), 5) });
    let began = Instant::now();
    let until = |reached: &mut dyn FnMut() -> bool| {
        while !reached() {
            assert!(began.elapsed().as_secs() < 20, "no progress");
        }
    };
    let reads = |link: &OfiLink| link.tasks.find(|task| task.purpose == Purpose::Fetch);
    // SAFETY: the place outlives the wait below, and is not read until then.
    unsafe { receiver.expect_bulk(span(&mut place)) };
    until(&mut || {
        b.poll(&mut receiver);
        !reads(&b).is_empty()
    });
    // Its completion is turned into the error of a connection that was replaced.
    let mut has_ended = false;
    until(&mut || {
        a.poll(&mut sender);
        b.endpoint.complete(|_, _| has_ended = true);
        has_ended
    });
    b.finish(reads(&b)[0], Err(libc::ECANCELED), None);
    until(&mut || {
        a.poll(&mut sender);
        b.poll(&mut receiver);
        sender.done == [(5, 0)]
    });
    assert!(place == body && receiver.failures.is_empty());
}

#[test]
fn only_long_bodies_go_in_bulk_and_only_to_a_release_that_survives_half_a_read() {
    let Some(mut link) = open(0, false) else {
        return;
    };
    let is_new = link.endpoint.library.version >= sys::version(1, 18);
    assert_eq!(link.abilities().bulk, is_new);
    let (name, frame) = (link.endpoint.name().unwrap(), link.endpoint.limits.frame);
    let of = |fetches: u8| seal(&link.address_format, &[&name[..], &[fetches]].concat());
    let addresses = [(of(0), false), (of(1), true), (link.address(), is_new)];
    for (peer, (address, fetches)) in (1..).zip(addresses) {
        link.add_peer(peer, identity(peer), &address).unwrap();
        assert_eq!(link.prefers_bulk(peer, bulk::MAX_BULK), fetches);
        assert!(!link.prefers_bulk(peer, 2 * frame));
    }
}

#[test]
fn short_idle_bounce_buffers_give_way_to_a_long_one_but_one_that_may_be_read_stays() {
    let Some(mut link) = open(0, false) else {
        return;
    };
    let (pool, endpoint) = (&mut link.buffers, &link.endpoint);
    let mut short =
        Vec::from_iter((0..100).map(|_| pool.take_bounce(endpoint, 256 << 10).unwrap()));
    short[0].may_be_read = true;
    let keys = Vec::from_iter(short.iter().map(pool::Bounce::key));
    short.into_iter().for_each(|it| pool.give_back_bounce(it));
    let [first, second] = [(); 2].map(|()| {
        let long = pool.take_bounce(endpoint, 512 << 10).unwrap();
        let key = long.key();
        pool.give_back_bounce(long);
        key
    });
    assert_eq!(first, second);
    let again = Vec::from_iter((0..100).map(|_| pool.take_bounce(endpoint, 1).unwrap()));
    let kept = Vec::from_iter(
        again
            .iter()
            .map(pool::Bounce::key)
            .filter(|it| keys.contains(it)),
    );
    assert_eq!((kept.len(), kept.last()), (63, keys.first()));
}
