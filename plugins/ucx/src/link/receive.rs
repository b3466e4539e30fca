//! What UCX's callbacks bring: messages and broken endpoints.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use mca_core::link::sequence::{Landing, Sequencer};
use mca_core::link::{Identity, LinkError, Sink};

use super::request::{Pending, Purpose, Request, on_host};
use super::{BULK, FRAME, MAX_BODY, MESSAGE_ID, UcxLink};
use crate::sys;

/// The body of a bulk frame.
pub(super) enum Body {
    /// A short one, which came with its header.
    Here(Vec<u8>),
    /// UCX's descriptor for fetching it.
    AtSender(*mut c_void),
}

/// The part of a link that callbacks reach. It is never borrowed across a call into UCX.
pub(super) struct Inbox {
    pub(super) sequencer: RefCell<Sequencer<Body>>,
    pub(super) broken: RefCell<Vec<(sys::ucp_ep_h, sys::ucs_status_t)>>,
    /// Points at a `&mut dyn Sink` during a poll, so that frames need no copy.
    sink: Cell<Option<NonNull<c_void>>>,
}

impl Inbox {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            sequencer: RefCell::new(Sequencer::new(identity)),
            broken: RefCell::default(),
            sink: Cell::new(None),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.sequencer.borrow().is_idle() && self.broken.borrow().is_empty()
    }

    fn take<T>(&self, next: fn(&mut Sequencer<Body>) -> Option<T>) -> Option<T> {
        next(&mut self.sequencer.borrow_mut())
    }

    pub(super) fn message_handler(&self) -> sys::ucp_am_handler_param {
        let fields = sys::UCP_AM_HANDLER_PARAM_FIELD_ID
            | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
            | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG;
        sys::ucp_am_handler_param {
            field_mask: fields.into(),
            id: MESSAGE_ID,
            flags: sys::UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: ptr::from_ref(self).cast_mut().cast(),
        }
    }

    pub(super) fn error_handler(&self) -> sys::ucp_err_handler {
        sys::ucp_err_handler {
            cb: Some(on_error),
            arg: ptr::from_ref(self).cast_mut().cast(),
        }
    }
}

/// # Safety
///
/// `start` must point at `len` bytes, unless there are none.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    if len == 0 {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(start.cast(), len) }
    }
}

