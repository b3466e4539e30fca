//! An open libfabric offer: one reliable datagram endpoint for all peers.

#![allow(unsafe_code)]

mod addresses;
mod bulk;
mod ending;
mod frames;
mod memory;
mod opening;
mod pool;
mod probe;
mod spare;
mod stall;
mod task;
#[cfg(test)]
mod tests;

use std::ffi::c_int;
use std::mem;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use mca_core::link::sequence::{HEADER, Peers, Sequencer, seal, unseal};
use mca_core::link::{
    Abilities, Head, Identity, Keys, Link, LinkError, PeerIndex, PeerTable, Registrations,
    RemoteMemory, Sink, Sleep, Span,
};
use mca_core::{Log, log};

use crate::endpoint::{Endpoint, Operation, Refused};
use crate::sys;
use addresses::Addresses;
use pool::{Buffers, Table};
pub(crate) use spare::Spare;
use task::{Purpose, Task};

const RECEIVE_BUFFERS: usize = 64;

/// What is settled for a link before it opens.
pub(crate) struct Settings {
    pub(crate) caches: bool,
    pub(crate) min_registration: usize,
    /// Why the endpoint takes no GPU memory, if it does not.
    pub(crate) no_gpu: Option<String>,
    pub(crate) log: Log,
}

struct Remote {
    address: sys::fi_addr_t,
    /// The provider's name for it.
    name: Vec<u8>,
    /// The number of the last flush for which it has given a receipt.
    confirmed: u32,
    /// That of the flush that has none yet.
    flush: Option<u32>,
    has_been_sent_to: bool,
    /// Whether its libfabric can take bulk frames.
    fetches: bool,
    offers: Vec<bulk::Offer>,
}

