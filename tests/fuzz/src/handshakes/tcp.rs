//! The tcp transport's addresses, hellos and framing.
//!
//! After a byte for whether the sender is a peer yet, the parts are an address, a hello, its reply, and then the stream
//! in the pieces in which it arrives.

// The sink lends memory for bulk frames.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use mca_core::link::{Head, Identity, LinkError, PeerIndex, Sink, Span};

use crate::input::{Input, part, socket_with};
use crate::private::handshake::{Call, Greeting, HELLO, RecentCalls};
use crate::private::inbox::Inbox;
use crate::private::wire::{Header, Kind, MAX_BODY, decode_address, encode_address};

/// It is only signed: nothing listens there.
const LISTENER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

fn identity(id: u8) -> Identity {
    Identity::new(id.into(), [id; 16])
}

pub(super) fn run(mut input: Input<'_>) -> bool {
    let (is_early, bytes) = (input.pick(&[false, true]), input.part());
    let address = decode_address(bytes);
    assert!(address.is_none_or(|it| encode_address(it) == bytes));
    let is_greeted = greet(input.part(), input.part()).is_ok();
    let is_framed = read_frames(input, is_early).is_ok();
    address.is_some() && is_greeted && is_framed
}

fn read_hello(bytes: &[u8]) -> io::Result<[u8; HELLO]> {
    let ((socket, _other), mut greeting) = (socket_with(bytes), Greeting::new());
    loop {
        if let Some(hello) = greeting.read(&socket)? {
            return Ok(*hello);
        }
    }
}

fn greet(hello: &[u8], reply: &[u8]) -> io::Result<()> {
    let call = Call::hear(&read_hello(hello)?, &identity(2), LISTENER)?;
    let mut recent = RecentCalls::default();
    recent.admit(call)?;
    assert!(recent.admit(call).is_err());
    call.hear_reply(&read_hello(reply)?, &identity(1)).map(drop)
}

fn read_frames(mut input: Input<'_>, is_early: bool) -> io::Result<()> {
    let (socket, mut other) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    other.set_nonblocking(true)?;
    let (mut inbox, mut sink) = (Inbox::default(), Landing(vec![0; 16 << 10]));
    let mut shared = [MaybeUninit::<u8>::uninit(); 8 << 10];
    while !input.is_empty() {
        other.write_all(input.part())?;
        let mut count = 1;
        while count > 0 {
            count = match is_early {
                true => inbox.read_early(socket.as_fd(), &mut shared, 1, &mut sink)?,
                false => inbox.read(socket.as_fd(), &mut shared, 0, &mut sink)?,
            };
        }
        inbox.trim();
    }
    Ok(())
}

/// Takes every frame, and offers the same room for each bulk one.
struct Landing(Vec<u8>);

// SAFETY: the vector is used for nothing else, and lasts until the last read.
unsafe impl Sink for Landing {
    fn frame(&mut self, _: PeerIndex, _: Head, body: &[u8]) {
        assert!(body.len() <= MAX_BODY);
    }

    fn early_frame(&mut self, _: u64, _: Head, body: &[u8]) {
        assert!(body.len() <= MAX_BODY);
    }

    fn place(&mut self, _: PeerIndex, _: Head, _: usize) -> Option<Span> {
        Some(Span::new(self.0.as_mut_ptr(), self.0.len()))
    }

    fn placed(&mut self, _: PeerIndex, _: Head, len: usize) {
        assert!(len <= self.0.len());
    }

    fn done(&mut self, _: u64, _: u64) {}
    fn failed(&mut self, _: PeerIndex, _: LinkError) {}
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let frame = |kind: Kind, len: usize| {
        let head = [1, 2];
        [Header { head, len, kind }.encode().to_vec(), vec![7; len]].concat()
    };
    let small = [
        frame(Kind::Frame, 0),
        frame(Kind::Filler, 9),
        frame(Kind::Frame, 60),
    ]
    .concat();
    let bulk = [frame(Kind::Bulk, 300), frame(Kind::Frame, 8)].concat();
    let cases = [(0, &small, 1000), (1, &small, 17), (0, &bulk, 100)];
    let seeds = cases.map(|(is_early, stream, piece): (u8, &Vec<u8>, usize)| {
        let salt = u64::from(is_early);
        let call = Call::new(1, identity(2).salted(salt), salt, LISTENER);
        let call = call.expect("there are random numbers");
        let reply = match is_early {
            0 => call.answer(&identity(1), 24),
            _ => call.refusal(),
        };
        let mut seed = vec![is_early];
        seed.extend(
            [
                part(&encode_address(LISTENER)),
                part(&call.hello()),
                part(&reply),
            ]
            .concat(),
        );
        seed.extend(stream.chunks(piece).flat_map(part));
        seed
    });
    seeds.into()
}
