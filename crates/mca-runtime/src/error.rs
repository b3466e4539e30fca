//! Why a context could not be made, or could not choose or open.

use mca_core::BootstrapError;
use mca_core::job::{AgreeError, CardError};
use mca_core::link::LinkError;
use mca_core::select::{Rejection, SelectError};

/// Why a context could not be made, or could not choose or open. The text names cause and remedy.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A parameter has a wrong name or value, or a parameter file cannot be read.
    #[error(transparent)]
    Param(#[from] mca_core::param::Error),
    /// The host, a machine file or a launcher's variables cannot be read.
    #[error(transparent)]
    Machine(#[from] mca_topo::Error),
    /// An argument is wrong.
    #[error("{0}")]
    Usage(String),
    /// There is no usable choice.
    #[error(transparent)]
    Select(#[from] SelectError),
    /// `mca_strict` made this warning an error.
    #[error("{0} (mca_strict makes this warning an error)")]
    Strict(String),
    /// The processes cannot work together.
    #[error(transparent)]
    Agree(#[from] AgreeError),
    /// Bytes are not a card.
    #[error(transparent)]
    Card(#[from] CardError),
    /// The job cannot be joined.
    #[error(transparent)]
    Bootstrap(#[from] BootstrapError),
    /// A link cannot be opened, or cannot take a peer.
    #[error(transparent)]
    Link(#[from] LinkError),
    /// A transfer or a peer has failed.
    #[error(transparent)]
    Transfer(#[from] mca_msg::TransferError),
}

/// The same as `Display`, since this is what a user reads when `main` returns the error.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self}")
    }
}

impl Error {
    /// Whether a setting, an argument or a file is wrong, rather than the host or job unable.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Param(_) | Self::Machine(_) | Self::Usage(_) | Self::Card(_) => true,
            Self::Select(error) => error.is_usage(),
            _ => false,
        }
    }

    /// If there is no usable choice, why each candidate could not be used.
    pub fn rejected(&self) -> &[Rejection] {
        match self {
            Self::Select(error) => error.rejected(),
            _ => &[],
        }
    }
}

/// A system call has failed.
pub(crate) fn cannot(what: &str, error: &std::io::Error) -> LinkError {
    LinkError::new(format!("cannot {what}: {}", mca_sys::explain(error)))
}

impl From<mca_core::ListError> for Error {
    fn from(error: mca_core::ListError) -> Self {
        Self::Select(error.into())
    }
}
