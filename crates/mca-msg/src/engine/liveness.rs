//! Pings, and what silence means.

use std::time::Duration;

use mca_core::link::Head;
use mca_core::{Stopwatch, log};

use super::{Engine, GRACE};
use crate::error::Cause;
use crate::message::Peer;
use crate::state::State;
use crate::state::peer::{Grace, Life, PeerState, Silence};
use crate::wire;

/// A peer that is waited for is first pinged after this, which is how some links learn that it is dead.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// After a hang-up, how long another connection may take, even if its first packet is lost.
const SECOND_OPINION: Duration = Duration::from_secs(2);

/// What one scan knows.
struct Scan {
    elapsed: Duration,
    timeout: Duration,
    silence_fails: bool,
    waits_for_anyone: bool,
    /// Whether it may still call on a peer that nothing names and that has never talked.
    may_call: bool,
}

enum Verdict {
    Ping(u64),
    Warn,
    Fail,
}

impl Scan {
    fn judge(&mut self, them: &mut PeerState) -> Option<Verdict> {
        let is_named = std::mem::take(&mut them.was_probed) || them.is_awaited();
        if !them.is_alive() || them.is_self {
            return None;
        }
        if std::mem::take(&mut them.was_heard) || !(is_named || self.waits_for_anyone) {
            them.silence = None;
            // Its own pings may be far behind its data.
            return std::mem::take(&mut them.was_arriving).then_some(Verdict::Ping(wire::ARRIVING));
        }
        // It starts now, since the wait may have only just begun.
        let Some(silence) = &mut them.silence else {
            them.silence = Some(Silence::default());
            return None;
        };
        let longest = self.timeout / 4;
        // A caller that looks seldom must still leave time for a ping and its answer.
        silence.length += self.elapsed.min(longest);
        if silence.length >= self.timeout {
            let is_unwatched = them.watch.as_ref().is_some_and(|watch| watch.is_down);
            if self.silence_fails || them.must_answer || is_unwatched {
                return Some(Verdict::Fail);
            } else if is_named && !std::mem::replace(&mut silence.has_warned, true) {
                return Some(Verdict::Warn);
            }
        }
        let interval = (silence.length / 4).max(PING_INTERVAL).min(longest);
        let is_due = match (them.has_talked, is_named) {
            (true, _) => silence.length - silence.pinged >= interval,
            (false, true) => true,
            // Calling all at once, for a receive from any, would connect every pair of a large job.
            (false, false) if silence.length < PING_INTERVAL.min(longest) => false,
            (false, false) => std::mem::take(&mut self.may_call) || silence.length >= longest,
        };
        is_due.then(|| {
            silence.pinged = silence.length;
            Verdict::Ping(wire::ANSWER_ME)
        })
    }
}

impl Engine {
    /// Looks at every peer.
    pub(super) fn scan(&mut self) {
        self.scan_lanes();
        self.show_if_due();
        let state = &mut self.state;
        let elapsed = state.now - std::mem::replace(&mut state.scanned, state.now);
        (state.next_scan, state.is_probing) = (state.now + state.scan_interval(), false);
        let timeout = state.settings.peer_timeout.unwrap_or(Duration::MAX);
        let mut scan = Scan {
            elapsed,
            timeout,
            silence_fails: state.settings.silence_fails,
            waits_for_anyone: state.wildcards > 0,
            may_call: true,
        };
        let peers = state.peers.iter_mut();
        let verdicts = peers.filter_map(|(peer, them)| Some((peer, scan.judge(them)?)));
        for (peer, verdict) in Vec::from_iter(verdicts) {
            match verdict {
                Verdict::Ping(flags) => state.ping(peer, flags),
                Verdict::Warn => log!(
                    state.settings.log,
                    WARN,
                    "peer {peer} on host {} is waited for, and has given no sign of life for \
                     {timeout:?}. It may only be computing, so the wait goes on; setting \
                     transport_peer_timeout would end it",
                    state.peers[peer].host
                ),
                Verdict::Fail => {
                    let detail = format!(
                        "nothing came within {timeout:?}; it is frozen, cut off, or not making \
                         progress (see transport_peer_timeout)"
                    );
                    state.fail_peer(peer, Cause::Silent, &detail);
                }
            }
        }
        state.search_for_cycle();
        state.explain_unmapped();
        state.tidy();
    }

