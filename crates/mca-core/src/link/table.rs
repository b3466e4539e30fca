//! What is kept for each peer.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::peer::PeerIndex;

/// A map from peer numbers that is as quick as a vector, and as small as its present peers allow.
///
/// Numbers are never used twice, so a vector would grow with every peer that there ever was.
#[derive(Debug)]
pub struct PeerTable<T> {
    /// By the low bits of the number. Its length is a power of two.
    direct: Box<[Place<T>]>,
    /// That length, less one.
    mask: u32,
    /// Those whose place was taken.
    spilled: HashMap<PeerIndex, T>,
    len: usize,
}

#[derive(Debug)]
struct Place<T> {
    /// [`VACANT`], unless there is a value.
    peer: u64,
    value: Option<T>,
}

/// No peer's number.
const VACANT: u64 = u64::MAX;

impl<T> Place<T> {
    fn vacant() -> Self {
        let (peer, value) = (VACANT, None);
        Self { peer, value }
    }
}

impl<T> Default for PeerTable<T> {
    fn default() -> Self {
        Self::with_places(1)
    }
}

impl<T> PeerTable<T> {
    fn with_places(places: usize) -> Self {
        Self {
            direct: (0..places).map(|_| Place::vacant()).collect(),
            mask: places as u32 - 1,
            spilled: HashMap::default(),
            len: 0,
        }
    }

    #[inline(always)]
    fn place(&self, peer: PeerIndex) -> &Place<T> {
        // SAFETY: the mask is less than the length.
        unsafe { self.direct.get_unchecked((peer & self.mask) as usize) }
    }

    #[inline(always)]
    fn place_mut(&mut self, peer: PeerIndex) -> &mut Place<T> {
        // SAFETY: the mask is less than the length.
        unsafe { self.direct.get_unchecked_mut((peer & self.mask) as usize) }
    }

    #[inline(always)]
    fn is_direct(&self, peer: PeerIndex) -> bool {
        self.place(peer).peer == u64::from(peer)
    }

    /// How many peers it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What is kept for `peer`.
    #[inline(always)]
    pub fn get(&self, peer: PeerIndex) -> Option<&T> {
        match self.is_direct(peer) {
            // SAFETY: a place that has a peer's number has a value.
            true => Some(unsafe { self.place(peer).value.as_ref().unwrap_unchecked() }),
            false => find(&self.spilled, peer),
        }
    }

    /// What is kept for `peer`, to change.
    #[inline(always)]
    pub fn get_mut(&mut self, peer: PeerIndex) -> Option<&mut T> {
        match self.is_direct(peer) {
            true => self.get_quick(peer),
            false => find_mut(&mut self.spilled, peer),
        }
    }

    /// As [`Self::get_mut`], but it may miss a peer. It makes no call, so a fast path that tries
    /// this first need save no registers.
    #[inline(always)]
    pub fn get_quick(&mut self, peer: PeerIndex) -> Option<&mut T> {
        if !self.is_direct(peer) {
            return None;
        }
        // SAFETY: a place that has a peer's number has a value.
        Some(unsafe { self.place_mut(peer).value.as_mut().unwrap_unchecked() })
    }

    /// Adds a peer, in place of any of the same number.
    pub fn insert(&mut self, peer: PeerIndex, value: T) {
        if let Some(known) = self.get_mut(peer) {
            *known = value;
            return;
        }
        if self.len == self.direct.len() {
            self.resize(self.len + 1);
        }
        self.len += 1;
        match self.place_mut(peer) {
            Place { value: Some(_), .. } => drop(self.spilled.insert(peer, value)),
            place => (place.value, place.peer) = (Some(value), peer.into()),
        }
    }

    /// Takes a peer out.
    pub fn remove(&mut self, peer: PeerIndex) -> Option<T> {
        let value = match self.is_direct(peer) {
            true => std::mem::replace(self.place_mut(peer), Place::vacant()).value?,
            false => self.spilled.remove(&peer)?,
        };
        self.len -= 1;
        if self.len < self.direct.len() / 8 {
            self.resize(2 * self.len);
        }
        Some(value)
    }

    fn resize(&mut self, least: usize) {
        let mut old = std::mem::replace(self, Self::with_places(least.next_power_of_two()));
        old.drain()
            .for_each(|(peer, value)| self.insert(peer, value));
    }

    /// Takes every peer out, in no order.
    pub fn drain(&mut self) -> impl Iterator<Item = (PeerIndex, T)> + use<T> {
        let all = std::mem::take(self);
        let direct = all.direct.into_iter();
        (direct.filter_map(|it| Some((it.peer as PeerIndex, it.value?)))).chain(all.spilled)
    }

    /// The peers' numbers, in order.
    pub fn numbers(&self) -> Vec<PeerIndex> {
        let mut numbers: Vec<_> = self.iter().map(|(peer, _)| peer).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Every peer, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (PeerIndex, &T)> {
        let direct = self
            .direct
            .iter()
            .filter_map(|it| Some((it.peer as PeerIndex, it.value.as_ref()?)));
        direct.chain(self.spilled.iter().map(|(peer, value)| (*peer, value)))
    }

    /// Every peer, in no order, to change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PeerIndex, &mut T)> {
        let direct = self
            .direct
            .iter_mut()
            .filter_map(|it| Some((it.peer as PeerIndex, it.value.as_mut()?)));
        direct.chain(self.spilled.iter_mut().map(|(peer, value)| (*peer, value)))
    }
}

#[cold]
#[inline(never)]
fn find<T>(spilled: &HashMap<PeerIndex, T>, peer: PeerIndex) -> Option<&T> {
    spilled.get(&peer)
}

#[cold]
#[inline(never)]
fn find_mut<T>(spilled: &mut HashMap<PeerIndex, T>, peer: PeerIndex) -> Option<&mut T> {
    spilled.get_mut(&peer)
}

impl<T> Index<PeerIndex> for PeerTable<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, peer: PeerIndex) -> &T {
        self.get(peer).expect("the peer is in the table")
    }
}

impl<T> IndexMut<PeerIndex> for PeerTable<T> {
    #[inline(always)]
    fn index_mut(&mut self, peer: PeerIndex) -> &mut T {
        self.get_mut(peer).expect("the peer is in the table")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::PeerTable;

    #[test]
    fn it_acts_as_a_map_and_keeps_nothing_of_those_that_left() {
        let (mut table, mut model) = (PeerTable::default(), BTreeMap::new());
        for peer in 0..5000u32 {
            table.insert(peer, !peer);
            model.insert(peer, !peer);
            // Multiples of 1,024 stay, and so share one place.
            let old = peer.saturating_sub(if peer < 4000 { 300 } else { 1 });
            for old in (old.saturating_sub(300)..old).filter(|old| old % 1024 != 0) {
                assert_eq!(table.remove(old), model.remove(&old));
            }
            assert_eq!(table.len(), model.len());
        }
        assert!((0..6000).all(|peer| table.get(peer) == model.get(&peer)));
        assert_eq!(table.numbers(), Vec::from_iter(model.into_keys()));
        assert!(table.direct.len() <= 8 * table.len());
    }
}
