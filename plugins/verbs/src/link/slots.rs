//! The work that a link has under way. A slot is a send buffer, and a place in the completion queue.

use mca_core::link::PeerIndex;

use super::transfer::Transfer;

/// The most slots that one peer can hold.
pub(super) const PER_PEER: u32 = 64;

pub(super) enum Task {
    Frame,
    Hello,
    Transfer(Transfer),
    /// Its peer has been removed, and the device has yet to let go of the buffer.
    Abandoned,
}

/// A slot while it is taken. It is the id of its work requests, and no longer matches once the slot is freed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(pub(super) u64);

impl Ticket {
    pub(super) fn index(self) -> u32 {
        self.0 as u32
    }
}

pub(super) struct Slots {
    slots: Vec<(Ticket, Option<(PeerIndex, Task)>)>,
    free: Vec<u32>,
}

impl Slots {
    pub(super) fn new(count: u32) -> Self {
        Self {
            slots: (0..count)
                .map(|index| (Ticket(index.into()), None))
                .collect(),
            free: (0..count).rev().collect(),
        }
    }

    /// Whether a peer that has `held` slots may take another. Half are kept for peers that hold none, so that a few
    /// stalled receivers do not stop the rest.
    pub(super) fn has_room(&self, held: u32) -> bool {
        if held == 0 {
            !self.free.is_empty()
        } else {
            held < PER_PEER && self.free.len() > self.slots.len() / 2
        }
    }

    pub(super) fn take(&mut self, peer: PeerIndex, task: Task) -> Option<Ticket> {
        let (ticket, holder) = &mut self.slots[self.free.pop()? as usize];
        *holder = Some((peer, task));
        Some(*ticket)
    }

    pub(super) fn get(&mut self, ticket: Ticket) -> Option<&mut (PeerIndex, Task)> {
        self.slots
            .get_mut(ticket.index() as usize)
            .filter(|(current, _)| *current == ticket)?
            .1
            .as_mut()
    }

    pub(super) fn release(&mut self, ticket: Ticket) {
        if self.get(ticket).is_some() {
            // The two top bits tell receives from sends.
            self.slots[ticket.index() as usize] =
                (Ticket((ticket.0 + (1 << 32)) & (u64::MAX >> 2)), None);
            self.free.push(ticket.index());
        }
    }

    pub(super) fn release_hellos(&mut self) {
        for index in 0..self.slots.len() {
            if let (ticket, Some((_, Task::Hello))) = self.slots[index] {
                self.release(ticket);
            }
        }
    }

    /// Whether dropping the tasks of `peer` would leave the device a way to the caller's memory.
    pub(super) fn lend_for(&self, peer: PeerIndex) -> bool {
        self.slots.iter().any(|(_, holder)| {
            matches!(holder, Some((owner, Task::Transfer(it))) if *owner == peer && it.outlasts_itself())
        })
    }

    /// Drops the tasks of `peer`, with their registrations, and returns their slots' tickets. Those of its earlier
    /// connections are left to them.
    pub(super) fn abandon(&mut self, peer: PeerIndex) -> Vec<Ticket> {
        let abandon = |(ticket, holder): &mut (Ticket, Option<(PeerIndex, Task)>)| {
            holder
                .as_mut()
                .filter(|(owner, task)| *owner == peer && !matches!(task, Task::Abandoned))?
                .1 = Task::Abandoned;
            Some(*ticket)
        };
        self.slots.iter_mut().filter_map(abandon).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_peers_leave_room_for_others() {
        let mut slots = Slots::new(256);
        for peer in 0..100 {
            let mut held = 0;
            while slots.has_room(held) {
                slots.take(peer, Task::Frame).unwrap();
                held += 1;
            }
            assert!((1..=PER_PEER).contains(&held));
        }
        assert!(slots.has_room(0));
    }

    #[test]
    fn a_late_completion_does_not_free_the_next_holder() {
        let mut slots = Slots::new(1);
        let first = slots.take(0, Task::Frame).unwrap();
        slots.release(first);
        let second = slots.take(1, Task::Frame).unwrap();
        slots.release(first);
        assert!(slots.get(second).is_some() && !slots.has_room(0));
    }
}
