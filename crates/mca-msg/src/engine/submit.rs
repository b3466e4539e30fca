//! Starting any operation, and taking one back.

use std::time::Duration;

use super::Engine;
use crate::buffer::Buffer;
use crate::error::TransferError;
use crate::message::Request;
use crate::op::{Kind, Op};
use crate::requests::{ALLOCATES, CLAIMS, RECALLED, Stage};
use crate::state::transfer::{Action, Step};
use crate::wire;

/// How long a peer has to finish or give back what is recalled.
const RECALL_TIME: Duration = Duration::from_secs(2);

impl Engine {
    /// Starts an operation. Its error, if it has one, is in its completion.
    pub fn submit(&mut self, op: Op) -> Request {
        let request = match (self.state.open(), op.kind) {
            // It has a buffer of its own to hand back.
            (Ok(()), kind) | (_, kind @ Kind::Withdraw(_)) => self.start(kind, op.buffer),
            (Err(error), _) => self.state.requests.insert_failed(op.buffer, error),
        };
        self.state.requests[request.index].cookie = op.cookie;
        if let Some(timeout) = op.timeout {
            self.set_timeout(request, timeout);
        }
        request
    }

    fn start(&mut self, kind: Kind, buffer: Buffer) -> Request {
        let bare = match kind {
            Kind::Send(peer, comm, tag) => return self.isend(peer, comm, tag, buffer),
            Kind::Recv(wanted) => return self.irecv(wanted, buffer),
            Kind::RecvAlloc(wanted, max_len) => return self.post_bare(wanted, ALLOCATES, max_len),
            Kind::Claim(wanted) => return self.post_bare(wanted, CLAIMS, 0),
            Kind::RecvClaimed(message) => {
                return self.fill(buffer, |this, it| this.receive_claimed(message, it));
            }
            Kind::Put(targets, offset, counter) => {
                return self.iput(&targets, offset, buffer, counter);
            }
            Kind::Get(from, offset) => return self.iget(from, offset, buffer),
            Kind::Atomic(remote, offset, operation) => {
                return self.access(&[remote], Step::atomic(operation, offset), None, buffer);
            }
            Kind::PutBlocks(to, blocks) => {
                return self.after_stream(buffer, |this, it| {
                    this.access_blocks(to, Action::Put, &blocks, it)
                });
            }
            Kind::GetBlocks(from, blocks) => {
                return self.fill(buffer, |this, it| {
                    this.access_blocks(from, Action::Get, &blocks, it)
                });
            }
            Kind::Attach(key) => self.attach(key),
            Kind::Withdraw(region) => return self.withdraw(region),
            Kind::Flush(peer) => self.state.flush_operations(peer),
            Kind::Counter(key, offset, at_least) => self.state.watch_counter(key, offset, at_least),
        };
        self.run_pending();
        bare.unwrap_or_else(|error| self.state.requests.insert_failed(buffer, error))
    }

    /// Sets what a request's completion carries.
    pub fn set_cookie(&mut self, request: Request, cookie: u64) {
        if self.state.requests.get(request).is_some() {
            self.state.requests[request.index].cookie = cookie;
        }
    }

    /// Gives a request this much more time, from the next progress.
    pub fn set_timeout(&mut self, request: Request, timeout: Duration) {
        self.flush();
        if !self.state.requests.is_over(request) {
            self.state.requests.set_timeout(request, timeout);
            self.next_tick = Duration::ZERO;
        }
    }

    /// Ends a request that no link or peer has a part in, and says whether it has.
    pub fn cancel(&mut self, request: Request) -> bool {
        !self.state.requests.is_over(request)
            && self.end_early(request.index, TransferError::Cancelled)
    }

    /// As [`Self::cancel`], and asks the receiver to give back a send that it has not matched.
    pub fn retract(&mut self, request: Request) {
        // An heir's message is still moving into another buffer, so its own is free.
        let stages = [Stage::Sending, Stage::Running, Stage::Adopting];
        if !self.cancel(request)
            && (stages.iter()).any(|&it| self.state.requests.is_at(request, it))
        {
            self.give_up(request.index, TransferError::Cancelled);
            self.run_pending();
        }
    }

