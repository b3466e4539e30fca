//! Makes a [`Context`].

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use mca_core::__private::Selector;
use mca_core::machine::{Launch, Machine, Process};
use mca_core::param::{Params, Registry, Sources};
use mca_core::{Catalog, CpuSet, Log, Provider, TransportFramework, log};
use mca_topo::__private::{Detail, discover, this_process};
use mca_topo::Snapshot;

use super::{Context, Origin};
use crate::Error;
use crate::guard::keeping_signals;

/// One parameter file serves programs that link different ones of these, so their settings never warn.
const OWN_PLUGINS: [(&str, &[&str]); 3] = [
    ("accelerator", &["cuda"]),
    ("bootstrap", &["dir", "pmix"]),
    ("transport", &["ofi", "shm", "tcp", "ucx", "verbs"]),
];

/// Makes a [`Context`]. What is not given is found out: from the standard parameter sources, the
/// linked plugins, this host, this process's binding and the launcher's variables.
#[derive(Default)]
#[must_use]
pub struct Builder {
    sources: Option<Sources>,
    settings: Vec<(String, String)>,
    defaults: Vec<(String, String)>,
    catalog: Option<Catalog>,
    providers: Vec<Arc<dyn Provider>>,
    subject: Subject,
    cpus: Option<CpuSet>,
    gpu: Option<String>,
    local_rank: Option<u32>,
    launch: Option<Launch>,
}

#[derive(Default)]
enum Subject {
    #[default]
    ThisHost,
    Described(Machine),
    Snapshot(Snapshot),
    File(PathBuf),
}

impl Builder {
    /// Reads parameters from these sources instead of the standard ones.
    pub fn sources(mut self, sources: Sources) -> Self {
        self.sources = Some(sources);
        self
    }

