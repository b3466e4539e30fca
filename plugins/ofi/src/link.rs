//! An open libfabric offer: one reliable datagram endpoint for all peers.

#![allow(unsafe_code)]

mod addresses;
mod alias;
mod ending;
mod meeting;
mod memory;
mod pool;
mod probe;
mod spare;
mod stall;
mod task;
#[cfg(test)]
mod tests;

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{mem, ptr};

use mca_core::Log;
use mca_core::link::sequence::{HEADER, Peers, Sequencer, seal};
use mca_core::link::{
    Abilities, Head, Identity, Keys, Link, LinkError, PeerIndex, PeerTable, Registrations,
    RemoteMemory, Sink, Sleep, Span,
};

use crate::endpoint::{Endpoint, Local, Operation, Refused};
use crate::sys;
use addresses::Addresses;
use pool::{BUFFER, Buffers, Table};
pub(crate) use spare::Spare;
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

struct Remote {
    address: sys::fi_addr_t,
    /// The provider's name for it.
    name: Vec<u8>,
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
    peers: Peers<Remote>,
    /// The peers that are cut.
    drains: PeerTable<ending::Drain>,
    stalls: PeerTable<stall::Stall>,
    leftovers: meeting::Leftovers,
    addresses: Addresses,
    tasks: Table<Task>,
    buffers: Buffers,
    /// The tasks at [`Stage::Waiting`].
    waiting: Vec<usize>,
    /// Whether the provider has refused a frame since the last poll.
    refused: bool,
    ended: Vec<(usize, Result<usize, c_int>)>,
    reports: Vec<(PeerIndex, Report)>,
    scratch: Vec<u8>,
    registrations: Registrations<memory::Exposed>,
    /// Aliases of withdrawn regions that a removed peer may be writing, which hold address space and no memory.
    blanked: Vec<alias::Alias>,
    keys: Keys<u64>,
    last_tag: u64,
    /// Whether an operation has failed or may yet, which can break its connection for good.
    is_spoiled: bool,
    endpoint: Endpoint,
    log: Log,
}

// SAFETY: under `FI_THREAD_DOMAIN` any one thread at a time may use the domain, which is this link's.
unsafe impl Send for OfiLink {}

impl OfiLink {
    pub(crate) fn new(
        spare: Spare,
        identity: Identity,
        driver: &str,
        over_sockets: bool,
        log: Log,
    ) -> Result<Self, LinkError> {
        let limits = &spare.endpoint.limits;
        let mut abilities = Abilities::frames(BUFFER.min(limits.message).saturating_sub(HEADER));
        // A device moves large messages by get. Over sockets that would only imitate a send.
        abilities.bulk =
            over_sockets && !limits.registers_local && limits.message >= isize::MAX as usize / 2;
        abilities.min_bulk = spare.endpoint.library.shortest_safe_body(driver);
        abilities.recalls_bulk = false;
        abilities.copies_on_cpu = over_sockets;
        // A provider reports only operations that fail.
        abilities.reports_death = false;
        let receives = RECEIVE_BUFFERS.min(limits.receives / 2).max(1);
        let address_format = format!("ofi address 2 {driver}");
        let mut link = Self {
            address: seal(&address_format, &spare.endpoint.name()?),
            address_format,
            abilities,
            sequencer: Sequencer::new(identity),
            peers: Peers::new(over_sockets),
            drains: PeerTable::default(),
            stalls: PeerTable::default(),
            leftovers: meeting::Leftovers::default(),
            addresses: spare.addresses,
            tasks: spare.tasks,
            buffers: spare.buffers,
            waiting: spare.waiting,
            refused: false,
            ended: Vec::new(),
            reports: Vec::new(),
            scratch: Vec::new(),
            registrations: Registrations::default(),
            blanked: Vec::new(),
            keys: Keys::default(),
            // Tags count on from here, so that a stray message does not match one.
            last_tag: identity.id >> 16,
            is_spoiled: false,
            endpoint: spare.endpoint,
            log,
        };
        let listening = |link: &Self| {
            link.tasks
                .find(|task| task.purpose == Purpose::Listen)
                .len()
        };
        for _ in listening(&link)..receives {
            let buffer = link.buffers.take(&link.endpoint)?;
            let index = link.add_task(Task::new(None, Purpose::Listen, Operation::Receive, buffer));
            link.start(index);
        }
        if listening(&link) < receives {
            return Err(LinkError::new(format!(
                "libfabric's {driver} refuses receive buffers; FI_LOG_LEVEL=warn tells more"
            )));
        }
        Ok(link)
    }