    fn scan_lanes(&mut self) {
        let (mut bonded, mut redialled, mut rested) = (Vec::new(), Vec::new(), Vec::new());
        let (now, is_closing) = (self.state.now, self.state.closing.is_some());
        for (peer, them) in self.state.peers.iter_mut() {
            let is_in_use = them.is_open && (them.is_alive() || them.is_suspect());
            let is_redialled = them.watch.as_ref().is_some_and(|it| it.is_redialled());
            redialled.extend((is_in_use && is_redialled).then_some(peer));
            if them.is_alive() && !is_closing {
                let has_rested = them.watch.as_mut().is_some_and(|it| it.take_turn(now));
                rested.extend(has_rested.then_some(peer));
            }
            match (&them.bond, them.lanes.first_mut()) {
                _ if !is_in_use => {}
                (None, Some(lane)) => drop(lane.scan(!them.leaving.is_empty())),
                (None, None) => {}
                (Some(_), _) => bonded.push(peer),
            }
        }
        self.state.has_questions = false;
        for peer in redialled {
            self.check_watch(peer);
        }
        for peer in rested {
            self.state.retry_watch(peer);
        }
        for peer in bonded {
            if self.state.peers[peer].is_suspect() && self.lane_within_reach(peer).is_some() {
                self.state.clear_suspicion(peer);
            }
            if self.state.peers[peer].is_listening {
                let goes_on = self.examine(peer);
                self.state.has_questions |= goes_on;
            }
        }
    }
}

impl State {
    pub(super) fn scan_interval(&self) -> Duration {
        let timeout = self.settings.peer_timeout.unwrap_or(Duration::MAX);
        (timeout / 16).min(Stopwatch::LONGEST_PAUSE)
    }

    pub(super) fn ping_head(&self, peer: Peer, mut flags: u64) -> Head {
        if self.is_attended {
            flags |= wire::ATTENDED;
        }
        if self.is_starved(peer) {
            flags |= wire::STARVED;
        }
        let them = &self.peers[peer];
        flags |= them.watch.as_ref().map_or(0, |it| it.cuts) << wire::CUTS_SHIFT;
        wire::head(wire::PING, flags, them.credit as u64)
    }

    pub(super) fn on_ping(&mut self, peer: Peer, flags: u64, credit: u64) {
        let (has, them) = (|flag| flags & flag != 0, &mut self.peers[peer]);
        them.must_answer |= has(wire::ATTENDED);
        self.has_moved |= has(wire::ARRIVING);
        if has(wire::STILL_HERE) {
            self.clear_suspicion(peer);
        }
        if has(wire::REDIALLED) {
            self.agree_on_watch(peer, flags >> wire::CUTS_SHIFT);
        }
        if has(wire::ANSWER_ME) {
            self.ping(
                peer,
                if has(wire::SUSPECT) {
                    wire::STILL_HERE
                } else {
                    0
                },
            );
        }
        if has(wire::STARVED) {
            self.on_starved(peer, credit);
        }
    }

    /// Fails a peer soon, unless it shows that it lives.
    pub(super) fn suspect(&mut self, peer: Peer, detail: &str) {
        self.begin_leaving(peer, Cause::Lost, &detail, true);
        self.ping(peer, wire::ANSWER_ME | wire::SUSPECT);
    }

    /// Sets how long a suspect has, by whether a new connection may yet speak for it.
    pub(super) fn allow_grace(&mut self, peer: Peer, has_witness: bool) {
        if let Life::Leaving {
            grace,
            is_suspect: true,
            ..
        } = &mut self.peers[peer].life
        {
            *grace = Grace::new(if has_witness { SECOND_OPINION } else { GRACE });
        }
    }

    pub(super) fn clear_suspicion(&mut self, peer: Peer) {
        if self.peers[peer].is_suspect() {
            self.peers[peer].life = Life::Alive;
            self.dying.retain(|&other| other != peer);
            let log = &self.settings.log;
            log!(
                log,
                INFO,
                "peer {peer} lives, though a connection has closed"
            );
        }
    }
}
