//! How a link fails.

/// Why a link could not open, or lost a peer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct LinkError {
    message: String,
    is_hang_up: bool,
}

impl LinkError {
    /// An error whose text names the cause and, where there is one, the remedy.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            is_hang_up: false,
        }
    }

    /// As [`Self::new`], where the peer's own host has said that its end is closed.
    pub fn hang_up(message: impl Into<String>) -> Self {
        Self {
            is_hang_up: true,
            ..Self::new(message)
        }
    }

    /// Whether the peer is known to be gone, rather than out of reach.
    pub fn is_hang_up(&self) -> bool {
        self.is_hang_up
    }
}

impl From<mca_param::Error> for LinkError {
    fn from(error: mca_param::Error) -> Self {
        Self::new(error.to_string())
    }
}
