//! Opening the watch, and telling a reset of it from a death.
//!
//! A hang-up makes the peer suspect, and the watch is dialled again. The host of a dead peer refuses
//! that call. The host of one that computes takes it. A watch that stays down beside a live peer is
//! tried now and then.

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
        let Some((watch, lane)) = them.watch_and_lane() else {
            return;
        };
        let link = &mut self.links[watch.link].link;
        if watch.dial == Dial::Renewing && lane.is_none() && link.drain_peer(peer) {
            link.remove_peer(peer);
            watch.cuts += 1;
            if !link.renew_peer(peer, watch.identity, &watch.address, salt(watch.cuts)) {
                (them.watch, them.must_answer) = (None, true);
                return;
            }
            watch.redial();
        }
        if watch.dial != Dial::Owed {
            return;
        }
        watch.dial = Dial::None;
        if lane.is_none_or(|(_, path)| path.takes_probes()) {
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
            if watch.on_accepted() {
                self.state.ping(peer, wire::REDIALLED);
            }
            self.state.clear_suspicion(peer);
        }
    }
}

impl State {
    /// Calls once more on a peer whose watch was given up.
    pub(super) fn retry_watch(&mut self, peer: Peer) {
        let Some((watch, lane)) = self.backlog(peer).watch_and_lane() else {
            return;
        };
        match lane {
            None => watch.dial = Dial::Renewing,
            Some((_, path)) if path.takes_probes() => watch.redial(),
            Some((lane, path)) if path.may_redial() => {
                watch.dial = Dial::Renewing;
                self.cut(peer, lane);
            }
            Some(_) => {}
        }
    }

    /// Brings both ends to one salt, after an outage in which the peer has got to `cuts`.
    pub(super) fn agree_on_watch(&mut self, peer: Peer, cuts: u64) {
        let Some((watch, None)) = self.backlog(peer).watch_and_lane() else {
            return;
        };
        if watch.cuts < cuts {
            (watch.cuts, watch.dial) = (cuts - 1, Dial::Renewing);
            return;
        }
        if watch.dial == Dial::None {
            watch.dial = Dial::Renewing;
        }
        if watch.cuts > cuts || watch.dial == Dial::Renewing {
            self.ping(peer, wire::REDIALLED);
        }
    }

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
        let is_telling = error.is_hang_up() && !watch.is_long_shot();
        watch.is_down |= !asks_again;
        if is_telling {
            self.suspect(peer, &format!("watched {detail} (see transport_watch)"));
        }
        self.allow_grace(peer, asks_again);
    }
}
