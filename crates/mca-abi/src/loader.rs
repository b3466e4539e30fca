//! Finds plugins in the folders of `mca_component_path`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mca_core::Subject;
use mca_core::param::Params;
use mca_core::{Catalog, Framework, Log, Origin, TransportFramework, log};

use crate::files;
use crate::host::{self, Loaded};
use crate::loadable::Loadable;

/// How the files of one framework are loaded.
#[derive(Debug, Clone, Copy)]
pub struct Loader {
    framework: &'static str,
    declare: fn(&mut Catalog),
    add: fn(&mut Catalog, &str, &Path) -> Result<(), String>,
}

impl Loader {
    const TRANSPORT: Self = Self {
        framework: TransportFramework::NAME,
        declare: Catalog::add_framework::<TransportFramework>,
        add: |catalog, name, path| {
            add::<TransportFramework>(catalog, name, path, |real, name| {
                Ok(Arc::new(Loaded::open(real, name)?))
            })
        },
    };

    /// The loader of a runtime's own framework.
    pub fn of<F: Loadable>() -> Self {
        Self {
            framework: F::NAME,
            declare: Catalog::add_framework::<F>,
            add: |catalog, name, path| add::<F>(catalog, name, path, host::component::<F>),
        }
    }

    /// Adds its framework, whose list must be among the parameters before anything is loaded.
    pub fn declare(&self, catalog: &mut Catalog) {
        (self.declare)(catalog);
    }
}

/// Adds to `catalog` the transports in the folders of `mca_component_path`, and returns warnings for the user.
///
/// `params` is a first pass over the settings, made before those plugins' own parameters are known. A plugin that
/// the `transport` list rules out is not opened. Each file that is not loaded is added as
/// [`Unloaded`](mca_core::Unloaded) with the reason. Nothing is ever unloaded. A library may install signal
/// handlers as it loads; putting the old ones back is left to the caller.
///
/// Of files with one name, the first on the path that loads is used. It takes the place of a component of that
/// name that `catalog` already holds.
pub fn load(catalog: &mut Catalog, params: &Params) -> Vec<String> {
    load_with(catalog, params, &[])
}

/// As [`load`], and the components of these frameworks too.
pub fn load_with(catalog: &mut Catalog, params: &Params, loaders: &[Loader]) -> Vec<String> {
    let mut warnings = Vec::new();
    let files = search(params, &mut warnings);
    for (framework, name, path) in &files {
        let mut loaders = loaders.iter().chain([&Loader::TRANSPORT]);
        let siblings = files.iter().filter(|file| file.0 == *framework);
        let siblings: Vec<_> = siblings.map(|(_, name, _)| name.as_str()).collect();
        // A malformed list allows nothing. Selection reports it.
        let filter = catalog.filter(framework, params, &siblings).ok();
        let verdict = filter
            .as_ref()
            .map(|filter| filter.judge(&Subject::new([name])));
        let loader = loaders.find(|loader| loader.framework == framework);
        let reason = match (loader, verdict, loaded_from(catalog, framework, name)) {
            (None, ..) => format!("this program loads no {framework} plugins"),
            (_, None, _) => "not opened".to_owned(),
            (_, Some(verdict), _) if !verdict.is_allowed() => format!("not opened: {verdict}"),
            (.., Some(first)) => format!(
                "not opened: {} comes before it in mca_component_path",
                first.display()
            ),
            (Some(loader), ..) => {
                let Err(reason) = (loader.add)(catalog, name, path) else {
                    continue;
                };
                warnings.push(format!(
                    "the plugin {} is not loaded: {reason}",
                    path.display()
                ));
                reason
            }
        };
        catalog.add_unloaded(framework, name, Origin::File(path.clone()), &reason);
    }
    warnings
}

/// The plugin files of every folder on the path, in its order.
fn search(params: &Params, warnings: &mut Vec<String>) -> Vec<(String, String, PathBuf)> {
    let mut all = Vec::new();
    let folders: Vec<PathBuf> = params.get("mca_component_path").unwrap_or_default();
    let mut seen = Vec::new();
    for folder in folders {
        let files = match folder.canonicalize() {
            Ok(real) if seen.contains(&real) => continue,
            Ok(real) => {
                seen.push(real);
                plugin_files(&folder)
            }
            Err(error) => Err(error),
        };
        let files = files.unwrap_or_else(|error| {
            // One path often serves a whole cluster, in which some hosts lack a folder.
            let problem = format!(
                "the plugin folder {} cannot be read: {error}",
                folder.display()
            );
            match error.kind() {
                ErrorKind::NotFound => log!(Log::general(params), INFO, "{problem}"),
                _ => warnings.push(problem),
            }
            Vec::new()
        });
        all.extend(files);
    }
    all
}

/// The framework, name and path of each `libmca_<framework>_<name>.so` in `folder`, in order of name.
fn plugin_files(folder: &Path) -> io::Result<Vec<(String, String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let file = entry.file_name();
        let file = file.to_string_lossy();
        let parts = file
            .strip_prefix("libmca_")
            .and_then(|rest| rest.strip_suffix(".so")?.split_once('_'));
        files.extend(
            parts.map(|(framework, name)| (framework.to_owned(), name.to_owned(), entry.path())),
        );
    }
    files.sort();
    Ok(files)
}

fn loaded_from(catalog: &Catalog, framework: &str, name: &str) -> Option<PathBuf> {
    catalog
        .listings()
        .find_map(|listing| match &listing.origin {
            Origin::File(path)
                if listing.framework == framework && listing.description.name == name =>
            {
                Some(path.clone())
            }
            _ => None,
        })
}

fn add<F: Framework>(
    catalog: &mut Catalog,
    name: &str,
    path: &Path,
    open: impl FnOnce(&Path, &str) -> Result<Arc<F::Component>, String>,
) -> Result<(), String> {
    if name.is_empty()
        || !name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    {
        return Err(format!(
            "{name:?} cannot name a component: use a-z, 0-9 and _"
        ));
    }
    let plugin = open(&files::vet(path)?, name)?;
    // On a copy, so that a faulty plugin does not cost the component that it would replace.
    let mut changed = catalog.clone();
    changed.remove::<F>(name);
    changed
        .add::<F>(plugin, Origin::File(path.to_owned()))
        .map_err(|error| error.to_string())?;
    *catalog = changed;
    Ok(())
}
