//! Makes a [`Context`].

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use mca_abi::{Loadable, Loader};
use mca_core::machine::{Launch, Machine, Process};
use mca_core::param::{Layer, Params, Place, Sources, figment};
use mca_core::select::Selector;
use mca_core::{Catalog, CatalogError, CpuSet, Framework, Provider, TransportFramework};
use mca_topo::Snapshot;
use mca_topo::{Detail, discover_with_warnings, this_process};

use super::{Context, Origin, bootstrap, parameters};
use crate::Error;

type Addition = Arc<dyn Fn(&mut Catalog) -> Result<(), CatalogError> + Send + Sync>;

/// Makes a [`Context`]. What is not given is found out: from the standard parameter sources, the
/// linked plugins, this host, this process's binding and the launcher's variables.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    sources: Option<Sources>,
    /// What the other methods add to them, whenever they were given.
    added: Option<Sources>,
    catalog: Option<Catalog>,
    components: Vec<Addition>,
    loaders: Vec<Loader>,
    subject: Subject,
    cpus: Option<CpuSet>,
    gpu: Option<String>,
    local_rank: Option<u32>,
    launch: Option<Launch>,
}

#[derive(Clone, Default)]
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

    fn adding(mut self, more: impl FnOnce(Sources) -> Sources) -> Self {
        self.added = Some(more(self.added.unwrap_or_else(Sources::none)));
        self
    }

    /// Gives the runtime its own names: for `orbit`, the variables `ORBIT_<parameter>` and the folders `/etc/orbit`
    /// and `$XDG_CONFIG_HOME/orbit`. See [`Sources::application`].
    pub fn application(self, name: &str) -> Self {
        self.adding(|sources| sources.application(name))
    }

    /// Names the listing command to which messages send users, if it is not `<application>-info`.
    pub fn info_command(self, name: &str) -> Self {
        self.adding(|sources| sources.info_command(name))
    }

    /// Adds a section of the runtime's own configuration, which ranks as `layer`. See [`Sources::provider`].
    pub fn configuration(self, layer: Layer, section: impl figment::Provider) -> Self {
        self.adding(|sources| sources.provider(layer, section))
    }

    /// Sets a parameter, above every source but the site's override.
    ///
    /// An unknown name makes [`Self::build`] fail, unless it is of a plugin that is known but not loaded.
    pub fn set(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.adding(|sources| sources.set(name, value))
    }

    /// Passes on a user's `--mca NAME VALUE`. It ranks as [`Self::set`], but an unknown name is a warning.
    pub fn command_line(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.adding(|sources| sources.command_line(name, value))
    }

    /// Passes on a user's `--tune FILES`. The first wins, and a missing one is an error.
    pub fn tune(self, files: impl IntoIterator<Item = impl AsRef<std::path::Path>>) -> Self {
        self.adding(|sources| sources.tune(files))
    }

    /// Changes a parameter's default, below every source. The name is checked as for [`Self::set`].
    pub fn default_value(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.adding(|sources| sources.default_value(name, value))
    }

    /// For a choice that is handed on to other libraries. See [`Sources::beside_open_mpi`].
    ///
    /// Unstable.
    pub fn beside_open_mpi(self) -> Self {
        self.adding(Sources::beside_open_mpi)
    }

    /// Starts from these components instead of the linked ones.
    pub fn catalog(mut self, catalog: Catalog) -> Self {
        self.catalog = Some(catalog);
        self
    }

    /// Adds a transport, for this context alone.
    pub fn provider(self, provider: impl Provider) -> Self {
        self.component::<TransportFramework>(Arc::new(provider))
    }

    /// Adds a component of any framework, for this context alone.
    pub fn component<F: Framework>(mut self, component: Arc<F::Component>) -> Self {
        self.components.push(Arc::new(move |catalog| {
            catalog.add::<F>(Arc::clone(&component), mca_core::Origin::Linked)
        }));
        self
    }

    /// Loads the components of `F` from `mca_component_path`, as transports are.
    pub fn loader<F: Loadable>(mut self) -> Self {
        self.loaders.push(Loader::of::<F>());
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
    pub fn parameters(mut self) -> Result<(Catalog, Params), Error> {
        let (catalog, params, _) = self.resolve()?;
        Ok((catalog, params))
    }

    /// Each file and folder in which settings would be looked for, the lowest first, whatever they hold.
    pub fn places(&self) -> Vec<Place> {
        self.all_sources().places()
    }

    /// The sources, with all that was added to them.
    fn all_sources(&self) -> Sources {
        let base = self.sources.clone().unwrap_or_else(Sources::standard);
        self.added.iter().cloned().fold(base, Sources::then)
    }

    /// The components, the parameters, and the warnings that were logged on the way.
    fn resolve(&mut self) -> Result<(Catalog, Params, Vec<String>), Error> {
        let mut catalog = self.catalog.take().unwrap_or_else(Catalog::linked);
        for loader in &self.loaders {
            loader.declare(&mut catalog);
        }
        for add in &self.components {
            add(&mut catalog).map_err(|error| Error::Usage(error.to_string()))?;
        }
        let (params, warned) =
            parameters::resolve(&mut catalog, &self.all_sources(), &self.loaders)?;
        Ok((catalog, params, warned))
    }

    /// Reads the parameters and the machine. No transport's library is loaded yet.
    ///
    /// # Errors
    /// If a parameter, a file, the CPUs or the GPU is wrong.
    pub fn build(mut self) -> Result<Context, Error> {
        let (catalog, params, warned) = self.resolve()?;
        let selector = Selector::new(&catalog, &params)?;
        let mut warnings = catalog.review_lists(&params)?;

        let detail = if self.gpu.is_some() || selector.has_requirements() {
            Detail::Full
        } else {
            Detail::Quick
        };
        let (snapshot, origin) = match self.subject {
            Subject::ThisHost => {
                let mut snapshot = Snapshot::new(discover_with_warnings(detail, &mut warnings)?);
                snapshot.process = this_process(&snapshot.machine);
                snapshot.process.rank_unknown = true;
                (snapshot, Origin::Discovered(detail))
            }
            Subject::Described(machine) => (Snapshot::new(machine), Origin::Given),
            Subject::Snapshot(snapshot) => (snapshot, Origin::Replayed),
            Subject::File(path) => {
                let read =
                    Snapshot::read(path).map_err(|error| error.naming(params.info_command()));
                (read?, Origin::Replayed)
            }
        };
        let launch = match self.launch {
            Some(launch) => Some(launch),
            None => bootstrap::launch(&params, &snapshot.machine, &mut warnings)?,
        };
        let mut process = snapshot.process;
        process.rank_unknown |= process == Process::default();
        if let Some(local_rank) = self
            .local_rank
            .or(launch.as_ref().and_then(|launch| launch.local_rank))
        {
            (process.local_rank, process.rank_unknown) = (local_rank, false);
        }
        if let Some(launch) = &launch {
            process.local_size = launch.local_size;
        }
        // A local rank that was given may count other processes than the launcher's.
        process.local_size = process.local_size.filter(|&size| size > process.local_rank);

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
            accelerators: Default::default(),
            gpus: Mutex::default(),
            warned: Mutex::new(warned),
            has_warned_degraded: Default::default(),
            id: super::links::random_identity()?.id,
        };
        if let Some(rank) = context.launch.as_ref().and_then(|launch| launch.rank) {
            context.sign_logs(Some(rank));
        }
        for warning in warnings {
            context.warn(&warning)?;
        }
        context.inventory = Mutex::new(context.predict(snapshot.offers));
        context.process = context.place(process, self.cpus, self.gpu.as_deref())?;
        Ok(context)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("sources", &self.all_sources())
            .finish_non_exhaustive()
    }
}
