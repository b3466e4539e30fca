//! Choosing a transport, a NIC and lanes, as pure functions of parameters, a machine and offers.
//!
//! A [`Selector`] reads the parameters once. [`Selector::host`] finds what is usable on one machine,
//! and the [`Host`] then chooses for one process or plans for all of them.

use std::collections::BTreeMap;

use mca_param::{Entry, Layer, Params};

use super::candidate::{Candidate, CandidateSet};
use super::lists::List;
use super::near::Layout;
use super::settings::Settings;
use super::{Choice, Rejection, SelectError, usable};
use crate::job::Survey;
use crate::machine::{Machine, Process};
use crate::{Catalog, ListSubject, Loss, Offers, Reason, TransportFramework};

/// The selection parameters, read once for any number of hosts.
#[derive(Debug, Clone)]
pub struct Selector {
    pub(crate) settings: Settings,
    pub(super) nics: List,
    /// It judges only what is offered for RDMA.
    pub(super) rdma_nics: List,
    /// Those that the `transport` list allows.
    pub(super) transports: Vec<Transport>,
    /// The others.
    pub(super) ruled_out: Vec<Rejection>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
    /// It chooses for a runtime's own sockets, which could use no better fabric.
    pub(super) is_for_sockets: bool,
}

/// What the parameters say of one provider.
#[derive(Debug, Clone)]
pub(super) struct Transport {
    pub(super) name: String,
    pub(super) priority: i32,
    /// The user set its priority, so it competes with native transports on that alone.
    pub(super) priority_is_set: bool,
    /// The `transport` list names it.
    pub(super) included: bool,
    pub(super) asked_for: bool,
    pub(super) lists: Vec<List>,
}

/// Where the processes to be reached are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peers {
    /// On other hosts, or not known.
    OtherHosts,
    /// All on this host.
    ThisHost,
}

/// [`Peers`], and what a job's cards add to it.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    OtherHosts,
    ThisHost,
    Job { survey: &'a Survey<'a>, card: usize },
}

impl Selector {
    /// Reads the parameters of the `transport` framework and of its components in `catalog`.
    ///
    /// # Errors
    /// If a list is malformed, contradicts another, names no component, or rules out a provider
    /// that other settings ask for.
    pub fn new(catalog: &Catalog, params: &Params) -> Result<Self, SelectError> {
        let selected = catalog.candidates::<TransportFramework>(params)?;
        let mut transports = Vec::new();
        for member in selected.chosen {
            let name = member.name;
            let lists = member.component.lists().into_iter();
            let lists = lists.map(|rule| {
                List::read(
                    params,
                    format!("transport_{name}_{}", rule.stem),
                    rule.subject,
                )
            });
            transports.push(Transport {
                priority: member.priority,
                priority_is_set: params.is_set(&format!("transport_{name}_priority")),
                included: member.included,
                asked_for: member.component.asked_for(params),
                lists: lists.collect::<Result<_, _>>()?,
                name,
            });
        }
        for listing in catalog.listings() {
            let name = &listing.description.name;
            let is_asked_for = || {
                listing
                    .component::<TransportFramework>()
                    .is_some_and(|provider| provider.asked_for(params))
            };
            // The runtime's defaults for a provider give way to a user's list.
            let gives_way = || {
                let layer = |entry: &Entry| entry.source().layer();
                let own = params.iter().filter(|own| own.component() == Some(name));
                own.map(layer).max() == Some(Layer::Runtime)
                    && params.entry("transport").map(layer) > Some(Layer::Runtime)
            };
            if let Some(loser) = selected
                .losers
                .iter()
                .find(|loser| loser.name == *name && is_asked_for() && !gives_way())
            {
                return Err(SelectError::usage(format!(
                    "the transport_{name}_* settings ask for {name}, which is {}; change one or the other",
                    loser.detail
                )));
            }
        }
        let ruled_out = selected.losers.iter().map(|loser| {
            let reason = if loser.cause == Loss::Excluded {
                Reason::Excluded
            } else {
                Reason::Library
            };
            Rejection::unoffered(&loser.name, None, reason, &loser.detail)
        });
        Ok(Self {
            settings: Settings::read(params)?,
            nics: List::read(params, "transport_nic".to_owned(), ListSubject::Port)?,
            rdma_nics: List::read(params, "transport_rdma_nic".to_owned(), ListSubject::Port)?,
            transports,
            ruled_out: ruled_out.collect(),
            warnings: selected.review.warnings,
            notes: selected.review.notes,
            is_for_sockets: false,
        })
    }

