//! The shared secret, and the key file that holds it.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{fmt, path};

use blake2::{Blake2s256, Digest};
use mca_sys::explain;

const SHORTEST: usize = 16;
const LONGEST_FILE: u64 = 64 << 10;
const REMEDY: &str = "copy the other end's to this path with `scp -p`, or name a shared one in \
                      transport_token_file. To make one: `(umask 077; head -c 32 /dev/urandom >FILE)`";

/// A shared secret, which two ends prove to each other and never send.
#[derive(Clone)]
pub struct Token([u8; 32]);

impl Token {
    /// The token with these bytes. It equals that of a key file which holds them.
    ///
    /// # Errors
    /// If there are fewer than 16.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, String> {
        match bytes.as_ref() {
            bytes if bytes.len() < SHORTEST => Err(format!(
                "a token needs at least {SHORTEST} random bytes, and this one has {}",
                bytes.len()
            )),
            bytes => Ok(Self(Blake2s256::digest(trimmed(bytes)).into())),
        }
    }

    /// The token in a key file. A byte order mark and final line breaks do not count.
    ///
    /// # Errors
    /// If the file is missing, has fewer than 16 bytes, or is not private to this user.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, String> {
        let path = path.as_ref();
        let refused = |why: String| format!("the key file {} {why}", path.display());
        let unreadable = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => refused(format!("is not on this host; {REMEDY}")),
            _ => refused(format!("cannot be read: {}", explain(&error))),
        };
        // Opening a pipe would wait for its writer.
        let mut options = File::options();
        let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(unreadable)?;
        let status = file.metadata().map_err(unreadable)?;
        if !status.is_file() || status.len() > LONGEST_FILE {
            return Err(refused(
                "is not a plain file of at most 64 KiB; name the right one".into(),
            ));
        }
        if status.uid() != rustix::process::geteuid().as_raw() {
            return Err(refused(format!(
                "belongs to another user ({}); use a copy of your own",
                status.uid()
            )));
        }
        if status.mode() & 0o077 != 0 {
            return Err(refused(format!(
                "is open to other users (mode {:03o}); run `chmod 600` on it, and replace it if \
                 they may have read it",
                status.mode() & 0o777
            )));
        }
        let mut bytes = Vec::new();
        let read = file.take(LONGEST_FILE).read_to_end(&mut bytes);
        read.map_err(unreadable)?;
        match trimmed(&bytes).len() {
            len @ ..SHORTEST => Err(refused(format!(
                "holds {len} bytes, and a token needs at least {SHORTEST}; {REMEDY}"
            ))),
            _ => Self::new(bytes),
        }
    }

    /// As [`Self::from_file`], but makes the file if there is none.
    pub fn from_file_or_new(path: &Path) -> Result<Self, String> {
        if !path.exists() {
            make(path).map_err(|error| {
                format!(
                    "cannot make the key file {}: {}; name another in transport_token_file",
                    path.display(),
                    explain(&error)
                )
            })?;
        }
        Self::from_file(path)
    }

    /// The key for Noise.
    pub fn key(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

/// Without what an editor adds.
fn trimmed(bytes: &[u8]) -> &[u8] {
    let mut bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    while let [rest @ .., b'\r' | b'\n'] = bytes {
        bytes = rest;
    }
    bytes
}

/// The file appears whole, and never replaces one that another listener made meanwhile.
fn make(path: &Path) -> io::Result<()> {
    let path = path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let text: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}
