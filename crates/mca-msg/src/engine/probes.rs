//! Telling a dead lane from a peer that computes.
//!
//! When something waits in vain for a lane, probes go out on the pair's lanes. A peer that polls
//! echoes on each lane that has brought it anything, and says which those are. A lane is blamed
//! only for a round in which the peer has answered by another, so a peer that computes gets no
//! lane blamed, and one that is merely full is seen to move.

use std::mem::take;
use std::time::Duration;

use super::Engine;
use crate::message::Peer;
use crate::state::State;
use crate::state::bond::{Lanes, Round};
use crate::state::lane::Standing;
use crate::wire;

/// The least that a round lasts. Scans mostly make it a quarter of a second.
const ROUND: Duration = Duration::from_millis(200);
/// After so many strikes a lane is doubted. TCP repeats a lost packet sooner, even its first.
const DOUBT: u32 = 4;
/// After so many it is cut, if a request's memory is tied to it, or a new connection would get through sooner.
const CUT: u32 = 10;
/// A round counts for so many where a port is known to be down.
const PORT_IS_DOWN: u32 = 3;
/// A doubted lane is probed with more than a jumbo frame, which a wrong MTU would not let through.
static PADDING: [u8; 16 << 10] = [0; _];

/// In how many rounds in a row a doubted lane must work. It doubles, so that no lane flaps.
fn probation(failures: u32) -> u32 {
    failures.checked_sub(1).map_or(1, |more| 4 << more.min(6))
}

impl Engine {
    /// Looks at the lanes of a peer that has several. Returns whether the next scan must too.
    pub(super) fn examine(&mut self, peer: Peer) -> bool {
        let (now, is_stuck) = (self.state.now, self.find_stuck(peer));
        let them = &mut self.state.peers[peer];
        let Some(bond) = them.bond.as_deref_mut() else {
            return false;
        };
        bond.owes_ack |= bond.place > bond.acknowledged;
        bond.is_overdue = bond.probes | bond.echoes != 0;
        bond.replay.trim();
        let goes_on = match bond.round {
            Some(round) if now < round.began + ROUND => true,
            Some(round) if !round.is_answered => self.widen(peer),
            Some(_) => {
                self.judge(peer);
                self.begin_round(peer, is_stuck)
            }
            None => self.begin_round(peer, is_stuck),
        };
        let them = &self.state.peers[peer];
        let has_work = them.lanes.iter().any(|lane| lane.has_work());
        let is_owed =
            (them.bond.as_ref()).is_some_and(|it| it.owes_ack || it.probes | it.echoes != 0);
        if is_owed {
            self.state.backlog(peer);
        }
        goes_on || has_work || is_owed
    }

    /// Whether something has waited in vain for one of its lanes since the last scan.
    fn find_stuck(&mut self, peer: Peer) -> bool {
        let is_safe = self.has_reached_host(peer, self.state.peers[peer].lead);
        let them = &mut self.state.peers[peer];
        let holds_frames = them.bond.as_deref_mut().is_some_and(|bond| {
            take(&mut bond.was_refused) || !(bond.replay.is_empty() || is_safe)
        });
        // One that has just moved may be stuck at the next scan.
        self.state.has_questions |= holds_frames;
        let (lead, lanes) = (them.lead, them.lanes.iter_mut().enumerate());
        let stuck = lanes.map(|(at, lane)| {
            lane.scan(holds_frames && at == lead) && (at == lead || !lane.is_cut())
        });
        stuck.fold(false, |any, one| any | one)
    }

    /// Whether the peer's kernel has all that was sent on a lane, which shows that both work.
    fn has_reached_host(&mut self, peer: Peer, lane: usize) -> bool {
        let lane = &self.state.peers[peer].lanes[lane];
        let slot = &mut self.links[lane.link];
        slot.abilities.reports_death && !lane.is_cut() && slot.link.settled(peer)
    }