    /// Whether `transport_require` or `transport_min_bandwidth` is set.
    pub fn has_requirements(&self) -> bool {
        self.settings.requires_anything()
    }

    /// Finds what is usable on `machine`, given each provider's offers under its name.
    ///
    /// # Errors
    /// If an include list matches nothing, or a provider is misconfigured.
    pub fn host<'a>(
        &'a self,
        machine: &'a Machine,
        offers: &'a BTreeMap<String, Offers>,
    ) -> Result<Host<'a>, SelectError> {
        usable::host(self, machine, offers)
    }
}

/// One machine's usable candidates.
#[derive(Debug)]
pub struct Host<'a> {
    pub(crate) selector: &'a Selector,
    pub(crate) machine: &'a Machine,
    pub(super) offers: &'a BTreeMap<String, Offers>,
    pub(super) layout: Layout<'a>,
    /// Some transport speaks sockets without a library, whatever its lists leave it.
    pub(super) has_native_sockets: bool,
    /// Fastest first, then by name. Every later step keeps this order.
    pub(super) candidates: Vec<Candidate<'a>>,
    pub(super) rejected: Vec<Rejection>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
}

impl<'a> Host<'a> {
    /// The choice of a process that knows nothing of its neighbours.
    ///
    /// # Errors
    /// If nothing is usable, or a requirement is not met.
    pub fn choose(&self, process: &Process, peers: Peers) -> Result<Choice, SelectError> {
        let scope = match peers {
            Peers::OtherHosts => Scope::OtherHosts,
            Peers::ThisHost => Scope::ThisHost,
        };
        // A requirement is a promise about the network, and holds however small the job.
        if peers == Peers::ThisHost && self.selector.settings.requires_anything() {
            self.choose(process, Peers::OtherHosts)?;
        }
        let choice = self.choose_in(process, scope)?;
        if peers == Peers::OtherHosts {
            self.require_path(process, &choice)?;
        }
        Ok(choice)
    }

    /// The choice, without the requirements that depend on where the process runs.
    pub(crate) fn choose_in(&self, process: &Process, scope: Scope) -> Result<Choice, SelectError> {
        let field = self.field(scope, process.gpu.is_some())?;
        let seat = self.seat_alone(&field.finalists, process);
        Ok(self.explain(&field, process, &seat))
    }

    /// A choice for each process of a node, for peers on other hosts.
    ///
    /// Each gets a nearest NIC, and the loads are as even as that allows.
    ///
    /// # Errors
    /// If nothing is usable, or a requirement is not met for some rank.
    pub fn plan(&self, ranks: &[Process]) -> Result<Vec<Choice>, SelectError> {
        let with_gpu = ranks.iter().any(|rank| rank.gpu.is_some());
        let field = self.field(Scope::OtherHosts, with_gpu)?;
        let seats = self.seat_together(&field.finalists, ranks);
        let choices = ranks.iter().zip(&seats).map(|(rank, seat)| {
            let choice = self.explain(&field, rank, seat);
            self.require_path(rank, &choice).map(|()| choice)
        });
        choices.collect()
    }

    pub(super) fn sieve(&self) -> CandidateSet<'_> {
        CandidateSet::new(self.candidates.iter().collect())
    }
}