    /// As [`Self::retract`], and removes the peer if that keeps a send or receive from ending.
    pub fn recall(&mut self, request: Request) {
        self.retract(request);
        if self.state.requests.is_at(request, Stage::Running) {
            self.state.requests[request.index].flags |= RECALLED;
        } else if !self.state.requests.is_over(request) {
            self.state.recalls.push((request, None));
            self.next_tick = Duration::ZERO;
        }
    }

    /// Called at each tick.
    pub(super) fn enforce_recalls(&mut self) {
        let mut recalls = std::mem::take(&mut self.state.recalls);
        recalls.retain_mut(|(request, since)| {
            let (requests, now) = (&self.state.requests, self.state.now);
            let is_local = |stage| stage >= Stage::Accessing || stage == Stage::Landing;
            if requests.is_over(*request) || is_local(requests[request.index].stage) {
                return false;
            }
            since.take_if(|_| self.state.is_gated(request.index));
            let (peer, since) = (self.state.peer_of(request.index), *since.get_or_insert(now));
            let is_late = now >= since + RECALL_TIME;
            if is_late {
                self.remove_peer_as(peer, "as it did not let go of memory that was taken back");
            }
            !is_late
        });
        self.state.recalls = recalls;
    }

    /// Lets a request run on, with no completion.
    pub fn release(&mut self, request: Request) {
        if self.state.requests.get(request).is_some() {
            self.state.requests.release(request.index);
            self.sweep();
        }
    }

    /// Undoes as much of a request as can be. A receive loses no message. The request ends as cancelled,
    /// and with no buffer, once nothing uses that.
    pub fn forfeit(&mut self, request: Request) {
        if (self.state.requests.get(request)).is_some_and(|slot| !slot.is_given_up()) {
            self.state.requests.forfeit(request.index);
            self.give_up(request.index, TransferError::Cancelled);
            self.run_pending();
        }
    }

    /// Forfeits a request, and releases it.
    pub fn abandon(&mut self, request: Request) {
        self.forfeit(request);
        self.release(request);
        // Its completion may have held a claim.
        self.read_mail();
        self.run_pending();
    }

    pub(super) fn give_up(&mut self, index: u32, error: TransferError) {
        let slot = &self.state.requests[index];
        match slot.stage {
            Stage::Sending => {
                let (peer, name) = (slot.status.peer, self.state.requests.name(index));
                let rendezvous = self.state.rendezvous_of(index);
                if !rendezvous.is_asked && rendezvous.retraction.replace(error).is_none() {
                    self.state.peers[peer].retracted += 1;
                    (self.state).control(peer, wire::head(wire::RETRACT, name, 0), Vec::new());
                }
            }
            Stage::Matched
            | Stage::Receiving
            | Stage::Acknowledging
            | Stage::Landing
            | Stage::Received => self.state.orphan(index),
            Stage::Adopting => self.state.disinherit(index, error),
            Stage::Running => {
                self.state.requests.set_error(index, error);
                self.state.requests.next_serial();
            }
            _ => drop(self.end_early(index, error)),
        }
    }

    pub(super) fn end_early(&mut self, index: u32, error: TransferError) -> bool {
        let slot = &self.state.requests[index];
        let peer = slot.status.peer;
        match slot.stage {
            Stage::Posted => self.state.unpost(index),
            Stage::Queued => {
                self.state.unqueue(peer, index);
                self.end_rendezvous(index);
            }
            Stage::Offered => {
                let name = self.state.requests.name(index);
                if let Some(arrival) = self.state.unexpected.named(peer, name) {
                    self.state.unexpected.remove(arrival);
                }
            }
            Stage::Attaching | Stage::Watching => {}
            _ => return false,
        }
        self.state.requests.fail(index, error);
        true
    }
}
