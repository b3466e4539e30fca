//! How peers end: by deadline, by failure, by removal and by closing.

use std::fmt::Display;
use std::time::Duration;

use super::peer::Life;
use super::pump::Owner;
use super::{Engine, State};
use crate::requests::Stage;
use crate::{Cause, Peer, TransferError, wire};

/// How long the completions and last frames of a peer that has left are waited for.
const GRACE: Duration = Duration::from_millis(500);
/// A peer that is waited for is pinged this often, which is how some links learn that it is dead.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SCAN_INTERVAL: Duration = Duration::from_millis(250);
/// A link may settle without an event.
const CLOSE_NAP: Duration = Duration::from_millis(1);

impl Engine {
    pub(super) fn scan_interval(&self) -> Duration {
        let timeout = self.state.settings.peer_timeout;
        timeout.map_or(MAX_SCAN_INTERVAL, |t| (t / 16).min(MAX_SCAN_INTERVAL))
    }

    /// Pings the quiet peers that something waits for, and fails those that stay quiet.
    pub(super) fn check_deadlines(&mut self, now: Duration) {
        let (interval, elapsed) = (self.scan_interval(), now.saturating_sub(self.state.scanned));
        if elapsed < interval {
            return;
        }
        let state = &mut self.state;
        state.scanned = now;
        let timeout = state.settings.peer_timeout.unwrap_or(Duration::MAX);
        // Time in which this process did not look is mostly not held against a peer.
        let elapsed = elapsed.min(timeout / 4);
        let mut waits_for_anyone = false;
        for (_, slot) in state.requests.pending() {
            let peer = match slot.stage {
                Stage::Posted => slot.wanted.source(),
                Stage::Accessing => continue,
                _ => Some(slot.status.peer),
            };
            match peer {
                Some(peer) => state.peers[peer as usize].watched = true,
                None => waits_for_anyone = true,
            }
        }
        for peer in 0..state.peers.len() as Peer {
            let them = &mut state.peers[peer as usize];
            let named = std::mem::take(&mut them.watched) || them.operations > 0;
            let heard = std::mem::take(&mut them.heard);
            if let Life::Leaving(_, grace) = &mut them.life {
                *grace = grace.saturating_sub(elapsed.min(GRACE / 2));
                continue;
            }
            if heard || !(named || waits_for_anyone) || !them.listening || them.is_self {
                (them.quiet, them.unpinged) = (Duration::ZERO, Duration::ZERO);
                continue;
            }
            them.quiet += elapsed;
            them.unpinged += elapsed;
            // Pinging all peers for a receive from any would connect every pair, so it is put off.
            let patience = match named || them.talked {
                true => PING_INTERVAL.min(timeout / 4),
                false => timeout / 4,
            };
            if them.quiet.saturating_add(3 * interval) >= timeout {
                let detail = format!(
                    "nothing came within {timeout:?}; it is frozen, cut off, or not making \
                     progress (see transport_peer_timeout)"
                );
                state.fail_peer(peer, Cause::Silent, &detail);
            } else if them.unpinged >= patience && them.controls.is_empty() {
                them.unpinged = Duration::ZERO;
                state.control(peer, wire::head(wire::PING, 0, 0), Vec::new());
            }
        }
    }

    /// Ends the requests of failed peers. Returns whether there were any such peers.
    pub(super) fn reap_failed_peers(&mut self) -> bool {
        let mut any = false;
        for peer in std::mem::take(&mut self.state.dying) {
            let state = &mut self.state;
            let error = match &state.peers[peer as usize].life {
                Life::Leaving(error, grace) => {
                    // Its word on each message came before its goodbye. Only the link knows of puts.
                    let is_idle = || {
                        let mut flights = state.flights.iter().map(|(_, flight)| flight);
                        !flights.any(|f| f.peer == peer && matches!(f.owner, Owner::Operation(_)))
                    };
                    if !(grace.is_zero() || cause(error) == Cause::Closed && is_idle()) {
                        state.dying.push(peer);
                        continue;
                    }
                    error.clone()
                }
                Life::Failed(error) => error.clone(),
                Life::Alive => continue,
            };
            self.teardown_peer(peer, &error);
            any = true;
        }
        any
    }

