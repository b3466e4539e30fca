//! Who is at the other end of a connection.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;

use super::peer::PeerIndex;

/// How many of those that have left are remembered. An older one counts as a stranger again.
const MAX_DEPARTED: usize = 4096;

/// Why an endpoint is no longer heard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// Its connection ended, or it was removed.
    Closed,
    /// This process had no descriptor for it.
    NoDescriptor,
    /// Its connection broke, with no word from its host.
    Lost,
}

/// What a link knows of an endpoint that connects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is this peer.
    Peer(PeerIndex),
    /// Nothing.
    Stranger,
    /// It is not a peer yet, and has a connection already.
    Parked,
    /// It has left.
    Departed(Departure),
}

#[derive(Debug)]
struct Departed {
    id: u64,
    why: Departure,
    was_peer: bool,
}

/// A link's peers by id, the connections `C` of endpoints that are not peers yet, and the latest
/// of those that have left.
#[derive(Debug)]
pub struct Roster<C> {
    peers: HashMap<u64, PeerIndex>,
    tickets: HashMap<u64, u32>,
    parked: HashMap<u32, (u64, C)>,
    /// Oldest first.
    departed: VecDeque<Departed>,
}

impl<C> Default for Roster<C> {
    fn default() -> Self {
        Self {
            peers: HashMap::default(),
            tickets: HashMap::default(),
            parked: HashMap::default(),
            departed: VecDeque::new(),
        }
    }
}

impl<C> Roster<C> {
    /// What is known of `id`.
    pub fn standing(&self, id: u64) -> Standing {
        if let Some(&peer) = self.peers.get(&id) {
            Standing::Peer(peer)
        } else if self.tickets.contains_key(&id) {
            Standing::Parked
        } else {
            let departed = self.departed.iter().find(|it| it.id == id);
            departed.map_or(Standing::Stranger, |it| Standing::Departed(it.why))
        }
    }

    /// Keeps a stranger's connection under a ticket that no other has, such as its descriptor.
    pub fn park(&mut self, id: u64, ticket: u32, connection: C) {
        self.tickets.insert(id, ticket);
        self.parked.insert(ticket, (id, connection));
    }

    /// The id and connection under a ticket.
    pub fn parked(&mut self, ticket: u32) -> Option<(u64, &mut C)> {
        let (id, connection) = self.parked.get_mut(&ticket)?;
        Some((*id, connection))
    }

    /// Makes `id` a peer. If it connected as a stranger, returns that connection or why it ended.
    pub fn add(&mut self, id: u64, peer: PeerIndex) -> Option<Result<C, Departure>> {
        self.peers.insert(id, peer);
        if let Some(connection) = self.unpark(id) {
            return Some(Ok(connection));
        }
        let at = self.departed.iter().position(|it| it.id == id)?;
        let departed = self.departed.remove(at)?;
        (!departed.was_peer).then_some(Err(departed.why))
    }

    /// Notes that a peer or a stranger has left, and drops its parked connection.
    pub fn dismiss(&mut self, id: u64, why: Departure) {
        self.unpark(id);
        let was_peer = take(&mut self.peers, id).is_some();
        if self.departed.len() == MAX_DEPARTED {
            self.departed.pop_front();
        }
        self.departed.push_back(Departed { id, why, was_peer });
    }

    /// Dismisses the strangers whose connections are no longer wanted.
    pub fn dismiss_parked(&mut self, is_unwanted: impl Fn(&C) -> bool) {
        let unwanted = self.parked.values().filter(|(_, it)| is_unwanted(it));
        for id in Vec::from_iter(unwanted.map(|&(id, _)| id)) {
            self.dismiss(id, Departure::Closed);
        }
    }

    fn unpark(&mut self, id: u64) -> Option<C> {
        let ticket = take(&mut self.tickets, id)?;
        take(&mut self.parked, ticket).map(|(_, connection)| connection)
    }
}

/// Removes an entry, and gives back the room of a crowd that has left.
fn take<K: Hash + Eq, V>(map: &mut HashMap<K, V>, key: K) -> Option<V> {
    let value = map.remove(&key);
    if map.len() < map.capacity() / 8 {
        map.shrink_to(2 * map.len());
    }
    value
}

#[cfg(test)]
mod tests {
    use super::Departure::{Closed, NoDescriptor};
    use super::*;

    #[test]
    fn a_new_peer_inherits_what_happened_to_it_as_a_stranger_only() {
        let mut roster = Roster::default();
        roster.park(1, 10, "open");
        roster.park(2, 20, "ended");
        roster.dismiss(2, NoDescriptor);
        assert_eq!(roster.standing(1), Standing::Parked);
        assert_eq!(roster.parked(20), None);
        assert_eq!(roster.add(1, 0), Some(Ok("open")));
        assert_eq!(roster.add(2, 1), Some(Err(NoDescriptor)));
        roster.dismiss(1, Closed);
        assert_eq!(roster.standing(1), Standing::Departed(Closed));
        assert_eq!(roster.add(1, 2), None);
        assert_eq!(roster.standing(1), Standing::Peer(2));
    }

    #[test]
    fn only_the_latest_to_leave_are_kept() {
        let mut roster = Roster::<()>::default();
        (0..5000).for_each(|id| assert_eq!(roster.add(id, id as PeerIndex), None));
        (0..5000).for_each(|id| roster.dismiss(id, Closed));
        assert_eq!(roster.standing(0), Standing::Stranger);
        assert_eq!(roster.standing(4999), Standing::Departed(Closed));
        assert!(roster.departed.len() == MAX_DEPARTED && roster.peers.capacity() < 16);
    }
}
