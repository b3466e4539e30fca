//! The ordered frames of a peer with several lanes: each is acted on once, whichever lanes bring it.

use mca_core::link::Head;

use super::Engine;
use super::pump::Budget;
use crate::error::Cause;
use crate::message::Peer;
use crate::state::State;
use crate::wire;

impl Engine {
    /// Sends an acknowledgement that is due, and what the lead lane has yet to be given.
    pub(super) fn pump_stream(&mut self, peer: Peer) -> bool {
        let them = &mut self.state.peers[peer];
        let Some(bond) = them.bond.as_deref_mut().filter(|bond| bond.is_urgent()) else {
            return false;
        };
        let slot = &mut self.links[them.link];
        slot.wake(&mut them.lanes[them.lead]);
        self.unflushed = true;
        let (mut budget, mut moved) = (Budget::default(), false);
        let mut send = |head, body: &[u8]| {
            let is_taken = !budget.is_spent() && slot.link.send(peer, head, body);
            budget.spend(body.len());
            moved |= is_taken;
            is_taken
        };
        if bond.owes_ack && send(wire::head(wire::ACK, 0, bond.place), &[]) {
            (bond.owes_ack, bond.acknowledged) = (false, bond.place);
        }
        let resume = |place| wire::head(wire::RESUME, 0, place);
        let is_whole = bond.replay.resend(bond.max_body, resume, send).is_some();
        bond.was_refused |= bond.is_urgent();
        if !is_whole {
            let detail = "it acknowledged part of a frame";
            self.state.fail_peer(peer, Cause::Protocol, &detail);
        }
        moved
    }
}

impl State {
    /// Takes in a frame of such a peer, and says whether it is still to be acted on. `None` if it
    /// is not allowed.
    #[inline(never)]
    pub(super) fn admit(&mut self, peer: Peer, head: Head, body: &[u8]) -> Option<bool> {
        let ((kind, name, word), them) = (wire::split(head), &mut self.peers[peer]);
        let Some(lane) = them.lane_on(self.polled_link) else {
            return (kind == wire::WATCH).then_some(true);
        };
        let bond = them.bond.as_deref_mut()?;
        bond.hear(lane);
        self.has_questions = true;
        match kind {
            wire::DATA | wire::WATCH => return Some(true),
            wire::ACK => self.on_ack(peer, word)?,
            wire::RESUME => bond.paths[lane].place = (word <= bond.place).then_some(word)?,
            wire::PROBE => self.on_probe(peer, name),
            wire::ECHO => self.on_echo(peer, lane, word, body)?,
            _ if bond.is_next(lane, body.len())? => {
                let counts = &mut them.lanes[lane].counts;
                counts.messages_received += u64::from(matches!(kind, wire::EAGER | wire::RTS));
                counts.bytes_received += u64::from(kind == wire::EAGER) * body.len() as u64;
                if bond.owes_ack {
                    self.backlog(peer);
                }
                return Some(true);
            }
            _ => {}
        }
        Some(false)
    }

    pub(super) fn on_ack(&mut self, peer: Peer, place: u64) -> Option<()> {
        let them = &mut self.peers[peer];
        let replay = &mut them.bond.as_mut()?.replay;
        if replay.acknowledge(place)? {
            them.lanes[them.lead].has_moved = true;
            if replay.is_behind() {
                self.backlog(peer);
            }
        }
        Some(())
    }

    /// Has the most trusted lane carry the stream.
    pub(super) fn choose_lead(&mut self, peer: Peer) {
        let them = &mut self.peers[peer];
        let Some(bond) = them.bond.as_deref() else {
            return;
        };
        let trust = |&lane: &usize| {
            let (own, path) = (&them.lanes[lane], &bond.paths[lane]);
            let is_unproven = lane != them.lead && (path.strikes > 0 || !path.was_heard);
            // Among doubted lanes, one that has answered again comes first.
            (
                (!path.can_lead(), !own.is_good()),
                !own.is_good() && path.passes == 0,
                is_unproven,
            )
        };
        let best = (0..them.lanes.len()).min_by_key(trust).unwrap_or(0);
        let is_better = trust(&best) < trust(&them.lead) || them.lanes[best].is_good();
        if best != them.lead && is_better {
            self.move_lead(peer, best);
        }
    }

    pub(super) fn move_lead(&mut self, peer: Peer, lane: usize) {
        let them = &mut self.peers[peer];
        them.lanes[them.lead].counts += std::mem::take(&mut them.eager);
        (them.lead, them.link) = (lane, them.lanes[lane].link);
        (them.bond.iter_mut()).for_each(|bond| bond.replay.rewind());
        if them.has_talked {
            self.backlog(peer);
        }
    }
}
