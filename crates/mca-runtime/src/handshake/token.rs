//! The shared secret of listen and connect.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Error;

/// The secret that a listener and its connectors share. Whoever has it can become a peer.
///
/// It never crosses the wire, but whoever sees a handshake can test guesses at it. So use random
/// bytes, and not a password.
#[derive(Clone)]
pub struct Token(mca_seal::Token, Option<PathBuf>);

impl Token {
    /// The token with these bytes. It equals that of a key file which holds them.
    ///
    /// # Errors
    /// If there are fewer than 16.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self(
            mca_seal::Token::new(bytes).map_err(Error::Usage)?,
            None,
        ))
    }

    /// The token in a key file. A byte order mark and final line breaks do not count.
    ///
    /// # Errors
    /// If the file is missing, has fewer than 16 bytes, or is not private to this user.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let token = mca_seal::Token::from_file(&path).map_err(Error::Usage)?;
        Ok(Self(token, Some(path.as_ref().into())))
    }

    /// As [`Self::from_file`], but makes the file if there is none.
    pub(super) fn from_file_or_new(path: &Path) -> Result<Self, Error> {
        let token = mca_seal::Token::from_file_or_new(path).map_err(Error::Usage)?;
        Ok(Self(token, Some(path.into())))
    }

    /// Where it was read from.
    pub(super) fn file(&self) -> Option<&Path> {
        self.1.as_deref()
    }

    pub(super) fn key(&self) -> &[u8; 32] {
        self.0.key()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
