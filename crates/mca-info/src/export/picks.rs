//! The choices that are handed on.
//!
//! They are made as a live job makes them, but from predictions alone. The program may bring its own UCX or
//! libfabric, or need neither, so whether this host has them says nothing; and no rank waits for them to load.

use std::collections::BTreeMap;

use mca_core::machine::{Launch, Machine, Nic, PortState, Process};
use mca_core::param::Params;
use mca_core::select::{Choice, NicUse, Peers, SelectError, Selector};
use mca_core::{Export, Offers, Reason, TransportFramework};
use mca_runtime::Context;
use mca_topo::Snapshot;

use super::own::Own;
use crate::cli::{Common, ProcessArgs};
use crate::failure::Failure;

pub(super) struct Picks<'a> {
    context: &'a Context,
    common: &'a Common,
    pub(super) machine: &'a Machine,
    pub(super) params: &'a Params,
    pub(super) process: &'a Process,
    pub(super) own: &'a Own,
    /// The user said which CPUs the process works on.
    pub(super) is_placed: bool,
    selector: Selector,
    offers: BTreeMap<String, Offers>,
    choice: Result<Choice, Failure>,
}

/// What the plugin that knows an outside library says of it.
pub(super) struct Known {
    /// The plugin's name.
    pub(super) provider: String,
    pub(super) export: Export,
}

impl<'a> Picks<'a> {
    pub(super) fn new(
        context: &'a Context,
        common: &'a Common,
        args: &ProcessArgs,
        own: &'a Own,
    ) -> Result<Self, Failure> {
        let (catalog, machine, params) = (context.catalog(), context.machine(), context.params());
        let allowed = catalog.candidates::<TransportFramework>(params);
        let providers = allowed.map_err(Failure::usage)?.chosen.into_iter();
        let offers = providers.map(|it| (it.name, it.component.predict(machine, params)));
        let offers = offers.collect();
        let selector = Selector::new(catalog, params).map_err(failure)?;
        let choice = match context.has_only_sockets() {
            true => context.choose_ip().map(Choice::from).map_err(Failure::from),
            false => choose(context, &selector, &offers, context.process()),
        };
        if let Ok(choice) = &choice {
            context.warn_if_unplaced(choice)?;
        }
        Ok(Self {
            process: context.process(),
            is_placed: args.cpus.is_some(),
            context,
            common,
            machine,
            params,
            own,
            selector,
            offers,
            choice,
        })
    }

    /// This rank's choice among all transports.
    pub(super) fn choice(&self) -> Result<&Choice, Failure> {
        self.choice.as_ref().map_err(Failure::clone)
    }

    /// The choice of another process of this host.
    pub(super) fn choice_of(&self, process: &Process) -> Option<Choice> {
        choose(self.context, &self.selector, &self.offers, process).ok()
    }

    /// Asks the plugins about `library`, whether or not the `transport` list allows them.
    pub(super) fn ask(&self, library: &str) -> Result<Option<Known>, Failure> {
        let known = self.context.catalog().listings().find_map(|listing| {
            let provider = listing.component::<TransportFramework>()?;
            let own = |name: &str| self.own.get(name);
            Some(Known {
                provider: listing.description.name.clone(),
                export: provider.export(library, self.machine, self.params, &own)?,
            })
        });
        let offers = known.iter().flat_map(|known| &known.export.offers);
        let mut refusals = offers.flat_map(|all| &all.refusals);
        match refusals.find(|refusal| refusal.reason == Reason::Misconfigured) {
            Some(refusal) => Err(Failure::usage(&refusal.detail)),
            None => Ok(known),
        }
    }

    /// The choice among what a library's own settings leave it, if they narrow that.
    pub(super) fn narrowed(&self, known: &Known) -> Option<Result<Choice, Failure>> {
        let (name, offers) = (&known.provider, known.export.offers.clone()?);
        let offers = BTreeMap::from([(name.clone(), offers)]);
        let is_allowed = self.offers.contains_key(name);
        is_allowed.then(|| choose(self.context, &self.selector, &offers, self.process))
    }

    /// The choice for a library. Its own settings count even where another transport would win.
    ///
    /// What the user's variable `filter` leaves it is no reason to keep the program from running.
    pub(super) fn choice_for(
        &self,
        known: Option<&Known>,
        filter: &str,
    ) -> Result<Choice, Failure> {
        match known.and_then(|known| self.narrowed(known)) {
            Some(Err(_)) if self.own.get(filter).is_some() => self.choice().cloned(),
            Some(choice) => choice,
            None => self.choice().cloned(),
        }
    }

    /// A warning for a library that is given TCP only because of its plugin's parameters.
    pub(super) fn held_back(
        &self,
        library: &str,
        known: Option<&Known>,
        given: &Choice,
    ) -> Option<String> {
        let (name, better) = (&known?.provider, self.choice().ok()?.nic());
        let mut entries = self.params.iter();
        let is_set = entries.any(|entry| entry.component() == Some(name) && entry.is_set());
        (is_set && better.fabric.is_rdma() && !given.nic().fabric.is_rdma()).then(|| {
            format!(
                "{library} is given TCP although {} is usable; see the transport_{name}_* parameters",
                better.name
            )
        })
    }

    /// The interfaces that [`Context::choose_ip`] finds best if only the ports that `keep` allows are up.
    pub(super) fn interfaces_among(&self, keep: impl Fn(&Nic) -> bool) -> Vec<NicUse> {
        let mut machine = self.machine.clone();
        for nic in machine.nics.iter_mut().filter(|nic| !keep(nic)) {
            nic.state = PortState::Down;
        }
        // Loopback is a last resort only for a job that is known to have one host.
        let mut launch = Launch::default();
        (launch.size, launch.local_size) = (self.hosts().or(Some(2)), Some(1));
        let builder = self.common.builder().snapshot(Snapshot::new(machine));
        // What is required of the fabric is not required of the sockets beside it.
        let builder = builder
            .set("transport_require", "")
            .set("transport_min_bandwidth", 0);
        let context = builder.launch(launch).build();
        let ip = context.and_then(|context| context.choose_ip_for(self.process));
        let Ok(ip) = ip else { return Vec::new() };
        let mut all = ip.choice().usable().to_vec();
        all.sort_by_key(|nic| nic != ip.nic());
        all
    }

    pub(super) fn launch(&self) -> Option<&Launch> {
        self.context.launch()
    }

    /// How many hosts the job has at most, if the launcher says.
    pub(super) fn hosts(&self) -> Option<u32> {
        let launch = self.launch()?;
        Some(launch.size?.div_ceil(launch.local_size.unwrap_or(1).max(1)))
    }

    /// The machine's description of a port that was chosen.
    pub(super) fn nic(&self, used: &NicUse) -> Option<&'a Nic> {
        self.machine.nic(&used.port)
    }
}

fn choose(
    context: &Context,
    selector: &Selector,
    offers: &BTreeMap<String, Offers>,
    process: &Process,
) -> Result<Choice, Failure> {
    let host = selector.host(context.machine(), offers).map_err(failure)?;
    let choice = host.choose(process, context.peers(Peers::OtherHosts));
    choice.map_err(failure)
}

fn failure(error: SelectError) -> Failure {
    Failure::with_code(if error.is_usage() { 2 } else { 1 }, error)
}
