//! Where a setting was made.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

const VARIABLE: &str = "environment (";

/// The kinds of source, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Layer {
    /// The component's own default.
    Default,
    /// A default given by the embedding runtime.
    Runtime,
    /// A file in the system folder.
    System,
    /// A file in the user's folder.
    User,
    /// A file named by `mca_param_files` or `--tune`.
    NamedFile,
    /// An environment variable.
    Environment,
    /// `--mca`, or the program's own [`Sources::set`](crate::Sources::set).
    CommandLine,
    /// An override file in the system folder.
    Override,
}

/// Where a setting was made. Displays as `default`, `environment (VARIABLE)`, `file (PATH:LINE)` and so on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    layer: Layer,
    /// Orders the sources of one layer; the higher wins.
    place: i32,
    path: Option<Arc<Path>>,
    line: Option<usize>,
    open_mpi: bool,
    /// What to call it, unless it is a parameter file.
    label: Arc<str>,
}

impl Source {
    pub(crate) fn new(layer: Layer, place: i32) -> Self {
        let label = match layer {
            Layer::Default => "default",
            Layer::Runtime => "runtime default",
            Layer::CommandLine => "command line",
            Layer::System
            | Layer::User
            | Layer::NamedFile
            | Layer::Environment
            | Layer::Override => "",
        };
        Self {
            label: label.into(),
            layer,
            place,
            path: None,
            line: None,
            open_mpi: false,
        }
    }

    /// A copy of a source, for [`Replay`](crate::Replay). `shown` is how it displays.
    ///
    /// Unstable.
    pub fn from_parts(
        layer: Layer,
        place: i32,
        path: Option<&Path>,
        line: Option<usize>,
        open_mpi: bool,
        shown: &str,
    ) -> Self {
        Self {
            label: if path.is_some() { "" } else { shown }.into(),
            layer,
            place,
            path: path.map(Arc::from),
            line,
            open_mpi,
        }
    }

    /// Its rank within its layer; the higher wins.
    ///
    /// Unstable.
    pub fn place(&self) -> i32 {
        self.place
    }

    pub(crate) fn raise(&mut self, places: i32) {
        self.place += places;
    }

    pub(crate) fn rank(&self) -> (Layer, i32) {
        (self.layer, self.place)
    }

    /// Orders the settings of one parameter. Variables have no order, so among them the real name wins; elsewhere
    /// the last setting does.
    pub(crate) fn precedence(&self, real_name: bool) -> impl Ord + use<> {
        (self.rank(), self.layer == Layer::Environment && real_name)
    }

    pub(crate) fn labelled(self, label: &str) -> Self {
        Self {
            label: label.into(),
            ..self
        }
    }

    pub(crate) fn in_variable(&self, name: &str) -> Self {
        let label = format!("{VARIABLE}{})", name.escape_debug());
        self.clone().labelled(&label)
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self {
            path: Some(path.into()),
            ..self.labelled("")
        }
    }

    pub(crate) fn at_line(&self, line: usize) -> Self {
        Self {
            line: Some(line),
            ..self.clone()
        }
    }

    pub(crate) fn of_open_mpi(self) -> Self {
        Self {
            open_mpi: true,
            ..self
        }
    }

    /// Whether it is one of Open MPI's files or `OMPI_MCA_*` variables, read under `mca_compat=ompi`.
    pub fn is_open_mpi(&self) -> bool {
        self.open_mpi
    }

    /// The kind of source.
    pub fn layer(&self) -> Layer {
        self.layer
    }

    /// The file, if it is one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The environment variable, if it is one.
    pub fn variable(&self) -> Option<&str> {
        self.label.strip_prefix(VARIABLE)?.strip_suffix(')')
    }

    /// The line in the file, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// Whether this source wins over `other`. Neither of two lines of one file outranks the other.
    pub fn outranks(&self, other: &Self) -> bool {
        self.rank() > other.rank()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "file ({}:{line})", path.display()),
            (Some(path), None) => write!(f, "file ({})", path.display()),
            (None, _) => f.write_str(&self.label),
        }
    }
}
