//! Moves queued frames and transfers into the links, as far as they have room.

#![allow(unsafe_code)]

use mca_core::link::{Atomic, Head, Imported, Outcome, Span, Target};

use super::send::bytes_of;
use super::wait::WARM;
use super::{Engine, State};
use crate::Peer;
use crate::wire::{self, LaneKey, Stripe};

/// The most that one put, get or bulk frame moves. It keeps a long copy from holding up other
/// peers, and lets each end see that the other is alive.
pub(super) const MAX_PIECE: usize = 4 << 20;

/// Through shared memory, short frames let the receiver copy out while the sender still copies in.
const MEMORY_FRAME: usize = 8 << 10;

/// What a poll left to do.
pub(super) enum Work {
    Fetch {
        index: u32,
        keys: Vec<u8>,
    },
    Supply {
        index: u32,
        offset: usize,
        len: usize,
        lane: usize,
        key: Vec<u8>,
    },
    Settle(Owner),
    Region {
        peer: Peer,
        head: Head,
        body: Vec<u8>,
    },
}

/// What a job or link operation is part of. Its span is valid while the owner counts it as pending.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// A request in a rendezvous.
    Message(u32),
    /// A put, get or atomic.
    Operation(usize),
}

/// An operation that a link has started. Its index is the token.
pub(super) struct InFlight {
    pub(super) peer: Peer,
    pub(super) owner: Owner,
}

#[derive(Clone, Copy)]
pub(super) enum Verb {
    /// Data frames for the receive with this name.
    Frames {
        name: u64,
        at: u64,
    },
    Put {
        key: Imported,
        at: u64,
    },
    Get {
        key: Imported,
        at: u64,
    },
    Atomic {
        key: Imported,
        at: u64,
        operation: Atomic,
    },
}

/// What one lane has left to move of a message or operation.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) owner: Owner,
    pub(super) verb: Verb,
    pub(super) span: Span,
}

impl Transfer {
    /// What is left after the first `len` bytes.
    fn after(mut self, len: usize) -> Option<Self> {
        self.span = self.span.part(len, self.span.len() - len)?;
        let (Verb::Frames { at, .. }
        | Verb::Put { at, .. }
        | Verb::Get { at, .. }
        | Verb::Atomic { at, .. }) = &mut self.verb;
        *at += len as u64;
        (!self.span.is_empty()).then_some(self)
    }
}

impl Engine {
    /// Does what polls and calls have left to do. Returns whether anything moved.
    #[inline(always)]
    pub(super) fn run_pending(&mut self) -> bool {
        let state = &self.state;
        let idle = state.work.is_empty() && state.busy.is_empty() && state.dying.is_empty();
        !idle && self.run_all_pending()
    }

    #[inline(never)]
    fn run_all_pending(&mut self) -> bool {
        let mut moved = self.do_work();
        let mut at = 0;
        while let Some(&peer) = self.state.busy.get(at) {
            moved |= self.state.peers[peer as usize].listening && self.pump(peer);
            let state = &mut self.state.peers[peer as usize];
            state.busy = state.listening && state.has_backlog();
            if state.busy {
                at += 1;
            } else {
                self.state.busy.swap_remove(at);
            }
        }
        self.flush_links();
        if !self.state.dying.is_empty() {
            // Work names requests, so none may be left when they end.
            debug_assert!(self.state.work.is_empty());
            moved |= self.reap_failed_peers();
        }
        self.news |= moved;
        moved
    }

    pub(super) fn do_work(&mut self) -> bool {
        let any = !self.state.work.is_empty();
        while let Some(work) = self.state.work.pop_front() {
            match work {
                Work::Fetch { index, keys } => self.fetch(index, &keys),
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
                Work::Region { peer, head, body } => self.on_region_frame(peer, head, &body),
            }
        }
        any
    }

    fn pump(&mut self, peer: Peer) -> bool {
        // Controls go before a long copy, so that the peer can work meanwhile, and again after it.
        let mut moved = self.pump_controls(peer) | self.pump_sends(peer);
        for lane in 0..self.state.peers[peer as usize].lanes.len() {
            moved |= self.pump_jobs(peer, lane);
        }
        moved |= self.do_work();
        moved | self.pump_emulation(peer) | self.pump_controls(peer)
    }

