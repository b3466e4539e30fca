//! Meeting a peer, for the first time or anew.
//!
//! A renewed peer may share the provider's connection with its former self. So a bulk body whose
//! receive was cancelled may still come, and with nowhere to go it would hold up that connection, or
//! keep its sender from draining. It is given a buffer of ours, until a later frame has passed it.

use std::collections::VecDeque;

use mca_core::link::sequence::unseal;
use mca_core::link::{Identity, LinkError, PeerIndex, Span};

use super::task::{Purpose, Stage, Task, unregistered};
use super::{OfiLink, Remote};
use crate::endpoint::Operation;

/// Most peers are removed for good, so only the latest are remembered.
const MAX_LEFTOVERS: usize = 4096;

/// The bodies that were asked for and are no longer wanted: each sender, tag and length.
#[derive(Default)]
pub(super) struct Leftovers(VecDeque<(PeerIndex, u64, usize)>);

impl Leftovers {
    pub(super) fn note(&mut self, peer: PeerIndex, tag: u64, len: usize) {
        if self.0.len() == MAX_LEFTOVERS {
            self.0.pop_front();
        }
        self.0.push_back((peer, tag, len));
    }
}

impl OfiLink {
    pub(super) fn meet(
        &mut self,
        peer: PeerIndex,
        identity: Identity,
        address: &[u8],
        salt: u64,
    ) -> Result<(), LinkError> {
        let name = unseal(&self.address_format, address).ok_or_else(|| {
            LinkError::new("its ofi address is damaged, or from another provider or version")
        })?;
        let remote = Remote {
            address: self.addresses.acquire(&self.endpoint, name)?,
            name: name.to_vec(),
        };
        self.peers
            .add(peer, self.sequencer.add(peer, identity, salt), remote);
        self.await_leftovers(peer);
        Ok(())
    }

    fn await_leftovers(&mut self, peer: PeerIndex) {
        let leftovers = &mut self.leftovers.0;
        let its = Vec::from_iter(leftovers.iter().copied().filter(|it| it.0 == peer));
        leftovers.retain(|it| it.0 != peer);
        for (_, tag, len) in its {
            let mut copy = Vec::with_capacity(len);
            let local = unregistered(Span::new(copy.as_mut_ptr(), len));
            let task = Task::new(
                None,
                Purpose::Discard(peer),
                Operation::ReceiveTagged { tag },
                local,
            );
            let index = self.add_task(Task { copy, ..task });
            self.start(index);
        }
    }

    /// Stops waiting for a peer's leftovers, and notes them again if they `may_come` yet.
    #[cold]
    pub(super) fn drop_leftovers(&mut self, peer: PeerIndex, may_come: bool) {
        for number in self
            .tasks
            .find(|task| task.purpose == Purpose::Discard(peer))
        {
            let Some(task) = self.tasks.get(number) else {
                continue;
            };
            task.purpose = Purpose::Discarded;
            if let (true, Operation::ReceiveTagged { tag }) = (may_come, task.operation) {
                self.leftovers.note(peer, tag, task.local.span.len());
            }
            if task.stage == Stage::Started {
                self.endpoint.cancel(self.tasks.context(number));
            } else {
                self.waiting.retain(|&waiting| waiting != number);
                self.end_task(number);
            }
        }
    }
}
