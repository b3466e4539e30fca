//! Where to look for settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::gather::gather;
use crate::resolve::{self, Unknown};
use crate::{Error, Params, Registry};

/// Where to look for settings. Nothing is read until [`resolve`](Self::resolve).
#[derive(Clone, Debug)]
pub struct Sources {
    pub(crate) standard: bool,
    pub(crate) environment: Option<BTreeMap<OsString, OsString>>,
    pub(crate) defaults: Vec<(String, String)>,
    pub(crate) command_line: Vec<(String, String)>,
    pub(crate) tune: Vec<PathBuf>,
}

impl Sources {
    /// Only what the builders add: neither the process's environment nor any file it was not told of.
    pub fn none() -> Self {
        Self {
            standard: false,
            environment: None,
            defaults: Vec::new(),
            command_line: Vec::new(),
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
    #[must_use]
    pub fn default_value(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.defaults
            .push((name.as_ref().to_owned(), value.to_string()));
        self
    }

    /// Sets a value as `--mca NAME VALUE` does. Only the site's override file outranks it.
    #[must_use]
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.command_line
            .push((name.as_ref().to_owned(), value.to_string()));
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