    #[cold]
    fn fail_with(&mut self, index: PeerIndex, code: c_int) {
        let words = self.endpoint.library.explain(code);
        let cause = mca_sys::note_shortage(format!("libfabric lost the connection: {words}"));
        let error = match code.saturating_abs() {
            libc::ECONNREFUSED | libc::ECONNRESET | libc::ENOTCONN | libc::EPIPE
                if self.abilities.copies_on_cpu =>
            {
                LinkError::hang_up(cause)
            }
            _ => LinkError::new(cause),
        };
        self.is_spoiled = true;
        self.peers.fail(index, error);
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
            .map_err(|error| self.peers.fail(peer, error))
            .ok()?;
        let Some(span) = buffer.span.part(0, HEADER + body.len()) else {
            self.buffers.give_back(buffer);
            let cause = format!("a frame of {} bytes is too long for ofi", body.len());
            self.peers.fail(peer, LinkError::new(cause));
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
        let Some(peer) = self.peers.live(index) else {
            return true;
        };
        if !peer.has_room() {
            return false;
        }
        let (header, to) = (peer.header(kind, head), peer.own.address);
        let taker = if HEADER + body.len() <= self.endpoint.limits.inject {
            self.scratch.clear();
            self.scratch.extend_from_slice(&header);
            self.scratch.extend_from_slice(body);
            match self.endpoint.inject(&self.scratch, to) {
                Ok(()) => Some(peer),
                Err(Refused::Busy) => None,
                Err(Refused::Error(code)) => {
                    self.fail_with(index, code);
                    return true;
                }
            }
        } else {
            let Some(task) = self.stage(index, Operation::Send { to, flags: 0 }, &header, body)
            else {
                return true;
            };
            let started = self.try_start(task);
            if !started {
                self.end_task(task);
            }
            self.peers.get(index).filter(|_| started)
        };
        let Some(peer) = taker else {
            self.stall(index);
            return false;
        };
        if peer.sent_frame(body.len()) {
            self.peers.flush_soon(index);
        }
        true
    }

    /// Sends a message that is out of sequence and has no body, now or when there is room.
    fn send_notice(&mut self, index: PeerIndex, kind: u8, head: Head, flags: u64) {
        let Some(peer) = self.peers.live(index) else {
            return;
        };
        let (header, to) = (peer.header(kind, head), peer.own.address);
        if let Some(task) = self.stage(index, Operation::Send { to, flags }, &header, &[]) {
            self.start(task);
        }
    }

    /// Asks a peer to confirm what it has been sent, unless it is being asked.
    fn confirm(&mut self, index: PeerIndex) {
        if self.peers.begin_flush(index).is_some() {
            self.send_notice(index, FLUSH, [0; 2], sys::FI_TRANSMIT_COMPLETE);
        }
    }

    /// Tells the sink all that it has not heard but failures.
    #[inline]
    fn report(&mut self, sink: &mut dyn Sink) {
        if !self.sequencer.is_idle() {
            self.sequencer.deliver(sink);
            while let Some(peer) = self.sequencer.newly_heard() {
                if self.is_spoiled {
                    self.drop_leftovers(peer, false);
                }
                if let Some(peer) = self.peers.get(peer) {
                    peer.was_heard = true;
                }
            }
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
        while let Some((peer, error)) = self.peers.next_failure() {
            self.cut(peer);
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
        self.meet(peer, identity, address, 0)
    }

    fn renew_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> bool {
        self.meet(peer, identity, address, salt).is_ok()
    }

    fn drain_peer(&mut self, peer: PeerIndex) -> bool {
        self.cut(peer);
        self.drain(peer)
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        if !self.drain_peer(peer) {
            self.give_up(peer);
        }
        self.forget(peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.send_in_turn(peer, FRAME, head, body)
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        let Some(to) = self.peers.live(peer).map(|peer| peer.own.address) else {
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
        self.peers.holds(peer)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        self.confirm(peer);
        self.peers.settled(peer)
    }

    fn tick(&mut self, now: Duration) {
        self.peers
            .tick(now, &self.sequencer, mca_sys::lack_of_descriptors);
        while let Some(peer) = self.peers.next_laden() {
            self.confirm(peer);
        }
        if !self.stalls.is_empty() {
            self.check_stalls(now);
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
        if self.peers.has_failures() {
            self.report_failures(sink);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.endpoint.descriptor()
    }

    fn arm(&mut self) -> Sleep {
        if !self.sequencer.is_idle() || !self.reports.is_empty() || self.peers.has_failures() {
            return Sleep::No;
        }
        match self.endpoint.try_wait() {
            Err(Refused::Busy) => Sleep::No,
            // Nothing signals that a provider has room again, or that a drain is overdue.
            Ok(()) if !self.refused && self.waiting.is_empty() && self.drains.is_empty() => {
                Sleep::UntilReadable
            }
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
        if !(self.endpoint.limits.never_closes && self.keep_spare()) {
            self.shut();
        }
    }
}
