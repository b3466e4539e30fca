//! What sources say, before it is checked.

use std::path::PathBuf;

use crate::error::Problem;
use crate::place::Place;
use crate::source::Source;

/// A setting as it was written. It may be a secret, so it is not `Debug`.
#[derive(Clone)]
pub(crate) struct Raw {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) source: Source,
    /// What to call a setting that nobody wrote under its name.
    pub(crate) shown_as: Option<String>,
    pub(crate) author: Author,
}

/// Who wrote a setting, which decides what becomes of an unknown name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Author {
    /// It is a warning, since one file or script serves many programs and hosts.
    User,
    /// It is an error, since a name in source code is wrong everywhere.
    Program,
    /// It is left alone unless it is a near miss, since the application has other variables with this prefix.
    ApplicationUser,
}

impl Raw {
    pub(crate) fn new(name: &str, text: &str, source: Source) -> Self {
        Self {
            name: name.to_owned(),
            text: text.to_owned(),
            source,
            shown_as: None,
            author: Author::User,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub(crate) settings: Vec<Raw>,
    pub(crate) errors: Vec<Problem>,
    pub(crate) warnings: Vec<Problem>,
    /// Warnings of lines that are for `mpirun`, which are expected where Open MPI's settings are followed.
    pub(crate) for_mpirun: Vec<Problem>,
    pub(crate) scene: Scene,
}

/// For which program the settings were gathered, and where.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scene {
    pub(crate) application: Option<String>,
    pub(crate) info_command: String,
    /// Whether `mca_compat` is `ompi`.
    pub(crate) follows_open_mpi: bool,
    /// Whether Open MPI runs too, and obeys its own sources.
    pub(crate) beside_open_mpi: bool,
    pub(crate) user_folder: Option<PathBuf>,
    pub(crate) places: Vec<Place>,
}
