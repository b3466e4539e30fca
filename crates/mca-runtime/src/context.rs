//! Parameters, plugins and a machine: all that a choice is made from.

mod bindings;
mod bootstrap;
mod builder;
mod gpus;
mod inspect;
mod inventory;
mod links;
mod parameters;
mod process;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use mca_core::machine::{Launch, Machine, Process};
use mca_core::param::Params;
use mca_core::select::{Choice, Host, IpChoice, Peers, SelectError, Selector, choose_ip};
use mca_core::{
    AcceleratorFramework, Catalog, Framework, ListError, Log, Member, Selected, TransportFramework,
    log,
};
use mca_msg::Gpu;
use mca_topo::{Detail, discover};

pub use bindings::MapBy;
pub use builder::Builder;
pub use inspect::Report;
use inventory::Inventory;
pub(crate) use links::random_identity;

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
    /// Selected on first use, so that a list which allows none fails only those who use a GPU.
    accelerators: OnceLock<Result<Selected<AcceleratorFramework>, ListError>>,
    /// Those that have been opened, by accelerator and ordinal.
    gpus: Mutex<BTreeMap<(String, u32), Gpu>>,
    warned: Mutex<Vec<String>>,
    /// Shared with its endpoints. Each of a thousand peers may give a cause, and the first says enough.
    pub(crate) has_warned_degraded: Arc<AtomicBool>,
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
        self.choose_for(self.peers(Peers::OtherHosts))
    }

    /// As [`Self::choose`], for peers that are known to be there.
    ///
    /// # Errors
    /// As for [`Self::choose`].
    pub fn choose_for(&self, peers: Peers) -> Result<Choice, Error> {
        let choose = |host: &Host| host.choose(&self.process, peers);
        let choice = self.settle(&self.machine, choose, transports)?;
        self.warn_if_unplaced(&choice)?;
        self.report(&choice)?;
        Ok(choice)
    }

    /// What this process should use when all its peers are on this host.
    ///
    /// # Errors
    /// As for [`Self::choose`].
    pub fn choose_on_one_host(&self) -> Result<Choice, Error> {
        self.choose_for(Peers::ThisHost)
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
        let ip = self.choose_ip_for(&self.process)?;
        self.warn_if_unplaced(ip.choice())?;
        Ok(ip)
    }

    /// What [`Self::choose_ip`] gives another process of this host, such as one from [`Self::bindings`].
    ///
    /// # Errors
    /// As for [`Self::choose_ip`].
    pub fn choose_ip_for(&self, process: &Process) -> Result<IpChoice, Error> {
        process::validate(&self.machine, process)?;
        let (selector, peers) = (self.selector.for_sockets(), self.peers(Peers::AnyHost));
        let ip = choose_ip(&selector, &self.machine, process, peers)?;
        self.report(ip.choice())?;
        Ok(ip)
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
        let only = locked(&self.inventory).only.clone();
        self.has_warned_degraded = Arc::new(AtomicBool::new(only.is_some()));
        if self.origin != Origin::Replayed {
            let all = self.predict(BTreeMap::new());
            self.inventory = Mutex::new(only.map(|port| all.confined_to(&port)).unwrap_or(all));
        }
        Ok(())
    }

    /// Logs a warning the first time, and fails with it under `mca_strict`.
    pub(crate) fn warn(&self, warning: &str) -> Result<(), Error> {
        if self.params.get("mca_strict")? {
            return Err(Error::Strict(warning.to_owned()));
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
        Some(launch.local_size.or((launch.size? == 1).then_some(1))? < launch.size?)
    }

    /// Where the peers may be: by the launcher's word, or else as `unknown`.
    pub fn peers(&self, unknown: Peers) -> Peers {
        match self.spans_hosts() {
            Some(true) => Peers::OtherHosts,
            Some(false) => Peers::AnyHost,
            None => unknown,
        }
    }

    /// Logs what won and what lost, and gives the warnings.
    fn report(&self, choice: &Choice) -> Result<(), Error> {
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
        for warning in choice.warnings() {
            let is_repeat = choice.degraded() == Some(warning)
                && self.has_warned_degraded.swap(true, Ordering::Relaxed);
            match is_repeat && !self.params.get::<bool>("mca_strict")? {
                true => log!(log, INFO, "{warning}"),
                false => self.warn(warning)?,
            }
        }
        Ok(())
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
                Err(_) => self.provider_names(),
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
