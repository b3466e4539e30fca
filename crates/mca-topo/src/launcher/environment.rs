//! The variables and arguments of a process.

use std::collections::BTreeMap;
use std::fmt;

use crate::Error;

/// The variables and arguments of a process.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    arguments: Vec<String>,
}

impl Environment {
    /// Of two variables with one name, the later counts.
    pub fn new<'a>(
        variables: impl IntoIterator<Item = (&'a str, &'a str)>,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let variables = variables.into_iter();
        Self {
            variables: variables.map(|(a, b)| (a.into(), b.into())).collect(),
            arguments: arguments.into_iter().map(String::from).collect(),
        }
    }

    /// This process's variables.
    pub fn current() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self {
            variables: variables.collect(),
            arguments: Vec::new(),
        }
    }

    /// What this process's ancestors were started with, parent first, as far up as they can be read.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        let read = |process: &str, file| {
            let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let mut process = "self".to_owned();
        std::iter::from_fn(move || {
            let status = read(&process, "status")?;
            let parent = status.lines().find_map(|it| it.strip_prefix("PPid:"))?;
            process = parent.trim().to_owned();
            let (variables, arguments) = (read(&process, "environ")?, read(&process, "cmdline")?);
            let variables = variables.split('\0').filter_map(|it| it.split_once('='));
            Some(Self::new(variables, arguments.split('\0')))
        })
    }

    /// An empty variable counts as unset, and so does -1, by which PyTorch scripts mean "not distributed".
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let text = self.variables.get(name)?.trim();
        (!matches!(text, "" | "-1")).then_some(text)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<u32>, Error> {
        let number = self.text(name).map(str::parse).transpose();
        number.map_err(|_| self.error(name, "is not a whole number from 0 to 4294967295"))
    }

    /// The name of the program, without its folder.
    pub(super) fn program(&self) -> &str {
        let path = self.arguments.first().map_or("", String::as_str);
        path.rsplit('/').next().unwrap_or(path)
    }

    /// The argument that follows `option`.
    pub(super) fn argument(&self, option: &str) -> Option<&str> {
        let mut rest = self.arguments.iter().skip_while(|it| *it != option);
        rest.nth(1).map(String::as_str)
    }

    pub(super) fn error(&self, name: &str, problem: impl Into<String>) -> Error {
        Error::Launcher {
            variable: name.to_owned(),
            value: self.text(name).unwrap_or_default().to_owned(),
            problem: problem.into(),
        }
    }
}

/// Values may be secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}
