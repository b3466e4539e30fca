//! Getting lent memory back from libfabric, which has no call that cuts off one peer.

use std::time::Duration;

use mca_core::link::{LinkError, PeerIndex};
use mca_core::log;

use super::OfiLink;
use super::probe::Probe;
use super::task::{Stage, Task};
use crate::endpoint::Operation;

/// How long transfers of lent memory get to end when their peer is cut.
const DRAIN_TIME: Duration = Duration::from_secs(1);
/// The same on a device, whose own retries run out sooner. Closing the endpoint would cost every peer its port.
const DEVICE_DRAIN_TIME: Duration = Duration::from_secs(20);
/// After this much of it, see whether the peer still exists.
const PROBE_TIME: Duration = Duration::from_millis(50);
/// The most that counts from one poll to the next, since transfers move only in polls.
const MAX_STEP: Duration = Duration::from_millis(10);

/// The wait for the transfers of a peer that is cut.
#[derive(Default)]
pub(super) struct Drain {
    waited: Duration,
    asked_at: Duration,
    probe: Probe,
    is_gone: bool,
    /// Whether a receive was cancelled, whose message may yet come.
    cancelled: bool,
}

impl Drain {
    /// `listener` is the peer's name, if that is a socket's address.
    fn step(&mut self, now: Duration, listener: Option<&[u8]>) {
        self.waited += now.saturating_sub(self.asked_at).min(MAX_STEP);
        self.asked_at = now;
        if !self.is_gone && self.waited >= PROBE_TIME {
            self.is_gone = listener.is_some_and(|name| self.probe.is_refused(name));
        }
    }
}

impl OfiLink {
    /// Stops hearing a peer, and asks for the memory lent for it.
    pub(super) fn cut(&mut self, index: PeerIndex) {
        let was_connecting = (self.peers.get(index)).is_some_and(|peer| peer.is_connecting());
        if self.peers.cut(index, &mut self.sequencer).is_none() {
            return;
        }
        self.drop_leftovers(index, true);
        let mut drain = Drain::default();
        for number in self.tasks.find(|task| task.peer == Some(index)) {
            let Some(task) = self.tasks.get(number) else {
                continue;
            };
            if task.stage != Stage::Started {
                self.waiting.retain(|&waiting| waiting != number);
                self.end_task(number);
                continue;
            }
            self.is_spoiled |= task.borrows();
            if let Operation::ReceiveTagged { tag } = task.operation {
                self.leftovers.note(index, tag, task.local.span.len());
                drain.cancelled = true;
                self.endpoint.cancel(self.tasks.context(number));
            }
        }
        self.is_spoiled |= self.lose_keys(index) || was_connecting;
        self.reports.retain(|&(peer, _)| peer != index);
        self.stalls.remove(index);
        self.drains.insert(index, drain);
    }

    /// Whether the provider is done with the memory lent for a peer that is cut.
    pub(super) fn drain(&mut self, index: PeerIndex) -> bool {
        let now = self.peers.now();
        let (Some(peer), Some(drain)) = (self.peers.get(index), self.drains.get_mut(index)) else {
            return true;
        };
        // rxm never ends a send whose receiver died before fetching it, but nothing will read it now.
        let is_forsaken =
            |task: &Task| drain.is_gone && matches!(task.operation, Operation::SendTagged { .. });
        let is_lent =
            |task: &Task| task.peer == Some(index) && task.borrows() && !is_forsaken(task);
        if !self.tasks.iter().any(is_lent) {
            return true;
        }
        let over_sockets = self.abilities.copies_on_cpu;
        drain.step(now, over_sockets.then_some(&peer.own.name));
        let is_overdue = drain.waited
            > if over_sockets {
                DRAIN_TIME
            } else {
                DEVICE_DRAIN_TIME
            };
        if is_overdue {
            self.give_up(index);
        }
        is_overdue
    }

    /// Drops what is kept for a peer that is drained.
    pub(super) fn forget(&mut self, index: PeerIndex) {
        // Messages in our own buffers may still end, and concern nobody.
        for task in self.tasks.find(|task| task.peer == Some(index)) {
            self.tasks.get(task).and_then(|task| task.peer.take());
        }
        self.keys.remove_peer(index);
        // The provider files a message that nobody expects under its sender's entry.
        let may_send = self
            .drains
            .remove(index)
            .is_some_and(|drain| drain.cancelled);
        if let Some(peer) = self.peers.remove(index)
            && self.endpoint.limits.removes_addresses
            && !may_send
        {
            let busy = self.tasks.iter().filter_map(|task| task.operation.remote());
            self.addresses
                .release(&self.endpoint, peer.name, &busy.collect());
        }
    }

    /// A transfer that is under way ends only with the endpoint.
    #[cold]
    pub(super) fn give_up(&mut self, stuck: PeerIndex) {
        let cause = format!(
            "the ofi endpoint was closed to take back memory from a transfer with peer {stuck}, \
             which had stopped; with transport_rndv_mode=am, no peer's stop affects another"
        );
        log!(self.log, WARN, "{cause}");
        self.shut();
        self.peers.fail_all(&LinkError::new(cause));
    }

    pub(super) fn shut(&mut self) {
        let is_forsaken = |task: &Task| task.peer.is_none() && task.borrows();
        let under_way =
            |task: &Task| !task.is_pooled() && !is_forsaken(task) && task.stage == Stage::Started;
        let interrupts = !self.tasks.find(under_way).is_empty();
        let limits = &self.endpoint.limits;
        if limits.never_closes || (interrupts && limits.fragile) {
            self.endpoint.abandon();
        }
        // rxm reads the descriptors of our buffers while it closes, but an endpoint that has
        // registrations bound to it refuses to close before them.
        if !self.endpoint.limits.binds_registrations {
            self.endpoint.shut();
        }
        let tasks = self.tasks.find(|_| true);
        for &task in &tasks {
            self.tasks
                .get(task)
                .and_then(|task| task.registration.take());
        }
        self.registrations
            .drain()
            .for_each(|exposed| self.withdraw(exposed));
        self.buffers.deregister();
        self.endpoint.shut();
        self.waiting.clear();
        tasks.into_iter().for_each(|task| self.end_task(task));
    }
}
