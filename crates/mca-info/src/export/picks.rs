//! The choices that are handed on.
//!
//! They are made as a live job makes them, but from predictions alone. The program may bring its own UCX or
//! libfabric, or need neither, so whether this host has them says nothing; and no rank waits for them to load.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use mca_core::machine::{Machine, Nic, Process};
use mca_core::param::Params;
use mca_core::select::{Choice, NicUse, Peers, SelectError, Selector, choose_ip, interfaces_among};
use mca_core::{Export, Offer, Offers, Reason, Subject, TransportFramework};
use mca_runtime::Context;

use super::own::Own;
use super::stop::Stop;
use super::variables::Variables;

type AllOffers = BTreeMap<String, Offers>;

pub(super) struct Picks<'a> {
    pub(super) context: &'a Context,
    pub(super) machine: &'a Machine,
    pub(super) params: &'a Params,
    pub(super) process: &'a Process,
    pub(super) own: &'a Own,
    /// The user said which CPUs the process works on.
    pub(super) is_placed: bool,
    pub(super) selector: Selector,
    pub(super) offers: AllOffers,
    choice: OnceCell<Result<Choice, Stop>>,
}

/// What the plugin that knows an outside library says of it.
#[derive(Default)]
pub(super) struct Known {
    /// The plugin's name, or empty if there is none.
    pub(super) provider: String,
    pub(super) export: Export,
}

impl<'a> Picks<'a> {
    pub(super) fn new(context: &'a Context, is_placed: bool, own: &'a Own) -> Result<Self, Stop> {
        let (catalog, machine, params) = (context.catalog(), context.machine(), context.params());
        let allowed = catalog.candidates::<TransportFramework>(params);
        let providers = allowed.map_err(SelectError::from)?.chosen.into_iter();
        let offers = providers.map(|it| (it.name, it.component.predict(machine, params)));
        Ok(Self {
            context,
            machine,
            params,
            process: context.process(),
            own,
            is_placed,
            selector: Selector::new(catalog, params)?,
            offers: offers.collect(),
            choice: OnceCell::new(),
        })
    }

    /// This rank's choice among all transports.
    pub(super) fn choice(&self) -> Result<&Choice, Stop> {
        let choice = self.choice.get_or_init(|| {
            let choice = if self.context.has_only_sockets() {
                let sockets = self.selector.for_sockets();
                let peers = self.context.peers(Peers::AnyHost);
                choose_ip(&sockets, self.machine, self.process, peers)?.into()
            } else {
                self.choose(&self.offers, self.process)?
            };
            let placed = self.context.warn_if_unplaced(&choice);
            placed.map_err(|strict| Stop::Wrong(strict.to_string()))?;
            Ok(choice)
        });
        choice.as_ref().map_err(Stop::clone)
    }

    pub(super) fn choose(&self, offers: &AllOffers, process: &Process) -> Result<Choice, Stop> {
        let host = self.selector.host(self.machine, offers)?;
        let choice = host.choose(process, self.context.peers(Peers::OtherHosts))?;
        let card = |nic: &NicUse| nic.pci.filter(|at| nic.name.starts_with(&at.to_string()));
        match choice.usable().iter().find_map(card) {
            Some(pci) => Err(Stop::Unserved(format!(
                "the machine's file names no device on the card {pci}, and no library takes a PCI address; use a snapshot"
            ))),
            None => Ok(choice),
        }
    }

    /// Asks the plugins about `library`, whether or not the `transport` list allows them.
    pub(super) fn ask(&self, library: &str) -> Result<Known, Stop> {
        let known = self.context.catalog().listings().find_map(|listing| {
            let provider = listing.component::<TransportFramework>()?;
            let own = |name: &str| self.own.get(name);
            Some(Known {
                provider: listing.description.name.clone(),
                export: provider.export(library, self.machine, self.params, &own)?,
            })
        });
        let known = known.unwrap_or_default();
        let mut refusals = known.export.offers.iter().flat_map(|all| &all.refusals);
        match refusals.find(|refusal| refusal.reason == Reason::Misconfigured) {
            Some(refusal) => Err(Stop::Wrong(refusal.detail.clone())),
            None => Ok(known),
        }
    }

