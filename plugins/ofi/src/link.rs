//! An open libfabric offer: one reliable datagram endpoint for all peers.

#![allow(unsafe_code)]

mod alias;
mod ending;
mod memory;
mod pool;
mod task;

use std::collections::HashMap;
use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{mem, ptr};

use mca_core::Log;
use mca_core::link::sequence::{HEADER, Outbound, Receipts, Sequencer, seal, unseal};
use mca_core::link::{
    Abilities, Head, Identity, Link, LinkError, PeerIndex, RemoteMemory, Sink, Sleep, Span,
};

use crate::endpoint::{Endpoint, Local, Operation, Refused};
use crate::sys;
use pool::{BUFFER, Buffers, Table};
use task::{Purpose, Stage, Task, unregistered};

/// A frame.
const FRAME: u8 = 0;
/// In place of a bulk frame, its length and the sender's ticket for it.
const ANNOUNCE: u8 = 1;
/// Out of sequence: a ticket, and the tag to send that body under.
const READY: u8 = 2;
/// Out of sequence, and ignored: its completion shows that all before it has arrived.
const FLUSH: u8 = 3;

const RECEIVE_BUFFERS: usize = 64;
/// Unfinished operations for one peer, so that a frozen peer ties up little.
const MAX_TASKS: u32 = 128;

struct Peer {
    outbound: Outbound,
    address: sys::fi_addr_t,
    /// Where it listens, over sockets.
    listener: Option<SocketAddr>,
    failed: bool,
    tasks: u32,
    receipts: Receipts,
}

/// What the sink has yet to hear.
enum Report {
    Done(u64),
    Placed(Head, usize),
}

pub(crate) struct OfiLink {
    address: Vec<u8>,
    address_format: String,
    abilities: Abilities,
    sequencer: Sequencer<u64>,
    peers: Vec<Option<Peer>>,
    tasks: Table<Task>,
    buffers: Buffers,
    /// The tasks at [`Stage::Waiting`].
    waiting: Vec<usize>,
    /// Whether the provider has refused a frame since the last poll.
    refused: bool,
    ended: Vec<(usize, Result<usize, c_int>)>,
    reports: Vec<(PeerIndex, Report)>,
    failures: Vec<(PeerIndex, LinkError)>,
    /// The peers to flush at the next tick.
    laden: Vec<PeerIndex>,
    now: Duration,
    scratch: Vec<u8>,
    registrations: HashMap<u64, memory::Exposed>,
    /// Aliases of withdrawn regions, which hold address space and no memory.
    blanked: Vec<alias::Alias>,
    keys: HashMap<u64, memory::Key>,
    next_name: u64,
    endpoint: Endpoint,
    log: Log,
}

// SAFETY: under `FI_THREAD_DOMAIN` any one thread at a time may use the domain, which is this link's.
unsafe impl Send for OfiLink {}

impl OfiLink {
    pub(crate) fn new(
        endpoint: Endpoint,
        identity: Identity,
        driver: &str,
        over_sockets: bool,
        log: Log,
    ) -> Result<Self, LinkError> {
        let limits = &endpoint.limits;
        let mut abilities = Abilities::frames(BUFFER.min(limits.message).saturating_sub(HEADER));
        // A device moves large messages by get. Over sockets that would only imitate a send.
        abilities.bulk =
            over_sockets && !limits.registers_local && limits.message >= isize::MAX as usize / 2;
        abilities.copies_on_cpu = over_sockets;
        let receives = RECEIVE_BUFFERS.min(limits.receives / 2).max(1);
        let address_format = format!("ofi address 1 {driver}");
        let mut link = Self {
            address: seal(&address_format, &endpoint.name()?),
            address_format,
            abilities,
            sequencer: Sequencer::new(identity),
            peers: Vec::new(),
            tasks: Table::new(),
            buffers: Buffers::default(),
            waiting: Vec::new(),
            refused: false,
            ended: Vec::new(),
            reports: Vec::new(),
            failures: Vec::new(),
            laden: Vec::new(),
            now: Duration::ZERO,
            scratch: Vec::new(),
            registrations: HashMap::new(),
            blanked: Vec::new(),
            keys: HashMap::new(),
            // Tags count on from here, so that a stray message does not match one.
            next_name: identity.id >> 16,
            endpoint,
            log,
        };
        for _ in 0..receives {
            let buffer = link.buffers.take(&link.endpoint)?;
            let index = link.add_task(Task::new(None, Purpose::Listen, Operation::Receive, buffer));
            link.start(index);
        }
        if link.tasks.find(|_| true).len() < receives {
            return Err(LinkError::new(format!(
                "libfabric's {driver} refuses receive buffers; FI_LOG_LEVEL=warn tells more"
            )));
        }
        Ok(link)
    }

