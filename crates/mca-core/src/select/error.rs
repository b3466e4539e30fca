//! Why there is no choice.

use std::fmt;

use super::choice::Rejection;
use crate::{ListError, Reason};

/// How many rejections the text lists. [`SelectError::rejected`] has them all.
const SHOWN: usize = 24;

/// Why there is no choice. Its text names the cause, and what became of each candidate.
#[derive(Debug, Clone, PartialEq)]
pub struct SelectError {
    pub(crate) kind: Kind,
    pub(super) message: String,
    rejected: Vec<Rejection>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A setting or an argument is wrong.
    Usage,
    /// The host cannot give what the settings insist on.
    Unmet,
    /// Nothing reaches the peers, though something may reach others.
    Unreachable,
}

impl SelectError {
    pub(crate) fn new(kind: Kind, message: impl Into<String>, rejected: Vec<Rejection>) -> Self {
        Self {
            kind,
            message: message.into(),
            rejected,
        }
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message, Vec::new())
    }

    /// Whether a setting or an argument is wrong, rather than the host unable.
    pub fn is_usage(&self) -> bool {
        self.kind == Kind::Usage
    }

    /// The cause, without the list of candidates.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Every candidate, with the reason that it could not be used.
    pub fn rejected(&self) -> &[Rejection] {
        &self.rejected
    }
}

impl From<mca_param::Error> for SelectError {
    fn from(error: mca_param::Error) -> Self {
        Self::usage(error.to_string())
    }
}

impl From<ListError> for SelectError {
    fn from(error: ListError) -> Self {
        let kind = if matches!(error, ListError::Unmatched(_)) {
            Kind::Unmet
        } else {
            Kind::Usage
        };
        Self::new(kind, error.to_string(), Vec::new())
    }
}

impl fmt::Display for SelectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        // One line for each transport and cause, however many ports share it.
        let mut lines: Vec<(&Rejection, Vec<&str>)> = Vec::new();
        let mut unshown = 0;
        for rejection in &self.rejected {
            let alike = |(first, _): &&mut (&Rejection, _)| {
                (&first.transport, &first.detail) == (&rejection.transport, &rejection.detail)
            };
            if let Some((_, nics)) = lines.iter_mut().find(alike) {
                nics.extend(rejection.nic.as_deref());
            } else if lines.len() < SHOWN {
                lines.push((rejection, rejection.nic.as_deref().into_iter().collect()));
            } else {
                unshown += 1;
            }
        }
        let mut said = Vec::new();
        for (first, nics) in lines {
            let nics = crate::words::sorted(nics);
            // A library offers each port under many drivers, and one excluded driver stands for all.
            if first.reason == Reason::Excluded && first.driver.is_some() {
                let key = (&first.transport, nics.clone());
                if said.contains(&key) {
                    continue;
                }
                said.push(key);
            }
            write!(f, "\n  {}", first.transport)?;
            if !nics.is_empty() {
                write!(f, " on {}", crate::words::list(nics))?;
            }
            write!(f, ": {}", first.detail)?;
        }
        if unshown > 0 {
            write!(f, "\n  and {unshown} more")?;
        }
        Ok(())
    }
}

impl std::error::Error for SelectError {}