    fn teardown_peer(&mut self, peer: Peer, error: &TransferError) {
        let them = &mut self.state.peers[peer as usize];
        if std::mem::replace(&mut them.is_torn_down, true) {
            return;
        }
        (them.clear, them.listening) = (false, false);
        them.life = Life::Failed(error.clone());
        for lane in &mut them.lanes {
            let slot = &mut self.links[lane.link];
            slot.link.remove_peer(peer);
            slot.peers -= 1;
            lane.jobs = Default::default();
        }
        (them.sends, them.controls, them.emulation) = Default::default();
        self.state.alive -= usize::from(!them.is_self);
        self.state.flights.retain(|_, flight| flight.peer != peer);
        let mut told = self.fail_operations(peer, error);
        self.forget_regions(peer);
        let its_own = self
            .state
            .requests
            .pending()
            .filter(|(_, slot)| match slot.stage {
                Stage::Posted => slot.wanted.source() == Some(peer),
                stage => stage != Stage::Accessing && slot.status.peer == peer,
            });
        let its_own: Vec<_> = its_own.map(|(index, slot)| (index, slot.stage)).collect();
        for (index, stage) in its_own {
            if stage == Stage::Posted {
                self.state.unpost(index, error.clone());
            } else {
                self.end_rendezvous(index);
                if self.state.requests[index].has_arrived() {
                    self.state.requests.finish(index);
                    continue;
                }
                self.state.requests.fail(index, error.clone());
            }
            told = true;
        }
        if !told && !matches!(cause(error), Cause::Closed | Cause::Removed) {
            self.state.unreported.push_back(peer);
        }
    }

    /// Why `peer` cannot be reached, if it cannot.
    pub fn failure(&mut self, peer: Peer) -> Option<TransferError> {
        self.state.report(peer);
        self.state.usable(peer).err()
    }

    /// The oldest failure of a peer that no call has reported yet.
    pub fn next_failure(&mut self) -> Option<TransferError> {
        let peer = self.state.unreported.pop_front()?;
        self.failure(peer)
    }

    /// Drops a peer at once, with its messages that were not received.
    pub fn remove_peer(&mut self, peer: Peer) {
        if peer as usize >= self.state.peers.len() {
            return;
        }
        self.say_goodbye(peer);
        self.pump_controls(peer);
        self.flush_links();
        self.state
            .fail_peer(peer, Cause::Removed, &"by this endpoint");
        self.run_pending();
        self.state.unexpected.remove_from(peer);
        self.state.report(peer);
    }

    fn say_goodbye(&mut self, peer: Peer) {
        let them = &self.state.peers[peer as usize];
        if them.talked && matches!(them.life, Life::Alive) {
            (self.state).control(peer, wire::head(wire::BYE, 0, 0), Vec::new());
        }
    }

    /// Finishes the transfers that are under way, within the deadline, and tells the peers.
    pub fn close(mut self) -> Result<(), TransferError> {
        let deadline = (self.host.now()).saturating_add(self.state.settings.close_timeout);
        let posted = self.state.requests.pending();
        let posted: Vec<u32> = (posted.filter(|(_, slot)| slot.stage == Stage::Posted))
            .map(|(index, _)| index)
            .collect();
        for index in posted {
            self.state.unpost(index, TransferError::Cancelled);
        }
        self.wait_for_each(deadline, |engine, peer| {
            let them = &engine.state.peers[peer as usize];
            let in_rendezvous = || {
                let mut pending = engine.state.requests.pending();
                pending.any(|(_, slot)| slot.stage != Stage::Accessing && slot.status.peer == peer)
            };
            them.operations == 0
                && !them.has_backlog()
                && (engine.state.rendezvous.is_empty() || !in_rendezvous())
        })?;
        // Only what came before the goodbye must arrive: without it, a peer just sees a loss.
        let settled = |engine: &mut Self, peer: Peer| {
            let them = &engine.state.peers[peer as usize];
            let mut lanes = them.lanes.iter();
            them.controls.is_empty() && lanes.all(|l| engine.links[l.link].link.settled(peer))
        };
        let delivered = self.wait_for_each(deadline, settled);
        (0..self.state.peers.len() as Peer).for_each(|peer| self.say_goodbye(peer));
        let _ = self.wait_for_each(deadline.min(self.host.now() + GRACE), settled);
        self.state
            .peers
            .iter_mut()
            .for_each(|them| them.talked = false);
        delivered
    }

