//! The variables to set, and what the user should hear about them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use crate::failure::Failure;

pub(super) const OMPI_TCP_INCLUDE: &str = "OMPI_MCA_btl_tcp_if_include";
pub(super) const OMPI_OPENIB_INCLUDE: &str = "OMPI_MCA_btl_openib_if_include";

/// Open MPI refuses to have both of a pair set.
const RIVALS: [(&str, &str); 2] = [
    (OMPI_TCP_INCLUDE, "OMPI_MCA_btl_tcp_if_exclude"),
    (OMPI_OPENIB_INCLUDE, "OMPI_MCA_btl_openib_if_exclude"),
];

#[derive(Debug, Default)]
pub(super) struct Variables {
    values: BTreeMap<String, String>,
    /// Those whose value is the user's.
    kept: BTreeSet<String>,
    pub(super) warnings: BTreeSet<String>,
}

impl Variables {
    pub(super) fn set(&mut self, name: &str, value: impl ToString) {
        self.values.insert(name.to_owned(), value.to_string());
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

    /// Lets every variable that is already set stand, and says so where it is not our choice.
    pub(super) fn keep_users_own(&mut self, environment: impl Fn(&str) -> Option<OsString>) {
        let own = |name: &str| environment(name).filter(|value| !value.is_empty());
        for (name, rival) in RIVALS {
            if let Some(theirs) = own(rival)
                && let Some(ours) = self.values.remove(name)
            {
                self.warn(format!(
                    "{rival}={theirs:?} is already set, and Open MPI takes no include list \
                     beside it; unset it to get {name}={ours:?}"
                ));
            }
        }
        for (name, ours) in &mut self.values {
            if let Some(theirs) = own(name).filter(|theirs| theirs != ours.as_str()) {
                self.warnings.insert(format!(
                    "{name}={theirs:?} is already set and is kept; unset it to get {ours:?}"
                ));
                *ours = theirs.to_string_lossy().into_owned();
                self.kept.insert(name.clone());
            }
        }
    }

    /// What the program will see.
    pub(super) fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    /// What must be added to the environment for that.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&String, &String)> {
        let values = self.values.iter();
        values.filter(|(name, _)| !self.kept.contains(*name))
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
