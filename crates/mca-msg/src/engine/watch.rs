//! Opening the watch, and telling a reset of it from a death.
//!
//! A hang-up makes the peer suspect, and the watch is dialled again. The host of a dead peer refuses
//! that call. The host of one that computes takes it.

use mca_core::link::LinkError;
use mca_core::log;

use super::Engine;
use crate::message::Peer;
use crate::state::State;
use crate::state::bond::salt;
use crate::state::watch::Dial;
use crate::wire;

impl Engine {
    /// Opens the connection, if one is owed.
    pub(super) fn dial_watch(&mut self, peer: Peer) {
        let them = &mut self.state.peers[peer];
        let lane = them.watch.as_ref().and_then(|it| them.lane_on(it.link));
        let path = them.bond.as_ref().zip(lane).map(|(it, at)| &it.paths[at]);
        let Some(watch) = them.watch.as_deref_mut() else {
            return;
        };
        let link = &mut self.links[watch.link].link;
        if watch.dial == Dial::Renewing && link.drain_peer(peer) {
            link.remove_peer(peer);
            watch.cuts += 1;
            if !link.renew_peer(peer, watch.identity, &watch.address, salt(watch.cuts)) {
                (them.watch, them.must_answer) = (None, true);
                return;
            }
            watch.renew();
        }
        if watch.dial != Dial::Owed {
            return;
        }
        watch.dial = Dial::None;
        if path.is_none_or(|path| path.takes_probes()) {
            watch.dial = Dial::Made;
            link.send(peer, wire::head(wire::WATCH, 0, 0), &[]);
            link.flush();
        }
    }

    /// Sees whether the peer's kernel has taken the new connection, so that the peer lives.
    pub(super) fn check_watch(&mut self, peer: Peer) {
        if let Some(watch) = self.state.peers[peer].watch.as_deref_mut()
            && self.links[watch.link].link.settled(peer)
        {
            watch.is_down = false;
            self.state.clear_suspicion(peer);
        }
    }
}

impl State {
    /// Acts on the failure of a watch that is no lane's.
    pub(super) fn on_watch_failed(
        &mut self,
        peer: Peer,
        detail: &str,
        error: &LinkError,
        has_parted: bool,
    ) {
        log!(
            self.settings.log,
            INFO,
            "the watch on peer {peer} has failed, {detail}"
        );
        let Some(watch) = self.backlog(peer).watch.as_deref_mut() else {
            return;
        };
        let redials = watch.end() && !has_parted;
        if redials {
            watch.dial = Dial::Renewing;
        }
        let asks_again = redials && error.is_hang_up();
        watch.is_down |= !asks_again;
        if error.is_hang_up() {
            self.suspect(peer, &format!("watched {detail} (see transport_watch)"));
        }
        self.allow_grace(peer, asks_again);
    }
}
