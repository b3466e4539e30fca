//! What a link does on a card, shown with UCX's TCP in the card's place.

use std::os::fd::AsFd;

use mca_core::link::testing::Recording;
use mca_core::link::{Access, RemoteMemory};
use mca_core::param::{Registry, Sources};

use super::*;
use crate::sys::Library;

fn identity(id: u8) -> Identity {
    Identity::new(id.into(), [id; 16])
}

fn open(id: u8, caches: bool) -> Option<UcxLink> {
    let library = Library::load("libucp.so.0");
    let library = library.map_err(|why| mca_testkit::missing(&why)).ok()?;
    let log = crate::log(&Sources::none().resolve(&Registry::new()).unwrap());
    let tuning = vec![("TLS", "tcp".into()), ("NET_DEVICES", "lo".into())];
    let context = Context::new(library, log, &tuning, 1).unwrap();
    let min_registration = 1 << 16;
    let wire = Wire::Card {
        caches,
        min_registration,
    };
    Some(UcxLink::open(context, identity(id), wire).unwrap())
}

#[test]
fn under_ucxs_cache_peers_get_no_key_to_memory_that_is_used_again() {
    let (mut bytes, any_file) = ([0u8; 64], std::io::stdin());
    let span = Span::new(bytes.as_mut_ptr(), bytes.len());
    for caches in [false, true] {
        let Some(mut link) = open(0, caches) else {
            return;
        };
        assert_eq!(link.abilities().min_registration, Some(1 << 16));
        // SAFETY: the bytes outlive the link.
        let mut takes = |access| unsafe { link.register(span, access) }.is_ok();
        assert!(takes(Access::Local) && takes(Access::Region(any_file.as_fd())));
        let lent = [Access::Read, Access::Write, Access::ReadWrite].map(takes);
        assert_eq!(lent, [!caches; 3]);
    }
}

#[test]
fn a_peer_is_not_drained_while_ucx_holds_a_request_and_asking_does_not_wait() {
    unsafe extern "C" fn never_ends(_: *mut libc::c_void) -> sys::ucs_status_t {
        sys::UCS_INPROGRESS
    }
    let (Some(mut link), Some(other)) = (open(0, false), open(1, false)) else {
        return;
    };
    link.add_peer(1, identity(1), &other.address()).unwrap();
    let api = &mut link.context.library.api;
    let real = std::mem::replace(&mut api.ucp_request_check_status, never_ends);
    let mut bytes = vec![0u8; 1 << 20];
    // SAFETY: the bytes outlive the peer.
    assert!(unsafe { link.send_bulk(1, [0, 0], Span::new(bytes.as_mut_ptr(), bytes.len()), 0) });
    for _ in 0..100 {
        assert!(!link.drain_peer(1));
        link.progress(None);
    }
    link.context.library.api.ucp_request_check_status = real;
    link.remove_peer(1);
}

#[test]
fn an_endpoint_that_may_be_connecting_is_closed_only_to_take_memory_back() {
    let (Some(mut link), Some(other)) = (open(0, false), open(1, false)) else {
        return;
    };
    let mut bytes = [0u8; 64];
    // SAFETY: the bytes outlive the registration.
    let lent = unsafe { link.register(Span::new(bytes.as_mut_ptr(), 64), Access::Write) }.unwrap();
    let mut is_left_open = |salt, act: &dyn Fn(&mut UcxLink)| {
        let before = link.retired.len();
        assert!(link.renew_peer(1, identity(1), &other.address(), salt));
        act(&mut link);
        link.cut(1);
        let is_left_open = link.retired.len() > before;
        link.remove_peer(1);
        is_left_open
    };
    assert!(is_left_open(1, &|link| assert!(link.send(1, [0, 0], &[]))));
    let export = |link: &mut UcxLink| link.export(lent, 1, &mut Vec::new()).unwrap();
    assert!(!is_left_open(2, &export));
    // One that was never used has its endpoint made at the next renewal.
    assert!(!is_left_open(3, &|_| {}) && is_left_open(4, &|_| {}));
    link.deregister(lent);
}

#[test]
fn a_peer_that_was_heard_is_cut_off_since_it_may_hold_an_older_key() {
    let (Some(mut link), Some(mut other)) = (open(0, false), open(1, false)) else {
        return;
    };
    link.add_peer(1, identity(1), &other.address()).unwrap();
    other.add_peer(0, identity(0), &link.address()).unwrap();
    assert!(other.send(0, [0, 0], &[]));
    let began = std::time::Instant::now();
    while !link.peers.get(1).unwrap().was_heard {
        assert!(began.elapsed() < Duration::from_secs(60), "nothing came");
        other.poll(&mut Recording::default());
        link.poll(&mut Recording::default());
    }
    link.remove_peer(1);
    assert!(link.retired.is_empty());
}
