//! Why there is no choice.

use std::fmt;

use foldhash::HashSet;

use super::choice::Rejection;
use crate::machine::Fabric;
use crate::words::{grouped, list, sorted};
use crate::{ListError, Reason};

/// How many causes the text lists. [`SelectError::rejected`] has them all.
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
        // A library offers each port under many drivers, and one excluded driver stands for all.
        // On sockets it is beside the point where a native transport has lost too.
        let native = self.rejected.iter().filter(|lost| lost.driver.is_none());
        let (native, mut said) = (
            HashSet::from_iter(native.map(|lost| &lost.nic)),
            HashSet::default(),
        );
        let telling = self.rejected.iter().filter(|lost| {
            let is_moot = native.contains(&lost.nic) && !lost.fabric.is_some_and(Fabric::is_rdma);
            let is_driver = lost.reason == Reason::Excluded && lost.driver.is_some();
            !is_driver || !is_moot && said.insert((&lost.transport, &lost.nic))
        });
        let lines =
            grouped(telling.map(|lost| ((&lost.transport, &lost.detail), lost.nic.as_deref())));
        for ((transport, detail), nics) in lines.iter().take(SHOWN) {
            match sorted(nics.iter().copied().flatten()) {
                nics if nics.is_empty() => write!(f, "\n  {transport}: {detail}")?,
                nics => write!(f, "\n  {transport} on {}: {detail}", list(nics))?,
            }
        }
        match lines.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

impl std::error::Error for SelectError {}
