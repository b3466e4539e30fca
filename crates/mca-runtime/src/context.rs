//! Parameters, plugins and a machine: all that a choice is made from.

mod bootstrap;
mod builder;
mod inventory;
mod links;
mod parameters;
mod process;
#[cfg(test)]
mod tests;
mod watch;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mca_core::__private::{
    Check, Host, Peers, Selector, check, choose_ip, socket_offers, socket_selector,
};
use mca_core::machine::{Launch, Machine, Process};
use mca_core::param::Params;
use mca_core::select::{Choice, IpChoice, SelectError};
use mca_core::{
    Catalog, Framework, Log, Loss, Member, Offers, Reason, Selected, TransportFramework, log,
};
use mca_topo::__private::{Detail, discover};
use mca_topo::Snapshot;

pub use builder::Builder;
use inventory::Inventory;

use crate::Error;

/// Parameters, plugins and a machine: all that a choice is made from.
///
/// Contexts share nothing, so two with different parameters can live in one process.
///
/// ```
/// let context = mca_runtime::Context::builder().set("transport_nic_include", "lo").build()?;
/// let choice = context.choose()?;
/// assert_eq!((choice.transport(), &*choice.nic().name), ("tcp", "lo"));
/// # Ok::<(), mca_runtime::Error>(())
/// ```
pub struct Context {
    catalog: Catalog,
    params: Params,
    selector: Selector,
    /// Those that the `transport` list allows. No other is ever asked anything.
    providers: Vec<Member<TransportFramework>>,
    machine: Machine,
    origin: Origin,
    process: Process,
    launch: Option<Launch>,
    inventory: Mutex<Inventory>,
    warned: Mutex<Vec<String>>,
    has_warned_degraded: AtomicBool,
    /// Marks this context's introduction among those of a job.
    id: u64,
}

