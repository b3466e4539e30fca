//! Gathering through the launcher's store, which its daemons pass around in clear and may log. So cards are sealed.

use mca_core::Patience;
use mca_seal::{Gatherer, Store};

use crate::client::Client;

pub(crate) struct Session {
    pub(crate) client: Client,
    gatherer: Gatherer,
}

impl Session {
    pub(crate) fn new(client: Client) -> Self {
        let gatherer = Gatherer::new(client.rank, client.size, None);
        Self { client, gatherer }
    }

    pub(crate) fn all_gather(
        &mut self,
        mine: &[u8],
        patience: &mut Patience,
    ) -> Result<Vec<Vec<u8>>, String> {
        self.gatherer
            .all_gather(&mut Patient(&mut self.client, patience), mine)
    }
}

struct Patient<'a>(&'a mut Client, &'a mut Patience);

impl Store for Patient<'_> {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), String> {
        self.0.put(key, value, self.1)
    }

    fn fence(&mut self) -> Result<(), String> {
        self.0.barrier(self.1)
    }

    fn get(&mut self, keys: &[String]) -> Result<Vec<Vec<u8>>, String> {
        keys.iter().map(|key| self.0.get(key, self.1)).collect()
    }
}
