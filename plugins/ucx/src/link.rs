//! An open UCX offer: one context, one worker, and an endpoint for each peer in use.

#![allow(unsafe_code)]

mod ending;
mod meeting;
mod memory;
mod receive;
mod request;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, RawFd};
use std::rc::Rc;
use std::time::Duration;
use std::{ptr, slice};

use mca_core::link::sequence::{FLUSH, HEADER, Peer, Peers, seal};
use mca_core::link::{
    Abilities, Head, Identity, Keys, Link, LinkError, PeerIndex, Registrations, RemoteMemory, Sink,
    Sleep, Span,
};
use mca_sys::note_shortage;

use crate::context::Context;
use crate::sys;
use receive::Inbox;
use request::{Pending, Purpose, Request};

const ADDRESS_FORMAT: &str = "ucx address 3";
const MESSAGE_ID: u32 = 0;
const FRAME: u8 = 0;
const BULK: u8 = 1;
/// Out of sequence, and ignored.
const CHASER: u8 = 2;
/// With its headers, a frame fits one of UCX's 8 KiB segments.
const SEGMENT: usize = 8000;
/// The same for the 64 KiB segments of a link that carries everything in frames.
const MAX_BODY: usize = 65_000;

/// What UCX runs over.
#[derive(Clone, Copy)]
pub(crate) enum Wire {
    Sockets {
        lends: bool,
    },
    /// With its registration cache, UCX's own rendezvous moves large messages. That revokes its keys when
    /// a peer fails, as unmapping then would not.
    Card {
        caches: bool,
        min_registration: usize,
    },
}

struct Connection {
    address: Vec<u8>,
    /// Null until first needed, and again once the peer is cut.
    endpoint: sys::ucp_ep_h,
    /// Whether UCX itself has given the connection up.
    broken: bool,
    /// Whether UCX has been asked for an endpoint.
    was_opened: bool,
    /// Whether memory may be in use through it, which only a close takes back.
    may_borrow: bool,
}

pub(crate) struct UcxLink {
    worker: sys::ucp_worker_h,
    descriptor: RawFd,
    address: Vec<u8>,
    abilities: Abilities,
    over_sockets: bool,
    /// Whether UCX is given the caller's memory, for bulk frames, puts and gets.
    lends: bool,
    /// Whether a key may go on working when its memory has been unmapped.
    caches: bool,
    /// Shared with UCX's callbacks, and with nothing else.
    inbox: Rc<Inbox>,
    peers: Peers<Connection>,
    /// The open endpoints of former peers, oldest first.
    retired: VecDeque<sys::ucp_ep_h>,
    /// The latest peers that were removed with no endpoint made.
    unopened: VecDeque<PeerIndex>,
    pending: Vec<Pending>,
    /// Whether something in `pending` may have finished.
    stirred: bool,
    /// The peers whose last frame may have filled its socket.
    unchased: Vec<PeerIndex>,
    spare_buffers: Vec<Vec<u8>>,
    registrations: Registrations<memory::Registration>,
    keys: Keys<sys::ucp_rkey_h>,
    context: Context,
}

// SAFETY: the worker is in serialized mode, so any one thread at a time may use it, and the `Rc` is
// never cloned.
unsafe impl Send for UcxLink {}

