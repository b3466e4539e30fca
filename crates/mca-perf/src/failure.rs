//! Why a run ends badly, and with which exit status.

use mca_runtime::TransferError;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: u8,
    pub(crate) message: String,
}

impl Failure {
    /// No usable transport, or a check failed.
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code: 1, message }
    }

    /// Wrong usage, value or file.
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code: 2, message }
    }
}

impl From<mca_runtime::Error> for Failure {
    fn from(error: mca_runtime::Error) -> Self {
        match error.is_usage() {
            true => Self::usage(error.to_string()),
            false => Self::failed(error.to_string()),
        }
    }
}

impl From<TransferError> for Failure {
    fn from(error: TransferError) -> Self {
        Self::failed(error.to_string())
    }
}