    /// Probes the lanes that are in use, if there is cause, and says whether there was.
    fn begin_round(&mut self, peer: Peer, is_stuck: bool) -> bool {
        let (now, them) = (self.state.now, &mut self.state.peers[peer]);
        let volume = them.volume();
        let Some(bond) = them.bond.as_deref_mut() else {
            return false;
        };
        // An idle pair has no need of its failed lanes, and stays quiet.
        let is_busy = volume != bond.volume;
        let mut lanes = them.lanes.iter().zip(&bond.paths);
        let has_cause = lanes.any(|(lane, path)| match lane.standing {
            Standing::Good => is_stuck || path.strikes > 0,
            Standing::Doubted => is_stuck || is_busy && !lane.is_standby,
            Standing::Cut => false,
        });
        bond.round = has_cause.then_some(Round {
            began: now,
            is_answered: false,
        });
        if has_cause {
            bond.volume = volume;
            for (at, lane) in them.lanes.iter().enumerate() {
                let path = &mut bond.paths[at];
                let is_due = match lane.standing {
                    Standing::Good => path.was_heard || lane.has_work(),
                    Standing::Doubted if path.was_heard => true,
                    // To connect by a port that is down is futile, and makes UCX abort on Soft-RoCE.
                    Standing::Doubted => now >= path.rests_until && !path.is_down.contains(&true),
                    Standing::Cut => false,
                };
                if is_due || at == them.lead {
                    if path.strikes == 0 {
                        (path.inward, path.outward) = (false, false);
                    }
                    bond.probe(at);
                }
            }
        }
        has_cause
    }

    /// Probes one more lane, unless the peer is known to be within reach. Says whether to go on.
    fn widen(&mut self, peer: Peer) -> bool {
        if let Some(lane) = self.lane_within_reach(peer) {
            // A close cannot wait for a peer that computes to say whether the lead lane works.
            let lead = self.state.peers[peer].lead;
            if self.state.closing.is_some() && !self.has_reached_host(peer, lead) {
                self.state.move_lead(peer, lane);
            }
            return false;
        }
        let (now, them) = (self.state.now, &mut self.state.peers[peer]);
        let Some(bond) = them.bond.as_deref_mut() else {
            return false;
        };
        let untried = (0..them.lanes.len()).filter(|&lane| !bond.paths[lane].is_probed);
        let next = untried.min_by_key(|&lane| them.lanes[lane].standing);
        let next = next.filter(|&lane| !them.lanes[lane].is_cut());
        next.inspect(|&lane| bond.probe(lane));
        (bond.probes != 0) | self.redial(peer, now)
    }

    /// Tries the lanes whose cut is not ended, which may be all that can carry the stream. Says whether there are any.
    fn redial(&mut self, peer: Peer, now: Duration) -> bool {
        let mut has_any = false;
        for lane in 0..self.state.peers[peer].lanes.len() {
            let them = &mut self.state.peers[peer];
            let Some(bond) = them.bond.as_deref_mut() else {
                break;
            };
            // Any other link would lose the probe in silence, and wait for it ever after.
            let may_be_early = self.state.ports[them.lanes[lane].link].reports_death;
            let path = &bond.paths[lane];
            if may_be_early && path.may_redial() {
                has_any = true;
                match path.takes_probes() {
                    true if path.tries <= 1 || now >= path.rests_until => bond.probe(lane),
                    true => {}
                    false => self.state.cut(peer, lane),
                }
            }
        }
        has_any
    }

    /// A lane whose unanswered probe has reached the peer's kernel, so that the peer lives.
    pub(super) fn lane_within_reach(&mut self, peer: Peer) -> Option<usize> {
        (0..self.state.peers[peer].lanes.len()).find(|&lane| {
            let bond = self.state.peers[peer].bond.as_ref();
            bond.is_some_and(|it| it.paths[lane].is_probed) && self.has_reached_host(peer, lane)
        })
    }

    /// Ends a round in which the peer has answered.
    fn judge(&mut self, peer: Peer) {
        for lane in 0..self.state.peers[peer].lanes.len() {
            let state = &mut self.state;
            let Some((own, path)) = state.peers[peer].path(lane) else {
                return;
            };
            if !own.is_good() {
                path.is_down[0] = state.ports[own.link].is_down(state.now);
            }
            if path.inward && path.outward {
                (path.inward, path.outward, path.strikes) = (false, false, 0);
                // A lane that is full may not have got its probe yet, and needs no second.
                path.passes = path.passes.saturating_add(1);
                if own.standing == Standing::Doubted && path.passes >= probation(path.failures) {
                    self.restore(peer, lane);
                }
            } else if own.is_cut() {
                path.passes = 0;
            } else if path.is_probed || path.strikes > 0 {
                path.is_down[0] = state.ports[own.link].is_down(state.now);
                let is_down = path.is_down.contains(&true);
                path.strikes =
                    (path.strikes).saturating_add(if is_down { PORT_IS_DOWN } else { 1 });
                path.passes = 0;
                if path.strikes >= CUT && (own.has_work() || state.ports[own.link].reports_death) {
                    state.cut(peer, lane);
                } else if path.strikes >= DOUBT && own.is_good() {
                    state.doubt(peer, lane);
                    state.tell_of_lane(peer, lane, 0);
                }
            }
            self.state.report_late_cause(peer, lane);
        }
        self.state.choose_lead(peer);
    }

