//! Visits every source, and collects what it says.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::kind::items;
use crate::registry::{COMPAT, COMPONENT_PATH, PARAM_FILES, normalize};
use crate::resolve::{Raw, Reading};
use crate::{Layer, Problem, Source, Sources, file};

pub(crate) fn gather(sources: &Sources) -> Reading {
    let environment = match &sources.environment {
        Some(given) => given.clone(),
        None if sources.standard => std::env::vars_os().collect(),
        None => BTreeMap::new(),
    };
    let mut gatherer = Gatherer {
        standard: sources.standard,
        environment,
        reading: Reading::default(),
        place: 0,
    };
    gatherer.own_sources(sources);
    if gatherer
        .winner(COMPAT)
        .is_some_and(|text| text.eq_ignore_ascii_case("ompi"))
    {
        gatherer.open_mpi_sources();
    }
    gatherer.finish()
}

struct Gatherer {
    standard: bool,
    environment: BTreeMap<OsString, OsString>,
    reading: Reading,
    /// Counts down, so that within a layer the source visited first wins.
    place: i32,
}

impl Gatherer {
    fn own_sources(&mut self, sources: &Sources) {
        self.reading.settings.extend_from_slice(&sources.given);
        let source = self.next_source(Layer::Environment);
        self.variables("MCA_", &source);

        let named: Vec<PathBuf> = items(self.winner(PARAM_FILES).unwrap_or_default())
            .map(PathBuf::from)
            .collect();
        for path in sources.tune.iter().chain(&named) {
            self.file(Layer::NamedFile, path, false);
        }
        let system = self
            .folder("MCA_SYSCONFDIR")
            .or(self.standard.then(|| "/etc/mca".into()));
        let user = self
            .folder("XDG_CONFIG_HOME")
            .or_else(|| Some(self.folder("HOME")?.join(".config")))
            .map(|config| config.join("mca"));
        for (layer, folder, stem) in [
            (Layer::System, &system, "params"),
            (Layer::User, &user, "params"),
            (Layer::Override, &system, "override"),
        ] {
            if let Some(folder) = folder {
                self.file(layer, &folder.join(format!("{stem}.toml")), false);
                self.file(layer, &folder.join(format!("{stem}.conf")), false);
            }
        }
        self.reading.user_folder = user;
    }

    /// Each comes after, and so just below, our own source of its kind.
    fn open_mpi_sources(&mut self) {
        let source = self.next_source(Layer::Environment).of_open_mpi();
        self.variables("OMPI_MCA_", &source);

        let list = |name: &str| {
            self.environment
                .get(&OsString::from(name))
                .map(|text| text.to_string_lossy().into_owned())
        };
        let (tuned, replacing) = (
            list("OMPI_MCA_mca_base_envar_file_prefix"),
            list("OMPI_MCA_mca_base_param_files"),
        );
        for path in tuned
            .iter()
            .chain(&replacing)
            .flat_map(|list| items(list))
            .filter(|path| *path != "none")
        {
            self.file(Layer::NamedFile, Path::new(path), true);
        }
        let system = self
            .folder("OPAL_SYSCONFDIR")
            .or_else(|| Some(self.folder("OPAL_PREFIX")?.join("etc")));
        let system = system.or(self.standard.then(|| "/etc/openmpi".into()));
        let usual = |folder: Option<PathBuf>| folder.filter(|_| replacing.is_none());
        for (layer, folder, name) in [
            (
                Layer::System,
                usual(system.clone()),
                "openmpi-mca-params.conf",
            ),
            (
                Layer::User,
                usual(self.folder("HOME")),
                ".openmpi/mca-params.conf",
            ),
            (Layer::Override, system, "openmpi-mca-params-override.conf"),
        ] {
            if let Some(folder) = folder {
                self.file(layer, &folder.join(name), true);
            }
        }
    }

    fn variables(&mut self, prefix: &str, source: &Source) {
        for (name, text) in &self.environment {
            let name = name.to_string_lossy();
            if let Some((head, rest)) = name.split_at_checked(prefix.len())
                && head.eq_ignore_ascii_case(prefix)
                && name != "MCA_SYSCONFDIR"
            {
                self.reading
                    .settings
                    .push(Raw::new(rest, &text.to_string_lossy(), source.clone()));
            }
        }
    }

    fn file(&mut self, layer: Layer, path: &Path, open_mpi: bool) {
        let path = self.expand(path);
        let source = self.next_source(layer).in_file(&path);
        let source = if open_mpi {
            source.of_open_mpi()
        } else {
            source
        };
        let Reading {
            settings,
            errors,
            warnings,
            ..
        } = &mut self.reading;
        match file::read(&path, &source) {
            // Open MPI reports a bad line and goes on; a file that serves it must not stop us.
            Ok(found) if open_mpi => {
                settings.extend(found.settings);
                warnings.extend(found.errors);
            }
            Ok(found) => {
                for raw in found
                    .settings
                    .iter()
                    .filter(|raw| is_built_in(raw, PARAM_FILES))
                {
                    errors.push(Problem::at(
                        &raw.source,
                        "a file cannot name more files; use MCA_param_files or --tune",
                    ));
                }
                settings.extend(found.settings);
                errors.extend(found.errors);
                warnings.extend(found.warnings);
            }
            Err(error)
                if layer != Layer::NamedFile
                    && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => {
                // Under sudo and in containers, HOME is often a folder that this user cannot enter.
                let foreign_home = layer == Layer::User && path.metadata().is_err();
                let problems = if open_mpi || foreign_home {
                    warnings
                } else {
                    errors
                };
                problems.push(Problem::at(&source, format!("cannot read it: {error}")));
            }
        }
    }

    fn finish(mut self) -> Reading {
        let mut reading = std::mem::take(&mut self.reading);
        for raw in reading
            .settings
            .iter_mut()
            .filter(|raw| is_built_in(raw, COMPONENT_PATH))
        {
            let folders = raw
                .text
                .split([',', ':'])
                .map(|folder| self.expand(Path::new(folder.trim())).display().to_string());
            raw.text = folders.collect::<Vec<_>>().join(",");
        }
        reading.settings.sort_by_key(|raw| raw.source.rank());
        reading
    }

    /// The value of a built-in parameter that decides which further sources are read.
    fn winner(&self, name: &str) -> Option<&str> {
        let settings = self
            .reading
            .settings
            .iter()
            .filter(|raw| is_built_in(raw, name));
        settings
            .max_by_key(|raw| raw.source.precedence(normalize(&raw.name) == name))
            .map(|raw| raw.text.trim())
    }

    fn next_source(&mut self, layer: Layer) -> Source {
        self.place -= 1;
        Source::new(layer, self.place)
    }

    fn folder(&self, variable: &str) -> Option<PathBuf> {
        self.environment
            .get(&OsString::from(variable))
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    }

    /// No shell expands `~` in a file or after a comma.
    fn expand(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.folder("HOME")) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }
}

/// Whether `raw` sets the built-in parameter `name`, under that name or its short one.
fn is_built_in(raw: &Raw, name: &str) -> bool {
    let spelling = normalize(&raw.name);
    spelling == name || name.strip_prefix("mca_") == Some(&spelling)
}
