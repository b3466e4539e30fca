//! Moves queued frames and transfers into the links, as far as they have room.

#![allow(unsafe_code)]

use mca_core::link::{Head, Link, Outcome, Target};
use mca_sys::copy_shared;

use super::{Engine, WARM};
use crate::buffer::bytes_of;
use crate::error::Cause;
use crate::message::Peer;
use crate::state::transfer::{InFlight, Owner, Transfer, Verb, Work, cut};
use crate::wire::{self, LaneKey, Stripe};

/// About the most that one call copies, so that it holds up neither its caller nor other peers.
pub(super) const MAX_COPY: usize = 1 << 20;
/// The most that a device moves in one put or get, so that each end sees that the other is alive.
pub(super) const MAX_PIECE: usize = 4 << 20;
/// The most that any link is asked for at once.
const MAX_PACED: usize = 1 << 30;
/// Through shared memory, short frames let the receiver copy out while the sender still copies in.
const MEMORY_FRAME: usize = 8 << 10;
/// An answer to a get that is no longer than this is quicker copied than lent.
const SHORT_ANSWER: usize = 8 << 10;

/// What a call has done so far, counted as bytes copied.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn spend(&mut self, bytes: usize) {
        self.0 += bytes + 512;
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0 >= MAX_COPY
    }
}

impl Engine {
    /// Does what polls and calls have left to do. Returns whether anything moved.
    #[inline(always)]
    pub(super) fn run_pending(&mut self) -> bool {
        let state = &self.state;
        let is_idle = state.work.is_empty() && state.busy.is_empty() && !state.has_chores;
        !is_idle && self.run_all_pending()
    }

    #[inline(never)]
    fn run_all_pending(&mut self) -> bool {
        let mut moved = self.state.has_chores && self.tend_loopback();
        // A link may hold each new control until its next poll, so a peer that streams would never find it empty later.
        for at in 0..self.state.busy.len() {
            let peer = self.state.busy[at];
            moved |= !self.state.peers[peer].leaving.is_empty() && self.confirm(peer);
        }
        moved |= self.do_work();
        let (mut budget, mut at) = (Budget::default(), 0);
        if !self.state.cutting.is_empty() {
            self.tend_cuts();
            moved |= self.do_work();
        }
        while let Some(&peer) = self.state.busy.get(at) {
            moved |= self.state.peers[peer].is_listening && self.pump(peer, &mut budget);
            at += 1;
        }
        if budget.is_spent() {
            self.state.busy.rotate_left(1);
        }
        moved |= self.flush_links();
        if self.state.has_chores {
            // Work names requests, so none may be left when they end.
            debug_assert!(self.state.work.is_empty());
            moved |= self.reap_failed_peers() | self.state.check_counters() | self.advance_close();
            let state = &mut self.state;
            state.has_chores = state.dying.len() + state.cutting.len() + state.counters.len() > 0
                || state.closing.is_some()
                || state.loopback.is_busy()
                || state.gpus.are_awaited();
        }
        self.has_news |= moved;
        moved
    }

    #[inline]
    fn do_work(&mut self) -> bool {
        !self.state.work.is_empty() && self.do_all_work()
    }

    fn do_all_work(&mut self) -> bool {
        while let Some(work) = self.state.work.pop_front() {
            match work {
                Work::Fetch {
                    index,
                    their_name,
                    keys,
                } => self.fetch(index, their_name, keys),
                Work::Supply {
                    index,
                    offset,
                    len,
                    lane,
                    key,
                } => {
                    let by = LaneKey { lane, key: &key };
                    self.supply(index, Stripe { offset, len, by });
                }
                Work::Settle(Owner::Message(index)) => self.settle_message(index),
                Work::Settle(Owner::Operation(index)) => self.settle_operation(index),
                Work::Settle(Owner::Answer(peer, region)) => self.settle_user(peer, region),
                Work::Deal(peer) => self.deal(peer),
                Work::Loopback => drop(self.tend_loopback()),
                Work::Frame { peer, head, body } => self.on_late_frame(peer, head, &body),
            }
        }
        true
    }

    fn on_late_frame(&mut self, peer: Peer, head: Head, body: &[u8]) {
        match wire::split(head) {
            _ if !self.state.peers[peer].is_listening => {}
            (wire::LANE, lane, flags) => {
                if self.on_lane(peer, lane, flags, body).is_none() {
                    let detail = "it gave up a lane out of turn";
                    self.state.fail_peer(peer, Cause::Protocol, &detail);
                }
            }
            _ => self.on_region_frame(peer, head, body),
        }
    }

