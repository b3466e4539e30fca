//! What becomes of a lane that fails, of the work that was on it, and of one that comes back.
//!
//! A doubted lane only gets nothing new. One that is cut is taken from its link at both ends, each of
//! which says so in the stream. Only then is its work done again elsewhere, so that nothing of the
//! first try can land late.

use std::time::Duration;

use mca_core::link::LinkError;

use super::Engine;
use crate::error::Cause;
use crate::message::Peer;
use crate::requests::Stage;
use crate::state::State;
use crate::state::bond::{Cut, Path, salt};
use crate::state::lane::{Lane, Standing};
use crate::state::transfer::{Owner, Verb, Wanted, Work};
use crate::state::watch::{Dial, Watch};
use crate::wire;

/// A lane that has worked for this long is not held to its earlier failures.
const FORGOTTEN: Duration = Duration::from_secs(300);
/// A lane that has been cut rests for so long before it is tried again, and up to five times as long.
const REST: Duration = Duration::from_secs(1);

impl Engine {
    /// Takes each cut as far as it can go.
    pub(super) fn tend_cuts(&mut self) {
        for (peer, lane) in std::mem::take(&mut self.state.cutting) {
            let them = self
                .state
                .peers
                .get_mut(peer)
                .filter(|them| them.is_listening);
            let Some((own, path)) = them.and_then(|them| them.path(lane)) else {
                continue;
            };
            if path.cut == Some(Cut::Draining) {
                match self.links[own.link].link.drain_peer(peer) {
                    true => self.part(peer, lane),
                    false => self.state.cutting.push((peer, lane)),
                }
            }
            self.conclude(peer, lane);
        }
    }

    fn part(&mut self, peer: Peer, lane: usize) {
        let them = &mut self.state.peers[peer];
        let (link, Some(bond)) = (them.lanes[lane].link, them.bond.as_deref_mut()) else {
            return;
        };
        let (path, own) = (&mut bond.paths[lane], &mut self.links[link].link);
        own.remove_peer(peer);
        path.cuts += 1;
        path.is_removed = !own.renew_peer(peer, bond.identity, &path.address, salt(path.cuts));
        path.tries = if path.was_heard {
            1
        } else {
            (path.tries + 1).min(5)
        };
        path.rests_until = self.state.now + REST * path.tries;
        (path.place, path.was_heard, path.is_probed) = (0, false, false);
        (path.inward, path.outward, path.strikes) = (false, false, 0);
        let has_failed_again = false;
        path.cut = Some(Cut::Parted { has_failed_again });
        let renewed = if path.is_removed { 0 } else { wire::RENEWED };
        let flags = wire::LANE_CUT | renewed | path.cuts << wire::CUTS_SHIFT;
        bond.forget(lane);
        if let Some(watch) = them.watch_on(link) {
            watch.renew();
        }
        self.state.forget_keys(peer, lane);
        self.state.tell_of_lane(peer, lane, flags);
    }

    /// Acts on the peer's word of a lane. `None` if that is not allowed.
    pub(super) fn on_lane(&mut self, peer: Peer, lane: u64, flags: u64, text: &[u8]) -> Option<()> {
        let (lane, has) = (usize::try_from(lane).ok()?, |flag| flags & flag != 0);
        let (state, cuts) = (&mut self.state, flags >> wire::CUTS_SHIFT);
        state.peers[peer].is_reading().then_some(())?;
        let (own, path) = state.peers[peer].path(lane)?;
        let is_down = has(wire::YOUR_PORT) || state.ports[own.link].is_down(state.now);
        path.is_down = [is_down, has(wire::MY_PORT)];
        if !text.is_empty() && path.error.is_none() {
            path.error = Some(format!("the peer says: {}", String::from_utf8_lossy(text)));
        }
        if !has(wire::LANE_CUT) {
            if own.is_good() {
                state.doubt(peer, lane);
            }
            return Some(());
        }
        (cuts == path.their_cuts + 1).then_some(())?;
        (path.their_cuts, path.is_removed_there) = (cuts, !has(wire::RENEWED));
        match path.cut {
            None => state.cut(peer, lane),
            Some(_) => self.conclude(peer, lane),
        }
        // It was the peer itself that hung up.
        self.state.clear_suspicion(peer);
        Some(())
    }

