//! The variables to set, and what the user should hear about them.

use std::collections::BTreeMap;

use super::own::Own;
use super::stop::Stop;

#[derive(Debug)]
pub(super) struct Variables<'a> {
    own: &'a Own,
    /// Each with the value that we would give it, and the names that also settle the matter if the user sets one.
    wishes: BTreeMap<String, (String, Vec<String>)>,
    /// Each with whether `mca_strict` makes it an error.
    warnings: BTreeMap<String, bool>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(own: &'a Own) -> Self {
        Self {
            own,
            wishes: BTreeMap::new(),
            warnings: BTreeMap::new(),
        }
    }

    /// Sets a variable unless the user has. False if theirs differs, so that what follows from ours must be left out.
    pub(super) fn set(&mut self, name: &str, value: impl ToString) -> bool {
        self.set_unless(name, value, &[])
    }

    /// As [`Self::set`], but also gives way to the user's `rivals`, which clash with it or would be overridden.
    pub(super) fn set_unless(&mut self, name: &str, value: impl ToString, rivals: &[&str]) -> bool {
        let rivals = rivals.iter().map(|&rival| rival.to_owned()).collect();
        let wish = (value.to_string(), rivals);
        self.wishes.insert(name.to_owned(), wish);
        self.obstacle(name).is_none()
    }

    /// The name of the user's setting that keeps a wish from being granted.
    fn obstacle<'s>(&'s self, name: &'s str) -> Option<&'s str> {
        let (ours, rivals) = &self.wishes[name];
        let rival = rivals.iter().find(|name| self.own.get(name).is_some());
        let own = self.own.differs(name, ours).then_some(name);
        own.or(rival.map(String::as_str))
    }

    pub(super) fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.insert(warning.into(), true);
    }

    /// A warning of something that is as it should be, so that `mca_strict` lets it pass.
    pub(super) fn remark(&mut self, warning: String) {
        self.warnings.insert(warning, false);
    }

    /// Lets the program run without a library's settings, unless that is named or a setting is wrong.
    pub(super) fn tolerate(&mut self, added: Result<(), Stop>, is_named: bool) -> Result<(), Stop> {
        match added {
            Err(Stop::Yielded(message)) => self.remark(message),
            Err(Stop::Unserved(message) | Stop::Admits(message)) if !is_named => self.warn(message),
            other => other?,
        }
        Ok(())
    }

    /// A kept variable may be a leftover, so it counts under `mca_strict`. A file or a command is meant.
    pub(super) fn warnings(&self) -> Vec<(String, bool)> {
        let kept = self.wishes.iter().filter_map(|(name, (ours, _))| {
            let obstacle = self.obstacle(name)?;
            let theirs = self.own.cite(obstacle)?;
            let warning = format!("{theirs} and is kept; unset it to get {name}={ours:?}");
            Some((warning, Own::variable(obstacle).is_some()))
        });
        self.warnings.clone().into_iter().chain(kept).collect()
    }

    /// What must be added to the environment.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&String, &String)> {
        let wishes = self.wishes.iter();
        let granted = wishes.filter(|(name, _)| self.obstacle(name).is_none());
        granted.map(|(name, (ours, _))| (name, ours))
    }

    /// What the program will find in its environment under these names.
    pub(super) fn values(&self) -> BTreeMap<&String, String> {
        let names = self.wishes.keys();
        let kept = names.filter_map(|name| Some((name, Own::variable(name)?)));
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
pub(super) fn list<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Result<String, Stop> {
    let mut listed: Vec<String> = Vec::new();
    for name in names {
        let name = name.as_ref();
        let splits = name.contains(|c: char| c == ',' || c.is_control());
        if splits || name.is_empty() || name.starts_with(['^', '=']) {
            return Err(Stop::Wrong(format!(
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
