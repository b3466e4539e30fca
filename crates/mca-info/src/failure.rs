//! Why a command failed, and the exit code that says so.

use std::fmt::Display;

/// A message for stderr and an exit code.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) code: u8,
    pub(crate) message: String,
}

impl Failure {
    /// Exit 1: no usable choice, or a check failed.
    pub(crate) fn unusable(message: impl Display) -> Self {
        Self::with_code(1, message)
    }

    /// Exit 2: wrong usage, value or file.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::with_code(2, message)
    }

    pub(crate) fn with_code(code: u8, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }
}

impl From<mca_core::param::Error> for Failure {
    fn from(error: mca_core::param::Error) -> Self {
        Self::usage(error)
    }
}

impl From<mca_runtime::Error> for Failure {
    fn from(error: mca_runtime::Error) -> Self {
        if error.is_usage() {
            Self::usage(error)
        } else {
            Self::unusable(error)
        }
    }
}
