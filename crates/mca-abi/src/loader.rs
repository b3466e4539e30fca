//! Finds plugins in the folders of `mca_component_path`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mca_core::__private::{Filter, Subject};
use mca_core::param::Params;
use mca_core::{Catalog, Framework, Log, Origin, TransportFramework, log};

use crate::files;
use crate::host::Loaded;

const FRAMEWORK: &str = TransportFramework::NAME;

/// Adds to `catalog` the plugins in the folders of `mca_component_path`, and returns warnings for the user.
///
/// `params` is a first pass over the settings, made before those plugins' own parameters are known. A plugin that
/// the `transport` list rules out is not opened. Each file that is not loaded is added as
/// [`Unloaded`](mca_core::Unloaded) with the reason. Nothing is ever unloaded. A library may install signal
/// handlers as it loads; putting the old ones back is left to the caller.
///
/// Of files with one name, the first on the path that loads is used. It takes the place of a component of that
/// name that `catalog` already holds.
pub fn load(catalog: &mut Catalog, params: &Params) -> Vec<String> {
    let mut warnings = Vec::new();
    let folders: Vec<PathBuf> = params.get("mca_component_path").unwrap_or_default();
    // A malformed list allows nothing. Selection reports it.
    let filter = Filter::from_list(params, FRAMEWORK).ok();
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
        for (framework, name, path) in files {
            let verdict = filter
                .as_ref()
                .map(|filter| filter.judge(&Subject::new([&name])));
            let reason = if framework != FRAMEWORK {
                format!("this program loads only {FRAMEWORK} plugins")
            } else if !verdict.is_some_and(|verdict| verdict.is_allowed()) {
                verdict.map_or("not opened".to_owned(), |verdict| {
                    format!("not opened: {verdict}")
                })
            } else if let Some(first) = loaded_from(catalog, &name) {
                format!(
                    "not opened: {} comes before it in mca_component_path",
                    first.display()
                )
            } else if let Err(reason) = add(catalog, &name, &path) {
                warnings.push(format!(
                    "the plugin {} is not loaded: {reason}",
                    path.display()
                ));
                reason
            } else {
                continue;
            };
            catalog.add_unloaded(&framework, &name, Origin::File(path), &reason);
        }
    }
    warnings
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

fn loaded_from(catalog: &Catalog, name: &str) -> Option<PathBuf> {
    catalog
        .listings()
        .find_map(|listing| match &listing.origin {
            Origin::File(path)
                if listing.framework == FRAMEWORK && listing.description.name == name =>
            {
                Some(path.clone())
            }
            _ => None,
        })
}

fn add(catalog: &mut Catalog, name: &str, path: &Path) -> Result<(), String> {
    if name.is_empty()
        || !name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    {
        return Err(format!(
            "{name:?} cannot name a component: use a-z, 0-9 and _"
        ));
    }
    let plugin = Loaded::open(&files::vet(path)?, name)?;
    // On a copy, so that a faulty plugin does not cost the component that it would replace.
    let mut changed = catalog.clone();
    changed.remove::<TransportFramework>(name);
    changed
        .add::<TransportFramework>(Arc::new(plugin), Origin::File(path.to_owned()))
        .map_err(|error| error.to_string())?;
    *catalog = changed;
    Ok(())
}