impl UcxLink {
    pub(crate) fn open(context: Context, identity: Identity, wire: Wire) -> Result<Self, String> {
        let params = sys::ucp_worker_params {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut worker = ptr::null_mut();
        // SAFETY: the context is live, and the mask names the fields that are set.
        context.call("make a worker", |api| unsafe {
            api.ucp_worker_create(context.handle, &params, &mut worker)
        })?;
        let over_sockets = matches!(wire, Wire::Sockets { .. });
        let lends = !matches!(wire, Wire::Sockets { lends: false });
        let mut abilities = Abilities::frames(if lends { SEGMENT } else { MAX_BODY });
        (abilities.bulk, abilities.min_registration) = match wire {
            Wire::Sockets { lends } => (lends, None),
            Wire::Card {
                caches,
                min_registration,
            } => (caches, Some(min_registration)),
        };
        abilities.copies_on_cpu = over_sockets;
        // Over RDMA that takes UCX's slow keepalive, and its sockets live on in a peer's children.
        abilities.reports_death = false;
        let mut link = Self {
            worker,
            descriptor: -1,
            address: Vec::new(),
            abilities,
            over_sockets,
            inbox: Rc::new(Inbox::new(identity)),
            peers: Peers::new(over_sockets),
            lends,
            caches: matches!(wire, Wire::Card { caches: true, .. }),
            retired: VecDeque::new(),
            unopened: VecDeque::new(),
            pending: Vec::new(),
            stirred: false,
            unchased: Vec::new(),
            spare_buffers: Vec::new(),
            registrations: Registrations::default(),
            keys: Keys::default(),
            context,
        };
        let (context, handler) = (&link.context, link.inbox.message_handler());
        let (mut address, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the worker is live, the inbox outlives it, and the address is copied before release.
        unsafe {
            context.call("receive messages", |api| {
                api.ucp_worker_set_am_recv_handler(worker, &handler)
            })?;
            context.call("give a descriptor", |api| {
                api.ucp_worker_get_efd(worker, &mut link.descriptor)
            })?;
            context.call("give its address", |api| {
                api.ucp_worker_get_address(worker, &mut address, &mut len)
            })?;
            link.address = seal(ADDRESS_FORMAT, slice::from_raw_parts(address.cast(), len));
            context.with(|api| api.ucp_worker_release_address(worker, address));
        }
        Ok(link)
    }

    /// The peer with its endpoint, unless it has failed.
    #[inline]
    fn connected(&mut self, peer: PeerIndex) -> Option<&mut Peer<Connection>> {
        if self.peers.live(peer)?.own.endpoint.is_null() {
            self.connect(peer)?;
        }
        self.peers.get(peer)
    }

    #[cold]
    fn fail_with(&mut self, index: PeerIndex, status: sys::ucs_status_t) {
        let Some(peer) = self.peers.get(index).filter(|peer| !peer.is_cut()) else {
            return;
        };
        peer.own.broken = true;
        let words = self.context.library.explain(status);
        let cause = note_shortage(format!("UCX lost the connection: {words}"));
        let error = match status {
            sys::UCS_ERR_CONNECTION_RESET => LinkError::hang_up(cause),
            _ => LinkError::new(cause),
        };
        self.peers.fail(index, error);
    }

    #[inline]
    fn read_first(&mut self) {
        let batches = self.peers.batches_to_read(mca_sys::coarse);
        (0..batches).take_while(|_| self.progress(None)).count();
    }

    /// Numbers a message for a peer, or else gives what the caller should answer. With the header
    /// come the endpoint, and whether no earlier operation is unfinished.
    #[inline(always)]
    fn next_message(
        &mut self,
        index: PeerIndex,
        kind: u8,
        head: Head,
        len: usize,
    ) -> Result<([u8; HEADER], sys::ucp_ep_h, bool), bool> {
        self.read_first();
        let peer = match self.peers.live(index) {
            Some(peer) if !peer.own.endpoint.is_null() => peer,
            _ => self.connected(index).ok_or(true)?,
        };
        if !peer.has_room() {
            return Err(false);
        }
        let message = (
            peer.header(kind, head),
            peer.own.endpoint,
            peer.pending == 0,
        );
        let wants_flush = peer.sent_frame(len);
        let may_fill = kind != FLUSH && !peer.fits_kernel() && self.over_sockets;
        if may_fill && !self.unchased.contains(&index) {
            self.unchased.push(index);
        }
        if wants_flush {
            self.peers.flush_soon(index);
        }
        Ok(message)
    }

    /// Sends a copy of the next message in a peer's sequence. False means no room.
    #[inline(always)]
    fn send_in_turn(&mut self, peer: PeerIndex, kind: u8, head: Head, body: &[u8]) -> bool {
        let (header, endpoint, is_idle) = match self.next_message(peer, kind, head, body.len()) {
            Ok(message) => message,
            Err(answer) => return answer,
        };
        if is_idle {
            let mut at_once = request::flags(sys::UCP_AM_SEND_FLAG_EAGER);
            at_once.op_attr_mask |= sys::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
            // SAFETY: with that flag UCX copies the bytes now or refuses, and makes no request.
            let refusal = self.context.with(|api| unsafe {
                api.ucp_am_send_nbx(
                    endpoint,
                    MESSAGE_ID,
                    header.as_ptr().cast(),
                    HEADER,
                    body.as_ptr().cast(),
                    body.len(),
                    &at_once,
                )
            });
            if refusal.is_null() {
                return true;
            }
        }
        // SAFETY: nothing is lent.
        unsafe { self.send_buffered(peer, endpoint, [&header, body], None, Purpose::Nothing) };
        true
    }

    /// Starts an active message whose header, and for a frame its body, UCX reads from a spare buffer.
    ///
    /// # Safety
    ///
    /// `lent` must stay readable until the request finishes or the peer is removed.
    unsafe fn send_buffered(
        &mut self,
        peer: PeerIndex,
        endpoint: sys::ucp_ep_h,
        parts: [&[u8]; 2],
        lent: Option<Span>,
        purpose: Purpose,
    ) {
        let mut buffer = self.spare_buffers.pop().unwrap_or_default();
        buffer.clear();
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        let copied = &mut buffer[HEADER..];
        let body = lent.unwrap_or(Span::new(copied.as_mut_ptr(), copied.len()));
        let protocol = if matches!(purpose, Purpose::Token(_)) && body.len() > SEGMENT {
            sys::UCP_AM_SEND_FLAG_RNDV
        } else {
            sys::UCP_AM_SEND_FLAG_EAGER
        };
        // SAFETY: the buffer stays with the request, and the caller vouches for what is lent.
        let started = self.context.with(|api| unsafe {
            let header = buffer.as_ptr().cast();
            api.ucp_am_send_nbx(
                endpoint,
                MESSAGE_ID,
                header,
                HEADER,
                body.start().cast(),
                body.len(),
                &request::flags(protocol),
            )
        });
        let request = Request::new(started);
        if matches!(
            (&request, &purpose),
            (Request::Ended(sys::UCS_OK), Purpose::Nothing)
        ) {
            return self.spare_buffers.push(buffer);
        }
        self.track(Pending {
            buffer,
            ..Pending::new(request, peer, purpose)
        });
    }
}

impl Link for UcxLink {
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
        !self.is_borrowing(peer)
    }

    fn remove_peer(&mut self, peer: PeerIndex) {
        // Only a caller that has not drained the peer waits here. Nothing else would be safe.
        while !self.drain_peer(peer) {
            self.progress(None);
        }
        for key in self.keys.remove_peer(peer) {
            self.destroy_key(key);
        }
        self.forget(peer);
    }

    fn send(&mut self, peer: PeerIndex, head: Head, body: &[u8]) -> bool {
        self.send_in_turn(peer, FRAME, head, body)
    }

    unsafe fn send_bulk(&mut self, peer: PeerIndex, head: Head, body: Span, token: u64) -> bool {
        let (header, endpoint, _) = match self.next_message(peer, BULK, head, body.len()) {
            Ok(message) => message,
            Err(answer) => return answer,
        };
        self.note_loan(peer);
        // SAFETY: the caller lends `body` on the same terms.
        unsafe {
            let (copied, lent) = match !self.caches || self.can_register(body) {
                true => (&[][..], Some(body)),
                false => (slice::from_raw_parts(body.start(), body.len()), None),
            };
            self.send_buffered(
                peer,
                endpoint,
                [&header, copied],
                lent,
                Purpose::Token(token),
            );
        }
        true
    }

    fn holds(&self, peer: PeerIndex) -> bool {
        self.peers.holds(peer) || self.unchased.contains(&peer)
    }

    fn settled(&mut self, peer: PeerIndex) -> bool {
        self.confirm(peer);
        self.peers.settled(peer)
    }

    fn tick(&mut self, now: Duration) {
        self.peers.tick(
            now,
            &self.inbox.sequencer.borrow(),
            mca_sys::lack_of_descriptors,
        );
        self.stirred = true;
        for _ in 0..self.peers.laden() {
            if let Some(peer) = self.peers.next_laden() {
                self.confirm(peer);
            }
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        self.receive(sink);
        while let Some(peer) = self.unchased.pop() {
            self.chase(peer);
        }
        if self.stirred {
            self.reap(sink);
        }
        if self.peers.has_failures() || !self.inbox.broken.borrow().is_empty() {
            self.report_failures(sink);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the worker owns it, and lives as long as the link.
        Some(unsafe { BorrowedFd::borrow_raw(self.descriptor) })
    }

    fn arm(&mut self) -> Sleep {
        // UCX may be armed only when progress has nothing left to do.
        let busy = self.progress(None)
            || !self.unchased.is_empty()
            || self.any_finished()
            || self.peers.has_failures()
            || !self.inbox.is_idle();
        // SAFETY: the worker is live.
        let arm = |api: &sys::Ucp| unsafe { api.ucp_worker_arm(self.worker) };
        let is_awaited = |pending: &Pending| match pending.purpose {
            Purpose::Receipt => false,
            Purpose::Borrow => true,
            _ => pending.peer.is_some_and(|peer| self.holds(peer)),
        };
        if busy || self.context.with(arm) != sys::UCS_OK {
            Sleep::No
        } else if !self.pending.iter().any(is_awaited) {
            Sleep::UntilReadable
        } else {
            // Not every transport signals room to send, or the end of a close.
            Sleep::AtMost(Duration::from_millis(1))
        }
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        if self.lends { Some(self) } else { None }
    }
}
