//! What a link keeps of its own registered memory, and of its peers'.

use foldhash::HashMap;

use super::error::LinkError;
use super::memory::{Imported, Registered, Target};
use super::peer::PeerIndex;

/// A link's registrations, under names that are never used twice.
#[derive(Debug)]
pub struct Registrations<T> {
    all: HashMap<Registered, T>,
    last: Registered,
}

impl<T> Default for Registrations<T> {
    fn default() -> Self {
        Self {
            all: HashMap::default(),
            last: 0,
        }
    }
}

impl<T> Registrations<T> {
    /// Keeps one, and names it.
    pub fn insert(&mut self, registration: T) -> Registered {
        self.last += 1;
        self.all.insert(self.last, registration);
        self.last
    }

    /// The one of this name.
    pub fn get_mut(&mut self, name: Registered) -> Result<&mut T, LinkError> {
        let found = self.all.get_mut(&name);
        found.ok_or_else(|| LinkError::new("no such registration"))
    }

    /// Every one, in no order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.all.values_mut()
    }

    /// Takes one out.
    pub fn remove(&mut self, name: Registered) -> Option<T> {
        self.all.remove(&name)
    }

    /// Takes all out.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.all).into_values()
    }
}

#[derive(Debug)]
struct Key<H> {
    peer: PeerIndex,
    start: u64,
    len: u64,
    handle: H,
}

/// The keys that a link has imported. `H` is what its library wants for each, such as an rkey.
#[derive(Debug)]
pub struct Keys<H>(Registrations<Key<H>>);

impl<H> Default for Keys<H> {
    fn default() -> Self {
        Self(Registrations::default())
    }
}

impl<H: Copy> Keys<H> {
    /// Keeps a key to the `len` bytes at `start` in the memory of `peer`.
    pub fn insert(&mut self, peer: PeerIndex, start: u64, len: u64, handle: H) -> Imported {
        self.0.insert(Key {
            peer,
            start,
            len,
            handle,
        })
    }

    /// The address and handle for `len` bytes at `target`. On an error the peer is at fault.
    #[inline]
    pub fn locate(&self, target: Target, len: usize) -> Result<(u64, H), LinkError> {
        let end = target.offset.checked_add(len as u64);
        let covers = |key: &&Key<H>| {
            key.peer == target.peer
                && end.is_some_and(|end| end <= key.len && key.start.checked_add(end).is_some())
        };
        let key = self.0.all.get(&target.key).filter(covers);
        key.map(|key| (key.start + target.offset, key.handle))
            .ok_or_else(|| LinkError::new("its key does not cover the memory that it offered"))
    }

    /// Takes one out.
    pub fn remove(&mut self, name: Imported) -> Option<H> {
        Some(self.0.remove(name)?.handle)
    }

    /// Takes out those of `peer`.
    pub fn remove_peer(&mut self, peer: PeerIndex) -> Vec<H> {
        let its = self.0.all.extract_if(|_, key| key.peer == peer);
        its.map(|(_, key)| key.handle).collect()
    }

    /// Takes all out.
    pub fn drain(&mut self) -> impl Iterator<Item = H> + use<H> {
        self.0.drain().map(|key| key.handle)
    }
}

#[cfg(test)]
mod tests {
    use super::{Keys, Target};

    #[test]
    fn a_key_reaches_only_its_own_peers_bytes_and_leaves_with_the_peer() {
        let mut keys = Keys::default();
        let (key, wrapping) = (keys.insert(1, 1000, 64, 'a'), keys.insert(2, !7, 64, 'b'));
        let locate = |peer, key, offset, len| keys.locate(Target::new(peer, key, offset), len).ok();
        assert_eq!(locate(1, key, 56, 8), Some((1056, 'a')));
        assert_eq!(locate(1, key, 57, 8), None);
        assert_eq!(locate(1, key, u64::MAX, 8), None);
        assert_eq!(locate(2, key, 0, 8), None);
        assert_eq!(locate(2, wrapping, 8, 8), None);
        assert_eq!(keys.remove_peer(1), ['a']);
        assert_eq!(Vec::from_iter(keys.drain()), ['b']);
    }
}