    pub(super) fn pump_controls(&mut self, peer: Peer) -> bool {
        let mut moved = false;
        let link = self.state.peers[peer as usize].link;
        while let Some((head, body)) = self.state.peers[peer as usize].controls.pop_front() {
            if !self.transmit(link, peer, head, &body) {
                (self.state.peers[peer as usize].controls).push_front((head, body));
                break;
            }
            moved = true;
        }
        moved
    }

    fn pump_jobs(&mut self, peer: Peer, lane: usize) -> bool {
        let link = self.state.peers[peer as usize].lanes[lane].link;
        let (mut moved, mut copied) = (false, 0);
        while copied < MAX_PIECE
            && let Some(&job) = self.state.peers[peer as usize].lanes[lane].jobs.front()
        {
            let (len, outcome) = self.start_piece(link, peer, job);
            let jobs = &mut self.state.peers[peer as usize].lanes[lane].jobs;
            if outcome == Outcome::Full {
                break;
            }
            moved = true;
            match job.after(len) {
                Some(rest) => {
                    jobs[0] = rest;
                    *self.state.pending_of(job.owner) += 1;
                }
                None => drop(jobs.pop_front()),
            }
            if let Outcome::Done(value) = outcome {
                self.state.piece_done(job.owner, value);
                copied += len;
            } else {
                let owner = job.owner;
                self.state.flights.insert(InFlight { peer, owner });
            }
        }
        moved
    }

    /// Hands the start of a job to a link. If it is `Started`, the next flight must be its.
    #[inline(always)]
    pub(super) fn start_piece(
        &mut self,
        link: usize,
        peer: Peer,
        job: Transfer,
    ) -> (usize, Outcome) {
        let token = self.state.flights.vacant_key() as u64;
        let slot = &mut self.links[link];
        slot.warmth = WARM;
        self.unflushed |= !slot.cheap_to_poll;
        let copies = matches!(job.verb, Verb::Frames { .. }) && !slot.abilities.bulk;
        let most = match (copies, slot.cheap_to_poll) {
            (true, true) => slot.abilities.max_body.min(MEMORY_FRAME),
            (true, false) => slot.abilities.max_body,
            (false, _) => MAX_PIECE,
        };
        let span = Span::new(job.span.start(), job.span.len().min(most));
        let target = |key, at| Target::new(peer, key, at);
        let link = &mut slot.link;
        // SAFETY: the job's owner keeps the span valid until each of its pieces is done, or the
        // peer has been removed from the link.
        let outcome =
            unsafe {
                match job.verb {
                    Verb::Frames { name, at } => {
                        let head = wire::head(wire::DATA, name, at);
                        if copies {
                            (link.send(peer, head, bytes_of(span))).then_some(Outcome::Done(0))
                        } else {
                            (link.send_bulk(peer, head, span, token)).then_some(Outcome::Started)
                        }
                    }
                    Verb::Put { key, at } => (link.remote_memory())
                        .map(|memory| memory.put(span, target(key, at), token)),
                    Verb::Get { key, at } => (link.remote_memory())
                        .map(|memory| memory.get(span, target(key, at), token)),
                    Verb::Atomic { key, at, operation } => (link.remote_memory())
                        .map(|memory| memory.atomic(operation, target(key, at), token)),
                }
            };
        (span.len(), outcome.unwrap_or(Outcome::Full))
    }

    #[inline(always)]
    pub(super) fn flush_links(&mut self) {
        if self.unflushed {
            self.unflushed = false;
            let used = self.links.iter_mut().filter(|slot| slot.peers > 0);
            used.for_each(|slot| slot.link.flush());
        }
    }
}

impl State {
    fn pending_of(&mut self, owner: Owner) -> &mut usize {
        match owner {
            Owner::Message(index) => &mut self.rendezvous_of(index).pending,
            Owner::Operation(index) => &mut self.operations[index].pending,
        }
    }

    /// One pending piece of `owner` has ended, with the value that an atomic found.
    pub(super) fn piece_done(&mut self, owner: Owner, value: u64) {
        if let Owner::Operation(index) = owner {
            self.operations[index].value = value;
        }
        let pending = self.pending_of(owner);
        *pending -= 1;
        if *pending == 0 {
            self.work.push_back(Work::Settle(owner));
        }
    }
}
