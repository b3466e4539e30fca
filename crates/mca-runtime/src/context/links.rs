//! Opens what was chosen, and what peers may need besides.

use mca_core::__private::{Host, Peers, PlannedPort};
use mca_core::job::{Card, agree};
use mca_core::link::{Identity, Link, LinkError};
use mca_core::select::SelectError;
use mca_core::{Log, Opening, log};

use super::{Context, Origin, locked, transports};
use crate::Error;
use crate::guard::keeping_signals;

pub(super) fn random_identity() -> Result<Identity, LinkError> {
    let mut secret = [0; 16];
    let id = getrandom::fill(&mut secret).and_then(|()| getrandom::u64());
    let id =
        id.map_err(|error| LinkError::new(format!("the system gives no random numbers: {error}")))?;
    Ok(Identity::new(id, secret))
}

impl Context {
    /// A card that says where this process runs and what it could open, with nothing opened.
    ///
    /// Ranks that exchange these first can balance their NICs and open only what is needed. If this
    /// process cannot take part the card says why, so that every rank fails with the same error.
    pub fn introduction(&self) -> Card {
        let stays_here = self.spans_hosts() == Some(false) && !self.selector.has_requirements();
        let peers = if stays_here {
            Peers::ThisHost
        } else {
            Peers::OtherHosts
        };
        // Peers rely on it, so the likely winner's library is asked first.
        let introduce = |host: &Host| {
            let choice = host.choose(&self.process, peers);
            let choice = choice.or_else(|_| host.choose(&self.process, Peers::ThisHost));
            let card = host.introduction(self.id, &self.process);
            match choice {
                // An empty card would tell peers that it has no transport, but not why.
                Err(error) if card.ports().is_empty() => Err(error),
                choice => Ok((card, choice.as_ref().map(transports).unwrap_or_default())),
            }
        };
        match self.settle(&self.machine, introduce, |(_, used)| used.clone()) {
            Ok((card, _)) => card,
            Err(error) => Card::of_failure(&self.machine.name, &error.to_string()),
        }
    }

    /// Opens links for a job with these introductions, or with none for peers not known yet.
    ///
    /// The links are in the order of the card's ports.
    pub(crate) fn open_links(
        &self,
        introductions: &[Card],
    ) -> Result<(Card, Vec<Box<dyn Link>>), Error> {
        self.open_links_as(random_identity()?, introductions)
    }

    /// The first link that [`Self::open`] would open, with no endpoint above it, for the conformance
    /// suite.
    ///
    /// # Errors
    /// As that.
    #[doc(hidden)]
    pub fn open_bare(&self, identity: Identity) -> Result<Box<dyn Link>, Error> {
        let (_, links) = self.open_links_as(identity, &[])?;
        let none = || LinkError::new("nothing was opened").into();
        links.into_iter().next().ok_or_else(none)
    }

    fn open_links_as(
        &self,
        identity: Identity,
        introductions: &[Card],
    ) -> Result<(Card, Vec<Box<dyn Link>>), Error> {
        if self.origin == Origin::Replayed {
            return Err(Error::Usage(
                "a replayed machine cannot be opened; build the context for this host".into(),
            ));
        }
        let family = agree(introductions)?.family;
        let rank = introductions
            .iter()
            .position(|card| card.identity().id == self.id);
        if rank.is_none() && !introductions.is_empty() {
            return Err(Error::Usage(
                "the introductions must include this context's own".into(),
            ));
        }
        let is_one_host = rank.is_some_and(|rank| {
            introductions
                .iter()
                .all(|card| card.shares_host(&introductions[rank]))
        });
        let may_stay_here = rank.is_none() && self.spans_hosts() != Some(true);
        let decide = |host: &Host| -> Result<_, SelectError> {
            let peers = if is_one_host {
                Peers::ThisHost
            } else {
                Peers::OtherHosts
            };
            let choice = match host.choose(&self.process, peers) {
                Err(error) if may_stay_here && error.spares_this_host() => host
                    .choose(&self.process, Peers::ThisHost)
                    .map_err(|_| error)?,
                other => other?,
            };
            let prospects = match rank {
                Some(rank) => host.to_open_among(introductions, rank, family),
                None => host.to_open_alone(&self.process)?,
            };
            Ok((choice, prospects))
        };

        let mut open: Vec<(PlannedPort, Box<dyn Link>)> = Vec::new();
        let (choice, prospects) = loop {
            let relies_on = |(_, prospects): &(_, Vec<PlannedPort>)| {
                prospects.iter().map(|p| p.port.transport.clone()).collect()
            };
            let (choice, prospects) = self.settle(&self.machine, decide, relies_on)?;
            open.retain(|(opened, _)| prospects.iter().any(|wanted| is_same(opened, wanted)));
            if self.open_missing(&prospects, identity, &mut open)? {
                break (choice, prospects);
            }
        };
        self.reported(choice)?;

        open.sort_by_key(|(opened, _)| prospects.iter().position(|wanted| is_same(opened, wanted)));
        let mut links: Vec<_> = open.into_iter().map(|(_, link)| link).collect();
        let mut ports = prospects
            .into_iter()
            .zip(&links)
            .map(|(mut prospect, link)| {
                prospect.port.link = link.address();
                prospect.port
            })
            .collect();
        if self.params.get("transport_watch")? {
            self.open_watches(identity, &mut ports, &mut links);
        }
        let inventory = locked(&self.inventory);
        let card = self.selector.host(&self.machine, &inventory.offers)?.card(
            identity,
            &self.process,
            ports,
        );
        Ok((card, links))
    }

    /// False if one would not open. It is then withdrawn, and the choice must be made again.
    fn open_missing(
        &self,
        prospects: &[PlannedPort],
        identity: Identity,
        open: &mut Vec<(PlannedPort, Box<dyn Link>)>,
    ) -> Result<bool, Error> {
        for prospect in prospects {
            let PlannedPort { offer, port, .. } = prospect;
            let provider = self
                .providers
                .iter()
                .find(|provider| provider.name == port.transport);
            let Some(provider) =
                provider.filter(|_| !open.iter().any(|(opened, _)| is_same(opened, prospect)))
            else {
                continue;
            };
            let opening = Opening::new(offer, &self.machine, &self.params, identity);
            match keeping_signals(|| provider.component.open(&opening)) {
                Ok(link) => open.push((prospect.clone(), link)),
                Err(cause) => {
                    if prospect.is_chosen() {
                        self.warn(&format!(
                            "{port} would not open, so it is not used: {cause}"
                        ))?;
                    } else {
                        let log = Log::component(&self.params, "transport", &port.transport);
                        log!(log, INFO, "the alternate {port} would not open: {cause}");
                    }
                    locked(&self.inventory).withdraw(prospect, &cause.to_string());
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

fn is_same(a: &PlannedPort, b: &PlannedPort) -> bool {
    a.port.transport == b.port.transport && a.offer == b.offer
}