    /// Ends a cut, if neither end's link has the old connection any more.
    fn conclude(&mut self, peer: Peer, lane: usize) {
        let Some((own, path)) = self.state.peers[peer].path(lane) else {
            return;
        };
        let Some(Cut::Parted { has_failed_again }) = path.cut else {
            return;
        };
        if path.their_cuts < path.cuts && !path.is_removed_there {
            return;
        }
        path.cut = (path.is_removed || path.is_removed_there).then_some(Cut::Gone);
        if path.cut.is_none() {
            own.standing = Standing::Doubted;
        }
        let is_spent = path.cut.is_none() && (has_failed_again || path.their_cuts > path.cuts);
        if path.owes_warning {
            self.state.report_failover(peer, lane);
        }
        self.salvage(peer, lane);
        match is_spent {
            true => self.state.cut(peer, lane),
            false => self.state.regroup(peer),
        }
    }

    /// Has the other lanes do what was left on this one.
    fn salvage(&mut self, peer: Peer, lane: usize) {
        let state = &mut self.state;
        state.unstage_lane(peer, lane);
        let own = &mut state.peers[peer].lanes[lane];
        own.pace.reset();
        own.flights = 0;
        let mut pieces = Vec::from_iter(own.transfers.drain(..).map(|piece| (piece, false)));
        state.flights.retain(|_, flight| {
            let is_lost = (flight.peer, flight.lane) == (peer, lane);
            pieces.extend(is_lost.then_some((flight.piece, true)));
            !is_lost
        });
        let mut wanted = Vec::new();
        let receives = state.requests.pending();
        for (index, slot) in receives.filter(|(_, it)| it.stage == Stage::Receiving) {
            if slot.status.peer == peer {
                let parts = &mut state.rendezvous[slot.detail].parts;
                let lost = parts.iter().filter(|part| part.lane == lane);
                wanted.extend(lost.map(|part| part.rest(index)));
                parts.retain(|part| part.lane != lane);
            }
        }
        for (piece, has_started) in pieces {
            match (piece.owner, piece.verb) {
                (Owner::Message(index), Verb::Get(_)) => {
                    let (offset, len) = (piece.at as usize, piece.span.len());
                    wanted.push(Wanted { index, offset, len });
                    continue;
                }
                (Owner::Operation(index), Verb::Atomic(..)) if has_started => {
                    self.state.operations[index].is_in_doubt = true;
                }
                (Owner::Operation(index), _) => self.redo(index, piece),
                // Its receiver asks again.
                _ => {}
            }
            self.state.piece_done(piece.owner, 0);
        }
        let undealt = &mut self.state.peers[peer].undealt;
        wanted.into_iter().for_each(|it| undealt.push_front(it));
        self.state.work.push_back(Work::Deal(peer));
    }

    /// Trusts a lane again.
    pub(super) fn restore(&mut self, peer: Peer, lane: usize) {
        if let Some((own, path)) = self.state.peers[peer].path(lane) {
            own.standing = Standing::Good;
            (path.is_down, path.error, path.has_hung_up) = Default::default();
        }
        let them = self.state.backlog(peer);
        if let Some(watch) = them.watch_on(them.lanes[lane].link) {
            watch.restore();
        }
        self.restore_keys(peer, lane);
        self.state.report_recovery(peer, lane);
    }
}

impl Path {
    fn note_failure(&mut self, now: Duration) {
        let is_recent = now < self.failed_at + FORGOTTEN;
        self.failures = self.failures.saturating_mul(is_recent.into()) + 1;
    }
}

impl State {
    /// Gives a lane nothing new, and says so.
    pub(super) fn doubt(&mut self, peer: Peer, lane: usize) {
        self.demote(peer, lane, Standing::Doubted);
        self.report_failover(peer, lane);
    }

    /// Starts to give a lane's connection up.
    pub(super) fn cut(&mut self, peer: Peer, lane: usize) {
        if let Some((own, path)) = self.peers[peer].path(lane) {
            path.cut = Some(Cut::Draining);
            path.owes_warning |= own.is_good();
        }
        self.demote(peer, lane, Standing::Cut);
        self.cutting.push((peer, lane));
        self.has_chores = true;
    }