    /// Sends the probes and echoes for which there is room. A scan tries the others again.
    pub(super) fn pump_probes(&mut self, peer: Peer) {
        let them = &mut self.state.peers[peer];
        let Some(bond) = (them.bond.as_deref_mut()).filter(|it| it.probes | it.echoes != 0) else {
            return;
        };
        let struck = bond.paths.iter().map(|path| u64::from(path.strikes > 0));
        let struck = struck.rev().fold(0, |mask, bit| mask << 1 | bit);
        let (echo, owed) = (
            bond.echo.map(Lanes::to_le_bytes),
            (bond.probes, bond.echoes),
        );
        for (at, lane) in them.lanes.iter_mut().enumerate() {
            let (slot, bit) = (&mut self.links[lane.link], 1 << at);
            if (bond.probes | bond.echoes) & bit == 0 || !bond.paths[at].takes_probes() {
                continue;
            }
            slot.wake(lane);
            self.unflushed = true;
            let head = wire::head(wire::ECHO, 0, bond.place);
            if bond.echoes & bit != 0 && slot.link.send(peer, head, echo.as_flattened()) {
                bond.echoes &= !bit;
            }
            let padding = usize::from(!lane.is_good()) * PADDING.len().min(slot.abilities.max_body);
            let head = wire::head(wire::PROBE, struck, 0);
            if bond.probes & bit != 0 && slot.link.send(peer, head, &PADDING[..padding]) {
                bond.probes &= !bit;
            }
        }
        bond.is_overdue &= owed == (bond.probes, bond.echoes);
    }
}

impl State {
    /// `struck` has the lanes that the peer is beginning to doubt.
    pub(super) fn on_probe(&mut self, peer: Peer, struck: u64) {
        let them = &mut self.peers[peer];
        let Some(bond) = them.bond.as_deref_mut() else {
            return;
        };
        let mut down = 0;
        for (at, lane) in them.lanes.iter().enumerate() {
            let is_in_question = struck >> at & 1 == 1 || !lane.is_good();
            let is_down = is_in_question && self.ports[lane.link].is_down(self.now);
            down |= Lanes::from(is_down) << at;
        }
        bond.echoes |= bond.heard;
        bond.echo = [take(&mut bond.heard), take(&mut bond.proven), down];
        self.backlog(peer);
    }

    pub(super) fn on_echo(
        &mut self,
        peer: Peer,
        lane: usize,
        place: u64,
        body: &[u8],
    ) -> Option<()> {
        let them = &mut self.peers[peer];
        let bond = them.bond.as_deref_mut()?;
        let masks = <[[u8; 4]; 3]>::try_from(body.as_chunks().0).ok()?;
        let [heard, proven, down] = masks.map(Lanes::from_le_bytes);
        for (at, path) in bond.paths.iter_mut().enumerate() {
            let has = |mask: Lanes| mask >> at & 1 == 1;
            path.outward |= has(heard | proven) || at == lane;
            path.inward |= has(proven);
            // A failed lane is not tried while this is set, so for that only the latest word counts.
            let is_in_question = them.lanes[at].is_good() && path.strikes > 0 && at != lane;
            path.is_down[1] = has(down) || path.is_down[1] && is_in_question;
        }
        bond.paths[lane].is_probed = false;
        bond.round.iter_mut().for_each(|it| it.is_answered = true);
        // If it has died since, this connection will hang up too.
        if self.ports[self.polled_link].reports_death {
            self.clear_suspicion(peer);
        }
        self.on_ack(peer, place)
    }
}