    /// Sets a parameter, above every source but the site's override.
    ///
    /// An unknown name makes [`Self::build`] fail, unless it is of a plugin that is known but not loaded.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.settings
            .push((name.as_ref().to_owned(), value.to_string()));
        self
    }

    /// Changes a parameter's default, below every source. The name is checked as for [`Self::set`].
    pub fn default_value(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.defaults
            .push((name.as_ref().to_owned(), value.to_string()));
        self
    }

    /// Starts from these components instead of the linked ones.
    pub fn catalog(mut self, catalog: Catalog) -> Self {
        self.catalog = Some(catalog);
        self
    }

    /// Adds a transport, for this context alone.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// Describes this host, instead of having it discovered. Providers are still asked and opened.
    pub fn machine(mut self, machine: Machine) -> Self {
        self.subject = Subject::Described(machine);
        self
    }

    /// Replays a host. No provider is asked, and nothing can be opened.
    pub fn snapshot(mut self, snapshot: Snapshot) -> Self {
        self.subject = Subject::Snapshot(snapshot);
        self
    }

    /// Replays a snapshot file or an `lstopo` XML file.
    pub fn machine_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.subject = Subject::File(path.into());
        self
    }

    /// Chooses as if the process were bound to these CPUs.
    pub fn cpus(mut self, cpus: CpuSet) -> Self {
        self.cpus = Some(cpus);
        self
    }

    /// Chooses the NIC nearest to this GPU: a PCI address, an ordinal or a UUID.
    pub fn gpu(mut self, gpu: &str) -> Self {
        self.gpu = Some(gpu.to_owned());
        self
    }

    /// Gives the process's position among the job's processes on its host.
    pub fn local_rank(mut self, local_rank: u32) -> Self {
        self.local_rank = Some(local_rank);
        self
    }

    /// Says what the launcher knows, instead of having its variables read.
    pub fn launch(mut self, launch: Launch) -> Self {
        self.launch = Some(launch);
        self
    }

    /// Reads only the components and the parameters, for a listing: no machine, and no list is judged.
    ///
    /// # Errors
    /// If a parameter or a parameter file is wrong.
    #[doc(hidden)]
    pub fn parameters(mut self) -> Result<(Catalog, Params), Error> {
        let (catalog, params, _) = self.resolve()?;
        Ok((catalog, params))
    }

    /// The components, the parameters, and the warnings that were logged on the way.
    fn resolve(&mut self) -> Result<(Catalog, Params, Vec<String>), Error> {
        let mut sources = self.sources.take().unwrap_or_else(Sources::standard);
        for (name, value) in self.defaults.drain(..) {
            sources = sources.default_value(name, value);
        }
        for (name, value) in self.settings.drain(..) {
            sources = sources.set(name, value);
        }
        let mut catalog = self.catalog.take().unwrap_or_else(Catalog::linked);
        for provider in self.providers.drain(..) {
            let added = catalog.add::<TransportFramework>(provider, mca_core::Origin::Linked);
            added.map_err(|error| Error::Usage(error.to_string()))?;
        }
        let (params, mut warned) = load_plugins(&mut catalog, &sources)?;
        warned.extend(params.warnings().iter().map(ToString::to_string));
        for warning in &warned {
            log!(Log::general(&params), WARN, "{warning}");
        }
        Ok((catalog, params, warned))
    }

    /// Reads the parameters and the machine. No transport's library is loaded yet.
    ///
    /// # Errors
    /// If a parameter, a file, the CPUs or the GPU is wrong.
    pub fn build(mut self) -> Result<Context, Error> {
        let (catalog, params, warned) = self.resolve()?;
        let selector = Selector::new(&catalog, &params)?;
        let list_warnings = catalog.review_lists(&params)?;

        let detail = if self.gpu.is_some() || selector.has_requirements() {
            Detail::Full
        } else {
            Detail::Quick
        };
        let (snapshot, origin) = match self.subject {
            Subject::ThisHost => {
                let mut snapshot = Snapshot::new(discover(detail)?);
                snapshot.process = this_process(&snapshot.machine);
                snapshot.process.rank_unknown = true;
                (snapshot, Origin::Discovered(detail))
            }
            Subject::Described(machine) => (Snapshot::new(machine), Origin::Given),
            Subject::Snapshot(snapshot) => (snapshot, Origin::Replayed),
            Subject::File(path) => (Snapshot::read(path)?, Origin::Replayed),
        };
        let launch = match self.launch {
            Some(launch) => Some(launch),
            None => mca_topo::__private::launch(|name| std::env::var_os(name))?,
        };
        let mut process = snapshot.process;
        process.rank_unknown |= process == Process::default();
        if let Some(local_rank) = self
            .local_rank
            .or(launch.as_ref().and_then(|launch| launch.local_rank))
        {
            (process.local_rank, process.rank_unknown) = (local_rank, false);
        }

        let mut context = Context {
            providers: catalog.candidates::<TransportFramework>(&params)?.chosen,
            catalog,
            params,
            selector,
            machine: snapshot.machine,
            origin,
            process: Process::default(),
            launch,
            inventory: Mutex::default(),
            warned: Mutex::new(warned),
            has_warned_degraded: false.into(),
            id: super::links::random_identity()?.id,
        };
        for warning in list_warnings {
            context.warn(&warning)?;
        }
        context.inventory = Mutex::new(context.predict(snapshot.offers));
        context.process = context.place(process, self.cpus, self.gpu.as_deref())?;
        Ok(context)
    }
}

/// Adds the plugins on `mca_component_path`. Returns the parameters, and a warning for each file that failed.
fn load_plugins(catalog: &mut Catalog, sources: &Sources) -> Result<(Params, Vec<String>), Error> {
    let has_path = |params: &Params| params.text("mca_component_path") != Some("");
    let first = match sources.resolve(&declare(catalog)) {
        Ok(params) if !has_path(&params) => return Ok((params, Vec::new())),
        Ok(params) => params,
        // The fault may be only a name that a plugin has yet to declare.
        Err(error) => {
            let lenient = sources.resolve_lenient(&declare(catalog));
            lenient.ok().filter(has_path).ok_or(error)?
        }
    };
    let warnings = keeping_signals(|| mca_abi::load(catalog, &first));
    let params = sources.resolve(&declare(catalog))?;
    if !warnings.is_empty() && params.get("mca_strict")? {
        return Err(Error::Strict(warnings.join("; ")));
    }
    Ok((params, warnings))
}

/// Every parameter: the components', and the runtime's own.
fn declare(catalog: &Catalog) -> Registry {
    let mut registry = catalog.registry();
    registry.add("transport", None, crate::endpoint::settings::params());
    registry.add("transport", None, super::watch::params());
    #[cfg(feature = "connect")]
    registry.add("transport", None, crate::handshake::params());
    for (framework, components) in OWN_PLUGINS {
        for component in components {
            registry.expect(framework, component);
        }
    }
    registry
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
