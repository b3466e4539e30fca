//! The variables to set, and what the user should hear about them.

use std::collections::{BTreeMap, BTreeSet};

use super::own::Own;
use crate::failure::Failure;

#[derive(Debug)]
pub(super) struct Variables<'a> {
    own: &'a Own,
    /// Each with the value that we would give it, and the names that also settle the matter if the user sets one.
    wishes: BTreeMap<String, (String, Vec<String>)>,
    warnings: BTreeSet<String>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(own: &'a Own) -> Self {
        Self {
            own,
            wishes: BTreeMap::new(),
            warnings: BTreeSet::new(),
        }
    }

    /// Sets a variable unless the user has. False if theirs differs, so that what follows from ours must be left out.
    pub(super) fn set(&mut self, name: &str, value: impl ToString) -> bool {
        self.set_unless(name, value, &[])
    }

    /// As [`Self::set`], but also gives way to the user's `rivals`, which clash with it or would be overridden.
    pub(super) fn set_unless(&mut self, name: &str, value: impl ToString, rivals: &[&str]) -> bool {
        let rivals = rivals.iter().map(|&rival| rival.to_owned()).collect();
        self.wishes
            .insert(name.to_owned(), (value.to_string(), rivals));
        self.obstacle(name).is_none()
    }

    /// The user's setting that keeps a wish from being granted.
    fn obstacle(&self, name: &str) -> Option<String> {
        let (ours, rivals) = &self.wishes[name];
        let differs = self.own.get(name).is_some_and(|theirs| theirs != *ours);
        let names = differs.then_some(name).into_iter();
        let mut names = names.chain(rivals.iter().map(String::as_str));
        names.find_map(|name| self.own.cite(name))
    }

    pub(super) fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.insert(warning.into());
    }

    /// Turns the lack of a usable NIC into a warning. A wrong setting stays an error.
    pub(super) fn tolerate(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(Failure { code: 1, message }) => self.warn(message),
            other => other?,
        }
        Ok(())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let kept = self.wishes.iter().filter_map(|(name, (ours, _))| {
            let theirs = self.obstacle(name)?;
            Some(format!(
                "{theirs} and is kept; unset it to get {name}={ours:?}"
            ))
        });
        self.warnings.iter().cloned().chain(kept).collect()
    }

    /// What must be added to the environment.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&String, &String)> {
        let granted = self
            .wishes
            .iter()
            .filter(|(name, _)| self.obstacle(name).is_none());
        granted.map(|(name, (ours, _))| (name, ours))
    }

    /// What the program will find in its environment under these names.
    pub(super) fn values(&self) -> BTreeMap<&String, String> {
        let kept = self
            .wishes
            .keys()
            .filter_map(|name| Some((name, Own::variable(name)?)));
        let changes = self.changes().map(|(name, ours)| (name, ours.clone()));
        kept.chain(changes).collect()
    }

    pub(super) fn shell_lines(&self) -> String {
        let line = |(name, value): (_, &String)| format!("export {name}={}\n", quoted(value));
        self.changes().map(line).collect()
    }
}

/// One word for a POSIX shell. zsh expands a leading `=`, so that is quoted too.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.,:/-".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A comma list without repeats. No library has a way to escape a name in one.
pub(super) fn list<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Result<String, Failure> {
    let mut listed: Vec<String> = Vec::new();
    for name in names {
        let name = name.as_ref();
        let splits = name.contains(|c: char| c == ',' || c.is_control());
        if splits || name.is_empty() || name.starts_with(['^', '=']) {
            return Err(Failure::usage(format!(
                "the device name {name:?} cannot be written in a library's list; \
                 rename it, or leave it out with transport_nic_exclude"
            )));
        }
        if !listed.iter().any(|earlier| earlier == name) {
            listed.push(name.to_owned());
        }
    }
    Ok(listed.join(","))
}
