use std::path::PathBuf;

/// How to come by a machine file.
pub(crate) const REMEDY: &str =
    "make one with `mca-info snapshot > host.json` or `lstopo host.xml`";

/// Why a host or a process's place in its job could not be described.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A machine file cannot be read, or is not a snapshot or `lstopo` XML.
    #[error("machine file{}: {problem}", path.as_ref().map(|path| format!(" {}", path.display())).unwrap_or_default())]
    #[non_exhaustive]
    File {
        /// The file, unless the text was given directly.
        path: Option<PathBuf>,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// A launcher's variable holds something that no launcher would put there.
    #[error("{variable}={value:?} {problem}; correct it or unset it")]
    #[non_exhaustive]
    Launcher {
        /// The variable.
        variable: String,
        /// What it holds.
        value: String,
        /// What is wrong with that.
        problem: String,
    },
    /// Two launchers' variables disagree, and either could be the inner one.
    #[error("{problem}")]
    #[non_exhaustive]
    Launchers {
        /// What each says, and the remedy.
        problem: String,
    },
    /// The kernel would not describe this host.
    #[error("cannot describe this host: {problem}")]
    #[non_exhaustive]
    Host {
        /// What failed, and the remedy.
        problem: String,
    },
}

impl Error {
    /// Names the program's own listing command in the remedy.
    #[doc(hidden)]
    #[must_use]
    pub fn naming(mut self, command: &str) -> Self {
        if let Self::File { problem, .. } = &mut self {
            *problem = problem.replace(REMEDY, &REMEDY.replace("mca-info", command));
        }
        self
    }
}
