//! Parting with peers.

use std::time::{Duration, Instant};
use std::{mem, ptr};

use mca_core::link::{PeerIndex, RemoteMemory};
use mca_core::log;

use super::UcxLink;
use super::request::{self, Pending, Purpose, Request};
use crate::sys;

impl UcxLink {
    /// Stops hearing a peer, and gets back all that was lent for it.
    pub(super) fn disconnect(&mut self, index: PeerIndex) {
        let Some(peer) = self.peers.get_mut(index as usize).and_then(Option::as_mut) else {
            return;
        };
        peer.failed = true;
        self.inbox.sequencer.borrow_mut().ignore(&peer.outbound);
        let endpoint = mem::replace(&mut peer.endpoint, ptr::null_mut());
        if endpoint.is_null() {
            return;
        }
        // UCX's TCP transport uses freed memory if it is closed with a write half done, and the
        // peer then closes too. With nothing lent, the endpoint can wait for the peer to go first.
        if !self.lends && !peer.broken {
            return self.retired.push(endpoint);
        }
        let cut = self
            .pending
            .extract_if(.., |pending| pending.peer == index)
            .collect();
        self.close(&[endpoint], cut);
        self.release_keys(index);
    }

    /// Closes `endpoint` if it belongs to a former peer.
    pub(super) fn close_retired(&mut self, endpoint: sys::ucp_ep_h) {
        if let Some(at) = self.retired.iter().position(|&retired| retired == endpoint) {
            self.retired.swap_remove(at);
            self.close(&[endpoint], Vec::new());
        }
    }

    /// Closes endpoints by force, and waits for their operations, which are `cut`.
    fn close(&mut self, endpoints: &[sys::ucp_ep_h], mut cut: Vec<Pending>) {
        let force = request::flags(sys::UCP_EP_CLOSE_FLAG_FORCE);
        for &endpoint in endpoints {
            // SAFETY: the endpoint is live, and the caller has forgotten it.
            let closing = self
                .context
                .with(|api| unsafe { api.ucp_ep_close_nbx(endpoint, &force) });
            cut.push(Pending::new(
                Request::new(closing),
                PeerIndex::MAX,
                Purpose::Nothing,
            ));
        }
        // A forced close needs nothing of the peer, so the deadline is only against a fault in UCX.
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            cut.retain_mut(|pending| pending.request.finish(&self.context).is_none());
            if cut.is_empty() || Instant::now() > deadline {
                break;
            }
            self.progress(None);
        }
        if !cut.is_empty() {
            log!(
                self.context.listener.log,
                ERROR,
                "UCX has not ended {} operations of a closed endpoint",
                cut.len()
            );
            mem::forget(cut);
        }
        self.inbox
            .broken
            .borrow_mut()
            .retain(|(broken, _)| !endpoints.contains(broken));
    }
}

impl Drop for UcxLink {
    fn drop(&mut self) {
        let mut endpoints = mem::take(&mut self.retired);
        endpoints.extend(self.peers.drain(..).flatten().map(|peer| peer.endpoint));
        endpoints.retain(|endpoint| !endpoint.is_null());
        let cut = mem::take(&mut self.pending);
        self.close(&endpoints, cut);
        let keys: Vec<_> = self.keys.keys().copied().collect();
        keys.into_iter().for_each(|key| self.release(0, key));
        let waiting = self.inbox.sequencer.borrow_mut().abandon();
        waiting.into_iter().for_each(|body| self.discard(body));
        // SAFETY: nothing uses the worker after this.
        self.context
            .with(|api| unsafe { api.ucp_worker_destroy(self.worker) });
        let registered: Vec<_> = self.registrations.keys().copied().collect();
        registered
            .into_iter()
            .for_each(|name| self.deregister(name));
    }
}
