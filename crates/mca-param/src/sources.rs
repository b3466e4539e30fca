//! Where to look for settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::gather::gather;
use crate::resolve::{self, Author, Raw, Unknown};
use crate::{Error, Layer, Params, Registry, Source};

/// Where to look for settings. Nothing is read until [`resolve`](Self::resolve).
#[derive(Clone, Debug)]
pub struct Sources {
    pub(crate) standard: bool,
    pub(crate) environment: Option<BTreeMap<OsString, OsString>>,
    /// What the program passed in, in the order of its calls.
    pub(crate) given: Vec<Raw>,
    pub(crate) tune: Vec<PathBuf>,
}

impl Sources {
    /// Only what the builders add: neither the process's environment nor any file it was not told of.
    pub fn none() -> Self {
        Self {
            standard: false,
            environment: None,
            given: Vec::new(),
            tune: Vec::new(),
        }
    }

    /// The system, user, named and override files, and the process's environment.
    pub fn standard() -> Self {
        Self {
            standard: true,
            ..Self::none()
        }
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
        self.given.push(Raw { author, ..raw });
        self
    }

    /// Reads these files too, as `--tune` does. The first wins, and a missing one is an error.
    #[must_use]
    pub fn tune(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.tune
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
        self.environment.get_or_insert_default().extend(owned);
        self
    }

    /// Reads every source and checks each setting against `registry`.
    ///
    /// # Errors
    /// Every bad value and unreadable file, together; under `mca_strict`, every warning too.
    pub fn resolve(&self, registry: &Registry) -> Result<Params, Error> {
        resolve::resolve(gather(self), registry, Unknown::Report)
    }

    /// As [`resolve`](Self::resolve), but passes over unknown names and ignores `mca_strict`: a first pass, to
    /// learn which plugins to load before their parameters are known.
    ///
    /// # Errors
    /// Every bad value of a known parameter and every unreadable file, together.
    #[doc(hidden)]
    pub fn resolve_lenient(&self, registry: &Registry) -> Result<Params, Error> {
        resolve::resolve(gather(self), registry, Unknown::Ignore)
    }
}
