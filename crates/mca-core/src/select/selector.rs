//! The selection parameters, read once.

use mca_param::{Entry, Layer, Params};

use super::choice::Rejection;
use super::error::SelectError;
use super::lists::List;
use super::settings::Settings;
use crate::{Catalog, ListSubject, Loss, Reason, TransportFramework};

/// What the choice and its messages call a runtime's own sockets.
pub(super) const SOCKETS: &str = "sockets";

/// The selection parameters, read once for any number of hosts.
#[derive(Debug, Clone)]
pub struct Selector {
    pub(crate) settings: Settings,
    pub(super) nics: List,
    /// Every provider's lists of interfaces.
    pub(super) interfaces: Vec<List>,
    /// Those that the `transport` list allows.
    pub(super) transports: Vec<Transport>,
    /// The others.
    pub(super) ruled_out: Vec<Rejection>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
}

/// What the parameters say of one provider.
#[derive(Debug, Clone, Default)]
pub(super) struct Transport {
    pub(super) name: String,
    pub(super) priority: i32,
    /// The user set its priority, so it competes with native transports on that alone.
    pub(super) priority_is_set: bool,
    pub(super) asked_for: bool,
    pub(super) lists: Vec<List>,
}

impl Selector {
    /// Reads the parameters of the `transport` framework and of its components in `catalog`.
    ///
    /// # Errors
    /// If a list is malformed, contradicts another, names no component, or rules out a provider
    /// that other settings ask for.
    pub fn new(catalog: &Catalog, params: &Params) -> Result<Self, SelectError> {
        let selected = catalog.candidates::<TransportFramework>(params)?;
        let (mut transports, mut interfaces) = (Vec::new(), Vec::new());
        for listing in catalog.listings() {
            let name = &listing.description.name;
            let Some(provider) = listing.component::<TransportFramework>() else {
                continue;
            };
            let member = selected.chosen.iter().find(|member| member.name == *name);
            let mut lists = Vec::new();
            for rule in provider.lists() {
                let list = List::read(
                    params,
                    format!("transport_{name}_{}", rule.stem),
                    rule.subject,
                );
                match rule.subject {
                    ListSubject::Interface => interfaces.push(list?),
                    _ if member.is_some() => lists.push(list?),
                    _ => {}
                }
            }
            let asked_for = provider.asked_for(params);
            transports.extend(member.map(|member| Transport {
                name: name.clone(),
                priority: member.priority,
                priority_is_set: params.is_set(&format!("transport_{name}_priority")),
                asked_for,
                lists,
            }));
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
                .find(|loser| loser.name == *name && asked_for && !gives_way())
            {
                return Err(SelectError::usage(format!(
                    "the transport_{name}_* settings ask for {name}, which is {}; change one or the other",
                    loser.detail
                )));
            }
        }
        transports.sort_by(|a, b| (b.priority, &a.name).cmp(&(a.priority, &b.name)));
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
            interfaces,
            transports,
            ruled_out: ruled_out.collect(),
            warnings: selected.review.warnings,
            notes: selected.review.notes,
        })
    }

    /// The same lists, to choose among [`socket_offers`](super::socket_offers) for a runtime's own
    /// sockets.
    #[must_use]
    pub fn for_sockets(&self) -> Self {
        let mut selector = self.clone();
        // Sockets can never meet these, and they have one lane.
        (selector.settings.rdma, selector.settings.gpu_direct) = (false, false);
        selector.settings.limits.total = 1;
        selector.transports = vec![Transport {
            name: SOCKETS.to_owned(),
            ..Transport::default()
        }];
        (selector.ruled_out, selector.warnings, selector.notes) = Default::default();
        selector
    }

    /// Whether `transport_require` or `transport_min_bandwidth` is set.
    pub fn has_requirements(&self) -> bool {
        self.settings.requires_anything()
    }
}
