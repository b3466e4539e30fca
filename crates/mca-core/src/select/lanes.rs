//! How lane slots are shared out among roles and NICs, for a choice and for a route alike.

use serde::{Deserialize, Serialize};

use super::choice::Role;

/// The lane parameters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LaneLimits {
    pub(crate) total: u8,
    pub(crate) rendezvous: u8,
    pub(crate) one_sided: u8,
    pub(crate) standby: u8,
    /// The rendezvous mode makes no use of `rma_bw` lanes.
    pub(crate) rendezvous_copies: bool,
    pub(crate) remote_memory: bool,
}

impl LaneLimits {
    /// What both ends allow.
    pub(crate) fn shared(self, other: Self) -> Self {
        Self {
            total: self.total.min(other.total),
            rendezvous: self.rendezvous.min(other.rendezvous),
            one_sided: self.one_sided.min(other.one_sided),
            standby: self.standby.min(other.standby),
            rendezvous_copies: self.rendezvous_copies || other.rendezvous_copies,
            remote_memory: self.remote_memory || other.remote_memory,
        }
    }

    /// How many NICs a role may span, where the transport has remote memory or not.
    pub(crate) fn width(self, role: Role, has_remote_memory: bool) -> usize {
        let one_sided = if self.remote_memory {
            self.one_sided
        } else {
            0
        };
        usize::from(match role {
            Role::Am => 1,
            Role::AmBw => self.rendezvous,
            Role::RmaBw if !has_remote_memory => 0,
            Role::RmaBw if self.rendezvous_copies => one_sided,
            Role::RmaBw => one_sided.max(self.rendezvous),
        })
    }

    /// The role that large messages use, then the other.
    pub(crate) fn bulk_roles(self, has_remote_memory: bool) -> [Role; 2] {
        if has_remote_memory && !self.rendezvous_copies {
            [Role::RmaBw, Role::AmBw]
        } else {
            [Role::AmBw, Role::RmaBw]
        }
    }

    /// The lanes over `nics` NICs, each a role and a NIC's position, in order of role.
    pub(crate) fn slots(self, nics: usize, has_remote_memory: bool) -> Vec<(Role, usize)> {
        let [main, other] = self.bulk_roles(has_remote_memory);
        let span =
            |role| (0..self.width(role, has_remote_memory).min(nics)).map(move |nic| (role, nic));
        // The first NIC carries large messages whether listed or not, so further NICs come first.
        let further = span(main)
            .skip(1)
            .chain(span(other).skip(span(main).count().max(1)));
        let mut slots = vec![(Role::Am, 0)];
        for slot in further.chain(span(main)).chain(span(other)) {
            if slots.len() < usize::from(self.total) && !slots.contains(&slot) {
                slots.push(slot);
            }
        }
        slots.sort_unstable();
        slots
    }

    /// Whether there are `rma_bw` lanes, and a slot is left for one that needs no registration.
    pub(crate) fn has_room_beside(self, nics: usize, has_remote_memory: bool) -> bool {
        self.width(Role::RmaBw, has_remote_memory) > 0
            && self.slots(nics, has_remote_memory).len() < usize::from(self.total)
    }

    /// The most NICs that the lanes can cover.
    pub(crate) fn most_nics(self, has_remote_memory: bool) -> usize {
        let slots = self.slots(usize::MAX, has_remote_memory);
        slots.iter().map(|&(_, nic)| nic + 1).max().unwrap_or(1)
    }
}
