//! Which ports to hand on.
//!
//! They are judged from the machine alone. The program may bring its own UCX or libfabric, or need
//! neither, so whether this host has them says nothing; and no rank waits for them to load.

use std::collections::BTreeMap;

use mca_core::machine::{Fabric, Machine, Nic, Process};
use mca_core::param::Params;
use mca_core::select::{Choice, NicUse, Peers, SelectError, Selector};
use mca_core::{Offer, Offers, TransportFramework};
use mca_runtime::Context;

use crate::failure::Failure;

const LANE_COUNTS: [&str; 3] = [
    "transport_max_lanes",
    "transport_max_rndv_lanes",
    "transport_max_rma_lanes",
];

pub(super) struct Picks<'a> {
    context: &'a Context,
    pub(super) machine: &'a Machine,
    pub(super) params: &'a Params,
    selector: Selector,
    offers: BTreeMap<String, Offers>,
    choice: Result<Choice, SelectError>,
}

impl<'a> Picks<'a> {
    pub(super) fn new(context: &'a Context) -> Result<Self, Failure> {
        let (machine, params) = (context.machine(), context.params());
        let catalog = context.catalog();
        let selector = Selector::new(catalog, params).map_err(|error| failure(&error))?;
        let allowed = catalog.candidates::<TransportFramework>(params);
        let providers = allowed.map_err(Failure::usage)?.chosen.into_iter();
        let offers = providers
            .map(|member| (member.name, member.component.predict(machine, params)))
            .collect();
        Ok(Self {
            choice: choose(&selector, machine, &offers, context.process()),
            context,
            machine,
            params,
            selector,
            offers,
        })
    }

    /// This rank's choice among all transports.
    pub(super) fn choice(&self) -> Result<&Choice, Failure> {
        self.choice.as_ref().map_err(failure)
    }

    /// The choice for the library behind `transport`. Setting one of its own `parameters` counts
    /// even where another transport would win.
    pub(super) fn choice_for(
        &self,
        transport: &str,
        parameters: &[&str],
    ) -> Result<Choice, Failure> {
        let is_set = |name| self.params.is_set(&format!("transport_{transport}_{name}"));
        match self.offers.get(transport) {
            Some(offers) if parameters.iter().any(is_set) => {
                self.choose_from(transport, offers.clone())
            }
            _ => self.choice().cloned(),
        }
    }

    fn choose_from(&self, transport: &str, offers: Offers) -> Result<Choice, Failure> {
        let offers = BTreeMap::from([(transport.to_owned(), offers)]);
        let choice = choose(
            &self.selector,
            self.machine,
            &offers,
            self.context.process(),
        );
        choice.map_err(|error| failure(&error))
    }

    /// The choice of an unbound first rank, which every rank of the node works out alike.
    pub(super) fn node_choice(&self) -> Result<Choice, Failure> {
        choose(
            &self.selector,
            self.machine,
            &self.offers,
            &Process::default(),
        )
        .or_else(|_| self.choice().cloned())
    }

    /// The nearest RDMA port that is up and that the lists allow, whatever UCX's switches say.
    pub(super) fn nearest_rdma_port(&self) -> Option<String> {
        let is_rdma = |nic: &&Nic| nic.rdma.is_some() && nic.fabric != Fabric::Ethernet;
        let ports = self.machine.nics.iter().filter(is_rdma);
        let mut all = Offers::default();
        all.offers = ports
            .map(|nic| Offer::new(nic, &nic.name, nic.fabric))
            .collect();
        Some(self.choose_from("ucx", all).ok()?.nic().port.clone())
    }

    /// The chosen NIC. The other lanes come too only if the user asked for a number of them:
    /// a library given two NICs picks between them by rules of its own.
    pub(super) fn rails<'c>(&self, choice: &'c Choice) -> Vec<&'c NicUse> {
        let mut rails = vec![choice.nic()];
        if LANE_COUNTS.iter().any(|name| self.params.is_set(name)) {
            let lanes = choice.lanes().iter().map(|lane| &lane.nic);
            rails.extend(lanes.filter(|nic| nic.fabric == choice.nic().fabric));
        }
        rails
    }

    /// The interfaces for `library`'s sockets.
    pub(super) fn sockets<'c>(
        &self,
        choice: &'c Choice,
        library: &str,
    ) -> Result<Vec<&'c NicUse>, Failure> {
        if matches!(choice.nic().fabric, Fabric::Ethernet | Fabric::Loopback) {
            return Ok(self.rails(choice));
        }
        let best = choice.ip_interfaces().first();
        best.map(|nic| vec![nic]).ok_or_else(|| {
            Failure::unusable(format!(
                "no IP interface is usable, so {library} is given none; `mca-info select` says why"
            ))
        })
    }

    /// The choice's own warnings, and one for ranks that may be unable to reach each other.
    pub(super) fn warnings(&self) -> Result<Vec<String>, Failure> {
        let choice = self.choice()?;
        let mut warnings = choice.warnings().to_vec();
        let spans_hosts = self.context.launch().is_some_and(|launch| {
            let sizes = launch.size.zip(launch.local_size);
            sizes.is_some_and(|(all, here)| all > here && here > 1)
        });
        let rails = self.rails(choice);
        let is_cut_off = |other: &&NicUse| !rails.iter().any(|own| self.reaches(own, other));
        if let Some(other) = choice
            .usable()
            .iter()
            .find(is_cut_off)
            .filter(|_| spans_hosts)
        {
            warnings.push(format!(
                "{} has no route to the subnet of {}, which other ranks may be given; if the job \
                 cannot connect, keep it to one network with transport_nic_include",
                choice.nic().name,
                other.name
            ));
        }
        Ok(warnings)
    }

    fn reaches(&self, own: &NicUse, other: &NicUse) -> bool {
        let (Some(nic), Some(address)) = (self.machine.nic(&own.port), other.address) else {
            return true;
        };
        let routed = nic.routes.iter().map(|route| &route.destination);
        let mut networks = nic.addresses.iter().chain(routed);
        networks.any(|network| network.contains(address))
    }
}

fn choose(
    selector: &Selector,
    machine: &Machine,
    offers: &BTreeMap<String, Offers>,
    process: &Process,
) -> Result<Choice, SelectError> {
    selector
        .host(machine, offers)?
        .choose(process, Peers::OtherHosts)
}

fn failure(error: &SelectError) -> Failure {
    Failure::with_code(if error.is_usage() { 2 } else { 1 }, error)
}