    fn name(&mut self) -> u64 {
        self.next_name += 1;
        self.next_name
    }

    #[inline]
    fn peer(&mut self, peer: PeerIndex) -> Option<&mut Peer> {
        self.peers.get_mut(peer as usize)?.as_mut()
    }

    #[inline]
    fn live_peer(&mut self, peer: PeerIndex) -> Option<&mut Peer> {
        self.peer(peer).filter(|peer| !peer.failed)
    }

    /// Stops sending to a peer. A poll reports it, once what it sent has been delivered.
    #[cold]
    fn fail(&mut self, index: PeerIndex, cause: String) {
        if let Some(peer) = self.live_peer(index) {
            peer.failed = true;
            self.failures.push((index, LinkError::new(cause)));
        }
    }

    #[cold]
    fn fail_with(&mut self, index: PeerIndex, code: c_int) {
        let cause = format!(
            "libfabric lost the connection: {}",
            self.endpoint.library.explain(code)
        );
        self.fail(index, cause);
    }

    /// Copies a message into a buffer of ours, and makes a task of sending it.
    #[inline]
    fn stage(
        &mut self,
        peer: PeerIndex,
        operation: Operation,
        header: &[u8; HEADER],
        body: &[u8],
    ) -> Option<usize> {
        let buffer = self
            .buffers
            .take(&self.endpoint)
            .map_err(|error| self.fail(peer, error.to_string()))
            .ok()?;
        let Some(span) = buffer.span.part(0, HEADER + body.len()) else {
            self.buffers.give_back(buffer);
            self.fail(
                peer,
                format!("a frame of {} bytes is too long for ofi", body.len()),
            );
            return None;
        };
        // SAFETY: the buffer is ours, idle, and as long as both parts.
        unsafe {
            ptr::copy_nonoverlapping(header.as_ptr(), span.start(), HEADER);
            ptr::copy_nonoverlapping(body.as_ptr(), span.start().add(HEADER), body.len());
        }
        let purpose = match operation {
            Operation::Send { flags: 0, .. } => Purpose::Message,
            _ => Purpose::Receipt,
        };
        Some(self.add_task(Task::new(
            Some(peer),
            purpose,
            operation,
            Local { span, ..buffer },
        )))
    }

    /// Sends the next message in a peer's sequence. False means no room.
    #[inline]
    fn send_in_turn(&mut self, index: PeerIndex, kind: u8, head: Head, body: &[u8]) -> bool {
        let Some(peer) = self.live_peer(index) else {
            return true;
        };
        if peer.tasks >= MAX_TASKS {
            return false;
        }
        let (header, to) = (peer.outbound.header(kind, head), peer.address);
        let taken = if HEADER + body.len() <= self.endpoint.limits.inject {
            self.scratch.clear();
            self.scratch.extend_from_slice(&header);
            self.scratch.extend_from_slice(body);
            let injected = self.endpoint.inject(&self.scratch, to);
            if let Err(Refused::Error(code)) = injected {
                self.fail_with(index, code);
            }
            !matches!(injected, Err(Refused::Busy))
        } else {
            let Some(task) = self.stage(index, Operation::Send { to, flags: 0 }, &header, body)
            else {
                return true;
            };
            let started = self.try_start(task);
            if !started {
                self.end_task(task);
            }
            started
        };
        self.refused |= !taken;
        if let Some(peer) = self.peer(index).filter(|_| taken) {
            peer.outbound.advance();
            if peer.receipts.sent(HEADER + body.len()) {
                self.laden.push(index);
            }
        }
        taken
    }

    /// Sends a message that is out of sequence and has no body, now or when there is room.
    fn send_notice(&mut self, index: PeerIndex, kind: u8, head: Head, flags: u64) {
        let Some(peer) = self.live_peer(index) else {
            return;
        };
        let (header, to) = (peer.outbound.header(kind, head), peer.address);
        if let Some(task) = self.stage(index, Operation::Send { to, flags }, &header, &[]) {
            self.start(task);
        }
    }

