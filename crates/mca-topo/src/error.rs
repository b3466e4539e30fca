use std::path::PathBuf;

/// Why a host or a process's place in its job could not be described.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A machine file cannot be read, or is neither a snapshot nor a topology in XML.
    #[error("machine file{}: {problem}{}", named(path), remedy(command))]
    #[non_exhaustive]
    File {
        /// The file, unless the text was given directly.
        path: Option<PathBuf>,
        /// What is wrong, and its own remedy if it has one.
        problem: String,
        /// The command that makes a snapshot, if the remedy is a new file.
        command: Option<String>,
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
    #[must_use]
    pub fn naming(mut self, command: &str) -> Self {
        if let Self::File {
            command: Some(own), ..
        } = &mut self
        {
            *own = command.to_owned();
        }
        self
    }
}

fn named(path: &Option<PathBuf>) -> String {
    path.iter()
        .map(|path| format!(" {}", path.display()))
        .collect()
}

fn remedy(command: &Option<String>) -> String {
    let advice =
        |command| format!("; make one with `{command} snapshot > host.json` or `lstopo host.xml`");
    command.iter().map(advice).collect()
}
