use super::chains::{Chains, Links, List};
use crate::message::Shape;
use crate::{Match, Peer};

/// How many shapes of receive have an index at once.
const MAX_INDEXES: usize = 8;
/// This many slots keep an allocation of up to this size for the next message.
const KEPT_SLOTS: u32 = 1024;
const KEPT_CAPACITY: usize = 1024;

/// A message that came before its receive.
#[derive(Debug, Default)]
pub(crate) struct Arrival {
    pub(crate) peer: Peer,
    pub(crate) tag: u64,
    pub(crate) len: usize,
    /// The sender's name for a message that was only announced.
    pub(crate) announced: Option<u64>,
    /// The message, or the keys of an announced one.
    pub(crate) bytes: Vec<u8>,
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
}

#[derive(Debug)]
struct Index {
    shape: Shape,
    /// An index is left empty while the queue is, and filled again by the next miss.
    in_use: bool,
    chains: Chains,
}

impl Unexpected {
    pub(crate) fn push(
        &mut self,
        peer: Peer,
        tag: u64,
        len: usize,
        announced: Option<u64>,
        bytes: &[u8],
    ) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Arrival::default());
            self.slots.len() as u32 - 1
        });
        let arrival = &mut self.slots[slot as usize];
        (arrival.peer, arrival.tag, arrival.len) = (peer, tag, len);
        arrival.announced = announced;
        arrival.bytes.clear();
        arrival.bytes.reserve_exact(bytes.len());
        arrival.bytes.extend_from_slice(bytes);
        self.links.push(&mut self.order, slot);
        for index in self.indexes.iter_mut().filter(|index| index.in_use) {
            index.chains.push(index.shape.bucket(peer, tag), slot);
        }
    }

    /// The slot of the oldest message that `wanted` takes.
    #[inline(always)]
    pub(crate) fn find(&mut self, wanted: Match) -> Option<u32> {
        let oldest = self.order.first()?;
        let arrival = self.get(oldest);
        if wanted.takes(arrival.peer, arrival.tag) {
            return Some(oldest);
        }
        self.index(wanted.shape()).first(wanted.bucket())
    }

    #[inline]
    pub(crate) fn get(&self, slot: u32) -> &Arrival {
        &self.slots[slot as usize]
    }

    pub(crate) fn remove(&mut self, slot: u32) {
        let arrival = &mut self.slots[slot as usize];
        self.links.remove(&mut self.order, slot);
        for index in self.indexes.iter_mut().filter(|index| index.in_use) {
            let bucket = index.shape.bucket(arrival.peer, arrival.tag);
            index.chains.remove(bucket, slot);
            index.in_use = self.order.first().is_some();
        }
        if slot >= KEPT_SLOTS || arrival.bytes.capacity() > KEPT_CAPACITY {
            arrival.bytes = Vec::new();
        }
        self.free.push(slot);
    }

    pub(crate) fn remove_from(&mut self, peer: Peer) {
        let slots = self.links.iter(self.order);
        let doomed: Vec<u32> = slots.filter(|&slot| self.get(slot).peer == peer).collect();
        doomed.into_iter().for_each(|slot| self.remove(slot));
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
                let Arrival { peer, tag, .. } = self.slots[slot as usize];
                index.chains.push(shape.bucket(peer, tag), slot);
            }
        }
        &index.chains
    }
}
