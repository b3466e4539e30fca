//! The resolved values.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

use crate::error::{Error, Problem};
use crate::kind::Kind;
use crate::name::normalize;
use crate::param::Param;
use crate::place::Place;
use crate::reading::Scene;
use crate::registry::Declared;
use crate::source::{Layer, Source};
use crate::value::Value;

/// The text of a secret that is not empty.
pub(crate) const SECRET: &str = "<secret>";

/// The value of every parameter, and where each came from. Cheap to clone.
///
/// Every method that takes a name also takes a synonym, in any letter case.
#[derive(Clone)]
pub struct Params(Arc<Resolved>);

struct Resolved {
    entries: Vec<Entry>,
    by_spelling: BTreeMap<String, usize>,
    warnings: Vec<Problem>,
    inactive: Vec<Setting>,
    scene: Scene,
    speaker: Arc<OnceLock<String>>,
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

#[derive(Clone)]
pub(crate) struct Checked {
    pub(crate) setting: Setting,
    pub(crate) value: Value,
}

impl Checked {
    pub(crate) fn new(name: String, value: Value, source: Source, param: &Param) -> Self {
        let mut text = value.to_string();
        if param.is_secret() && !text.is_empty() {
            text = SECRET.to_owned();
        }
        let setting = Setting::new(name, text, source);
        Self { setting, value }
    }

    /// Whether it is a list of what to leave out: `^a,b`, or a parameter named `..._exclude`.
    pub(crate) fn excludes(&self, real_name: &str) -> bool {
        let Value::List(items) = &self.value else {
            return false;
        };
        let excludes = |first: &String| first.starts_with('^') || real_name.ends_with("_exclude");
        items.first().is_some_and(excludes)
    }
}

// These leave out the values, of which any may be a secret.
impl fmt::Debug for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.setting.fmt(f)
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Params {
    pub(crate) fn new(
        entries: Vec<Entry>,
        warnings: Vec<Problem>,
        inactive: Vec<Setting>,
        scene: Scene,
    ) -> Self {
        let mut by_spelling = BTreeMap::new();
        for (index, entry) in entries.iter().enumerate() {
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
        Self(Arc::new(Resolved {
            entries,
            by_spelling,
            warnings,
            inactive,
            scene,
            speaker: Arc::default(),
        }))
    }

    /// The folder of the user's parameter files, if the sources have one. It need not exist.
    ///
    /// Unstable.
    pub fn user_folder(&self) -> Option<&Path> {
        self.0.scene.user_folder.as_deref()
    }

    /// Whose they are, for log lines: the host and the rank, once those are known.
    ///
    /// Unstable.
    pub fn speaker(&self) -> &Arc<OnceLock<String>> {
        &self.0.speaker
    }

    /// The name given to [`Sources::application`](crate::Sources::application).
    pub fn application(&self) -> Option<&str> {
        self.0.scene.application.as_deref()
    }

    /// The command that lists this program's parameters, for messages.
    pub fn info_command(&self) -> &str {
        &self.0.scene.info_command
    }

    /// Each file and folder that was looked in, the lowest first.
    pub fn places(&self) -> &[Place] {
        &self.0.scene.places
    }

    /// The value, as the Rust type that its [`Kind`](crate::Kind) names.
    ///
    /// # Errors
    /// If no such parameter was declared, or `T` cannot hold its value.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        let entry = self
            .entry(name)
            .ok_or_else(|| Problem::new(format!("no parameter {name} is declared")))?;
        entry.get()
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
    ///
    /// That of a [secret](Param::secret) is `<secret>`, or empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.entry(name).map(Entry::text)
    }

    /// The setting and its source for a message, as `mca_strict=true from command line`, or else just `name`.
    ///
    /// Unstable.
    pub fn cite(&self, name: &str) -> String {
        match self.entry(name) {
            Some(entry) => format!("{name}={} from {}", entry.text(), entry.source()),
            None => name.to_owned(),
        }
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
    ///
    /// Unstable.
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
    ///
    /// The text is `<hidden>` for a component from outside this project, as it may be a secret.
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
        let mut message = format!("{} = {:?} does not fit", self.name, self.text());
        if !self.param().is_secret() {
            message += &format!(": {}", error.kind);
        }
        Problem::at(self.source(), message).into()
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
    ///
    /// Unstable.
    pub fn number(&self) -> Option<i64> {
        match self.stack[0].value {
            Value::Auto => Some(-1),
            Value::Bool(on) => Some(on.into()),
            Value::Int(number) => Some(number),
            Value::Size(amount) | Value::Nanoseconds(amount) | Value::BitsPerSecond(amount) => {
                Some(amount.try_into().unwrap_or(i64::MAX))
            }
            Value::Float(_) | Value::Text(_) | Value::List(_) => None,
        }
    }

    /// The setting that holds, then each one that it overrode, down to the component's default.
    pub fn settings(&self) -> impl DoubleEndedIterator<Item = &Setting> {
        self.stack.iter().map(|checked| &checked.setting)
    }

    /// Each of [`Self::settings`] with its true text, for the plugin whose secret this is.
    ///
    /// Unstable.
    pub fn exposed(&self) -> impl DoubleEndedIterator<Item = (&Setting, String)> {
        let stack = self.stack.iter();
        stack.map(|checked| (&checked.setting, checked.value.to_string()))
    }

    /// The setting that holds, and for a list of what to leave out each lower one that it adds to.
    pub fn in_force(&self) -> impl Iterator<Item = &Setting> {
        let adds_up = self.stack[0].excludes(&self.name);
        let lower = self.lists().skip(1).take_while(move |setting| {
            adds_up && (setting.text().starts_with('^') || self.name.ends_with("_exclude"))
        });
        self.settings().take(1).chain(lower)
    }

    /// The settings of a list that still count, the highest first.
    ///
    /// They are the highest include list, and the exclude lists, which add up. Within one source the last
    /// setting replaces the others. Any setting replaces the component's default, and an empty one all below it.
    ///
    /// Unstable.
    pub fn lists(&self) -> impl Iterator<Item = &Setting> {
        let mut counted: Vec<&Checked> = Vec::new();
        for next in &self.stack {
            let source = next.setting.source();
            let is_replaced = |by: &&Checked| {
                let same_sort = by.excludes(&self.name) == next.excludes(&self.name);
                let adds_up = next.excludes(&self.name) && source.layer() != Layer::Default;
                same_sort && !adds_up
            };
            let mut above = self
                .stack
                .iter()
                .take_while(|other| !std::ptr::eq(*other, next));
            if above.any(|other| !other.setting.source().outranks(source)) {
                continue;
            }
            if *self.param().kind() != Kind::List || matches!(next.setting.text(), "" | "^") {
                break;
            }
            if !counted.iter().any(is_replaced) {
                counted.push(next);
            }
        }
        counted.into_iter().map(|checked| &checked.setting)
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