    fn pump(&mut self, peer: Peer, budget: &mut Budget) -> bool {
        let is_overdue = (self.state.peers[peer].bond.as_ref()).map(|bond| bond.is_overdue);
        if is_overdue == Some(true) {
            self.pump_probes(peer);
        }
        // Controls go before a long copy, so that the peer can work meanwhile, and again after it.
        let mut moved = self.pump_controls(peer);
        if !self.state.peers[peer].leaving.is_empty() {
            moved |= self.confirm(peer);
        }
        // A link that is never empty could not say that these sends have left.
        let them = &self.state.peers[peer];
        let (lead, lanes) = (them.lead, them.lanes.len());
        if them.leaving.is_empty() {
            moved |= !them.is_clear && self.pump_sends(peer, budget);
            moved |= self.pump_lead(peer, lead, budget);
        }
        for lane in (0..lanes).filter(|&lane| lane != lead) {
            moved |= self.pump_lane(peer, lane, budget);
        }
        if self.do_work() {
            self.pump_controls(peer);
            moved = true;
        }
        if is_overdue.is_some() {
            self.pump_probes(peer);
        }
        moved
    }

    fn pump_lead(&mut self, peer: Peer, lead: usize, budget: &mut Budget) -> bool {
        let Some(emulation) = &self.state.peers[peer].emulation else {
            return self.pump_lane(peer, lead, budget);
        };
        let moved = match emulation.goes_first {
            true => self.pump_emulation(peer, budget) | self.pump_lane(peer, lead, budget),
            false => self.pump_lane(peer, lead, budget) | self.pump_emulation(peer, budget),
        };
        self.state.emulation(peer).goes_first ^= moved;
        moved
    }

    #[inline]
    pub(super) fn pump_controls(&mut self, peer: Peer) -> bool {
        let them = &self.state.peers[peer];
        them.has_controls() && them.is_listening && self.send_controls(peer)
    }

    fn send_controls(&mut self, peer: Peer) -> bool {
        let mut moved = self.pump_stream(peer);
        self.dial_watch(peer);
        while let Some((head, body)) = self.state.peers[peer].controls.pop_front() {
            let is_sent = self.transmit(peer, head, &body);
            let them = &mut self.state.peers[peer];
            // Counted only now, so that a peer which does not read cannot pile up answers.
            match wire::split(head) {
                _ if !is_sent => {
                    them.controls.push_front((head, body));
                    return moved;
                }
                (wire::CREDIT, announcements, _) => {
                    them.their_announcements += announcements as usize
                }
                (wire::ATTACHED, ..) => them.owed_attachments -= 1,
                _ => {}
            }
            moved = true;
        }
        if let Some(flags) = self.state.peers[peer].ping
            && self.transmit(peer, self.state.ping_head(peer, flags), &[])
        {
            (self.state.peers[peer].ping, moved) = (None, true);
        }
        moved
    }

    fn pump_lane(&mut self, peer: Peer, lane: usize, budget: &mut Budget) -> bool {
        let mut moved = false;
        while let Some(own) = self.state.peers[peer].lanes.get(lane)
            && let Some(&transfer) = own.transfers.front().filter(|_| !own.is_cut())
            && let Some(rest) = self.advance(peer, lane, transfer, budget)
        {
            let transfers = &mut self.state.peers[peer].lanes[lane].transfers;
            match rest {
                Some(rest) => transfers[0] = rest,
                None => drop(transfers.pop_front()),
            }
            moved = true;
        }
        moved
    }

    /// Moves the next piece of a transfer, and gives what is left. `None` means not now.
    #[inline(always)]
    pub(super) fn advance(
        &mut self,
        peer: Peer,
        lane: usize,
        transfer: Transfer,
        budget: &mut Budget,
    ) -> Option<Option<Transfer>> {
        if budget.is_spent() {
            return None;
        }
        let own = &mut self.state.peers[peer].lanes[lane];
        let link = own.link;
        if !own.is_polled {
            self.links[link].wake(own);
        }
        let (len, outcome, via) = match (transfer.verb, self.state.gpu_of(transfer.owner)) {
            (_, Some(gpu)) if !transfer.span.is_empty() => {
                self.start_on_gpu(peer, lane, transfer, &gpu)
            }
            (Verb::Put(_) | Verb::Get(_), _) if self.must_register(link) => {
                self.start_registered(peer, lane, transfer)
            }
            _ => {
                let (len, outcome) = self.start_piece(link, peer, transfer);
                (len, outcome, None)
            }
        };
        let (piece, rest) = (transfer.before(len), transfer.after(len));
        if outcome == Outcome::Full {
            return None;
        }
        if rest.is_some() {
            *self.state.pending_of(piece.owner) += 1;
        }
        let is_frame = matches!(piece.verb, Verb::Data(_) | Verb::Got(_));
        let is_copied = via.is_some() || is_frame && self.links[link].abilities.copies_on_cpu;
        let copied = if is_copied { len } else { 0 };
        let flight = InFlight {
            peer,
            lane,
            piece,
            via,
        };
        if let Outcome::Done(value) = outcome {
            self.state.land(flight, value);
            budget.spend(len);
        } else {
            self.state.take_off(flight);
            budget.spend(copied);
        }
        Some(rest)
    }

    #[inline(always)]
    pub(super) fn use_link(&mut self, link: usize) -> &mut dyn Link {
        let slot = &mut self.links[link];
        slot.warmth = WARM;
        self.unflushed |= slot.needs_flush;
        &mut *slot.link
    }

