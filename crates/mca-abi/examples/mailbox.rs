//! A whole transport in Rust: each endpoint has a Unix datagram socket, and each frame is one datagram.
//!
//! ```text
//! cargo build -p mca-abi --example mca_transport_mailbox
//! ```

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use mca_core::link::{Abilities, Head, Identity, Link, LinkError, PeerIndex, Sink, Sleep};
use mca_core::machine::{Fabric, Machine};
use mca_core::param::{Kind, Param, Params};
use mca_core::{Component, Description, Log, Offer, Offers, Opening, Provider, log};

// Either line is enough. The first serves a `cdylib`, and the second a program that links this code.
mca_abi::export!(transport, "mailbox", Mailbox);
mca_core::register!(mca_core::TransportFramework, Mailbox);

struct Mailbox;

impl Component for Mailbox {
    fn describe(&self) -> Description {
        let frame_size = Param::new(
            "frame_size",
            Kind::size(1024..=65536),
            "16k",
            "Bytes in a frame",
        );
        Description::new("mailbox", "1.0.0", 10, "Unix datagrams between neighbours")
            .param(frame_size.job_wide())
    }
}

impl Provider for Mailbox {
    fn predict(&self, _: &Machine, _: &Params) -> Offers {
        let mut offer = Offer::default();
        offer.device = "mailbox".to_owned();
        // This fabric reaches only processes on the same host.
        offer.fabric = Fabric::Memory;
        let mut offers = Offers::default();
        offers.offers.push(offer);
        offers
    }

    fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn Link>, LinkError> {
        let frame_size: usize = opening.params.get("transport_mailbox_frame_size")?;
        let name = format!("mca-mailbox-{:016x}", opening.identity.id);
        let inbox = SocketAddr::from_abstract_name(&name)
            .and_then(|address| UnixDatagram::bind_addr(&address))
            .and_then(nonblocking)
            .map_err(|error| LinkError::new(format!("cannot bind {name}: {error}")))?;
        log!(
            Log::component(opening.params, "transport", "mailbox"),
            INFO,
            "listening on {name}"
        );
        Ok(Box::new(MailboxLink {
            identity: opening.identity.derive(PURPOSE),
            name,
            inbox,
            buffer: vec![0; ENVELOPE + frame_size],
            peers: HashMap::new(),
            senders: HashMap::new(),
            failures: Vec::new(),
            blocked: false,
        }))
    }
}

fn nonblocking(socket: UnixDatagram) -> io::Result<UnixDatagram> {
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Other links rely on the endpoint's secret too, so this one shows only what it derives from that.
const PURPOSE: &str = "mailbox 1";

/// Before each body: the receiver's derived secret, the sender's id, and the two head words.
const ENVELOPE: usize = 16 + 3 * 8;

struct MailboxLink {
    identity: Identity,
    name: String,
    inbox: UnixDatagram,
    buffer: Vec<u8>,
    peers: HashMap<PeerIndex, Peer>,
    /// Keeps the ids of removed peers, so that their frames are not taken for a newcomer's.
    senders: HashMap<u64, PeerIndex>,
    failures: Vec<(PeerIndex, io::Error)>,
    blocked: bool,
}

struct Peer {
    identity: Identity,
    address: SocketAddr,
    /// One for each peer, so that a stalled one fills no buffer but its own.
    socket: Option<UnixDatagram>,
}

impl Peer {
    fn send(&mut self, datagram: &[u8]) -> io::Result<usize> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            none => none.insert(nonblocking(UnixDatagram::unbound()?)?),
        };
        socket.send_to_addr(datagram, &self.address)
    }
}

impl Link for MailboxLink {
    fn address(&self) -> Vec<u8> {
        self.name.clone().into_bytes()
    }

    fn abilities(&self) -> Abilities {
        Abilities::frames(self.buffer.len() - ENVELOPE)
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        let address = SocketAddr::from_abstract_name(address)
            .ok()
            .filter(|_| address.starts_with(b"mca-mailbox-"))
            .ok_or_else(|| LinkError::new("its address is not a mailbox"))?;
        self.peers.insert(
            peer,
            Peer {
                identity: identity.derive(PURPOSE),
                address,
                socket: None,
            },
        );
        self.senders.insert(identity.id, peer);
        Ok(())
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        self.peers.remove(&peer);
        self.failures.retain(|(failed, _)| *failed != peer);
    }

    fn send(&mut self, index: PeerIndex, head: Head, body: &[u8]) -> bool {
        let Some(peer) = self.peers.get_mut(&index) else {
            return false;
        };
        let words = [self.identity.id, head[0], head[1]].map(u64::to_le_bytes);
        let datagram = &mut self.buffer[..ENVELOPE + body.len()];
        datagram[..16].copy_from_slice(&peer.identity.secret);
        datagram[16..ENVELOPE].copy_from_slice(words.as_flattened());
        datagram[ENVELOPE..].copy_from_slice(body);
        match peer.send(datagram) {
            Ok(_) => return true,
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.blocked = true,
            Err(error) if self.failures.iter().all(|(failed, _)| *failed != index) => {
                self.failures.push((index, error))
            }
            Err(_) => {}
        }
        false
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        for _ in 0..64 {
            let Ok(len) = self.inbox.recv(&mut self.buffer) else {
                // Only now, so that what a peer sent before it died is delivered first.
                for (peer, error) in self.failures.drain(..) {
                    sink.failed(
                        peer,
                        LinkError::new(format!("its mailbox has gone: {error}")),
                    );
                }
                return;
            };
            let Some((secret, sender, head, body)) = unwrap(&self.buffer[..len]) else {
                continue;
            };
            match self.senders.get(&sender) {
                _ if !self.identity.accepts(secret) => {}
                Some(peer) if self.peers.contains_key(peer) => sink.frame(*peer, head, body),
                Some(_) => {}
                None => sink.early_frame(sender, head, body),
            }
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.inbox.as_fd())
    }

    fn arm(&mut self) -> Sleep {
        if !self.failures.is_empty() {
            Sleep::No
        } else if std::mem::take(&mut self.blocked) {
            // The inbox does not turn readable when a peer makes room.
            Sleep::AtMost(Duration::from_micros(200))
        } else {
            Sleep::UntilReadable
        }
    }
}

fn unwrap(datagram: &[u8]) -> Option<(&[u8; 16], u64, Head, &[u8])> {
    let (secret, rest) = datagram.split_first_chunk()?;
    let (words, body) = rest.split_at_checked(3 * 8)?;
    let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
    Some((secret, word(0), [word(1), word(2)], body))
}