    /// The choice among what a library's own settings leave it, if they narrow that.
    pub(super) fn narrowed(&self, known: &Known) -> Option<Result<Choice, Stop>> {
        let offers = BTreeMap::from([(known.provider.clone(), known.export.offers.clone()?)]);
        let is_allowed = self.offers.contains_key(&known.provider);
        is_allowed.then(|| self.choose(&offers, self.process))
    }

    /// The choice for a library. Its plugin's parameters count even where another transport would win, and so does
    /// the user's variable `filter`.
    pub(super) fn for_library(
        &self,
        [library, filter]: [&str; 2],
        out: &mut Variables,
    ) -> Result<(Known, Choice), Stop> {
        let (known, best) = (self.ask(library)?, self.choice()?);
        let mut choice = self.narrowed(&known).unwrap_or_else(|| Ok(best.clone()));
        let has_sockets = |all: &Offers| all.offers.iter().any(|it| !it.fabric.is_rdma());
        let has_sockets = known.export.offers.iter().all(has_sockets);
        let theirs = self.own.cite(filter);
        // Our plugin may shun the library's sockets by default, which its user need not.
        if choice.is_err() && theirs.is_some() && has_sockets && self.interfaces(|_| true).is_ok() {
            choice = Ok(best.clone());
        }
        let fits = |choice: &Choice| has_sockets || choice.nic().fabric.is_rdma();
        if let (Some(theirs), false) = (theirs, choice.as_ref().is_ok_and(fits)) {
            return Err(Stop::Yielded(format!(
                "{theirs}, which leaves {library} no port that is known to be usable, so it is given no settings"
            )));
        }
        let (choice, name, better) = (choice?, &known.provider, &best.nic().name);
        let mut entries = self.params.iter();
        let is_set = entries.any(|entry| entry.component() == Some(name) && entry.is_set());
        if is_set && best.nic().fabric.is_rdma() && !choice.nic().fabric.is_rdma() {
            out.warn(format!(
                "{library} is given TCP although {better} is usable; see the transport_{name}_* parameters"
            ));
        }
        Ok((known, choice))
    }

    /// The best interfaces among the addresses that `keep` allows, this rank's first.
    pub(super) fn interfaces(
        &self,
        keep: impl Fn(&Offer) -> bool,
    ) -> Result<Vec<NicUse>, SelectError> {
        let peers = self.context.peers(Peers::OtherHosts);
        interfaces_among(&self.selector, self.machine, self.process, peers, keep)
    }

    /// The include term that asks for the chosen address in particular: its subnet, or its label.
    pub(super) fn term_for(&self, used: &NicUse) -> Option<&str> {
        let label = self.nic(used)?.labels.get(&used.address?);
        let subject = Subject::new(label).addresses(used.address);
        self.selector.term_for(&subject)
    }

    /// Whether the process is placed, or one of several ranks on its host. Any other may be a launcher.
    pub(super) fn is_single(&self) -> bool {
        let is_alone = self.context.launch().and_then(|it| it.local_size) == Some(1);
        self.is_placed || self.process.gpu.is_some() || !self.process.rank_unknown && !is_alone
    }

    /// How many hosts the job has at most, if the launcher says.
    pub(super) fn hosts(&self) -> Option<u32> {
        let launch = self.context.launch()?;
        Some(launch.size?.div_ceil(launch.local_size.unwrap_or(1).max(1)))
    }

    /// The machine's description of a port that was chosen.
    pub(super) fn nic(&self, used: &NicUse) -> Option<&'a Nic> {
        self.machine.nic(&used.port)
    }
}
