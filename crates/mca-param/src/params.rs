//! The resolved values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use figment::value::{Dict, Map};
use figment::{Figment, Metadata, Profile, Provider};
use serde::de::DeserializeOwned;

use crate::registry::{Declared, normalize};
use crate::value::Value;
use crate::{Error, Layer, Param, Problem, Source};

/// The value of every parameter, and where each came from. Cheap to clone.
///
/// Every method that takes a name also takes a synonym, in any letter case.
#[derive(Clone, Debug)]
pub struct Params(Arc<Resolved>);

#[derive(Debug)]
struct Resolved {
    figment: Figment,
    entries: Vec<Entry>,
    by_spelling: BTreeMap<String, usize>,
    warnings: Vec<Problem>,
    inactive: Vec<Setting>,
    user_folder: Option<PathBuf>,
}

/// One parameter with its value.
#[derive(Clone, Debug)]
pub struct Entry {
    name: String,
    declared: Declared,
    /// The winner first and the default last.
    stack: Vec<Checked>,
}

/// A value that one source gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    name: String,
    text: String,
    source: Source,
}

#[derive(Clone, Debug)]
pub(crate) struct Checked {
    pub(crate) setting: Setting,
    pub(crate) value: Value,
}

/// The checked values of one source.
struct Values {
    source: String,
    values: Dict,
}

impl Provider for Values {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.source.clone())
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        Ok(Profile::Default.collect(self.values.clone()))
    }
}

impl Params {
    pub(crate) fn new(
        entries: Vec<Entry>,
        warnings: Vec<Problem>,
        inactive: Vec<Setting>,
        user_folder: Option<PathBuf>,
    ) -> Self {
        let mut layers = BTreeMap::new();
        let mut by_spelling = BTreeMap::new();
        for (index, entry) in entries.iter().enumerate() {
            for Checked {
                setting: Setting { source, .. },
                value,
            } in entry.stack.iter().rev()
            {
                let layer = layers.entry(source.rank()).or_insert_with(|| Values {
                    source: source.to_string(),
                    values: Dict::new(),
                });
                layer.values.insert(entry.name.clone(), value.into());
            }
            let synonyms = entry
                .param()
                .synonyms()
                .iter()
                .map(|synonym| synonym.name());
            by_spelling.extend(
                synonyms
                    .chain([entry.name()])
                    .map(|spelling| (spelling.to_owned(), index)),
            );
        }
        let figment = layers.into_values().fold(Figment::new(), Figment::merge);
        Self(Arc::new(Resolved {
            figment,
            entries,
            by_spelling,
            warnings,
            inactive,
            user_folder,
        }))
    }

    /// The folder of the user's parameter files, if the sources have one. It need not exist.
    #[doc(hidden)]
    pub fn user_folder(&self) -> Option<&Path> {
        self.0.user_folder.as_deref()
    }

    /// The value, as the Rust type that its [`Kind`](crate::Kind) names.
    ///
    /// # Errors
    /// If no such parameter was declared, or `T` cannot hold its value.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        let entry = self
            .entry(name)
            .ok_or_else(|| Problem::new(format!("no parameter {name} is declared")))?;
        self.0
            .figment
            .extract_inner(&entry.name)
            .map_err(|error| entry.misfit(&error))
    }

    /// Where the value came from.
    pub fn source(&self, name: &str) -> Option<&Source> {
        self.entry(name).map(Entry::source)
    }

    /// Whether the value comes from anywhere but the component's own default.
    pub fn is_set(&self, name: &str) -> bool {
        self.entry(name).is_some_and(Entry::is_set)
    }

    /// The value as canonical text: equal values have equal text, which parses back to the same value.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.entry(name).map(Entry::text)
    }

    /// Everything known about one parameter.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        let known = &self.0.by_spelling;
        known
            .get(name)
            .or_else(|| known.get(&normalize(name)))
            .map(|&index| &self.0.entries[index])
    }

    /// Every parameter, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.entries.iter()
    }

    /// The name and canonical text of each parameter that must be equal across a job, in order of name.
    #[doc(hidden)]
    pub fn job_wide(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter()
            .filter(|entry| entry.param().is_job_wide())
            .map(|entry| (entry.name(), entry.text()))
    }

    /// Unknown and deprecated names, and settings that do not hold though their author would expect them to.
    pub fn warnings(&self) -> &[Problem] {
        &self.0.warnings
    }

    /// Settings for components that are not there, as they were written.
    pub fn inactive(&self) -> &[Setting] {
        &self.0.inactive
    }
}

impl Entry {
    pub(crate) fn new(name: &str, declared: Declared, stack: Vec<Checked>) -> Self {
        Self {
            name: name.to_owned(),
            declared,
            stack,
        }
    }

    /// The full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The framework it belongs to.
    pub fn framework(&self) -> &str {
        &self.declared.framework
    }

    /// The component it belongs to, unless it is the framework's own.
    pub fn component(&self) -> Option<&str> {
        self.declared.component.as_deref()
    }

    /// Its declaration.
    pub fn param(&self) -> &Param {
        &self.declared.param
    }

    /// The value, as [`Params::get`] gives it.
    ///
    /// # Errors
    /// If `T` cannot hold it.
    pub fn get<T: DeserializeOwned>(&self) -> Result<T, Error> {
        figment::value::Value::from(&self.stack[0].value)
            .deserialize()
            .map_err(|error| self.misfit(&error))
    }

    fn misfit(&self, error: &figment::Error) -> Error {
        Problem::at(
            self.source(),
            format!(
                "{} = {:?} does not fit: {}",
                self.name,
                self.text(),
                error.kind
            ),
        )
        .into()
    }

    /// The value as canonical text.
    pub fn text(&self) -> &str {
        &self.stack[0].setting.text
    }

    /// Where the value came from.
    pub fn source(&self) -> &Source {
        &self.stack[0].setting.source
    }

    /// Whether the value comes from anywhere but the component's own default.
    pub fn is_set(&self) -> bool {
        self.source().layer() != Layer::Default
    }

    /// The value for a plugin in C, if it is a number or a flag: -1 is `auto`, and a time is in nanoseconds.
    #[doc(hidden)]
    pub fn number(&self) -> Option<i64> {
        match self.stack[0].value {
            Value::Auto => Some(-1),
            Value::Bool(on) => Some(on.into()),
            Value::Int(number) => Some(number),
            Value::Size(amount) | Value::Nanoseconds(amount) | Value::BitsPerSecond(amount) => {
                Some(amount.try_into().unwrap_or(i64::MAX))
            }
            Value::Text(_) | Value::List(_) => None,
        }
    }

    /// The setting that holds, then each one that it overrode, down to the component's default.
    pub fn settings(&self) -> impl DoubleEndedIterator<Item = &Setting> {
        self.stack.iter().map(|checked| &checked.setting)
    }
}

impl Setting {
    pub(crate) fn new(name: String, text: String, source: Source) -> Self {
        Self { name, text, source }
    }

    /// The name or synonym it was made under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where it was made.
    pub fn source(&self) -> &Source {
        &self.source
    }
}
