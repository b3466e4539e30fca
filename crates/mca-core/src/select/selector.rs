//! The selection parameters, read once.

use mca_param::{Entry, Layer, Params};

use super::choice::Rejection;
use super::error::SelectError;
use super::lists::{List, Scope};
use super::settings::Settings;
use crate::{Catalog, Loser, Loss, Member, Reason, TransportFramework};

/// What the choice and its messages call a runtime's own sockets.
pub(super) const SOCKETS: &str = "sockets";

/// The lists of interfaces for the TCP protocol, whichever transport speaks it.
const INTERFACES: &str = "transport_tcp_if";

/// The selection parameters, read once for any number of hosts.
#[derive(Debug, Clone)]
pub struct Selector {
    pub(crate) settings: Settings,
    pub(super) lists: Vec<List>,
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
}

impl Selector {
    /// Reads the parameters of the `transport` framework and of its components in `catalog`.
    ///
    /// # Errors
    /// If a list is malformed, contradicts another, names no component, or rules out a provider
    /// that other settings ask for.
    pub fn new(catalog: &Catalog, params: &Params) -> Result<Self, SelectError> {
        let selected = catalog.candidates::<TransportFramework>(params)?;
        let mut lists = vec![
            List::read(params, "transport_nic", Scope::Ports)?,
            List::read(params, "transport_rdma_nic", Scope::RdmaPorts)?,
            List::read(params, "transport_rdma_subnet", Scope::RdmaPorts)?,
        ];
        if params.entry(&format!("{INTERFACES}_include")).is_some() {
            lists.push(List::read(params, INTERFACES, Scope::Sockets)?);
        }
        let mut transports = Vec::new();
        for Member {
            name,
            priority,
            component,
            ..
        } in selected.chosen
        {
            for rule in component.lists() {
                let stem = format!("transport_{name}_{}", rule.stem);
                if stem != INTERFACES {
                    lists.push(List::read(
                        params,
                        &stem,
                        Scope::Own(name.clone(), rule.subject),
                    )?);
                }
            }
            transports.push(Transport {
                priority_is_set: params.is_set(&format!("transport_{name}_priority")),
                asked_for: component.asked_for(params),
                priority,
                name,
            });
        }
        for Loser { name, detail, .. } in &selected.losers {
            let named = catalog.listings().filter(|it| it.description.name == *name);
            let mut providers = named.filter_map(|it| it.component::<TransportFramework>());
            // The runtime's defaults for a provider give way to a user's list.
            let layer = |entry: &Entry| entry.source().layer();
            let own = params.iter().filter(|own| own.component() == Some(name));
            let gives_way = own.map(layer).max() == Some(Layer::Runtime)
                && params.entry("transport").map(layer) > Some(Layer::Runtime);
            if !gives_way && providers.any(|provider| provider.asked_for(params)) {
                return Err(SelectError::usage(format!(
                    "the transport_{name}_* settings ask for {name}, which is {detail}; change one or the other"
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
            lists,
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
        selector
            .lists
            .retain(|list| !matches!(list.scope, Scope::Own(..)));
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
