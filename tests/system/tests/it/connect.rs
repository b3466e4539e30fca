//! Endpoints that meet by address.

use std::net::TcpListener;
use std::time::Duration;

use mca_runtime::{Cause, Endpoint, Event, Match, Token, TransferError};
use mca_system::{builder, on_loopback, pattern};

fn open(transport: &str) -> Endpoint {
    builder(&on_loopback(transport))
        .build()
        .unwrap()
        .open()
        .unwrap()
}

fn token(byte: u8) -> Token {
    Token::new([byte; 32]).unwrap()
}

fn next_event(endpoint: &mut Endpoint) -> Event {
    endpoint.next_event().unwrap_or_else(|| {
        endpoint.wait_next(Duration::from_secs(30));
        endpoint.next_event().expect("an event comes")
    })
}

fn workers_join_by_address_and_use_the_transport(transport: &str) {
    let mut server = open(transport);
    let address = server.listen("127.0.0.1:0", Some(&token(1))).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut worker = open(transport);
            let peer = worker.connect(address, Some(&token(1))).unwrap();
            assert_eq!(worker.next_event(), Some(Event::Joined(peer)));
            assert_eq!(worker.lanes(peer)[0].transport, transport);
            worker.send(peer, 5, &pattern(5, 300_000)).unwrap();
            worker.close().unwrap();
        });
        // It has no peer yet, but one can come.
        let (status, bytes) = server.recv_vec(Match::any(), 1 << 20).unwrap();
        assert!(bytes == pattern(5, 300_000));
        assert_eq!(next_event(&mut server), Event::Joined(status.peer));
        assert!(
            matches!(next_event(&mut server), Event::Left(0, why) if why.cause() == Some(Cause::Closed))
        );

        // This one never sends.
        scope.spawn(|| {
            let mut worker = open(transport);
            worker.connect(address, Some(&token(1))).unwrap();
            worker.abort();
        });
        assert_eq!(next_event(&mut server), Event::Joined(1));
        assert!(
            matches!(next_event(&mut server), Event::Left(1, why) if why.cause() == Some(Cause::Lost))
        );
    });
}

crate::on_every_transport!(workers_join_by_address_and_use_the_transport);

#[test]
fn a_connect_that_fails_says_why_and_adds_no_peer() {
    let server = open("tcp").into_threaded().unwrap();
    let address = server.listen("127.0.0.1:0", Some(&token(1))).unwrap();
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut worker = open("tcp");
    let tries = [
        (address.to_string(), "token"),
        (closed.to_string(), "refused"),
        ("no port".into(), "host:port"),
    ];
    for (to, cause) in tries {
        let error = worker.connect(to, Some(&token(2))).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(server.failure(0), Some(TransferError::UnknownPeer(0)));
    assert_eq!(worker.next_event(), None);
    assert_eq!(worker.connect(address, Some(&token(1))), Ok(0));
}

#[test]
fn a_listener_that_has_stopped_frees_its_port_and_leaves_the_others() {
    let server = open("tcp").into_threaded().unwrap();
    let [first, second] =
        [1, 2].map(|byte| server.listen("127.0.0.1:0", Some(&token(byte))).unwrap());
    assert!(server.unlisten(first) && !server.unlisten(first));
    let mut worker = open("tcp");
    let refusal = worker.connect(first, Some(&token(1))).unwrap_err();
    assert!(refusal.to_string().contains("refused"), "{refusal}");
    let peer = worker.connect(second, Some(&token(2))).unwrap();
    assert!(server.unlisten(second));
    worker.send(peer, 1, b"still a peer").unwrap();
    assert_eq!(server.recv_alloc(Match::any(), 64).wait().buffer.len(), 12);
}

#[test]
fn a_connect_is_a_request_like_any_other() {
    let (silent, mut worker) = (TcpListener::bind("127.0.0.1:0").unwrap(), open("tcp"));
    let [timed, cancelled] =
        [(); 2].map(|()| worker.iconnect(silent.local_addr().unwrap(), Some(&token(1))));
    worker.set_cookie(timed, 7);
    worker.set_timeout(timed, Duration::from_millis(20));
    assert!(worker.cancel(cancelled));
    let done = worker.wait(timed);
    assert_eq!(
        (done.result, done.cookie),
        (Err(TransferError::TimedOut), 7)
    );
    assert_eq!(
        worker.recv(Match::any(), &mut []),
        Err(TransferError::NoPeers)
    );
}

#[test]
fn a_peer_that_was_removed_is_told_how_to_come_back() {
    let [mut first, second] = mca_system::job(&builder(&on_loopback("tcp")).build().unwrap());
    first.remove_peer(1);
    let error = first.add_peer(second.card()).unwrap_err();
    assert!(error.to_string().contains("open a new endpoint"), "{error}");
}
