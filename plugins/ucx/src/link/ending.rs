//! Parting with peers.

use std::time::{Duration, Instant};
use std::{mem, ptr};

use mca_core::link::PeerIndex;
use mca_core::log;

use super::UcxLink;
use super::request::{self, Pending, Purpose, Request};
use crate::sys;

/// How many endpoints of former peers stay open with nothing left to send.
const MAX_RETIRED: usize = 32;
/// A forced close needs nothing of the peer, so this is only against a fault in UCX.
const CLOSE_TIME: Duration = Duration::from_secs(5);

impl UcxLink {
    pub(super) fn note_loan(&mut self, index: PeerIndex) {
        if let Some(peer) = self.peers.get(index) {
            peer.own.may_borrow = true;
        }
    }

    /// Stops hearing a peer, and asks for all that was lent for it.
    pub(super) fn cut(&mut self, index: PeerIndex) {
        let Some(peer) = self
            .peers
            .cut(index, &mut self.inbox.sequencer.borrow_mut())
        else {
            return;
        };
        let endpoint = mem::replace(&mut peer.endpoint, ptr::null_mut());
        if endpoint.is_null() {
            return;
        }
        if self.lends && peer.may_borrow {
            for pending in self
                .pending
                .iter_mut()
                .filter(|pending| pending.peer == Some(index))
            {
                pending.silence();
            }
            self.close(Some(index), endpoint, Purpose::Borrow);
        } else if peer.broken {
            self.close(None, endpoint, Purpose::Nothing);
        } else {
            self.retire(index, endpoint);
        }
    }

    /// Whether UCX, or the peer through it, may still touch memory lent for a peer that is cut.
    pub(super) fn is_borrowing(&mut self, index: PeerIndex) -> bool {
        self.pending.iter_mut().any(|pending| {
            pending.peer == Some(index)
                && matches!(pending.purpose, Purpose::Borrow)
                && pending.request.finish(&self.context).is_none()
        })
    }

    /// Leaves an endpoint with nothing lent open, until UCX gives it up or its last operations are long past.
    ///
    /// A forced close is unsafe in two states. UCX's TCP uses freed memory if a write is half done and the peer then
    /// closes too. Its UD, by which cards connect, keeps an unanswered request that it aborts on resending.
    pub(super) fn retire(&mut self, index: PeerIndex, endpoint: sys::ucp_ep_h) {
        for pending in self.pending.iter_mut().filter(|it| it.peer == Some(index)) {
            pending.retired = endpoint;
        }
        self.retired.push_back(endpoint);
        for at in (0..self.retired.len().saturating_sub(MAX_RETIRED)).rev() {
            let endpoint = self.retired[at];
            if self
                .pending
                .iter()
                .all(|pending| pending.retired != endpoint)
            {
                self.retired.remove(at);
                self.close(None, endpoint, Purpose::Nothing);
            }
        }
    }

    /// Closes `endpoint` if it belongs to a former peer.
    pub(super) fn close_retired(&mut self, endpoint: sys::ucp_ep_h) {
        let at = self.retired.iter().position(|&retired| retired == endpoint);
        if let Some(endpoint) = at.and_then(|at| self.retired.remove(at)) {
            self.close(None, endpoint, Purpose::Nothing);
        }
    }

    /// Starts to close an endpoint by force, which ends its operations.
    pub(super) fn close(
        &mut self,
        peer: Option<PeerIndex>,
        endpoint: sys::ucp_ep_h,
        purpose: Purpose,
    ) {
        let force = request::flags(sys::UCP_EP_CLOSE_FLAG_FORCE);
        // SAFETY: the endpoint is live, and the caller uses it no more.
        let closing = self
            .context
            .with(|api| unsafe { api.ucp_ep_close_nbx(endpoint, &force) });
        self.track(Pending::new(Request::new(closing), peer, purpose));
        // UCX reports nothing more of it, and may give its address to another.
        let mut broken = self.inbox.broken.borrow_mut();
        broken.retain(|&(broken, _)| broken != endpoint);
    }
}

impl Drop for UcxLink {
    fn drop(&mut self) {
        let mut open = mem::take(&mut self.retired);
        open.extend(self.peers.iter().map(|(_, peer)| peer.endpoint));
        for endpoint in open.into_iter().filter(|open| !open.is_null()) {
            self.close(None, endpoint, Purpose::Nothing);
        }
        let deadline = Instant::now() + CLOSE_TIME;
        loop {
            self.pending
                .retain_mut(|pending| pending.request.finish(&self.context).is_none());
            if self.pending.is_empty() {
                break;
            } else if Instant::now() > deadline {
                let (log, count) = (&self.context.listener.log, self.pending.len());
                log!(
                    log,
                    ERROR,
                    "UCX has not ended {count} operations of closed endpoints"
                );
                break;
            }
            self.progress(None);
        }
        self.keys.drain().for_each(|key| self.destroy_key(key));
        let waiting = self.inbox.sequencer.borrow_mut().abandon();
        waiting.into_iter().for_each(|body| self.discard(body));
        // SAFETY: nothing uses the worker after this, and with it goes any operation that is left.
        self.context
            .with(|api| unsafe { api.ucp_worker_destroy(self.worker) });
        self.registrations
            .drain()
            .for_each(|registration| self.unmap(registration));
    }
}
