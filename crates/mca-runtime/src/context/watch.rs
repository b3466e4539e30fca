//! Sockets beside the links that cannot report a peer's death.

use mca_core::job::PORT_LIMIT;
use mca_core::link::{Identity, Link};
use mca_core::machine::Fabric;
use mca_core::select::{PlannedPort, Port, Watch};
use mca_core::{Log, Offer, Opening, TransportFramework, log};

use super::Context;
use crate::guard::keeping_signals;

const WATCHER: &str = "tcp";

impl Context {
    /// Marks the ports that need a watch and those that give one, and opens more of the latter
    /// where none serves. `links` stays in the order of `ports`.
    pub(super) fn open_watches(
        &self,
        identity: Identity,
        ports: &mut Vec<PlannedPort>,
        links: &mut Vec<Box<dyn Link>>,
    ) {
        for (PlannedPort { port, .. }, link) in ports.iter_mut().zip(&*links) {
            if port.transport == WATCHER {
                port.watch = Watch::Gives;
            } else if !link.abilities().reports_death {
                port.watch = Watch::Needs;
            }
        }
        let mut listings = self.catalog.listings();
        let Some(provider) = listings.find_map(|listing| {
            let provider = listing.component::<TransportFramework>();
            provider.filter(|_| listing.description.name == WATCHER)
        }) else {
            return;
        };
        // Where selection has opened sockets, its lists have said which interfaces they may use.
        let all = || ports.iter().map(|it| &it.port);
        let is_served = |port: &Port| {
            let mut watchers = all().filter(|other| other.watch == Watch::Gives);
            watchers.any(|other| other.leaves_host() == port.leaves_host())
        };
        let unserved = |port: &&Port| port.watch == Watch::Needs && !is_served(port);
        let unserved: Vec<_> = all().filter(unserved).cloned().collect();
        if unserved.is_empty() {
            return;
        }
        let mut offers = keeping_signals(|| provider.offer(&self.machine, &self.params)).offers;
        let mut wanted: Vec<PlannedPort> = Vec::new();
        offers.sort_by_key(|offer| offer.address.map(|at| at.family()));
        for port in &unserved {
            if let Some(offer) = offers.iter().find(|offer| is_beside(offer, port))
                && wanted.iter().all(|other| other.offer != *offer)
            {
                wanted.push(port.watcher(WATCHER, offer));
            }
        }
        wanted.truncate(PORT_LIMIT.saturating_sub(ports.len()));
        for mut watcher in wanted {
            let opening = Opening::new(&watcher.offer, &self.machine, &self.params, identity);
            match keeping_signals(|| provider.open(&opening)) {
                Ok(link) => {
                    watcher.port.link = link.address();
                    ports.push(watcher);
                    links.push(link);
                }
                Err(cause) => log!(
                    Log::framework(&self.params, "transport"),
                    WARN,
                    "{} would not open, so a peer's death may go unheard: {cause}. \
                     transport_watch=false does without it",
                    watcher.port
                ),
            }
        }
    }
}

fn is_beside(offer: &Offer, port: &Port) -> bool {
    offer.address.is_some_and(|at| match port.leaves_host() {
        true => port
            .address
            .is_some_and(|own| own.address() == at.address()),
        false => offer.fabric == Fabric::Loopback && at.address().is_loopback(),
    })
}
