//! Operations that UCX has started and the link has yet to report.

use std::ffi::c_void;
use std::mem;
use std::ptr::{self, NonNull};

use mca_core::link::sequence::{FLUSH, HEADER, Notice, RECEIPT};
use mca_core::link::{Head, PeerIndex, Sink};

use super::{CHASER, MAX_BODY, UcxLink};
use crate::context::Context;
use crate::sys;

/// Buffers kept for reuse, past which they are freed.
const MAX_SPARE: usize = 256;

/// The parameters of a call on host memory, with no callback. Unless it is told the kind, UCX may ask CUDA.
#[inline]
pub(super) fn on_host() -> sys::ucp_request_param_t {
    sys::ucp_request_param_t {
        op_attr_mask: sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        memory_type: sys::UCS_MEMORY_TYPE_HOST,
        ..Default::default()
    }
}

/// The same, with these flags.
#[inline]
pub(super) fn flags(flags: u32) -> sys::ucp_request_param_t {
    let mut params = on_host();
    params.op_attr_mask |= sys::UCP_OP_ATTR_FIELD_FLAGS;
    sys::ucp_request_param_t { flags, ..params }
}

pub(super) enum Request {
    Running(NonNull<c_void>),
    Ended(sys::ucs_status_t),
}

impl Request {
    /// Reads what a non-blocking call returned: null, a small negative status, or a request.
    #[inline]
    pub(super) fn new(returned: sys::ucs_status_ptr_t) -> Self {
        let status = returned.addr() as isize;
        match NonNull::new(returned) {
            Some(request) if !(isize::from(sys::UCS_ERR_LAST)..0).contains(&status) => {
                Self::Running(request)
            }
            _ => Self::Ended(status as sys::ucs_status_t),
        }
    }

    /// Its status, once it has ended.
    #[inline]
    pub(super) fn finish(&mut self, context: &Context) -> Option<sys::ucs_status_t> {
        let request = match *self {
            Self::Ended(status) => return Some(status),
            Self::Running(request) => request.as_ptr(),
        };
        let api = &context.library.api;
        // SAFETY: a request lives until it is freed, and is forgotten then.
        let status = unsafe { api.ucp_request_check_status(request) };
        (status != sys::UCS_INPROGRESS).then(|| {
            *self = Self::Ended(status);
            // SAFETY: as above.
            unsafe { api.ucp_request_free(request) };
            status
        })
    }
}

/// What the sink hears when a request succeeds.
pub(super) enum Purpose {
    Nothing,
    /// A flush for the peer's receipts, which holds nothing back.
    Receipt,
    /// Nothing, but lent memory is in use until it ends.
    Borrow,
    Token(u64),
    Placed(Head, usize),
}

pub(super) struct Pending {
    pub(super) request: Request,
    /// `None` once the peer is removed.
    pub(super) peer: Option<PeerIndex>,
    /// The retired endpoint that it keeps open, or null.
    pub(super) retired: sys::ucp_ep_h,
    pub(super) purpose: Purpose,
    /// Bytes that UCX reads meanwhile.
    pub(super) buffer: Vec<u8>,
}

impl Pending {
    /// The peer whose count of operations it is in.
    fn holder(&self) -> Option<PeerIndex> {
        self.peer
            .filter(|_| !matches!(self.purpose, Purpose::Receipt))
    }

    /// Keeps its end from the sink.
    pub(super) fn silence(&mut self) {
        if matches!(self.purpose, Purpose::Token(_) | Purpose::Placed(..)) {
            self.purpose = Purpose::Borrow;
        }
    }

    pub(super) fn new(
        request: Request,
        peer: impl Into<Option<PeerIndex>>,
        purpose: Purpose,
    ) -> Self {
        Self {
            request,
            peer: peer.into(),
            retired: ptr::null_mut(),
            purpose,
            buffer: Vec::new(),
        }
    }
}

impl UcxLink {
    pub(super) fn track(&mut self, pending: Pending) {
        if let Some(peer) = pending.holder().and_then(|peer| self.peers.get(peer)) {
            peer.pending += 1;
        }
        self.pending.push(pending);
        self.stirred = true;
    }

