//! Which ports to hand on.
//!
//! They are judged from the machine alone. The program may bring its own UCX or libfabric, or need
//! neither, so whether this host has them says nothing; and no rank waits for them to load.

use std::collections::BTreeMap;

use mca_core::machine::{Cidr, Fabric, Machine, Nic, Process};
use mca_core::param::Params;
use mca_core::select::{Choice, NicUse, Peers, SelectError, Selector, socket_offers};
use mca_core::{Filter, Subject};
use mca_core::{Offer, Offers, Reason, Refusal, TransportFramework};
use mca_runtime::Context;

use crate::cli::Common;
use crate::failure::Failure;

const LANE_COUNTS: [&str; 3] = [
    "transport_max_lanes",
    "transport_max_rndv_lanes",
    "transport_max_rma_lanes",
];

/// What there is to choose from under one set of parameters.
struct Field {
    selector: Selector,
    offers: BTreeMap<String, Offers>,
}

impl Field {
    fn new(context: &Context, params: &Params) -> Result<Self, Failure> {
        let (catalog, machine) = (context.catalog(), context.machine());
        if context.has_only_sockets() {
            let (selector, offers) = (
                Selector::new(catalog, params)
                    .map_err(|error| failure(&error))?
                    .for_sockets(),
                socket_offers(machine),
            );
            return Ok(Self { selector, offers });
        }
        let selector = Selector::new(catalog, params).map_err(|error| failure(&error))?;
        let allowed = catalog.candidates::<TransportFramework>(params);
        let providers = allowed.map_err(Failure::usage)?.chosen.into_iter();
        let interfaces = Filter::from_pair(params, "transport_tcp_if").unwrap_or_default();
        let mut offers = BTreeMap::new();
        for provider in providers {
            let name = provider.name;
            let mut own = provider.component.predict(machine, params);
            if name != "tcp" && !params.is_set(&format!("transport_{name}_net_devices")) {
                refuse_sockets(&mut own, &interfaces, machine);
            }
            offers.insert(name, own);
        }
        Ok(Self { selector, offers })
    }

    /// Sockets alone. NCCL and Gloo need them even where the `transport` list has no tcp.
    fn of_sockets(context: &Context, common: &Common) -> Option<Self> {
        let sources = common.builder().all_sources().set("transport", "tcp");
        let sources = sources
            .set("transport_require", "")
            .set("transport_min_bandwidth", 0);
        Self::new(
            context,
            &sources
                .resolve_lenient(&context.catalog().registry())
                .ok()?,
        )
        .ok()
    }

    fn choose(&self, machine: &Machine, process: &Process) -> Result<Choice, SelectError> {
        let host = self.selector.host(machine, &self.offers)?;
        host.choose(process, Peers::OtherHosts)
    }
}

pub(super) struct Picks<'a> {
    context: &'a Context,
    pub(super) machine: &'a Machine,
    pub(super) params: &'a Params,
    field: Field,
    /// Only if `field` lacks tcp.
    sockets: Option<Field>,
    choice: Result<Choice, SelectError>,
}

impl<'a> Picks<'a> {
    pub(super) fn new(context: &'a Context, common: &Common) -> Result<Self, Failure> {
        let (machine, params) = (context.machine(), context.params());
        let field = Field::new(context, params)?;
        let lacks_tcp = !field.offers.contains_key("tcp");
        Ok(Self {
            choice: field.choose(machine, context.process()),
            sockets: lacks_tcp
                .then(|| Field::of_sockets(context, common))
                .flatten(),
            context,
            machine,
            params,
            field,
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
        match self.field.offers.get(transport) {
            Some(offers) if parameters.iter().any(is_set) => {
                self.choose_from(transport, offers.clone())
            }
            _ => self.choice().cloned(),
        }
    }

    /// The choice if `transport` offered just these, and every other library nothing.
    fn choose_from(&self, transport: &str, offers: Offers) -> Result<Choice, Failure> {
        let field = Field {
            selector: self.field.selector.clone(),
            offers: BTreeMap::from([(transport.to_owned(), offers)]),
        };
        let choice = field.choose(self.machine, self.context.process());
        choice.map_err(|error| failure(&error))
    }

    /// The choice of an unbound first rank, which every rank of the node works out alike.
    pub(super) fn node_choice(&self) -> Result<Choice, Failure> {
        let choice = self.field.choose(self.machine, &Process::default());
        choice.or_else(|_| self.choice().cloned())
    }

    /// The nearest RDMA port that is up and that the lists allow, whatever UCX's switches say.
    #[cfg_attr(not(feature = "ucx"), expect(dead_code))]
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

    /// This rank's interfaces for `library`'s sockets. There is at least one.
    pub(super) fn sockets(&self, choice: &Choice, library: &str) -> Result<Vec<NicUse>, Failure> {
        if is_sockets(choice.nic()) {
            return Ok(self.rails(choice).into_iter().cloned().collect());
        }
        let mut beside = self.sockets_beside(choice, self.context.process(), library)?;
        beside.truncate(1);
        Ok(beside)
    }

    /// The interfaces that are as good as the best one for [`Self::node_choice`].
    pub(super) fn node_sockets(
        &self,
        choice: &Choice,
        library: &str,
    ) -> Result<Vec<NicUse>, Failure> {
        if is_sockets(choice.nic()) {
            return Ok(choice.usable().to_vec());
        }
        let mut all = self.sockets_beside(choice, &Process::default(), library)?;
        let network = |nic: &NicUse| self.machine.nic(&nic.port).map(|nic| nic.fabric);
        let best = network(&all[0]);
        all.retain(|nic| network(nic) == best);
        Ok(all)
    }

    /// The interfaces to use beside an RDMA choice, its own first.
    fn sockets_beside(
        &self,
        choice: &Choice,
        process: &Process,
        library: &str,
    ) -> Result<Vec<NicUse>, Failure> {
        let mut all = match &self.sockets {
            Some(field) => field
                .choose(self.machine, process)
                .map_or(Vec::new(), |tcp| tcp.ip_interfaces().to_vec()),
            None => choice.ip_interfaces().to_vec(),
        };
        all.sort_by_key(|nic| nic.port != choice.nic().port);
        if all.is_empty() {
            return Err(Failure::unusable(format!(
                "no IP interface is usable, so {library} is given none; \
                 `{} select --mca transport tcp` says why",
                self.params.info_command()
            )));
        }
        Ok(all)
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

/// Holds another library's sockets to tcp's interface lists.
fn refuse_sockets(all: &mut Offers, interfaces: &Filter, machine: &Machine) {
    all.offers.retain(|offer| {
        let device = machine.nic(&offer.nic).and_then(|nic| nic.rdma.as_ref());
        let names = [&offer.device, &offer.nic].into_iter();
        let subject = Subject::new(
            names
                .chain(device.map(|port| &port.device))
                .map(String::as_str),
        )
        .addresses(offer.address.map(Cidr::address));
        let verdict = interfaces.judge(&subject);
        let is_socket = matches!(offer.fabric, Fabric::Ethernet | Fabric::Loopback);
        let is_refused = is_socket && !verdict.is_allowed();
        if is_refused {
            let refusal = Refusal::new(Some(&offer.device), Reason::Excluded, verdict.to_string());
            all.refusals.push(refusal);
        }
        !is_refused
    });
}

pub(super) fn is_sockets(nic: &NicUse) -> bool {
    matches!(nic.fabric, Fabric::Ethernet | Fabric::Loopback)
}

fn failure(error: &SelectError) -> Failure {
    Failure::with_code(if error.is_usage() { 2 } else { 1 }, error)
}
