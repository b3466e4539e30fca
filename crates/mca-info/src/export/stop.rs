//! Why a library is not given its settings.

use mca_core::select::SelectError;

use crate::failure::Failure;

#[derive(Debug, Clone)]
pub(super) enum Stop {
    /// The user's own setting leaves it nothing that we know of. The program runs all the same.
    Yielded(String),
    /// It has nothing to use. The program may not load it, or may have another.
    Unserved(String),
    /// It would use an excluded device, if the program loads it.
    Admits(String),
    /// A setting is wrong.
    Wrong(String),
}

impl From<SelectError> for Stop {
    fn from(error: SelectError) -> Self {
        match error.is_usage() {
            true => Self::Wrong(error.to_string()),
            false => Self::Unserved(error.to_string()),
        }
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Yielded(message) | Stop::Unserved(message) => Self::unusable(message),
            Stop::Admits(message) | Stop::Wrong(message) => Self::usage(message),
        }
    }
}