    #[inline(always)]
    pub(super) fn must_register(&self, link: usize) -> bool {
        self.links[link].abilities.min_registration.is_some()
    }

    /// Hands the start of a transfer to a link. If it is `Started`, the next flight must be its.
    #[inline(always)]
    pub(super) fn start_piece(
        &mut self,
        link: usize,
        peer: Peer,
        transfer: Transfer,
    ) -> (usize, Outcome) {
        let token = self.state.flights.vacant_key() as u64;
        self.use_link(link);
        let slot = &mut self.links[link];
        let most = match (transfer.owner, transfer.verb) {
            (Owner::Message(_), Verb::Get(_)) if slot.abilities.paces_gets => MAX_PACED,
            _ if slot.abilities.copies_on_cpu => MAX_COPY,
            _ => MAX_PIECE,
        };
        let (span, at) = (cut(transfer.span, most).0, transfer.at);
        let target = |key| Target::new(peer, key, at);
        // SAFETY: the transfer's owner keeps the span valid until each of its pieces is done, or the
        // peer has been removed from the link.
        let outcome = unsafe {
            match transfer.verb {
                Verb::Data(_) | Verb::Got(_) => {
                    return self.start_frame(link, peer, transfer, token);
                }
                Verb::Put(key) => {
                    (slot.link.remote_memory()).map(|it| it.put(span, target(key), token))
                }
                Verb::Get(key) => {
                    let outcome =
                        (slot.link.remote_memory()).map(|it| it.get(span, target(key), token));
                    self.has_new_gets |=
                        outcome == Some(Outcome::Started) && slot.abilities.paces_gets;
                    outcome
                }
                Verb::Atomic(key, operation) => {
                    (slot.link.remote_memory()).map(|it| it.atomic(operation, target(key), token))
                }
            }
        };
        (span.len(), outcome.unwrap_or(Outcome::Full))
    }

    #[inline(always)]
    fn start_frame(
        &mut self,
        link: usize,
        peer: Peer,
        transfer: Transfer,
        token: u64,
    ) -> (usize, Outcome) {
        let (head, is_answer) = match transfer.verb {
            Verb::Got(ticket) => (wire::head(wire::GOT, ticket, transfer.at), true),
            Verb::Data(name) => (wire::head(wire::DATA, name, transfer.at), false),
            _ => return (0, Outcome::Full),
        };
        let is_bonded = self.state.peers[peer].bond.is_some();
        // Nothing would ask for an answer again, so with several lanes it is part of the stream.
        let is_ordered = is_answer && (transfer.span.len() <= SHORT_ANSWER || is_bonded);
        let slot = &mut self.links[link];
        let abilities = slot.abilities;
        let span = cut(transfer.span, abilities.max_bulk.max(abilities.max_body)).0;
        if abilities.bulk && !is_ordered && slot.link.prefers_bulk(peer, span.len()) {
            // SAFETY: as in `start_piece`.
            let is_sent = unsafe { slot.link.send_bulk(peer, head, span, token) };
            return (
                span.len(),
                if is_sent {
                    Outcome::Started
                } else {
                    Outcome::Full
                },
            );
        }
        let most = if slot.cheap_to_poll {
            MEMORY_FRAME
        } else {
            usize::MAX
        };
        let mut span = cut(transfer.span, most.min(abilities.max_body)).0;
        let is_sent = if is_answer {
            span = cut(span, self.max_body(peer)).0;
            // A region may be written at any time, so the link cannot be given a reference to it.
            let mut staging = std::mem::take(&mut self.staging);
            staging.resize(staging.len().max(span.len()), 0);
            // SAFETY: the span is readable, and the staging buffer is as long.
            unsafe { copy_shared(span.start(), staging.as_mut_ptr(), span.len()) };
            let is_sent = self.transmit(peer, head, &staging[..span.len()]);
            self.staging = staging;
            is_sent
        } else {
            // SAFETY: it is part of a send that has not finished.
            slot.link.send(peer, head, unsafe { bytes_of(span) })
        };
        (
            span.len(),
            if is_sent {
                Outcome::Done(0)
            } else {
                Outcome::Full
            },
        )
    }

    /// Starts on their way the frames that links have held back.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.unflushed {
            self.has_news |= self.flush_links();
        }
    }

    /// Also drops idle peers from the busy list. Returns whether that has finished any send.
    #[inline(never)]
    fn flush_links(&mut self) -> bool {
        if std::mem::take(&mut self.unflushed) {
            let used = self.links.iter_mut().filter(|slot| slot.peers > 0);
            used.for_each(|slot| slot.link.flush());
        }
        let (mut moved, mut kept) = (false, 0);
        for at in 0..self.state.busy.len() {
            let peer = self.state.busy[at];
            moved |= self.confirm(peer);
            let them = &mut self.state.peers[peer];
            them.is_busy = them.is_listening && them.has_backlog();
            self.state.busy[kept] = peer;
            kept += usize::from(them.is_busy);
        }
        self.state.busy.truncate(kept);
        moved
    }
}