    /// Asks a peer to confirm what it has been sent, unless it is being asked.
    fn confirm(&mut self, index: PeerIndex) {
        let now = self.now;
        if self
            .live_peer(index)
            .is_some_and(|peer| peer.receipts.begin_flush(now))
        {
            self.send_notice(index, FLUSH, [0; 2], sys::FI_TRANSMIT_COMPLETE);
        }
    }

    /// Tells the sink all that it has not heard but failures.
    #[inline]
    fn report(&mut self, sink: &mut dyn Sink) {
        if !self.sequencer.is_idle() {
            self.sequencer.deliver(sink);
            while self.sequencer.newly_heard().is_some() {}
            while let Some(landing) = self.sequencer.landing() {
                self.land(landing);
            }
        }
        for (peer, report) in self.reports.drain(..) {
            match report {
                Report::Done(token) => sink.done(token, 0),
                Report::Placed(head, len) => sink.placed(peer, head, len),
            }
        }
    }

    #[cold]
    fn report_failures(&mut self, sink: &mut dyn Sink) {
        // A send can fail while the peer's last words are still unread.
        for _ in 0..1024 {
            if !self.progress(Some(sink)) {
                break;
            }
        }
        self.report(sink);
        for (peer, error) in mem::take(&mut self.failures) {
            self.disconnect(peer);
            sink.failed(peer, error);
        }
    }
}

impl Link for OfiLink {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn add_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
    ) -> Result<(), LinkError> {
        let name = unseal(&self.address_format, address).ok_or_else(|| {
            LinkError::new("its ofi address is damaged, or from another provider or version")
        })?;
        let address = self.endpoint.insert(name)?;
        let slot = peer as usize;
        if self.peers.len() <= slot {
            self.peers.resize_with(slot + 1, || None);
        }
        let listener = ending::socket_address(name).filter(|_| self.abilities.copies_on_cpu);
        let outbound = self.sequencer.add(peer, identity);
        self.peers[slot] = Some(Peer {
            outbound,
            address,
            listener,
            failed: false,
            tasks: 0,
            receipts: Receipts::default(),
        });
        Ok(())
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        // Its address stays in the table: taking out one that has messages under way is undefined.
        self.disconnect(peer);
        self.failures.retain(|&(failed, _)| failed != peer);
        self.peers.get_mut(peer as usize).map(Option::take);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.send_in_turn(peer, FRAME, head, body)
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        let Some(to) = self.live_peer(peer).map(|peer| peer.address) else {
            return true;
        };
        let task = Task::new(
            Some(peer),
            Purpose::Token(token),
            Operation::SendTagged { to, tag: 0 },
            unregistered(body),
        );
        let ticket = self.add_task(Task {
            stage: Stage::Announced,
            ..task
        });
        let news = [body.len(), ticket].map(|word| (word as u64).to_le_bytes());
        let announced = self.send_in_turn(peer, ANNOUNCE, head, news.as_flattened());
        if !announced {
            self.end_task(ticket);
        }
        announced
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        let peer = self.peers.get(peer as usize).and_then(Option::as_ref);
        peer.is_some_and(|peer| !peer.failed && peer.tasks > 0)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        self.confirm(peer);
        let (now, over_sockets) = (self.now, self.abilities.copies_on_cpu);
        let arrived = |peer: &mut Peer| peer.failed || peer.receipts.all_arrived(now, over_sockets);
        !self.holds(peer) && self.peer(peer).is_none_or(arrived)
    }

    fn tick(&mut self, now: Duration) {
        self.now = now;
        while let Some(peer) = self.laden.pop() {
            self.confirm(peer);
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.refused = false;
        self.progress(Some(sink));
        self.report(sink);
        if !self.waiting.is_empty() {
            let mut waiting = mem::take(&mut self.waiting);
            waiting.retain(|&task| !self.try_start(task));
            self.waiting = waiting;
        }
        if !self.failures.is_empty() {
            self.report_failures(sink);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.endpoint.descriptor()
    }

    fn arm(&mut self) -> Sleep {
        if !(self.sequencer.is_idle() && self.reports.is_empty() && self.failures.is_empty()) {
            return Sleep::No;
        }
        match self.endpoint.try_wait() {
            Err(Refused::Busy) => Sleep::No,
            // Nothing signals that a provider has room again.
            Ok(()) if !self.refused && self.waiting.is_empty() => Sleep::UntilReadable,
            _ => Sleep::AtMost(Duration::from_millis(1)),
        }
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        if self.endpoint.limits.fragile {
            None
        } else {
            Some(self)
        }
    }
}

impl Drop for OfiLink {
    fn drop(&mut self) {
        self.shut();
    }
}
