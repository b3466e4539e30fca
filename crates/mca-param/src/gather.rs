//! Visits every source, and collects what it says.

mod open_mpi;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::{Problem, quoted};
use crate::file;
use crate::kind::items;
use crate::name::normalize;
use crate::place::{Place, PlaceState};
use crate::reading::{Author, Raw, Reading};
use crate::registry::{COMPAT, COMPONENT_PATH, PARAM_FILES};
use crate::source::{Layer, Source};

/// After a prefix, the variable that moves its system folder.
const SYSTEM_FOLDER: &str = "SYSCONFDIR";

/// What the program has said of where to look.
#[derive(Clone, Default)]
pub(crate) struct Given {
    pub(crate) standard: bool,
    pub(crate) environment: Option<BTreeMap<OsString, OsString>>,
    /// The settings that it passed in, in the order of its calls.
    pub(crate) reading: Reading,
    pub(crate) application: Option<String>,
    pub(crate) info_command: Option<String>,
    pub(crate) tune: Vec<PathBuf>,
    pub(crate) beside_open_mpi: bool,
}

/// What Open MPI's sources say, whatever `mca_compat` is.
pub(crate) fn gather_open_mpi(given: &Given) -> Reading {
    let mut gatherer = Gatherer::new(given, Reading::default());
    gatherer.open_mpi_sources();
    gatherer.finish()
}

pub(crate) fn gather(given: &Given) -> Reading {
    let mut gatherer = Gatherer::new(given, given.reading.clone());
    gatherer.reading.scene.beside_open_mpi = given.beside_open_mpi;
    gatherer.own_sources(given);
    if gatherer
        .winner(COMPAT)
        .is_some_and(|text| text.eq_ignore_ascii_case("ompi"))
    {
        gatherer.reading.scene.follows_open_mpi = true;
        gatherer.open_mpi_sources();
    } else {
        let Reading {
            warnings,
            for_mpirun,
            ..
        } = &mut gatherer.reading;
        warnings.append(for_mpirun);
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
    fn new(given: &Given, reading: Reading) -> Self {
        let environment = match &given.environment {
            Some(variables) => variables.clone(),
            None if given.standard => std::env::vars_os().collect(),
            None => BTreeMap::new(),
        };
        Self {
            standard: given.standard,
            environment,
            reading,
            place: 0,
        }
    }

    fn own_sources(&mut self, given: &Given) {
        let application = self.application(given);
        if let Some(name) = application {
            let source = self.next_source(Layer::Environment);
            self.variables(&prefix(name), &source, Author::ApplicationUser);
        }
        let source = self.next_source(Layer::Environment);
        self.variables("MCA_", &source, Author::User);

        let named: Vec<PathBuf> = items(self.winner(PARAM_FILES).unwrap_or_default())
            .map(PathBuf::from)
            .collect();
        for path in given.tune.iter().chain(&named) {
            self.file(Layer::NamedFile, path, false);
        }
        let config = self
            .folder("XDG_CONFIG_HOME")
            .or_else(|| Some(self.folder("HOME")?.join(".config")));
        for name in application.into_iter().chain(["mca"]) {
            let system = self
                .folder(&(prefix(name) + SYSTEM_FOLDER))
                .or(self.standard.then(|| Path::new("/etc").join(name)));
            if let Some(folder) = system {
                self.files(&folder, Layer::System, "params");
                self.files(&folder, Layer::Override, "override");
            }
            if let Some(config) = &config {
                self.files(&config.join(name), Layer::User, "params");
            }
        }
        self.reading.scene.user_folder = config.map(|config| config.join("mca"));
    }

    /// The application's name, if there is one and it is fit for a folder and a variable.
    fn application<'a>(&mut self, given: &'a Given) -> Option<&'a str> {
        let mut name = given.application.as_deref().filter(|&name| name != "mca");
        if let Some(odd) = name.take_if(|name| !is_application(name)) {
            self.reading.errors.push(Problem::new(format!(
                "{} cannot name an application: use letters, digits, - and _, beginning with a letter \
                 and not with the word mca",
                quoted(odd)
            )));
        }
        let usual = || format!("{}-info", name.unwrap_or("mca"));
        self.reading.scene.info_command = given.info_command.clone().unwrap_or_else(usual);
        self.reading.scene.application = name.map(str::to_owned);
        name
    }

    fn files(&mut self, folder: &Path, layer: Layer, stem: &str) {
        for extension in ["toml", "conf"] {
            self.file(layer, &folder.join(format!("{stem}.{extension}")), false);
        }
        if layer != Layer::Override {
            self.reading.scene.places.push(Place {
                layer,
                path: folder.to_owned(),
                is_folder: true,
                state: PlaceState::after(&folder.join(".").metadata()),
            });
        }
    }

    fn variables(&mut self, prefix: &str, source: &Source, author: Author) {
        for (name, text) in &self.environment {
            let name = name.to_string_lossy();
            if let Some((head, rest)) = name.split_at_checked(prefix.len())
                && head.eq_ignore_ascii_case(prefix)
                && !(head == prefix && rest == SYSTEM_FOLDER)
            {
                let raw = Raw::new(rest, &text.to_string_lossy(), source.in_variable(&name));
                self.reading.settings.push(Raw { author, ..raw });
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
            for_mpirun,
            scene,
        } = &mut self.reading;
        let outcome = file::read(&path, &source);
        let state = PlaceState::after(&outcome);
        let may_be_missing = layer != Layer::NamedFile && state == PlaceState::Absent;
        scene.places.push(Place {
            layer,
            path: path.clone(),
            is_folder: false,
            state,
        });
        match outcome {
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
                for_mpirun.extend(found.for_mpirun);
            }
            Err(_) if may_be_missing => {}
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
        reading.scene.places.reverse();
        reading.scene.places.sort_by_key(|place| place.layer);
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

/// What the variables of an application begin with.
fn prefix(application: &str) -> String {
    normalize(application).to_ascii_uppercase() + "_"
}

fn is_application(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(allowed)
        && !prefix(name).starts_with("MCA_")
}

/// Whether `raw` sets the built-in parameter `name`, under that name or its short one.
fn is_built_in(raw: &Raw, name: &str) -> bool {
    let spelling = normalize(&raw.name);
    spelling == name || name.strip_prefix("mca_") == Some(&spelling)
}