    /// A request that ends when all earlier operations have taken effect at the peer.
    pub(super) fn flush_endpoint(&self, endpoint: sys::ucp_ep_h) -> Request {
        // SAFETY: the endpoint is a connected peer's.
        Request::new(
            self.context
                .with(|api| unsafe { api.ucp_ep_flush_nbx(endpoint, &Default::default()) }),
        )
    }

    /// Asks a peer to confirm what it has been sent, unless it is being asked.
    ///
    /// Over TCP, UCX flushes by a put, and 1.13 aborts if the answer to that comes behind a failure.
    pub(super) fn confirm(&mut self, index: PeerIndex) {
        if !(self.peers.live(index)).is_some_and(|peer| peer.wants_flush()) {
            return;
        }
        let over_sockets = self.over_sockets;
        if over_sockets && !self.send_in_turn(index, FLUSH, [0; 2], &[]) {
            return self.peers.flush_soon(index);
        }
        if let Some(peer) = self.peers.begin_flush(index).filter(|_| !over_sockets) {
            let endpoint = peer.endpoint;
            let request = self.flush_endpoint(endpoint);
            self.track(Pending::new(request, index, Purpose::Receipt));
        }
    }

    /// Over TCP, UCX calls a message sent when it has kept the part that the socket had no room for. It takes no
    /// other until that has gone, so an empty one behind it shows when that is.
    pub(super) fn chase(&mut self, index: PeerIndex) {
        self.read_first();
        let Some(peer) = self.peers.live(index).filter(|peer| !peer.fits_kernel()) else {
            return;
        };
        // A flush does as well, and its receipt spares the next frames this.
        if peer.wants_flush() && peer.has_room() {
            return self.confirm(index);
        }
        let (header, to) = (peer.header(CHASER, [0; 2]), peer.own.endpoint);
        // SAFETY: nothing is lent.
        unsafe { self.send_buffered(index, to, [&header, &[]], None, Purpose::Nothing) };
    }

    pub(super) fn heed(&mut self, index: PeerIndex, notice: Notice) {
        let number = match notice {
            Notice::Flush(number) => number,
            Notice::Receipt(_) => return self.peers.end_flush(index),
            // UCX itself says when a body has been fetched.
            Notice::Fetched(_) => return,
        };
        self.read_first();
        if let Some(peer) = self.connected(index) {
            let (header, to) = (peer.header(RECEIPT, [number.into(), 0]), peer.own.endpoint);
            // SAFETY: nothing is lent.
            unsafe { self.send_buffered(index, to, [&header, &[]], None, Purpose::Nothing) };
        }
    }

    pub(super) fn any_finished(&mut self) -> bool {
        let context = &self.context;
        let finished = self
            .pending
            .iter_mut()
            .any(|pending| pending.request.finish(context).is_some());
        self.stirred |= finished;
        finished
    }

    /// Reports the requests that have ended.
    pub(super) fn reap(&mut self, sink: &mut dyn Sink) {
        self.stirred = false;
        let mut all = mem::take(&mut self.pending);
        all.retain_mut(|pending| {
            let Some(status) = pending.request.finish(&self.context) else {
                return true;
            };
            if let Some(peer) = pending.holder().and_then(|peer| self.peers.get(peer)) {
                peer.pending -= 1;
            }
            match (pending.peer, &pending.purpose) {
                (Some(peer), _) if status != sys::UCS_OK => self.fail_with(peer, status),
                (None, _) | (_, Purpose::Nothing | Purpose::Borrow) => {}
                (Some(peer), Purpose::Receipt) => self.peers.end_flush(peer),
                (Some(_), &Purpose::Token(token)) => sink.done(token, 0),
                (Some(peer), &Purpose::Placed(head, len)) => sink.placed(peer, head, len),
            }
            if (1..=HEADER + MAX_BODY).contains(&pending.buffer.len())
                && self.spare_buffers.len() < MAX_SPARE
            {
                self.spare_buffers.push(mem::take(&mut pending.buffer));
            }
            false
        });
        self.pending = all;
    }
}