/// Where the machine's description came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    Discovered(Detail),
    /// The caller described this host.
    Given,
    /// A snapshot or XML file, perhaps of another host, so nothing is asked or opened.
    Replayed,
}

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
    /// A context for this process on this host, with parameters from the standard sources.
    ///
    /// # Errors
    /// As for [`Builder::build`].
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts a context with other parameters, providers, or another machine or process.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The frameworks and their components.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The parameters in force.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// The machine, in as much detail as the choice needs.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The machine with its GPUs and the places of its devices, which can take longer to find.
    ///
    /// # Errors
    /// If the host cannot be read.
    #[doc(hidden)]
    pub fn full_machine(&self) -> Result<Cow<'_, Machine>, Error> {
        Ok(match self.origin {
            Origin::Discovered(Detail::Quick) => Cow::Owned(discover(Detail::Full)?),
            _ => Cow::Borrowed(&self.machine),
        })
    }

    /// Where this process runs.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// What the launcher's variables say, if there is one.
    pub fn launch(&self) -> Option<&Launch> {
        self.launch.as_ref()
    }

    /// Every warning so far. Each has been logged once: through `tracing`, or with no subscriber on stderr.
    pub fn warnings(&self) -> Vec<String> {
        locked(&self.warned).clone()
    }

    /// What this process should use to reach other hosts, and why each other candidate lost.
    ///
    /// If nothing reaches them and the launcher says that the job has only this host, it is
    /// [`Self::choose_on_one_host`].
    ///
    /// # Errors
    /// If nothing is usable or a requirement is not met, and on a warning under `mca_strict`.
    pub fn choose(&self) -> Result<Choice, Error> {
        let choose = |host: &Host| match host.choose(&self.process, Peers::OtherHosts) {
            Err(error) if error.spares_this_host() && self.spans_hosts() == Some(false) => {
                host.choose(&self.process, Peers::ThisHost)
            }
            other => other,
        };
        self.reported(self.settle(&self.machine, choose, transports)?)
    }

    /// What this process should use when all its peers are on this host.
    ///
    /// # Errors
    /// As for [`Self::choose`].
    pub fn choose_on_one_host(&self) -> Result<Choice, Error> {
        let choose = |host: &Host| host.choose(&self.process, Peers::ThisHost);
        self.reported(self.settle(&self.machine, choose, transports)?)
    }

    /// The address to bind, for a runtime with sockets of its own: that of the nearest IP interface, IPoIB included.
    ///
    /// It obeys the lists of ports, tcp's among them, and not the `transport` list. It is never degraded. On a
    /// host with nothing else it is loopback, unless the launcher says that the job has other hosts.
    ///
    /// ```
    /// let context = mca_runtime::Context::builder().set("transport_nic_include", "lo").build()?;
    /// let listener = std::net::TcpListener::bind(context.choose_ip()?.socket_addr(0))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If no address is usable, and on a warning under `mca_strict`.
    pub fn choose_ip(&self) -> Result<IpChoice, Error> {
        self.choose_ip_for(&self.process)
    }

    /// What [`Self::choose_ip`] gives another process of this host, such as one from [`Self::bindings`].
    ///
    /// # Errors
    /// As for [`Self::choose_ip`].
    pub fn choose_ip_for(&self, process: &Process) -> Result<IpChoice, Error> {
        process::validate(&self.machine, process)?;
        let may_stay_here = self.spans_hosts() != Some(true);
        let ip = choose_ip(
            &self.socket_selector()?,
            &self.machine,
            process,
            may_stay_here,
        )?;
        self.reported(ip.choice().clone())?;
        Ok(ip)
    }

    /// The selector behind [`Self::choose_ip`].
    #[doc(hidden)]
    pub fn socket_selector(&self) -> Result<Selector, Error> {
        Ok(socket_selector(&self.params, "transport_tcp_if")?)
    }

    /// Whether the program has no transport, so that all it can choose is an address for its own sockets.
    #[doc(hidden)]
    pub fn has_only_sockets(&self) -> bool {
        let mut listings = self.catalog.listings();
        listings.all(|listing| listing.framework != TransportFramework::NAME)
    }

    /// Selects among the components of a framework. `ask` says why one is not available; see [`Catalog::select`].
    ///
    /// # Errors
    /// If the framework's list is wrong.
    pub fn select<F: Framework>(
        &self,
        ask: impl FnMut(&Member<F>) -> Result<(), String>,
    ) -> Result<Selected<F>, Error> {
        Ok(self.catalog.select(&self.params, ask)?)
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
        let used = |plan: &Vec<Choice>| plan.iter().flat_map(transports).collect();
        let plan = self.settle(&machine, |host| host.plan(ranks), used)?;
        plan.into_iter()
            .map(|choice| self.reported(choice))
            .collect()
    }

    /// Whether these hosts would agree under this context's parameters, and on what.
    ///
    /// # Errors
    /// If there are none.
    #[doc(hidden)]
    pub fn check(&self, snapshots: &[Snapshot]) -> Result<Check, Error> {
        if snapshots.is_empty() {
            return Err(Error::Usage(
                "there is no host to check; give at least one snapshot".into(),
            ));
        }
        let sockets = self
            .has_only_sockets()
            .then(|| self.socket_selector())
            .transpose()?;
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

    /// Asks every provider that the `transport` list allows, which loads their libraries.
    #[doc(hidden)]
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
            let reason = if loser.cause == Loss::Excluded {
                Reason::Excluded
            } else {
                Reason::Library
            };
            reports.push(Report {
                transport: loser.name,
                priority: None,
                offers: Offers::none(reason, loser.detail),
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

    /// Looks at the host again, and forgets what providers said and what failed to open.
    ///
    /// Endpoints that are open stay as they are.
    ///
    /// # Errors
    /// If the host cannot be read.
    pub fn rescan(&mut self) -> Result<(), Error> {
        if let Origin::Discovered(detail) = self.origin {
            self.machine = discover(detail)?;
        }
        self.has_warned_degraded = AtomicBool::new(false);
        if self.origin != Origin::Replayed {
            self.inventory = Mutex::new(self.predict(BTreeMap::new()));
        }
        Ok(())
    }

    /// Logs a warning the first time, and fails with it under `mca_strict`.
    pub(crate) fn warn(&self, warning: &str) -> Result<(), Error> {
        if self.params.get("mca_strict")? {
            return Err(Error::Strict(warning.to_owned()));
        }
        // Each of a thousand peers may give its own cause, and the first says enough.
        if warning.starts_with("degraded:")
            && self.has_warned_degraded.swap(true, Ordering::Relaxed)
        {
            log!(Log::framework(&self.params, "transport"), INFO, "{warning}");
            return Ok(());
        }
        let mut warned = locked(&self.warned);
        if !warned.iter().any(|earlier| earlier == warning) {
            warned.push(warning.to_owned());
            drop(warned);
            log!(Log::general(&self.params), WARN, "{warning}");
        }
        Ok(())
    }

    /// Whether the job has other hosts, if the launcher says.
    fn spans_hosts(&self) -> Option<bool> {
        let launch = self.launch.as_ref()?;
        Some(launch.local_size? < launch.size?)
    }

    fn reported(&self, choice: Choice) -> Result<Choice, Error> {
        let mut logs = BTreeMap::new();
        for lost in choice.rejected() {
            let log = logs
                .entry(&lost.transport)
                .or_insert_with(|| Log::component(&self.params, "transport", &lost.transport));
            log!(*log, INFO, "passed over {lost}");
        }
        let (transport, nic) = (choice.transport(), &choice.nic().name);
        let log = Log::component(&self.params, "transport", transport);
        log!(
            log,
            INFO,
            "chose {transport} on {nic}: {}",
            choice.notes().join("; ")
        );
        choice
            .warnings()
            .iter()
            .try_for_each(|warning| self.warn(warning))?;
        Ok(choice)
    }

    /// Decides on predictions, asks the providers that the result relies on, and decides again.
    fn settle<T>(
        &self,
        machine: &Machine,
        decide: impl Fn(&Host) -> Result<T, SelectError>,
        relies_on: impl Fn(&T) -> Vec<String>,
    ) -> Result<T, SelectError> {
        let mut inventory = locked(&self.inventory);
        loop {
            let result = self
                .selector
                .host(machine, &inventory.offers)
                .and_then(|host| decide(&host));
            let to_ask = match &result {
                Ok(decided) => relies_on(decided),
                Err(error) if error.is_usage() => Vec::new(),
                // A library may have more than was predicted, or at least a truer reason.
                Err(_) => self
                    .providers
                    .iter()
                    .map(|provider| provider.name.clone())
                    .collect(),
            };
            if !self.ask(&mut inventory, &to_ask) {
                return result;
            }
        }
    }
}

fn transports(choice: &Choice) -> Vec<String> {
    choice
        .lanes()
        .iter()
        .map(|lane| lane.transport.clone())
        .collect()
}

/// A provider that panicked has left nothing half written.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context
            .field("host", &self.machine.name)
            .field("process", &self.process)
            .finish_non_exhaustive()
    }
}
