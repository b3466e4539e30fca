//! Opens what was chosen, and what peers may need besides.

use mca_core::job::{Agreement, Card, Lineup};
use mca_core::link::{Identity, Link, LinkError};
use mca_core::select::{Host, Peers, PlannedPort};
use mca_core::{Log, Opening, log};
use mca_msg::config::PortCheck;

use super::{Context, Origin, locked, transports};
use crate::Error;
use crate::guard::keeping_signals;

pub(crate) fn random_identity() -> Result<Identity, LinkError> {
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
            Peers::AnyHost
        };
        // Peers rely on it, so the likely winner's library is asked first.
        let decide = |host: &Host| Lineup::of_all(host, &self.process, peers);
        match self.settle(&self.machine, decide, |all| transports(&all.choice)) {
            Ok(all) => all.card(Identity::new(self.id, [0; 16])),
            Err(error) => Card::of_failure(&self.machine.name, &error.to_string()),
        }
    }

    /// The first link that [`Self::open`] would open, with no endpoint above it, for the conformance
    /// suite.
    ///
    /// # Errors
    /// As that.
    pub fn open_bare(&self, identity: Identity) -> Result<Box<dyn Link>, Error> {
        let (_, links) = self.open_links(identity, None)?;
        let none = || LinkError::new("nothing was opened").into();
        links.into_iter().next().ok_or_else(none)
    }

    /// Which of these introductions is its own.
    pub(crate) fn place_among(&self, cards: &[Card]) -> Option<usize> {
        cards.iter().position(|card| card.identity().id == self.id)
    }

    /// Has its log lines say which process they come from, from now on.
    pub(crate) fn sign_logs(&self, rank: Option<u32>) {
        let host = &self.machine.name;
        self.params.speaker().get_or_init(|| match rank {
            Some(rank) => format!("rank {rank} on {host}"),
            None => format!("process {} on {host}", std::process::id()),
        });
    }

    /// Tells whether the port of this name is down. Nothing is known of a machine that was described.
    pub(crate) fn port_check(&self, name: &str) -> PortCheck {
        let nic = self.machine.nic(name);
        let nic = nic.filter(|_| self.origin != Origin::Given).cloned();
        Box::new(move || nic.as_ref().is_some_and(mca_topo::is_down))
    }

    /// Opens links for the job that has these introductions, or for peers not known yet.
    ///
    /// The links are in the order of the card's ports.
    pub(crate) fn open_links(
        &self,
        identity: Identity,
        job: Option<(&[Card], Agreement)>,
    ) -> Result<(Card, Vec<Box<dyn Link>>), Error> {
        if self.origin == Origin::Replayed {
            return Err(Error::Usage(
                "a replayed machine cannot be opened; build the context for this host".into(),
            ));
        }
        let among = job.map(|(cards, agreement)| {
            let rank = self.place_among(cards);
            let absent =
                || Error::Usage("the introductions must include this context's own".into());
            rank.map(|rank| (cards, rank, agreement.family))
                .ok_or_else(absent)
        });
        let among = among.transpose()?;
        let decide = |host: &Host| match among {
            Some((cards, rank, family)) => Lineup::among(host, cards, rank, family),
            None => Lineup::alone(host, &self.process, self.peers(Peers::AnyHost)),
        };
        let relies_on = |lineup: &Lineup| {
            lineup
                .ports
                .iter()
                .map(|it| it.port.transport.clone())
                .collect()
        };
        let job_size = job.map(|(cards, _)| cards.len());
        let mut open: Vec<(PlannedPort, Box<dyn Link>)> = Vec::new();
        let mut lineup = loop {
            let lineup = self.settle(&self.machine, decide, relies_on)?;
            open.retain(|(opened, _)| lineup.ports.iter().any(|wanted| is_same(opened, wanted)));
            if self.open_missing(&lineup.ports, identity, job_size, &mut open)? {
                break lineup;
            }
        };
        if among.is_none() {
            self.warn_if_unplaced(&lineup.choice)?;
        }
        self.report(&lineup.choice)?;

        open.sort_by_key(|(opened, _)| {
            lineup
                .ports
                .iter()
                .position(|wanted| is_same(opened, wanted))
        });
        let mut links: Vec<_> = open.into_iter().map(|(_, link)| link).collect();
        for (planned, link) in lineup.ports.iter_mut().zip(&links) {
            planned.port.link = link.address();
        }
        if self.params.get("transport_watch")? {
            self.open_watches(identity, &mut lineup.ports, &mut links);
        }
        Ok((lineup.card(identity), links))
    }

    /// False if one would not open. It is then withdrawn, and the choice must be made again.
    fn open_missing(
        &self,
        wanted: &[PlannedPort],
        identity: Identity,
        job_size: Option<usize>,
        open: &mut Vec<(PlannedPort, Box<dyn Link>)>,
    ) -> Result<bool, Error> {
        for planned in wanted {
            let PlannedPort { offer, port, .. } = planned;
            let provider = self
                .providers
                .iter()
                .find(|provider| provider.name == port.transport);
            let Some(provider) =
                provider.filter(|_| !open.iter().any(|(opened, _)| is_same(opened, planned)))
            else {
                continue;
            };
            let mut opening = Opening::new(offer, &self.machine, &self.params, identity);
            opening.job_size = job_size;
            match keeping_signals(|| provider.component.open(&opening)) {
                Ok(link) => open.push((planned.clone(), link)),
                Err(cause) => {
                    if port.is_chosen() {
                        self.warn(&format!(
                            "{port} would not open, so it is not used: {cause}"
                        ))?;
                    } else {
                        let log = Log::component(&self.params, "transport", &port.transport);
                        log!(log, INFO, "the alternate {port} would not open: {cause}");
                    }
                    locked(&self.inventory).withdraw(planned, &cause.to_string());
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
