//! What can be wrong with a setting.

use std::fmt;

use crate::source::Source;

/// One thing wrong with the settings: a warning on its own, or part of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    source: Option<Source>,
    message: String,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            source: None,
            message: message.into(),
        }
    }

    pub(crate) fn at(source: &Source, message: impl Into<String>) -> Self {
        Self {
            source: Some(source.clone()),
            message: message.into(),
        }
    }

    pub(crate) fn labelled(self, label: &str) -> Self {
        Self {
            message: format!("{} ({label})", self.message),
            ..self
        }
    }

    /// Where the offending setting was made, if it concerns one.
    pub fn source(&self) -> Option<&Source> {
        self.source.as_ref()
    }

    /// The cause and the remedy, without the source.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) => write!(f, "{source}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// Everything that is wrong with the settings, reported together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    problems: Vec<Problem>,
}

impl Error {
    pub(crate) fn new(problems: Vec<Problem>) -> Self {
        Self { problems }
    }

    /// Each problem; never empty.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::new(vec![problem])
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A file of the wrong sort is wrong on every line; a screenful says so.
        const SHOWN: usize = 40;
        if let [only] = self.problems.as_slice() {
            return only.fmt(f);
        }
        write!(f, "{} problems with the parameters:", self.problems.len())?;
        for problem in self.problems.iter().take(SHOWN) {
            write!(f, "\n  {problem}")?;
        }
        if self.problems.len() > SHOWN {
            write!(f, "\n  and {} more", self.problems.len() - SHOWN)?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// A user's text for a message: quoted, cut short, and with invisible characters spelt out.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        _ if text.contains('\0') => {
            "NUL bytes, as in UTF-16 or a file that is not text; save it as UTF-8".to_owned()
        }
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first word of a line that does not parse. The rest may hold a secret.
pub(crate) fn first_word(line: &str) -> String {
    let is_end = |c: char| c.is_ascii_whitespace() || "=:".contains(c);
    let mut words = line.split(is_end).filter(|word| !word.is_empty());
    quoted(words.next().unwrap_or(line))
}