    fn wait_for_each(
        &mut self,
        deadline: Duration,
        done: impl Fn(&mut Self, Peer) -> bool,
    ) -> Result<(), TransferError> {
        let peers = 0..self.state.peers.len() as Peer;
        let mut left: Vec<Peer> =
            (peers.filter(|&p| self.state.peers[p as usize].talked)).collect();
        self.wait_until(Some(CLOSE_NAP), |engine| {
            left.retain(|&peer| {
                let them = &mut engine.state.peers[peer as usize];
                them.watched = true;
                matches!(them.life, Life::Alive) && !done(engine, peer)
            });
            left.is_empty() || engine.host.now() >= deadline
        });
        (left.first()).map_or(Ok(()), |&peer| Err(TransferError::CloseTimeout { peer }))
    }

    /// Lets go of every lent span, after a panic has left the state in doubt.
    pub(super) fn abandon(&mut self) {
        self.links.clear();
        self.state.work.clear();
        self.state.busy.clear();
        self.state.dying.clear();
        self.state.posted = Default::default();
        self.state.alive = 0;
        for peer in 0..self.state.peers.len() as Peer {
            let error = self.state.error(peer, Cause::Removed, &"a call panicked");
            let them = &mut self.state.peers[peer as usize];
            (them.clear, them.listening, them.is_torn_down) = (false, false, true);
            (them.life, them.operations) = (Life::Failed(error), 0);
            (them.sends, them.controls, them.emulation) = Default::default();
        }
        self.state.regions = Default::default();
        let pending: Vec<u32> = self.state.requests.pending().map(|(i, _)| i).collect();
        for index in pending {
            self.state.requests.fail(index, TransferError::Cancelled);
        }
    }
}

impl Drop for Engine {
    /// Tells the peers what it can without waiting.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for peer in 0..self.state.peers.len() as Peer {
                self.say_goodbye(peer);
                self.pump_controls(peer);
            }
            self.flush_links();
        }
    }
}

pub(super) fn cause(error: &TransferError) -> Cause {
    match error {
        TransferError::PeerFailed { cause, .. } => *cause,
        _ => Cause::Lost,
    }
}

impl State {
    fn error(&self, peer: Peer, cause: Cause, detail: &dyn Display) -> TransferError {
        let detail = format!("on host {}, {detail}", self.peers[peer as usize].host).into();
        TransferError::PeerFailed {
            peer,
            cause,
            detail,
        }
    }

    /// Fails a peer. Its requests end when the engine next attends.
    #[cold]
    pub(super) fn fail_peer(&mut self, peer: Peer, cause: Cause, detail: &dyn Display) {
        let error = match &self.peers[peer as usize].life {
            Life::Failed(_) => return,
            Life::Leaving(error, _) => error.clone(),
            Life::Alive => self.error(peer, cause, detail),
        };
        let them = &mut self.peers[peer as usize];
        (them.clear, them.listening, them.life) = (false, false, Life::Failed(error));
        self.dying.push(peer);
    }

    /// Fails a peer soon, leaving time for what it did last to be reported.
    #[cold]
    pub(super) fn begin_drain(&mut self, peer: Peer, cause: Cause, detail: &dyn Display) {
        match self.peers[peer as usize].life {
            Life::Alive => self.dying.push(peer),
            Life::Leaving(..) if cause == Cause::Closed => {}
            _ => return,
        }
        let life = Life::Leaving(self.error(peer, cause, detail), GRACE);
        let them = &mut self.peers[peer as usize];
        (them.clear, them.life) = (false, life);
    }

    /// Notes that the caller is being told of a peer's failure.
    pub(super) fn report(&mut self, peer: Peer) {
        self.unreported.retain(|&other| other != peer);
    }

    /// Ends a posted receive that the caller waits for, if its message may never come.
    pub(super) fn interrupt(&mut self, index: u32) {
        let error = match self.requests[index].wanted.source() {
            Some(peer) if self.peers[peer as usize].is_self => Some(TransferError::NoPeers),
            Some(_) => None,
            None => match self.unreported.pop_front() {
                Some(peer) => self.usable(peer).err(),
                None => (self.alive == 0).then_some(TransferError::NoPeers),
            },
        };
        if let Some(error) = error {
            self.unpost(index, error);
        }
    }
}