    /// Gives the stream to the best lane that is left, or fails the peer if none is.
    fn regroup(&mut self, peer: Peer) {
        self.choose_lead(peer);
        let them = &self.peers[peer];
        if (them.bond.iter()).any(|bond| !bond.paths[them.lead].can_lead()) {
            let detail = self.describe_loss(peer);
            self.fail_peer(peer, Cause::Lost, &detail);
        }
    }

    fn demote(&mut self, peer: Peer, lane: usize, standing: Standing) {
        if let Some((own, path)) = self.peers[peer].path(lane) {
            if std::mem::replace(&mut own.standing, standing) == Standing::Good {
                path.note_failure(self.now);
            }
            (path.passes, path.failed_at) = (0, self.now);
        }
        self.shelve_keys(peer, lane);
        self.regroup(peer);
        self.work.push_back(Work::Deal(peer));
        self.has_questions = true;
    }

    /// Tells the peer that a lane is doubted or cut, and what is known of the cause.
    pub(super) fn tell_of_lane(&mut self, peer: Peer, lane: usize, mut flags: u64) {
        let Some((_, path)) = self.peers[peer].path(lane) else {
            return;
        };
        for (is_down, flag) in path
            .is_down
            .into_iter()
            .zip([wire::MY_PORT, wire::YOUR_PORT])
        {
            flags |= flag * u64::from(is_down);
        }
        let text = path.error.as_deref().unwrap_or_default();
        let text = text[..text.floor_char_boundary(wire::LaneKey::ROOM)].into();
        self.control(peer, wire::head(wire::LANE, lane as u64, flags), text);
    }

    /// Acts on a link's word that it has lost a peer with several lanes.
    pub(super) fn on_lane_failed(&mut self, peer: Peer, lane: usize, error: &LinkError) {
        let them = &mut self.peers[peer];
        let (lead, link) = (them.lead, them.lanes[lane].link);
        let watch = them.watch_on(link).filter(|it| it.dial != Dial::None);
        let is_watch = watch.is_some();
        let is_telling = watch.as_ref().is_some_and(|it| !it.is_long_shot());
        let asks_again = watch.is_some_and(Watch::end) && error.is_hang_up();
        let Some((_, path)) = them.path(lane) else {
            return;
        };
        match &mut path.cut {
            Some(Cut::Parted { has_failed_again }) => {
                *has_failed_again = true;
                // The peer refuses a connection that it has left behind, so catch up with it.
                if error.is_hang_up() {
                    path.tries = 0;
                }
                if !is_watch {
                    them.bond.iter_mut().for_each(|bond| bond.forget(lane));
                    return self.regroup(peer);
                }
            }
            Some(_) => return,
            None => {}
        }
        let is_down = self.ports[link].is_down(self.now);
        let was_trusted = lane == lead || is_telling || path.was_heard;
        (path.error, path.is_down[0]) = (Some(error.to_string()), is_down);
        path.has_hung_up = error.is_hang_up();
        self.cut(peer, lane);

        let them = &mut self.peers[peer];
        let reports_death = |lane: &Lane| !lane.is_cut() && self.ports[lane.link].reports_death;
        let has_witness = them.lanes.iter().any(reports_death);
        if let Some(watch) = them.watch_on(link) {
            watch.is_down |= is_watch && !(has_witness || asks_again);
        }
        // A connection that is open would hang up too.
        let paths = them.bond.iter().flat_map(|bond| &bond.paths);
        let is_watched = (them.lanes.iter().zip(paths).enumerate()).any(|(at, (own, path))| {
            let is_open = at == lead || path.was_heard || own.counts.bytes_sent > 0;
            is_open && (own.is_good() || path.passes > 0) && reports_death(own)
        });
        if error.is_hang_up() && was_trusted && !is_watched && them.is_alive() {
            // It has died, unless another lane says otherwise.
            if let Some(bond) = them.bond.as_deref_mut() {
                let left = (0..them.lanes.len()).filter(|&lane| !them.lanes[lane].is_cut());
                left.for_each(|lane| bond.probe(lane));
            }
            self.suspect(peer, &format!("over {}: {error}", self.ports[link].name));
        }
        self.allow_grace(peer, has_witness || asks_again);
    }
}
