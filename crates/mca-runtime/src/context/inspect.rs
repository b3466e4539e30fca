//! What commands that explain and plan ask of a context. These calls may change between releases.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use mca_core::job::{Check, check};
use mca_core::machine::{Fabric, Machine, Process};
use mca_core::select::{Choice, Host, Peers, Plan, socket_offers};
use mca_core::{Framework, Offers, TransportFramework};
use mca_topo::{Detail, Snapshot, discover};

use super::{Context, Origin, locked, process, transports};
use crate::Error;

/// What one provider has to say of the machine.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The provider's name.
    pub transport: String,
    /// Its priority, unless the `transport` list rules it out.
    pub priority: Option<i32>,
    /// What it offers, and what it does not and why.
    pub offers: Offers,
}

impl Context {
    /// The machine with its GPUs and the places of its devices, which can take longer to find.
    ///
    /// # Errors
    /// If the host cannot be read.
    pub fn full_machine(&self) -> Result<Cow<'_, Machine>, Error> {
        Ok(match self.origin {
            Origin::Discovered(Detail::Quick) => Cow::Owned(discover(Detail::Full)?),
            _ => Cow::Borrowed(&self.machine),
        })
    }

    /// Whether the program has no transport, so that all it can choose is an address for its own sockets.
    pub fn has_only_sockets(&self) -> bool {
        let mut listings = self.catalog.listings();
        listings.all(|listing| listing.framework != TransportFramework::NAME)
    }

    /// A choice for each rank of a node: a nearest NIC for each, with loads as even as that allows.
    ///
    /// A running job balances its ranks by the same function.
    ///
    /// # Errors
    /// As for [`Self::choose`].
    pub fn plan(&self, ranks: &[Process]) -> Result<Vec<Choice>, Error> {
        let machine = self.full_machine()?;
        ranks
            .iter()
            .try_for_each(|rank| process::validate(&machine, rank))?;
        let local_size = ranks.len().try_into().ok();
        let mut ranks = ranks.to_vec();
        ranks
            .iter_mut()
            .for_each(|rank| rank.local_size = local_size);
        let used = |plan: &Vec<Choice>| plan.iter().flat_map(transports).collect();
        let choices = |host: &Host| {
            let plan = Plan::new(host, &ranks, Peers::OtherHosts)?;
            (0..ranks.len()).map(|rank| plan.choice(rank)).collect()
        };
        let plan = self.settle(&machine, choices, used)?;
        plan.iter().try_for_each(|choice| self.report(choice))?;
        Ok(plan)
    }

    /// Whether these hosts would agree under this context's parameters, and on what.
    ///
    /// # Errors
    /// If there are none.
    pub fn check(&self, snapshots: &[Snapshot]) -> Result<Check, Error> {
        if snapshots.is_empty() {
            return Err(Error::Usage(
                "there is no host to check; give at least one snapshot".into(),
            ));
        }
        let sockets = self.has_only_sockets().then(|| self.selector.for_sockets());
        let offers: Vec<_> = snapshots
            .iter()
            .map(|host| match sockets {
                Some(_) => Cow::Owned(socket_offers(&host.machine)),
                None => self.completed(&host.machine, &host.offers),
            })
            .collect();
        let hosts: Vec<_> = snapshots
            .iter()
            .zip(&offers)
            .map(|(host, offers)| (&host.machine, &**offers))
            .collect();
        Ok(check(sockets.as_ref().unwrap_or(&self.selector), &hosts))
    }

    /// The names of the host's NICs, usable or not, and of devices that only a provider knows.
    ///
    /// Unstable.
    pub fn ports(&self) -> BTreeSet<String> {
        let inventory = locked(&self.inventory);
        let offers = inventory.offers.values().flat_map(|answer| &answer.offers);
        let unlisted = offers.filter(|it| it.nic.is_empty() && it.fabric != Fabric::Memory);
        let listed = self.machine.nics.iter().map(|nic| &nic.name);
        listed
            .chain(unlisted.map(|it| &it.device))
            .cloned()
            .collect()
    }

    /// This context as if the host had only one of its [`Self::ports`]. It does not warn that a better one goes unused.
    ///
    /// Unstable.
    #[must_use]
    pub fn confined_to(&self, port: &str) -> Self {
        Self {
            catalog: self.catalog.clone(),
            params: self.params.clone(),
            selector: self.selector.clone(),
            accelerators: Default::default(),
            gpus: Default::default(),
            providers: self.providers.clone(),
            machine: self.machine.clone(),
            process: self.process.clone(),
            launch: self.launch.clone(),
            inventory: Mutex::new(locked(&self.inventory).confined_to(port)),
            warned: Mutex::new(self.warnings()),
            has_warned_degraded: Arc::new(AtomicBool::new(true)),
            ..*self
        }
    }

    /// Asks every provider that the `transport` list allows, which loads their libraries.
    pub fn devices(&self) -> Vec<Report> {
        let mut offers = self.ask_all();
        let mut reports = Vec::new();
        for provider in &self.providers {
            let offers = offers.remove(&provider.name).unwrap_or_default();
            reports.push(Report {
                transport: provider.name.clone(),
                priority: Some(provider.priority),
                offers,
            });
        }
        let selected = self.catalog.candidates::<TransportFramework>(&self.params);
        for loser in selected.map(|selected| selected.losers).unwrap_or_default() {
            reports.push(Report {
                transport: loser.name,
                priority: None,
                offers: Offers::none(loser.cause.into(), loser.detail),
            });
        }
        reports
    }

    /// The machine, this process and every provider's offers, for replay elsewhere. It has no secret.
    ///
    /// # Errors
    /// If the host cannot be read.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::new(self.full_machine()?.into_owned());
        snapshot.process = self.process.clone();
        snapshot.offers = self.ask_all();
        Ok(snapshot)
    }
}