unsafe extern "C" fn on_message(
    inbox: *mut c_void,
    header: *const c_void,
    header_len: usize,
    data: *mut c_void,
    len: usize,
    param: *const sys::ucp_am_recv_param,
) -> sys::ucs_status_t {
    // SAFETY: UCX passes back our inbox, with a header and parameters that last for this call.
    let (inbox, header, param) =
        unsafe { (&*inbox.cast::<Inbox>(), bytes(header, header_len), &*param) };
    let mut sequencer = inbox.sequencer.borrow_mut();
    let Some((header, _)) = sequencer.read(header) else {
        return sys::UCS_OK;
    };
    if param.recv_attr & u64::from(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 {
        if header.kind != BULK {
            return sys::UCS_OK;
        }
        sequencer.bulk(header, len, Body::AtSender(data));
        return sys::UCS_INPROGRESS;
    }
    // SAFETY: outside a rendezvous, `data` is the body.
    let body = unsafe { bytes(data, len) };
    match header.kind {
        FRAME if len <= MAX_BODY => {
            // SAFETY: it is set only while `progress` holds the sink and leaves it alone.
            let sink = inbox
                .sink
                .get()
                .map(|sink| unsafe { &mut **sink.cast::<&mut dyn Sink>().as_ptr() });
            sequencer.frame(header, body, sink);
        }
        BULK if len <= MAX_BODY => sequencer.bulk(header, len, Body::Here(body.to_vec())),
        _ => sequencer.other(header),
    }
    sys::UCS_OK
}

unsafe extern "C" fn on_error(
    inbox: *mut c_void,
    endpoint: sys::ucp_ep_h,
    status: sys::ucs_status_t,
) {
    // SAFETY: UCX passes back our inbox, from the thread that makes progress.
    unsafe { &*inbox.cast::<Inbox>() }
        .broken
        .borrow_mut()
        .push((endpoint, status));
}

impl UcxLink {
    /// Lets UCX work, and says whether it did any. With no sink, frames are kept for the next poll.
    #[inline]
    pub(super) fn progress(&mut self, mut sink: Option<&mut dyn Sink>) -> bool {
        self.inbox
            .sink
            .set(sink.as_mut().map(|sink| NonNull::from(sink).cast()));
        // SAFETY: the worker is live.
        let worked = self
            .context
            .with(|api| unsafe { api.ucp_worker_progress(self.worker) })
            != 0;
        self.inbox.sink.set(None);
        self.stirred |= worked;
        worked
    }

    #[inline]
    pub(super) fn receive(&mut self, sink: &mut dyn Sink) -> bool {
        let worked = self.progress(Some(sink));
        if !self.inbox.sequencer.borrow().is_idle() {
            self.catch_up(sink);
        }
        worked
    }

    fn catch_up(&mut self, sink: &mut dyn Sink) {
        self.inbox.sequencer.borrow_mut().deliver(sink);
        // UCX reports a peer's death, and lets its transfers be cut, only through an endpoint of ours.
        while let Some(peer) = self.inbox.take(Sequencer::newly_heard) {
            if let Some(peer) = self.connected(peer) {
                // It may send bulk frames, or use a key from before a renewal.
                (peer.was_heard, peer.own.may_borrow) = (true, true);
            }
        }
        while let Some(landing) = self.inbox.take(Sequencer::landing) {
            self.land(landing, sink);
        }
        while let Some((peer, notice)) = self.inbox.take(Sequencer::notice) {
            self.heed(peer, notice);
        }
    }

    fn land(&mut self, landing: Landing<Body>, sink: &mut dyn Sink) {
        let Landing {
            peer,
            head,
            span,
            handle,
        } = landing;
        let Some(peer) = peer else {
            return self.discard(handle);
        };
        let Some(span) = span else {
            self.peers.fail(
                peer,
                LinkError::new("it sent a bulk frame that nobody expects"),
            );
            return self.discard(handle);
        };
        match handle {
            Body::Here(body) => {
                // SAFETY: the sink lends the span, which is as long as the body.
                unsafe { ptr::copy_nonoverlapping(body.as_ptr(), span.start(), span.len()) };
                sink.placed(peer, head, span.len());
            }
            Body::AtSender(descriptor) if self.connected(peer).is_some() => {
                // SAFETY: the descriptor is unused, and the span is lent until the request is reported.
                let started = self.context.with(|api| unsafe {
                    api.ucp_am_recv_data_nbx(
                        self.worker,
                        descriptor,
                        span.start().cast(),
                        span.len(),
                        &on_host(),
                    )
                });
                self.track(Pending::new(
                    Request::new(started),
                    peer,
                    Purpose::Placed(head, span.len()),
                ));
            }
            Body::AtSender(_) => self.discard(handle),
        }
    }

    pub(super) fn discard(&self, body: Body) {
        if let Body::AtSender(descriptor) = body {
            // SAFETY: `on_message` kept the descriptor, and this is its one use.
            self.context
                .with(|api| unsafe { api.ucp_am_data_release(self.worker, descriptor) });
        }
    }

    #[cold]
    pub(super) fn report_failures(&mut self, sink: &mut dyn Sink) {
        // A send can fail while the peer's last words are still unread.
        for _ in 0..1024 {
            if !self.receive(sink) {
                break;
            }
        }
        self.reap(sink);
        for (endpoint, status) in self.inbox.broken.take() {
            let owner = self
                .peers
                .iter()
                .find(|(_, peer)| peer.endpoint == endpoint);
            match owner {
                Some((peer, _)) => self.fail_with(peer, status),
                None => self.close_retired(endpoint),
            }
        }
        while let Some((peer, error)) = self.peers.next_failure() {
            self.cut(peer);
            sink.failed(peer, error);
        }
    }
}
