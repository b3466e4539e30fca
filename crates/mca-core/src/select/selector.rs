//! The selection parameters, read once.

use mca_param::{Entry, Layer, Params};

use super::choice::Rejection;
use super::error::SelectError;
use super::lanes::LaneLimits;
use super::lists::{List, Scope, port_subject};
use crate::gpu::Bans;
use crate::list::Subject;
use crate::machine::{Machine, Nic};
use crate::{Catalog, Family, Loser, Offer, TransportFramework};

/// What the choice and its messages call a runtime's own sockets.
pub(super) const SOCKETS: &str = "sockets";

/// The lists of interfaces for the TCP protocol, whichever transport speaks it.
const INTERFACES: &str = "transport_tcp_if";

/// The selection parameters, read once for any number of hosts.
#[derive(Debug, Clone)]
pub struct Selector {
    pub(crate) family: Option<Family>,
    /// The family was given under Open MPI's name, which is about TCP alone.
    pub(crate) family_spares_rdma: bool,
    pub(crate) modulo: bool,
    pub(crate) rdma: bool,
    pub(crate) local_nic: bool,
    pub(crate) gpu_direct: bool,
    pub(super) gpu_bans: Bans,
    pub(crate) min_bandwidth: u64,
    pub(crate) limits: LaneLimits,
    /// No count of NICs is set, so a rank has a lane on each of its share.
    pub(crate) takes_share: bool,
    pub(crate) job_wide: Vec<(String, String)>,
    pub(super) params: Params,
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
        for member in selected.chosen {
            let name = member.name;
            for rule in member.component.lists() {
                let stem = format!("transport_{name}_{}", rule.stem);
                let scope = Scope::Own(name.clone(), rule.subject);
                if stem != INTERFACES {
                    lists.push(List::read(params, &stem, scope)?);
                }
            }
            transports.push(Transport {
                priority_is_set: params.is_set(&format!("transport_{name}_priority")),
                asked_for: member.component.asked_for(params),
                priority: member.priority,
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
        let ruled_out =
            |it: &Loser| Rejection::unoffered(&it.name, None, it.cause.into(), &it.detail);
        let required: Vec<String> = params.get("transport_require")?;
        let requires = |word| required.iter().any(|required| required == word);
        let mode: String = params.get("transport_rndv_mode")?;
        let providers = catalog
            .listings()
            .filter_map(|it| it.component::<TransportFramework>());
        let job_wide = params.job_wide();
        Ok(Self {
            family: match &*params.get::<String>("transport_addr_family")? {
                "ipv4" => Some(Family::Ipv4),
                "ipv6" => Some(Family::Ipv6),
                _ => None,
            },
            family_spares_rdma: (params.entry("transport_addr_family"))
                .and_then(|entry| entry.settings().next())
                .is_some_and(|setting| setting.name() != "transport_addr_family"),
            modulo: params.get::<String>("transport_nic_policy")? == "modulo",
            rdma: requires("rdma"),
            local_nic: requires("local_nic"),
            gpu_direct: requires("gpu_direct"),
            gpu_bans: Bans::read(params, providers.map(|it| it.gpu_bans(params))),
            min_bandwidth: params.get("transport_min_bandwidth")?,
            limits: LaneLimits {
                total: params.get("transport_max_lanes")?,
                rendezvous: params.get("transport_max_rndv_lanes")?,
                one_sided: params.get("transport_max_rma_lanes")?,
                // A strict job would rather fail than slow down.
                standby: match params.get("mca_strict")? {
                    true if !params.is_set("transport_max_standby_lanes") => 0,
                    _ => params.get("transport_max_standby_lanes")?,
                },
                rendezvous_copies: matches!(&*mode, "am" | "rkey_ptr"),
                remote_memory: params.get("transport_remote_memory")?,
            },
            takes_share: !params.is_set("transport_max_rndv_lanes")
                && !params.is_set("transport_max_rma_lanes"),
            job_wide: job_wide.map(|(n, v)| (n.into(), v.into())).collect(),
            params: params.clone(),
            lists: Vec::from_iter(lists.into_iter().filter(|list| !list.filter.is_empty())),
            transports,
            ruled_out: selected.losers.iter().map(ruled_out).collect(),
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
        (selector.rdma, selector.gpu_direct) = (false, false);
        selector.limits.total = 1;
        (selector.lists).retain(|list| !matches!(list.scope, Scope::Own(..)));
        selector.transports = vec![Transport {
            name: SOCKETS.to_owned(),
            ..Transport::default()
        }];
        (selector.ruled_out, selector.warnings, selector.notes) = Default::default();
        selector
    }

    /// The ways in which GPU memory may not move.
    pub fn gpu_bans(&self) -> &Bans {
        &self.gpu_bans
    }

    /// Whether `transport_require` or `transport_min_bandwidth` is set.
    pub fn has_requirements(&self) -> bool {
        self.rdma || self.local_nic || self.gpu_direct || self.min_bandwidth > 0
    }

    /// Why the lists keep RDMA off this port, if they do, whether or not any transport could use it.
    pub fn exclusion(&self, machine: &Machine, nic: &Nic) -> Option<String> {
        let on_rdma = |list: &&List| matches!(list.scope, Scope::Ports | Scope::RdmaPorts);
        let lists = Vec::from_iter(self.lists.iter().filter(on_rdma));
        let ports = Vec::from_iter(machine.nics.iter().map(port_subject));
        let offer = Offer::new(nic, &nic.name, nic.fabric);
        let in_force = lists.iter().map(|list| list.yielding(&lists, ports.iter()));
        let mut in_force = in_force.filter(|list| list.review(machine, &ports).is_ok());
        in_force.find_map(|list| list.judge(machine, None, &offer, Some(nic)).err())
    }

    /// The term of an include list that asks for `subject`, if one does.
    pub fn term_for(&self, subject: &Subject) -> Option<&str> {
        let lists = self.lists.iter().filter(|list| list.names_ports());
        let mut verdicts = lists.map(|list| list.filter.judge(subject));
        verdicts.find(|verdict| verdict.is_included())?.term()
    }
}
