//! The entries of the provider's address vector.

use std::collections::{HashMap, HashSet};

use mca_core::link::LinkError;

use crate::endpoint::Endpoint;
use crate::sys::fi_addr_t;

/// Each name is entered once, since a newcomer can have the port of a peer that has gone, and
/// releases differ in how they count an entry's users.
#[derive(Default)]
pub(super) struct Addresses {
    /// Each with the number of peers that have it.
    entries: HashMap<Vec<u8>, (fi_addr_t, u32)>,
    /// The names that no peer has, which wait for their operations to end.
    idle: Vec<Vec<u8>>,
}

impl Addresses {
    pub(super) fn acquire(
        &mut self,
        endpoint: &Endpoint,
        name: &[u8],
    ) -> Result<fi_addr_t, LinkError> {
        endpoint.check_open()?;
        if let Some((address, users)) = self.entries.get_mut(name) {
            *users += 1;
            self.idle.retain(|idle| idle != name);
            return Ok(*address);
        }
        let address = endpoint.insert(name)?;
        self.entries.insert(name.to_vec(), (address, 1));
        Ok(address)
    }

    /// Takes a name out, whatever uses it.
    pub(super) fn expel(&mut self, endpoint: &Endpoint, name: &[u8]) {
        if let Some((address, _)) = self.entries.remove(name) {
            endpoint.remove(address);
        }
    }

    pub(super) fn release(&mut self, name: Vec<u8>) {
        if let Some((_, users)) = self.entries.get_mut(&name) {
            *users -= 1;
            self.idle.extend((*users == 0).then_some(name));
        }
    }

    /// Takes idle entries out, unless they are `busy`, for that would be undefined.
    pub(super) fn sweep(&mut self, endpoint: &Endpoint, busy: impl Iterator<Item = fi_addr_t>) {
        if self.idle.is_empty() {
            return;
        }
        let busy: HashSet<_> = busy.collect();
        self.idle.retain(|name| {
            let is_busy = self
                .entries
                .get(name)
                .is_some_and(|entry| busy.contains(&entry.0));
            if !is_busy && let Some((address, _)) = self.entries.remove(name) {
                endpoint.remove(address);
            }
            is_busy
        });
    }
}
