//! Meeting a peer, for the first time or anew.
//!
//! UCX joins the nth endpoint that one worker makes for another to the nth in return. So each end
//! makes exactly one between two renewals, if only to retire it. Otherwise a new endpoint would be
//! joined to one that its peer has given up.

use std::ptr;

use mca_core::link::sequence::unseal;
use mca_core::link::{Identity, LinkError, PeerIndex};
use mca_sys::note_shortage;

use super::{ADDRESS_FORMAT, Connection, UcxLink};
use crate::sys;

/// Most peers are removed for good, so only the latest are remembered.
const MAX_UNOPENED: usize = 1024;

impl UcxLink {
    pub(super) fn meet(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> Result<(), LinkError> {
        let address = unseal(ADDRESS_FORMAT, address)
            .ok_or_else(|| LinkError::new("its ucx address is damaged, or from another version"))?;
        if let Some(at) = self.unopened.iter().rposition(|&other| other == peer) {
            self.unopened.remove(at);
            // One that fails has been counted all the same.
            if let Ok(endpoint) = self.open_endpoint(address) {
                self.retire(peer, endpoint);
            }
        }
        let outbound = self.inbox.sequencer.borrow_mut().add(peer, identity, salt);
        let connection = Connection {
            address: address.to_vec(),
            endpoint: ptr::null_mut(),
            broken: false,
            was_opened: false,
            may_borrow: false,
        };
        self.peers.add(peer, outbound, connection);
        Ok(())
    }

    /// Drops what is kept for a peer that is drained.
    pub(super) fn forget(&mut self, peer: PeerIndex) {
        if self.peers.remove(peer).is_some_and(|it| !it.was_opened) {
            if self.unopened.len() == MAX_UNOPENED {
                self.unopened.pop_front();
            }
            self.unopened.push_back(peer);
        }
        // What is left of its requests must not count against a renewed peer.
        for pending in &mut self.pending {
            pending.peer.take_if(|owner| *owner == peer);
        }
    }

    #[cold]
    pub(super) fn connect(&mut self, index: PeerIndex) -> Option<()> {
        let peer = &mut self.peers.get(index)?.own;
        peer.was_opened = true;
        let address = peer.address.clone();
        let made = self.open_endpoint(&address);
        let failed = |cause| self.peers.fail(index, LinkError::new(note_shortage(cause)));
        let endpoint = made.map_err(failed).ok()?;
        self.peers.get(index)?.own.endpoint = endpoint;
        Some(())
    }

    fn open_endpoint(&self, address: &[u8]) -> Result<sys::ucp_ep_h, String> {
        let fields = sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
            | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let params = sys::ucp_ep_params {
            field_mask: fields.into(),
            address: address.as_ptr().cast(),
            err_mode: sys::UCP_ERR_HANDLING_MODE_PEER,
            err_handler: self.inbox.error_handler(),
            ..Default::default()
        };
        let mut endpoint = ptr::null_mut();
        // SAFETY: the address passed its checksum, and the inbox outlives the worker.
        self.context.call("reach it", |api| unsafe {
            api.ucp_ep_create(self.worker, &params, &mut endpoint)
        })?;
        Ok(endpoint)
    }
}
