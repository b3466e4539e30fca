//! Where to look for settings.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use crate::error::Error;
use crate::gather::{Given, gather, gather_open_mpi};
use crate::params::{Params, Setting};
use crate::place::Place;
use crate::reading::{Author, Raw};
use crate::registry::Registry;
use crate::resolve::{self, Unknown};
use crate::section;
use crate::source::{Layer, Source};

/// Where to look for settings. Nothing is read until [`resolve`](Self::resolve).
#[derive(Clone)]
pub struct Sources {
    given: Given,
    /// How many configurations are among what was given.
    sections: i32,
}

impl Sources {
    /// Only what the builders add: neither the process's environment nor any file it was not told of.
    pub fn none() -> Self {
        Self {
            given: Given::default(),
            sections: 0,
        }
    }

    /// The system, user, named and override files, and the process's environment.
    pub fn standard() -> Self {
        let mut sources = Self::none();
        sources.given.standard = true;
        sources
    }

    /// Adds a runtime's own sources, each just above mca's source of that kind.
    ///
    /// For `orbit` they are the variables `ORBIT_<parameter>`, and the files in `/etc/orbit` (or
    /// `$ORBIT_SYSCONFDIR`) and `$XDG_CONFIG_HOME/orbit`. An `ORBIT_` variable that is not a parameter is left
    /// alone, unless it is nearly one. Messages send users to `orbit-info`.
    #[must_use]
    pub fn application(mut self, name: &str) -> Self {
        self.given.application = Some(name.to_owned());
        self
    }

    /// Names the command that lists this program's parameters, to which messages send users.
    #[must_use]
    pub fn info_command(mut self, name: &str) -> Self {
        self.given.info_command = Some(name.to_owned());
        self
    }

    /// Adds a section of the runtime's own configuration, just above the other sources of `layer`.
    ///
    /// It is read now. Each value's source is the file that figment names for it, else its provider. Tables
    /// nest as in a TOML parameter file. `layer` is from [`Layer::Runtime`] to [`Layer::Environment`].
    ///
    /// ```
    /// use mca_param::figment::{Figment, providers::Serialized};
    /// use mca_param::{Layer, Registry, Sources};
    ///
    /// let whole = Figment::from(Serialized::default("network.strict", true));
    /// let sources = Sources::none().provider(Layer::User, whole.focus("network"));
    /// assert_eq!(sources.resolve(&Registry::new())?.get("mca_strict"), Ok(true));
    /// # Ok::<(), mca_param::Error>(())
    /// ```
    #[must_use]
    pub fn provider(mut self, layer: Layer, provider: impl figment::Provider) -> Self {
        self.sections += 1;
        let source = Source::new(layer, self.sections);
        section::read(provider, &source, &mut self.given.reading);
        self
    }

    /// As if the calls that made `later` had been made on these. The standard sources count if either has them.
    ///
    /// Unstable.
    #[must_use]
    pub fn then(mut self, later: Self) -> Self {
        for mut raw in later.given.reading.settings {
            if raw.source.place() > 0 {
                raw.source.raise(self.sections);
            }
            self.given.reading.settings.push(raw);
        }
        self.sections += later.sections;
        self.given.reading.errors.extend(later.given.reading.errors);
        self.given.application = later.given.application.or(self.given.application);
        self.given.info_command = later.given.info_command.or(self.given.info_command);
        self.given.beside_open_mpi |= later.given.beside_open_mpi;
        self.given.standard |= later.given.standard;
        if let Some(variables) = later.given.environment {
            self = self.environment(variables);
        }
        self.tune(later.given.tune)
    }

    /// Gives the embedding runtime's own default, which every file and variable outranks.
    ///
    /// An unknown name is an error, as for [`set`](Self::set).
    #[must_use]
    pub fn default_value(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        let source = Source::new(Layer::Runtime, 0);
        self.with(name.as_ref(), &value, source, Author::Program)
    }

    /// Sets a value. Only the site's override file outranks it.
    ///
    /// An unknown name is an error, unless it is of a plugin that is known but not loaded.
    #[must_use]
    pub fn set(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        let source = Source::new(Layer::CommandLine, 0).labelled("API call");
        self.with(name.as_ref(), &value, source, Author::Program)
    }

    /// Passes on a user's `--mca NAME VALUE`. It ranks as [`set`](Self::set), but an unknown name is a warning.
    #[must_use]
    pub fn command_line(self, name: impl AsRef<str>, value: impl ToString) -> Self {
        let source = Source::new(Layer::CommandLine, 0);
        self.with(name.as_ref(), &value, source, Author::User)
    }

    fn with(mut self, name: &str, value: &dyn ToString, source: Source, author: Author) -> Self {
        let raw = Raw::new(name, &value.to_string(), source);
        self.given.reading.settings.push(Raw { author, ..raw });
        self
    }

    /// Reads these files too, as `--tune` does. The first wins, and a missing one is an error.
    #[must_use]
    pub fn tune(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.given
            .tune
            .extend(files.into_iter().map(|file| file.as_ref().to_owned()));
        self
    }

    /// Uses these variables in place of the process's environment; repeated calls add up.
    ///
    /// `MCA_SYSCONFDIR`, `XDG_CONFIG_HOME` and `HOME` among them say where the files are.
    #[must_use]
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let owned = variables
            .into_iter()
            .map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned()));
        self.given.environment.get_or_insert_default().extend(owned);
        self
    }

    /// For a choice that is handed on to other libraries. Open MPI obeys its own sources, so of its parameters in
    /// them only the lists of TCP interfaces count.
    ///
    /// Unstable.
    #[must_use]
    pub fn beside_open_mpi(mut self) -> Self {
        self.given.beside_open_mpi = true;
        self
    }

    /// Every setting in Open MPI's variables and files, the lowest first, whatever `mca_compat` is.
    ///
    /// Unstable.
    pub fn open_mpi_settings(&self) -> Vec<Setting> {
        let all = gather_open_mpi(&self.given).settings.into_iter();
        all.map(|raw| Setting::new(raw.name, raw.text, raw.source))
            .collect()
    }

    /// Each file and folder that [`resolve`](Self::resolve) would look in, the lowest first, whatever they hold.
    pub fn places(&self) -> Vec<Place> {
        gather(&self.given).scene.places
    }

    /// Reads every source and checks each setting against `registry`.
    ///
    /// # Errors
    /// Every bad value and unreadable file, together; under `mca_strict`, every warning too.
    pub fn resolve(&self, registry: &Registry) -> Result<Params, Error> {
        resolve::resolve(gather(&self.given), registry, Unknown::Report)
    }

    /// As [`resolve`](Self::resolve), but passes over unknown names and ignores `mca_strict`: a first pass, to
    /// learn which plugins to load before their parameters are known.
    ///
    /// Unstable.
    ///
    /// # Errors
    /// Every bad value of a known parameter and every unreadable file, together.
    pub fn resolve_lenient(&self, registry: &Registry) -> Result<Params, Error> {
        resolve::resolve(gather(&self.given), registry, Unknown::Ignore)
    }
}

/// Without values, of which any may be a secret.
impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given: Vec<_> = self
            .given
            .reading
            .settings
            .iter()
            .map(|raw| &raw.name)
            .collect();
        f.debug_struct("Sources")
            .field("standard", &self.given.standard)
            .field("application", &self.given.application)
            .field("given", &given)
            .field("tune", &self.given.tune)
            .finish_non_exhaustive()
    }
}
