//! Finds Open MPI's variables and files, as Open MPI does.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Gatherer;
use crate::reading::Author;
use crate::source::Layer;

const SYSTEM_FILE: &str = "openmpi-mca-params.conf";
const OVERRIDE_FILE: &str = "openmpi-mca-params-override.conf";

impl Gatherer {
    /// Each comes after, and so just below, our own source of its kind.
    pub(super) fn open_mpi_sources(&mut self) {
        let source = self.next_source(Layer::Environment).of_open_mpi();
        self.variables("OMPI_MCA_", &source, Author::User);

        let installation = self.installation();
        let mut search = self.paths("base_param_file_path_force").unwrap_or_default();
        let sets = installation
            .iter()
            .map(|at| at.join("share/openmpi/amca-param-sets"));
        search.extend(self.paths("base_param_file_path").unwrap_or(sets.collect()));
        let find = |file: PathBuf| {
            // Open MPI searches only for a bare name.
            let folders = search.iter().filter(|_| file.components().count() == 1);
            let found = folders.map(|at| at.join(&file)).find(|path| path.is_file());
            found.unwrap_or(file)
        };
        let tuned = ["base_envar_file_prefix", "base_param_file_prefix"].map(|it| self.paths(it));
        let replacing = self.paths("base_param_files").or(self.paths("param_files"));
        let tuned = tuned.into_iter().flatten().flatten().map(find);
        for path in tuned.chain(replacing.iter().flatten().cloned()) {
            if path != Path::new("none") {
                self.file(Layer::NamedFile, &path, true);
            }
        }
        let system = self.system_folder(installation);
        let usual = |folder: Option<PathBuf>| folder.filter(|_| replacing.is_none());
        let home = usual(self.folder("HOME"));
        for (layer, folder, name) in [
            (Layer::System, usual(system.clone()), SYSTEM_FILE),
            (Layer::User, home, ".openmpi/mca-params.conf"),
            (Layer::Override, system, OVERRIDE_FILE),
        ] {
            if let Some(folder) = folder {
                self.file(layer, &folder.join(name), true);
            }
        }
    }

    /// The list in one of Open MPI's `mca_*` variables. Some take commas and some colons, by release.
    fn paths(&self, name: &str) -> Option<Vec<PathBuf>> {
        let variable = format!("OMPI_MCA_mca_{name}");
        let list = self.environment.get(OsStr::new(&variable))?;
        let list = list.to_string_lossy();
        let items = list.split([',', ':']).map(str::trim);
        let items = items.filter(|item| !item.is_empty());
        Some(items.map(PathBuf::from).collect())
    }

    /// The prefix of the Open MPI that a job would be started with.
    fn installation(&self) -> Option<PathBuf> {
        self.folder("OPAL_PREFIX").or_else(|| {
            let search = self.folder("PATH")?;
            let mut programs = std::env::split_paths(&search).map(|bin| bin.join("mpirun"));
            let program = programs.find_map(|program| program.canonicalize().ok())?;
            Some(program.parent()?.parent()?.to_owned())
        })
    }

    fn system_folder(&self, installation: Option<PathBuf>) -> Option<PathBuf> {
        // Distributions move these files out of the prefix, and an `mpirun` may be another MPI's.
        let is_in_use = |folder: &PathBuf| {
            let holds = |name| folder.join(name).exists();
            self.folder("OPAL_PREFIX").is_some() || holds(SYSTEM_FILE) || holds(OVERRIDE_FILE)
        };
        self.folder("OPAL_SYSCONFDIR")
            .or_else(|| Some(installation?.join("etc")).filter(is_in_use))
            .or_else(|| self.folder("MPI_SYSCONFIG"))
            .or_else(|| self.standard.then(|| "/etc/openmpi".into()))
    }
}
