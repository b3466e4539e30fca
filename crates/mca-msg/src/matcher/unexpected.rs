use foldhash::HashMap;

use super::chains::{Chains, Links, List};
use crate::message::{Match, Peer, Shape, Status};

/// How many shapes of receive have an index at once.
const MAX_INDEXES: usize = 8;
/// This many slots keep an allocation of up to this size for the next message.
const KEPT_SLOTS: u32 = 1024;
const KEPT_CAPACITY: usize = 1024;

/// A message that has no receive.
#[derive(Debug, Default)]
pub(crate) struct Arrival {
    pub(crate) status: Status,
    pub(crate) body: Body,
    /// An eager message, or the keys in an RTS.
    pub(crate) bytes: Vec<u8>,
}

impl Arrival {
    pub(crate) fn new(status: Status, body: Body, bytes: &[u8]) -> Self {
        let bytes = bytes.to_vec();
        Self {
            status,
            body,
            bytes,
        }
    }

    /// Its sender and that one's name for it, if it is still there.
    pub(crate) fn rts(&self) -> Option<(Peer, u64)> {
        match self.body {
            Body::Rts(name) => Some((self.status.peer, name)),
            _ => None,
        }
    }
}

/// Where a message's bytes are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Body {
    #[default]
    Eager,
    /// With its sender, under this name. That may be the endpoint itself.
    Rts(u64),
    /// In, or on their way to, this receive, which its caller has given up.
    Orphan(u32),
}

/// Messages that wait for a receive.
#[derive(Debug, Default)]
pub(crate) struct Unexpected {
    slots: Vec<Arrival>,
    free: Vec<u32>,
    order: List,
    links: Links,
    /// One for each shape of receive that has missed the oldest message.
    indexes: Vec<Index>,
    by_name: HashMap<(Peer, u64), u32>,
}

#[derive(Debug)]
struct Index {
    shape: Shape,
    /// An index is left empty while the queue is, and filled again by the next miss.
    in_use: bool,
    chains: Chains,
}

impl Unexpected {
    pub(crate) fn push(&mut self, status: Status, body: Body, bytes: &[u8]) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Arrival::default());
            self.slots.len() as u32 - 1
        });
        let arrival = &mut self.slots[slot as usize];
        (arrival.status, arrival.body) = (status, body);
        arrival.bytes.clear();
        arrival.bytes.reserve_exact(bytes.len());
        arrival.bytes.extend_from_slice(bytes);
        self.links.push(&mut self.order, slot);
        for index in self.indexes.iter_mut().filter(|index| index.in_use) {
            index.chains.push(index.shape.bucket(&status), slot);
        }
        if let Body::Rts(name) = body {
            self.by_name.insert((status.peer, name), slot);
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.order.first().is_none()
    }

    /// The slot of the oldest message that `wanted` takes.
    #[inline(always)]
    pub(crate) fn find(&mut self, wanted: Match) -> Option<u32> {
        let oldest = self.order.first()?;
        if wanted.takes(&self.get(oldest).status) {
            return Some(oldest);
        }
        self.index(wanted.shape()).first(wanted.bucket())
    }

    /// The slot of the RTS that `peer` calls `name`.
    pub(crate) fn named(&self, peer: Peer, name: u64) -> Option<u32> {
        self.by_name.get(&(peer, name)).copied()
    }

    /// Every slot in use, oldest first.
    pub(crate) fn all(&self) -> Vec<u32> {
        self.links.iter(self.order).collect()
    }

    #[inline]
    pub(crate) fn get(&self, slot: u32) -> &Arrival {
        &self.slots[slot as usize]
    }

    pub(crate) fn remove(&mut self, slot: u32) {
        let arrival = &mut self.slots[slot as usize];
        self.links.remove(&mut self.order, slot);
        for index in self.indexes.iter_mut().filter(|index| index.in_use) {
            index
                .chains
                .remove(index.shape.bucket(&arrival.status), slot);
            index.in_use = self.order.first().is_some();
        }
        if let Body::Rts(name) = arrival.body {
            self.by_name.remove(&(arrival.status.peer, name));
        }
        if slot >= KEPT_SLOTS || arrival.bytes.capacity() > KEPT_CAPACITY {
            arrival.bytes = Vec::new();
        }
        self.free.push(slot);
    }

    /// As [`Self::remove`], keeping the message.
    pub(crate) fn take(&mut self, slot: u32) -> Arrival {
        let arrival = &mut self.slots[slot as usize];
        let bytes = std::mem::take(&mut arrival.bytes);
        let arrival = Arrival { bytes, ..*arrival };
        self.remove(slot);
        arrival
    }

    pub(crate) fn remove_if(&mut self, goes: impl Fn(&Arrival) -> bool) {
        for slot in self.all() {
            if goes(self.get(slot)) {
                self.remove(slot);
            }
        }
    }

    /// Removes those of `peer` that no whole message of its follows. True if nothing of its is left.
    pub(crate) fn remove_last_announcements(&mut self, peer: Peer) -> bool {
        for slot in self.all().into_iter().rev() {
            match self.get(slot) {
                arrival if arrival.status.peer != peer => {}
                arrival if arrival.rts().is_some() => self.remove(slot),
                _ => return false,
            }
        }
        true
    }

    /// Whether most of its memory is left over from a peak.
    pub(crate) fn is_oversized(&self) -> bool {
        self.free.len() > KEPT_SLOTS as usize + 8 * (self.slots.len() - self.free.len())
    }

    pub(crate) fn shrink(&mut self) {
        let old = std::mem::take(self);
        for arrival in old.links.iter(old.order).map(|slot| old.get(slot)) {
            self.push(arrival.status, arrival.body, &arrival.bytes);
        }
    }

    #[inline(never)]
    fn index(&mut self, shape: Shape) -> &Chains {
        let known = self.indexes.iter().position(|index| index.shape == shape);
        let position = known.unwrap_or_else(|| {
            if self.indexes.len() == MAX_INDEXES {
                self.indexes.remove(0);
            }
            self.indexes.push(Index {
                shape,
                in_use: false,
                chains: Chains::default(),
            });
            self.indexes.len() - 1
        });
        let index = &mut self.indexes[position];
        if !std::mem::replace(&mut index.in_use, true) {
            for slot in self.links.iter(self.order) {
                let status = &self.slots[slot as usize].status;
                index.chains.push(shape.bucket(status), slot);
            }
        }
        &index.chains
    }
}
