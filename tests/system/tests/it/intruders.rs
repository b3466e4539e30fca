//! Connections that are not from a peer, made to the listeners that our own ranks report.

use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use mca_core::link::Sleep;
use mca_runtime::Card;
use mca_system::{Failure, Footprint, Listener, Order, Process, all};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::links::{End, until};
use crate::{LENS, local};

fn dial(listener: &Listener) -> Socket {
    let (domain, kind, address) = match listener {
        Listener::Tcp(address) => {
            assert!(address.ip().is_loopback(), "listening on {address}");
            (
                Domain::for_address(*address),
                Type::STREAM,
                SockAddr::from(*address),
            )
        }
        Listener::Abstract(name, kind) => {
            let path = std::ffi::OsString::from_vec([&[0], &name[..]].concat());
            (
                Domain::UNIX,
                Type::from(*kind as i32),
                SockAddr::unix(path).unwrap(),
            )
        }
    };
    let socket = Socket::new(domain, kind, None).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    socket.connect(&address).unwrap();
    socket
}

fn listeners_of(rank: &mut Process) -> Vec<Listener> {
    let listeners: Vec<Listener> = rank.ask(Order::Listeners);
    assert!(!listeners.is_empty());
    listeners
}

/// The rank hangs up, and tells the stranger nothing.
#[track_caller]
fn is_shown_out(mut socket: Socket) {
    match socket.read(&mut [0; 64]) {
        Ok(count) => assert_eq!(count, 0, "a stranger was answered"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
}

fn garbage(transport: &str) {
    let mut ranks = local(transport).job(2);
    let mut random = fastrand::Rng::with_seed(1);
    // First before the real peer has connected, then after.
    for _ in 0..2 {
        for listener in listeners_of(&mut ranks[0]) {
            let mut noise = |len| (0..len).map(|_| random.u8(..)).collect::<Vec<u8>>();
            let request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
            for bytes in [
                noise(100),
                noise(60_000),
                vec![0; 500],
                vec![0xFF; 500],
                request.to_vec(),
            ] {
                let socket = dial(&listener);
                let _ = socket.send(&bytes);
                is_shown_out(socket);
            }
            for len in [0, 1, 7, 39] {
                let _ = dial(&listener).send(&noise(len));
            }
        }
        Process::all_to_all(&mut ranks, LENS);
    }
}

/// They neither keep the real peer out nor use up the rank's descriptors.
fn silent_connections(transport: &str) {
    const STRANGERS: usize = 300;
    let mut ranks = local(transport).job(2);
    let listener = listeners_of(&mut ranks[0]).remove(0);
    let open = |rank: &mut Process| rank.ask::<Footprint>(Order::Footprint).descriptors.len();
    // It may have inherited some that a library left open in this program.
    let before = open(&mut ranks[0]);
    let strangers: Vec<Socket> = (0..STRANGERS).map(|_| dial(&listener)).collect();
    Process::all_to_all(&mut ranks, LENS);
    let held = open(&mut ranks[0]) - before;
    assert!(held < STRANGERS / 2, "{held} more descriptors are open");
    strangers.into_iter().take(10).for_each(is_shown_out);
}

/// Half a hello on tcp, and none on shm, where it comes whole or not at all.
fn endless_handshake(transport: &str) {
    let mut end = End::new(transport);
    let listener = match end.link.address()[..] {
        [_, low, high, ..] => {
            Listener::Tcp(([127, 0, 0, 1], u16::from_le_bytes([low, high])).into())
        }
        _ => Listener::Abstract(
            format!("mca-shm-{:016x}", end.identity.id).into_bytes(),
            libc::SOCK_SEQPACKET as u32,
        ),
    };
    let socket = dial(&listener);
    if transport == "tcp" {
        socket.send(b"mca-tcp\x03and no more").unwrap();
    }
    until(|| {
        end.poll();
        matches!(end.link.arm(), Sleep::AtMost(_))
    });
    end.now += Duration::from_secs(9);
    end.poll();
    assert!(matches!(end.link.arm(), Sleep::AtMost(_)));
    end.now += Duration::from_secs(2);
    end.poll();
    assert_eq!(end.link.arm(), Sleep::UntilReadable);
    is_shown_out(socket);
}

/// Sends rank 0 a senseless frame in the name of its peer 2, until it hangs up: the job, and what
/// rank 0 then thinks of that peer.
fn impersonate(transport: &str, spoil: u8) -> (Vec<Process>, Option<Failure>) {
    let mut ranks = vec![local(transport).start(), local(transport).start()];
    let cards = all::<Vec<u8>>(&mut ranks, |_| Order::Open);
    for rank in &mut ranks {
        rank.ask::<()>(Order::AddJob(cards.clone()));
    }
    // This one ends before anyone has spoken to it, which leaves its name free.
    let absent: Vec<u8> = local(transport).start().ask(Order::Open);
    assert_eq!(ranks[0].ask::<u32>(Order::AddPeer(absent.clone())), 2);
    let [target, real] = [&cards[0], &absent].map(|card| Card::from_bytes(card).unwrap());
    let mut guess = target.identity();
    guess.secret[15] ^= spoil;

    let mut end = End::called(transport, real.identity(), &[]);
    end.link
        .add_peer(0, guess, &target.ports()[0].link)
        .unwrap();
    end.send(0, u64::MAX, &[0xFF; 32]);
    end.await_failure();
    let failure = ranks[0].ask(Order::Failure(2));
    (ranks, failure)
}

fn wrong_secret(transport: &str) {
    let (mut ranks, failure) = impersonate(transport, 1);
    assert_eq!(failure, None);
    Process::all_to_all(&mut ranks, LENS);

    // With the right secret the same frame is heard, so it was the secret that kept it out.
    let (_, failure) = impersonate(transport, 0);
    assert_eq!(failure.unwrap().cause, "Protocol");
}

crate::on_tcp_and_shm!(garbage, silent_connections, endless_handshake, wrong_secret);