pub(crate) struct OfiLink {
    address: Vec<u8>,
    address_format: String,
    abilities: Abilities,
    sequencer: Sequencer<bulk::Source>,
    peers: Peers<Remote>,
    /// The peers that are cut, and until when their transfers may go on.
    drains: PeerTable<Option<Duration>>,
    stalls: PeerTable<stall::Stall>,
    openings: PeerTable<opening::Opening>,
    addresses: Addresses,
    tasks: Table<Task>,
    buffers: Buffers,
    /// The tasks at [`Stage::Waiting`].
    waiting: Vec<usize>,
    /// Whether the provider has refused a frame since the last poll.
    refused: bool,
    ended: Vec<(usize, Result<usize, c_int>)>,
    /// The tokens that the sink has yet to hear of, each with what it found.
    done: Vec<(PeerIndex, u64, u64)>,
    placed: Vec<bulk::Placed>,
    /// The tickets of fetched bodies whose senders have yet to be told.
    owed: Vec<(PeerIndex, u64)>,
    scratch: Vec<u8>,
    registrations: Registrations<memory::Exposed>,
    keys: Keys<u64>,
    /// Whether memory that no peer reaches may stay in the provider's cache.
    caches: bool,
    no_gpu: Option<String>,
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
        settings: Settings,
    ) -> Result<Self, LinkError> {
        let (facts, limits) = (spare.endpoint.facts, spare.endpoint.limits);
        let mut abilities = Abilities::frames(limits.frame.saturating_sub(HEADER));
        let version = spare.endpoint.library.version;
        // The kernel would read a bounce buffer again for a retransmission, and so out of order.
        let is_zero_copy = std::env::var_os("FI_TCP_ZEROCOPY_SIZE").is_some();
        abilities.bulk = facts.bounces_since.is_some_and(|since| version >= since) && !is_zero_copy;
        abilities.max_bulk = bulk::MAX_BULK;
        abilities.copies_on_cpu = !limits.reads;
        abilities.min_registration = limits.reads.then_some(settings.min_registration);
        abilities.card_atomics = limits.atomics;
        // A provider reports only operations that fail.
        abilities.reports_death = false;
        let receives = RECEIVE_BUFFERS.min(limits.receives / 2).max(1);
        let address_format = format!("ofi address 4 {driver} {}", limits.frame);
        let address = [spare.endpoint.name()?, vec![abilities.bulk.into()]].concat();
        let mut link = Self {
            address: seal(&address_format, &address),
            address_format,
            abilities,
            sequencer: Sequencer::new(identity),
            peers: Peers::new(facts.over_sockets),
            drains: PeerTable::default(),
            stalls: PeerTable::default(),
            openings: PeerTable::default(),
            addresses: spare.addresses,
            tasks: spare.tasks,
            buffers: spare.buffers,
            waiting: spare.waiting,
            refused: false,
            ended: Vec::new(),
            done: Vec::new(),
            placed: Vec::new(),
            owed: Vec::new(),
            scratch: Vec::new(),
            registrations: Registrations::default(),
            keys: Keys::default(),
            caches: settings.caches && facts.uncached != 0 && !limits.never_closes,
            no_gpu: settings.no_gpu,
            is_spoiled: false,
            endpoint: spare.endpoint,
            log: settings.log,
        };
        link.peers.loses_frames = facts.keeps_order;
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
        // Its connection may only have been replaced. If it is gone, the probe of a stall will tell.
        let is_cut_short = [
            libc::ECANCELED,
            libc::ECONNRESET,
            libc::ENOTCONN,
            libc::EPIPE,
        ];
        if self.openings.get(index).is_some() && is_cut_short.contains(&code.saturating_abs()) {
            return self.stall(index);
        }
        let words = self.endpoint.library.explain(code);
        let cause = mca_sys::note_shortage(format!("libfabric lost the connection: {words}"));
        let error = match code.saturating_abs() {
            libc::ECONNREFUSED | libc::ECONNRESET | libc::ENOTCONN | libc::EPIPE
                if self.endpoint.facts.over_sockets =>
            {
                LinkError::hang_up(cause)
            }
            _ => LinkError::new(cause),
        };
        self.is_spoiled = true;
        self.peers.fail(index, error);
    }

    fn meet(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> Result<(), LinkError> {
        let parts = unseal(&self.address_format, address).and_then(<[u8]>::split_last);
        let (&fetches, name) = parts.ok_or_else(|| {
            LinkError::new("its ofi address is damaged, or from another provider, version or FI_OFI_RXM_BUFFER_SIZE")
        })?;
        let remote = Remote {
            address: self.addresses.acquire(&self.endpoint, name)?,
            name: name.to_vec(),
            confirmed: 0,
            flush: None,
            has_been_sent_to: false,
            fetches: fetches != 0,
            offers: Vec::new(),
        };
        let peer = (self.peers).add(peer, self.sequencer.add(peer, identity, salt), remote);
        peer.own.confirmed = peer.next_number();
        Ok(())
    }

    /// Tells the sink all that it has not heard but failures.
    #[inline]
    fn report(&mut self, sink: &mut dyn Sink) {
        if !self.sequencer.is_idle() {
            self.sequencer.deliver(sink);
            while let Some(peer) = self.sequencer.newly_heard() {
                if let Some(peer) = self.peers.get(peer) {
                    peer.was_heard = true;
                }
            }
            while let Some(landing) = self.sequencer.landing() {
                self.fetch(landing);
            }
            while let Some((peer, notice)) = self.sequencer.notice() {
                self.heed(peer, notice);
            }
        }
        if !self.owed.is_empty() || !self.placed.is_empty() {
            self.report_landings(sink);
        }
        (self.done.drain(..)).for_each(|(_, token, found)| sink.done(token, found));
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
        self.meet(peer, identity, address, 0)?;
        if self.endpoint.facts.aborts_on_connect {
            self.send_notice(peer, frames::HELLO, 0);
        }
        Ok(())
    }

    fn renew_peer(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> bool {
        !self.endpoint.facts.aborts_on_connect && self.meet(peer, identity, address, salt).is_ok()
    }

    fn drain_peer(&mut self, peer: PeerIndex) -> bool {
        self.cut(peer);
        self.drain(peer, true)
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        self.cut(peer);
        // Only a caller that has not drained the peer waits here, for a card that is sure to end.
        while !self.drain(peer, false) {
            self.progress(None);
        }
        self.forget(peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.send_in_turn(peer, frames::FRAME, head, body)
    }

    fn prefers_bulk(&mut self, peer: PeerIndex, len: usize) -> bool {
        len >= bulk::MIN_FRAMES * self.endpoint.limits.frame
            && self.peers.get(peer).is_some_and(|it| it.own.fetches)
            // A frame is refused for far less than the copy of a long body.
            && self.has_room(peer)
            && !self.is_stalled(peer)
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        // SAFETY: the caller lends `body`.
        self.abilities.bulk && unsafe { self.offer(peer, head, body, token) }
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        self.peers.holds(peer) || self.owed.iter().any(|owed| owed.0 == peer)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        self.confirm(peer);
        let Some(has_offers) = (self.peers.live(peer)).map(|it| !it.own.offers.is_empty()) else {
            return true;
        };
        self.peers.settled(peer)
            && !(has_offers || self.holds(peer) || self.is_opening_unsafe(peer))
    }

    fn tick(&mut self, now: Duration) {
        self.peers
            .tick(now, &self.sequencer, mca_sys::lack_of_descriptors);
        for _ in 0..self.peers.laden() {
            if let Some(peer) = self.peers.next_laden() {
                self.confirm(peer);
            }
        }
        // None concerns an operation of ours, so it is the peer's to notice.
        while let Some(code) = self.endpoint.next_event() {
            let words = self.endpoint.library.explain(code);
            log!(self.log, INFO, "libfabric reports: {words}");
        }
        if !self.drains.is_empty() {
            self.time_drains(now);
        }
        if !self.openings.is_empty() {
            self.repeat_openings(now);
        }
        if !self.stalls.is_empty() {
            self.check_stalls(now);
        }
        self.free_addresses();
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
        let has_reports = !self.done.is_empty() || !self.placed.is_empty();
        if !self.sequencer.is_idle() || has_reports || self.peers.has_failures() {
            return Sleep::No;
        }
        match self.endpoint.try_wait() {
            Err(Refused::Busy) => Sleep::No,
            // Nothing signals that a provider has room again, or that a drain is overdue.
            Ok(())
                if !self.refused
                    && self.waiting.is_empty()
                    && self.drains.is_empty()
                    && self.peers.laden() == 0 =>
            {
                (self.time_to_repeat()).map_or(Sleep::UntilReadable, Sleep::AtMost)
            }
            _ => Sleep::AtMost(Duration::from_millis(1)),
        }
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.endpoint.limits.reads.then_some(self)
    }
}

impl Drop for OfiLink {
    fn drop(&mut self) {
        if !(self.endpoint.limits.never_closes && self.keep_spare()) {
            self.shut();
        }
    }
}
