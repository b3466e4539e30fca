//! Where settings were looked for.

use std::fmt;
use std::path::PathBuf;

use crate::source::Layer;

/// A file or folder in which settings were looked for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The kind of source.
    pub layer: Layer,
    /// Where it is, or would be.
    pub path: PathBuf,
    /// Whether it is a folder of parameter files.
    pub is_folder: bool,
    /// What was found.
    pub state: PlaceState,
}

/// What was found in a [`Place`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlaceState {
    /// It was read.
    Read,
    /// There is nothing there.
    Absent,
    /// It cannot be read, for this reason.
    Unreadable(String),
}

impl PlaceState {
    /// What the outcome of reading a file or folder amounts to.
    ///
    /// Unstable.
    pub fn after<T>(outcome: &std::io::Result<T>) -> Self {
        use std::io::ErrorKind::{NotADirectory, NotFound};
        match outcome {
            Ok(_) => Self::Read,
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Self::Absent,
            Err(error) => Self::Unreadable(error.to_string()),
        }
    }
}

impl fmt::Display for PlaceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Absent => "absent",
            Self::Unreadable(_) => "unreadable",
        })
    }
}
