//! The hello that starts each direction of a socket.
//!
//! A hello proves knowledge of a card's secret by an HMAC, and waits for no challenge, so frames
//! follow it at once. It is the magic, three words (kind, sender, and a call's salt or an
//! answer's `earlier`), the caller's nonce, and the HMAC of those with the receiver's id and the listener's address.
//!
//! A recorded hello therefore fits no other listener or direction. At its own it is refused while
//! its sender is connected or remembered as gone, and while it is among the [`RecentCalls`].
//! A renewal changes both ids. So a call with a former salt is from one that has gone, and a call with
//! a later one is from a stranger, who waits until this end has renewed as often.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;

use hmac_sha256::HMAC;
use mca_core::link::Identity;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use crate::wire::{VERSION, encode_address, word};

pub(crate) const HELLO: usize = SIGNED + 32;
const SIGNED: usize = 48;
const NAME: &[u8; 7] = b"mca-tcp";

const CALL: u64 = 0;
const ANSWER: u64 = 1;
const REFUSAL: u64 = 2;

/// One connection, as both of its ends know it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Call {
    pub(crate) caller: u64,
    callee: Identity,
    /// What is XORed into both of those.
    pub(crate) salt: u64,
    listener: SocketAddr,
    nonce: [u8; 16],
}

/// What the listener says to a call.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Reply {
    /// Its frames follow, after the `earlier` bytes that it wrote to a socket of its own.
    Answer { earlier: u64 },
    /// It has no descriptor for the connection.
    Refusal,
}

impl Call {
    pub(crate) fn new(
        caller: u64,
        callee: Identity,
        salt: u64,
        listener: SocketAddr,
    ) -> io::Result<Self> {
        let mut nonce = [0; 16];
        getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self {
            caller,
            callee,
            salt,
            listener,
            nonce,
        })
    }

    /// The call that a hello to this listener makes.
    pub(crate) fn hear(hello: &[u8; HELLO], me: &Identity, at: SocketAddr) -> io::Result<Self> {
        let salt = word(hello, 3);
        let call = Self {
            caller: word(hello, 2),
            callee: me.salted(salt),
            salt,
            listener: at,
            nonce: std::array::from_fn(|at| hello[32 + at]),
        };
        call.verify(hello, CALL, salt, me).map(|()| call)
    }

    pub(crate) fn hear_reply(&self, hello: &[u8; HELLO], me: &Identity) -> io::Result<Reply> {
        let earlier = word(hello, 3);
        match word(hello, 1) {
            REFUSAL => (self.verify(hello, REFUSAL, 0, &self.callee)).map(|()| Reply::Refusal),
            _ => (self.verify(hello, ANSWER, earlier, me)).map(|()| Reply::Answer { earlier }),
        }
    }

    pub(crate) fn hello(&self) -> [u8; HELLO] {
        self.sign(CALL, self.salt, &self.callee)
    }

    pub(crate) fn answer(&self, caller: &Identity, earlier: u64) -> [u8; HELLO] {
        self.sign(ANSWER, earlier, caller)
    }

    /// Under the listener's own secret, since it may not have the caller's card.
    pub(crate) fn refusal(&self) -> [u8; HELLO] {
        self.sign(REFUSAL, 0, &self.callee)
    }

    fn sign(&self, kind: u64, detail: u64, key: &Identity) -> [u8; HELLO] {
        let (signed, mac) = self.begin(kind, detail, key);
        let mut hello = [0; HELLO];
        hello[..SIGNED].copy_from_slice(&signed);
        hello[SIGNED..].copy_from_slice(&mac.finalize());
        hello
    }

    fn verify(
        &self,
        hello: &[u8; HELLO],
        kind: u64,
        detail: u64,
        key: &Identity,
    ) -> io::Result<()> {
        let (signed, mac) = self.begin(kind, detail, key);
        let shown = std::array::from_fn(|at| hello[SIGNED + at]);
        if mac.finalize_verify(&shown) && hello[..SIGNED] == signed {
            return Ok(());
        }
        Err(io::Error::other(
            "it did not prove that it knows the secret",
        ))
    }

    fn begin(&self, kind: u64, detail: u64, key: &Identity) -> (Vec<u8>, HMAC) {
        let (sender, receiver) = match kind {
            CALL => (self.caller, self.callee.id),
            _ => (self.callee.id, self.caller),
        };
        let words = [kind, sender, detail].map(u64::to_le_bytes);
        let signed = [NAME, &[VERSION][..], words.as_flattened(), &self.nonce].concat();
        let mut mac = HMAC::new(key.secret);
        mac.update(&signed);
        mac.update(receiver.to_le_bytes());
        mac.update(encode_address(self.listener));
        (signed, mac)
    }
}

/// The nonces of the latest good calls, oldest first.
#[derive(Debug, Default)]
pub(crate) struct RecentCalls(VecDeque<u64>);

impl RecentCalls {
    const MAX: usize = 4096;

    /// Lets each call through once.
    pub(crate) fn admit(&mut self, call: Call) -> io::Result<Call> {
        let nonce = word(&call.nonce, 0);
        if self.0.contains(&nonce) {
            return Err(io::Error::other("it repeated an earlier hello"));
        }
        if self.0.len() == Self::MAX {
            self.0.pop_front();
        }
        self.0.push_back(nonce);
        Ok(call)
    }
}

/// A hello as it arrives. Nothing after it is read.
#[derive(Debug)]
pub(crate) struct Greeting {
    bytes: [u8; HELLO],
    have: usize,
}

impl Greeting {
    pub(crate) fn new() -> Self {
        Self {
            bytes: [0; HELLO],
            have: 0,
        }
    }

    /// The hello, once it is whole.
    pub(crate) fn read(&mut self, from: impl AsFd) -> io::Result<Option<&[u8; HELLO]>> {
        match net::recv(from, &mut self.bytes[self.have..], RecvFlags::empty()) {
            Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok((count, _)) => self.have += count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if self.have > NAME.len() {
            if !self.bytes.starts_with(NAME) {
                return Err(io::Error::other("it speaks another protocol"));
            } else if self.bytes[NAME.len()] != VERSION {
                return Err(io::Error::other(
                    "it speaks another version of the protocol",
                ));
            }
        }
        Ok((self.have == HELLO).then_some(&self.bytes))
    }
}
